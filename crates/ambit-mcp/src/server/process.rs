//! A stdio server: a process in a sandbox of its own, with messages on its pipes.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ambit_log::OrLog;
use ambit_policy::{Access, Grant};
use ambit_protocol::lock;
use ambit_sandbox::{Call, Child, DeniedAccess, Program, Report, Stdio};
use rmcp::service::ClientServiceExt;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

use super::Server;
use crate::connection::{Connection, Fault, with_either_handshake};

/// How long to keep reading stderr after a server closes its connection.
const STDERR_TIMEOUT: Duration = Duration::from_secs(2);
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

    /// The text as a suffix for an error message, or an empty string.
    pub fn quoted(&self) -> String {
        let text = self.text();
        if text.is_empty() { text } else { format!(". Its stderr:\n{text}") }
    }

    /// Discards the old text, and reads from the pipe of a new instance.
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
            tokio::time::timeout(limit, reader).await.or_log("read an MCP server's stderr to its end");
        }
    }
}

pub(super) async fn connect(server: &Server, tool: &str, grant: &Grant) -> Result<Connection, Fault> {
    with_either_handshake(|mode| async move {
        let (child, pipes) = spawn(server, tool, grant).await?;
        match server.listener.clone().serve_with_lifecycle(pipes, mode).await.map_err(Fault::from) {
            Ok(service) => Ok(Connection { service, process: Some(child) }),
            Err(fault) => {
                // Read the server's error first, because dropping the child kills it.
                if fault.is_disconnected {
                    server.stderr.wait_for_end(STDERR_TIMEOUT).await;
                }
                Err(fault)
            }
        }
    })
    .await
}

/// A server's standard output and input.
type Pipes = (pipe::Receiver, pipe::Sender);

async fn spawn(server: &Server, tool: &str, grant: &Grant) -> Result<(Child, Pipes), String> {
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
    let mut call = Call::new(Program::Words(words), folder(server), stdio);
    call.tool = tool.to_owned();
    call.env.extend(settings.env_vars.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    call.env.extend(settings.env.iter().map(|(name, value)| (name.into(), value.into())));
    // A fresh `Arc` gets a sandbox of its own even if the grant equals the base grant. This keeps the server's
    // variables and ports away from shell calls.
    let (run, own) = (Arc::clone(&server.shared.run), Arc::new(grant.clone()));
    let spawned = tokio::task::spawn_blocking(move || run.spawn_under(&own, call)).await;
    Ok((spawned.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?, ours))
}

fn folder(server: &Server) -> &Path {
    server.settings.cwd.as_deref().unwrap_or(server.shared.run.host().workspace())
}

/// The denials that a server's error text suggests and that its grant confirms.
pub(crate) fn refusals(server: &Server, grant: &Grant, failure: &str) -> Vec<Report> {
    let mut reports = server.shared.run.explain(failure, folder(server));
    reports.retain(|report| match report {
        Report::Denied(denial) => match denial.access {
            DeniedAccess::Read => !grant.check(Access::Read(denial.target.as_ref())).is_allowed(),
            DeniedAccess::Write => !grant.check(Access::Write(denial.target.as_ref())).is_allowed(),
            _ => grant.net == server.shared.run.grant().net,
        },
        _ => false,
    });
    reports
}

/// The suffix of an error about a server that has exited: its stderr, and any denials that explain the exit.
pub(super) async fn exit_details(server: &Server, grant: &Grant, is_disconnected: bool) -> String {
    if server.settings.command.is_none() {
        return String::new();
    }
    // Stderr may lag behind stdout. Wait only briefly if the server may still be running, because the pipe then
    // stays open.
    let limit = if is_disconnected { STDERR_TIMEOUT } else { Duration::from_millis(50) };
    server.stderr.wait_for_end(limit).await;
    // An interpreter may report a denied script as missing, so check the command's own arguments against the
    // policy.
    let words = server.settings.command.iter().chain(&server.settings.args);
    let files = words.map(|word| folder(server).join(word)).filter(|path| path.is_file());
    let hidden = files.filter_map(|path| server.shared.run.refusal(&server.prefix, Access::Read(&path)));
    let mut reports: Vec<_> = hidden.collect();
    if reports.is_empty() {
        reports = refusals(server, grant, &server.stderr.text());
    }
    let mut words = server.stderr.quoted();
    words.extend(reports.iter().map(|report| format!("\n{report}")));
    if !reports.is_empty() {
        words += &format!("\nA [[rule]] with tool = \"{}*\" gives that to this server alone.", server.prefix);
    }
    words
}
