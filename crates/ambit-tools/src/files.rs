//! The file tools, seen from outside the sandbox: each sends one request to a helper and formats the answer.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ambit_patch::Operation;
use ambit_policy::Access;
use ambit_protocol::{Activity, BYTES_PER_TOKEN, CallContext, Fact, Part, Status, ToolResult, clip};
use ambit_sandbox::{Call, Child, Error, Program, Report, Stdio, real};

use crate::arguments::Arguments;
use crate::command::TICK;
use crate::facts::{granted, not_started};
use crate::helper::{Done, FileFailure, FileRequest, FileResult, Use, expand};
use crate::invocation::Invocation;
use crate::permission::widenings;
use crate::specs::{APPLY_PATCH, READ_FILE, SEARCH, VIEW_IMAGE};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// How long a patch may go on after a cancellation, so that it is not left half applied.
const PATCH_GRACE: Duration = Duration::from_secs(1);

/// More than the longest output, with every byte escaped.
const MAX_ANSWER_BYTES: u64 = 128 << 20;

pub(crate) const PATCH_FAILED: &str = "apply_patch verification failed: ";

const PATH: &[&str] = &["path", "file_path"];

impl Invocation<'_> {
    fn budget(&self) -> usize {
        self.context.max_output_tokens.saturating_mul(BYTES_PER_TOKEN)
    }

    pub(crate) fn read_file(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let request = FileRequest::Read {
            path: arguments.required_text(PATH)?.into(),
            offset: arguments.count("offset")?.unwrap_or(1),
            limit: arguments.count("limit")?,
            max_bytes: self.budget(),
        };
        Ok(self.through_helper(READ_FILE, &request, self.cwd))
    }

    pub(crate) fn search(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let request = FileRequest::Search {
            pattern: arguments.required_text(&["pattern", "query"])?.into(),
            path: arguments.text(PATH)?.unwrap_or(".").into(),
            glob: arguments.text(&["glob"])?.map(String::from),
            limit: arguments.count("limit")?.filter(|limit| *limit > 0).unwrap_or(200),
            max_bytes: self.budget(),
        };
        Ok(self.through_helper(SEARCH, &request, self.cwd))
    }

    pub(crate) fn view_image(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let request = FileRequest::Image { path: arguments.required_text(PATH)?.into() };
        Ok(self.through_helper(VIEW_IMAGE, &request, self.cwd))
    }

    pub(crate) fn apply_patch(&self, text: &str, cwd: &Path) -> ToolResult {
        let start = Instant::now();
        let mut result = match self.protected_new_file(text, cwd) {
            Some((path, refusal)) => ToolResult {
                facts: self.record([refusal]),
                ..ToolResult::error(format!("cannot write {path}: the policy protects it"))
            },
            None => {
                self.run.announce_writes(written(text).map(|path| real(&cwd.join(expand(&path)))));
                self.through_helper(APPLY_PATCH, &FileRequest::Patch { text: text.into() }, cwd)
            }
        };
        let heading = if result.is_error {
            PATCH_FAILED.to_owned()
        } else {
            let time = start.elapsed().as_secs_f64();
            format!(
                "Exit code: 0\nWall time: {time:.4} seconds\nOutput:\nSuccess. Updated the following files:\n"
            )
        };
        if let Some(Part::Text(text)) = result.content.first_mut() {
            *text = clip(&(heading + text), self.budget()).into_owned();
        }
        result
    }

    /// The sandbox deals with a new protected file only once it exists, by moving it away. That would leave the rest of
    /// the patch applied, so such a patch is rejected before it starts.
    fn protected_new_file(&self, text: &str, cwd: &Path) -> Option<(String, Report)> {
        let given = widenings(self.context.given);
        ambit_patch::parse(text).ok()?.into_iter().find_map(|operation| {
            let (Operation::Add { path, .. } | Operation::Update { move_to: Some(path), .. }) = operation
            else {
                return None;
            };
            let file = cwd.join(expand(&path));
            let refusal = (!file.exists())
                .then(|| self.run.refusal_beyond(APPLY_PATCH, &given, Access::Write(&file)))??;
            matches!(&refusal, Report::Denied(denial) if denial.source.is_some()).then_some((path, refusal))
        })
    }

    fn through_helper(&self, tool: &str, request: &FileRequest, cwd: &Path) -> ToolResult {
        let (socket, child) = match self.start_helper(tool, cwd) {
            Ok(started) => started,
            Err(error) => return not_started(error),
        };
        let answer = exchange(socket, &child, request, self.context).unwrap_or_else(|error| {
            child.kill();
            let advice = if tool == APPLY_PATCH { "; check which files have changed" } else { "" };
            Err(format!("{tool} did not finish: {error}{advice}").into())
        });
        child.wait_timeout(PATCH_GRACE);
        let mut result = match answer {
            Ok(done) => {
                done.markers.iter().for_each(|marker| self.context.secrets.note_markers(marker));
                success(done)
            }
            Err(FileFailure { message, attempt }) => {
                let refusal = attempt.and_then(|(what, path)| {
                    let path = Path::new(&path);
                    self.run.refusal_beyond(
                        tool,
                        &widenings(self.context.given),
                        if what == Use::Read { Access::Read(path) } else { Access::Write(path) },
                    )
                });
                ToolResult { facts: self.record(refusal), ..ToolResult::error(clip(&message, self.budget())) }
            }
        };
        result.facts.extend(granted(child.rules()));
        result.facts.extend(self.record(self.run.reports()));
        result
    }

    fn start_helper(&self, tool: &str, cwd: &Path) -> Result<(UnixStream, Child), Error> {
        let streams = || -> io::Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            let errors = std::fs::File::options().write(true).open("/dev/null")?;
            Ok((ours, Stdio::Files([theirs.try_clone()?.into(), theirs.into(), errors.into()])))
        };
        let (socket, stdio) =
            streams().map_err(|error| Error::Host(format!("cannot make a socket: {error}")))?;
        let mut call = Call::new(Program::Helper(Vec::new()), cwd, stdio);
        (call.tool, call.approved) = (tool.into(), self.context.approved);
        call.widenings = widenings(self.context.given);
        Ok((socket, self.run.spawn(call)?))
    }
}

