//! The tool stack: every tool of a thread, and the middleware that each call passes through.

mod delegate;
mod history;
mod hooks;
mod installs;
mod recording;
mod snapshot;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use ambit_agent::{Approver, Folders, Limits, OwnSkills, Setup, SharedTurnInfo, TurnExtensions};
use ambit_config::Config;
use ambit_protocol::{Middleware, Toolbox, wrap};
use ambit_sandbox::{HistorySearch, Run};
use ambit_secrets::Secrets;
use ambit_telemetry::{Exporter, policy_hash, user_name};
use ambit_tools::{Approvals, Drafter, ruled};
use ambit_transport::Model;

use self::delegate::Delegate;
pub use self::history::search_history;
pub use self::hooks::Hook;
use self::hooks::Hooks;
pub use self::snapshot::{CurrentSnapshot, mark_missed, scope};
use crate::authority::web::web_search;

/// What a thread works with, and hands down to its sub-tasks.
#[derive(Clone)]
pub struct SubtaskContext {
    pub run: Arc<Run>,
    /// MCP tools. Their servers run under the policy of `run`, so a sub-task with a narrower one does not get them.
    pub servers: Option<Arc<dyn Toolbox>>,
    /// The embedding program's tools. No sandbox confines them, so a narrowed sub-task does not get these either.
    pub toolboxes: Vec<Arc<dyn Toolbox>>,
    pub hooks: Arc<[Hook]>,
    pub exporter: Exporter,
    pub config: Config,
    pub folders: Folders,
    pub ephemeral: bool,
    /// 0 for a session's own thread, 1 for its sub-tasks, and so on.
    pub depth: u64,
}

/// What only a session's own thread has. A sub-task gets the default: it cannot ask for approval, and the call
/// that started it has already waited for the snapshot and the history search, and is under the time limit.
#[derive(Default)]
pub struct TopLevel {
    /// Without this, no question is ever asked.
    pub drafter: Option<Drafter>,
    pub approver: Option<Approver>,
    pub snapshot: CurrentSnapshot,
    pub history: Option<Arc<HistorySearch>>,
    pub max_time: Option<Duration>,
}

/// Builds the tool stack of a thread. Every front end and every sub-task gets its tools here, and nowhere else.
///
/// A call passes through, in this order: the history search, the recording, hooks, the snapshot barrier, approvals, the
/// policy's rules, and then the tool.
pub fn assemble(
    context: SubtaskContext,
    model: Model,
    secrets: Secrets,
    limits: Limits,
    top: TopLevel,
) -> Setup {
    let SubtaskContext { run, servers, mut toolboxes, hooks, exporter, config, folders, depth, .. } =
        context.clone();
    let (info, visible) = (SharedTurnInfo::default(), run.visible());
    if depth < config.delegate.max_depth.unwrap_or(1) {
        toolboxes.insert(0, Arc::new(Delegate { context, parent: info.clone() }));
    }
    toolboxes.splice(..0, OwnSkills::find(&folders, &visible).map(|skills| Arc::new(skills) as _));

    // The built-in tools and the MCP client check the policy's rules themselves. The others need `ruled`.
    let approvals = Approvals::new(Arc::clone(&run), folders.cwd.clone(), top.drafter);
    let others = servers.into_iter().chain(toolboxes.into_iter().map(|tools| ruled(&run, tools)));
    let tools = [approvals.built_in()].into_iter().chain(others.map(|tools| approvals.around(tools)));

    let mut innermost_first: Vec<Arc<dyn Middleware>> = vec![Arc::new(top.snapshot.clone())];
    innermost_first.extend(installs::BeforeInstall::new(&run).map(|copier| Arc::new(copier) as _));
    let mut reviewer = None;
    if !hooks.is_empty() {
        let (run, cwd) = (Arc::clone(&run), folders.cwd.clone());
        let hooks = Arc::new(Hooks { all: hooks, run, cwd, snapshot: top.snapshot, info: info.clone() });
        reviewer = hooks.reviewer().filter(|_| depth == 0);
        innermost_first.push(hooks);
    }
    let recording = recording::Recording::new(Arc::clone(&run), info.clone());
    reviewer = reviewer.map(|review| Arc::clone(&recording).around(review));
    innermost_first.push(recording);
    if let Some(search) = top.history {
        reviewer = reviewer.map(|review| history::before_review(Arc::clone(&search), review));
        innermost_first.push(Arc::new(history::AfterSearch(search)));
    }

    let current = Arc::clone(&run);
    Setup {
        web_search: web_search(&config, &run, &model),
        model,
        secrets,
        toolboxes: tools.map(|tools| innermost_first.iter().cloned().fold(tools, wrap)).collect(),
        extensions: TurnExtensions {
            reviewer,
            approver: top.approver,
            info,
            visible: Some(Arc::new(move || current.visible())),
            scripts: Some(ambit_tools::scripts(&run)),
        },
        exporter,
        config,
        policy: run.rules().policy().clone(),
        variables: run.policy().variables().clone(),
        grant: Arc::clone(run.grant()),
        provenance: Some(ambit_tools::provenance(&run, policy_hash(run.rules().policy()), user_name())),
        visible,
        masked: run.masked_files(),
        git: None,
        folders,
        limits,
        max_time: top.max_time,
        output_schema: None,
    }
}

/// Adds `text` to the developer's instructions of a turn.
pub fn brief(opening: &mut ambit_agent::Opening, text: &str) {
    let earlier = opening.context.developer.take().map(|text| text + "\n\n");
    opening.context.developer = Some(earlier.unwrap_or_default() + text);
}

/// A tokio runtime that is enough for sessions. It uses the calling thread, and starts another only when a task blocks.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
