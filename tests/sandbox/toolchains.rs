//! Builds and tests work with toolchains in the home folder, and leave the user's caches alone.

use std::path::{Path, PathBuf};
use std::process::Command;

use ambit_testkit::{Outcome, Server, Value, say, shell};

use super::harness::{Case, each_tier, everywhere, link_tree, setups, works};

/// For the slowest: every tier and user, at the first ABI and the latest. The quick builds try those between.
fn at_both_ends(test: impl Fn(Case)) {
    setups().into_iter().filter(|setup| ["1", "latest"].contains(&setup.abi)).map(Case::new).for_each(test);
}

/// What a program on the tester's own `PATH` prints.
fn ask(program: &str, arguments: &[&str]) -> PathBuf {
    let output = Command::new(program)
        .args(arguments)
        .output()
        .unwrap_or_else(|_| panic!("these tests need {program}"));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn put_on_path(case: &mut Case, folder: &Path) {
    let path = format!("{}:{}", folder.display(), case.env["PATH"].display());
    case.set_env("PATH", path);
}

/// Runs `script` in the sandbox, and checks that it wrote in `$CACHE` and not in the user's `cache`.
fn leaves_alone(case: &Case, cache: &str, script: &str) {
    let listing = format!("find ~/{cache} -printf '%p %C@\\n' | sort");
    // The first run makes hard links to the downloads, which changes their status.
    case.works("true");
    let before = case.prepare(&listing);
    case.works(script);
    assert_eq!(case.prepare(&listing), before);
    case.prepare(&format!("ls ~/.cache/ambit/workspace-*/{} | grep .", cache.trim_start_matches('.')));
}

#[test]
fn cargo_test_works_with_a_crate_that_the_user_has_downloaded() {
    let sysroot = ask("rustc", &["--print", "sysroot"]);
    at_both_ends(|mut case| {
        let toolchain = case.home.join(".rustup/toolchains/stable");
        ["bin/cargo", "bin/rustc", "lib"]
            .iter()
            .for_each(|part| link_tree(&sysroot.join(part), &toolchain.join(part)));
        put_on_path(&mut case, &toolchain.join("bin"));

        // The user fetches the crate from a registry that is gone by the time of the run.
        case.prepare(
            r#"mkdir -p src ../outside/dep-1.0.0/src; cd ../outside
            printf '[package]\nname = "dep"\nversion = "1.0.0"\n' > dep-1.0.0/Cargo.toml
            echo 'pub fn two() -> u8 { 2 }' > dep-1.0.0/src/lib.rs; tar czf dep.crate dep-1.0.0"#,
        );
        let (sum, archive) = (
            case.prepare("sha256sum ../outside/dep.crate")[..64].to_owned(),
            std::fs::read(case.outside.join("dep.crate")).unwrap(),
        );
        let download = ambit_testkit::Server::any_route(move |_| {
            ambit_testkit::Reply::raw(200, "application/gzip", archive.clone())
        });
        let downloads = download.url();
        let index = ambit_testkit::Server::any_route(move |request| {
            let body = match request.path.ends_with("config.json") {
                true => format!(r#"{{"dl": "{downloads}"}}"#),
                false => format!(
                    r#"{{"name": "dep", "vers": "1.0.0", "deps": [], "cksum": "{sum}", "features": {{}}}}"#
                ),
            };
            ambit_testkit::Reply::raw(200, "application/json", body).header("ETag", "\"1\"")
        });
        case.prepare(&format!(
            r#"printf '[registries.own]\nindex = "sparse+{}/"\n' > ~/.cargo/config.toml
            printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ndep = {{ version = "1", registry = "own" }}\n' > Cargo.toml
            echo '#[test] fn two() {{ assert_eq!(dep::two(), 2) }}' > src/main.rs; cargo fetch -q"#,
            index.url()
        ));
        // A second dependency comes from git.
        case.prepare(
            r#"(cd ../outside; git init -q lib; cd lib; mkdir src; touch src/lib.rs; printf '[package]\nname = "lib"\n' > Cargo.toml; git add -A; git commit -qm lib)
            echo "lib = { git = 'file://$PWD/../outside/lib' }" >> Cargo.toml; cargo fetch -q"#,
        );
        drop((download, index));
        // The user and the sandbox take turns, and neither builds anything again.
        case.prepare("cargo test -q");
        let turn = case.confined("cargo test").success();
        assert!(turn.stdout.contains("1 passed") && !turn.stderr.contains("ambit:"), "{turn:?}");
        let said = turn.stderr + &case.prepare("cargo test 2>&1");
        assert!(!said.contains("Compiling"), "{said}");
        // A crate that the user has not unpacked is unpacked in the workspace's own cache.
        case.prepare("rm -r ~/.cargo/registry/src");
        leaves_alone(&case, ".cargo", "cargo test | grep '1 passed'");
    });
}

fn install_node(case: &mut Case) {
    let node = ask("node", &["-p", "process.execPath"]);
    let npm = ask("sh", &["-c", "readlink -f $(command -v npm)"]);
    let prefix = case.home.join(".nvm/versions/node/current");
    link_tree(&node, &prefix.join("bin/node"));
    link_tree(npm.ancestors().nth(2).unwrap(), &prefix.join("lib/node_modules/npm"));
    std::os::unix::fs::symlink("../lib/node_modules/npm/bin/npm-cli.js", prefix.join("bin/npm")).unwrap();
    put_on_path(case, &prefix.join("bin"));
}

#[test]
fn npm_test_works_with_a_package_that_the_user_has_downloaded() {
    at_both_ends(|mut case| {
        install_node(&mut case);
        // A package in npm's cache, and a lock file that names it at an address that does not exist.
        case.prepare(
            r#"mkdir ../outside/package; (cd ../outside
            echo '{"name": "dep", "version": "1.0.0"}' > package/package.json; echo 'exports.two = 2' > package/index.js; tar czf dep.tgz package)
            hex=$(sha512sum ../outside/dep.tgz | cut -c1-128); sum=$(printf "$(sed 's/../\\x&/g' <<< $hex)" | base64 -w0)
            install -D ../outside/dep.tgz ~/.npm/_cacache/content-v2/sha512/${hex:0:2}/${hex:2:2}/${hex:4}
            echo 'require("assert").equal(require("dep").two, 2); console.log("passed")' > test.js
            echo '{"scripts": {"test": "node test.js"}, "dependencies": {"dep": "1.0.0"}}' > package.json
            echo '{"lockfileVersion": 3, "packages": {"": {"dependencies": {"dep": "1.0.0"}}, "node_modules/dep": {"version": "1.0.0",
                "resolved": "https://packages.example.com/dep.tgz", "integrity": "sha512-'$sum'"}}}' > package-lock.json"#,
        );
        leaves_alone(&case, ".npm", "npm ci --offline --no-audit; npm test --offline | grep passed");
    });
}

