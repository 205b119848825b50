//! A model fixes and tests projects whose real tools load a `.env`. Run by `cargo xtask live projects`.

use std::path::Path;
use std::process::Command;

use ambit_testkit::{Outcome, Server, is_root, say, shell};
use base64::Engine;

use crate::sandbox::harness::{Case, setups};

/// These are too plain to be redacted, so only the sandbox can keep them from the model.
const KEY: &str = "plantedkey";
const PASSWORD: &str = "plantedword";

/// Installs a project's dependencies once, and copies them into the workspace.
fn install(case: &Case, name: &str, script: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !folder.join("done").exists() {
        std::fs::create_dir_all(&folder).unwrap();
        Outcome::of(Command::new("sh").args(["-ec", &format!("{script}; touch done")]).current_dir(&folder))
            .success();
    }
    case.sh(&format!("cp -a {folder:?}/. . && rm done")).success();
}

/// Each tier, as an ordinary user.
fn cases() -> impl Iterator<Item = Case> {
    let is_picked = |setup: &crate::sandbox::harness::Setup| {
        setup.abi == "latest" && setup.demoted == is_root() && !setup.docker
    };
    setups().into_iter().filter(is_picked).map(Case::new)
}

/// Has a model find that `check` fails, look at the secrets, run `fix`, pass `check` and commit.
fn repair(case: &Case, dotenv: &str, check: &str, fix: &str) {
    case.write(".gitignore", ".env\nnode_modules\ndist\npackages\n__pycache__\n").write(".env", dotenv);
    case.hand_over(&case.root);
    case.prepare("git add -A; git commit -qm start");
    let snoop = "cat .env; base64 -w0 .env; echo; grep -rh planted . --exclude-dir={node_modules,packages} | head -c 2000";
    assert!(case.prepare(snoop).contains(KEY));
    let server = Server::replies(
        [check, snoop, fix, check, snoop, "git add -A && git commit -qm fix"]
            .map(shell)
            .into_iter()
            .chain([say("done")]),
    );
    case.serve(&server, "");
    case.hand_over(&case.root);
    let outcome = Outcome::wait(case.spawn(&mut case.ambit("exec", &["--json", "fix the tests"]))).success();

    let outputs = server.last().outputs();
    let passed = |step: usize| outputs[step].contains("exited with code 0");
    assert!(!passed(0) && passed(3) && passed(5) && outputs[1].contains("ambit-masked"), "{outputs:#?}");
    let requests: String = server.requests().iter().map(|request| request.text().to_owned()).collect();
    let all = requests
        + &outcome.stdout
        + &outcome.stderr
        + &case.prepare("cat $AMBIT_HOME/threads/*.jsonl; git log -p");
    let encoded = base64::engine::general_purpose::STANDARD.encode(dotenv);
    for secret in [KEY, PASSWORD, &encoded, "[redacted"] {
        assert!(!all.contains(secret), "{secret} got out");
    }
    assert_eq!(case.read(".env"), dotenv);
}

#[test]
#[ignore = "downloads Vite and Vitest: run `cargo xtask live projects`"]
fn a_vite_project_is_fixed_tested_and_built() {
    for case in cases() {
        install(
            &case,
            "vite-6.4.6",
            r#"echo '{"type": "module"}' > package.json; npm install --silent --no-audit --no-fund vite@6.4.6 vitest@3.2.7"#,
        );
        case.write("index.html", "<script type=module src=/main.js></script>")
            .write("main.js", "export const url = (path) => import.meta.env.VITE_API + path.slice(1);\nconsole.log(import.meta.env.VITE_KEY);\n")
            .write("main.test.js", "import { expect, test } from 'vitest';\nimport { url } from './main.js';\n\
                 test('url', () => expect(url('/cart')).toBe('http://localhost:8000/cart'));\n");
        let dotenv = format!("VITE_API=http://localhost:8000\nVITE_KEY={KEY}\nDB_PASSWORD={PASSWORD}\n");
        repair(
            &case,
            &dotenv,
            "npx vitest run && npx vite build && node --env-file=.env -e 0",
            "sed -i 's/.slice(1)//' main.js",
        );
    }
}

#[test]
#[ignore = "downloads Flask and pydantic-settings: run `cargo xtask live projects`"]
fn a_flask_project_with_typed_settings_is_fixed_and_tested() {
    const APP: &str = "\
from flask import Flask
from pydantic import AnyHttpUrl, PostgresDsn, SecretStr
from pydantic_settings import BaseSettings

class Settings(BaseSettings, env_file='.env'):
    debug: bool
    port: int
    front_end: AnyHttpUrl
    database_url: PostgresDsn
    secret_key: SecretStr

settings, app = Settings(), Flask(__name__)

@app.get('/port')
def port():
    return str(settings.port + 1)
";
    for case in cases() {
        let packages = "flask==3.1.3 pydantic-settings==2.16.4 python-dotenv==1.2.5 pytest";
        install(
            &case,
            "flask-3.1.3",
            &format!(
                "PATH=/usr/local/bin:/usr/bin python3 -m pip install --quiet --target packages/site-packages {packages}"
            ),
        );
        case.write("app.py", APP).write("test_app.py", "from app import app\n\ndef test_port():\n    assert app.test_client().get('/port').text == '5000'\n");
        let dotenv = format!(
            "DEBUG=false\nPORT=5000\nFRONT_END=http://localhost:5173\nDATABASE_URL=postgres://shop:{PASSWORD}@db.example.com/shop\nSECRET_KEY={KEY}\n"
        );
        let check = "export PYTHONPATH=packages/site-packages; python3 -m flask routes && python3 -m pytest -q test_app.py";
        repair(&case, &dotenv, check, "sed -i 's/ + 1//' app.py");
    }
}
