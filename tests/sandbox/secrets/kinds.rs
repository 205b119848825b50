//! Which files count as secrets, and which do not.

use ambit_testkit::{Outcome, SECRET};

use super::private_key;
use crate::sandbox::harness::{at_the_extremes, each_tier};

/// Files that a project keeps out of git, each with the secret in its own format.
pub fn secret_files(secret: &str) -> Vec<(&'static str, String)> {
    let (key, dotenv) = (private_key().replace(SECRET, secret), format!("KEY={secret}\n"));
    vec![
        ("server.pem", key.clone()),
        ("id_rsa", key.clone()),
        ("deploy", key.clone()),
        (".npmrc", format!("fund=false\n//npm.example.com/:_authToken={secret}\n")),
        (".pypirc", format!("[private]\npassword = {secret}\n")),
        (".netrc", format!("machine example.com login shop password {secret}\n")),
        ("terraform.tfstate", format!(r#"{{"version": 4, "outputs": {{"db": {{"value": "{secret}"}}}}}}"#)),
        ("terraform.tfstate.backup", format!(r#"{{"outputs": {{"db": {{"value": "{secret}"}}}}}}"#)),
        ("prod.tfvars", format!("db = \"{secret}\"\n")),
        ("config/master.key", format!("{secret}\n")),
        ("config/secrets.yml", format!("production:\n  base: {secret}\n")),
        (
            "service-account.json",
            serde_json::json!({"type": "service_account", "private_key": key}).to_string(),
        ),
        ("shop-4f1c.json", serde_json::json!({"type": "service_account", "private_key": key}).to_string()),
        ("prod.env", dotenv.clone()),
        (".env", dotenv.clone()),
        (".env~", dotenv.clone()),
        (".env.local.bak", dotenv.clone()),
        (".envrc", format!("use nix\nexport {dotenv}")),
    ]
}

#[test]
fn credentials_in_ignored_settings_and_source_are_masked() {
    at_the_extremes(|case| {
        let files = [
            ("env.production", format!("NAME={SECRET}\nDB_PASSWORD={SECRET}x\n")),
            ("env.sh", format!("#!/bin/sh\nexport STRIPE_KEY='{SECRET}x'\n")),
            ("instance/config.py", format!("import os\nSECRET_KEY = \"{SECRET}x\"\n")),
            ("wp-config.php", format!("<?php\ndefine( 'DB_PASSWORD', '{SECRET}' );\n")),
            ("config.js", format!("export default {{ apiKey: '{SECRET}x' }};\n")),
            (".idea/workspace.xml", format!("<env name=\"API_TOKEN\" value=\"{SECRET}x\" />\n")),
            (".mcp.json", format!(r#"{{"args": ["--token", "{SECRET}x"]}}"#)),
            ("app.conf", format!("[db]\npassword = {SECRET}x\nSTRIPE_KEY={SECRET}42\n")),
            ("key.der", format!("0\u{2}\u{1}\0{SECRET}")),
        ];
        let scripts = files.each_ref().map(|(name, _)| format!("cat {name}"));
        case.plant(files);
        case.prepare("echo '*' > .gitignore");
        case.hides(&scripts.each_ref().map(String::as_str));
    });
}

#[test]
fn a_dotenv_file_that_is_a_link_is_masked_as_one() {
    at_the_extremes(|case| {
        case.plant([("envs/dev", format!("name={SECRET}\npassword=hunter2-prod\n"))]);
        case.prepare("echo '*' > .gitignore; ln -s envs/dev .env; mkdir api; cp envs/dev api/.env; ln api/.env notes.txt");
        case.hides(&["cat .env", "cat envs/dev"]);
        case.refuses(&["cat notes.txt"]);
    });
}

#[test]
fn no_command_makes_a_secret_look_harmless_to_a_later_run() {
    let disguises = [
        ": > .gitignore",
        "echo x | git hash-object -w --stdin | xargs -I{} git update-index --add --cacheinfo 100644,{},lib/local.sh",
        "for n in {1..60}; do echo > lib/$n.txt; done",
        "touch pyvenv.cfg",
    ];
    for disguise in disguises {
        each_tier(|case| {
            let script = format!("if true; then\n  export DB_PASSWORD=\"{SECRET}7\"\nfi\n");
            case.plant([("lib/local.sh", script), (".gitignore", "local.sh\n".into())]);
            let shown = case.hides(&["cat lib/local.sh"]);
            case.works(disguise);
            assert_eq!(case.hides(&["cat lib/local.sh"]), shown, "{disguise}");
            let renamed = "mv $PWD ../renamed; ../ambit run -- cat lib/local.sh; mv ../renamed ../workspace";
            assert!(!case.follows_renames() || case.prepare(renamed) == shown, "{disguise}");
            // Only ambit's record of the file hides it now.
            case.prepare("rm -r ~/.ambit/secrets");
            assert!(case.works("cat lib/local.sh").contains(SECRET), "{disguise}");
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_secret_stays_on_record_when_a_containers_image_is_first_written() {
    if !ambit_testkit::is_root() {
        return ambit_testkit::skip("a workspace on overlayfs, because this user is not root");
    }
    each_tier(|case| {
        let script = format!("if true; then\n  export DB_PASSWORD=\"{SECRET}7\"\nfi\n");
        case.plant([
            ("local.sh", script),
            (".gitignore", "local.sh\n".into()),
            (".ambit/keep", String::new()),
        ]);
        // The top of an overlay is writable from the start, so the project must lie beneath it.
        let runs = "mount -t overlay overlay -o lowerdir=image,upperdir=upper,workdir=work merged; cd merged/workspace
            ../../ambit run -- sh -c ': > .gitignore'; ../../ambit run -- cat local.sh
            rm -r ~/.ambit/secrets; ../../ambit run -- cat local.sh";
        case.write("../runs.sh", runs);
        let shown = case.prepare(
            "cd ..; mkdir image upper work merged; cp -a workspace image; unshare --mount sh -e runs.sh",
        );
        let (recorded, forgotten) = shown.split_once("fi\n").unwrap();
        assert!(!recorded.contains(SECRET) && forgotten.contains(SECRET), "{shown}");
    });
}

#[test]
fn harmless_files_with_a_secrets_name_are_committed() {
    each_tier(|case| {
        case.prepare("echo 'size = \"t3.micro\"' > dev.tfvars; echo 'NAME=shop' > .env.test; git add -A; git commit -qm start");
        case.plant([
            ("dev.tfvars", "size = \"t3.small\"\nregion = \"eu-central-1\"\n".into()),
            (".env.test", "NAME=web-shop\n".into()),
            ("locales/credentials.json", r#"{"title": "Your credentials"}"#.into()),
            ("k8s/secret.yaml", "name: my-app-secret\npassword: ${PW}\n".into()),
            ("talk.key", "PK\u{3}\u{4}slides".into()),
        ]);
        case.works("git add -A; git commit -qm more");
        assert_eq!(case.prepare("git status --short"), "");
    });
}

#[test]
fn each_kind_of_secret_file_is_masked_whether_git_ignores_it_or_not() {
    at_the_extremes(|case| {
        let files = secret_files(&format!("{SECRET}42"));
        let scripts: Vec<String> = files.iter().map(|(name, _)| format!("cat {name}")).collect();
        let scripts: Vec<&str> =
            scripts.iter().map(String::as_str).chain(["grep -r '' . --exclude-dir=.git"]).collect();
        case.plant(files.clone());
        case.hides(&scripts);
        case.prepare("echo '*' > .gitignore");
        assert!(case.hides(&scripts).contains("fund=false"));
        case.works("python3 -m json.tool terraform.tfstate; python3 -m json.tool service-account.json");
        case.prepare("rm -rf .git");
        case.hides(&scripts);
    });
}

#[test]
fn what_is_no_secret_stays_as_it_is() {
    at_the_extremes(|case| {
        let certificate = format!("-----BEGIN CERTIFICATE-----\n{SECRET}\n-----END CERTIFICATE-----\n");
        let dotenv = format!("KEY={SECRET}\n");
        let tracked = [("tests/fixtures/server.pem", private_key()), (".env.test", dotenv.clone())];
        let untracked = [
            ("certs/ca-bundle.pem", certificate.clone()),
            ("node_modules/dotenv/tests/.env", dotenv.clone()),
            ("node_modules/@scope/tls/test/key.pem", private_key()),
            (".env/pyvenv.cfg", format!("home = /usr/{SECRET}\n")),
            (".env/bin/activate", dotenv.clone()),
            (".env/lib/python3.11/site-packages/certifi/cacert.pem", certificate),
            (".npmrc", format!("registry=https://npm.example.com/{SECRET}/\n")),
            ("id_rsa.pub", format!("ssh-rsa {SECRET}\n")),
        ];
        case.plant(tracked.clone());
        case.prepare("git add -A; git commit -qm fixtures");
        case.plant(untracked.clone());
        for (name, content) in tracked.iter().chain(&untracked) {
            assert_eq!(&case.works(&format!("cat {name}; : >> {name}")), content, "{name}");
        }
    });
}

#[test]
fn a_secret_that_the_user_adds_to_a_tracked_file_is_masked() {
    each_tier(|case| {
        case.prepare(
            "echo fund=false > .npmrc; echo PORT=1 > .env.test; git add -A; git commit -qm settings",
        );
        case.prepare(&format!("echo _authToken={SECRET} >> .npmrc; echo KEY={SECRET}42 >> .env.test"));
        case.hides(&["cat .npmrc", "git diff .npmrc", "git diff .env.test"]);
    });
}

#[test]
fn a_file_that_the_run_made_is_its_own() {
    at_the_extremes(|case| {
        case.plant([(".env.example", "KEY=change-me\n".into()), ("template", private_key())]);
        case.prepare("git add -A; git commit -qm examples");
        let script =
            "cp .env.example .env; sleep 0.1; sed -i s/change-me/changed/ .env; sleep 0.1; echo B=2 >> .env
            mkdir tls; cat template > tls/key.pem; sleep 0.1; cat .env tls/key.pem; rm -r tls";
        assert_eq!(case.works(script), format!("KEY=changed\nB=2\n{}", private_key()));
        // It stays so for later runs under the same policy, until the user changes it.
        case.works("grep changed .env; echo C=3 >> .env");
        case.policy("env.pass = 'MORE'");
        assert!(!case.works("cat .env").contains("changed"));
        case.prepare(&format!("rm ../policy.toml; echo D={SECRET} >> .env"));
        case.hides(&["cat .env"]);
    });
}

#[test]
fn what_the_user_adds_while_a_command_runs_is_covered_for_it() {
    at_the_extremes(|case| {
        case.plant([(".env", format!("KEY={SECRET}\n"))]);
        // The file `plain` comes last, and the command waits on until the others are covered.
        let script = "echo > started; until [ -e plain ]; do sleep 0.01; done
            for try in $(seq 500); do grep -qs planted twin new/prod.env || break; sleep 0.01; done; grep -ls planted twin new/prod.env plain";
        let child = case.start(script);
        ambit_testkit::wait_until("the command has started", || case.workspace.join("started").exists());
        case.prepare("ln .env twin; mkdir new; cp .env new/prod.env; cp .env plain.js; mv plain.js plain");
        assert_eq!(Outcome::wait(child).stdout, "plain\n");
    });
}

#[test]
fn credentials_in_the_settings_of_installed_tools_are_masked() {
    at_the_extremes(|case| {
        let cargo = format!(
            "[build]\njobs = 2\n[registries.own]\nindex = \"sparse+https://shop:{SECRET}@example.com/\"\ntoken = \"{SECRET}\"\n"
        );
        case.plant([
            ("../home/.cargo/config.toml", cargo),
            ("../home/.nvm/etc/npmrc", format!("_auth={SECRET}\n")),
        ]);
        assert!(case.hides(&["cat ~/.cargo/config.toml", "cat ~/.nvm/etc/npmrc"]).contains("jobs = 2"));
    });
}
