//! What the first request holds.

use ambit_testkit::{SECRET, Server, has, say};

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
