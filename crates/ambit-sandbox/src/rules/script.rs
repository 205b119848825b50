//! Inserts a stub in front of each command of a script that a rule could match.

use std::ffi::OsString;
use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use ambit_policy::BoundPolicy;
use ambit_sandbox_common::lock;
use ambit_shell::{Command, Scan, Unknown, mentions};

use super::{admit, git, stricter, stub};
use crate::backend;
use crate::call::Call;
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::program::{HelperTask, Program, Stdio};

const SCAN_TIME: Duration = Duration::from_secs(5);
const MAX_SCAN_BYTES: u64 = 32 << 20;

/// A command of the script that has a stub in front of it.
pub(crate) struct Place {
    pub command: Command,
    /// The `ask` rules that a person has agreed to for it.
    pub approved: Vec<String>,
}

impl Place {
    /// Whether `words` could be what this command of the script expands to.
    pub fn fits(&self, words: &[OsString]) -> bool {
        let known = &self.command.words;
        let length_fits = words.len() == known.len() || (words.len() > known.len() && !self.command.complete);
        !known.is_empty() && length_fits && words.iter().zip(known).all(|(word, known)| *word == **known)
    }
}

pub(crate) struct Stubbed {
    /// A stub names its place by the index in this list.
    pub places: Vec<Place>,
    /// The file that the stubs run, if the script must inherit it.
    pub program: Option<OwnedFd>,
}

/// Rewrites the call's script if a rule could match a command in it. Fails if one needs approval first.
pub(crate) fn add_stubs(
    context: &RunContext,
    stub_program: &StubProgram,
    call: &mut Call,
    scan: impl FnOnce(&str) -> Result<Scan>,
) -> Result<Option<Stubbed>> {
    let (policy, tool) = (&context.rules(), call.tool.as_str());
    let is_named = |text: &str| mentions(text, |word| policy.could_match(tool, &[word]));
    if !policy.could_match(tool, &[""; 0]) {
        return Ok(None);
    }
    let Some(script) = script_of(&call.program).filter(|script| is_named(script)) else { return Ok(None) };
    let Scan { commands, unknown } = scan(&script)?;
    if let Some(place) = unknown.iter().find(|place| is_named(place.names_in.as_ref().unwrap_or(&script))) {
        context.warn(format!(
            "rules cannot see into {}, so what runs there has only the base grant. To get a rule's grant \
             for a command, write it as a plain command, with its name spelled out",
            place.what
        ));
    }
    let places = choose(policy, tool, commands, call.approved)?;
    if places.is_empty() {
        return Ok(None);
    }
    let stub = stub_program.for_call(&context.scratch);
    let (path, program) = stub.map_err(|cause| Error::cannot("prepare the stub for rules", &cause))?;
    let stubs = places.iter().enumerate();
    let stubs = stubs.map(|(index, place)| (place.command.offset, format!("{path} {} {index}", stub::FLAG)));
    let Some(rewritten) = ambit_shell::insert(&script, stubs.collect()) else { return Ok(None) };
    match &mut call.program {
        Program::Words(words) if is_inline_script(words) => words[2] = rewritten.into(),
        program => *program = Program::Script(rewritten),
    }
    Ok(Some(Stubbed { places, program }))
}

/// The program as a script. A list of words is included, so that a wrapper such as `env` is seen through.
fn script_of(program: &Program) -> Option<String> {
    match program {
        Program::Script(script) => Some(script.clone()),
        Program::Words(words) if is_inline_script(words) => words[2].to_str().map(String::from),
        Program::Words(words) => {
            let quoted: Option<Vec<String>> =
                words.iter().map(|word| word.to_str().map(ambit_shell::quote)).collect();
            Some(format!("exec {}", quoted?.join(" ")))
        }
        Program::Helper(_) => None,
    }
}

fn is_inline_script(words: &[OsString]) -> bool {
    let [program, option, _script, ..] = words else { return false };
    let [program, option] = [program, option].map(|word| word.to_str().unwrap_or_default());
    let is_shell = matches!(program.rsplit('/').next(), Some("bash" | "sh" | "dash"));
    is_shell && option.starts_with('-') && !option.starts_with("--") && option.ends_with('c')
}