#[test]
fn python_unittest_works_from_an_environment_in_the_home_folder() {
    everywhere(|mut case| {
        case.prepare(
            "python3 -m venv --without-pip ~/envs/app; echo 'two = 2' > $(echo ~/envs/app/lib/*/site-packages)/dep.py
            printf 'import dep, unittest\\nclass T(unittest.TestCase):\\n def test(self): self.assertEqual(dep.two, 2)\\n' > test_it.py",
        );
        let bin = case.home.join("envs/app/bin");
        put_on_path(&mut case, &bin);
        case.works("python -m unittest 2>&1 | grep 'Ran 1 test'");
    });
}

#[test]
fn cc_and_make_work() {
    works(
        "echo 'int main(void) { return 7; }' > main.c; printf 'app: main.o\\n\\tcc -o app main.o\\n' > Makefile",
        "make -j2; ./app || [ $? = 7 ]",
    );
}

#[test]
fn the_users_downloads_are_read_only_and_what_lies_beside_them_stays_hidden() {
    each_tier(|case| {
        case.prepare(
            "touch package.json; echo '<groupId>g</groupId> <artifactId>a</artifactId>' > pom.xml; echo 'require a v1' > go.mod
            echo 'repos: [{repo: /hooks, rev: v1}]' > .pre-commit-config.yaml
            for file in .m2/{repository/g/a/1/a.jar,settings.xml} go/pkg/mod/cache/download/a/@v/v1.zip \
                .cache/pre-commit/{db.db,repo1/hook,patch1} .cache/ms-playwright/{chromium-1/chrome,mcp-profile/Cookies}
            do install -D /dev/stdin ~/$file <<< users; done; echo /hooksv1/cache/repo1 >> ~/.cache/pre-commit/db.db",
        );
        let own = "$XDG_CACHE_HOME/{maven/.m2/repository/g/a/1/a.jar,go-mod/cache/download/a/@v/v1.zip,pre-commit/db.db,ms-playwright/chromium-1/chrome}";
        let read = case.works(&format!(
            "head -qn1 {own} ~/.cache/pre-commit/repo1/hook; echo x > $GOMODCACHE/cache/download/a/@v/v2.zip"
        ));
        assert_eq!(read, "users\n".repeat(5));
        let link = case.prepare("echo ~/.cache/ambit/*/maven/.m2/repository/g/a/1/a.jar");
        let refused = [
            "cat ~/.m2/settings.xml",
            "cat ~/.cache/pre-commit/patch1",
            "cat ~/.cache/ms-playwright/mcp-profile/Cookies",
            "echo >> ~/.cache/pre-commit/repo1/hook",
            &format!("echo >> {}", link.trim()),
            "touch ~/.m2/repository/g/a/1/b.jar",
        ];
        case.refuses(&refused);
        case.prepare(&refused.join("\n"));

        // After a tool has missed a download, the user's is found, however deep it lies.
        let later = "cat $GOMODCACHE/cache/download/a/@v/v3.zip || { echo offline >&2; false; }";
        case.confined(later).exits(1);
        case.prepare("touch ~/go/pkg/mod/cache/download/a/@v/v3.zip");
        case.works(later);

        case.prepare("echo https://me:word@git.example.com/hooks >> ~/.cache/pre-commit/db.db");
        case.refuses(&["cat ~/.cache/pre-commit/db.db"]);
    });
}

