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

#[test]
fn a_remedy_is_narrow_and_makes_the_job_pass() {
    each_tier(|mut case| {
        case.prepare("mkdir ~/logs ~/'my $data{1}' ~/code; echo x | tee ~/logs/a ~/'my $data{1}'/b > /dev/null; touch ~/code/mine.py");
        let code = case.home.join("code");
        case.set_env("PYTHONPATH", code);
        for (script, remedy) in [
            ("mktemp ~/logs/tmp.XXXXXX", r#"fs.write = ["~/logs"]"#),
            ("sh -c 'echo > ~/logs/new.log'", r#"fs.write = ["~/logs"]"#),
            ("sed -i s/x/y/ ~/logs/a", r#"fs.read = ["~/logs/a"]"#),
            ("touch .git/hooks/pre-push", r#"fs.deny_write = ["!$WORKSPACE/.git/hooks"]"#),
            ("mkdir -p ~/.tool/cache", r#"fs.write = ["~/.tool"]"#),
            ("cat ~/'my $data{1}'/b", r#"fs.read = ["~/my *data*1*/b"]"#),
            ("python3 -Bc 'import mine'", r#"fs.read = ["~/code"]"#),
        ] {
            let mut lines = String::new();
            // A job may be refused a read, and only then a write.
            for attempt in 0.. {
                case.policy(&lines);
                let outcome = case.confined(script);
                if outcome.code == Some(0) && attempt > 0 {
                    break;
                }
                let given = outcome.stderr.lines().find_map(|line| line.split_once("To allow it, add: "));
                let given = given.unwrap_or_else(|| panic!("{script}: {outcome:?}")).1;
                assert!(attempt < 2 && (attempt > 0 || given == remedy), "{script}: {outcome:?}");
                lines += &format!("{given}\n");
            }
        }
    });
}

#[test]
fn no_remedy_grants_a_whole_disk_or_a_name_that_is_used_once() {
    each_tier(|case| {
        for script in ["ls /", "ls ~", "ls /var", "ls .."] {
            let said = case.confined(script).stderr;
            assert!(said.contains("would open all that is in it") && !said.contains("add:"), "{said}");
        }
        let said = case.confined("touch /var/tmp/a.WyTigj").exits(1).stderr;
        assert!(said.contains("use $TMPDIR") && !said.contains("add:"), "{said}");
        let job = "sh -c 'mkdir ~/.tool-$$-4f9a21c0'";
        let said = case.confined(job).exits(1).stderr;
        assert!(said.contains("HOME=$TMPDIR COMMAND") && !said.contains("add:"), "{said}");
        case.works(&format!("HOME=$TMPDIR {job}"));
    });
}

#[test]
fn a_shared_folder_that_is_missing_has_a_remedy_too() {
    each_tier(|case| {
        let job = "mkdir -p ~/.config/tool";
        case.prepare("rm -rf ~/.config");
        let said = case.confined(job).exits(1).stderr;
        let example = said.split_once("as in ").unwrap_or_else(|| panic!("{said}")).1;
        case.policy(&example.trim().trim_end_matches('.').replace("NAME", "tool"));
        case.works(job);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_refused_socket_is_explained_although_the_error_does_not_name_it() {
    each_tier(|case| {
        let path = case.outside.join("host.sock");
        let _server = std::os::unix::net::UnixListener::bind(&path).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let python =
            |code: &str| format!("python3 -c 'import os, socket; s = socket.socket(socket.AF_UNIX); {code}'");
        let connect = python(&format!("s.connect({path:?})"));
        let said = case.confined(&connect).exits(1).stderr;
        let remedy = said.split_once("To allow it, add: ").unwrap_or_else(|| panic!("{said}")).1;

        let serve =
            |place: &str| python(&format!("p = {place}; s.bind(p); s.listen(); socket.socket(1).connect(p)"));
        assert_eq!(case.confined(&serve(r#"os.environ["TMPDIR"] + "/own""#)).success().stderr, "");
        if case.setup.tier == "landlock" {
            for script in [&serve(r#""/tmp/own-%d" % os.getpid()"#), "ls /tmp/none*"] {
                let said = case.confined(script).stderr;
                assert!(said.contains("$TMPDIR") && !said.contains("add:"), "{said}");
            }
        }
        case.policy(remedy);
        case.works(&connect);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_refused_system_call_is_explained() {
    let outside = std::process::id();
    let attach = format!(
        "import ctypes, os, sys; c = ctypes.CDLL(None, use_errno=True)
if c.ptrace(0x4206, {outside}, 0, 0): sys.exit(\"ptrace: \" + os.strerror(ctypes.get_errno()))"
    );
    each_tier(|case| {
        for (script, why) in [
            ("unshare -Ur true", "refuses new namespaces"),
            (
                "python3 -c 'import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)'",
                "refuses this kind of socket",
            ),
            (&format!("python3 -c '{attach}'"), "trace only the processes of its own call"),
        ] {
            let said = case.confined(script).exits(1).stderr;
            assert!(said.matches("ambit: ").count() == 1 && said.contains(why), "{said}");
        }
    });
}
