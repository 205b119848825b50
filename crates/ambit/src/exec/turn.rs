//! Takes the one turn of `ambit exec`, handles signals during it, and picks the exit code.

use std::process::ExitCode;

use ambit_agent::describe;
use ambit_session::{Ending, Frontend, Opening, Session, Start};
use anyhow::anyhow;
use tokio::sync::mpsc;

use crate::failure::{Failure, OrExit, Outcome};
use crate::signals::Signalled;

/// The exit code of a turn that a guard stopped.
const GUARDED: u8 = 3;

/// A turn that has ended, well or not.
pub struct Ended {
    /// The model's last message, if the turn completed with one.
    pub answer: Option<String>,
    ending: Ending,
    /// The thread's id, if it can be resumed.
    id: Option<String>,
    /// 128 plus the number of the signal that interrupted it.
    signal_code: u8,
}

/// Opens a thread and takes a turn in it. Ctrl+C, SIGTERM and SIGHUP interrupt the turn.
pub async fn take_turn(
    session: &mut Session,
    opening: Opening,
    start: Start,

    frontend: &mut dyn Frontend,
) -> Result<Ended, Failure> {
    let (sender, mut controls) = mpsc::unbounded_channel();
    let signalled = Signalled::listen(sender)?;
    session.open(start, frontend)?;
    let ambit_session::TurnOutcome { answer, ending, .. } =
        session.run_turn(opening, frontend, &mut controls).await?;
    Ok(Ended { answer, ending, id: session.resumable_id().map(str::to_owned), signal_code: signalled.code() })
}

impl Ended {
    /// Whether the model came to an answer.
    pub fn completed(&self) -> bool {
        self.ending == Ending::Completed
    }

    /// The exit code, and the message that goes with it.
    pub fn outcome(&self) -> Outcome {
        let code = match &self.ending {
            Ending::Completed => return Ok(ExitCode::SUCCESS),
            Ending::Failed { message } => return Err(anyhow!("{message}").into()),
            Ending::Guarded { .. } => GUARDED,
            Ending::Interrupted => self.signal_code,
        };
        let next = self.id.as_ref().map(|id| format!("; go on with `ambit exec resume {id} PROMPT`"));
        Err(anyhow!("{}{}", describe(&self.ending), next.unwrap_or_default())).or_exit(code)
    }
}