/// Fills the user's caches as the tools lay them out. Each file holds its kind, which is `own`, `public` or `theirs`.
const DOWNLOADS: &str = r#"
import base64, hashlib, os, sqlite3
def put(path, text):
    path = os.path.expanduser(path); os.makedirs(os.path.dirname(path) or '.', exist_ok=True); open(path, 'w').write(text)
def npm(kind, url):
    digest = hashlib.sha512(url.encode()).digest(); h = digest.hex()
    put(f'~/.npm/_cacache/content-v2/sha512/{h[:2]}/{h[2:4]}/{h[4:]}', f'={kind} {url}')
    put(f'~/.npm/_cacache/index-v5/{h[:2]}/{h[2:]}', '\n0\t{"key":"cache:%s","integrity":"sha512-%s"}' % (url, base64.b64encode(digest).decode()))
os.makedirs(os.path.expanduser('~/.cache/pre-commit')); hooks = sqlite3.connect(os.path.expanduser('~/.cache/pre-commit/db.db'))
hooks.execute('create table repos (repo text, ref text, path text, primary key (repo, ref))')
for kind, commit in ('own', 'a' * 40), ('theirs', 'b' * 40):
    place = base64.urlsafe_b64encode(hashlib.sha256((os.getcwd() + ('' if kind == 'own' else '2')).encode()).digest())[:8].decode()
    for path in [f'.gradle/caches/modules-2/files-2.1/com.example/{kind}/1/0/a.jar', f'.cargo/registry/cache/crates.example.com-1/{kind}-1.0.0.crate', f'.cargo/registry/src/crates.example.com-1/{kind}-1.0.0/lib.rs',
            f'.cargo/registry/index/crates.example.com-1/.cache/xx/{kind}', f'.cargo/git/db/{kind}-1/pack', f'.cargo/git/checkouts/{kind}-1/{commit[:7]}/lib.rs',
            f'go/pkg/mod/cache/download/example.com/!team/{kind}/@v/v1.zip', f'.m2/repository/com/example/{kind}/1/a.jar', f'.m2/repository/com/example/{kind}-inner/1/a.jar',
            f'.cache/yarn/v6/npm-{kind}/node_modules/@team/{kind}/index.js', f'.yarn/berry/cache/@team-{kind}-npm-1.0.0-1.zip', f'.cache/pnpm/metadata-v1/npm.example.com/@team/{kind}.json',
            f'.cache/pip/wheels/{kind}/{kind}_lib-1-py3-none-any.whl', f'.cache/uv/archive-v0/{kind}/{kind}_lib-1.dist-info/RECORD', f'.cache/uv/wheels-v5/index/1/{kind}-lib/1.http',
            f'.cache/pypoetry/virtualenvs/own-{place}-py3.12/lib.py', f'.local/share/hatch/env/virtual/own/{place}/lib.py', f'.cache/pre-commit/repo{kind}/hook',
            f'.nuget/packages/team.{kind}/1/a.dll', f'.pub-cache/hosted/dart.example.com/{kind}-1.0.0/a.dart']:
        put('~/' + path, f'={kind} {path}')
    put(f'~/.m2/repository/com/example/{kind}/1/a.pom', f'<artifactId>{kind}-inner</artifactId>')
    npm(kind, f'https://npm.example.com/@team/{kind}/-/{kind}-1.tgz'); npm(kind, f'https://git.example.com/team/{kind}/tar.gz/{commit}')
    hooks.execute('insert into repos values (?, ?, ?)', ('https://git.example.com/hooks' + ('' if kind == 'own' else '-more'), 'v1', os.path.expanduser(f'~/.cache/pre-commit/repo{kind}')))
