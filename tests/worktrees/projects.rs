//! Projects with installed dependencies run in a worktree as they are.

use std::fs::File;

use ambit_testkit::{Outcome, SECRET, Server, has, json, lacks, say};

use super::{project, projects, run, state, turn};
use crate::installed;

const APP: &str = "require('dotenv').config({ quiet: true });
const app = require('express')().get('/', (_, reply) => reply.json({ ...require('parts'), ...process.env }));
const server = app.listen(0, '127.0.0.1', async () => {
  const { first, PORT, API_KEY } = await (await fetch(`http://127.0.0.1:${server.address().port}/`)).json();
  console.log('served', first, PORT, API_KEY);
  process.exit();
});
";

#[test]
fn eight_agents_work_at_once_on_one_node_project_and_their_results_apply_in_turn() {
    let packages = installed(
        "worktree-packages",
        "mkdir -p $TO && cd $TO && npm init -y && npm install --no-audit --no-fund express@5 dotenv@17 semver@7",
    );
    for world in projects() {
        let manifest = json!({"scripts": {"test": "semver 1.2.3 && node app.js"}, "workspaces": ["parts"]});
        let parts: String = (0..8).map(|n| format!("exports.part{n} = 0;\n\n\n")).collect();
        world.write("package.json", manifest.to_string()).write("app.js", APP);
        world.write("parts/index.js", format!("exports.first = 'nobody';\n\n\n{parts}")).commit_all();
        world
            .sh(&format!("cp -a {}/node_modules .; ln -s ../parts node_modules/parts", packages.display()))
            .success();
        let (main, gate) = (world.workspace.clone(), world.outside.clone());
        let server = Server::start(move |request| {
            let n = request.messages("user").pop().unwrap();
            match request.outputs().len() {
                // Each agent waits here for the seven others, so the test hangs unless they run at once.
                0 => run(&format!(
                    "set -e; touch {gate}/{n}; until [ $(ls {gate} | wc -l) = 8 ]; do sleep 0.1; done
                    sed -i 's/nobody/agent{n}/; s/part{n} = 0/part{n} = 1/' parts/index.js; npm test
                    [ {n} -lt 2 ] || sed -i s/agent{n}/nobody/ parts/index.js; git commit -qam {n}
                    for file in {main}/app.js node_modules/express/index.js ../../*/workspace/app.js; do
                        [ $file -ef app.js ] || ! echo >> $file; done",
                    gate = gate.display(),
                    main = main.display(),
                )),
                _ => say(&request.last_output()),
            }
        });
        let before = state(world.serve(&server, ""));
        let start = |n: usize| {
            let arguments = ["exec", "--json", "--worktree", "--add-dir", "../outside", &n.to_string()];
            world.ambit(&arguments).spawn().unwrap()
        };
        let agents: Vec<_> = (0..8).map(start).collect();
        let agents: Vec<_> = agents.into_iter().map(|agent| Outcome::wait(agent).success()).collect();
        assert_eq!(state(&world), before);
        for (n, agent) in agents.iter().enumerate() {
            has(&agent.stdout, &format!("served agent{n} 5173 ambit-masked"));
            assert_eq!(agent.items("command_execution")[0]["exit_code"], 0, "{}", agent.stdout);
            lacks(&agent.stdout, SECRET);
            let before = state(&world);
            let applied = world.run(&["apply", &agent.thread_id()]);
            if n == 1 {
                applied.fails(1, "conflict: parts/index.js");
                assert_eq!(state(&world), before);
            } else {
                has(&applied.success().stdout, "M parts/index.js\nApplied 1 file ");
            }
        }
        assert_eq!(world.read("parts/index.js").matches("= 1;").count(), 7);
        has(&world.sh("npm test").success().stdout, &format!("served agent0 5173 {SECRET}"));
    }
}

#[test]
fn an_install_changes_the_worktrees_own_copy_of_the_packages() {
    for world in projects() {
        let install = "set -e; for name in a b; do mkdir ../$name; (cd ../$name; npm init -y; echo \"console.log('$name')\" > index.js
            npm pack --pack-destination ../workspace); done; npm init -y; npm install --offline ./a-1.0.0.tgz";
        world.write(world.outside.join("hidden"), SECRET).sh(install).success();
        let before = state(&world);
        let calls = [
            run(&format!(
                "ln -s {} node_modules/planted; echo '//' >> node_modules/a/index.js",
                world.outside.display()
            )),
            run("cat node_modules/planted/*; rm node_modules/planted; npm install --offline ./b-1.0.0.tgz"),
            run("echo 'console.log(1)' >> node_modules/a/index.js; node -r a -r b -e ''; npm ls"),
        ];
        let (outcome, server) = world.exec("", &["--worktree", "go"], calls);
        let [linked, installed, copied] = &server.last().outputs()[..] else { panic!("{outcome:?}") };
        has(linked, "It lies outside this thread's worktree");
        assert!(installed.contains("added 1 package") && !installed.contains(SECRET), "{installed}");
        assert!(copied.contains("a\n1\nb\n") && copied.contains("exited with code 0"), "{copied}");
        assert_eq!(state(&world), before);
        assert_eq!(world.run(&["diff", "--name-status"]).stdout, "M package-lock.json\nM package.json\n");
    }
}

#[test]
fn a_virtual_environment_runs_the_worktrees_code() {
    for mut world in projects() {
        let install = "python3 -m venv --without-pip .venv; site=$(echo .venv/lib/*/site-packages)
            echo $PWD/src > $site/app.pth; mkdir $site/library; echo 'name = \"library\"' > $site/library/__init__.py
            printf '#!%s\\nimport app, library\\nprint(app.name, library.name)\\n' $PWD/.venv/bin/python > .venv/bin/tool
            chmod +x .venv/bin/tool";
        world.write("src/app.py", "name = 'original'\n").sh(install).success();
        let path = format!("{}/.venv/bin:{}", world.workspace.display(), world.env["PATH"].display());
        world.set_env("PATH", path);
        has(&turn(&world, &["--worktree"], "sed -i s/original/edited/ src/app.py; tool").1, "edited library");
        assert_eq!(world.sh("tool").stdout, "original library\n");
    }
}

#[test]
fn pip_changes_the_worktrees_own_copy_of_a_virtual_environment() {
    const WHEELS: &str = "import zipfile
for version in '1', '2':
    wheel, info = zipfile.ZipFile(f'dep-{version}-py3-none-any.whl', 'w'), f'dep-{version}.dist-info/'
    wheel.writestr('dep/__init__.py', f'print({version})'); wheel.writestr(info + 'RECORD', '')
    wheel.writestr(info + 'METADATA', f'Metadata-Version: 2.1\\nName: dep\\nVersion: {version}')
    wheel.writestr(info + 'WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true'); wheel.close()";
    let world = project();
    let install = "python3 wheels.py; python3 -m venv .venv; .venv/bin/pip install --no-index dep-1-*";
    world.write("wheels.py", WHEELS).sh(install).success();
    for tier in crate::TIERS.iter() {
        let script = ".venv/bin/pip install --no-index dep-2-* && .venv/bin/python -c 'import dep'";
        let (_, output) = turn(&world, &["--worktree", "--tier", tier], script);
        has(&output, "Successfully installed dep-2\n2");
        assert_eq!(world.sh(".venv/bin/python -c 'import dep'").stdout, "1\n");
    }
}

#[test]
fn large_ignored_files_are_linked_or_left_to_be_rebuilt() {
    let world = project();
    world.write(".gitignore", "data/\ndist/\nlocal/\n").write("local/settings", "small\n");
    world.write("data/.env", format!("API_KEY={SECRET}\n")).write("data/table", "rows\n");
    (0..=2000).for_each(|n| _ = world.write(format!("dist/{n}"), ""));
    File::create(world.workspace.join("data/large")).unwrap().set_len(33 << 20).unwrap();
    let script = "echo more >> local/settings; cat local/settings data/table data/.env; git status --short
        touch data/new || echo refused; mkdir dist && echo rebuilt";
    let (_, output) = turn(&world, &["--worktree"], script);
    has(&output, "small\nmore\nrows\nAPI_KEY=ambit-masked\n M .gitignore\n?? draft.txt\n");
    has(&output, "refused\nrebuilt");
    assert_eq!(world.run(&["diff", "--name-status"]).success().stdout, "M local/settings\n");
}

#[test]
fn a_linked_worktree_a_submodule_hooks_and_a_plain_folder_work() {
    let world = project();
    let prepare = "set -e; git init -q ../lib; echo lib > ../lib/file; git -C ../lib add .; git -C ../lib commit -qm lib
        git worktree add -q ../linked feature; cd ../linked; git -c protocol.file.allow=always submodule -q add $PWD/../lib
        git commit -qm Submodule; git gc -q; git config user.name Local
        cd ../workspace/.git/hooks; printf '#!/bin/sh\\necho hook ran\\n' > pre-commit; chmod +x pre-commit";
    world.sh(prepare).success();
    let script = "set -e; git submodule update --init --recursive; echo edited >> lib/file; touch new; git add -A; git commit -qm New; git log --format='%s %an'";
    let (id, output) = turn(&world, &["--worktree", "-C", "../linked"], script);
    has(&output, "hook ran\nNew Local\nSubmodule Test\nStart Test");
    world.run(&["apply", &id]).success();
    assert_eq!(world.read("../linked/lib/file"), "lib\nedited\n");

    let (id, _) = turn(world.write("../outside/a", "a\n"), &["--worktree", "-C", "../outside"], "cp a b");
    has(&world.run(&["apply", &id]).success().stdout, "A b\nApplied 1 file ");
}
