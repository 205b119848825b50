//! The `ambit` command: parses arguments, hands over to one module per subcommand, and exits.

mod failure;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A coding agent whose every tool call is confined by the kernel to what a policy grants.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn dispatch(command: Command) -> failure::Outcome {
    match command {}
}

fn main() -> ExitCode {
    Cli::try_parse()
        .map_or_else(|error| error.exit(), |cli| dispatch(cli.command))
        .unwrap_or_else(failure::Failure::report)
}
