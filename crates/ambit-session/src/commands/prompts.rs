//! The commands that stand for a longer message: `/init`, skills and the user's own.

use ambit_protocol::attached;

use super::CustomCommand;
use crate::error::{Error, Result};
use crate::session::Session;

const INIT: &str = "Write AGENTS.md at the top of the workspace: what a coding agent that is new to this repository \
    needs to know. If AGENTS.md or CLAUDE.md exists, keep what is still true of it, and improve it in place.\n\n\
    First read the README, the manifests, the CI files and the latest commits. Then give, in under 400 words:\n\
    - the commands that build, lint and test, and how to run one test; run them to be sure that they work\n\
    - what the main folders hold\n\
    - the conventions for code, tests and commits that the tools do not enforce\n\n\
    Leave out general advice, and anything that you have not seen in the repository.";

impl Session {
    /// The skills and the prompts that can be sent by `/name`.
    #[doc(hidden)]
    pub fn custom_commands(&self) -> Vec<CustomCommand> {
        CustomCommand::all(&self.setup.folders, &self.run.visible())
    }

    /// The message for `line` if that is `/init` or a custom command. It starts with the line itself.
    #[doc(hidden)]
    pub fn expand(&self, line: &str) -> Result<Option<String>> {
        let Some(rest) = line.strip_prefix('/') else { return Ok(None) };
        let (name, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        if name == "init" {
            return Ok(Some(line.to_owned() + &attached("/init", INIT)));
        }
        let Some(command) = self.custom_commands().into_iter().find(|command| command.name == name) else {
            return Ok(None);
        };
        let prompt = command.prompt(arguments.trim()).map_err(Error::Invalid)?;
        // A skill may refer to the files beside it, so the model is told where it is.
        let from = match command.file.starts_with(self.host().state()) {
            true => format!("the user's own skill or command `{name}`"),
            false => {
                command.file.strip_prefix(self.host().cwd()).unwrap_or(&command.file).display().to_string()
            }
        };
        Ok(Some(line.to_owned() + &attached(&from, &format!("Follow these instructions.\n\n{prompt}"))))
    }
}
