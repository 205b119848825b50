//! The meaning of policy files, and what is said about faulty ones.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ambit_policy::{
    Access, BoundPolicy, CREDENTIALS, Decision, Error, Policy, SHELL_TOOL, Variables, Verdict,
};

/// Loads the first of `files`, which all lie in /ws.
fn load(files: &[(&str, &str)]) -> Result<Policy, Error> {
    let read = |path: &Path| {
        let path = Path::new("/ws").join(path);
        let file = files.iter().find(|(name, _)| path.ends_with(name)).ok_or(io::ErrorKind::NotFound)?;
        Ok((Path::new("/ws").join(file.0), file.1.as_bytes().to_vec()))
    };
    Policy::load(files[0].0, &read)
}

fn variables() -> Variables {
    let mut variables = Variables::default();
    for (name, path) in
        [("HOME", "/home/u"), ("WORKSPACE", "/ws"), ("CACHE", "/cache"), ("TMP", "/tmp"), ("SYSTEM", "/usr")]
    {
        variables.paths.insert(name.into(), vec![path.into()]);
    }
    let credentials = CREDENTIALS.iter().map(|path| PathBuf::from(path.replace('~', "/home/u")));
    variables.paths.insert("CREDENTIALS".into(), credentials.collect());
    variables
}

#[cfg(test)]
mod helpers {
    use super::*;

