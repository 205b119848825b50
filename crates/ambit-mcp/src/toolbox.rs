//! All servers of a run, as one set of tools.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_policy::Decision;
use ambit_protocol::{
    Activity, CallContext, ErrorMessage, Fact, Permission, ToolCall, ToolResult, ToolSpec, Toolbox, lock,
    text_of,
};
use ambit_sandbox::{DeniedAccess, Report, Run};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::connection::Action;
use crate::server::{FactsOf, Server, Shared, WideningsOf, process};
use crate::{Settings, Status, access, names, render};

/// How long an optional server may delay the first request: five seconds, less ambit's own start-up.
const OPTIONAL_WAIT: Duration = Duration::from_millis(4800);

/// What a call gives: the result for the model, and the server's raw result, if any.
type Outcome = (ToolResult, Option<Value>);

/// The MCP servers of one run. They end when this is dropped.
pub struct Servers {
    servers: Vec<Arc<Server>>,
    shared: Arc<Shared>,
    started: tokio::time::Instant,
    runtime: Handle,
    /// The thread that serves them, which stops when the sender is dropped.
    thread: Mutex<Option<(JoinHandle<()>, oneshot::Sender<()>)>>,
}

impl Servers {
    /// Starts every enabled server concurrently, and returns at once.
    pub fn start(
        settings: Settings,
        run: Arc<Run>,
        facts_of: FactsOf,
        widenings_of: WideningsOf,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared { run, facts_of, widenings_of, warnings: Default::default() });
        // Disabled servers count here, so that enabling one renames no other.
        let prefixes = names::prefixes(&settings.mcp_servers.keys().map(String::as_str).collect::<Vec<_>>());
        let enabled =
            settings.mcp_servers.into_iter().zip(prefixes).filter(|((_, server), _)| server.is_enabled());
        let new =
            |((name, settings), prefix)| Arc::new(Server::new(name, prefix, settings, Arc::clone(&shared)));
        let servers: Vec<_> = enabled.map(new).collect();

        // A separate thread keeps the servers' pipes drained while the user types or another tool runs.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (keep, dropped), served) =
            (runtime.handle().clone(), oneshot::channel::<()>(), servers.clone());
        let thread = std::thread::Builder::new().name("mcp".into()).spawn(move || {
            runtime.block_on(async {
                let mut tasks: tokio::task::JoinSet<_> = served.iter().cloned().map(Server::serve).collect();
                let _ = dropped.await;
                tasks.shutdown().await;
                join_all(served.iter().map(|server| server.stop())).await;
            });
            runtime.shutdown_background();
        })?;
        let thread = Mutex::new(Some((thread, keep)));
        Ok(Self { servers, shared, started: tokio::time::Instant::now(), runtime: handle, thread })
    }

    /// Waits for each required server, and briefly for the others. The tools of a server that starts later are
    /// offered from the next turn on.
    pub async fn ready(&self) -> Result<(), String> {
        let waits = self.servers.iter().map(async |server| {
            if server.settings.required {
                let problem = outcome(server).await.problem;
                return problem.map_or(Ok(()), |why| {
                    Err(format!("the required MCP server `{}` failed: {why}", server.name))
                });
            }
            if tokio::time::timeout_at(self.started + OPTIONAL_WAIT, outcome(server)).await.is_err() {
                let said = server.settings.hide(server.stderr.quoted());
                server.warn(&format!(
                    "is slow to start, so this turn goes without it; `required = true` waits{said}"
                ));
            }
            Ok(())
        });
        futures_util::future::try_join_all(waits).await.map(drop)
    }

    /// Waits for every server to start or fail, and returns each one's name and status.
    pub fn statuses(&self) -> Vec<(String, Status)> {
        let all = self.servers.iter().map(async |server| (server.name.clone(), outcome(server).await));
        self.runtime.block_on(join_all(all))
    }

    /// The warnings that have arisen since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.shared.warnings))
    }

    /// Ends every server, and returns the last warnings.
    pub fn finish(&self) -> Vec<String> {
        let thread = lock(&self.thread).take();
        if let Some((thread, keep)) = thread {
            drop(keep);
            // Even after a panic, closing the sandbox kills every server.
            thread.join().map_err(|_| "it panicked").or_log("join the MCP thread");
        }
        self.take_warnings()
    }

    fn find(&self, tool: &str) -> Option<(&Server, Action)> {
        self.servers.iter().find_map(|server| Some((&**server, server.action(tool)?)))
    }

    fn call(&self, server: &Server, action: &Action, call: &ToolCall, context: CallContext<'_>) -> Outcome {
        let failed = |text: String| (ToolResult::error(text), None);
        let arguments = match arguments(call) {
            Ok(arguments) => arguments,
            Err(error) => return failed(format!("The arguments must be one JSON object: {error}.")),
        };
        let (run, remote) = (&self.shared.run, server.settings.url.as_deref().and_then(access::remote_host));
        if let Some(denial) = remote.as_ref().and_then(|(host, port)| run.refusal_of_remote(host, *port)) {
            let facts = (self.shared.facts_of)(vec![Report::Denied(denial)]);
            return (ToolResult { facts, ..ToolResult::error("The call was not made.") }, None);
        }
        let verdict =
            match access::decide(&self.shared.run.rules(), &call.name, &server.spellings(action.name())) {
                Ok(verdict) => verdict,
                Err(error) => return failed(format!("The policy cannot decide this call: {error}")),
            };
        let by_rule = access::by_rule(&call.name, &verdict)
            .filter(|_| verdict.decision != Decision::Ask || !context.approved);
        let by_limits = access::by_limits(&server.settings, &verdict.grant)
            .filter(|_| verdict.decision != Decision::Forbid);
        // Do not ask for approval if a deny or a ceiling would refuse the call anyway.
        let may_ask = verdict.decision == Decision::Ask && by_limits.is_none();
        if let Some(access::Refusal { denial, reason }) = by_limits.or(by_rule) {
            let mut result = ToolResult::error(format!("The call was not made: {reason}."));
            let target = format!("{} {}", call.name, Value::from(arguments));
            result.asks =
                may_ask.then_some(Permission { access: ambit_protocol::AccessKind::Run, target, reason });
            result.facts.push(Fact::Denied(denial));
            return (result, None);
        }

        let started = Instant::now();
        let grant = self.shared.run.widened(&verdict.grant, &(self.shared.widenings_of)(context.given));
        let work = server.call(&call.name, action, &grant, arguments);
        let (mut result, raw) = match self.runtime.block_on(with_progress(server, work, context)) {
            Some(Ok(raw)) => {
                let result =
                    render::result(&raw, started.elapsed(), context.max_output_tokens, context.secrets);
                (result, Some(raw))
            }
            Some(Err(why)) => failed(format!("The MCP server `{}` failed: {why}", server.name)),
            None => failed("The call was interrupted, and the server was told to stop.".into()),
        };
        if let Some((host, port)) = &remote {
            let received = raw.as_ref().map_or(0, |raw| raw.to_string().len());
            run.note_remote(host, *port, call.arguments.len() as u64, received as u64);
        }
        // An approval is for a call, so the process that had it must not live on.
        if grant != verdict.grant {
            self.runtime.block_on(server.stop_under(&grant));
        }
        let rules: Vec<_> = verdict.rules.iter().map(|rule| rule.name.clone()).collect();
        result.facts.extend((!rules.is_empty()).then_some(Fact::Grant { rules }));
        if server.settings.command.is_some() {
            let mut reports = self.shared.run.reports();
            if result.is_error {
                reports.extend(process::refusals(server, &grant, &text_of(&result.content)));
            } else {
                // The call succeeded, so drop denied reads: programs probe many paths for optional settings.
                reports.retain(|report| !matches!(report, Report::Denied(denial) if denial.access == DeniedAccess::Read && denial.source.is_none()));
            }
            result.facts.extend((self.shared.facts_of)(reports));
        }
        (result, raw)
    }
}

