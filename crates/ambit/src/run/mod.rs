//! `ambit run`: any command under a policy, with its terminal, signals and exit code passed through.

mod agents;
mod export;
mod record;
mod streams;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_policy::Limits;
use ambit_sandbox::{Call, Child, DeniedAccess, Error, Exit, Host, Options, Program, Report, Run, Tier};
use ambit_term::harmless;
use nix::sys::signal::{SigSet, Signal, raise};

use crate::failure::{OrExit, Outcome};
use export::Export;
use record::Recording;
use streams::{Relay, Streams};

/// The exit codes that `env` and `timeout` use for their own failures.
const NOT_SET_UP: u8 = 125;
const REFUSED: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How often the refusals of a recorded command are written down, and how many of them are told at its end.
const RECORD_EVERY: Duration = Duration::from_secs(1);
const MAX_TOLD: usize = 64;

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
    /// Keep the command's grant and refusals as a thread, for `ambit log`
    #[arg(long)]
    record: bool,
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
    chosen.warnings().into_iter().for_each(|warning| say(&Report::Warning(warning)));
    crate::settings::prune_threads(&config, host.state())
        .into_iter()
        .for_each(|left| say(&Report::Warning(left)));
    let mut export = Export::open(&config, &chosen.policy, &host).or_exit(NOT_SET_UP)?;
    let mut options = Options::default();
    (options.tier, options.share_stdio) = (args.tier, true);
    let run = Run::start(&chosen.policy, &host, options).or_exit(NOT_SET_UP)?;

    let verdict = run.policy().decide(ambit_policy::SHELL_TOOL, &args.command).or_exit(NOT_SET_UP)?;
    agents::warning(run.policy(), &verdict, &args.command)
        .into_iter()
        .for_each(|text| say(&Report::Warning(text)));
    let start = || Recording::start(&chosen.policy, &host, &verdict.grant, &args.command);
    let mut recording = args.record.then(start).transpose().or_exit(NOT_SET_UP)?;
    let limits = verdict.grant.limits.clone();
    let (streams, stdio) =
        Streams::new(limits.output.as_ref().map(|limit| limit.value)).or_exit(NOT_SET_UP)?;
    let mut child = match run.spawn(Call::new(Program::Words(args.command.clone()), host.cwd(), stdio)) {
        Ok(child) => child,
        Err(error) => return not_started(&run, error, &mut export, recording),
    };
    export.allowed(&args.command, &child.rules()).or_exit(NOT_SET_UP)?;
    let early = run.reports_so_far();
    note(&early, &mut export, &mut recording);
    early.iter().for_each(say);
    let terminal = child.take_terminal();
    let child = Arc::new(child);
    let relay = Arc::new(streams.relay(terminal, &child).or_exit(NOT_SET_UP)?);
    let (listener, target) = (relay.clone(), child.clone());
    std::thread::Builder::new().spawn(move || forward(signals, &target, &listener)).or_exit(NOT_SET_UP)?;

    let mut reports = Vec::new();
    let (exit, overdue) = wait(&child, &limits, args.record.then_some(RECORD_EVERY), || {
        let latest = run.reports_so_far();
        note(&latest, &mut export, &mut recording);
        for report in latest {
            if reports.len() < MAX_TOLD && !reports.contains(&report) {
                reports.push(report);
            }
        }
    });
    // Finishing ends what the command left running, and with that the streams.
    let mut last = run.finish();
    let (tail, overflowed) = relay.close();
    export.refused(&last);
    reports.retain(|report| !last.contains(report));
    reports.extend(last.iter().cloned());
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
    let code = match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 + signal as u8,
    };
    last.extend(reports);
    end_record(recording, &last, child.rules(), code);
    Ok(ExitCode::from(code))
}

/// Whatever these reports refuse has been refused already, so a failure is only told.
fn note(reports: &[Report], export: &mut Export, recording: &mut Option<Recording>) {
    export.refused(reports);
    if let Some(Err(error)) = recording.as_mut().map(|recording| recording.note(reports)) {
        say(&Report::Warning(format!("the record is incomplete: {error}")));
    }
}

fn end_record(recording: Option<Recording>, reports: &[Report], rules: Vec<String>, code: u8) {
    let Some(recording) = recording else { return };
    let id = recording.id().to_owned();
    say(&Report::Warning(match recording.finish(reports, rules, code) {
        Ok(()) => format!("recorded; to see it: ambit log {id}"),
        Err(error) => format!("the record is incomplete: {error}"),
    }));
}

/// How the command ended, and whether that was for lack of time. `meanwhile` is called after each `period`.
fn wait(
    child: &Child,
    limits: &Limits,
    period: Option<Duration>,
    mut meanwhile: impl FnMut(),
) -> (Exit, bool) {
    let started = Instant::now();
    loop {
        let left = limits.timeout.as_ref().map(|timeout| timeout.value.saturating_sub(started.elapsed()));
        let Some(pause) = left.into_iter().chain(period).min() else { return (child.wait(), false) };
        match child.wait_timeout(pause) {
            Some(exit) => return (exit, false),
            None if Some(pause) == left => {
                child.kill();
                return (child.wait(), true);
            }
            None => meanwhile(),
        }
    }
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

fn not_started(run: &Run, error: Error, export: &mut Export, recording: Option<Recording>) -> Outcome {
    let mut reports = Vec::new();
    if let Error::Forbidden(denial) | Error::Ask { denial, .. } = &error {
        reports.push(Report::Denied((**denial).clone()));
        export.refused(&reports);
    }
    let code = match &error {
        Error::Program { cause, .. } if cause.kind() == io::ErrorKind::NotFound => NOT_FOUND,
        Error::Program { .. } | Error::Forbidden(_) | Error::Ask { .. } => REFUSED,
        _ => NOT_SET_UP,
    };
    if let Error::Program { path, cause, .. } = &error {
        reports = run.explain(&format!("{}: {cause}", path.display()), run.host().cwd());
        reports.iter().for_each(say);
    }
    end_record(recording, &reports, Vec::new(), code);
    Err(anyhow::anyhow!("{}", harmless(&error.to_string()))).or_exit(code)
}

fn say(report: &Report) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "ambit: {}", harmless(&report.to_string()).replace('\n', "\\n"));
}
