//! Finds the functions that a plain turn runs, and prints the linker script that puts them side by side.
//!
//! Every function gets a breakpoint, in ambit and in the sandbox's processes, which is removed when it is first hit.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use ambit_testkit::{Outcome, Server, World, call, json, patch, reasoning, say, shell};
use nix::sys::ptrace::{self, Event, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

const BREAKPOINT: u8 = 0xcc;

const HEAD: &str = "\
/* The functions that a plain turn runs. The kernel maps a program in runs of 64 KiB, so scattered among the rest they
   would make most of it resident, and each start would pay for that. A stale name costs only some of the gain.
   `cargo xtask order` writes this file. */";

pub fn main(ambit: &Path) {
    let symbols = Outcome::of(Command::new("nm").arg("--defined-only").arg(ambit)).success().stdout;
    let mut tracer = Tracer { binary: ambit, functions: HashMap::new(), hit: HashSet::new() };
    for line in symbols.lines() {
        if let [address, "t" | "T", name] = line.split(' ').collect::<Vec<_>>()[..] {
            tracer.functions.insert(u64::from_str_radix(address, 16).unwrap(), (name, 0));
        }
    }
    for is_project in [false, true] {
        let world = World::new(ambit);
        world.write("src/a.txt", "old\n");
        if is_project {
            world.write("AGENTS.md", "Be brief.").write(".gitignore", ".env").commit_all();
            world.write(".env", "TOKEN=planted-7f3a9c1b");
        }
        // The second run finds the checkpoints and the caches of the first.
        for flags in [&[][..], &["--json", "--policy", "workspace"]] {
            let calls = [
                vec![reasoning("Look."), shell("git status")],
                vec![call("read_file", json!({"path": "src/a.txt"}))],
                vec![patch("*** Update File: src/a.txt\n-old\n+new")],
            ];
            let more = (0..40).map(|step| vec![shell(&format!("seq {step} 400; echo $((1 + 1))"))]);
            let server = Server::replies(calls.into_iter().chain(more).chain([vec![say("done")]]));
            let mut command = world
                .write("src/a.txt", "old\n")
                .serve(&server, "model_context_window = 1000000")
                .command("sh");
            command.args(["-c", r#"read _; exec "$@" go"#, "sh"]).arg(ambit).arg("exec").args(flags);
            tracer.follow(command.stdout(Stdio::null()).stderr(Stdio::null()));
            assert_eq!(world.read("src/a.txt"), "new\n");
        }
    }
    println!("{HEAD}\nSECTIONS {{\n  .text.turn : {{");
    // The instances of a generic function differ only in their hashes, and most of them may not have run.
    let names = tracer.functions.values().map(|(name, _)| *name);
    let shared: HashSet<_> = names.filter(|name| !tracer.hit.contains(name)).map(pattern).collect();
    let spell =
        |name: &&str| Some(pattern(name)).filter(|short| !shared.contains(short)).unwrap_or((*name).into());
    for name in tracer.hit.iter().map(spell).collect::<BTreeSet<_>>() {
        println!("    *(.text*.{name})");
    }
    println!("  }}\n}} INSERT BEFORE .text;");
}

/// A symbol without its hashes, which change with the compiler and the dependencies.
fn pattern(symbol: &str) -> String {
    if let Some((name, _)) = symbol.rsplit_once("17h").filter(|_| symbol.starts_with("_ZN")) {
        return format!("{name}17h*");
    }
    let mut pieces = symbol.split("Cs");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |all, piece| {
        format!("{all}Cs{}", piece.find('_').map_or(piece.into(), |end| format!("*{}", &piece[end..])))
    })
}

struct Tracer<'a> {
    binary: &'a Path,
    /// By address, each function's name and first byte.
    functions: HashMap<u64, (&'a str, u8)>,
    hit: HashSet<&'a str>,
}

impl Tracer<'_> {
    /// Traces a command that waits for its input to close, until its last process has ended.
    #[allow(clippy::zombie_processes, reason = "the loop waits for every child")]
    fn follow(&mut self, command: &mut Command) {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let forks = Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
        ptrace::seize(Pid::from_raw(child.id().cast_signed()), forks | Options::PTRACE_O_TRACEEXEC).unwrap();
        drop(child.stdin.take());
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL)) {
            // A process can be killed at any point, so a failure to resume it means nothing.
            _ = match status {
                WaitStatus::PtraceEvent(pid, _, event) if event == Event::PTRACE_EVENT_EXEC as i32 => {
                    match self.set_breakpoints(pid) {
                        Some(()) => ptrace::cont(pid, None),
                        None if pid.as_raw() == child.id().cast_signed() => ptrace::cont(pid, None),
                        None => ptrace::detach(pid, None),
                    }
                }
                WaitStatus::Stopped(pid, Signal::SIGTRAP) => {
                    self.pass(pid).map_or(Ok(()), |()| ptrace::cont(pid, None))
                }
                WaitStatus::Stopped(pid, signal) => ptrace::cont(pid, signal),
                WaitStatus::PtraceEvent(pid, ..) => ptrace::cont(pid, None),
                _ => Ok(()),
            };
        }
    }

    /// The memory of a process that runs the binary, and the address at which that is loaded.
    fn memory(&self, pid: Pid) -> Option<(File, u64)> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let first = maps.lines().find(|line| line.ends_with(self.binary.to_str().unwrap()))?;
        let base = u64::from_str_radix(first.split_once('-')?.0, 16).ok()?;
        Some((File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).ok()?, base))
    }

    fn set_breakpoints(&mut self, pid: Pid) -> Option<()> {
        let (memory, base) = self.memory(pid)?;
        for (address, (_, first)) in &mut self.functions {
            memory.read_exact_at(std::slice::from_mut(first), base + address).ok()?;
            memory.write_all_at(&[BREAKPOINT], base + address).ok()?;
        }
        Some(())
    }

    /// Records the function at whose breakpoint a thread has stopped, and lets it run from its start.
    fn pass(&mut self, pid: Pid) -> Option<()> {
        let ((memory, base), mut registers) = (self.memory(pid)?, ptrace::getregs(pid).ok()?);
        registers.rip -= 1;
        let (name, first) = self.functions[&(registers.rip - base)];
        self.hit.insert(name);
        memory.write_all_at(&[first], registers.rip).ok()?;
        ptrace::setregs(pid, registers).ok()
    }
}
