//! Runs the commands that the stubs of one call ask for. Everything that it starts ends with the call.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use ambit_host::resolve;
use ambit_log::OrLog;
use ambit_policy::{Decision, Grant};
use ambit_sandbox_common::lock;

use super::sandboxes::Sandboxes;
use super::watch;
use crate::backend::Channel;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::net::ConnectApprover;
use crate::program::{Program, Stdio};
use crate::report::Report;
use crate::rules::script::Place;
use crate::rules::stub::{self, CANNOT_RUN, NOT_FOUND, Reply, StubRequest};
use crate::rules::{NOBODY, Ruling, widen};
use crate::widening::Widening;

/// The limit on commands that run at once, each of which needs a sandbox of its own.
const MAX_COMMANDS_AT_ONCE: usize = 64;

/// More than the longest argument list, with each byte written as a number.
const MAX_REQUEST_BYTES: usize = 16 << 20;

pub(super) struct Dispatcher {
    server: Arc<Server>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Server {
    run: Arc<Sandboxes>,
    channel: Channel,
    tool: String,
    env: Vec<(OsString, OsString)>,
    /// What the script itself may do.
    grant: Arc<Grant>,
    /// An approval applies to every command of the script.
    widenings: Vec<Widening>,
    connect_approver: Option<ConnectApprover>,
    places: Vec<Place>,
    rules: Mutex<Vec<String>>,
    /// The grants of the commands that have failed.
    failed: Mutex<Vec<Arc<Grant>>>,
    ended: AtomicBool,
}

impl Dispatcher {
    /// Also returns the end of the channel that the script is to inherit.
    pub(super) fn start(
        run: &Arc<Sandboxes>,
        call: &Call,
        grant: &Arc<Grant>,
        places: Vec<Place>,
    ) -> Result<(Self, OwnedFd)> {
        let cannot = |cause| Error::cannot("start serving rules", &cause);
        let (channel, theirs) = Channel::pair().map_err(cannot)?;
        let (tool, env, (rules, failed, ended)) = (call.tool.clone(), call.env.clone(), Default::default());
        let server = Arc::new(Server {
            run: run.clone(),
            channel,
            tool,
            env,
            grant: grant.clone(),
            widenings: call.widenings.clone(),
            connect_approver: call.connect_approver.clone(),
            places,
            rules,
            failed,
            ended,
        });
        let serving = server.clone();
        let thread = thread::Builder::new().spawn(move || serving.listen()).map_err(cannot)?;
        Ok((Self { server, thread: Mutex::new(Some(thread)) }, theirs.into()))
    }

    /// The names of the rules that have matched a command.
    pub fn rules(&self) -> Vec<String> {
        lock(&self.server.rules).clone()
    }

    /// Whether a command that failed had a grant that passes `test`.
    pub fn failed_with(&self, test: impl Fn(&Grant) -> bool) -> bool {
        lock(&self.server.failed).iter().any(|grant| test(grant))
    }

    /// Kills the commands that still run, and waits until their sandboxes are gone.
    pub fn end(&self) {
        self.server.ended.store(true, Ordering::Relaxed);
        self.server.channel.shut_down();
        if let Some(thread) = lock(&self.thread).take() {
            thread.join().map_err(|_| "it panicked").or_log("join the dispatcher");
        }
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.end();
    }
}

impl Server {
    fn listen(&self) {
        thread::scope(|scope| {
            let mut open: Vec<Weak<Channel>> = Vec::new();
            while let Ok(mut message) = self.channel.receive_within::<()>(64) {
                let Some(connection) = message.fds.pop().map(Channel::from).map(Arc::new) else { break };
                open.retain(|connection| connection.strong_count() > 0);
                if open.len() == 2 * MAX_COMMANDS_AT_ONCE || self.ended.load(Ordering::Relaxed) {
                    continue;
                }
                open.push(Arc::downgrade(&connection));
                let crowded = open.len() > MAX_COMMANDS_AT_ONCE;
                // If no thread can be started, the connection is dropped and the stub fails.
                thread::Builder::new()
                    .spawn_scoped(scope, move || self.serve(&connection, crowded))
                    .or_log("start a thread for a command");
            }
            self.channel.shut_down();
            open.iter().filter_map(Weak::upgrade).for_each(|connection| connection.shut_down());
        });
    }

