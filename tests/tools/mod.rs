//! The built-in tools, called by a scripted model through the real binary and the real sandbox.

mod commands;
mod demo;
mod edits;
mod files;
mod interrupts;
mod node_project;
mod patches;
mod scripts;
mod shell;
mod web;
#[cfg(target_os = "linux")]
mod whole_edits;

use ambit_testkit::{Turn, Value, World};

/// Plays a table of calls, each with a part of its output.
#[track_caller]
fn check<'a>(world: &World, table: impl IntoIterator<Item = (Value, &'a str)>) -> Turn {
    let (calls, parts): (Vec<_>, Vec<_>) = table.into_iter().unzip();
    let turn = world.play(calls);
    turn.says(&parts);
    turn
}
