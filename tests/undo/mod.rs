//! `ambit undo`, after turns of the real binary in the real sandbox.

mod edits;
mod git;
mod random;
mod safety;
mod turns;

use std::path::PathBuf;

use ambit_testkit::{Outcome, Server, World, has, say, shell};

use crate::served_world;

/// Makes two commits on `main`, a branch, a stash and ignored files.
const HISTORY: &str = "mkdir src data; printf '*.log\\n*.sqlite3\\ndata/\\n' > .gitignore; echo 1 | tee a src/b db.sqlite3 data/c
    git add -A; git commit -qm one; git switch -qc feature; echo f > f; git add f; git commit -qm feature
    git switch -q main; echo 2 > a; git commit -qam two; echo stashed > a; git stash -qm first";

/// Prints every file but git's own, and then what git says of each repository.
const PICTURE: &str = r#"
    find "$@" -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort
    for git in $(find "$@" -name .git -prune | sort); do (
        cd $(dirname $git); pwd; git for-each-ref; git stash list --format='%H %s'
        git status --porcelain=v2 --branch --ignored; git ls-files -sv; git config --local -l
        (cd $(git rev-parse --git-common-dir); cksum hooks/*; find . -name '*.lock' -o -name 'MERGE_*' -o -name 'rebase-*')
        git fsck --full --no-dangling; echo "fsck: $?"
    ) 2>&1; done"#;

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

    fn with_history() -> Self {
        let project = Self::new();
        project.world.sh(&format!("set -e; {HISTORY}")).success();
        project
    }

    /// The state of the workspace and of the folder outside it.
    #[track_caller]
    fn picture(&self) -> String {
        self.world.sh(&format!("set -- . {}; {PICTURE}", self.world.outside.display())).success().stdout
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
