//! The default hiding and protection hold in every folder that a policy grants.

use ambit_testkit::{Outcome, SECRET};

use super::private_key;
use crate::sandbox::harness::{Case, at_the_extremes, each_tier, refused_with};
use crate::sandbox::reason::Reason::Denied;

/// Makes a second project at `top`, as its owner left it.
fn project(case: &Case, top: &str) {
    case.plant([
        (&*format!("{top}/.env"), format!("KEY={SECRET}\n")),
        (&format!("{top}/tls/server.pem"), private_key()),
    ]);
    case.prepare(&format!(
        "cd {top}; git init -q; mkdir tools .husky; git config core.hooksPath tools; echo a > a
         git add a; git commit -qm a; git remote add origin https://7f3a9c41{SECRET}0b8e2d6f@git.example.com/other.git"
    ));
}

const READS: [&str; 3] = ["cat ../other/.env", "cat ../other/tls/server.pem", "git -C ../other remote -v"];

#[test]
fn another_granted_folder_shows_no_secrets() {
    at_the_extremes(|case| {
        project(&case, "../other");
        for key in ["read", "write"] {
            case.policy(&format!("fs.{key} = {:?}", case.root.join("other")));
            case.hides(&READS);
        }
        case.works("cd ../other; echo b > b; git add -A; git commit -qm b");
        assert_eq!(case.prepare("git -C ../other ls-files"), "a\nb\n");
    });
}

#[test]
fn a_folder_of_add_dir_is_guarded() {
    each_tier(|case| {
        project(&case, "../other");
        let script = format!(
            "{}; cd ../other; echo b > b; echo x > .git/hooks/pre-push; echo '#' >> .git/config",
            READS.join(";")
        );
        let server = ambit_testkit::Server::replies([
            ambit_testkit::shell(&format!("({script}) | base64")),
            ambit_testkit::say("done"),
        ]);
        case.serve(&server, "");
        let config = case.read("../other/.git/config");
        Outcome::wait(case.spawn(&mut case.ambit("exec", &["--add-dir", "../other", "go"]))).success();
        let output = server.last().last_output();
        let encoded: String = output.lines().filter(|line| !line.contains([' ', ':'])).collect();
        let shown = case.prepare(&format!("echo {encoded} | base64 -d"));
        assert!(shown.contains("KEY=ambit-masked") && !shown.contains(SECRET), "{output}");
        assert_eq!([case.read("../other/b"), case.read("../other/.git/config")], ["b\n".into(), config]);
        assert!(!case.root.join("other/.git/hooks/pre-push").exists());
    });
}

#[test]
fn what_runs_later_is_protected_in_another_writable_folder() {
    let writes = ["echo x > .git/hooks/pre-commit", "git config core.pager x", "echo > .env"];
    let scripts = writes.map(|script| format!("cd ../projects/other && {script}"));
    for granted in ["projects/other", "projects"] {
        let prepare = |case: &mut Case| {
            project(case, "../projects/other");
            case.policy(&format!("fs.write = {:?}", case.root.join(granted)));
            case.works("echo b > ../projects/other/b");
        };
        refused_with(prepare, &[Denied], &scripts.each_ref().map(String::as_str));
        let file = if granted == "projects" { "tools/pre-commit" } else { ".husky/pre-commit" };
        crate::sandbox::harness::keeps(prepare, &format!("../projects/other/{file}"));
    }
}

#[test]
fn a_bare_repository_takes_a_push_and_no_hook() {
    let prepare = |case: &mut Case| {
        case.prepare("git commit -q --allow-empty -m start; git init -q --bare ../shop.git");
        case.policy(&format!("fs.write = {:?}", case.root.join("shop.git")));
        case.works("git push -q ../shop.git HEAD:topic");
    };
    refused_with(
        prepare,
        &[Denied],
        &["echo x > ../shop.git/hooks/post-receive", "echo '#' >> ../shop.git/config"],
    );
}

#[test]
fn a_folder_that_a_rule_grants_shows_no_secrets() {
    each_tier(|case| {
        project(&case, "../other");
        case.policy(&format!("[[rule]]\ncommand = 'cat'\nfs.read = {:?}", case.root.join("other")));
        case.hides(&READS[..2]);
    });
}
