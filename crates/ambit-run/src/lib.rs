//! Runs any command under a policy, with its terminal, signals and exit status passed through. This is `ambit run`.
//! Internal to ambit: no stability is promised.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod agents;
mod record;
mod reports;
mod streams;

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_policy::Limits;
use ambit_policy::model::Pattern;
use ambit_protocol::harmless;
use ambit_sandbox::{Call, Child, Error, Exit, Options, Program, Report, Run, Tier};
use ambit_secrets::Secrets;
use ambit_session::authority::{choose, settings};
use ambit_session::{Exporter, threads};
use ambit_telemetry::{Decisions, Subject};
use nix::sys::signal::{SigSet, Signal, raise};

use record::Recording;
use reports::Reports;
use streams::{Relay, Streams};

/// The exit codes that `env` and `timeout` use for their own failures.
const NOT_SET_UP: u8 = 125;
const REFUSED: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How often the refusals of a recorded command are written down.
const RECORD_EVERY: Duration = Duration::from_secs(1);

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

pub struct Job {
    pub command: Vec<OsString>,
    /// A built-in name or a path. Without it, the workspace's policy is used.
    pub policy: Option<String>,
    /// Without this, the best tier that works is used.
    pub tier: Option<Tier>,
    /// Whether to keep the grant, what is used and what is refused as a thread.
    pub record: bool,
    /// Sends the decisions, if the managed settings name a collector.
    pub exporter: Exporter,
}

/// Why a command did not run, after the status that a shell would report for that.
pub struct NotRun(pub u8, pub anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for NotRun {
    fn from(error: E) -> Self {
        Self(NOT_SET_UP, error.into())
    }
}

/// Runs the command and returns its exit status. This blocks signals, so call it before any other thread starts.
pub fn run(job: Job) -> Result<u8, NotRun> {
    ambit_sandbox::warm_up(job.tier);
    // Block the signals before any thread starts, so that every thread inherits the mask and only `forward` receives
    // them.
    let signals: SigSet = FORWARDED.into_iter().filter(|signal| !is_under_nohup(*signal)).collect();
    signals.thread_block()?;
    let (run, limits, mut reports) = set_up(&job)?;

    let (streams, stdio) = Streams::new(limits.output.as_ref().map(|limit| limit.value))?;
    let cwd = run.host().cwd();
    let mut child = match run.spawn(Call::new(Program::Words(job.command.clone()), cwd, stdio)) {
        Ok(child) => child,
        Err(error) => return Err(not_started(&run, error, reports)),
    };
    reports.export_start(&job.command, &child.rules())?;
    reports.add(run.reports_so_far());
    reports.record();
    reports.print_warnings();
    let terminal = child.take_terminal();
    let child = Arc::new(child);
    let relay = Arc::new(streams.relay(terminal, &child)?);
    let (listener, target) = (relay.clone(), child.clone());
    std::thread::Builder::new().spawn(move || forward(signals, &target, &listener))?;

    let exit = wait(&child, job.record.then_some(RECORD_EVERY), || {
        reports.add(run.reports_so_far());
        reports.record();
    });
    // Finishing ends what the command left running, and with that the streams.
    reports.add(run.finish());
    let (tail, overflowed) = relay.close();
    if exit == Exit::Code(0) {
        reports.forget_failed_searches();
    }
    // Look for refusals even after exit code 0, because a pipeline reports only the status of its last command.
    reports.add(run.explain(&tail, cwd).into_iter().filter(|report| !child.had_access(report)).collect());
    if exit == Exit::Signal(Signal::SIGXFSZ as i32) {
        reports.add(run.explain("File size limit exceeded", cwd));
    }
    if let Some(limit) = limits.output.filter(|_| overflowed) {
        let text = format!("the command was killed for passing `limits.output` ({})", limit.source);
        reports.add(vec![Report::Warning(text)]);
    }
    let code = exit.status() as u8;
    reports.end(&run, child.rules(), code);
    Ok(code)
}

/// The command does not inherit that SIGHUP is ignored, so under `nohup` it must not be sent one.
fn is_under_nohup(signal: Signal) -> bool {
    signal == Signal::SIGHUP && ambit_sandbox::is_ignored(signal)
}

/// Puts the policy in force. Returns the command's limits too.
fn set_up(job: &Job) -> anyhow::Result<(Run, Limits, Reports)> {
    let warn = |warning| say(&Report::Warning(warning));
    let (chosen, host, config) = choose::for_folder(job.policy.as_deref(), ".".as_ref())?;
    config.warnings.iter().cloned().chain(chosen.warnings()).for_each(warn);
    threads::prune(&config, host.state()).into_iter().for_each(warn);
    threads::remove_leftovers(host.state()).into_iter().for_each(warn);
    let secrets = Secrets::default();
    let exporter = &job.exporter.clone().with_proxy(settings::proxy(&config)?);
    let subject = Subject { thread: None, workspace: host.workspace(), policy: &chosen.policy, exporter };
    let decisions = Decisions::open(&config.read()?, subject)?;
    let mut options = Options::default();
    (options.tier, options.share_stdio) = (job.tier, true);
    options.records = job.record || decisions.is_some();
    let run = Run::start(&chosen.policy, &host, options)?;
    ambit_tools::recover_patches(&run).into_iter().for_each(warn);
    if job.record || decisions.is_some() || ambit_telemetry::log::is_on() {
        // The user's shell may have expanded a secret variable into the command line, which is about to be stored.
        secrets.add_keys(chosen.policy.hidden().into_iter().filter_map(|(hidden, _)| match hidden {
            Pattern::Name(name) => std::env::var(name.as_literal()?).ok(),
            _ => None,
        }));
        run.gather_hidden_values(&secrets);
        ambit_telemetry::log::redact(&secrets);
    }

    let verdict = run.policy().decide(ambit_policy::SHELL_TOOL, &job.command)?;
    agents::warning(run.policy(), &verdict, &job.command).into_iter().for_each(warn);
    let start = || Recording::start(&run, &verdict.grant, &job.command, secrets.clone());
    let recording = job.record.then(start).transpose()?;
    Ok((run, verdict.grant.limits.clone(), Reports::new(decisions, recording, secrets)))
}

/// Each word is redacted before it is quoted, which could change how a secret is spelt.
fn redacted_words(command: &[OsString], secrets: &Secrets) -> Vec<String> {
    let mut words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into()).collect();
    words.iter_mut().for_each(|word| _ = secrets.redact(word));
    words
}