    pub fn bound(files: &[(&str, &str)]) -> BoundPolicy {
        load(files).and_then(|policy| policy.bind(&variables())).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn decide(policy: &BoundPolicy, command: &str) -> Verdict {
        policy
            .decide(SHELL_TOOL, &command.split_whitespace().map(OsString::from).collect::<Vec<_>>())
            .unwrap()
    }

    /// Each case is `COMMAND: ACCESS`, with `!` before an access that must be refused.
    #[track_caller]
    pub fn check(policy: &BoundPolicy, cases: &[&str]) {
        for case in cases {
            let (command, access) = case.split_once(": ").unwrap();
            let access = match access.trim_start_matches('!').split_once(' ').unwrap() {
                ("read", path) => Access::Read(Path::new(path)),
                ("write", path) => Access::Write(Path::new(path)),
                ("connect", host) => Access::Connect(host, 443),
                (_, name) => Access::Env(name),
            };
            assert_eq!(
                decide(policy, command).grant.check(access).is_allowed(),
                !case.contains(": !"),
                "{case}"
            );
        }
    }
}
use helpers::{bound, check, decide};

#[test]
fn the_default_policy_hides_secrets_and_protects_its_own_files() {
    let policy = bound(&[("p.toml", "extends = 'workspace'\nfs.deny_write = '!p.toml'")]);
    check(
        &policy,
        &[": write /ws/a", ": !read /ws/a/.env", ": read /ws/.env.example", ": !write /ws/p.toml"],
    );
    check(&policy, &[": env LC_ALL", ": !env GITHUB_TOKEN", ": !connect example.com"]);
    assert_eq!(policy.base().env.set["npm_config_cache"].value, "/cache/npm");
}

#[test]
fn an_exception_reaches_up_and_never_down() {
    let policy = bound(&[
        ("c.toml", "extends = 'b.toml'\nfs.read = '/'\nfs.deny = 'keys/open/late'"),
        ("b.toml", "extends = 'a.toml'\nfs.deny = '!keys/open'"),
        ("a.toml", "fs.deny = 'keys'"),
    ]);
    check(&policy, &[": !read /ws/keys/a", ": read /ws/keys/open/a", ": !read /ws/keys/open/late"]);
}

#[test]
fn one_parent_cannot_restore_what_another_took_out() {
    let fault =
        |a, b| load(&[("c.toml", "extends = ['a.toml', 'b.toml']"), ("a.toml", a), ("b.toml", b)]).err();
    for (a, b, fails) in [
        ("fs.read = ['~/d', '!~/d/x']", "fs.read = '~/d/x/y'", true),
        ("fs.read = '~/d/*'", "fs.read = ['~/d', '!~/d/x']", true),
        ("fs.read = ['~/d', '!~/d/x']", "fs.read = '~/d/y'", false),
        ("fs.read = ['~/d', '!~/d/x']", "fs.read = ['~', '!~/d']", true),
        ("fs.read = ['~/d', '!~/d/x']", "fs.read = ['~', '!~/d/x']", false),
        ("extends = 'workspace'\nfs.deny = '!~/.aws/config'", "extends = 'workspace'", true),
        ("extends = 'workspace'", "extends = 'workspace'\nfs.deny = '**/.env*'", false),
        ("extends = 'workspace'", "fs.deny = 'secrets'", false),
        ("env.set.A = '1'", "env.set.A = '2'", true),
        ("extends = 'workspace'\nenv.set.GOCACHE = '/x'", "extends = 'workspace'", false),
    ] {
        assert_eq!(fault(a, b).is_some(), fails, "{a} with {b}: {:?}", fault(a, b));
    }
}

const RULES: &str = r#"
    extends = "workspace"
    limits.timeout = "10m"
    [[rule]]
    command = ["npm install", "pnpm --filter * install", "./deploy.sh"]
    net.allow = "Mirror.Example.com.:443"
    fs.read = "~/.npmrc"
    fs.deny = "!~/.npmrc"
    limits.timeout = "1h30m"
    [[rule]]
    command = ["git push", "!git push ** --dry-run"]
    decision = "ask"
    [[rule]]
    command = "git push ** --force"
    decision = "forbid"
    [[rule]]
    command = "npm * -g"
    limits.timeout = "20m"
"#;

#[test]
fn a_rule_grants_to_its_commands_alone() {
    let policy = bound(&[("p.toml", RULES)]);
    check(
        &policy,
        &["npm install x: connect mirror.example.com", "/usr/bin/npm install: read /home/u/.npmrc"],
    );
    check(&policy, &["npm test: !connect mirror.example.com", "npm: !read /home/u/.npmrc"]);
    check(&policy, &["pnpm --filter a/b install: connect mirror.example.com"]);
    check(
        &policy,
        &["./npm install: !connect mirror.example.com", "./deploy.sh: connect mirror.example.com"],
    );
    check(&policy, &["sub/deploy.sh: !connect mirror.example.com", "deploy.sh: !connect mirror.example.com"]);
    assert_eq!(decide(&policy, "./npm install").withheld.len(), 1);
    assert!(
        policy.could_match(SHELL_TOOL, &["pnpm", "--filter"])
            && !policy.could_match(SHELL_TOOL, &["git", "log"])
    );
}

#[test]
fn the_strictest_decision_and_the_lowest_limit_win() {
    let policy = bound(&[("p.toml", RULES)]);
    let decisions =
        ["git push a --dry-run", "./git push", "git push a --force"].map(|c| decide(&policy, c).decision);
    assert_eq!(decisions, Decision::ALL);
    let seconds = |command| decide(&policy, command).grant.limits.timeout.as_ref().map(|t| t.value.as_secs());
    assert_eq!(["ls", "npm install", "npm install -g"].map(seconds), [Some(600), Some(5400), Some(1200)]);
}

#[test]
fn a_rule_lifts_no_deny_of_a_later_file() {
    let policy = bound(&[("c.toml", "extends = 'p.toml'\nfs.deny = '~/.npmrc'"), ("p.toml", RULES)]);
    check(&policy, &["npm install: !read /home/u/.npmrc"]);
}

#[test]
fn a_ceiling_is_decided_apart_for_each_call() -> Result<(), Error> {
    let text = "fs.read = '/'\nlimits.timeout = '15m'\n[[rule]]\ncommand = 'npm'\nnet.allow = '*:443'\ndecision = 'ask'";
    let policy = load(&[("p.toml", RULES)])?.within(Policy::parse("org", text)?).bind(&variables())?;
    check(&policy, &["npm install: connect mirror.example.com", "./deploy.sh: !connect mirror.example.com"]);
    check(&policy, &["npm install: !connect example.org", ": read /ws/a", ": !write /ws/a"]);
    let verdict = decide(&policy, "npm install");
    assert_eq!(verdict.decision, Decision::Ask);
    assert_eq!(verdict.grant.limits.timeout.as_ref().map(|t| t.value.as_secs()), Some(900));

    let placed = |place| Policy::parse("org", &format!("ceiling.workspace = '{place}'"))?.bind(&variables());
    assert!(placed("/w*").is_ok() && placed("~/src").is_err());
    Ok(())
}

#[test]
fn untidy_spellings_read_as_the_clean_form() {
    let text = "\u{feff}[fs]\r\nread = './a//b/'\r\nwrite = [' ${HOME}/c/** ']\r\n[net]\r\nallow = 'BÜCHER.example:443'\r\n";
    let cases = [": read /ws/a/b", ": !read /ws/a", ": write /home/u/c", ": connect xn--bcher-kva.example"];
    check(&bound(&[("p.toml", text)]), &cases);
}

#[test]
fn a_line_that_is_added_in_the_wrong_place_is_told_where_to_go() {
    let help = |text: &str| Policy::parse("p", text).map(drop).map_err(|e| e.diagnostics()[0].help.clone());
    for table in ["[[test]]\ncan = 'env A'", "[net]", "[limits]", "[env.set]", "[[net.http]]\nhost = 'a'"] {
        let help = help(&format!("{table}\nfs.read = ['/a']"));
        assert!(help.as_ref().is_err_and(|help| help.starts_with("move `fs` above the first")), "{help:?}");
    }
    for text in ["fs.read = ['/a']\nfs.read = ['/b']", "fs.read = ['/a']\n[fs]\nwrite = ['/b']"] {
        assert!(help(text).is_err_and(|help| help.ends_with("where it already is")), "{text}");
    }
}

#[test]
fn a_fault_shows_its_line_and_its_fix() {
    let error =
        load(&[("p.toml", "version = 1\n[fs]\nwirte = []\n")]).map(drop).map_err(|error| error.to_string());
    let want = "unknown key `wirte` in `fs`\n --> p.toml:3:1\n  |\n3 | wirte = []\n  | ^^^^^\n  |\n  = help: did you mean `write`?";
    assert_eq!(error, Err(want.into()));
}

#[test]
fn each_fault_names_its_fix() {
    let long = format!("fs.read = '{}'", "a*".repeat(17));
    for (text, want) in [
        ("net.allow = 'https://a.example/x'", "write \"a.example:443\""),
        ("net.allow = 'a.example'", "write \"a.example:443\""),
        ("net.allow = '127.1:80'", "not a host"),
        ("fs.read = '$WORKSPCE/a'", "did you mean `$WORKSPACE`?"),
        ("fs.deny = '*.{key,pem}'", "one entry for each"),
        ("fs.deny = '**.key'", "`**/*.key`"),
        ("fs.read = '../a'", "`..` cannot"),
        ("read = 'a'", "`fs.read`"),
        ("[fs]\nextends = 'a'", "move `extends` above the first"),
        ("extends = 'p.toml'", "cycle: p.toml -> p.toml"),
        ("extends = 'workspce'", "did you mean `workspace`?"),
        ("# nothing", "is empty"),
        ("```toml", "Markdown fence"),
        ("version = 1\rfs.raed = 'a'", "p.toml:2:4"),
        ("version = 2\nnew = 1", "upgrade ambit"),
        ("limits.timeout = 5", "\"90s\""),
        ("env.set.A = '$PATH'", "`$$`"),
        ("fs.read = “a”", "straight quotes"),
        ("[[rule]]\ncommand = 'a && b'", "one at a time"),
        ("[[rule]]\ndecision = 'forbid'\nfs.read = 'a'", "takes no grants"),
        ("[[test]]\ncan = 'raed a'", "did you mean `read`?"),
        ("\"\\u001b[2J\" = 1", "`\\u{1b}[2J`"),
        (&long, "at most 16 wildcards"),
    ] {
        let error = load(&[("p.toml", text)]).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(want) && error.contains("--> p.toml:"), "{text} gave {error}");
    }
}
