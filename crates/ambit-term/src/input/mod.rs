//! From bytes to keys, and from keys to a message. Nothing here does I/O.

pub(crate) mod complete;
pub(crate) mod editor;
pub(crate) mod keys;
pub(crate) mod menu;