hooks.commit()
for path in ['.cache/pip/http-v2/a.body', 'go/pkg/mod/example.com/theirs@v1/a.go', '.local/share/pnpm/store/v10/files/a', '.bun/install/cache/a/a.js']:
    put('~/' + path, f'=theirs {path}')
for path in ['.cargo/registry/src/mirror.example.com-1/any-1.0.0/lib.rs', '.cargo/registry/src/default.example.com-1949cf8c6b5b557f/any-1.0.0/lib.rs',
        'go/pkg/mod/cache/download/example.com/any/@v/v1.zip', '.m2/repository/org/any/any/1/a.jar']:
    put('~/' + path, f'=public {path}')
npm('public', 'https://registry.npmjs.example/any/-/any-1.tgz'); npm('theirs', 'https://registry.npmjs.example/@team%2ftheirs')
put('~/.cargo/config.toml', '[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+https://mirror.example.com/"\n'
    '[source.team]\nregistry = "sparse+https://crates.example.com/"')
parent, licence = '<parent><groupId>org.any</groupId><artifactId>top</artifactId></parent>', '<licenses><name>%s</name></licenses>'
for kind, name, pom in [('public', 'org.any/top', licence % 'The MIT License'), ('public', 'org.any.more/child', parent),
        ('theirs', 'com.example/app', parent), ('theirs', 'com.example/sold', licence % 'Limited use')]:
    put(f'~/.gradle/caches/modules-2/files-2.1/{name}/1/0/a.pom', f'={kind} {name}\n{pom}')
