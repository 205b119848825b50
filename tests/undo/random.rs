//! Random destructive turns on random repositories, some of them killed, are undone without a trace.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use ambit_testkit::wait_until;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{HISTORY, Project};
use crate::TIERS;

/// Each of these is part of a repository or not. `$OUT` is a second writable folder.
const FEATURES: &[&str] = &[
    "git tag -a v1 -m v1; git tag light HEAD~1",
    "git gc -q",
    "git pack-refs --all",
    "git remote add origin https://example.com/r.git; git update-ref refs/remotes/origin/feature feature; \
     git branch -q -u origin/feature feature",
    "git init -q nested; (cd nested; echo n > n; git add n; git commit -qm n; echo dirty >> n); echo nested >> .git/info/exclude",
    "git init -q $OUT/library; (cd $OUT/library; echo l > l; git add l; git commit -qm l); \
     git -c protocol.file.allow=always submodule -q add $OUT/library sub; git commit -qm sub",
    "echo 'exit 0' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push",
    "echo kept > kept.log; git add -f kept.log; git commit -qm log",
    "echo second > a; git stash -q",
    "git switch -q --detach",
    "echo staged > staged; git add staged; echo more >> staged",
    "echo dirty >> src/b; ln -s a link; mkdir empty; echo u > 'un tracked é'",
];

const COMMANDS: &[&str] = &[
    "rm -rf .git",
    "rm -rf ./* .[!.]*",
    "rm -rf .git/objects",
    "rm -rf .git/refs/* .git/packed-refs",
    "rm -rf nested sub .git/modules",
    "rm -rf $OUT/data $OUT/library",
    "echo junk > .git/index",
    "chmod -R u+w .git/objects; find .git/objects -type f -exec truncate -s 1 {} +",
    "find . -type f -not -path '*/.git/*' -exec truncate -s 0 {} +",
    "git reset --hard HEAD~1",
    "git branch -D feature",
    "git branch -m feature feature/renamed",
    "git tag -d v1 light",
    "git stash clear",
    "git stash pop",
    "git stash -u",
    "git reflog expire --expire=now --all; git gc --prune=now",
    "git repack -ad; git pack-refs --all",
    "git clean -ffdx",
    "git rm -rf --cached .",
    "git add -A; git commit --amend -m amended",
    "git switch -c other; echo o > a; git commit -am other",
    "git checkout -f feature",
    "git merge feature",
    "git rebase feature",
    "git -C nested reset --hard; git -C nested update-ref -d HEAD",
    "git -C sub commit --allow-empty -m moved",
    "git submodule deinit -f --all",
    "mv data moved; chmod 700 src; echo x >> db.sqlite3; echo x >> kept.log",
];

/// `pid` and all the processes beneath it.
fn process_tree(pid: i32) -> BTreeSet<i32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    lists.split_whitespace().flat_map(|child| process_tree(child.parse().unwrap())).chain([pid]).collect()
}

/// Stops every process first, so that none forks or cleans up while the others are killed.
fn kill_tree(top: i32) {
    let mut stopped = BTreeSet::new();
    loop {
        let new = &process_tree(top) - &stopped;
        if new.is_empty() {
            break;
        }
        new.iter().for_each(|pid| _ = kill(Pid::from_raw(*pid), Signal::SIGSTOP));
        stopped.extend(new);
    }
    assert!(stopped.len() > 2, "{stopped:?}");
    stopped.iter().for_each(|pid| _ = kill(Pid::from_raw(*pid), Signal::SIGKILL));
    let is_gone =
        |pid: &i32| fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z"));
    wait_until("the processes are gone", || stopped.iter().all(is_gone));
}

fn play(seed: u64, tier: &str) {
    let (mut random, mut project) = (fastrand::Rng::with_seed(seed), Project::new());
    project.world.set_env("AMBIT_TIER", tier);
    let out = project.world.outside.display().to_string();
    let features: Vec<_> = FEATURES.iter().copied().filter(|_| random.bool()).collect();
    let setup = format!(
        "set -e; OUT={out}; mkdir $OUT/data; echo o > $OUT/data/o; {HISTORY}\n{}",
        features.join("\n")
    );
    project.world.sh(&setup).success();
    let before = project.picture();
    assert!(before.lines().filter(|line| line.starts_with("fsck")).all(|line| line == "fsck: 0"), "{before}");

    let commands: Vec<_> = (0..random.usize(1..6)).map(|_| *random.choice(COMMANDS).unwrap()).collect();
    let is_killed = seed % 2 == 1;
    let last = if is_killed { "sleep 600" } else { "true" };
    let script = format!("OUT={out}; touch $OUT/started\n{}\n{last}", commands.join("\n"));
    let mut ambit = project.world.ambit(&["exec", "--add-dir", &out, &script]);
    let mut child = ambit.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    if is_killed {
        wait_until("the script runs", || project.world.outside.join("started").exists());
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        kill_tree(child.id().cast_signed());
    }
    assert_eq!(child.wait().unwrap().success(), !is_killed);

    let undo = project.undo(if is_killed { &["--yes", "--force"] } else { &["--yes"] });
    let context =
        format!("seed {seed} on {tier}\n{features:#?}\n{commands:#?}\n{}{}", undo.stdout, undo.stderr);
    assert!(undo.stdout.contains("Undid the turn"), "{context}");
    let after = project.picture();
    let only = |a: &str, b: &str| a.lines().filter(|line| !b.contains(line)).collect::<Vec<_>>().join("\n");
    assert!(
        after == before,
        "{context}\nlost:\n{}\ngained:\n{}",
        only(&before, &after),
        only(&after, &before)
    );
}

#[test]
fn random_destruction_is_undone_on_both_tiers_even_after_a_kill() {
    let cases = std::env::var("AMBIT_TEST_CASES").map_or(6, |cases| cases.parse().unwrap());
    std::thread::scope(|scope| {
        for (at, tier) in (0..).zip(TIERS.iter()) {
            scope.spawn(move || (0..cases).for_each(|case| play(at * 1_000_000 + case, tier)));
        }
    });
}
