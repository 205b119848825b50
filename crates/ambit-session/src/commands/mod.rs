//! What a person can ask of a session between turns. The terminal and editors offer these by `/name`.

mod plan;
mod prompts;
mod review;
mod rewind;
mod shell;

use std::time::SystemTime;

pub use ambit_agent::CustomCommand;
use ambit_agent::Frontend;
use ambit_policy::Access;
use ambit_protocol::{ChangeKind, attached};
pub use ambit_sandbox::Job;

pub use self::review::Review;
pub use self::rewind::EarlierMessage;
use crate::error::{Error, Result};
use crate::paths::{from_shell, short};
use crate::session::Session;
use crate::start::real_folder;

/// The reasoning efforts, and what each is for. A provider may refuse some of them.
pub const EFFORTS: [(&str, &str); 7] = [
    ("none", "no reasoning"),
    ("minimal", "hardly any"),
    ("low", "quick answers"),
    ("medium", "everyday work"),
    ("high", "hard problems"),
    ("xhigh", "harder still, on some models"),
    ("max", "the most, on some models"),
];

/// The most results of commands and reviews that wait for the next message.
const MAX_ATTACHMENTS: usize = 8;

impl Session {
    /// Shows the model `text` with the user's next message.
    pub(crate) fn attach(&mut self, from: &str, text: &str) {
        let waiting = &mut self.between.attachments;
        waiting.drain(..waiting.len().saturating_sub(MAX_ATTACHMENTS - 1));
        waiting.push(attached(from, text));
    }

    /// The files that the latest turn's calls changed, according to its checkpoints. Without those, there are none.
    #[doc(hidden)]
    pub fn changed_files(&self) -> Result<Vec<(String, ChangeKind)>> {
        self.between.turn_began.map_or(Ok(Vec::new()), |began| self.changed_since(began))
    }

    /// The same for all turns since `time` that have not been undone.
    #[doc(hidden)]
    pub fn changed_since(&self, time: SystemTime) -> Result<Vec<(String, ChangeKind)>> {
        self.checkpoints().map_or(Ok(Vec::new()), |checkpoints| Ok(checkpoints.changed_since(time)?))
    }

    /// Makes one more folder writable, as `--add-dir` does, and returns a note for the user. This restarts the sandbox.
    #[doc(hidden)]
    pub async fn add_folder(&mut self, typed: &str, frontend: &mut dyn Frontend) -> Result<String> {
        let unquoted =
            ['"', '\''].into_iter().find_map(|quote| typed.strip_prefix(quote)?.strip_suffix(quote));
        if typed.is_empty() {
            return Err(Error::Invalid("name a folder, as in `/add-dir ../library`".into()));
        }
        // A terminal escapes the spaces of a folder that is dragged onto it.
        let path = unquoted.map_or_else(|| typed.replace("\\ ", " "), String::from);
        let folder = real_folder(&from_shell(&path, self.host().cwd()))?;
        let (name, access) = (short(&folder), Access::Write(&folder));
        if self.grant().check(access).is_allowed() {
            return Ok(format!("{name} is writable already."));
        }
        let wider =
            self.policy().clone().with_writable(&folder, "--add-dir").bind(self.run.policy().variables())?;
        let answer = wider.base().check(access);
        if !answer.is_allowed() {
            let why = match answer.source() {
                _ if self.is_planning() => "nothing is writable in plan mode; /plan leaves it".into(),
                Some(source) => format!("{source} denies it"),
                None => "it is above the ceiling, which nothing lifts".to_owned(),
            };
            return Err(Error::Invalid(format!("{name} cannot be made writable: {why}")));
        }
        let mut options = self.options.clone();
        options.writable.push(folder.clone());
        self.restart_with(options, frontend).await?;
        match self.grant().check(Access::Write(&folder)).is_allowed() {
            true => Ok(format!("{name} is writable until you leave.")),
            false => Err(Error::Invalid(format!("{name} is still not writable; /policy shows what is"))),
        }
    }
}