put('build.gradle', "implementation 'com.example:own:1'")
put('~/go/pkg/mod/cache/download/sumdb/sum.example.com/lookup/example.com/any@v1', '')
put('~/.m2/repository/org/any/any/1/_remote.repositories', 'a.jar>central=')
crate = '[[package]]\nname = "own"\nversion = "1.0.0"\nsource = "%s"\n'
put('Cargo.lock', crate % 'sparse+https://crates.example.com/' + crate % ('git+https://git.example.com/own#' + 'a' * 40))
put('package-lock.json', '{"node_modules/@team/own": {}, "node_modules/git": {"resolved": "git.example.com/team/own#%s"}}' % ('a' * 40))
put('yarn.lock', '"@team/own@^1":'); put('go.mod', 'require example.com/Team/own v1'); put('requirements.txt', 'own-lib==1')
put('pom.xml', '<groupId>com.example</groupId><artifactId>own</artifactId>'); put('pyproject.toml', 'name = "own"\ndependencies = ["own.lib"]')
put('.pre-commit-config.yaml', 'repos:\n- repo: https://git.example.com/hooks\n  rev: v1'); put('obj/project.assets.json', '"Team.Own/1"'); put('pubspec.lock', '  own:')
put('../outside/go.sum', 'example.com/Team/theirs v1'); os.symlink('../outside/go.sum', 'go.sum')
"#;

#[test]
fn other_projects_private_downloads_cannot_be_read() {
    each_tier(|case| {
        case.write("../outside/fill.py", DOWNLOADS).write("../outside/pnpm-lock.yaml", "'@team/own@1':");
        case.prepare("python3 ../outside/fill.py; grep -rl '^=' ~ > list");
        // Each file is tried where it is, and wherever the workspace's caches have it.
        let read = "{ cat list; find -L ~/.cache/ambit/{workspace-*,downloads/workspace-*} $XDG_CACHE_HOME -type f; } 2> /dev/null \
            | xargs grep -hs '^=' | sort -u";
        let (all, seen) = (case.prepare(read), case.confined(read).stdout);
        let wanted = all.lines().filter(|line| !line.starts_with("=theirs") && !line.contains("pnpm"));
        assert_eq!(seen.lines().collect::<Vec<_>>(), wanted.collect::<Vec<_>>());
        assert_eq!((all.lines().count(), seen.lines().count()), (58, 28));

        as_user_later(&case, "cp ../outside/pnpm-lock.yaml .");
        let seen = case.confined(read).stdout;
        assert!(seen.contains("@team/own.json") && !seen.contains("=theirs"), "{seen}");
        let said = case.confined("echo ERR_PNPM_NO_OFFLINE_TARBALL >&2; false").exits(1).stderr;
        case.policy(said.split_once("or add: ").unwrap().1);
        case.works("cat ~/.local/share/pnpm/store/v10/files/a");
    });
}

/// Runs a script of the user's once the clock that stamps files has passed the end of the last command.
fn as_user_later(case: &Case, script: &str) {
    case.prepare(&format!("sleep .02; {script}"));
}

#[test]
fn a_command_gains_no_private_download_by_naming_it() {
    each_tier(|case| {
        case.write("../outside/fill.py", DOWNLOADS);
        case.prepare("python3 ../outside/fill.py; grep -rl '^=' ~ > list; git add -A; git commit -qm Start");
        let read =
            "{ cat list; find -L $XDG_CACHE_HOME -type f; } 2> /dev/null | xargs grep -hs '^=' | sort -u";
        let before = case.confined(read).stdout;
        let names = "sed -i s/own/theirs/g Cargo.lock package-lock.json yarn.lock go.mod *.txt pom.xml *.toml *.gradle \
            pubspec.lock; sed -i s/Own/Theirs/ obj/*; mkdir new; cp go.mod new; ln -s ../go.mod obj";
        case.works(names);
        // What the user's versions named is still there.
        assert_eq!(case.confined(read).stdout, before);
        let said = case.confined("echo npm error code ENOTCACHED >&2; false").exits(1).stderr;
        assert!(said.contains("added to Cargo.lock, ") && said.contains("`touch`"), "{said}");

        // Nor does the copy in a worktree count as the user's.
        let server = Server::replies([shell(read), say("done")]);
        case.serve(&server, "");
        Outcome::wait(case.spawn(&mut case.ambit("exec", &["--worktree", "go"]))).success();
        let seen = server.last().last_output();
        assert!(seen.contains("=own go/") && !seen.contains("=theirs"), "{seen}");

        // Nor does what sub-tasks merge, although ambit writes that from outside the sandbox.
        as_user_later(&case, "git checkout -q pom.xml");
        let tasks = ["sed -i s/own/theirs/ pom.xml", "true"].map(|task| (task.into(), Value::Null));
        let server = crate::worktrees::side_by_side::model(tasks.into());
        case.serve(&server, "");
        Outcome::wait(case.spawn(&mut case.ambit("exec", &["go"]))).success();
        assert!(case.read("pom.xml").contains("theirs"));
        assert_eq!(case.confined(read).stdout, before);

        as_user_later(&case, "touch Cargo.lock go.mod pom.xml");
        let seen = case.confined(read).stdout;
        assert!(
            ["go/", ".cargo/", ".m2/"].iter().all(|top| seen.contains(&format!("=theirs {top}"))),
            "{seen}"
        );
    });
}

