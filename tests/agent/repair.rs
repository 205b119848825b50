//! The main job, from end to end.

use ambit_testkit::{Server, assert_extends, has, patch, say, shell};

use crate::served_world;

#[test]
fn a_node_project_is_repaired_and_committed() {
    // Each reply is made from the real output before it.
    let server = Server::start(|request| {
        let Some(output) = request.outputs().pop() else { return shell("npm test") };
        let between = |start, end| Some(output.split_once(start)?.1.split_once(end)?.0);
        if let Some(module) = between("Cannot find module '", "'") {
            shell(&format!("npm install --offline --no-audit --no-fund ./vendor/{module}"))
        } else if output.contains("added 1 package") || output.contains("Success.") {
            shell("npm test")
        } else if let Some(file) = between("wrong total from ", "\n") {
            shell(&format!("grep -H reduce {file}"))
        } else if let Some(line) = between("total.js:", "\n") {
            patch(&format!("*** Update File: total.js\n@@\n-{line}\n+{}", line.replace("sum - ", "sum + ")))
        } else if output.contains("all tests pass") {
            shell("git add -A && git commit -q -m 'Fix the total' && git log -1 --format='commit %H'")
        } else {
            say(between("commit ", "\n").unwrap_or_else(|| panic!("no reply fits:\n{output}")))
        }
    });
    let world = served_world(&server, "");
    let test = "if (require('./total')([1, 2]) !== '$3') { console.log('wrong total from total.js'); process.exit(1) }\n\
                console.log('all tests pass')\n";
    world
        .write(".gitignore", "node_modules\n")
        .write(".npmrc", "update-notifier=false\n")
        .write("package.json", r#"{"name": "shop", "version": "1.0.0", "scripts": {"test": "node test.js"}}"#)
        .write("vendor/money/package.json", r#"{"name": "money", "version": "1.0.0"}"#)
        .write("vendor/money/index.js", "module.exports = amount => '$' + amount\n")
        .write("total.js", "const money = require('money')\nmodule.exports = all => money(all.reduce((sum, one) => sum - one, 0))\n")
        .write("test.js", test)
        .commit_all();

    let outcome = world.run(&["exec", "--json", "make the tests pass, then commit"]).success();

    let codes: Vec<_> =
        outcome.items("command_execution").iter().map(|item| item["exit_code"].clone()).collect();
    assert_eq!(codes, [1, 0, 1, 0, 0, 0]);
    assert_eq!(outcome.items("agent_message")[0]["text"], world.git(&["rev-parse", "HEAD"]).trim());
    has(&world.git(&["show", "HEAD:total.js"]), "sum + one");
    assert_eq!(world.git(&["status", "--porcelain"]), "");
    assert_eq!(outcome.events_of("policy.denied"), [""; 0]);
    world.sh("npm test").success();
    server.requests().windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));
    assert_eq!(server.connections(), 1);
}
