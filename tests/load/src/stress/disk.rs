//! A disk that fills in mid-turn, under the journal and under the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ambit_testkit::{Outcome, Server, World, patch, say, shell};

use super::thread_id;
use crate::Programs;

/// A file system of 2 MiB, in this program's own mount namespace.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(folder: &Path) -> Self {
        Outcome::of(
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=2m,mode=700", "small"]).arg(folder),
        )
        .success();
        Self(folder.into())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn fill(path: &Path) {
    assert_eq!(fs::write(path, vec![0; 4 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}

pub fn full_disk(programs: &Programs) {
    under_the_journal(programs);
    under_the_workspace(programs);
    println!("a full disk stops the turn or the patch cleanly, and the thread goes on once there is room");
}

fn under_the_journal(programs: &Programs) {
    let world = World::new(&programs.ambit);
    let (_disk, filler) = (SmallDisk::at(&world.state), world.state.join("filler"));
    let to_fill = filler.clone();
    let server = Server::start(move |request| {
        if request.step == 5 {
            fill(&to_fill);
        }
        match request.messages("user").last().unwrap().as_str() {
            "go" => shell(&format!("echo {0} >> ran; seq {0}001 {0}400", request.step)),
            _ => say("done"),
        }
    });
    let stopped = world.serve(&server, "").run(&["exec", "--json", "--max-steps", "50", "go"]).exits(1);
    assert!(
        stopped.stderr.contains("No space left") && stopped.stderr.contains("resume"),
        "{}",
        stopped.stderr
    );
    let refused = world.run(&["exec", "a new thread"]).exits(1).stderr;
    assert!(refused.contains("No space left"), "{refused}");

    fs::remove_file(filler).unwrap();
    let ran = world.read("ran");
    world.run(&["exec", "resume", &thread_id(&stopped), "again"]).success();
    assert_eq!(world.read("ran"), ran);
    // Every command that ran is known to the model.
    assert!(ran.lines().count() >= 5 && server.last().outputs().len() >= ran.lines().count());
}

fn under_the_workspace(programs: &Programs) {
    let world = World::new(&programs.ambit);
    let _disk = SmallDisk::at(&world.workspace);
    let change =
        format!("*** Update File: a.txt\n@@\n-old\n+new\n*** Add File: b.txt\n+{}", "x".repeat(100_000));
    let server = Server::replies([
        shell("head -c 4M /dev/zero > filler; truncate -s -40K filler"),
        patch(&change),
        shell("cat a.txt; ls -A; rm filler"),
        patch(&change),
        say("done"),
    ]);
    world.write("a.txt", "old\n").serve(&server, "").run(&["exec", "go"]).success();
    let outputs = server.last().outputs();
    assert!(
        outputs[1].contains("No space left") && outputs[2].ends_with("old\na.txt\nfiller\n"),
        "{outputs:?}"
    );
    assert_eq!((world.read("a.txt").as_str(), world.read("b.txt").len()), ("new\n", 100_001));
}
