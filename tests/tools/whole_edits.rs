//! A patch is applied whole or not at all, whatever is killed, and whoever else is patching.

use std::fs;
use std::time::{Duration, Instant};

use ambit_testkit::{Outcome, Server, World, has, patch, say, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::tiered_world;

const FILES: usize = 300;

/// Commits many files, and returns a patch that deletes, updates and adds as many.
fn large_patch(world: &World) -> String {
    let mut text = String::new();
    for n in 0..FILES {
        world.write(format!("gone-{n}"), "old\n").write(format!("kept-{n}"), "old\n");
        text += &format!(
            "*** Delete File: gone-{n}\n*** Update File: kept-{n}\n-old\n+new\n*** Add File: new/{n}\n+x\n"
        );
    }
    world.commit_all();
    text
}

fn is_half_done(world: &World) -> bool {
    !world.workspace.join("gone-0").exists() && world.workspace.join(format!("gone-{}", FILES - 1)).exists()
}

/// A process and all beneath it, with the generations in order.
fn tree(root: u32) -> Vec<Pid> {
    let (mut all, mut next) = (vec![Pid::from_raw(root.cast_signed())], 0);
    while let Some(pid) = all.get(next) {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let children: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        all.extend(children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())));
        next += 1;
    }
    all
}

/// Runs a large patch, and kills some of ambit's processes once it has begun. The last of them is the one that writes.
fn killed_in_mid_patch(victims: fn(&[Pid]) -> &[Pid]) -> impl Iterator<Item = (World, Server)> {
    // On a busy machine the patch can be over before the kill arrives, so there are several attempts.
    (0..20).map(move |_| {
        let world = tiered_world();
        let server = Server::replies([patch(&large_patch(&world)), say("done")]);
        let ambit = world.serve(&server, "").ambit(&["exec", "go"]).spawn().unwrap();
        let start = Instant::now();
        while world.workspace.join("gone-0").exists() {
            assert!(start.elapsed() < Duration::from_secs(120), "the patch never began");
        }
        let all = tree(ambit.id());
        victims(&all).iter().rev().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
        Outcome::wait(ambit);
        let is_gone = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
        wait_until("the sandbox has ended", || all.iter().all(is_gone));
        (world, server)
    })
}

#[test]
fn the_next_run_takes_back_a_patch_that_a_kill_cut_short() {
    for next_run in [&["exec", "go"][..], &["run", "--", "true"]] {
        let mut attempts = killed_in_mid_patch(|all| all).map(|(world, _)| world);
        let world = attempts.find(is_half_done).expect("a kill lands in mid-patch");
        has(&world.git(&["status", "--porcelain"]), ".ambit-deleted-");

        let server = Server::start(|_| say("done"));
        let said = world.serve(&server, "").run(next_run).success().stderr;
        has(&said, "killed in the middle of a patch");
        assert_eq!(world.git(&["status", "--porcelain", "--ignored"]), "");
        assert!(!world.workspace.join("new").exists());
        assert!(!world.run(next_run).success().stderr.contains("patch"));
    }
}

#[test]
fn a_patch_whose_process_is_killed_is_taken_back_at_once() {
    let mut attempts = killed_in_mid_patch(|all| &all[all.len() - 1..]);
    let is_cut_short =
        |(_, server): &(World, Server)| server.last().text().contains("Its changes were taken back");
    let (world, server) = attempts.find(is_cut_short).expect("a kill lands in mid-patch");
    has(&server.last().last_output(), "apply_patch did not finish");
    assert_eq!(world.git(&["status", "--porcelain", "--ignored"]), "");
}

#[test]
fn agents_that_patch_one_file_lose_no_edit() {
    const EDITS: usize = 40;
    let world = tiered_world();
    let lines = |state: &str| -> String { (0..3 * EDITS).map(|n| format!("{state} {n}\n")).collect() };
    // A long file keeps each patch busy between its read and its write.
    let padding = "padding\n".repeat(3000);
    world.write("shared", lines("old") + &padding);
    let agents = [0, 1, 2].map(|agent| {
        let edit = |n| patch(&format!("*** Update File: shared\n-old {n}\n+new {n}"));
        let server = Server::replies((agent * EDITS..).take(EDITS).map(edit).chain([say("done")]));
        let url = format!("model_providers.scripted.base_url='{}'", server.url());
        (world.serve(&server, "").ambit(&["exec", "-c", &url, "go"]), server)
    });
    for (agent, server) in agents.map(|(mut command, server)| (command.spawn().unwrap(), server)) {
        Outcome::wait(agent).success();
        server.last().outputs().iter().for_each(|output| has(output, "Success."));
    }
    assert!(world.read("shared") == lines("new") + &padding);
    assert_eq!(fs::read_dir(world.state.join("patches")).unwrap().count(), 0);
}

#[test]
fn a_patch_through_a_hard_link_leaves_the_shared_store_alone() {
    let world = tiered_world();
    let store = world.outside.join("store.js");
    world.write(&store, "old\n").write("node_modules/.pnpm/a/package.json", "{}");
    let link = "cd node_modules; ln -s .pnpm/a a; chmod 750 ../../outside/store.js; \
                ln ../../outside/store.js a/index.js; ln a/index.js a/other.js";
    world.sh(link).success();
    world
        .play([
            patch("*** Update File: node_modules/a/index.js\n-old\n+new\n*** Delete File: absent"),
            patch("*** Update File: node_modules/a/index.js\n-old\n+new"),
            patch("*** Add File: node_modules/a/other.js\n+other"),
        ])
        .says(&["absent", "other hard links keep the old content", "other hard links keep the old content"]);
    assert_eq!(world.read(&store), "old\n");
    let after = world.sh("cd node_modules/.pnpm/a; ls -A; cat *.js; ls -l index.js | cut -c1-10").stdout;
    assert_eq!(after, "index.js\nother.js\npackage.json\nnew\nother\n-rwxr-x---\n");
}
