//! Wire formats, and the choice of a provider and a model.

mod captures;
mod choosing;
mod client;
mod conformance;
mod formats;
mod keys;
mod threads;
mod websocket;
mod wires;
