//! The `ambit` command: parses arguments, hands over to one module per subcommand, and exits.

#![forbid(unsafe_code)]

mod acp;
mod audit;
mod completions;
mod config;
mod console;
mod context;
mod demo;
mod doctor;
mod exec;
mod failure;
mod flags;
mod held;
mod import;
mod interactive;
mod log;
mod login;
mod mcp;
mod models;
mod policy;
mod replay;
mod review;
mod run;
mod signals;
mod trust;
mod typos;
mod undo;
mod workspace;
mod worktree;

use std::process::ExitCode;
use std::sync::LazyLock;

use ambit_session::Exporter;
use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::verdict;

/// Every session shares it, so that one call flushes them all, even on the way out after a signal.
static EXPORTER: LazyLock<Exporter> = LazyLock::new(Exporter::default);

/// A coding agent whose every tool call is confined by the kernel to what a policy grants.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, mut_args = |arg| arg.global(false))]
struct Cli {
    #[command(flatten)]
    conversation: interactive::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

// `defer` builds only the chosen subcommand's flags. A doc comment on a flags struct would then replace the help here.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Take one turn, with no questions
    #[command(alias = "e")]
    Exec(Box<exec::Args>),
    /// Serve an editor, by the Agent Client Protocol on standard input and output
    Acp(Box<flags::Flags>),
    /// Go on with an earlier thread, at the keyboard
    Resume(Box<interactive::ResumeArgs>),
    /// Go on in a copy of an earlier thread, at the keyboard
    Fork(Box<interactive::ResumeArgs>),
    /// Have a model review changes that it cannot touch
    Review(Box<review::Args>),
    /// Store an API key where no command can read it
    Login(login::Args),
    /// Delete a stored API key
    Logout(login::LogoutArgs),
    /// Show the model, key, policy and latest thread that a run here would have
    Status(login::StatusArgs),
    /// Bring over the settings of the Codex CLI and Claude Code
    Import(import::Args),
    /// Watch a small broken project being repaired, with or without a model
    Demo(demo::Args),
    /// Check, explain, test, compare and write policies
    Policy(policy::Args),
    /// Review this repository's policy and config, and put them in force
    Trust(trust::Args),
    /// Show what threads read, changed, contacted and were refused, and which grants they used
    Audit(audit::Args),
    /// Show which calls of a thread a policy would decide differently
    Replay(replay::Args),
    /// Run any command, or another agent, under a policy
    Run(run::Args),
    /// Show how the sandbox is enforced on this machine, and test it
    Doctor(doctor::Args),
    /// Show what a thread has changed, in its worktree or in your files
    Diff(worktree::DiffArgs),
    /// Merge the work in a thread's worktree into your files
    #[command(alias = "a")]
    Apply(worktree::ApplyArgs),
    /// List and remove the worktrees of threads
    Worktree(worktree::Args),
    /// Take back what the latest turn did to the workspace's files
    Undo(undo::Args),
    /// Review the changes to protected files that are held for you
    Held(held::Args),
    /// List, show, search and verify threads
    Log(log::Args),
    /// Show what the model holds of a thread, and what it was sent
    Context(context::Args),
    /// List the models of each provider, or pull one into Ollama
    Models(models::Args),
    /// Add, list, remove and log in to MCP servers
    Mcp(mcp::Args),
    /// Show the settings in force, or their schema
    Config(config::Args),
    /// Print a script that makes a shell complete ambit's commands and flags
    Completions(completions::Args),
    /// Write a man page for each command
    Man(completions::ManArgs),
}

fn dispatch(Cli { conversation, command }: Cli) -> failure::Outcome {
    ambit_telemetry::log::start().map_err(failure::usage)?;
    let Some(command) = command else {
        conversation.prompt.iter().try_for_each(|prompt| typos::check_prompt(prompt, Cli::command))?;
        return interactive::converse(conversation, None);
    };
    match command {
        Command::Exec(args) => exec::run(*args, None, true),
        Command::Acp(flags) => acp::main(*flags),
        Command::Resume(args) => interactive::resume(*args, false),
        Command::Fork(args) => interactive::resume(*args, true),
        Command::Review(args) => review::main(*args),
        Command::Login(args) => login::main(args),
        Command::Logout(args) => login::logout(args),
        Command::Status(args) => login::status(args),
        Command::Import(args) => import::main(args),
        Command::Demo(args) => demo::main(args),
        Command::Policy(args) => policy::main(args),
        Command::Audit(args) => verdict(audit::main(args)),
        Command::Replay(args) => verdict(replay::main(args)),
        Command::Trust(args) => verdict(trust::main(args)),
        Command::Run(args) => run::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Diff(args) => worktree::diff(args),
        Command::Apply(args) => worktree::apply(args),
        Command::Worktree(args) => worktree::main(args),
        Command::Undo(args) => undo::main(args),
        Command::Held(args) => verdict(held::main(args)),
        Command::Log(args) => log::main(args),
        Command::Context(args) => context::main(args),
        Command::Mcp(args) => mcp::main(args),
        Command::Models(args) => models::main(args),
        Command::Config(args) => config::main(args),
        Command::Completions(args) => completions::main(args, Cli::command()),
        Command::Man(args) => completions::man(args, Cli::command()),
    }
}

fn main() -> ExitCode {
    ambit_session::init_with(|words| {
        ambit_review::test::helper(words).unwrap_or_else(|| ambit_tools::helper(words))
    });
    let outcome = Cli::try_parse().map_or_else(|error| typos::explain(error, Cli::command), dispatch);
    let code = outcome.unwrap_or_else(failure::Failure::report);
    EXPORTER.finish().iter().for_each(|loss| console::warn(loss));
    code
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_subcommand_keeps_its_description_once_it_is_built() {
        let (listed, mut built) = (Cli::command(), Cli::command());
        built.build();
        for (listed, built) in listed.get_subcommands().zip(built.get_subcommands()) {
            assert_eq!((listed.get_about(), None), (built.get_about(), built.get_long_about()));
        }
    }
}
