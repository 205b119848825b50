//! `!command`, `/add-dir`, and the commands and servers that run on in the background.

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use ambit_agent::Control;
use ambit_log::OrLog;
use ambit_protocol::one_line;
use ambit_session::Session;

use super::worker::Worker;
use crate::style::{BOLD, DIM, PLAIN};
use crate::{Line, Menu};

/// A test run may leave many ports open. `/ps` has the rest.
const OFFERS_AT_ONCE: usize = 3;

/// For how long after a turn, and how often, to look for the port of a server that was still starting.
const WATCH_TIME: Duration = Duration::from_secs(60);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// Returns once a command listens on a port that is not among `seen`. If none does so in time, it never returns.
pub async fn new_port(session: &Session, seen: &HashSet<u16>) {
    let start = Instant::now();
    while start.elapsed() < WATCH_TIME {
        let jobs = session.jobs().unwrap_or_default();
        if jobs.iter().flat_map(|job| &job.ports).any(|port| !seen.contains(port)) {
            return;
        } else if !jobs.iter().any(|job| job.is_shared) {
            break;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
    std::future::pending().await
}

impl Worker {
    /// Returns whether the command succeeded.
    pub async fn shell(&mut self, script: &str) -> anyhow::Result<bool> {
        let Self { ui, link, session, .. } = self;
        let (control, mut controls) = tokio::sync::mpsc::unbounded_channel();
        let mut command = pin!(session.run_command(script, link, &mut controls));
        if let Some(ended) = ui.attend("Running", &mut command).await {
            return Ok(ended?);
        }
        control.send(Control::Interrupt).or_log("interrupt the user's command");
        Ok(command.await?)
    }

    pub async fn add_folder(&mut self, folder: &str) -> anyhow::Result<()> {
        let jobs = self.running_jobs();
        let adding = self.session.add_folder(folder, &mut self.link);
        if let Some(note) = self.ui.attend("Starting the sandbox", adding).await.transpose()? {
            self.ui.note(note);
            self.restarted(jobs);
        }
        Ok(())
    }

    /// The ids and command lines of the jobs, but for MCP servers, which a new sandbox starts again by itself.
    pub fn running_jobs(&self) -> Vec<(i32, String)> {
        let jobs = self.session.jobs().unwrap_or_default().into_iter().filter(|job| job.is_shared);
        jobs.map(|job| (job.id, job.command)).collect()
    }

    /// Says which of `jobs` have ended with the old sandbox.
    pub fn restarted(&mut self, mut jobs: Vec<(i32, String)>) {
        let (now, jobs_now) = (self.running_jobs(), self.session.jobs().unwrap_or_default());
        jobs.retain(|job| !now.contains(job));
        for (_, command) in jobs {
            self.ui.warn(format!("`{}` has ended, since the sandbox was restarted.", one_line(&command, 60)));
        }
        self.seen_ports.retain(|port| jobs_now.iter().any(|job| job.ports.contains(port)));
        self.link.describe(&self.session, false);
    }

    /// Names the commands that a turn has left running, since they can read what the user saves next.
    pub fn note_running(&mut self) {
        let jobs = self.session.jobs().unwrap_or_default();
        let mut commands = jobs.iter().filter(|job| job.is_shared).map(|job| one_line(&job.command, 40));
        if let Some(first) = commands.next() {
            let more =
                Some(commands.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
            self.ui.note(format!("Still running: `{first}`{}. See /ps.", more.unwrap_or_default()));
        }
    }

    /// Tells the user of each server that has begun to listen, and offers to publish it if their browser cannot reach it.
    pub async fn offer_ports(&mut self) -> anyhow::Result<()> {
        let jobs = self.session.jobs().unwrap_or_default();
        let ports = jobs.iter().flat_map(|job| job.ports.iter().map(move |port| (*port, &job.command)));
        let new: Vec<_> = ports.filter(|(port, _)| self.seen_ports.insert(*port)).collect();
        for (port, command) in new.into_iter().take(OFFERS_AT_ONCE) {
            let command = one_line(command, 60);
            if self.session.is_published(port) {
                self.ui.note(format!("`{command}` is at http://localhost:{port}"));
            } else if self.session.offers_to_publish(port) {
                let intro = vec![
                    Line::new(BOLD, &command).and(PLAIN, &format!(" listens on port {port} of the sandbox.")),
                    Line::new(
                        DIM,
                        "If you publish it, your browser and other programs on this machine can reach it.",
                    ),
                ];
                let choices = [&format!("Yes, at http://localhost:{port}"), "No (/ps can publish it later)"];
                let menu =
                    Menu { rings: true, ..Menu::consent(intro, &format!("Publish port {port}?"), &choices) };
                if self.ui.choose(menu).await == Some(0) {
                    self.ui.note(self.session.publish(port)?);
                }
            }
        }
        Ok(())
    }
}
