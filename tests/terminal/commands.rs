//! The commands that start with `/`, and `ambit resume`.

use ambit_testkit::{KEY, Reply, Server, json, patch, say, shell};

use super::emulator::{ESC, Terminal};
use super::{WIDTHS, providers_at};
use crate::served_world;

#[test]
fn undo_shows_its_plan_restores_the_files_and_can_be_undone() {
    let server = Server::replies([
        patch("*** Update File: a.txt\n-old\n+new"),
        shell("echo x > b.txt"),
        say("Changed."),
        say("Noted."),
    ]);
    let world = served_world(&server, "");
    world.write("a.txt", "old\n");
    let state = || (world.read("a.txt"), world.workspace.join("b.txt").exists());
    let mut terminal = Terminal::open(&world, &["change"]);
    terminal.done("Changed.").send("/diff").done("+x").holds(&["-old\n  +new"]);
    terminal.send("/undo").answer("Undo these changes?", "n").done("Nothing was changed.");
    assert_eq!(state(), ("new\n".into(), true));
    terminal
        .send("/undo")
        .answer("Undo these changes?", "y")
        .wait("it is undone", |_| state() == ("old\n".into(), false));
    terminal
        .send("/redo")
        .answer("back?", "y")
        .wait("it is redone", |_| state() == ("new\n".into(), true))
        .done("");

    world.write("a.txt", "mine\n");
    terminal.send("/undo").answer("Overwrite my later edits", "1").wait("it is undone", |_| !state().1);
    assert_eq!(world.read("a.txt"), "mine\n");
    terminal.send("and now?").done("Noted.").quit();
    assert!(server.last().messages("developer").last().unwrap().contains("b.txt"));
}

#[test]
fn resume_offers_the_threads_and_shows_the_one_that_is_picked() {
    let server = Server::replies([
        shell("echo from-$((1+1))"),
        say("Apples."),
        say("Pears."),
        say("More."),
        say("Last."),
    ]);
    let world = served_world(&server, "");
    assert!(world.run(&["resume"]).exits(2).stderr.contains("there is no earlier thread"));
    world.run(&["exec", "about apples"]).success();
    world.run(&["exec", "about pears"]).success();

    let mut terminal = Terminal::start(&world, &["resume"], 100, "");
    terminal.until("1 of 2").holds(&["about pears", "about apples"]).press("appl").until("1 of 1").send("");
    terminal.done("Apples.").holds(&["› about apples", "$ echo from-", "│ from-2", "• Apples."]);
    terminal.send("more").done("More.");
    assert_eq!(server.last().messages("assistant"), ["Apples."]);
    terminal.send("/resume").until("1 of 1").press(ESC).done("More.").quit();

    Terminal::open(&world, &["resume", "--last", "last"]).done("Last.").quit();
    assert_eq!(server.last().messages("assistant"), ["Apples.", "More."]);
}

#[test]
fn the_model_and_the_policy_change_and_the_thread_stays() {
    let server = Server::any_route(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(json!({"data": [{"id": "gpt-5.5"}, {"id": "gpt-5.4"}]})),
        "/v1/responses" if request.outputs().is_empty() && request.text().contains("write it") => {
            shell("touch made").into()
        }
        "/v1/responses" => say(&format!("I am {}.", request.body()["model"].as_str().unwrap())).into(),
        _ => Reply::error(404, "not_found", "no such route"),
    });
    let world = served_world(&server, "");
    world.serve(&server, &format!("approval_policy = 'never'\n{}", providers_at(&server).join("\n")));
    let mut terminal = Terminal::open(&world, &["hello"]);
    terminal.done("I am gpt-5.5.").send("/model").until("Which model?").send("5.4");
    terminal.until("How much reasoning?").send("").done("gpt-5.4 · policy");
    terminal.send("/policy").done("network  nothing").send("/policy nowhere").done("✗");
    terminal
        .send("/policy read-only")
        .done("· policy read-only")
        .send("write it")
        .done("I am gpt-5.4.")
        .quit();
    assert!(!world.workspace.join("made").exists());
    assert_eq!(server.last().messages("assistant"), ["I am gpt-5.5."]);
}

#[test]
fn the_reasoning_effort_is_picked_or_named_and_reaches_the_request() {
    for columns in WIDTHS {
        let server = Server::any_route(|request| match request.path.as_str() {
            "/v1/models" => Reply::json(json!({"data": [{"id": "gpt-5.5"}]})),
            "/v1/responses" => say(&format!("Effort {}.", request.body()["reasoning"]["effort"])).into(),
            _ => Reply::error(404, "not_found", "no such route"),
        });
        let world = served_world(&server, &providers_at(&server).join("\n"));
        let mut terminal = Terminal::start(&world, &[], columns, "");
        terminal
            .done("")
            .send("/model")
            .until("Which model?")
            .send("")
            .until("How much reasoning?")
            .send("quick");
        terminal.done("gpt-5.5 low · policy").send("one").done("Effort \"low\".");
        terminal
            .send("/model high")
            .done("gpt-5.5 high ·")
            .send("/model gpt-5.5 hihg")
            .done("the efforts are");
        terminal.send("/policy read-only").done("· policy read-only").send("two").done("Effort \"high\".");
        terminal.send("/model gpt-4.1 low").done("takes no reasoning effort").quit();
    }
}

#[test]
fn help_context_compact_mcp_and_new() {
    let server = Server::start(|request| {
        say(&format!(
            "Reply {}. {}",
            request.step + 1,
            "word ".repeat(if request.step == 0 { 400 } else { 1 })
        ))
    });
    let world = served_world(&server, "");
    world.serve(&server, "mcp_servers.broken.command = 'false'");
    let mut terminal = Terminal::open(&world, &["first"]);
    terminal.done("Reply 1.").send("/he").done("Write the message in $EDITOR");
    terminal.send("/nwe").until("There is no /nwe").press("\x15").send("/context").done("your messages");
    terminal.send("/mcp").done("broken failed").send("/compact").done("Compacted with a summary");
    terminal.send("/new").done("new thread").send("second").done("› second").quit();
    assert!(!server.last().text().contains("Reply 1."));
    assert!(world.run(&["log"]).success().stdout.lines().count() == 2);
}

#[test]
fn an_earlier_models_key_stays_hidden_under_another_policy() {
    let server = Server::any_route(|request| match request.path.as_str() {
        "/other/v1/models" => Reply::json(json!({"data": [{"id": "gpt-5.4"}]})),
        "/other/v1/responses" => say("Heard.").into(),
        _ => Reply::error(404, "not_found", "no such route"),
    });
    let (world, other) = (
        served_world(&server, ""),
        format!("model_providers.other.base_url = '{}/other/v1'", server.origin()),
    );
    world.serve(&server, &format!("{other}\n{}", providers_at(&server).join("\n")));
    let mut terminal = Terminal::open(&world, &[]);
    terminal
        .send("/model")
        .until("Which model?")
        .send("")
        .until("How much reasoning?")
        .send("")
        .done("gpt-5.4 · policy");
    terminal.send("/policy read-only").done("· policy read-only");
    terminal.send(&format!("my key is {KEY}")).done("Heard.").quit();
    assert!(server.last().text().contains("my key is") && !server.last().text().contains(KEY));
}