async fn outcome(server: &Server) -> Status {
    let mut status = server.status.subscribe();
    status.wait_for(Option::is_some).await.ok().and_then(|status| status.clone()).unwrap_or_default()
}

/// Awaits a call and forwards its progress. Returns `None` if the call is cancelled first.
async fn with_progress<T>(
    server: &Server,
    work: impl Future<Output = T>,
    context: CallContext<'_>,
) -> Option<T> {
    let (mut work, mut progress) = (std::pin::pin!(work), server.listener.progress.subscribe());
    while !context.cancelled.load(Ordering::Relaxed) {
        tokio::select! {
            result = &mut work => return Some(result),
            Ok(line) = progress.recv() => (context.on_output)(&line),
            () = tokio::time::sleep(Duration::from_millis(20)) => {}
        }
    }
    None
}

fn arguments(call: &ToolCall) -> serde_json::Result<Map<String, Value>> {
    match call.arguments.trim() {
        "" | "null" => Ok(Map::new()),
        text => serde_json::from_str(text),
    }
}

fn activity(
    server: &Server,
    action: &Action,
    call: &ToolCall,
    ended: Option<(&ToolResult, Option<Value>)>,
) -> Activity {
    use ambit_protocol::Status::{Completed, Declined, Failed, InProgress};
    let status = match &ended {
        None => InProgress,
        Some((result, None)) if matches!(result.facts[..], [Fact::Denied(_)]) => Declined,
        Some((result, _)) if result.is_error => Failed,
        Some(_) => Completed,
    };
    let (result, error) = match ended {
        None => (None, None),
        Some((result, None)) => (None, Some(ErrorMessage { message: text_of(&result.content).into() })),
        Some((_, Some(mut raw))) => {
            let (content, structured) = (raw["content"].take(), raw["structuredContent"].take());
            (Some(json!({"content": content, "structured_content": structured})), None)
        }
    };
    let arguments = arguments(call).map_or_else(|_| call.arguments.as_str().into(), Value::from);
    let (server, tool) = (server.name.clone(), action.name().into());
    Activity::McpToolCall { server, tool, arguments, result, error, status }
}

impl Toolbox for Servers {
    fn specs(&self) -> Vec<ToolSpec> {
        let statuses = self.servers.iter().filter_map(|server| server.status.borrow().clone());
        statuses.flat_map(|status| status.tools).collect()
    }

    /// A server's `readOnlyHint` is untrusted, so every call counts as a write.
    fn only_reads(&self, _call: &ToolCall) -> bool {
        false
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.find(&call.name).map(|(server, action)| activity(server, &action, call, None))
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let Some((server, action)) = self.find(&call.name) else {
            return ToolResult::error(format!("No MCP server has the tool `{}`.", call.name));
        };
        let (mut result, raw) = self.call(server, &action, call, context);
        result.activity = Some(activity(server, &action, call, Some((&result, raw))));
        result
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.finish();
    }
}
