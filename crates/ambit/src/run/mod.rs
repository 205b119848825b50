//! `ambit run`: any command under a policy, with its terminal, signals and exit code passed through.

mod export;
mod streams;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use ambit_policy::Limits;
use ambit_sandbox::{Call, Child, DeniedAccess, Error, Exit, Host, Options, Program, Report, Run, Tier};
use ambit_term::harmless;
use nix::sys::signal::{SigSet, Signal, raise};

use crate::failure::{OrExit, Outcome};
use export::Export;
use streams::{Relay, Streams};

/// The exit codes that `env` and `timeout` use for their own failures.
const NOT_SET_UP: u8 = 125;
const REFUSED: u8 = 126;
const NOT_FOUND: u8 = 127;

const FORWARDED: [Signal; 8] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
];

#[derive(clap::Args)]
pub struct Args {
    /// A built-in policy's name, or a policy file
    #[arg(long, value_name = "P")]
    policy: Option<String>,
    /// Use this way of enforcing it, not the best that works here
    #[arg(long)]
    tier: Option<Tier>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> Outcome {
    ambit_sandbox::warm_up(args.tier);
    // Before any thread starts, so that each inherits the mask and one alone takes the signals.
    let signals: SigSet = FORWARDED.into_iter().collect();
    signals.thread_block().or_exit(NOT_SET_UP)?;

    let host = Host::detect(".".as_ref()).or_exit(NOT_SET_UP)?;
    let config = crate::settings::load(Some(host.workspace()), &Default::default()).or_exit(NOT_SET_UP)?;
    let chosen =
        crate::policy::choose(args.policy.as_deref(), &config, host.workspace()).or_exit(NOT_SET_UP)?;
    chosen.warning.into_iter().for_each(|warning| say(&Report::Warning(warning)));
    crate::settings::prune_threads(&config, host.state())
        .into_iter()
        .for_each(|left| say(&Report::Warning(left)));
    let mut export = Export::open(&config, &chosen.policy, &host).or_exit(NOT_SET_UP)?;
    let mut options = Options::default();
    (options.tier, options.share_stdio) = (args.tier, true);
    let run = Run::start(&chosen.policy, &host, options).or_exit(NOT_SET_UP)?;

    let limits = run
        .policy()
        .decide(ambit_policy::SHELL_TOOL, &args.command)
        .or_exit(NOT_SET_UP)?
        .grant
        .limits
        .clone();
    let (streams, stdio) =
        Streams::new(limits.output.as_ref().map(|limit| limit.value)).or_exit(NOT_SET_UP)?;
    let mut child = match run.spawn(Call::new(Program::Words(args.command.clone()), host.cwd(), stdio)) {
        Ok(child) => child,
        Err(error) => return not_started(&run, error, &mut export),
    };
    export.allowed(&args.command, &child.rules()).or_exit(NOT_SET_UP)?;
    let early = run.reports_so_far();
    export.refused(&early);
    early.iter().for_each(say);
    let terminal = child.take_terminal();
    let child = Arc::new(child);
    let relay = Arc::new(streams.relay(terminal, &child).or_exit(NOT_SET_UP)?);
    let (listener, target) = (relay.clone(), child.clone());
    std::thread::Builder::new().spawn(move || forward(signals, &target, &listener)).or_exit(NOT_SET_UP)?;

    let (exit, overdue) = wait(&child, &limits);
    // Finishing ends what the command left running, and with that the streams.
    let mut reports = run.finish();
    let (tail, overflowed) = relay.close();
    export.refused(&reports);
    if exit == Exit::Code(0) {
        // Programs look for settings in many places, and do without them.
        reports.retain(|report| !matches!(report, Report::Denied(d) if d.access == DeniedAccess::Read && d.source.is_none()));
    }
    // Whatever the exit code: a pipeline has that of its last command.
    let mut inferred = run.explain(&tail, host.cwd());
    inferred.retain(|report| !child.had_access(report));
    export.refused(&inferred);
    reports.extend(inferred);
    if exit == Exit::Signal(Signal::SIGXFSZ as i32) {
        reports.extend(run.explain("File size limit exceeded", host.cwd()));
    }
    let passed = [
        ("timeout", limits.timeout.filter(|_| overdue).map(|limit| limit.source)),
        ("output", limits.output.filter(|_| overflowed).map(|limit| limit.source)),
    ];
    for (key, source) in passed {
        reports.extend(source.map(|source| {
            Report::Warning(format!("the command was killed for passing `limits.{key}` ({source})"))
        }));
    }
    reports.iter().for_each(say);
    Ok(ExitCode::from(match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 + signal as u8,
    }))
}

/// How the command ended, and whether that was for lack of time.
fn wait(child: &Child, limits: &Limits) -> (Exit, bool) {
    let overdue = limits.timeout.as_ref().is_some_and(|timeout| child.wait_timeout(timeout.value).is_none());
    if overdue {
        child.kill();
    }
    (child.wait(), overdue)
}

fn forward(signals: SigSet, child: &Child, relay: &Relay) {
    while let Ok(signal) = signals.wait() {
        match signal {
            Signal::SIGWINCH if relay.resize() => {}
            // The command is in a session of its own, where the kernel discards this signal.
            Signal::SIGTSTP => {
                child.signal(Signal::SIGSTOP as i32);
                relay.while_restored(|| raise(Signal::SIGSTOP).unwrap_or_default());
                child.signal(Signal::SIGCONT as i32);
            }
            _ => child.signal(signal as i32),
        }
    }
}

fn not_started(run: &Run, error: Error, export: &mut Export) -> Outcome {
    if let Error::Forbidden(denial) | Error::Ask { denial, .. } = &error {
        export.refused(&[Report::Denied((**denial).clone())]);
    }
    let code = match &error {
        Error::Program { cause, .. } if cause.kind() == io::ErrorKind::NotFound => NOT_FOUND,
        Error::Program { .. } | Error::Forbidden(_) | Error::Ask { .. } => REFUSED,
        _ => NOT_SET_UP,
    };
    if let Error::Program { path, cause } = &error {
        run.explain(&format!("{}: {cause}", path.display()), run.host().cwd()).iter().for_each(say);
    }
    Err(anyhow::anyhow!("{}", harmless(&error.to_string()))).or_exit(code)
}

fn say(report: &Report) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "ambit: {}", harmless(&report.to_string()).replace('\n', "\\n"));
}
