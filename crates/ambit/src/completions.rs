//! `ambit completions` and `ambit man`: shell completions and man pages, made from the arguments' own help.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::console;
use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read them
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Where to write them, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn main(Args { shell }: Args, cli: Command) -> Outcome {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered(&whole(cli)), "ambit", &mut script);
    console::print_exactly(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(ManArgs { folder }: ManArgs, cli: Command) -> Outcome {
    std::fs::create_dir_all(&folder)
        .and_then(|()| write_pages(&whole(cli), &folder))
        .with_context(|| format!("cannot write man pages in {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// The command line with the flags of every subcommand.
fn whole(cli: Command) -> Command {
    let mut command = cli.disable_help_subcommand(true);
    command.build();
    command
}

fn write_pages(command: &Command, folder: &Path) -> std::io::Result<()> {
    let page = match command.get_overridden_usage() {
        Some(_) => command.clone(),
        None => command.clone().override_usage(synopsis(command)),
    };
    Man::new(page).source(concat!("ambit ", env!("CARGO_PKG_VERSION"))).generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    shown.try_for_each(|inner| write_pages(inner, folder))
}

/// Each argument with its value, which the generator's own synopsis leaves out.
fn synopsis(command: &Command) -> String {
    let word = |argument: &Arg| match argument.is_required_set() || argument.is_positional() {
        true => argument.to_string(),
        false => format!("[{argument}]"),
    };
    let options = command.get_arguments().filter(|argument| !argument.is_positional());
    let arguments = options.chain(command.get_positionals()).filter(|argument| !argument.is_hide_set());
    let inner = if command.is_subcommand_required_set() { "<COMMAND>" } else { "[COMMAND]" };
    let mut words = vec![command.get_bin_name().unwrap_or(command.get_name()).to_owned()];
    words.extend(arguments.map(word).chain(command.has_subcommands().then(|| inner.into())));
    words.join(" ")
}

/// A command without what its help hides. The generators would offer flags that exist only to be refused.
fn offered(command: &Command) -> Command {
    let name = command.get_name().to_owned().leak();
    let (shown, hidden): (Vec<_>, Vec<_>) =
        command.get_arguments().partition(|argument| !argument.is_hide_set());
    // A visible argument may conflict with a hidden one. An empty group of that name keeps the reference valid.
    let stand_ins = hidden.iter().map(|argument| clap::ArgGroup::new(argument.get_id()));
    Command::new(&*name)
        .about(command.get_about().cloned().unwrap_or_default())
        .version(command.get_version().map(|_| env!("CARGO_PKG_VERSION")))
        .disable_help_flag(true)
        .disable_version_flag(true)
        .disable_help_subcommand(true)
        .args(shown)
        .groups(stand_ins)
        .subcommands(command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(offered))
}