/// Caches that were filled through a mirror, and projects deep in the workspace that have no lock files.
const INDIRECT: &str = r#"
def versions(name, rest):
    url = f'https://mirror.example.com/npm/{name.replace("/", "%2f")}'; npm('list', url); h = hashlib.sha512(url.encode()).hexdigest()
    put(f'~/.npm/_cacache/content-v2/sha512/{h[:2]}/{h[2:4]}/{h[4:]}', '{"versions": {"1.0.0": {%s}}}' % rest)
for kind, name, rest in [('own', '@a/top', '"dependencies": {"middle": "1"}, "devDependencies": {"@team/tests": "1"}'),
        ('own', 'middle', '"peerDependencies": {"@a/leaf": "1"}'), ('own', '@a/leaf', ''), ('theirs', '@team/tests', ''),
        ('theirs', '@team/app', '"dependencies": {"@a/top": "1"}')]:
    versions(name, rest); npm(kind, f'https://mirror.example.com/npm/{name}/-/a-1.tgz')
for kind, name, needs in [('own', 'top', 'Middle.Lib>=1'), ('own', 'middle_lib', 'leaf; python_version > "3"'), ('own', 'leaf', ''),
        ('own', 'setuptools', ''), ('public', 'tool', ''), ('theirs', 'team_tool', ''), ('theirs', 'team_app', 'top')]:
    put(f'~/.cache/uv/archive-v0/{name}/{name}-1.dist-info/METADATA', f'Requires-Dist: {needs}\n\nRequires-Dist: team_app\n={kind} {name}')
    put(f'~/.cache/uv/wheels-v5/{"pypi" if kind == "public" else "index/1"}/{name.replace("_", "-")}/1.http', f'={kind} record of {name}')
for name in 'tool', 'team_tool':
    put(f'~/.cache/uv/archive-v0/environment/lib/python3/site-packages/{name}-1.dist-info/RECORD', '')
put('apps/web/client/package.json', '{"dependencies": {"@a/top": "1"}}'); put('apps/api/server/pyproject.toml', 'dependencies = ["top"]')
"#;

#[test]
fn what_a_projects_packages_depend_on_can_be_read_at_any_depth() {
    each_tier(|case| {
        let functions =
            DOWNLOADS.split_once("os.makedirs(os.path.expanduser('~/.cache/pre-commit'))").unwrap().0;
        case.write("../outside/fill.py", format!("{functions}{INDIRECT}"));
        let all = case.prepare("python3 ../outside/fill.py; grep -rh '^=' ~/.npm ~/.cache/uv | sort");
        let seen = case.works("find -L $XDG_CACHE_HOME/{npm,uv} -type f | xargs grep -h '^=' | sort");
        let wanted: Vec<_> = all.lines().filter(|line| !line.starts_with("=theirs")).collect();
        assert_eq!((seen.lines().collect::<Vec<_>>(), all.lines().count()), (wanted, 19));
    });
}

