//! Hostile text, odd windows, and every way to end.

use ambit_testkit::{Server, patch, say, shell};
use nix::sys::signal::Signal;

use super::emulator::Terminal;
use super::held_command;
use crate::{AMBIT, served_world};

#[test]
fn escapes_in_text_output_and_file_names_never_reach_the_terminal() {
    let bad = "\x1b]0;title\x07\x1b[31;41m\u{9b}2J\u{202e}";
    let server = Server::replies([
        shell(r"printf 'out\033]52;c;aGk=\a\033[41mred\302\2332A\n'"),
        patch(&format!("*** Add File: name{bad}\n+line{bad}")),
        say(&format!("text{bad} `{bad}` &#27;[41m [link](<{bad}>)\n\n```\n{bad}\n```\nEnd.")),
    ]);
    let world = served_world(&server, "");
    let mut terminal = Terminal::open(&world, &["go"]);
    terminal.done("End.").holds(&["│ outred\\u{9b}2A", "Added name\\u{1b}]0;", "• text\\u{1b}]0;"]);
    terminal
        .press("@name")
        .until("▸ @name\\u{1b}")
        .press("\t")
        .paste(bad)
        .press("\x15")
        .send("/diff")
        .done("+line")
        .quit();
    for sequence in ["\x1b]", "\x07", "\x1b[31;41m", "\x1b[41m", "\u{9b}", "\u{202e}"] {
        assert!(!terminal.wrote(sequence), "{sequence:?}");
    }
}

#[test]
fn wide_characters_wrap_in_40_columns_and_follow_a_resize() {
    let wide = "日本語のテキスト".repeat(4);
    let server = Server::start({
        let wide = wide.clone();
        move |request| say(&format!("{wide}{}", request.step))
    });
    let world = served_world(&server, "");
    let mut terminal = Terminal::start(&world, &[], 40, "");
    terminal.done("").press("日本語").until("› 日本語");
    terminal.wait("the cursor is after them", |terminal| terminal.emulator.screen().cursor_position().1 == 8);
    terminal.send("").done("ト0");
    let first_row: String = wide.chars().take(19).collect();
    terminal.holds(&[&format!("• {first_row}\n"), "gpt-5.5 · policy workspace", "context "]);
    terminal.press(&"word ".repeat(12)).until("word \n  word").resize(100).until(&"word ".repeat(11));
    terminal.send("").done("ト1").holds(&["› 日本語", "› word", &format!("• {wide}1"), "context "]).quit();
}

#[test]
fn a_megabyte_paste_is_one_label_and_arrives_whole() {
    let server = Server::replies([say("Got it.")]);
    let world = served_world(&server, "");
    world.serve(&server, "model_context_window = 1000000");
    let paste = "/quit and more\n".repeat(70_000) + "end";
    let mut terminal = Terminal::open(&world, &[]);
    terminal.paste(&paste).until("› [Paste 1: 70,001 lines]").send("").done("Got it.");
    assert!(server.last().messages("user").pop().unwrap() == paste);
    // Four of them are more than the window holds, and come back to the prompt.
    (0..4).for_each(|_| _ = terminal.paste(&paste));
    terminal.send("").done("✗").until("› [Paste 2: 70,001 lines][Paste 3");
    assert!(terminal.bytes.len() < 100_000);
}

#[test]
fn no_color_means_no_styles() {
    let server = Server::replies([shell("false"), say("Use `ls`, **now**.")]);
    let mut world = served_world(&server, "");
    let has_style = |terminal: &Terminal| terminal.wrote("\x1b[0m");
    assert!(has_style(Terminal::open(&world, &[]).quit()));
    world.set_env("NO_COLOR", "1");
    assert!(!has_style(Terminal::open(&world, &["go"]).done("Use `ls`, now.").quit()));
}

#[test]
fn a_signal_stops_the_turn_and_restores_the_terminal() {
    let server = Server::start(|_| held_command());
    let world = served_world(&server, "");
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT] {
        let mut terminal = Terminal::open(&world, &["go"]);
        assert!(!terminal.until("│ begun").is_as_found());
        terminal.signal(signal).exits(128 + signal as i32);
        assert!(world.run(&["log", "show", "--last"]).success().stdout.contains("ended: interrupted"));
    }
    Terminal::open(&world, &["go"]).until("│ begun").hang_up().exits(129);
}

#[test]
fn an_error_at_the_start_restores_the_terminal() {
    let world = served_world(&Server::replies([say("")]), "");
    Terminal::start(&world, &["--policy", "nowhere"], 100, "").exits(2).until("error");
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_takes_it_back() {
    let server = Server::replies([say("Back.")]);
    let world = served_world(&server, "");
    let script = format!("'{AMBIT}'; stty -a | grep -o ' icanon'; fg");
    let mut terminal =
        Terminal::of(world.command("setsid").args(["--ctty", "bash", "-mc", &script]), 100, "");
    terminal.done("").press("kept\x1a").until(" icanon").until("› kept").send("").done("Back.").quit();
}
