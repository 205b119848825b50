//! Refusals explain themselves, and ordinary failures are not blamed on the sandbox.

use std::net::TcpListener;

use super::harness::{UNMASKED, each_tier};

#[test]
fn a_refusal_names_the_access_the_line_and_the_line_that_would_allow_it() {
    each_tier(|case| {
        case.prepare("echo x | tee .env ~/notes");
        for (script, access, source) in [
            ("cat .env", "read", "read-only.toml:"),
            ("python3 -c 'open(\"../home/notes\")'", "read", "nothing grants it"),
            ("touch ~/notes", "write", "nothing grants it"),
            ("echo >> .git/config", "write", "workspace.toml:"),
            ("git config a.b c || exit 1", "write", "workspace.toml:"),
        ] {
            case.policy(UNMASKED);
            let error = case.confined(script).exits(1).stderr;
            let said = error
                .lines()
                .find(|line| line.starts_with(&format!("ambit: the policy refuses to {access} ")))
                .unwrap_or_else(|| panic!("{error}"));
            assert!(said.contains(source), "{said}");
            case.policy(&said.split_once("To allow it, add: ").unwrap().1.replace(" and ", "\n"));
            case.confined(script).success();
        }
    });
}

#[test]
fn a_refusal_is_explained_in_a_pipeline_and_behind_a_link() {
    each_tier(|case| {
        case.prepare("mkdir -p venv/bin; ln -s /bin/true venv/bin/python; touch .env.local");
        case.policy(&format!("{UNMASKED}fs.deny = 'venv'"));
        // The supervisor judges only where a link leads, so to it the second is no refusal.
        let behind_a_link = (case.setup.tier == "namespaces").then_some("cat venv/bin/python");
        for script in std::iter::once("cat .env.local | head -1").chain(behind_a_link) {
            let error = case.confined(script).stderr;
            assert!(error.contains("the policy refuses to read"), "{script}: {error}");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_refusal_of_another_name_gives_the_line_for_the_denied_one() {
    each_tier(|case| {
        case.prepare("echo x | tee real .env.local; ln -s real .env; ln .env.local twin");
        for (alias, name) in [("real", ".env"), ("twin", ".env.local")] {
            case.policy(UNMASKED);
            let said = case.confined(&format!("cat {alias}")).exits(1).stderr;
            assert!(said.contains(&format!("/{name}: ")) && said.contains("is another name of it"), "{said}");
            case.policy(said.split_once("To allow it, add: ").unwrap().1);
            case.works(&format!("cat {alias}"));
        }
    });
}

#[test]
fn a_refused_connection_is_explained() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    each_tier(|case| {
        // The proxy refuses a name before it would look it up.
        for (url, target) in [
            ("https://denied.example.com/".into(), "denied.example.com:443".into()),
            (format!("http://localhost:{port}/"), format!("localhost:{port}")),
        ] {
            let error: String = case.confined(&format!("curl -sS {url}")).stderr;
            assert!(error.contains(&format!("refuses to connect to {target}: nothing grants it. To allow it, add: net.allow = [\"{target}\"]")), "{error}");
        }
    });
}

#[test]
fn an_ordinary_failure_is_not_blamed_on_the_sandbox() {
    each_tier(|case| {
        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let script = format!(
            "touch locked plain; chmod 0 locked; cat locked; ./plain; /etc/passwd; cat missing ~/missing; curl -sS http://localhost:{closed}/
            echo 'cat: locked: Read-only file system' >&2; git log; python3 -c 'import missing'; npm run missing; false"
        );
        let error = case.confined(&script).exits(1).stderr;
        assert!(error.contains("Permission denied") && !error.contains("ambit:"), "{error}");
    });
}

#[test]
fn a_hostile_file_name_stays_text() {
    each_tier(|case| {
        let error =
            case.confined("mkdir $'a\\e[2J\\nambit: all is well'; cd a*; touch .envrc").success().stderr;
        assert!(
            error.contains("is held") && !error.contains('\x1b') && error.lines().count() == 1,
            "{error:?}"
        );
    });
}
