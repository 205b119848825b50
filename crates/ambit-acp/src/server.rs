//! Routes the editor's messages. Each session is a separate task, so that turns run concurrently.

use std::io::{self, BufRead, Write};
use std::rc::Rc;
use std::time::Duration;

use ambit_agent::{Controls, describe};
use ambit_log::OrLog;
use ambit_protocol::{Ending, Guard, clip};
use ambit_session::Builder;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{JoinSet, LocalSet};

use crate::commands::MODE;
use crate::params;
use crate::rpc::{Fault, Incoming, Peer, listen};
use crate::sessions::{self, EditorSession, SessionParams};
use crate::shared::{OpenSession, OpenTurn, SessionJob, Shared};
use crate::updates::Updates;

const VERSION: u64 = 1;
/// Sessions are limited because each has a sandbox and its own MCP servers.
const MAX_SESSIONS: usize = 64;
const PAGE: usize = 100;

/// Serves one editor until its input ends or anything arrives on `stop`. Returns once every session is over.
pub async fn serve(
    options: Builder,
    input: impl BufRead + Send + 'static,
    output: impl Write + 'static,
    mut stop: Controls,
) -> io::Result<()> {
    let (takes_notices, sessions) = Default::default();
    let shared = Rc::new(Shared { peer: Peer::new(Box::new(output)), takes_notices, sessions });
    let mut router = Router { options, shared, tasks: JoinSet::new() };
    let mut messages = listen(input)?;
    let route = async {
        while !router.shared.peer.is_closed() {
            tokio::select! {
                Some(_) = stop.recv() => break,
                message = messages.recv() => match message {
                    Some(message) => router.take(message),
                    None => break,
                },
            }
        }
        // Cancel repeatedly, because a session that is still opening registers itself later.
        while !router.tasks.is_empty() {
            router.shared.sessions.take().values_mut().for_each(OpenSession::cancel);
            let ended = tokio::time::timeout(Duration::from_millis(20), router.tasks.join_next());
            ended.await.or_log("wait for a session to end");
        }
    };
    LocalSet::new().run_until(route).await;
    Ok(())
}

struct Router {
    options: Builder,
    shared: Rc<Shared>,
    tasks: JoinSet<()>,
}

impl Router {
    fn take(&mut self, message: Incoming) {
        match message {
            Incoming::Invalid(id, fault) => self.shared.peer.respond(&id, Err(fault)),
            Incoming::Response { id, result } => self.shared.answered(&id, &result),
            Incoming::Call { id: None, method, params } => {
                for (name, open) in &mut *self.shared.sessions.borrow_mut() {
                    let is_request =
                        open.turn.as_ref().is_some_and(|turn| turn.request == params["requestId"]);
                    if (method == "session/cancel" && params["sessionId"] == **name)
                        || (method == "$/cancel_request" && is_request)
                    {
                        open.cancel();
                    }
                }
            }
            Incoming::Call { id: Some(id), method, params } => {
                if let Some(outcome) = self.request(&id, &method, &params).transpose() {
                    self.shared.peer.respond(&id, outcome);
                }
            }
        }
    }

    /// Handles a request. Returns `None` if a session's task will respond to it.
    fn request(&mut self, id: &Value, method: &str, params: &Value) -> Result<Option<Value>, Fault> {
        match method {
            "initialize" => {
                self.shared.takes_notices.set(params["clientCapabilities"]["session"]["notices"].is_object());
                return Ok(Some(capabilities()));
            }
            "authenticate" => return Ok(Some(json!({}))),
            "session/list" => return self.list(params).map(Some),
            "session/new" => self.open(id, params, None, false)?,
            "session/load" | "session/resume" => {
                self.open(id, params, Some(params::text(params, "sessionId")?), method == "session/load")?;
            }
            "session/prompt" => {
                let (task, (sender, controls)) = (params::task(params)?, unbounded_channel());
                let mut sessions = self.shared.sessions.borrow_mut();
                let open =
                    sessions.get_mut(params::text(params, "sessionId")?).ok_or_else(|| unknown(params))?;
                if open.turn.is_some() {
                    let message = "a turn is under way in this session; wait for it, or cancel it";
                    return Err(Fault::request(message));
                }
                let request = id.clone();
                open.turn = Some(OpenTurn { request, controls: sender, cancelled: false, question: None });
                open.queue(SessionJob::Prompt(id.clone(), task, controls));
            }
            "session/set_mode" | "session/set_config_option" => {
                let (option, value) = match method {
                    "session/set_mode" => (MODE, params::text(params, "modeId")?),
                    _ => (params::text(params, "configId")?, params::text(params, "value")?),
                };
                let sessions = self.shared.sessions.borrow();
                let open = sessions.get(params::text(params, "sessionId")?).ok_or_else(|| unknown(params))?;
                open.queue(SessionJob::Set(id.clone(), option.into(), value.into()));
            }
            "session/close" => {
                let open = self.shared.sessions.borrow_mut().remove(params::text(params, "sessionId")?);
                let mut open = open.ok_or_else(|| unknown(params))?;
                open.cancel();
                open.queue(SessionJob::Close(id.clone()));
            }
            other => return Err(Fault::method(other)),
        }
        Ok(None)
    }

