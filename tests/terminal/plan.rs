//! `/plan`, `/review` and `ambit review`: turns in which nothing can be changed.

use ambit_testkit::{Server, call, has, json, lacks, patch, say, shell};

use super::WIDTHS;
use super::emulator::Terminal;
use crate::{TIERS, served_world};

#[test]
fn nothing_is_written_in_plan_mode_until_the_plan_is_accepted() {
    for (columns, tier) in WIDTHS.into_iter().zip(TIERS.iter().cycle()) {
        let server = Server::replies([
            shell("touch by-shell ../outside/added"),
            patch("*** Add File: by-patch\n+x"),
            call("request_permission", json!({"access": "write", "target": "asked", "cmd": "touch asked"})),
            say("First plan."),
            say("Second plan."),
            shell("touch by-shell ../outside/added"),
            say("Carried out."),
        ]);
        let world = served_world(&server, "");
        let made =
            || ["by-shell", "../outside/added", "by-patch"].map(|name| world.workspace.join(name).exists());
        let flags = ["--tier", tier, "--add-dir", "../outside"];
        let mut terminal = Terminal::start(&world, &flags, columns, "");
        terminal.done("").send("/plan add a file").answer("Accept this plan?", "n").done("plan mode · ");
        assert_eq!(made(), [false; 3]);
        has(&server.last().last_output(), "above the ceiling");
        has(&server.last().messages("developer").concat(), "Plan mode is on");
        terminal.send("/add-dir .").done("cannot be made writable").quit();

        // Leaving is no way round the question.
        let mut terminal =
            Terminal::start(&world, &[&["resume", "--last"][..], &flags].concat(), columns, "");
        terminal.done("plan mode · ").send("shorter").answer("Accept this plan?", "y").done("Carried out.");
        assert_eq!(made(), [true, true, false]);
        assert!(!terminal.shows("plan mode · "));
        terminal
            .send("/plan")
            .done("plan mode · ")
            .send("/plan")
            .wait("it is off", |it| !it.shows("plan mode · "));
    }
}

#[test]
fn a_review_has_a_thread_of_its_own_changes_nothing_and_reaches_the_model() {
    for columns in WIDTHS {
        let server = Server::replies([
            say("Noted."),
            shell("git diff HEAD; echo fixed > a.txt"),
            say("P1 a.txt:1 is wrong."),
            shell("echo fixed > a.txt"),
            say("Fixed."),
        ]);
        let world = served_world(&server, "");
        world.write("a.txt", "old\n").commit_all();
        let mut terminal = Terminal::start(&world, &["my secret plan"], columns, "");
        terminal.done("Noted.").send("/review").done("nothing to review");
        terminal.send("/review nowhere").done("no branch or commit `nowhere`");
        world.write("a.txt", "new\n");
        terminal.send("/review").done("sees this review").holds(&["│ +new", "P1 a.txt:1 is wrong."]);
        lacks(server.last().text(), "my secret plan");
        assert_eq!(world.read("a.txt"), "new\n");
        terminal.send("fix it").done("Fixed.").quit();
        has(server.last().messages("user").last().unwrap(), "P1 a.txt:1 is wrong.");
        assert_eq!(world.read("a.txt"), "fixed\n");
    }
}

#[test]
fn ambit_review_takes_uncommitted_work_a_base_or_a_commit() {
    let server = Server::start(|request| match request.outputs().len() {
        0 => shell("touch planted"),
        _ => say("No findings."),
    });
    let world = served_world(&server, "");
    world.write("a.txt", "old\n").commit_all();
    let base = world.git(&["rev-parse", "HEAD"]);
    world.run(&["review"]).fails(2, "nothing to review");
    world.run(&["review", "-C", "../outside"]).fails(2, "not in a git repository");
    world.run(&["review", "--base", "main"]).fails(2, "nothing has changed since `main`");
    world.run(&["review", "--base", "a; touch planted"]).fails(2, "there is no branch or commit");
    assert!(server.requests().is_empty());

    world.git(&["checkout", "-qb", "work"]);
    world.write("a.txt", "new\n").commit_all().write("b.txt", "");
    let asked = || server.last().messages("user").pop().unwrap();
    assert_eq!(world.run(&["review", "Mind the locks."]).success().stdout, "No findings.\n");
    has(&asked(), "Review the uncommitted changes. Mind the locks.");
    Terminal::start(&world, &["review", "--base", "main"], 80, "").exits(0).holds(&["No findings."]);
    has(&asked(), &format!("`git diff {}`", base.trim()));
    world.run(&["review", "--commit", "main"]).success();
    has(&asked(), &format!("`git show {}`", base.trim()));
    assert!(!world.workspace.join("planted").exists());
}