/// The paths that a patch writes.
fn written(patch: &str) -> impl Iterator<Item = String> {
    ambit_patch::parse(patch).unwrap_or_default().into_iter().filter_map(|operation| match operation {
        Operation::Add { path, .. } => Some(path),
        Operation::Update { path, move_to, .. } => move_to.or(Some(path)),
        Operation::Delete { .. } => None,
    })
}

fn success(Done { shown, image, changes, .. }: Done) -> ToolResult {
    ToolResult {
        content: [Part::Text(shown.text)].into_iter().chain(image).collect(),
        full: shown.full,
        facts: changes.iter().cloned().map(Fact::File).collect(),
        activity: (!changes.is_empty())
            .then_some(Activity::FileChange { changes, status: Status::Completed }),
        ..ToolResult::default()
    }
}

/// Sends the request and reads the answer, in steps short enough to notice a cancellation.
fn exchange(
    socket: UnixStream,
    child: &Child,
    request: &FileRequest,
    context: CallContext<'_>,
) -> io::Result<FileResult> {
    let limit = child.limits().timeout.as_ref().map_or(TIME_LIMIT, |timeout| timeout.value.min(TIME_LIMIT));
    let grace = if matches!(request, FileRequest::Patch { .. }) { PATCH_GRACE } else { Duration::ZERO };
    let (start, mut cancelled) = (Instant::now(), None);
    let mut persist = |step: &mut dyn FnMut() -> io::Result<bool>| loop {
        match step() {
            Ok(true) => return Ok(()),
            Err(error) if !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                return Err(error);
            }
            _ if start.elapsed() > limit => {
                return Err(io::Error::other(format!("it took more than {limit:?}")));
            }
            _ if !context.cancelled.load(Ordering::Relaxed) => {}
            _ if cancelled.get_or_insert_with(Instant::now).elapsed() < grace => {}
            _ => return Err(io::Error::other("the user interrupted it")),
        }
    };
    socket.set_read_timeout(Some(TICK))?;
    socket.set_write_timeout(Some(TICK))?;

    let request = serde_json::to_vec(&(request, context.secrets.written()))?;
    let mut unsent = &request[..];
    persist(&mut || {
        unsent = &unsent[(&socket).write(unsent)?..];
        Ok(unsent.is_empty())
    })?;
    socket.shutdown(Shutdown::Write)?;

    let (mut reader, mut answer) = (socket.take(MAX_ANSWER_BYTES), Vec::new());
    persist(&mut || reader.read_to_end(&mut answer).map(|_| true))?;
    serde_json::from_slice(&answer).map_err(|_| io::Error::other("its process was ended before it answered"))
}
