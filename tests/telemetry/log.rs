//! The diagnostic log.

use ambit_testkit::{Server, World, say, shell};

#[cfg(target_os = "linux")]
#[test]
fn the_log_has_the_monitors_lines_and_no_secret() {
    const VALUE: &str = "k7Qz91xWv3mB";
    let mut world = World::new(env!("CARGO_BIN_EXE_ambit"));
    world.write(".env", format!("KEY={VALUE}\n"));
    let (log, late) = (world.outside.join("log"), world.workspace.join(format!("{VALUE}\u{1b}[2J.env")));
    // The monitor logs the path of each file that it masks, and this one has the secret in its name.
    let server = Server::start(move |request| match request.step {
        0 => {
            std::fs::write(&late, "A=b").unwrap();
            shell("sleep 0.2")
        }
        _ => say("done"),
    });
    world.set_env("AMBIT_LOG_FILE", &log).serve(&server, "");
    world.set_env("AMBIT_LOG", "debug").run(&["exec", "go"]).success();
    let text = world.read(&log);
    assert!(
        text.lines().any(|line| line.contains("monitor") && line.contains("[redacted secret]")),
        "{text}"
    );
    assert!(!text.contains(VALUE) && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn the_log_of_ambit_run_names_a_refusal_without_the_secret_in_it() {
    let mut world = World::new(env!("CARGO_BIN_EXE_ambit"));
    let log = world.outside.join("log");
    world.set_env("AMBIT_LOG", "debug").set_env("AMBIT_LOG_FILE", &log).write(".env", "KEY=k7Qz91xWv3mB\n");
    world.run(&["run", "--", "sh", "-c", "touch ~/k7Qz91xWv3mB"]).exits(1);
    let text = world.read(&log);
    assert!(text.contains("refuses to write") && !text.contains("k7Qz91xWv3mB"), "{text}");
}

#[test]
fn the_log_is_off_unless_it_is_asked_for_and_a_wrong_filter_is_an_error() {
    let mut world = World::new(env!("CARGO_BIN_EXE_ambit"));
    assert_eq!(world.run(&["run", "--", "true"]).success().stderr, "");
    let said = world.set_env("AMBIT_LOG", "debgu").run(&["run", "--", "true"]).exits(2).stderr;
    assert!(said.contains("use a level such as `debug`"), "{said}");
}