/// The commands that need a stub.
fn choose(policy: &BoundPolicy, tool: &str, commands: Vec<Command>, approved: bool) -> Result<Vec<Place>> {
    let (mut places, mut question) = (Vec::new(), None);
    // A command inside a wrapper that has a rule gets that wrapper's grant, and has no channel for a stub.
    let mut inside_ruled: Vec<bool> = Vec::new();
    for command in commands {
        let words: Vec<OsString> = command.words.iter().map(OsString::from).collect();
        let wrapped = command.wrapper.is_some_and(|wrapper| inside_ruled.get(wrapper) == Some(&true));
        let verdict = policy.decide(tool, &words)?;
        let objection = git::objection(policy, tool, &words)?;
        let is_ruled = verdict.rules.iter().any(|rule| rule.commands.is_some());
        inside_ruled.push(wrapped || is_ruled);
        let target = command.words.join(" ") + if command.complete { "" } else { " …" };
        match (admit(stricter(&verdict, objection.as_ref()), target, approved), &mut question) {
            // One approval covers the call, so the question names every command that needs it.
            (Err(Error::Ask { denial, .. }), Some(Error::Ask { denial: first, .. })) => {
                first.target += &format!("; {}", denial.target)
            }
            (Err(ask @ Error::Ask { .. }), _) => question = Some(ask),
            (Err(forbidden), _) if wrapped => return Err(forbidden),
            _ => {}
        }
        // Which program a path names depends on the folder that the script is in by then.
        let is_open = !command.complete || command.words.first().is_some_and(|name| name.contains('/'));
        let plain = git::without_options(&words);
        let could_match = plain.iter().chain([&words]).any(|words| policy.could_match(tool, words));
        if !wrapped && (is_ruled || objection.is_some() || (is_open && could_match)) {
            let rules = objection.iter().chain([&verdict]).flat_map(|verdict| &verdict.rules);
            let approved = rules.filter(|_| approved).map(|rule| rule.name.clone()).collect();
            places.push(Place { command, approved });
        }
    }
    question.map_or(Ok(places), Err)
}

/// Parses in the sandbox, where a script that crashes or stalls the parser only loses the grants of its rules.
///
/// `start` starts the parser, and returns a function that waits for it for a given time.
pub(crate) fn scan<W: FnOnce(Duration)>(script: &str, start: impl FnOnce(Call) -> Result<W>) -> Result<Scan> {
    let streams = || -> io::Result<_> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((ours, Stdio::Files([theirs.try_clone()?.into(), theirs.try_clone()?.into(), theirs.into()])))
    };
    let (answer, stdio) = streams().map_err(|cause| Error::cannot("make a socket", &cause))?;
    let call = Call::new(HelperTask::Scan.with([script.into()]), "/", stdio);
    let wait = start(call)?;
    let scan = read_scan(answer, SCAN_TIME).inspect(|_| wait(SCAN_TIME));
    let unknown = |what| vec![Unknown { what, names_in: None }];
    Ok(scan.unwrap_or_else(|what| Scan { commands: Vec::new(), unknown: unknown(what) }))
}

/// The parser's answer, or a description of the script if there is none.
fn read_scan(answer: UnixStream, max_wait: Duration) -> Result<Scan, String> {
    const UNREADABLE: &str = "a script that cannot be parsed";
    answer.set_read_timeout(Some(max_wait)).map_err(|_| UNREADABLE)?;
    serde_json::from_reader(BufReader::new(answer.take(MAX_SCAN_BYTES))).map_err(|error| {
        match error.io_error_kind() {
            Some(io::ErrorKind::WouldBlock) => format!("a script that takes over {max_wait:?} to parse"),
            _ => UNREADABLE.into(),
        }
    })
}

pub(crate) fn scan_task(arguments: &[OsString]) -> io::Result<()> {
    let script = arguments.first().and_then(|script| script.to_str()).unwrap_or_default();
    Ok(serde_json::to_writer(io::stdout(), &ambit_shell::scan(script))?)
}

/// The copy of this program that the stubs of a run execute. It is made on first use.
#[derive(Default)]
pub(crate) struct StubProgram(Mutex<Option<backend::OwnProgram>>);

impl StubProgram {
    /// The path by which a script runs it, and the file that the script must inherit for that.
    fn for_call(&self, scratch: &Path) -> io::Result<(String, Option<OwnedFd>)> {
        let mut slot = lock(&self.0);
        let program = match &mut *slot {
            Some(program) => program,
            empty => empty.insert(backend::OwnProgram::new(scratch)?),
        };
        program.for_call()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parser_that_stalls_is_given_up_on() {
        let (answer, _silent) = UnixStream::pair().unwrap();
        let outcome = read_scan(answer, Duration::from_millis(10));
        assert_eq!(outcome.err().unwrap(), "a script that takes over 10ms to parse");
    }
}
