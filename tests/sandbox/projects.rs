//! Published projects, as their owner left them with dependencies and hooks installed, pass their tests and commit
//! under the default policy. Run by `cargo xtask live builds`.

use std::path::Path;

use ambit_testkit::{Outcome, is_root};

use super::harness::{Case, link_tree, setups};

/// How the tester's machine reaches the registries.
const NETWORK: [&str; 10] = [
    "https_proxy",
    "HTTPS_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "PIP_INDEX_URL",
    "REQUESTS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "npm_config_registry",
];

/// A function for set-ups: `hook COMMAND` installs a pre-commit hook that runs it, and `sdist NAME==VERSION` unpacks
/// a Python source distribution in the current folder.
const FUNCTIONS: &str = r#"
hook() { printf '#!/bin/sh\n%s\n' "$1" > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; }
sdist() { python3 -m venv ~/pip; ~/pip/bin/pip download -q --no-deps --no-binary "${1%==*}" -d ~/sdist "$1"; tar xf ~/sdist/* --strip-components=1; }
"#;

struct Project<'a> {
    /// Fetches the project and its dependencies, and installs its hook.
    install: &'a str,
    /// Its test command, and what that prints.
    test: (&'a str, &'a str),
    /// A change that the hook rejects, and what the hook then prints.
    bad_change: (&'a str, &'a str),
}

fn ordinary_user() -> Case {
    let picked = setups().into_iter().find(|s| s.abi == "latest" && s.demoted == is_root() && !s.docker);
    Case::new(picked.unwrap())
}

fn check(mut case: Case, project: &Project<'_>) {
    let network = NETWORK.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let script = format!("{FUNCTIONS}{}\ngit add -A; git commit -qnm start", project.install);
    Outcome::of(case.as_user("bash").envs(network).args(["-ec", &script])).success();
    for tier in crate::TIERS.iter() {
        case.set_env("AMBIT_TIER", tier);
        let tested = case.confined(&format!("{} 2>&1", project.test.0)).success();
        assert!(tested.stdout.contains(project.test.1), "{tier}: {tested:#?}");
        let rejected = case.confined(&format!("{}; git commit -qam bad 2>&1", project.bad_change.0)).exits(1);
        assert!(rejected.stdout.contains(project.bad_change.1), "{tier}: {rejected:#?}");
        let committed = case
            .confined(&format!("git reset -q --hard; echo > {tier}.txt; git add -A; git commit -qm {tier}"));
        let said = tested.stderr + &committed.success().stderr;
        assert!(!said.contains("ambit:"), "{tier}: {said}");
        assert_eq!(case.prepare("git log -1 --format=%s").trim(), *tier);
        case.prepare("chmod -R u+w ~/.cache/ambit; rm -r ~/.cache/ambit");
    }
}

#[test]
#[ignore = "downloads a project"]
fn node_with_nyc_and_husky() {
    let install = "npm pack -s --pack-destination ~ minimist@1.2.8; tar xf ~/*.tgz --strip-components=1
        printf 'node_modules\ncoverage\n.nyc_output\n' > .gitignore
        npm install -s --ignore-scripts --save-dev husky@9; npx husky; echo 'npm run lint' > .husky/pre-commit";
    let bad_change = ("echo 'var unused' >> index.js", "no-unused-vars");
    check(ordinary_user(), &Project { install, test: ("npm run tests-only", "# ok"), bad_change });
}

#[test]
#[ignore = "downloads a project"]
fn python_with_pytest_and_pre_commit() {
    let install = "sdist itsdangerous==2.2.0; printf '.venv\n__pycache__\n' > .gitignore
        python3 -m venv .venv; .venv/bin/pip install -q -e . pytest freezegun pre-commit
        echo 'repos: [{repo: local, hooks: [{id: lint, name: lint, entry: pyflakes, language: python, types: [python],
            additional_dependencies: [pyflakes]}]}]' > .pre-commit-config.yaml
        .venv/bin/pre-commit install --install-hooks";
    let bad_change = ("echo 'import os' >> src/itsdangerous/exc.py", "imported but unused");
    check(ordinary_user(), &Project { install, test: (".venv/bin/pytest", " passed in "), bad_change });
}

#[test]
#[ignore = "downloads a project"]
fn rust_with_cargo() {
    let sysroot =
        Outcome::of(std::process::Command::new("rustc").args(["--print", "sysroot"])).success().stdout;
    let mut case = ordinary_user();
    let toolchain = case.home.join(".rustup/toolchains/stable");
    ["bin", "lib"]
        .iter()
        .for_each(|part| link_tree(&Path::new(sysroot.trim()).join(part), &toolchain.join(part)));
    case.set_env("PATH", format!("{}/bin:/usr/bin:/bin", toolchain.display()));
    case.prepare("mkdir -p ~/.cargo");
    let install = "(cd ~; cargo info -q unicode-normalization@0.1.24); tar xf ~/.cargo/registry/cache/*/unicode-normalization-0.1.24.crate --strip-components=1
        echo target > .gitignore; cargo test -q --no-run; hook 'cargo check -q'";
    // Nothing that the owner has built is built again.
    let test = (
        "cargo test > $TMPDIR/log 2>&1; code=$?; cat $TMPDIR/log; ! grep 'Compiling tinyvec' $TMPDIR/log && exit $code",
        "test result: ok",
    );
    check(case, &Project { install, test, bad_change: ("echo 'fn' >> src/lib.rs", "expected identifier") });
}

