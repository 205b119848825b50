//! What the first request holds.

use ambit_testkit::{
    Request, SECRET, Server, asks_for_summary, assert_extends, call, has, json, lacks, patch, say, shell,
};

use crate::served_world;

#[test]
fn the_first_request_is_ordered_small_and_deterministic() {
    let server = Server::start(|_| say("done"));
    let world = served_world(&server, "developer_instructions = 'Be brief.'");
    world
        .write(world.state.join("AGENTS.md"), "mine")
        .write("AGENTS.md", "\u{feff}root\r\nrules\r\n")
        .write("sub/AGENTS.md", "overridden")
        .write("sub/AGENTS.override.md", "nearest")
        .write("other/AGENTS.md", "elsewhere");
    for _ in 0..2 {
        world.run(&["exec", "-C", "sub", "the task"]).success();
    }
    let [first, second] = &server.requests()[..] else { panic!() };
    let mut rest = first.text();
    for part in [
        "You are ambit",
        "Be brief.",
        "<permissions>",
        "mine",
        "root\\nrules",
        "nearest",
        "<cwd>",
        "the task",
    ] {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("{part} is out of order in {}", first.text())).1;
    }
    assert!(!first.text().contains("overridden") && !first.text().contains("elsewhere"));
    let tools = [
        "apply_patch",
        "delegate",
        "exec_command",
        "read_file",
        "recall",
        "search",
        "update_plan",
        "view_image",
        "web_fetch",
        "write_stdin",
    ];
    assert_eq!(first.tools(), tools);
    assert!(first.raw.len() < 9_000, "{}", first.raw.len());
    let without_key = |request: &ambit_testkit::Request| {
        request.text().replace(request.body()["prompt_cache_key"].as_str().unwrap(), "")
    };
    assert_eq!(without_key(first), without_key(second));
}

#[test]
fn the_first_message_has_gits_state_and_runs_nothing_of_the_repositorys() {
    let world = crate::world();
    world.write("a", "1").write("hidden", "1").write(".gitattributes", "* filter=f").commit_all();
    world.write("a", "2").write("hidden", "2").write("<b>/c", "");
    let id = world.git(&["rev-parse", "--short=7", "HEAD"]);
    let ran = world.outside.join("ran");
    for key in ["core.fsmonitor", "filter.f.clean"] {
        world.git(&["config", key, &format!("touch {}; cat", ran.display())]);
    }
    let first = |policy| world.play_with("", policy, []).server.last().messages("user").remove(0);
    let state = format!("branch: main\nstatus:\n M a\n?? &lt;b>/\ncommits:\n{} Start\n<", id.trim());
    has(&first("fs.deny = ['hidden']"), &state);
    has(&first(""), " M hidden\n");
    lacks(&first("fs.deny = ['.git']"), "branch");
    assert!(!ran.exists());
    world.git(&["status"]);
    assert!(ran.exists());
}

#[test]
fn config_replaces_the_instructions_and_bounds_agents_md() {
    let server = Server::replies([say("done")]);
    let world = served_world(&server, "instructions = 'Only this.'\nproject_doc_max_bytes = 8");
    let outcome = world.write("AGENTS.md", "日本語です").run(&["exec", "go"]).success();
    assert!(server.last().text().contains("Only this.") && !server.last().text().contains("You are ambit"));
    has(&server.last().messages("user")[0], "日本\n</INSTRUCTIONS>");
    has(&outcome.stderr, "only the first 8 bytes");
}

#[test]
fn agents_md_is_read_only_as_far_as_the_policy_allows() {
    let server = Server::start(|_| say("done"));
    let world = served_world(&server, "");
    world.write("CLAUDE.md", "linked rules").sh("ln -s CLAUDE.md AGENTS.md").success();
    world.run(&["exec", "go"]).success();
    has(server.last().text(), "linked rules");

    world.sh("ln -sf ~/.ssh/id_ed25519 AGENTS.md; mkfifo AGENTS.override.md").success();
    let outcome = world.run(&["exec", "go"]).success();
    assert!(!server.last().text().contains(SECRET));
    has(&outcome.stderr, "the policy does not allow reading");
    has(&outcome.stderr, "not a regular file");
}

#[test]
fn the_policy_is_stated_with_its_rules() {
    let server = Server::replies([say("done")]);
    let world = served_world(&server, "");
    let policy = "version = 1\nextends = ['workspace']\nfs.deny = ['deploy/keys']\n\
                  [[rule]]\ncommand = ['npm ci']\nnet.allow = ['packages.example.com:443']\n\
                  [[rule]]\ncommand = ['git pull']\nssh = { sign = 'git', login = 'git.example.com' }\n\
                  [[rule]]\ncommand = ['git push']\ndecision = 'forbid'\n";
    world.write("p.toml", policy).run(&["exec", "--policy", "p.toml", "go"]).success();
    for part in [
        "Never readable: deploy/keys",
        "`npm ci` may also reach packages.example.com:443",
        "`git pull` may also sign for git; log in to git.example.com:22",
        "`git push` is forbidden",
    ] {
        has(&server.last().messages("developer").concat(), part);
    }
}

/// The line of the permissions text that has this heading.
#[track_caller]
fn stated(request: &Request, heading: &str) -> String {
    let text = request.messages("developer").concat();
    let line = text.lines().find_map(|line| line.strip_prefix(heading)?.strip_prefix(": "));
    line.unwrap_or_else(|| panic!("no {heading:?} in {text}")).to_owned()
}

