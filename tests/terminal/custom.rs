//! `/init`, skills and the user's own commands.

use ambit_testkit::{SECRET, Server, has, lacks, patch, say};

use super::WIDTHS;
use super::emulator::{Terminal, UP};
use crate::served_world;

#[test]
fn init_has_the_model_write_agents_md_which_the_next_turn_reads() {
    for columns in WIDTHS {
        let server =
            Server::replies([patch("*** Add File: AGENTS.md\n+Use tabs."), say("Written."), say("Read.")]);
        let world = served_world(&server, "");
        let mut terminal = Terminal::start(&world, &[], columns, "");
        terminal.done("").send("/init").done("A AGENTS.md").holds(&["› /init", "Written."]);
        has(&server.last().messages("user").pop().unwrap(), "Write AGENTS.md");
        terminal.send("go on").done("Read.").quit();
        has(&server.last().messages("user").concat(), "<INSTRUCTIONS>");
        assert!(!terminal.wrote("the manifests"), "only what was typed is shown");
    }
}

#[test]
fn a_skill_or_a_command_is_sent_by_its_name_and_opens_no_hidden_file() {
    for columns in WIDTHS {
        let server = Server::start(|request| say(&format!("Reply {}.", request.step + 1)));
        let world = served_world(&server, "");
        let matter = "\u{feff}---\r\ndescription: Mend \x1b[2Jone\r\n---\r\n";
        world
            .write(".claude/commands/fix-2.md", format!("{matter}Fix $1 in $2 for $10: $ARGUMENTS"))
            .write(".claude/commands/git/tidy.md", "Tidy up.")
            .write(".claude/commands/help.md", "Never sent.")
            .write(".agents/skills/ship/SKILL.md", "---\ndisable-model-invocation: true\n---\nShip it well.")
            .write(".agents/skills/quiet/SKILL.md", "---\nuser-invocable: false\n---\nOnly for the model.")
            .write(world.state.join("commands/mine.md"), "My own words.");
        std::os::unix::fs::symlink(
            world.home.join(".netrc"),
            world.workspace.join(".claude/commands/leak.md"),
        )
        .unwrap();
        let sent = || server.last().messages("user").pop().unwrap();
        let mut terminal = Terminal::start(&world, &[], columns, "");
        terminal
            .done("")
            .press("/fi")
            .until("Mend \\u{1b}[2Jone")
            .press("\t")
            .send("'a b' c")
            .done("Reply 1.");
        has(&sent(), "Fix a b in c for $10: 'a b' c");
        for (step, (name, words)) in
            [("ship", "Ship it well."), ("git:tidy", "Tidy up."), ("mine", "My own words.")]
                .iter()
                .enumerate()
        {
            terminal.send(&format!("/{name}")).done(&format!("Reply {}.", step + 2));
            has(&sent(), words);
        }
        terminal.send("/quiet").until("There is no /quiet").press("\x15");
        terminal
            .send("/leak")
            .until("Cannot use")
            .until("› /leak")
            .press("\x15")
            .send("/help")
            .done("Skills and your own commands")
            .quit();
        assert_eq!(server.requests().len(), 4);
        lacks(server.last().text(), SECRET);
        let mut later = Terminal::start(&world, &[], columns, "");
        later.done("").press(UP).until("› /mine");
        assert!(!later.shows("My own words."));
    }
}

#[test]
fn a_command_past_the_limits_is_refused_or_left_out() {
    let server = Server::replies([say("Sent.")]);
    let world = served_world(&server, "");
    world.write(".agents/commands/big.md", "x".repeat((1 << 20) + 1));
    (1..=500).for_each(|number| _ = world.write(format!(".agents/commands/c{number:03}.md"), "Go."));
    let mut terminal = Terminal::open(&world, &[]);
    terminal
        .done("")
        .send("/big")
        .until("over the limit of 1")
        .until("› /big")
        .press("\x15")
        .send("/c499")
        .done("Sent.");
    terminal.press("/c50").until("› /c50");
    assert!(!terminal.shows("/c500"));
}
