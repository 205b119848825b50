//! `ambit undo`, after turns of the real binary in the real sandbox.

mod safety;
mod turns;

use std::path::PathBuf;

use ambit_testkit::{Outcome, Server, World, has, say, shell};

use crate::served_world;

/// A world whose model runs each prompt as a script.
struct Project {
    world: World,
    server: Server,
}

impl Project {
    fn new() -> Self {
        let server = Server::start(|request| match request.input().last().unwrap()["role"] == "user" {
            true => shell(&request.messages("user").pop().unwrap()),
            false => say("Done."),
        });
        Self { world: served_world(&server, ""), server }
    }

    /// Takes a turn whose script must succeed. The last argument is the script.
    #[track_caller]
    fn turn(&self, arguments: &[&str]) {
        self.world.run(&[&["exec"], arguments].concat()).success();
        has(&self.server.last().last_output(), "exited with code 0");
    }

    #[track_caller]
    fn undo(&self, flags: &[&str]) -> Outcome {
        self.world.run(&[&["undo"], flags].concat())
    }

    fn has(&self, path: &str) -> bool {
        self.world.workspace.join(path).symlink_metadata().is_ok()
    }

    fn store(&self) -> PathBuf {
        std::fs::read_dir(self.world.state.join("checkpoints")).unwrap().next().unwrap().unwrap().path()
    }
}
