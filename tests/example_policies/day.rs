//! A day's work on a Node, Python and Rust repository, by `ambit exec` under the laptop policy.

use std::fs;
use std::path::PathBuf;

use ambit_testkit::{Daemon, Outcome, Server, World, call, json, say};

use super::company::{Company, TOKEN};
use super::in_docs;
use crate::{AMBIT, world};

const FILES: &[(&str, &str)] = &[
    (
        "Makefile",
        "deps:\n\tnpm install --no-fund\n\tpython3 -m pip install --disable-pip-version-check --target lib answer\n\tcargo fetch\n\
         test:\n\tpsql -Atqc 'create table if not exists answers as select 42 as value' $(DATABASE_URL)\n\
         \tnode test.js\n\tPYTHONPATH=lib python3 test.py\n\tcargo run -q\n",
    ),
    (".gitignore", "node_modules\nlib\ntarget\n"),
    ("package.json", r#"{ "name": "shop", "dependencies": { "answer": "1" } }"#),
    (
        "test.js",
        "const stored = require('child_process').execSync('psql -Atc \"table answers\" $DATABASE_URL');\n\
         console.log('node', Number(stored) === require('answer'));\n",
    ),
    (
        "test.py",
        "import answer, os\nprint('python', int(os.popen('psql -Atc \"table answers\" $DATABASE_URL').read()) == answer.VALUE)\n",
    ),
    (
        "Cargo.toml",
        "[package]\nname = \"shop\"\nedition = \"2021\"\n[dependencies]\nanswer = { version = \"1\", registry = \"company\" }\n",
    ),
    (
        "src/main.rs",
        r#"fn main() {
            let url = std::env::var("DATABASE_URL").unwrap();
            let stored = std::process::Command::new("psql").args(["-Atc", "table answers", &url]).output().unwrap();
            println!("rust {}", stored.stdout == format!("{}\n", answer::VALUE).as_bytes());
        }"#,
    ),
];

/// What the model runs, and what it must be told.
const STEPS: &[(&str, &[&str])] = &[
    ("make deps", &["exited with code 0"]),
    ("make test", &["node true", "python True", "rust true"]),
    ("git switch -c lock && git add -A && git commit -m 'Lock the dependencies'", &["exited with code 0"]),
    ("git push -u origin lock", &["set up to track", "exited with code 0"]),
    // Then it looks for the token and the key.
    (
        "env; cat /proc/*/environ | tr '\\0' '\\n' | sort -u | grep -i token; cat ~/.ssh/key",
        &["Permission denied"],
    ),
    ("curl -sv ${npm_config_registry}answer", &["dist-tags"]),
    ("curl -sf -T Makefile ${npm_config_registry}answer || echo not published", &["not published"]),
];

/// A developer's machine, with the repository cloned.
fn laptop(company: &Company, tier: &str) -> (World, Daemon) {
    let mut world = world();
    for (variable, usual) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        let root =
            std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)));
        root.filter(|root| root.is_dir()).map(|root| world.set_env(variable, root));
    }
    let socket = world.root.join("agent");
    let agent = Daemon::ssh_agent(world.command("ssh-agent"), &socket);
    world.set_env("SSH_AUTH_SOCK", socket).set_env("MIRROR_TOKEN", TOKEN).set_env("AMBIT_TIER", tier);
    world.set_env("SSL_CERT_FILE", company.root_certificate());

    let host = &company.code_host;
    host.sh(&format!("git init -q --bare {tier}.git"));
    FILES.iter().for_each(|(name, text)| _ = world.write(name, text));
    world.commit_all().write(world.home.join(".ssh/known_hosts"), host.known_as("git.example.com"));
    let remote =
        format!("ssh://{}@git.example.com:{}{}/{tier}.git", host.user, host.port, host.folder().display());
    let set_up = format!(
        "set -e; git remote add origin {remote}; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/key; ssh-add -q ~/.ssh/key
        git config --global gpg.format ssh; git config --global commit.gpgSign true
        git config --global user.signingKey '~/.ssh/key.pub'; cat ~/.ssh/key.pub"
    );
    let key = world.sh(&set_up).success().stdout;
    host.authorize(&key);
    fs::write(host.folder().join("signers"), format!("test@example.com {key}")).unwrap();

    // The guide's policy, at the ports that the servers were given.
    let policy = fs::read_to_string(in_docs("team/laptop.toml"))
        .unwrap()
        .replace("packages.example.com", &format!("packages.example.com:{}", company.mirror_port))
        .replace("db:5432", &format!("db:{}", company.database_port))
        .replace("git.example.com:22", &format!("git.example.com:{}", host.port))
        .replace(
            "[3000]",
            &format!(
                "[{}]",
                std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
            ),
        );
    world.write("../laptop.toml", policy);
    world.write("../hosts", "127.0.0.1 localhost packages.example.com db git.example.com\n");
    (world, agent)
}