/// Waits for the command, and calls `meanwhile` once in each `period` until the command's time limit is near.
fn wait(child: &Child, period: Option<Duration>, mut meanwhile: impl FnMut()) -> Exit {
    let (started, limit) = (Instant::now(), child.limits().timeout.as_ref());
    let fits = |period: &Duration| limit.is_none_or(|limit| started.elapsed() + *period < limit.value);
    while period.filter(fits).is_some_and(|period| child.wait_timeout(period).is_none()) {
        meanwhile();
    }
    child.wait()
}

fn forward(signals: SigSet, child: &Child, relay: &Relay) {
    while let Ok(signal) = signals.wait() {
        match signal {
            Signal::SIGWINCH if relay.resize() => {}
            // The command is in a session of its own, where the kernel discards this signal.
            Signal::SIGTSTP => {
                child.signal(Signal::SIGSTOP as i32);
                relay.while_restored(|| _ = raise(Signal::SIGSTOP).or_log("suspend ambit"));
                child.signal(Signal::SIGCONT as i32);
            }
            _ => child.signal(signal as i32),
        }
    }
}

fn not_started(run: &Run, error: Error, mut reports: Reports) -> NotRun {
    if let Error::Forbidden(denial) | Error::Ask { denial, .. } = &error {
        reports.add_silently(&[Report::Denied((**denial).clone())]);
    }
    let code = match &error {
        Error::Program { cause, .. } if cause.kind() == io::ErrorKind::NotFound => NOT_FOUND,
        Error::Program { .. } | Error::Forbidden(_) | Error::Ask { .. } => REFUSED,
        _ => NOT_SET_UP,
    };
    if let Error::Program { path, cause, .. } = &error {
        reports.add(run.explain(&format!("{}: {cause}", path.display()), run.host().cwd()));
    }
    reports.end(run, Vec::new(), code);
    NotRun(code, anyhow::anyhow!("{}", harmless(&error.to_string())))
}

fn say(report: &Report) {
    let line = harmless(&report.to_string()).replace('\n', "\\n");
    writeln!(io::stderr(), "ambit: {line}").or_log("print a report");
}
