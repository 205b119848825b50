//! Catches mistyped subcommands, which would otherwise be sent to the model as prompts.

use clap::Command;

use crate::failure::{Failure, Outcome, usage};

/// The subcommands of the Codex CLI that ambit lacks, and what to do instead.
const OF_CODEX: [(&str, &str); 7] = [
    ("sandbox", "`ambit run` runs a command in the sandbox"),
    ("app-server mcp-server exec-server", "`ambit acp` serves an editor"),
    ("features", "`ambit config` shows the settings"),
    ("debug", "`ambit doctor` tests the sandbox, and AMBIT_LOG=debug turns the log on"),
    ("archive unarchive delete agents queue", "`ambit log` lists the threads"),
    ("plugin", "`ambit mcp` adds tools"),
    ("app cloud remote-control update migrate-rollouts migrate-nfs-db", "`ambit --help` lists its own"),
];

/// Refuses a one-word prompt that is a subcommand of Codex's, or within one edit of one of ambit's, unless it follows `--`.
pub fn check_prompt(word: &str, cli: fn() -> Command) -> Result<(), Failure> {
    let is_marked = std::env::args_os().any(|word| word == "--");
    let otherwise = format!("the word to the model, run `ambit -- {word}`");
    if let Some(refusal) = of_codex(word, &otherwise).filter(|_| !is_marked) {
        return Err(refusal);
    }
    match subcommand_like(word, cli).filter(|_| !is_marked) {
        Some(name) => Err(did_you_mean(&name, &otherwise)),
        None => Ok(()),
    }
}

/// Explains why the command line does not parse. After an unquoted prompt, clap would blame the second word.
pub fn explain(error: clap::Error, cli: fn() -> Command) -> Outcome {
    if !error.use_stderr() {
        error.exit()
    }
    let lenient = cli().mut_arg("prompt", |prompt| prompt.num_args(1..).trailing_var_arg(true));
    let Ok(found) = lenient.try_get_matches() else { error.exit() };
    let words: Vec<&String> = found.get_many("prompt").into_iter().flatten().collect();
    let [first, second, ..] = words[..] else { error.exit() };
    let otherwise = "the words to the model, put them in quotes";
    if let Some(refusal) = of_codex(first, otherwise) {
        return Err(refusal);
    }
    match subcommand_like(first, cli) {
        Some(name) => Err(did_you_mean(&name, otherwise)),
        None if second.starts_with('-') => error.exit(),
        None => Err(usage(
            "put the prompt in quotes, as in `ambit \"fix the test\"`; `ambit --help` lists the commands",
        )),
    }
}

fn of_codex(word: &str, otherwise: &str) -> Option<Failure> {
    let (_, advice) = OF_CODEX.iter().find(|(names, _)| names.split(' ').any(|name| name == word))?;
    Some(usage(format!("ambit has no command `{word}`; {advice}. To send {otherwise}")))
}

fn subcommand_like(word: &str, cli: fn() -> Command) -> Option<String> {
    let cli = (3..20).contains(&word.len()).then(cli)?;
    let mut names = cli.get_subcommands().map(Command::get_name);
    names.find(|name| strsim::damerau_levenshtein(name, word) <= 1).map(str::to_owned)
}

fn did_you_mean(name: &str, otherwise: &str) -> Failure {
    usage(format!("did you mean `ambit {name}`? Its options go after its name. To send {otherwise}"))
}