#[test]
fn the_permissions_text_has_every_exception_and_no_variable_that_a_shell_lacks() {
    let policy = "extends = ['workspace', 'python']\nfs.deny = ['data', '!data/public']\n\
                  net.allow = ['*.example.com:443']\nnet.deny = ['admin.example.com:443']";
    let mut world = crate::world();
    world
        .set_env("PIP_INDEX_URL", "https://packages.example.com/simple")
        .write("p.toml", format!("version = 1\n{policy}"));
    let (outcome, server) = world.exec("", &["--policy", "p.toml", "go"], [shell("touch $TMP/x")]);
    outcome.success();
    let (request, text) = (server.last(), server.last().messages("developer").concat());
    has(&request.last_output(), "code 0");
    lacks(&text.replace("$TMP", ""), "$");
    has(
        &stated(&request, "Never writable"),
        "(all except .git/**/HEAD, **/.git/**/HEAD, **/node_modules/**/.envrc)",
    );
    has(&stated(&request, "Never readable"), "data (all except data/public)");
    has(&stated(&request, "Never readable"), "**/.env.example");
    has(&stated(&request, "Network"), "(all except admin.example.com");
    has(&stated(&request, "Read and write"), "the workspace");
    has(&text, "may also reach packages.example.com:443");
}

#[test]
fn a_read_only_subtask_is_not_told_that_it_may_write() {
    let delegate = call("delegate", json!({ "task": "look", "policy": "read-only" }));
    let policy = "net.allow = ['example.com:443']\n[[rule]]\ncommand = ['make']\nfs.write = ['~/out']";
    let turn = crate::world().play_with("", policy, [delegate, say("seen")]);
    let [parent, child, _] = &turn.server.requests()[..] else { panic!() };
    has(&stated(parent, "Read and write"), "the workspace");
    has(&stated(parent, "Rule"), "may also write ~/out");
    assert_eq!(stated(child, "Read and write"), "$TMP, devices such as /dev/null");
    has(&stated(child, "Read only"), "the workspace");
    has(&stated(child, "Network"), "none");
    lacks(&child.messages("developer").concat(), "~/out");
}

#[test]
fn a_folders_agents_md_is_appended_when_work_first_reaches_it() {
    let world = crate::world();
    for folder in ["", "read", "read/deep", "a b", "patched", "cd", "cd/then", "untouched", "node_modules/x"]
    {
        world.write(std::path::Path::new(folder).join("AGENTS.md"), format!("Rules of <{folder}>."));
    }
    world.write("read/deep/file", "text").write(".env", format!("KEY={SECRET}"));
    let read = || call("read_file", json!({ "path": "read/deep/file" }));
    let (first, server) = world.exec(
        "",
        &["--json", "go"],
        [
            read(),
            read(),
            shell("ls 'a b'/ node_modules/x"),
            patch("*** Add File: patched/new\n+x"),
            shell("cd cd && ls then/*.md"),
            shell("mkdir linked; ln -s ../.env linked/AGENTS.md; ls linked"),
        ],
    );
    let sent = |request: &Request| -> Vec<String> {
        let rules = request.text().split("Rules of <").skip(1);
        rules.map(|rest| rest.split_once('>').unwrap().0.to_owned()).collect()
    };
    let requests = server.requests();
    assert_eq!(sent(&requests[0]), [""]);
    assert_eq!(sent(&requests[1]), ["", "read", "read/deep"]);
    assert_eq!(sent(&server.last()), ["", "read", "read/deep", "a b", "patched", "cd", "cd/then"]);
    lacks(server.last().text(), "linked/AGENTS.md ---");
    requests.windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));

    let id = first.success().thread_id();
    let (second, resumed) = world.exec("", &["resume", &id, "more"], [read()]);
    second.success();
    assert_extends(&server.last(), &resumed.last());
    assert_eq!(sent(&resumed.last()), sent(&server.last()));
}

#[test]
fn a_folders_agents_md_is_sent_again_after_a_compaction_drops_it() {
    let mut step = 0;
    let server = Server::start(move |request| {
        step += usize::from(!asks_for_summary(request));
        match step {
            _ if asks_for_summary(request) => say("summary"),
            1 | 12 => shell("ls sub"),
            2..12 => shell(&format!("seq {step} 1500")),
            _ => say("done"),
        }
    });
    let world = served_world(&server, "model = 'small'\nmodel_context_window = 16000");
    world.write("sub/AGENTS.md", "Use tabs.").run(&["exec", "go"]).success();
    let mut copies: Vec<_> =
        server.requests().iter().map(|sent| sent.text().matches("Use tabs.").count()).collect();
    copies.dedup();
    assert_eq!(copies, [0, 1, 0, 1]);
}

#[test]
fn a_link_in_the_workspace_makes_no_secret_the_instructions() {
    let server = Server::start(|_| say("done"));
    let world = served_world(&server, "model_instructions_file = '../../workspace/prompt.md'");
    world.write("real.md", "Linked instructions").write(".env", SECRET);
    world.write("vars", SECRET).sh("ln -s vars .env.local").success();
    let by_another_name = cfg!(target_os = "linux").then_some(("vars", 2));
    for (target, code) in
        [("real.md", 0), (".env", 2), ("~/.ssh/id_ed25519", 2)].into_iter().chain(by_another_name)
    {
        world.sh(&format!("ln -sf {target} prompt.md")).success();
        let said = world.run(&["exec", "go"]).exits(code).stderr;
        assert_eq!(said.contains("leads through the link"), code == 2, "{said}");
    }
    assert!(server.requests().len() == 1 && server.last().text().contains("Linked instructions"));
}