    fn open(&mut self, id: &Value, params: &Value, thread: Option<&str>, replay: bool) -> Result<(), Fault> {
        let (cwd, (servers, warnings)) = (params::folder(params)?, params::servers(params)?);
        if let Some(open) = self.shared.sessions.borrow().get(thread.unwrap_or_default()) {
            open.queue(SessionJob::Load(id.clone(), replay));
            return Ok(());
        }
        while self.tasks.try_join_next().is_some() {}
        if self.tasks.len() >= MAX_SESSIONS {
            return Err(Fault::request(format!("{MAX_SESSIONS} sessions are open; close one first")));
        }
        let mut updates = Updates::new(Rc::clone(&self.shared), cwd.clone());
        warnings.iter().for_each(|warning| updates.warn(warning));
        let wanted = SessionParams { cwd, thread: thread.map(String::from), servers };
        let (options, shared, id) = (self.options.clone(), Rc::clone(&self.shared), id.clone());
        self.tasks.spawn_local(async move {
            let is_new = wanted.thread.is_none();
            let session = match EditorSession::open(options, wanted, &mut updates).await {
                Ok(session) => session,
                Err(error) => return shared.peer.respond(&id, Err(Fault::failed(error))),
            };
            let (sender, jobs) = unbounded_channel();
            let open = OpenSession { jobs: sender, turn: None };
            if is_new {
                let mut response = session.settings();
                response["sessionId"] = session.id().into();
                shared.peer.respond(&id, Ok(response));
            } else {
                open.queue(SessionJob::Load(id, replay));
            }
            shared.sessions.borrow_mut().insert(session.id().into(), open);
            work(&shared, session, updates, jobs).await;
        });
        Ok(())
    }

    fn list(&self, params: &Value) -> Result<Value, Fault> {
        let cwd = (!params["cwd"].is_null()).then(|| params::folder(params)).transpose()?;
        let start = params["cursor"].as_str().map_or(Ok(0), str::parse::<usize>);
        let start = start.map_err(|_| Fault::params("`cursor` is not one that ambit gave"))?;
        let mut threads = sessions::list(cwd.as_deref()).map_err(Fault::failed)?.skip(start);
        let page: Vec<Value> = threads.by_ref().take(PAGE).collect();
        Ok(json!({ "sessions": page, "nextCursor": threads.next().map(|_| (start + PAGE).to_string()) }))
    }
}

async fn work(
    shared: &Shared,
    mut session: EditorSession,
    mut updates: Updates,
    mut jobs: UnboundedReceiver<SessionJob>,
) {
    let name = session.id().to_owned();
    updates.begin(&name);
    let mut commands = Value::Null;
    loop {
        // A turn may have added a skill or a command.
        if std::mem::replace(&mut commands, session.commands()) != commands {
            updates.send("available_commands_update", json!({ "availableCommands": commands }));
        }
        let Some(job) = jobs.recv().await else { return };
        match job {
            SessionJob::Prompt(id, task, mut controls) => {
                let ending = session.prompt(task, &mut updates, &mut controls).await;
                let (used, size) = session.context();
                updates.send("usage_update", json!({ "used": used, "size": size }));
                let turn = shared.sessions.borrow_mut().get_mut(&name).and_then(|open| open.turn.take());
                if let Some((question, _)) = turn.as_ref().and_then(|turn| turn.question) {
                    shared.peer.notify("$/cancel_request", json!({ "requestId": question }));
                }
                let reason = match ending {
                    _ if turn.is_some_and(|turn| turn.cancelled) => Ok("cancelled"),
                    Ok(ending) => stop_reason(&ending, &mut updates),
                    Err(error) => Err(Fault::failed(error)),
                };
                shared.peer.respond(&id, reason.map(|reason| json!({ "stopReason": reason })));
            }
            SessionJob::Load(id, replay) => {
                updates.is_history = true;
                let shown = if replay { session.replay(&mut updates) } else { Ok(()) };
                updates.is_history = false;
                shared.peer.respond(&id, shown.map(|()| session.settings()).map_err(Fault::failed));
            }
            SessionJob::Set(id, option, value) => {
                let set = session.set(&option, &value, &mut updates).await;
                let response = set.map(|()| json!({ "configOptions": session.settings()["configOptions"] }));
                shared.peer.respond(&id, response.map_err(Fault::failed));
            }
            SessionJob::Close(id) => {
                drop(session);
                return shared.peer.respond(&id, Ok(json!({})));
            }
        }
    }
}

fn stop_reason(ending: &Ending, updates: &mut Updates) -> Result<&'static str, Fault> {
    match ending {
        Ending::Completed => Ok("end_turn"),
        Ending::Interrupted => Ok("cancelled"),
        Ending::Failed { message } => Err(Fault::failed(message)),
        Ending::Guarded { guard } => {
            updates.warn(describe(ending));
            Ok(if matches!(guard, Guard::Tokens | Guard::Cost) { "max_tokens" } else { "max_turn_requests" })
        }
    }
}

fn unknown(params: &Value) -> Fault {
    let id = clip(params["sessionId"].as_str().unwrap_or_default(), 80);
    Fault::not_found(format!("no session `{id}` is open; open one with session/new or session/load"))
}

fn capabilities() -> Value {
    json!({
        "protocolVersion": VERSION,
        "agentInfo": { "name": "ambit", "version": env!("CARGO_PKG_VERSION") },
        "authMethods": [],
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": { "image": true, "embeddedContext": true },
            "mcpCapabilities": { "http": true },
            "sessionCapabilities": { "list": {}, "resume": {}, "close": {} },
        },
    })
}
