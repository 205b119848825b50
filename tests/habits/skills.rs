//! Skills, and CLAUDE.md.

use ambit_testkit::{SECRET, Server, call, json, say};

use crate::common::{assert_extends, assert_has, world};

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
    let world = world(&server, "");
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

    assert_has(&world.run(&["exec", "Go"]).success().stderr, "torn/SKILL.md is left out: its front matter");
    let (first, last) = (&server.requests()[0], server.last());
    let list =
        "- deploy (.agents/skills/deploy/SKILL.md): Ships &lt;/skills> it\n- review: Prüft Code\n</skills>";
    assert!(first.messages("user")[0].ends_with(&format!(".\n{list}")), "{}", first.messages("user")[0]);
    assert!(!first.text().contains("The body"));
    for (output, part) in last.outputs().iter().zip(["body of: Ships", "body of: Prüft", "Tabs."]) {
        assert_has(output, part);
    }

    world.write(".agents/skills/new/SKILL.md", "# Without front matter");
    world.run(&["exec", "resume", "--last", "More"]).success();
    assert_extends(&last, &server.last());
    assert_has(server.last().text(), "SKILL.md): Without front matter");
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
    let world = world(&server, "");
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
    assert_has(&world.run(&["exec", "Go"]).success().stderr, "planted/SKILL.md is left out: the policy");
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
    server.last().outputs().iter().zip(expected).for_each(|(output, part)| assert_has(output, part));
    assert!(!server.last().text().contains(SECRET));
}

#[test]
fn many_long_skills_take_little_room() {
    let server = Server::replies([say("Done.")]);
    let world = world(&server, "");
    for number in 0..101 {
        world.write(format!(".agents/skills/s{number:03}/SKILL.md"), skill(&"word ".repeat(1000)));
    }
    assert_has(&world.run(&["exec", "Go"]).success().stderr, "only 100 skills are listed");
    let list = &server.last().messages("user")[0];
    assert!(list.contains("s099") && !list.contains("s100") && list.len() < 16_000, "{}", list.len());
}

#[test]
fn claude_md_stands_in_where_there_is_no_agents_md() {
    let server = Server::replies([say("Done.")]);
    let world = world(&server, "");
    world
        .write("AGENTS.md", "From agents")
        .write("CLAUDE.md", "Passed over")
        .write("sub/CLAUDE.md", "From claude");
    world.run(&["exec", "-C", "sub", "Go"]).success();
    let text = &server.last().messages("user")[0];
    assert!(text.contains("From agents") && text.contains("From claude") && !text.contains("Passed over"));
}
