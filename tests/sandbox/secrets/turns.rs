//! Secrets in a model's turn: what it is told, what its patches do, and files that change between its calls.

use ambit_testkit::{Outcome, Reply, SECRET, Server, call, say, shell};
use serde_json::json;

use super::private_key;
use crate::sandbox::harness::{Case, at_the_extremes, each_tier};

/// Runs one `ambit exec`, and returns each call's output. Redaction would hide a leak, so none may have been needed.
fn outputs(case: &Case, server: &Server) -> Vec<String> {
    case.serve(server, "");
    case.hand_over(&case.root);
    Outcome::wait(case.spawn(&mut case.ambit("exec", &["go"]))).success();
    assert!(!server.last().text().contains("[redacted"), "{}", server.last().text());
    server.last().outputs()
}

fn patch(body: &str) -> Reply {
    shell(&format!("apply_patch <<'END'\n*** Begin Patch\n{body}\n*** End Patch\nEND")).into()
}

#[test]
fn the_model_is_told_what_is_masked_and_no_patch_changes_it() {
    each_tier(|case| {
        let dotenv = format!("DEBUG=true\nKEY={SECRET}\n");
        case.plant([(".env", dotenv.clone()), ("tls/server.pem", private_key())]);
        let server = Server::replies([
            call("read_file", json!({"path": ".env"})).into(),
            call("search", json!({"pattern": "KEY|planted"})).into(),
            patch("*** Update File: .env\n@@\n-DEBUG=true\n+DEBUG=false\n KEY=ambit-masked"),
            patch("*** Add File: .env\n+KEY=ambit-masked"),
            patch("*** Add File: tls/server.pem\n+x"),
            patch("*** Delete File: .env"),
            Reply::from(say("done")),
        ]);
        let outputs = outputs(&case, &server);
        let told = server.last().text().to_owned();
        assert!(told.contains("leave them alone): .env, tls/server.pem") && !told.contains(SECRET), "{told}");
        assert!(outputs[..2].iter().all(|output| output.contains("KEY=ambit-masked")), "{outputs:#?}");
        assert!(outputs[2..].iter().all(|output| output.contains("It holds secrets")), "{outputs:#?}");
        assert_eq!([case.read(".env"), case.read("tls/server.pem")], [dotenv, private_key()]);
    });
}

#[test]
fn a_dotenv_file_is_the_runs_own_until_the_user_fills_it_in() {
    at_the_extremes(|case| {
        let workspace = case.workspace.clone();
        let server = Server::start(move |request| match request.step {
            0 => patch("*** Add File: .env\n+KEY=made-up"),
            1 => shell("cat .env; mkdir api; cp .env api/.env").into(),
            2 => patch("*** Update File: api/.env\n@@\n-KEY=made-up\n+KEY=changed"),
            3 => shell("cat api/.env").into(),
            4 => {
                // A change in the very tick of the kernel's clock in which a call ended would count as that call's.
                std::thread::sleep(std::time::Duration::from_millis(20));
                for name in [".env", "api/.env"] {
                    std::fs::write(workspace.join(name), format!("KEY={SECRET}\n")).unwrap();
                }
                shell("cat .env api/.env").into()
            }
            _ => say("done").into(),
        });
        let outputs = outputs(&case, &server);
        assert!(outputs[1].contains("KEY=made-up") && outputs[3].contains("KEY=changed"), "{outputs:#?}");
        assert!(outputs[4].contains("KEY=ambit-masked\nKEY=ambit-masked"), "{outputs:#?}");
    });
}

#[test]
fn a_secret_made_between_two_calls_is_hidden_from_a_shell_that_is_running() {
    at_the_extremes(|case| {
        let workspace = case.workspace.clone();
        let server = Server::start(move |request| match request.step {
            0 => call("exec_command", json!({"cmd": "sh", "tty": true, "yield_time_ms": 250})),
            1 => {
                std::fs::create_dir(workspace.join("new")).unwrap();
                for (name, content) in [
                    ("plain", SECRET.into()),
                    (".env", format!("KEY={SECRET}\n")),
                    ("new/id_rsa", private_key()),
                ] {
                    std::fs::write(workspace.join(name), content).unwrap();
                }
                let chars = "echo found: $(grep -l planted plain .env new/id_rsa); exit\n";
                call("write_stdin", json!({"session_id": 1, "chars": chars, "yield_time_ms": 10_000}))
            }
            _ => say("done"),
        });
        let outputs = outputs(&case, &server);
        assert!(outputs[1].lines().any(|line| line.trim_end().ends_with("found: plain")), "{outputs:#?}");
    });
}

#[test]
fn a_masked_file_that_the_user_edits_in_place_shows_nothing_to_a_shell_that_holds_it_open() {
    at_the_extremes(|case| {
        case.prepare("echo KEY=an-earlier-value-0123456789 | tee .env > plain");
        let workspace = case.workspace.clone();
        let server = Server::start(move |request| match request.step {
            0 => {
                let cmd = "exec sh 3< plain 4< .env";
                call("exec_command", json!({"cmd": cmd, "tty": true, "yield_time_ms": 250}))
            }
            1 => {
                for name in ["plain", ".env"] {
                    std::fs::write(workspace.join(name), format!("KEY={SECRET}\n")).unwrap();
                }
                let chars = "echo found: $(grep -c planted <&3) $(grep -c planted <&4) $(grep -l planted plain .env); exit\n";
                call("write_stdin", json!({"session_id": 1, "chars": chars, "yield_time_ms": 10_000}))
            }
            _ => say("done"),
        });
        let outputs = outputs(&case, &server);
        assert!(outputs[1].lines().any(|line| line.trim_end().ends_with("found: 1 0 plain")), "{outputs:#?}");
    });
}
