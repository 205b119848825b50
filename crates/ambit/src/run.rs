//! `ambit run`: any command under a policy.

use std::ffi::OsString;
use std::process::ExitCode;

use ambit_run::{Job, NotRun};
use ambit_session::Tier;

use crate::EXPORTER;
use crate::failure::{OrExit, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// A built-in policy's name, or a policy file
    #[arg(long, value_name = "P")]
    policy: Option<String>,
    /// Use this way of enforcing it, not the best that works here
    #[arg(long)]
    tier: Option<Tier>,
    /// Keep the command's grant and refusals as a thread, for `ambit log`
    #[arg(long)]
    record: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(Args { policy, tier, record, command }: Args) -> Outcome {
    match ambit_run::run(Job { command, policy, tier, record, exporter: EXPORTER.clone() }) {
        Ok(status) => Ok(ExitCode::from(status)),
        Err(NotRun(status, error)) => Err(error).or_exit(status),
    }
}
