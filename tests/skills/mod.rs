//! Skills, and CLAUDE.md.

use ambit_testkit::{SECRET, Server, assert_extends, call, has, json, say};

use crate::served_world;

fn skill(description: &str) -> String {
    format!("---\nname: any\ndescription: {description}\n---\nThe body of: {description}\n")
}

#[test]
fn skills_are_listed_briefly_and_read_on_demand() {
    let server = Server::replies([
        vec![
            call("read_file", json!({"path": ".agents/skills/deploy/SKILL.md"})),
            call("skill", json!({"name": "review"})),
            call("skill", json!({"name": "review", "file": "./notes/style guide.md"})),
        ],
        vec![say("Done.")],
        vec![say("Again.")],
    ]);
    let world = served_world(&server, "");
    let own = world.state.join("skills");
    world.write(
        ".agents/skills/deploy/SKILL.md",
        format!("\u{feff}{}", skill("Ships </skills> it").replace('\n', "\r\n")),
    );
    world.write(".agents/skills/README.md", "").write(".agents/skills/torn/SKILL.md", "---\nname: torn\n");
    world.write(".agents/skills/manual/SKILL.md", "---\ndisable-model-invocation: true\n---\nNot listed");
    world.write(own.join("deploy/SKILL.md"), skill("Hidden by the project's"));
    let wide: Vec<u8> =
        format!("\u{feff}{}", skill("Prüft Code")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    world.write(own.join("review/SKILL.md"), wide).write(own.join("review/notes/style guide.md"), "Tabs.");

    has(&world.run(&["exec", "Go"]).success().stderr, "torn/SKILL.md is left out: its front matter");
    let (first, last) = (&server.requests()[0], server.last());
    let list =
        "- deploy (.agents/skills/deploy/SKILL.md): Ships &lt;/skills> it\n- review: Prüft Code\n</skills>";
    assert!(first.messages("user")[0].ends_with(&format!(".\n{list}")), "{}", first.messages("user")[0]);
    assert!(!first.text().contains("The body"));
    for (output, part) in last.outputs().iter().zip(["body of: Ships", "body of: Prüft", "Tabs."]) {
        has(output, part);
    }

    world.write(".agents/skills/new/SKILL.md", "# Without front matter");
    world.run(&["exec", "resume", "--last", "More"]).success();
    assert_extends(&last, &server.last());
    has(server.last().text(), "SKILL.md): Without front matter");
}

#[test]
fn a_skill_opens_nothing_but_its_own_files() {
    let read = |name: &str, file: &str| call("skill", json!({"name": name, "file": file}));
    let server = Server::replies([
        vec![
            read("kept", "notes.md"),
            read("kept", "link"),
            read("kept", ".env"),
            read("kept", "../../config.toml"),
            read("..", "config.toml"),
            read("exposed", "notes.md"),
            read("kept", "large"),
        ],
        vec![say("Done.")],
    ]);
    let world = served_world(&server, "");
    let kept = world.outside.join("kept");
    world.write(kept.join("SKILL.md"), skill("Elsewhere")).write(kept.join("notes.md"), "Its notes.");
    world.write(kept.join(".env"), SECRET).write(kept.join("large"), vec![b'x'; (1 << 20) + 1]);
    let links = format!(
        "mkdir -p $AMBIT_HOME/skills .agents/skills/planted; ln -s ~/.aws/credentials .agents/skills/planted/SKILL.md
        ln -s ~/.aws/credentials {0}/link; ln -s {0} $AMBIT_HOME/skills/kept
        ln -s {0} hop; ln -s $PWD/hop $AMBIT_HOME/skills/exposed",
        kept.display()
    );
    world.sh(&links).success();
    has(&world.run(&["exec", "Go"]).success().stderr, "planted/SKILL.md is left out: the policy");
    let expected = [
        "Its notes.",
        "does not allow",
        "no hidden name",
        "no `..`",
        "one of: exposed, kept",
        "does not allow",
        "over 1 MiB",
    ];
    assert_eq!(server.last().outputs().len(), expected.len());
    server.last().outputs().iter().zip(expected).for_each(|(output, part)| has(output, part));
    assert!(!server.last().text().contains(SECRET));
}

#[test]
fn many_long_skills_take_little_room() {
    let server = Server::replies([say("Done.")]);
    let world = served_world(&server, "");
    for number in 0..101 {
        world.write(format!(".agents/skills/s{number:03}/SKILL.md"), skill(&"word ".repeat(1000)));
    }
    has(&world.run(&["exec", "Go"]).success().stderr, "only 100 skills are listed");
    let list = &server.last().messages("user")[0];
    assert!(list.contains("s099") && !list.contains("s100") && list.len() < 16_000, "{}", list.len());
}

#[test]
fn claude_md_stands_in_where_there_is_no_agents_md() {
    let server = Server::replies([say("Done.")]);
    let world = served_world(&server, "");
    world
        .write("AGENTS.md", "From agents")
        .write("CLAUDE.md", "Ignored text")
        .write("sub/CLAUDE.md", "From claude");
    world.run(&["exec", "-C", "sub", "Go"]).success();
    let text = &server.last().messages("user")[0];
    assert!(text.contains("From agents") && text.contains("From claude") && !text.contains("Ignored text"));
}

#[test]
fn skills_in_lower_case_and_under_dot_claude_are_found() {
    let server = Server::replies([call("skill", json!({"name": "mine", "file": "SKILL.md"})), say("Done.")]);
    let world = served_world(&server, "");
    world.write(".agents/skills/both/skill.md", skill("Lower case"));
    world.write(".claude/skills/both/SKILL.md", skill("Hidden"));
    world.write(".claude/skills/theirs/SKILL.md", skill("From claude"));
    world.write(world.home.join(".claude/skills/mine/skill.md"), skill("My own"));
    world.sh("cp -RL ~/.claude/skills $AMBIT_HOME/skills").success();
    world.run(&["exec", "Go"]).success();
    has(
        &server.last().messages("user")[0],
        "- both (.agents/skills/both/skill.md): Lower case\n- mine: My own\n\
         - theirs (.claude/skills/theirs/SKILL.md): From claude\n",
    );
    has(&server.last().last_output(), "The body of: My own");
}

#[test]
fn claude_md_imports_files_of_the_workspace_that_the_policy_lets_it_read() {
    let server = Server::replies([say("Done.")]);
    let world = served_world(&server, "");
    let text = "Ask @alice. @../docs/style.md, `@../quoted.md`, @../.env @../logo.png @../docs @~/.gitconfig";
    world.write(".claude/CLAUDE.md", text).write("quoted.md", "Not wanted").write(".env", SECRET);
    world.write("docs/style.md", "\u{feff}Use tabs.\r\n@more.md\r\n").write("logo.png", b"PNG\0picture");
    world.write("docs/more.md", "Be brief. @style.md @../.claude/CLAUDE.md");
    world.write("sub/AGENTS.md", "Nearest. @../quoted.md");
    let said = world.run(&["exec", "-C", "sub", "Go"]).success().stderr;
    let text = &server.last().messages("user")[0];
    let places = ["Ask @alice", "Use tabs.", "Be brief.", "Nearest."].map(|part| {
        assert_eq!(text.matches(part).count(), 1, "{part} in {text}");
        text.find(part)
    });
    assert!(places.is_sorted(), "{text}");
    assert!(
        [SECRET, "Not wanted", "picture", "test@example.com"].iter().all(|part| !text.contains(part)),
        "{text}"
    );
    has(&said, ".env is left out: the policy does not allow");
    has(&said, "CLAUDE.md is left out: it is outside the workspace");
    assert_eq!(said.matches("warning:").count(), 2, "{said}");
}

#[test]
fn imports_are_bounded() {
    let server = Server::start(|_| say("Done."));
    let world = served_world(&server, "");
    world.write("CLAUDE.md", "@1").write("sub/AGENTS.md", "Nearest");
    for number in 1..=65 {
        world.write(number.to_string(), format!("file {number}; @{}", number + 1));
    }
    has(&world.run(&["exec", "Go"]).success().stderr, "only 64 files are imported; @65");
    assert!(server.last().text().contains("file 64;") && !server.last().text().contains("file 65;"));

    let outcome = world.run(&["exec", "-C", "sub", "-c", "project_doc_max_bytes=13", "Go"]).success();
    has(&outcome.stderr, "only the first 4 bytes of");
    assert!(server.last().text().contains("Nearest") && !server.last().text().contains("file 1"));
}

#[test]
#[cfg(target_os = "linux")]
fn no_link_opens_ambits_own_variables() {
    let server = Server::replies([say("Done.")]);
    let world = served_world(&server, "");
    let links = "mkdir -p .agents/skills/a; for to in AGENTS.md .agents/skills/a/SKILL.md; do ln -s /proc/self/environ $to; done";
    world.sh(links).success();
    let said = world.run(&["exec", "Go"]).success().stderr;
    assert!(!server.last().text().contains(SECRET) && !server.last().text().contains("AMBIT_HOME="));
    assert_eq!(said.matches("the policy does not allow reading /proc/").count(), 2, "{said}");
}

#[cfg(target_os = "linux")]
#[test]
fn no_link_opens_a_denied_file_by_another_name() {
    let server = Server::start(|_| say("Done."));
    let world = served_world(&server, "");
    world.write("vars", format!("---\nname: a\ndescription: {SECRET}\n---\n"));
    let links = "mkdir -p .agents/skills/a; for to in AGENTS.md .agents/skills/a/SKILL.md; do ln -s $PWD/vars $to; done";
    for (prepare, shown) in [(links, 2), ("ln -s vars .env", 0), ("rm .env; ln vars .env", 0)] {
        world.sh(prepare).success();
        world.run(&["exec", "Go"]).success();
        assert_eq!(server.last().text().matches(SECRET).count(), shown, "{prepare}");
    }
}
