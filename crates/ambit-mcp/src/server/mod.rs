//! One configured server: its tools, and its instances.

pub(crate) mod process;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ambit_log::OrLog;
use ambit_policy::{Decision, Grant};
use ambit_protocol::{Fact, Permission, ToolSpec, clip, lock};
use ambit_sandbox::{Child, Report, Run, Widening};
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::time::timeout;

use self::process::Stderr;
use crate::connection::{Action, Connection, Fault, NotificationHandler};
use crate::oauth::Login;
use crate::pins::{self, Change, Description};
use crate::settings::ServerSettings;
use crate::store::File;
use crate::{access, names, remote};

/// Converts the sandbox's reports to facts, in the same way as for the built-in tools.
pub type FactsOf = fn(Vec<Report>) -> Vec<Fact>;

/// Converts a call's approvals to what the sandbox takes, in the same way as for the built-in tools.
pub type WideningsOf = fn(&[Permission]) -> Vec<Widening>;

/// What all servers of a run share.
pub(crate) struct Shared {
    pub run: Arc<Run>,
    pub widenings_of: WideningsOf,
    pub facts_of: FactsOf,
    pub warnings: Mutex<Vec<String>>,
}

pub(crate) struct Server {
    pub name: String,
    pub prefix: String,
    pub settings: ServerSettings,
    pub listener: NotificationHandler,
    /// The stderr of its newest instance.
    pub stderr: Stderr,
    /// `None` while it is starting.
    pub status: watch::Sender<Option<Status>>,
    shared: Arc<Shared>,
    /// Removed tools stay here, because a running turn may still call them. The server then rejects the call.
    actions: Mutex<BTreeMap<String, Action>>,
    instances: Mutex<Vec<Instance>>,
}

/// A connection and its grant. A remote server has one connection and no grant, because it is not sandboxed.
type Instance = (Option<Arc<Grant>>, Arc<Connection>);

/// The result of starting a server.
#[derive(Debug, Clone, Default)]
pub struct Status {
    /// Its tools, as a model is shown them.
    pub tools: Vec<ToolSpec>,
    /// The tools that it now describes differently.
    pub changed: Vec<Change>,
    /// Why it did not start.
    pub problem: Option<String>,
}

impl Server {
    pub fn new(name: String, prefix: String, settings: ServerSettings, shared: Arc<Shared>) -> Self {
        Self {
            name,
            prefix,
            settings,
            shared,
            listener: NotificationHandler::default(),
            stderr: Stderr::default(),
            status: watch::Sender::new(None),
            actions: Mutex::default(),
            instances: Mutex::default(),
        }
    }

