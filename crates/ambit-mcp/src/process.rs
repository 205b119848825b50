//! A stdio server: a process in a sandbox of its own, with messages on its pipes.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ambit_policy::{Access, Grant};
use ambit_protocol::lock;
use ambit_sandbox::{Call, Child, DeniedAccess, Program, Report, Stdio};
use rmcp::service::ClientServiceExt;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::SignalKind;
use tokio::task::JoinHandle;

use crate::connection::{Connection, Fault, in_either_era};
use crate::server::{Server, Surroundings};

/// How long a server gets to end after its input closes, and then after SIGTERM. Ctrl+C waits for both.
const GRACE: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(50)];
/// How long a server that has hung up gets to say why.
const LAST_WORDS: Duration = Duration::from_secs(2);
const STDERR_BYTES: usize = 4000;

/// The end of what a server wrote to stderr. It is shown only when something goes wrong.
#[derive(Default)]
pub(crate) struct Stderr {
    tail: Arc<Mutex<Vec<u8>>>,
    reader: Mutex<Option<JoinHandle<()>>>,
}

impl Stderr {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&lock(&self.tail)).trim().to_owned()
    }

    /// The text as the end of a message, or nothing.
    pub fn quoted(&self) -> String {
        Some(self.text())
            .filter(|text| !text.is_empty())
            .map(|text| format!(". Its stderr:\n{text}"))
            .unwrap_or_default()
    }

    /// Starts over with the pipe of a new instance.
    fn follow(&self, mut pipe: pipe::Receiver) {
        lock(&self.tail).clear();
        let tail = Arc::clone(&self.tail);
        *lock(&self.reader) = Some(tokio::spawn(async move {
            let mut buffer = [0; STDERR_BYTES];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                let mut tail = lock(&tail);
                tail.extend_from_slice(&buffer[..length]);
                let excess = tail.len().saturating_sub(STDERR_BYTES);
                tail.drain(..excess);
            }
        }));
    }

    async fn wait_for_end(&self, limit: Duration) {
        let reader = lock(&self.reader).take();
        if let Some(reader) = reader {
            // Past the limit, what has come so far must do.
            let _ = tokio::time::timeout(limit, reader).await;
        }
    }
}

pub(crate) async fn connect(
    server: &Server,
    around: &Surroundings,
    tool: &str,
    grant: &Grant,
) -> Result<Connection, Fault> {
    in_either_era(|mode| async move {
        let (child, pipes) = spawn(server, around, tool, grant).await?;
        match server.listener.clone().serve_with_lifecycle(pipes, mode).await.map_err(Fault::from) {
            Ok(service) => Ok(Connection { service, process: Some(child) }),
            Err(fault) => {
                // Dropping the child would cut it short.
                if fault.is_cut_off {
                    server.stderr.wait_for_end(LAST_WORDS).await;
                }
                Err(fault)
            }
        }
    })
    .await
}

async fn spawn(
    server: &Server,
    around: &Surroundings,
    tool: &str,
    grant: &Grant,
) -> Result<(Child, (pipe::Receiver, pipe::Sender)), String> {
    let pipes = || -> io::Result<_> {
        let ((its_input, input), (output, its_output), (errors, its_errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let ours =
            (pipe::Receiver::from_owned_fd(output.into())?, pipe::Sender::from_owned_fd(input.into())?);
        let errors = pipe::Receiver::from_owned_fd(errors.into())?;
        Ok((Stdio::Files([its_input.into(), its_output.into(), its_errors.into()]), ours, errors))
    };
    let (stdio, ours, errors) = pipes().map_err(|error| format!("cannot make its pipes: {error}"))?;
    server.stderr.follow(errors);

    let settings = &server.settings;
    let words = settings.command.iter().chain(&settings.args).map(OsString::from).collect();
    let mut call = Call::new(Program::Words(words), folder(server, around), stdio);
    call.tool = tool.to_owned();
    call.env.extend(settings.env_vars.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    call.env.extend(settings.env.iter().map(|(name, value)| (name.into(), value.into())));
    // A grant that is not the base grant itself, even if equal to it, gets a sandbox of its own. So no
    // shell call can see the server's variables or its ports.
    let (run, own) = (Arc::clone(&around.run), Arc::new(grant.clone()));
    match tokio::task::spawn_blocking(move || run.spawn_under(&own, call)).await {
        Ok(Ok(child)) => Ok((child, ours)),
        Ok(Err(error)) => Err(error.to_string()),
        Err(error) => Err(error.to_string()),
    }
}

fn folder<'a>(server: &'a Server, around: &'a Surroundings) -> &'a Path {
    server.settings.cwd.as_deref().unwrap_or(around.run.host().workspace())
}

/// Ends a server whose input has been closed: by waiting, then by SIGTERM, then by dropping it.
pub(crate) async fn stop(child: Child) {
    let _ = tokio::task::spawn_blocking(move || {
        if child.wait_timeout(GRACE[0]).is_none() {
            child.signal(SignalKind::terminate().as_raw_value());
            child.wait_timeout(GRACE[1]);
        }
    })
    .await;
}

/// The refusals that a server's failure shows, and that its own grant confirms.
pub(crate) fn refusals(server: &Server, around: &Surroundings, grant: &Grant, failure: &str) -> Vec<Report> {
    let mut reports = around.run.explain(failure, folder(server, around));
    reports.retain(|report| match report {
        Report::Denied(denial) => match denial.access {
            DeniedAccess::Read => !grant.check(Access::Read(denial.target.as_ref())).is_allowed(),
            DeniedAccess::Write => !grant.check(Access::Write(denial.target.as_ref())).is_allowed(),
            _ => grant.net == around.run.grant().net,
        },
        _ => false,
    });
    reports
}

/// The end of a message about a server that is gone: its stderr, and what the policy had to do with it.
pub(crate) async fn last_words(
    server: &Server,
    around: &Surroundings,
    grant: &Grant,
    is_cut_off: bool,
) -> String {
    if server.settings.command.is_none() {
        return String::new();
    }
    // Stderr is read apart from stdout, and may lag. It has no end if the server is still running.
    server.stderr.wait_for_end(if is_cut_off { LAST_WORDS } else { Duration::from_millis(50) }).await;
    // A runtime that cannot see a script reports it as missing, so the command's own words are checked.
    let named = server
        .settings
        .command
        .iter()
        .chain(&server.settings.args)
        .map(|word| folder(server, around).join(word));
    let hidden = named
        .filter(|path| path.is_file())
        .filter_map(|path| around.run.refusal(&server.prefix, Access::Read(&path)));
    let mut reports: Vec<_> = hidden.collect();
    if reports.is_empty() {
        reports = refusals(server, around, grant, &server.stderr.text());
    }
    let mut words = server.stderr.quoted();
    words.extend(reports.iter().map(|report| format!("\n{report}")));
    if !reports.is_empty() {
        words += &format!("\nA [[rule]] with tool = \"{}*\" gives that to this server alone.", server.prefix);
    }
    words
}
