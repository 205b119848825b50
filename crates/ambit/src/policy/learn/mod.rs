//! `ambit policy learn`: turns what a command was refused into a rule.

mod draft;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use ambit_audit::{Proposal, command_line};
use ambit_policy::SHELL_TOOL;
use ambit_sandbox::{Call, Exit, Options, Program, Report, Run, Stdio, real};
use anyhow::Context;

use self::draft::Draft;
use super::history;
use super::refusal::{exact_access, suspects};
use crate::console::{print_report, warn};
use crate::paths::located;

/// Each run may get one step further. This many are for a command that wants something new every time.
const MAX_RUNS: usize = 50;
/// How much of the end of a command's output is searched for refusals.
const OUTPUT_KEPT: usize = 256 << 10;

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

pub fn main(args: Args) -> anyhow::Result<bool> {
    let mut draft = Draft::open(args.policy.as_deref(), args.why, args.yes)?;
    let is_solved = match &args.from {
        Some(thread) => from_thread(&mut draft, thread)?,
        None => by_running(&mut draft, &args.command)?,
    };
    match (draft.rules().is_empty(), is_solved || args.from.is_some()) {
        (true, _) if is_solved => print_report("Nothing to add: the policy allows all that was needed.\n")?,
        (true, _) => print_report("Nothing was added.\n")?,
        (false, true) => draft.save()?,
        (false, false) => print_report(&format!(
            "The command still fails, so nothing was added. The rule so far:\n\n{}",
            draft.rules()
        ))?,
    }
    Ok(is_solved)
}

/// Says whether the command passed in the end.
fn by_running(draft: &mut Draft, command: &[String]) -> anyhow::Result<bool> {
    let mut words = command.to_vec();
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        let path = draft.host.cwd().join(&*program);
        *program = real(path.parent().unwrap_or(&path))
            .join(path.file_name().unwrap_or_default())
            .display()
            .to_string();
    }
    let rule = Proposal::new(SHELL_TOOL, std::slice::from_ref(&words), draft.host.variables());
    for _ in 0..MAX_RUNS {
        writeln!(io::stderr(), "Running {}", ambit_policy::printable(&command_line(command)))?;
        let run = Run::start(&draft.policy()?, &draft.host, Options::default())?;
        let (exit, reports) = attempt(&run, command)?;
        if exit == Exit::Code(0) {
            return Ok(true);
        }
        let grant = run.policy().decide(SHELL_TOOL, &located(&words, draft.host.cwd()))?.grant;
        let mut has_grown = false;
        for report in reports {
            let Report::Denied(denial) = &report else {
                warn(&report.to_string());
                continue;
            };
            if let Some(access) = exact_access(denial.access.name(), &denial.target, denial.remedy.as_deref())
            {
                has_grown |= draft.offer(&rule, &grant, access)?;
            }
        }
        if !has_grown {
            warn("the command fails, and there is no further refusal that a rule would lift");
            return Ok(false);
        }
    }
    warn(&format!(
        "the command still wants more after {MAX_RUNS} runs; grant it a wider folder, or learn again"
    ));
    Ok(false)
}

/// Runs the command once, showing its output. Every process has ended before a question is asked.
fn attempt(run: &Run, command: &[String]) -> anyhow::Result<(Exit, Vec<Report>)> {
    let (mut output, input) = io::pipe()?;
    let streams = [File::open("/dev/null")?.into(), OwnedFd::from(input.try_clone()?), input.into()];
    let words = Program::Words(command.iter().map(Into::into).collect());
    let child = run.spawn(Call::new(words, run.host().cwd(), Stdio::Files(streams)))?;
    let kept = std::sync::Mutex::new(Vec::new());
    let text = || kept.lock().map(|kept| String::from_utf8_lossy(&kept).into_owned()).unwrap_or_default();
    let (ended, has_ended) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut buffer, _ended) = ([0; 8192], ended);
            while let (Ok(length @ 1..), Ok(mut kept)) = (output.read(&mut buffer), kept.lock()) {
                let _ = write!(
                    io::stderr(),
                    "{}",
                    ambit_term::harmless(&String::from_utf8_lossy(&buffer[..length]))
                );
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(OUTPUT_KEPT);
                kept.drain(..excess);
            }
        });
        let exit = child
            .limits()
            .timeout
            .as_ref()
            .map_or_else(|| Some(child.wait()), |limit| child.wait_timeout(limit.value));
        // What it left running would hold the pipe open.
        child.kill();
        let _ = has_ended.recv_timeout(std::time::Duration::from_secs(5));
        let reports = [run.reports(), run.explain(&text(), run.host().cwd()), run.finish()].concat();
        Ok((exit.context("the command ran past `limits.timeout`")?, reports))
    })
}

/// Says whether every refusal in the thread is now allowed.
fn from_thread(draft: &mut Draft, thread: &str) -> anyhow::Result<bool> {
    let mut is_solved = true;
    let policy = draft.policy()?;
    draft.host.find_registries(&policy);
    for call in history::read(thread)?.1 {
        let script = call.script.as_deref().unwrap_or_default();
        for denial in call.denials() {
            let commands = suspects(script, &ambit_shell::scan(script).commands, &call.cwd, &denial.target);
            if call.script.is_some() && commands.is_empty() {
                warn(&format!("{denial}, but no command of item {} can be named for it", call.item));
                is_solved = false;
                continue;
            }
            let words = commands.first().map_or_else(Vec::new, |words| located(words, draft.host.cwd()));
            let grant = draft.policy()?.bind(draft.host.variables())?.decide(&call.tool, &words)?.grant;
            let rule = Proposal::new(&call.tool, &commands, draft.host.variables());
            is_solved &= match exact_access(denial.access.name(), &denial.target, denial.remedy.as_deref()) {
                Some(access) => grant.check(access).is_allowed() || draft.offer(&rule, &grant, access)?,
                None => false,
            };
        }
    }
    Ok(is_solved)
}