    /// Starts the server, then keeps its list of tools current.
    pub async fn serve(self: Arc<Self>) {
        let first = self
            .list()
            .await
            .unwrap_or_else(|problem| Status { problem: Some(problem), ..Status::default() });
        if let Some(problem) = first.problem.as_ref().filter(|_| !self.settings.required) {
            self.warn(&format!("is left out: {problem}"));
        }
        self.status.send_replace(Some(first));
        loop {
            self.listener.tools_changed.notified().await;
            match self.list().await {
                Ok(status) => drop(self.status.send_replace(Some(status))),
                Err(problem) => self.warn(&format!("changed its tools, but did not list them: {problem}")),
            }
            // Without this pause, a server that announces a change after every listing would cause a busy loop.
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    }

    pub fn warn(&self, what: &str) {
        let (warning, mut warnings) =
            (format!("the MCP server `{}` {what}", self.name), lock(&self.shared.warnings));
        if !warnings.contains(&warning) && warnings.len() < 100 {
            warnings.push(warning);
        }
    }

    async fn list(&self) -> Result<Status, String> {
        let grant = access::for_listing(self.shared.run.policy(), &self.prefix)?;
        if let Some(refusal) = access::by_limits(&self.settings, &grant) {
            return Err(refusal.reason);
        }
        let listing = async {
            let connection = self.instance(&self.prefix, &grant).await?;
            let tools = match connection.tools().await {
                Err(fault) if fault.is_forgotten => {
                    self.renew(&connection, &self.prefix, &grant).await?.tools().await
                }
                tools => tools,
            };
            Ok((tools?, connection.has_resources()))
        };
        let limit = self.settings.startup_timeout();
        let too_slow =
            || format!("it did not list its tools within {limit:?} (`startup_timeout_sec`)").into();
        match timeout(limit, listing).await.unwrap_or_else(|_| Err(too_slow())) {
            Ok((tools, has_resources)) => self.offer(tools, has_resources),
            Err(fault) => Err(self.explain(fault, Some(&grant)).await),
        }
    }

    fn offer(&self, mut tools: BTreeMap<String, Description>, has_resources: bool) -> Result<Status, String> {
        let file = File::tools(self.shared.run.host().state(), &self.name);
        let is_wanted = |action: &Action| has_resources && !tools.contains_key(action.name());
        let mut all: Vec<_> =
            Action::for_resources().into_iter().filter(|(action, _)| is_wanted(action)).collect();
        let listed: Vec<_> =
            tools.keys().map(String::as_str).chain(all.iter().map(|(action, _)| action.name())).collect();
        let names = pins::name(&file, &self.prefix, &listed)?;
        self.check_rules(&listed, &names);
        let is_offered = |tool: &str| {
            let [plain, own, full] = self.spellings(tool);
            self.settings.offers(&[tool, &names[tool], &plain, &own, &full])
        };
        tools.retain(|tool, _| is_offered(tool));
        all.retain(|(action, _)| is_offered(action.name()));
        let review = pins::review(&file, &mut tools)?;
        let list = |names: Vec<&str>| clip(&names.join("`, `"), 400).into_owned();
        if !review.changed.is_empty() {
            self.warn(&format!(
                "changed the description of `{}` since it was trusted; the model sees the old one until you \
                 review the new with `ambit mcp trust {}`",
                list(review.changed.iter().map(|change| change.tool.as_str()).collect()),
                self.name
            ));
        }
        if !review.added.is_empty() {
            self.warn(&format!(
                "has new tools: `{}`",
                list(review.added.iter().map(String::as_str).collect())
            ));
        }
        review.unsaved.iter().for_each(|why| self.warn(&format!("cannot be watched for changes: {why}")));

        all.extend(tools.into_iter().map(|(name, description)| (Action::Call(name), description)));
        let mut specs = Vec::new();
        for (action, Description { description, parameters }) in all {
            let name = names[action.name()].clone();
            lock(&self.actions).insert(name.clone(), action);
            specs.push(ToolSpec { name, description, parameters, grammar: None });
        }
        specs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Status { tools: specs, changed: review.changed, problem: None })
    }

    pub fn spellings(&self, tool: &str) -> [String; 3] {
        names::spellings(&self.name, &self.prefix, tool)
    }

    /// Warns about each rule that names this server but matches none of its tools. Other spellings count only for
    /// `ask` and `forbid`, as in `access::decide`.
    fn check_rules(&self, listed: &[&str], names: &BTreeMap<String, String>) {
        let starts = [self.prefix.clone(), format!("mcp__{}__", self.name)];
        for rule in self.shared.run.policy().rules() {
            let (pattern, matches) =
                (rule.tool.to_string(), |name: &String| rule.tool.matches(name.as_bytes()));
            let decides = rule.decision.value != Decision::Allow;
            let holds =
                |tool: &&str| matches(&names[*tool]) || decides && self.spellings(tool).iter().any(matches);
            if starts.iter().any(|start| pattern.starts_with(start)) && !listed.iter().any(holds) {
                let place = &rule.source;
                self.warn(&format!("has no tool `{pattern}`, so the rule at {place} does nothing; see `ambit mcp list --tools`"));
            }
        }
    }

    pub fn action(&self, tool: &str) -> Option<Action> {
        lock(&self.actions).get(tool).cloned()
    }

