//! `ambit exec`, `log` and `context`: the real binary and the real kernel, against a scripted model.

mod bad_input;
mod cache;
mod compaction;
mod guards;
mod inspection;
mod prompt;
mod repair;
mod sdk;
mod threads;
mod turn;
