//! The file tools and `web_fetch`, seen from outside the sandbox: each sends one request to a helper and formats the answer.

use std::path::Path;

use ambit_policy::Access;
use ambit_protocol::{Activity, BYTES_PER_TOKEN, Fact, Part, Status, ToolResult, clip};
use ambit_sandbox::Child;

use crate::arguments::Arguments;
use crate::exchange::Exchange;
use crate::facts::{granted, not_started};
use crate::helper::{Done, FileFailure, FileRequest, FileResult, ReadRequest, SearchRequest, Use};
use crate::invocation::Invocation;
use crate::permission::widenings;
use crate::specs::{READ_FILE, SEARCH, VIEW_IMAGE, WEB_FETCH};

const PATH: &[&str] = &["path", "file_path"];

impl Invocation<'_> {
    pub(crate) fn budget(&self) -> usize {
        self.context.max_output_tokens.saturating_mul(BYTES_PER_TOKEN)
    }

    pub(crate) fn read_file(&self, arguments: &Arguments, is_numbered: bool) -> Result<ToolResult, String> {
        let request = FileRequest::Read(ReadRequest {
            is_numbered,
            path: arguments.required_text(PATH)?.into(),
            offset: arguments.count("offset")?.unwrap_or(1),
            limit: arguments.count("limit")?,
            max_bytes: self.budget(),
        });
        Ok(self.through_helper(READ_FILE, &request))
    }

    pub(crate) fn search(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let request = FileRequest::Search(SearchRequest {
            context: arguments.count("context")?.unwrap_or(0),
            pattern: arguments.required_text(&["pattern", "query"])?.into(),
            path: arguments.text(PATH)?.unwrap_or(".").into(),
            glob: arguments.text(&["glob"])?.map(String::from),
            limit: arguments.count("limit")?.filter(|limit| *limit > 0).unwrap_or(200),
            max_bytes: self.budget(),
        });
        Ok(self.through_helper(SEARCH, &request))
    }

    pub(crate) fn view_image(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let request = FileRequest::Image { path: arguments.required_text(PATH)?.into() };
        Ok(self.through_helper(VIEW_IMAGE, &request))
    }

    pub(crate) fn web_fetch(&self, arguments: &Arguments) -> Result<ToolResult, String> {
        let (url, offset) = (arguments.required_text(&["url"])?.trim().into(), arguments.count("offset")?);
        let request = FileRequest::Fetch { url, offset: offset.unwrap_or(0), max_bytes: self.budget() };
        Ok(self.through_helper(WEB_FETCH, &request))
    }

    pub(crate) fn exchange<'a>(&'a self, tool: &'a str, cwd: &'a Path) -> Exchange<'a> {
        let Self { run, context, .. } = self;
        Exchange {
            run,
            tool,
            cwd,
            approved: context.approved,
            widenings: widenings(context.given),
            written: context.secrets.written(),
            cancelled: context.cancelled,
            log: None,
        }
    }

    fn through_helper(&self, tool: &str, request: &FileRequest) -> ToolResult {
        self.exchange(tool, self.cwd).ask(request).map_or_else(not_started, |(answer, child)| {
            let answer = answer.unwrap_or_else(|error| Err(format!("{tool} did not finish: {error}").into()));
            self.result_of(tool, answer, &child)
        })
    }

    pub(crate) fn result_of(&self, tool: &str, answer: FileResult, child: &Child) -> ToolResult {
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