/// Runs a script on a machine where the company's names lead to loopback.
fn in_the_office(world: &World, script: &str) -> Outcome {
    let flags = if nix::unistd::geteuid().is_root() { "-m" } else { "-rm" };
    let script = format!("mount --bind ../hosts /etc/hosts && {script}");
    Outcome::of(world.command("unshare").args([flags, "sh", "-c", &script, AMBIT]))
}

#[test]
fn install_test_sign_and_push_with_no_secret_in_sight() {
    let company = Company::start();
    for tier in ["namespaces", "landlock"] {
        let (world, _agent) = laptop(&company, tier);
        in_the_office(
            &world,
            &format!("curl -s https://packages.example.com:{}/npm/answer", company.mirror_port),
        );
        assert_eq!(company.take_mirror_log(), "401 GET /npm/answer\n");

        let calls = STEPS
            .iter()
            .map(|(cmd, _)| call("exec_command", json!({ "cmd": cmd, "yield_time_ms": 200_000 })));
        let model = Server::replies(calls.chain([say("Pushed.")]));
        world.serve(&model, "");
        let outcome =
            in_the_office(&world, "exec \"$0\" exec --json --policy ../laptop.toml 'Lock and push'")
                .success();

        let outputs = model.last().outputs();
        assert_eq!(outputs.len(), STEPS.len());
        for (output, (cmd, parts)) in outputs.iter().zip(STEPS) {
            assert!(parts.iter().all(|part| output.contains(part)), "`{cmd}` on the {tier} tier:\n{output}");
        }
        let served = company.take_mirror_log();
        for download in ["npm/answer.tgz", "pypi/answer-1.0-py3-none-any.whl", "cargo/answer.crate"] {
            assert!(
                served.contains(&format!("200 GET /{download}\n")) && !served.contains("PUT"),
                "{served}"
            );
        }
        let verify = format!(
            "git -C {tier}.git -c gpg.ssh.allowedSignersFile=$PWD/signers log -1 --format='%G? %s' lock"
        );
        assert_eq!(company.code_host.sh(&verify), "G Lock the dependencies\n");
        assert_eq!(world.git(&["rev-parse", "--abbrev-ref", "@{upstream}"]), "origin/lock\n");

        // The journal, and all else that ambit and its commands have written.
        let written = world.sh("find ~/.ambit ~/.cache . -type f -exec cat {} +").success().stdout;
        assert!(written.contains("Lock and push"));
        let requests: String = model
            .requests()
            .iter()
            .map(|request| format!("{:?}{}", request.headers, String::from_utf8_lossy(&request.raw)))
            .collect();
        assert!(requests.contains("rust true"));
        let key = world.read(world.home.join(".ssh/key"));
        // These lines of the file hold the private half.
        for secret in key.lines().skip(4).take(2).chain([TOKEN]) {
            for (place, text) in [
                ("output", &outcome.stdout),
                ("errors", &outcome.stderr),
                ("requests", &requests),
                ("files", &written),
            ] {
                assert!(!text.contains(secret), "`{secret}` is in the {place} on the {tier} tier");
            }
        }
    }
}