/// The project and its dependency come from Debian, and reach the module cache through a proxy made of files.
#[test]
#[ignore = "needs Go and Debian's Go libraries"]
fn go_with_a_module_cache() {
    let install = r#"cp -rL /usr/share/gocode/src/github.com/mattn/go-isatty/. .; rm go.sum
        module=golang.org/x/sys; version=$(sed -n "s|.*$module ||p" go.mod); files=~/proxy/$module/@v
        mkdir -p $files ~/zip/golang.org/x; cp -rL /usr/share/gocode/src/$module ~/zip/$module@$version
        cp ~/zip/$module@$version/go.mod $files/$version.mod; echo "{\"Version\": \"$version\"}" > $files/$version.info
        (cd ~/zip; python3 -c 'import os, sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as z: [z.write(f"{d}/{f}") for d, _, fs in os.walk("golang.org") for f in fs]' $files/$version.zip)
        GOPROXY=file://$HOME/proxy GOSUMDB=off GOFLAGS=-modcacherw sh -c 'go mod tidy; go mod download'; rm -r ~/proxy ~/zip; hook 'go vet .'"#;
    let bad_change = ("echo 'var _ = missing' >> doc.go", "missing");
    check(ordinary_user(), &Project { install, test: ("go test ./...", "ok "), bad_change });
}

/// The Maven project that makes javaobj's fixtures, with Debian's libraries in the user's own repository. One
/// test needs a display, and is left out.
#[test]
#[ignore = "downloads a project, and needs Maven and Debian's Java libraries"]
fn java_with_maven() {
    let install = r#"(mkdir ~/all; cd ~/all; sdist javaobj-py3==0.4.4); cp -r ~/all/tests/java/. .; printf 'target\n*.ser\n' > .gitignore
        mkdir -p ~/.m2; cp -rL /usr/share/maven-repo ~/.m2/repository; echo '<settings/>' > ~/.m2/settings.xml
        sed -i s/4.13.1/4.x/ pom.xml
        mkdir .mvn; echo '-o -B -Dtest=*Test,!OneTest#testSwingObject' > .mvn/maven.config; hook 'mvn -q test-compile'"#;
    let bad_change = ("echo class >> src/test/java/OneTest.java", "COMPILATION ERROR");
    check(ordinary_user(), &Project { install, test: ("mvn test", "Failures: 0, Errors: 0"), bad_change });
}