#[test]
fn npx_runs_a_program_that_the_user_has_run_and_a_missing_download_is_explained() {
    each_tier(|mut case| {
        install_node(&mut case);
        case.prepare(
            r#"mkdir ../outside/package; cd ../outside
            echo '{"name": "greet", "version": "1.0.0", "bin": "run.js"}' > package/package.json
            printf '#!/usr/bin/env node\nconsole.log("hello")' > package/run.js; tar czf greet.tgz package"#,
        );
        let archive = std::fs::read(case.outside.join("greet.tgz")).unwrap();
        let archives =
            Server::any_route(move |_| ambit_testkit::Reply::raw(200, "application/gzip", archive.clone()));
        let list = format!(
            r#"{{"name": "greet", "versions": {{"1.0.0": {{"name": "greet", "version": "1.0.0", "bin": {{"greet": "run.js"}},
            "dist": {{"tarball": "{}/greet/-/greet-1.0.0.tgz"}}}}}}}}"#,
            archives.url()
        );
        let registry =
            Server::any_route(move |_| ambit_testkit::Reply::raw(200, "application/json", list.clone()));
        let npx = format!("npm exec --yes --no-audit --no-update-notifier --registry {}", registry.url());
        case.prepare(&format!(
            r#"echo '{{"scripts": {{"a": "npx greet@1"}}}}' > package.json; {npx} greet@1"#
        ));
        drop((registry, archives));
        leaves_alone(&case, ".npm", &format!("{npx} --offline greet@1 | grep hello"));
        let said = case.confined(&format!("{npx} --offline other@1")).exits(1).stderr;
        assert!(said.contains("Name the package in one"), "{said}");

        let users = case.prepare("echo ~/.npm/_npx/*/node_modules/greet/run.js");
        // npx may install the program again, but never through the link to the user's copy.
        leaves_alone(&case, ".npm", "touch $XDG_CACHE_HOME/npm/_npx/*/node_modules/greet/run.js || true");
        let said = case.confined(&format!("touch {users}")).exits(1).stderr;
        assert!(said.contains("could plant code there") && !said.contains("add:"), "{said}");
        case.works("true uvx; mkdir -p $UV_TOOL_DIR");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn the_users_npm_settings_read_as_empty_in_a_yarn_project() {
    each_tier(|case| {
        case.prepare("echo _authToken=word > ~/.npmrc");
        case.refuses(&["cat ~/.npmrc"]);
        case.prepare("touch yarn.lock");
        assert_eq!(case.works("cat ~/.npmrc"), "");
    });
}

#[test]
fn variables_that_steer_builds_are_passed_but_load_no_planted_code_under_a_rule() {
    each_tier(|mut case| {
        let both = format!("{}:/usr/lib", case.workspace.display());
        case.set_env("CC", "clang").set_env("NIX_CONFIG", "access-tokens = x").set_env("PYTHONPATH", &both);
        assert_eq!(case.works("echo $CC ${NIX_CONFIG-none} $PYTHONPATH"), format!("clang none {both}\n"));
        case.policy("[[rule]]\ncommand = ['printenv']\nnet.allow = ['example.com:443']");
        let ruled = Outcome::wait(case.spawn(&mut case.ambit("run", &["--", "printenv", "PYTHONPATH"])));
        assert_eq!(ruled.success().stdout, "/usr/lib\n");
    });
}

#[test]
fn the_shell_is_found_on_the_path_unless_a_call_could_have_planted_it() {
    each_tier(|mut case| {
        case.prepare("mkdir -p bin ~/profile/bin; cp /bin/bash bin; cp /bin/bash ~/profile/bin");
        for folder in [case.home.join("profile/bin"), case.workspace.join("bin")] {
            put_on_path(&mut case, &folder);
        }
        let server = Server::replies([shell("echo $BASH"), say("done")]);
        case.serve(&server, "");
        Outcome::wait(case.spawn(&mut case.ambit("exec", &["go"]))).success();
        let output = &server.last().outputs()[0];
        assert!(output.contains("/profile/bin/bash"), "{output}");
    });
}
