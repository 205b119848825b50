//! Wire formats, and the choice of a provider and a model.

mod captures;
mod catalogue;
mod choosing;
mod client;
mod conformance;
mod endings;
mod errors;
mod formats;
mod histories;
mod keys;
mod refusals;
mod threads;
mod websocket;
mod wires;
