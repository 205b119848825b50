//! `ambit policy learn`.

use std::io::{self, Write};

use ambit_protocol::harmless;
use ambit_review::learn::{Console, PolicyDraft, by_running, from_thread};

use crate::console::{self, print_report};

#[derive(clap::Args)]
pub struct Args {
    /// The file to add the rule to [default: .ambit/policy.toml]
    #[arg(long, value_name = "POLICY")]
    policy: Option<String>,
    /// Take the refusals from this thread, and run nothing
    #[arg(long, value_name = "THREAD", conflicts_with = "command")]
    from: Option<String>,
    /// The rule's reason
    #[arg(long, value_name = "TEXT", default_value = "Learned from what the command was refused")]
    why: String,
    /// Agree to each widening without being asked
    #[arg(long, short)]
    yes: bool,
    /// The command, which is run again after each widening
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "from")]
    command: Vec<String>,
}

impl Console for Args {
    fn show(&self, text: &str) -> io::Result<()> {
        write!(io::stderr(), "{}", harmless(text))
    }

    fn warn(&self, text: &str) {
        console::warn(text);
    }

    fn confirm(&self, question: &str) -> anyhow::Result<bool> {
        console::confirm(question, self.yes)
    }
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let mut draft = PolicyDraft::open(args.policy.as_deref(), args.why.clone(), &args)?;
    let is_solved = match &args.from {
        Some(thread) => from_thread(&mut draft, thread)?,
        None => by_running(&mut draft, &args.command)?,
    };
    print_report(&match draft.rules().as_str() {
        "" if is_solved => "Nothing to add: the policy allows all that was needed.\n".into(),
        "" => "Nothing was added.\n".into(),
        _ if is_solved || args.from.is_some() => draft.save()?,
        rules => format!("The command still fails, so nothing was added. The rule so far:\n\n{rules}"),
    })?;
    Ok(is_solved)
}
