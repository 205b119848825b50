//! Sub-tasks that one reply asks for run at once.

use ambit_testkit::{Reply, Request, Server, Value, call, has, json, lacks, say};

use super::{LINES, project, projects, run, state};

/// Words of the briefing that only a sub-task gets.
const CHILD: &str = "given you this sub-task";

/// A model that delegates each script with its policy in one reply. Each sub-task runs its script and tells the output.
pub fn model(tasks: Vec<(String, Value)>) -> Server {
    let is_child = |request: &Request| request.text().contains(CHILD);
    Server::start(move |request| match (is_child(request), request.outputs().is_empty()) {
        (false, true) => Vec::from_iter(
            tasks.iter().map(|(task, policy)| call("delegate", json!({"task": task, "policy": policy}))),
        ),
        (true, true) => vec![run(&request.messages("user").pop().unwrap())],
        _ => vec![say(&request.last_output())],
    })
}

#[test]
fn writers_run_at_once_in_worktrees_and_a_conflict_goes_back_to_the_parent() {
    for world in projects() {
        let (gate, main) = (world.outside.display(), world.workspace.display());
        let wait = format!("until [ $(ls {gate} | wc -l) = 3 ]; do sleep 0.05; done");
        let writer =
            |name: &str, script: &str| (format!("touch {gate}/{name}; {wait}; {script}"), Value::Null);
        let server = model(vec![
            writer(
                "a",
                &format!("sed -i s/one/A/ lines.txt; touch {main}/escaped; cat .env; echo x > .envrc"),
            ),
            writer("b", "sed -i s/nine/B/ lines.txt; rm old.txt"),
            writer(
                "c",
                &format!(
                    "until grep -q A {main}/lines.txt; do sleep 0.05; done; sed -i s/one/C/ lines.txt; touch c"
                ),
            ),
            (format!("{wait}; pwd"), "read-only".into()),
        ]);
        let lines = format!("fs.write = ['{gate}']\nfs.read = ['{}']", world.root.display());
        let policy = world.write_policy("../policy.toml", &lines);
        // The built-in policy of that name cannot read the gate.
        world.write(world.state.join("reader.toml"), "extends = ['read-only']\nfs.read = ['/']");
        let before = state(world.serve(&server, "delegate.policies.read-only = 'reader.toml'"));
        let shown = world.run(&["exec", "--policy", &policy, "go"]).success().stderr;
        let [a, b, c, reader] = &server.last().outputs()[..] else { panic!() };
        has(a, "API_KEY=ambit-masked");
        has(b, "merged into the workspace, and not committed: lines.txt, old.txt");
        has(c, "lines.txt (both changed the same lines)");
        has(c, "-one\n+C");
        has(reader, &format!("\n{main}\n"));
        assert_eq!(world.read("lines.txt"), LINES.replace("nine", "B").replace("one", "A"));
        assert_eq!(world.sh("ls").stdout, "draft.txt\nlines.txt\n");
        (1..=4).for_each(|n| has(&shown, &format!("sub-task {n}: $ ")));

        has(&world.run(&["held", "--discard"]).success().stdout, ".envrc: a command's change");
        let listed = world.run(&["worktree", "list"]).success().stdout;
        assert!(listed.lines().count() == 3 && listed.contains("2 changed files"), "{listed}");
        world.run(&["undo", "--yes"]).success();
        assert_eq!(state(&world), before);
    }
}

#[test]
fn the_writers_of_a_thread_in_a_worktree_merge_into_that_worktree() {
    for world in projects() {
        world.write("node_modules/a/index.js", "installed\n");
        let script =
            |name| (format!("(git log --format=%s; cat node_modules/a/index.js) > {name}"), Value::Null);
        let server = model(vec![script("a"), script("b")]);
        let before = state(world.serve(&server, ""));
        world.run(&["exec", "--worktree", "go"]).success();
        server.last().outputs().iter().for_each(|output| lacks(output, "[sandbox]"));
        assert_eq!(state(&world), before);
        world.run(&["apply"]).success();
        assert_eq!(world.read("a") + &world.read("b"), "Start\ninstalled\n".repeat(2));
    }
}

