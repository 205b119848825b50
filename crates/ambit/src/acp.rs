//! `ambit acp`: sessions for an editor, on standard input and output.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ambit_acp::{Host, Listed, Wanted};
use ambit_agent::{Controls, Frontend, Start, Task, capacity, warn};
use ambit_journal::Reader;
use ambit_protocol::{Ending, Record};
use anyhow::anyhow;
use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value};

use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::session::{Flags, Plan, Session};
use crate::signals::Signalled;
use crate::threads;

/// Runs `ambit acp` until the editor closes its input.
pub fn main(flags: Flags) -> Outcome {
    flags.check_codex_flags().or_exit(USAGE)?;
    if flags.cd.is_some() || !flags.lists.image.is_empty() {
        return Err(anyhow!(
            "the editor gives each session its folder and pictures; leave out --cd and --image"
        ))
        .or_exit(USAGE);
    }
    let (sender, stop) = tokio::sync::mpsc::unbounded_channel();
    let signalled = Signalled::listen(sender)?;
    let runtime = crate::runtime()?;
    let served = runtime.block_on(ambit_acp::serve(
        Sessions(flags),
        io::BufReader::new(io::stdin()),
        io::stdout(),
        stop,
    ));
    runtime.shutdown_background();
    served?;
    Ok(ExitCode::from(signalled.code()))
}

struct Sessions(Flags);

struct Open {
    session: Session,
    id: String,
    journal: PathBuf,
}

impl Sessions {
    async fn start(&self, wanted: Wanted, frontend: &mut dyn Frontend) -> Result<Open, Failure> {
        let journal = wanted.thread.as_deref().map(threads::named).transpose()?;
        if journal.as_deref().map(threads::id_of) != wanted.thread {
            return Err(anyhow!("a session is named by the whole of its thread's id").into());
        }
        let mut plan = Plan::check(&self.0, Some(&wanted.cwd), frontend)?;
        plan.can_ask = true;
        add_servers(&mut plan, wanted.servers, frontend)?;
        let mut session = Session::start(plan, None, frontend).await?;
        session.open(journal.map_or(Start::New, Start::Resume), frontend)?;
        let agent = session.agent.as_ref().ok_or(ambit_agent::Error::Stale)?;
        Ok(Open { id: agent.id().into(), journal: agent.journal().into(), session })
    }
}

fn add_servers(
    plan: &mut Plan,
    servers: Map<String, Value>,
    frontend: &mut dyn Frontend,
) -> anyhow::Result<()> {
    let configured: ambit_mcp::Settings = plan.config.read()?;
    for (name, settings) in servers {
        let why = if plan.config.other_mcp_servers == Some(false) {
            "the managed settings allow no others"
        } else if configured.mcp_servers.contains_key(&name) {
            "config.toml has one of that name"
        } else {
            let settings = serde_json::from_value(settings)
                .map_err(|error| anyhow!("the MCP server `{name}`: {error}"))?;
            plan.more_servers.push((name, settings));
            continue;
        };
        warn(frontend, format!("the editor's MCP server `{name}` is passed over: {why}"));
    }
    Ok(())
}

impl Host for Sessions {
    type Session = Open;

    async fn open(&self, wanted: Wanted, frontend: &mut dyn Frontend) -> Result<Open, String> {
        self.start(wanted, frontend).await.map_err(|failure| failure.message())
    }

    fn list(&self, cwd: Option<&Path>) -> Result<impl Iterator<Item = Listed>, String> {
        let workspace = cwd.map(|cwd| {
            ambit_sandbox::Host::detect(cwd).map_or_else(|_| cwd.into(), |host| host.workspace().to_owned())
        });
        let all = threads::store()
            .map_err(|failure| failure.message())?
            .list()
            .map_err(|error| error.to_string())?;
        let is_wanted = move |thread: &ambit_journal::Listing| {
            !thread.title.is_empty()
                && !thread.workspace.is_empty()
                && !thread.delegated
                && workspace.iter().all(|top| thread.belongs_to(top))
        };
        Ok(all.filter(is_wanted).map(move |thread| Listed {
            id: thread.id,
            cwd: cwd.map_or(thread.workspace, |cwd| cwd.display().to_string()),
            title: ambit_term::harmless(&thread.title).into(),
            updated: DateTime::<Utc>::from(thread.updated).to_rfc3339_opts(SecondsFormat::Secs, true),
        }))
    }
}

impl ambit_acp::Session for Open {
    fn id(&self) -> &str {
        &self.id
    }

    fn history(&self, visit: &mut dyn FnMut(&Record)) -> Result<(), String> {
        let read = Reader::open(&self.journal).and_then(|reader| {
            reader.records().try_for_each(|stored| stored.map(|stored| visit(&stored.record)))
        });
        read.map_err(|error| error.to_string())
    }

    async fn turn(
        &mut self,
        task: Task,
        frontend: &mut dyn Frontend,
        controls: &mut Controls,
    ) -> Result<Ending, String> {
        let opening = self.session.opening(task, frontend).map_err(|failure| failure.message())?;
        let ending = self.session.turn(opening, frontend, controls).await;
        self.session.warn_of_servers(frontend);
        ending.map_err(|failure| failure.message())
    }

    fn context(&self) -> (u64, u64) {
        let Session { setup, agent, .. } = &self.session;
        let used = agent.as_ref().map_or(0, |agent| agent.thread().window().tokens());
        (used, capacity(&setup.config, setup.model.context_window).window)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        for note in self.session.finish() {
            let _ = writeln!(io::stderr(), "{}", ambit_term::harmless(&note));
        }
    }
}