    fn serve(&self, connection: &Channel, crowded: bool) {
        let Ok(request) = connection.receive_within::<StubRequest>(MAX_REQUEST_BYTES) else { return };
        let Ok(streams) = request.fds.try_into() else { return };
        let outcome = if crowded {
            let why = format!("at most {MAX_COMMANDS_AT_ONCE} commands that have rules can run at once");
            Err(Error::Sandbox(why))
        } else {
            self.run(&request.value, streams, connection)
        };
        let reply = outcome.unwrap_or_else(|error| {
            let (code, message) = match error {
                Error::Forbidden(denial) | Error::Ask { denial, .. } => {
                    let source = denial.source.as_ref().map(ToString::to_string).unwrap_or_default();
                    self.run.context.report(Report::Denied(*denial));
                    (CANNOT_RUN, format!("not run, by the rule at {source}"))
                }
                Error::Program { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound => {
                    (NOT_FOUND, cause.to_string())
                }
                other => (CANNOT_RUN, other.to_string()),
            };
            Reply::Exit { code, message: Some(message) }
        });
        connection.send(&reply, &[]).or_log("reply to a stub");
    }

    fn run(&self, request: &StubRequest, streams: [OwnedFd; 3], connection: &Channel) -> Result<Reply> {
        let (context, cwd) = (&self.run.context, Path::new(&request.cwd));
        // Any process of the script can use the channel, so only commands that the script spells out are run.
        let place =
            self.places.get(request.place).filter(|place| place.fits(&request.words) && cwd.is_absolute());
        let place = place.ok_or_else(|| Error::Sandbox("the script has no such command".into()))?;

        let ruling = Ruling::of(context, &self.tool, &request.words, cwd)?;
        let matched = ruling.objection.iter().chain([&ruling.verdict]).flat_map(|verdict| &verdict.rules);
        let mut asking = matched.filter(|rule| rule.decision.value == Decision::Ask);
        ruling.admit(asking.all(|rule| place.approved.contains(&rule.name))).map_err(|mut error| {
            if let Error::Ask { denial, .. } = &mut error {
                let note = denial.note.take().unwrap_or_default().replace(NOBODY, "");
                denial.note = Some(note + " To be asked, spell out the command's words.");
            }
            error
        })?;
        let mut rules = lock(&self.rules);
        let new: Vec<String> = ruling.rule_names().filter(|name| !rules.contains(name)).collect();
        rules.extend(new);
        drop(rules);

        let mut call = Call::new(Program::Words(request.words.clone()), cwd, Stdio::Files(streams));
        (call.env, call.connect_approver) = (self.env.clone(), self.connect_approver.clone());
        ruling.prepare(context, &mut call);
        let grant = &widen(&self.run.state.secrets.files, &ruling.verdict.grant, &self.widenings);
        if grant == &self.grant {
            return Ok(Reply::RunIt);
        }
        self.warn_of_differences(place, request, &ruling);
        // Whoever reads the script's output enforces the script's limit, so only a different one needs a meter.
        let meter = grant.limits.output.as_ref().filter(|_| grant.limits.output != self.grant.limits.output);
        let meter = meter.map(|limit| watch::Meter::insert(&mut call.stdio, limit.value)).transpose();
        let meter = meter.map_err(|cause| Error::cannot("measure the command's output", &cause))?;
        // A script may make the command's files more private than the user's own mask does, but not less.
        if let (Some(mask), Program::Words(words)) = (stub::tighter_umask(request.umask), &mut call.program) {
            let script = format!("umask {mask:03o}; exec \"$@\"");
            words.splice(..0, ["/bin/sh", "-c", &script, "sh"].map(OsString::from));
        }
        let child = self.run.start(grant, call, Vec::new())?;
        let reply = watch::until_over(&child, meter, connection, &self.ended);
        let mut failed = lock(&self.failed);
        if !matches!(reply, Reply::Exit { code: 0, .. }) && !failed.contains(grant) {
            failed.push(grant.clone());
        }
        Ok(reply)
    }

    /// Warns where the command's variables or program differ from what the shell would have used.
    fn warn_of_differences(&self, place: &Place, request: &StubRequest, ruling: &Ruling) {
        let (name, context) = (request.words[0].display(), &self.run.context);
        let warn = |text: String| {
            context.warn(format!("`{name}` has a rule, so it runs with the policy's environment: {text}"));
        };
        if !place.command.assigned.is_empty() {
            let names = place.command.assigned.join(", ");
            warn(format!("{names} did not reach it. Use an option, or the rule's `env.set`"));
        }
        if let (Some(found), Some(meant)) = (&ruling.found, request.meant.as_ref().map(Path::new))
            && resolve(&found.path).path != resolve(meant).path
        {
            let (found, meant) = (found.path.display(), meant.display());
            warn(format!("it is {found}, not {meant}. Give the path to run that one"));
        }
    }
}
