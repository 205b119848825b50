//! The main job: a real Node project is repaired and committed, each step following from the last output.

use ambit_testkit::{Server, call, json, patch, say};

use crate::tiered_world;

#[test]
fn a_node_project_is_repaired_and_committed() {
    let world = tiered_world();
    let manifest = json!({
        "name": "shop",
        "version": "1.0.0",
        "scripts": { "test": "node test.js" },
        "dependencies": { "cents": "file:vendor/cents" },
    });
    world
        .write("package.json", manifest.to_string())
        .write(".gitignore", "node_modules\n")
        .write("vendor/cents/package.json", r#"{ "name": "cents", "version": "1.0.0" }"#)
        .write("vendor/cents/index.js", "module.exports = (price) => Math.round(price * 100);\n")
        .write(
            "total.js",
            "const cents = require('cents');\nmodule.exports = (price, count) => cents(price) + count;\n",
        )
        .write(
            "test.js",
            "require('assert').strictEqual(require('./total')(2.5, 4), 1000);\nconsole.log('all passed');\n",
        )
        .commit_all();

    let run = |cmd: &str| call("exec_command", json!({ "cmd": cmd, "yield_time_ms": 120_000 }));
    let server = Server::start(move |request| {
        let output = request.outputs().pop().unwrap_or_default();
        match request.step {
            0 => run("npm test"),
            1 if output.contains("Cannot find module 'cents'") => run("npm install --no-audit --no-fund"),
            2 if output.contains("added 1 package") => run("npm test"),
            3 if output.contains("254 !== 1000") => call("read_file", json!({ "path": "total.js" })),
            4 if output.contains(" + count") => {
                let line = output.lines().find(|line| line.contains(" + count")).unwrap();
                patch(&format!("*** Update File: total.js\n@@\n-{line}\n+{}", line.replace(" + ", " * ")))
            }
            5 if output.contains("M total.js") => run("npm test"),
            6 if output.contains("all passed") => run("git add -A && git commit -m 'Multiply by the count'"),
            7 if output.contains("exited with code 0") => say("Repaired."),
            step => panic!("step {step} did not expect this output:\n{output}"),
        }
    });
    let outcome = world.serve(&server, "").run(&["exec", "Make the tests pass, and commit"]).success();

    assert_eq!(outcome.stdout.trim(), "Repaired.");
    assert_eq!(world.git(&["log", "-1", "--format=%s by %an"]), "Multiply by the count by Test\n");
    assert_eq!(world.git(&["status", "--porcelain"]), "");
    world.sh("node test.js").success();
}