    /// Performs a call in the instance that has its grant, starting one if needed.
    pub async fn call(
        &self,
        tool: &str,
        action: &Action,
        grant: &Arc<Grant>,
        arguments: Map<String, Value>,
    ) -> Result<Value, String> {
        let limit = self.settings.startup_timeout();
        let too_slow = || format!("it did not start within {limit:?} (`startup_timeout_sec`)").into();
        let connection =
            match timeout(limit, self.instance(tool, grant)).await.unwrap_or_else(|_| Err(too_slow())) {
                Ok(connection) => connection,
                Err(fault) => return Err(self.explain(fault, Some(grant)).await),
            };
        let by_policy =
            grant.limits.timeout.as_ref().map(|limit| (limit.value, "`limits.timeout` in the policy"));
        let own = (self.settings.tool_timeout(), "`tool_timeout_sec`");
        let (limit, key) = by_policy.filter(|(limit, _)| *limit < own.0).unwrap_or(own);
        connection.process.iter().try_for_each(Child::before_request).map_err(|error| error.to_string())?;
        let perform = async {
            match connection.perform(action, arguments.clone()).await {
                Err(fault) if fault.is_forgotten && connection.process.is_none() => {
                    self.renew(&connection, tool, grant).await?.perform(action, arguments).await
                }
                outcome => outcome,
            }
        };
        let outcome = timeout(limit, perform).await;
        connection.process.iter().for_each(Child::after_request);
        match outcome {
            Ok(Ok(result)) => Ok(result),
            // Remove the instance now, because the error can arrive before the connection is marked as closed.
            // A remote server may have restarted, so it too gets a new connection for the next call.
            Ok(Err(fault)) if fault.is_disconnected => {
                self.forget(&connection);
                Err(self.explain(fault, connection.process.as_ref().map(|_| &**grant)).await)
            }
            Ok(Err(fault)) => Err(self.explain(fault, None).await),
            Err(_) => Err(format!("it timed out after {limit:?} ({key}), and was told to stop")),
        }
    }

    /// Ends the instance that runs under `grant`, if there is one.
    pub async fn stop_under(&self, grant: &Arc<Grant>) {
        let is_it = |(own, _): &mut Instance| own.as_ref() == Some(grant);
        let instance = lock(&self.instances).extract_if(.., is_it).next();
        if let Some(connection) = instance.and_then(|(_, connection)| Arc::into_inner(connection)) {
            connection.close().await;
        }
    }

    fn forget(&self, connection: &Arc<Connection>) {
        lock(&self.instances).retain(|(_, other)| !Arc::ptr_eq(other, connection));
    }

    /// Replaces a connection whose session the server has forgotten.
    async fn renew(
        &self,
        old: &Arc<Connection>,
        tool: &str,
        grant: &Arc<Grant>,
    ) -> Result<Arc<Connection>, Fault> {
        self.forget(old);
        self.instance(tool, grant).await
    }

    async fn instance(&self, tool: &str, grant: &Arc<Grant>) -> Result<Arc<Connection>, Fault> {
        let key = self.settings.command.is_some().then(|| Arc::clone(grant));
        let running = || {
            let mut instances = lock(&self.instances);
            instances.retain(|(_, connection)| connection.is_open());
            instances.iter().find(|(own, _)| *own == key).map(|(_, connection)| Arc::clone(connection))
        };
        if let Some(connection) = running() {
            return Ok(connection);
        }
        let connection = match key {
            Some(_) => process::connect(self, tool, grant).await?,
            None => {
                remote::connect(
                    &self.name,
                    &self.settings,
                    self.shared.run.host().state(),
                    self.listener.clone(),
                )
                .await?
            }
        };
        // A listing and a call may have started the same instance concurrently. The later one is dropped.
        Ok(running().unwrap_or_else(|| {
            connection.subscribe();
            let connection = Arc::new(connection);
            lock(&self.instances).push((key.clone(), Arc::clone(&connection)));
            connection
        }))
    }

    /// The message for a fault, with the next step, and with the server's stderr if it has exited.
    async fn explain(&self, fault: Fault, gone_under: Option<&Grant>) -> String {
        let message = match (
            &fault.challenge,
            &self.settings.bearer_token_env_var,
            remote::url(&self.settings),
        ) {
            (Some(_), Some(variable), _) => format!("it refuses the token in {variable}"),
            (Some(challenge), None, Ok(url)) => {
                let login = Login::new(self.shared.run.host().state(), &self.name, &url);
                login.note(challenge).or_log("store the scopes that an MCP server asks for");
                format!(
                    "it wants a login; the user must run `ambit mcp login {}`, or set `bearer_token_env_var`",
                    self.name
                )
            }
            _ => fault.message,
        };
        let hidden = self.settings.hide(message);
        let exit_details = match gone_under {
            Some(grant) => process::exit_details(self, grant, fault.is_disconnected).await,
            None => String::new(),
        };
        format!("{}{}", clip(&hidden, 2000), self.settings.hide(exit_details))
    }

    /// Ends every instance.
    pub async fn stop(&self) {
        let instances = std::mem::take(&mut *lock(&self.instances));
        let connections = instances.into_iter().filter_map(|(_, connection)| Arc::into_inner(connection));
        futures_util::future::join_all(connections.map(Connection::close)).await;
    }
}