#[test]
fn a_sub_task_cannot_merge_a_protected_file() {
    let world = project();
    world.write(".envrc", "echo first\n").commit_all().write(".envrc", "echo second\n").commit_all();
    let server = model(["git checkout -q HEAD~ .envrc", "touch b"].map(|it| (it.into(), Value::Null)).into());
    world.serve(&server, "").run(&["exec", "go"]).success();
    has(&server.last().outputs()[0], ".envrc (it is protected)");
    assert_eq!(world.sh("cat .envrc; ls b").stdout, "echo second\nb\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_dotenv_file_that_a_run_wrote_stays_its_own_in_a_worktree_and_after_the_merge() {
    for world in projects() {
        let first = "JWT_SECRET=Zk3x9Qw7Lp2Vb8Nm4Rt6\nA=1\n\n\n\nB=1\n\n\n\nC=1\n";
        world.write(".env.test", first).commit_all();
        let edit = |key: &str| format!("sed -i s/{key}=1/{key}=2/ .env.test");
        let delegate = |task: String| call("delegate", json!({ "task": task }));
        let server =
            Server::start(move |request| match (request.text().contains(CHILD), request.outputs().len()) {
                (true, 0) => vec![run(&request.messages("user").pop().unwrap())],
                (false, 0) => vec![run(&edit("A"))],
                (false, 1) => vec![delegate(edit("B")), delegate(edit("C") + "; echo NAME=shop > .env.ci")],
                (false, 3) => vec![run("cat .env.test .env.ci")],
                _ => vec![say("done")],
            });
        lacks(&world.serve(&server, "").run(&["exec", "go"]).success().stderr, "is masked from now on");
        assert_eq!(world.read(".env.test"), first.replace("=1", "=2"), "{:?}", server.last().outputs());
        has(&server.last().last_output(), "C=2\nNAME=shop");
        assert_eq!(world.sh("find ~/.ambit/secrets -type l").stdout, "");
        has(&world.run(&["run", "--", "cat", ".env.ci"]).success().stdout, "NAME=shop");
        world.run(&["undo", "--yes"]).success();
        assert!(world.read(".env.test") == first && !world.workspace.join(".env.ci").exists());

        // The same content is the user's under another name, and so is any other content.
        world.write(".env.local", "NAME=shop\n").write(".env.ci", "NAME=store\n");
        let shown = world.run(&["run", "--", "cat", ".env.local", ".env.ci"]).success().stdout;
        assert_eq!(shown, "NAME=ambit-masked\n".repeat(2));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_sub_task_wrote_under_a_rules_grant_is_masked_after_the_merge() {
    let world = project();
    let vault = world.write("../outside/vault", "TOKEN=fetched\n").outside.join("vault");
    let rule = format!("[[rule]]\ncommand = ['cp']\nfs.read = ['{}']", vault.display());
    let script = format!("cp {} .env.ci", vault.display());
    let server = model([script, "true".into()].map(|it| (it, Value::Null)).into());
    let policy = world.serve(&server, "").write_policy("../policy.toml", &rule);
    world.run(&["exec", "--policy", &policy, "go"]).success();
    assert_eq!(world.read(".env.ci"), "TOKEN=fetched\n");
    let shown = world.run(&["run", "--policy", &policy, "--", "cat", ".env.ci"]).success().stdout;
    assert_eq!(shown, "TOKEN=ambit-masked\n");
}

#[test]
fn the_diff_of_a_conflict_shows_no_private_file() {
    let world = project();
    world.write(".envrc", "echo first\n").commit_all().write(".envrc", "echo second\n").commit_all();
    let script = "rm payroll; git checkout -q HEAD~ .envrc";
    let server = model([script, "true"].map(|it| (it.into(), Value::Null)).into());
    world.write("payroll", "salaries\n").serve(&server, "");
    for (lines, is_shown) in [("", true), ("private.paths = ['payroll']", false)] {
        world.run(&["exec", "--policy", &world.write_policy("../policy.toml", lines), "go"]).success();
        let told = &server.last().outputs()[0];
        assert!(told.contains("+echo first") && told.contains("-salaries") == is_shown, "{told}");
    }
}

#[test]
fn sub_tasks_that_run_at_once_share_their_parents_budget() {
    let world = project();
    let server = Server::start(|request| match request.step {
        0 => Reply::from(Vec::from_iter((0..3).map(|_| call("delegate", json!({"task": "Work for ever"}))))),
        step => run(&format!("touch {step}")).into(),
    });
    world.serve(&server, "").run(&["exec", "--max-steps", "7", "go"]).fails(3, "--max-steps");
    assert_eq!(server.requests().len(), 7);
    // Unfinished work is kept, and not merged.
    assert_eq!(world.run(&["worktree", "list"]).stdout.matches("2 changed files").count(), 3);
    assert_eq!(world.sh("ls").stdout, "draft.txt\nlines.txt\nold.txt\n");
}
