//! Turns the accesses that a command was refused into a policy rule, with the user's consent to each.

mod draft;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use ambit_audit::{Proposal, command_line};
use ambit_log::OrLog;
use ambit_policy::SHELL_TOOL;
use ambit_protocol::Fact;
use ambit_sandbox::{Call, Exit, Options, Program, Report, Run, Stdio, real};
use ambit_session::authority::refusal::suspects;
use ambit_session::paths::located;
use ambit_tools::facts_of;
use anyhow::Context;

pub use self::draft::{Console, PolicyDraft};
use crate::history::{self, History, exact_access};

/// Each run may uncover one more refusal. This limit stops a command that needs something new every time.
const MAX_RUNS: usize = 50;
/// How much of the end of a command's output is searched for refusals.
const OUTPUT_KEPT: usize = 256 << 10;

/// Runs the command again and again, widening the draft after each failure. Returns whether it passed in the end.
pub fn by_running(draft: &mut PolicyDraft<'_>, command: &[String]) -> anyhow::Result<bool> {
    let (mut words, console) = (command.to_vec(), draft.console);
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        let path = draft.host.cwd().join(&*program);
        let folder = real(path.parent().unwrap_or(&path));
        *program = folder.join(path.file_name().unwrap_or_default()).display().to_string();
    }
    let rule = Proposal::new(SHELL_TOOL, std::slice::from_ref(&words), draft.host.variables());
    for _ in 0..MAX_RUNS {
        console.show(&format!("Running {}\n", ambit_policy::printable(&command_line(command))))?;
        let run = Run::start(&draft.policy()?, &draft.host, Options::default())?;
        let (exit, reports) = attempt(&run, command, console)?;
        if exit == Exit::Code(0) {
            return Ok(true);
        }
        let grant = run.policy().decide(SHELL_TOOL, &located(&words, draft.host.cwd()))?.grant;
        let mut has_grown = false;
        for report in reports {
            if !matches!(report, Report::Denied(_)) {
                console.warn(&report.to_string());
            } else if let [Fact::Denied(denial), ..] = &facts_of([report])[..]
                && let Some(access) = exact_access(denial)
            {
                has_grown |= draft.offer(&rule, &grant, access)?;
            }
        }
        if !has_grown {
            console.warn("the command fails, and there is no further refusal that a rule would lift");
            return Ok(false);
        }
    }
    console.warn(&format!(
        "the command still wants more after {MAX_RUNS} runs; grant it a wider folder, or learn again"
    ));
    Ok(false)
}

/// Runs the command once and shows its output. Every process has ended on return, so none can type an answer to a
/// question.
fn attempt(run: &Run, command: &[String], console: &dyn Console) -> anyhow::Result<(Exit, Vec<Report>)> {
    let (mut output, input) = io::pipe()?;
    let streams = [File::open("/dev/null")?.into(), OwnedFd::from(input.try_clone()?), input.into()];
    let words = Program::Words(command.iter().map(Into::into).collect());
    let child = run.spawn(Call::new(words, run.host().cwd(), Stdio::Files(streams)))?;
    let kept = std::sync::Mutex::new(Vec::new());
    let text = || kept.lock().map(|kept| String::from_utf8_lossy(&kept).into_owned()).unwrap_or_default();
    let (ended, has_ended) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = [0; 8192];
            while let (Ok(length @ 1..), Ok(mut kept)) = (output.read(&mut buffer), kept.lock()) {
                console.show(&String::from_utf8_lossy(&buffer[..length])).or_log("show the command's output");
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(OUTPUT_KEPT);
                kept.drain(..excess);
            }
            ended.send(()).or_log("report the end of the command's output");
        });
        let exit = match &child.limits().timeout {
            Some(limit) => child.wait_timeout(limit.value),
            None => Some(child.wait()),
        };
        // A process that the command left running would keep the pipe open.
        child.kill();
        has_ended.recv_timeout(Duration::from_secs(5)).or_log("wait for the end of the command's output");
        let reports = [run.reports(), run.explain(&text(), run.host().cwd()), run.finish()].concat();
        Ok((exit.context("the command ran past `limits.timeout`")?, reports))
    })
}

/// Widens the draft by the refusals of a recorded thread. Returns whether all of them are now allowed.
pub fn from_thread(draft: &mut PolicyDraft<'_>, thread: &str) -> anyhow::Result<bool> {
    let (mut is_solved, console) = (true, draft.console);
    let policy = draft.policy()?;
    draft.host.find_registries(&policy);
    for call in History::read(&[history::journal(thread)?])?.calls.iter().filter(|call| !call.is_stand_in()) {
        let script = call.script.as_deref().unwrap_or_default();
        // A refusal that only the sandbox saw did not stop the command, so it needs no rule.
        for denial in
            call.facts.iter().filter_map(|it| if let Fact::Denied(it) = it { Some(it) } else { None })
        {
            let commands = suspects(script, &ambit_shell::scan(script).commands, &call.cwd, &denial.target);
            if call.script.is_some() && commands.is_empty() {
                console.warn(&format!("{denial}, but no command of item {} can be named for it", call.item));
                is_solved = false;
                continue;
            }
            let words = commands.first().map_or_else(Vec::new, |words| located(words, draft.host.cwd()));
            let grant = draft.policy()?.bind(draft.host.variables())?.decide(&call.tool, &words)?.grant;
            let rule = Proposal::new(&call.tool, &commands, draft.host.variables());
            is_solved &= match exact_access(denial) {
                Some(access) => grant.check(access).is_allowed() || draft.offer(&rule, &grant, access)?,
                None => false,
            };
        }
    }
    Ok(is_solved)
}
