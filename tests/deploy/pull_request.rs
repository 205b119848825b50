//! The scripts of an unattended pull request, between local repositories.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use ambit_testkit::{Outcome, Reply, SECRET, Server, World, has, say, shell, wait_until};

use crate::{AMBIT, source, world};

/// Stands in for GitHub's client, and keeps what it is given.
const GH: &str = "#!/bin/sh\nprintf '%s\\n' \"$@\" > \"$HOME/gh\"; cat >> \"$HOME/gh\"\n";

/// The workspace is the checkout of both jobs, and has a remote.
struct Forge {
    world: World,
    results: PathBuf,
    start: String,
}

impl Forge {
    fn new() -> Self {
        let mut world = world();
        let bin = world.root.join("bin");
        world.write(bin.join("gh"), GH);
        symlink(AMBIT, bin.join("ambit")).unwrap();
        let path = format!("{}:{}", bin.display(), world.env["PATH"].display());
        world.set_env("RUNNER_TEMP", world.outside.clone()).set_env("PATH", path);
        world.write(".ambit/policy.toml", "version = 1\nextends = ['team.toml']\n").write("app.txt", "old\n");
        world.write(
            ".ambit/team.toml",
            "version = 1\nextends = ['workspace']\nfs.deny_write = ['frozen.txt']\n",
        );
        world.write("frozen.txt", "frozen\n").commit_all();
        world
            .sh("chmod +x ../bin/gh && git clone -q --bare . ../remote && git remote add origin ../remote")
            .success();
        Self {
            results: world.root.join("my results"),
            start: world.git(&["rev-parse", "HEAD"]).trim().into(),
            world,
        }
    }

    fn propose(&self, model: &Server, variables: &[(&str, &str)]) -> std::process::Command {
        let mut command = self.world.serve(model, "").command(source("deploy/propose.sh"));
        command.envs([("REPOSITORY", "."), ("TASK", "--help $(touch made)"), ("BASE", &self.start)]);
        command.env("OUT", &self.results).envs(variables.iter().copied());
        command
    }

    fn publish(&self) -> Outcome {
        let mut command = self.world.command(source("deploy/publish.sh"));
        command.envs([
            ("START", &*self.start),
            ("BRANCH", "ambit/1"),
            ("INTO", "main"),
            ("TITLE", "A change"),
        ]);
        Outcome::of(command.env("IN", &self.results).env("PROTECTED", "org policy.toml\r\n\r\n"))
    }

    /// Makes a bundle as any program in the agent's job could.
    fn bundle(&self, script: &str) {
        let script = format!(
            "set -e; rm -rf ../clone; git clone -q . ../clone; cd ../clone; mkdir -p '../my results'
            {script}; git add -A; git commit -q --allow-empty -m 'Closes everything'
            git bundle create -q '../my results/change.bundle' origin/main..HEAD"
        );
        self.world.sh(&script).success();
    }

    fn remote(&self, arguments: &[&str]) -> String {
        self.world.git(&[&["-C", "../remote"], arguments].concat())
    }
}

#[test]
fn the_agents_change_becomes_one_commit_and_a_draft() {
    let forge = Forge::new();
    let model = Server::replies([
        shell("echo new > app.txt && git commit -qam First && echo more > 'über uns.txt'"),
        shell("echo '` @everyone closes #2 ![](https://example.com/b.png)'"),
        shell("env; git remote -v; git push ../../../remote HEAD:main"),
        say("Done.\r@everyone closes #1\n![](https://example.com/a.png)"),
    ]);
    Outcome::of(&mut forge.propose(&model, &[])).success();
    assert_eq!(model.last().messages("user").last().unwrap().trim(), "--help $(touch made)");
    assert!(!model.last().text().contains(SECRET) && forge.world.git(&["status", "--short"]).is_empty());
    assert_eq!(std::fs::read_dir(&forge.world.outside).unwrap().count(), 0);

    forge.publish().success();
    assert_eq!(forge.remote(&["log", "--format=%s", "ambit/1"]), "A change\nStart\n");
    assert_eq!(
        forge.remote(&["show", "ambit/1:app.txt", "ambit/1:über uns.txt", "main:app.txt"]),
        "new\nmore\nold\n"
    );
    let asked = forge.world.read(forge.world.home.join("gh"));
    has(&asked, "pr\ncreate\n--draft\n--base\nmain\n--head\nambit/1\n--title\nA change\n");
    has(&asked, "\n\n    Done.@everyone closes #1\n    ![](");
    has(&asked, "What the sandbox recorded:\n\n### Audit\n");
    has(
        &asked,
        "\n- 2; `exec_command` `echo '\\u{60} @everyone closes #2 ![](https://example.com/b.png)'`\n",
    );
    has(&forge.world.read(forge.results.join("audit.html")), "<h2>Timeline</h2>");

    forge.bundle("echo other > app.txt");
    forge.publish().fails(1, "(stale info)");
    assert_eq!(forge.remote(&["show", "ambit/1:app.txt"]), "new\n");
}

#[test]
fn an_audit_that_could_act_on_the_forge_is_only_quoted() {
    let forge = Forge::new();
    forge.bundle("echo new > app.txt");
    let long = "word ".repeat(10_001);
    let lines = [
        "@everyone",
        "- closes #1",
        "closes GH-1",
        "www.example.com",
        "`a``@b`",
        "`a\r@b`",
        "<img src=x>",
        &long,
    ];
    for (line, is_plain) in
        lines.map(|line| (line, false)).into_iter().chain([("- `@everyone #1`; call 1", true)])
    {
        forge.world.write(forge.results.join("audit.md"), format!("### Audit\n\n{line}\n"));
        forge.publish().success();
        let indent = if is_plain { "" } else { "    " };
        has(&forge.world.read(forge.world.home.join("gh")), &format!("recorded:\n\n{indent}### Audit\n"));
        forge.remote(&["branch", "-D", "ambit/1"]);
    }
}

#[test]
fn the_policy_comes_from_the_base_and_no_change_means_no_pull_request() {
    let forge = Forge::new();
    forge.world.write(".ambit/team.toml", "version = 1\nextends = ['workspace']\n").commit_all();
    let attempt = |base: &str| {
        let model = Server::replies([shell("echo thawed > frozen.txt"), say("Done.")]);
        Outcome::of(&mut forge.propose(&model, &[("BASE", base), ("START", "main")])).success();
        forge.results.join("change.bundle").exists()
    };
    assert!(attempt("main") && !attempt(&forge.start));
    has(&forge.publish().success().stdout, "changed nothing");
    assert!(!forge.world.home.join("gh").exists());
    let unused = Server::start(|_| say("Hello."));
    has(
        &Outcome::of(&mut forge.propose(&unused, &[("POLICY", "none.toml")])).exits(2).stderr,
        "has no none.toml",
    );
}

#[test]
fn a_mistake_in_the_settings_is_told_from_a_failure_that_may_pass() {
    let (forge, model) = (Forge::new(), Server::start(|_| say("Hello.")));
    let hosts = [404, 401, 503].map(|code| Server::any_route(move |_| Reply::raw(code, "text/plain", "")));
    let [missing, private, busy] = hosts.each_ref().map(|host| format!("{}/app.git", host.origin()));
    let silent = Server::any_route(|_| Reply::hang_up());
    for (name, value, code, message) in [
        ("BASE", "mian", 2, "lacks BASE (mian);"),
        ("BASE", "main~1", 2, "lacks BASE (main~1);"),
        ("BASE", &"1".repeat(40), 2, "lacks BASE (1111"),
        ("START", "mian", 2, "or START (mian);"),
        ("REPOSITORY", "../remoet", 2, "names no repository"),
        ("REPOSITORY", "app.txt", 2, "names no repository"),
        ("REPOSITORY", &missing, 2, "names no repository"),
        ("REPOSITORY", &missing.replace("http", "htp"), 2, "names no repository"),
        ("REPOSITORY", &private, 2, "may not read REPOSITORY"),
        ("REPOSITORY", "", 2, "set REPOSITORY"),
        ("OUT", "", 2, "set OUT"),
        ("TASK", "", 2, "set TASK"),
        ("TASKS", ".", 2, "set JOB_COMPLETION_INDEX"),
        ("REPOSITORY", &busy, 1, "try again"),
        ("REPOSITORY", &silent.origin(), 1, "try again"),
    ] {
        let mut propose = forge.propose(&model, &[(name, value), ("GIT_TERMINAL_PROMPT", "0")]);
        has(&Outcome::of(&mut propose).exits(code).stderr, message);
    }
    assert!(model.requests().is_empty());
}

#[test]
fn a_turn_that_is_stopped_leaves_no_bundle() {
    let forge = Forge::new();
    let model = Server::replies([shell("echo new > app.txt").into(), Reply::stream("").stall()]);
    let child = forge.propose(&model, &[]).spawn().unwrap();
    wait_until("the model is asked again", || model.requests().len() == 2);
    forge.world.sh(&format!("kill -TERM {}", child.id())).success();
    Outcome::wait(child).exits(143);
    has(&forge.world.read(forge.results.join("events.jsonl")), "turn.failed");
    assert!(!forge.results.join("change.bundle").exists());
}

#[test]
fn the_trusted_job_refuses_what_a_reviewer_should_not_have_to_catch() {
    let forge = Forge::new();
    let refuses = |message: &str| {
        has(&forge.publish().exits(1).stderr, message);
        assert_eq!(forge.remote(&["branch", "--format=%(refname:short)"]), "main\n");
    };
    for (script, message) in [
        (
            "mkdir -p .github/workflows; touch .github/workflows/a.yml",
            "protected files:\n.github/workflows/a.yml",
        ),
        ("git mv .ambit/team.toml team.toml", "protected files:\n.ambit/team.toml"),
        ("mkdir .Ambit; touch .Ambit/config.toml", "protected files:\n.Ambit/config.toml"),
        ("touch 'org policy.toml'", "protected files:\norg policy.toml"),
        ("ln -s /etc/passwd link", "links or submodules:\nlink"),
        ("git clone -q . inner", "links or submodules:\ninner"),
        ("git checkout -q --orphan other", "does not build on"),
    ] {
        forge.bundle(script);
        refuses(message);
    }
    let bundle = forge.results.join("change.bundle");
    forge.bundle("seq 5000 > app.txt");
    let file = std::fs::File::options().write(true).open(&bundle).unwrap();
    file.set_len(file.metadata().unwrap().len() - 100).unwrap();
    refuses("is damaged");
    file.set_len((50 << 20) + 1).unwrap();
    refuses("over the limit of 50 MiB");
    file.set_len(0).unwrap();
    refuses("no bundle for this repository");

    // What an earlier commit added and a later one removed is not published.
    forge.bundle("touch CODEOWNERS; git add -A; git commit -qm Add; rm CODEOWNERS; echo new > app.txt");
    forge.publish().success();
    assert_eq!(forge.remote(&["log", "--format=", "--name-only", "main..ambit/1"]), "app.txt\n");
}
