//! Runs docs/guide/tighten-a-policy.md on a real project, with a scripted model.

use ambit_testkit::{Reply, Server, World, json, say, shell};

use super::audit;
use crate::policy::{docs, world};

const REPORT: &str = "import fs from 'node:fs';
import os from 'node:os';
import { total } from './total.mjs';
const mode = fs.readFileSync('.env', 'utf8').match(/NODE_ENV=(.*)/)[1];
const orders = fs.readFileSync(`${os.homedir()}/data/sales/2026/orders.csv`, 'utf8');
const { usd } = JSON.parse(fs.readFileSync('rates.json'));
fs.writeFileSync(`${os.homedir()}/reports/sales/total.txt`, `${mode}: ${total(orders) * usd}\\n`);
";
const TOTAL: &str = "export const total = orders => orders.trim().split('\\n').reduce((sum, line) => sum + +line.split(',')[1], 0);\n";
const TEST: &str = "import assert from 'node:assert';\nimport { total } from './total.mjs';\nassert.equal(total('a,1\\nb,2'), 3);\n";

/// Puts the page's values in the place of those that differ in each run.
fn as_printed(world: &World, mut output: String, port: u16) -> String {
    if output.starts_with("Thread ") {
        let report = audit(world, &[]);
        let thread = |key: &str| report["threads"][0][key].as_str().unwrap();
        for (own, shown) in [
            (thread("id").to_owned(), "01a2ad4b-8932-74fc-a841-55ce60963ac3"),
            (thread("opened")[..19].to_owned(), "2026-12-25T09:30:00"),
            (format!("by {},", thread("user")), "by me,"),
            (thread("policy_hash")[..19].to_owned(), "blake3:0f3c5a1d77e2"),
            (format!("tier {}", thread("tier")), "tier namespaces"),
            (
                format!(
                    "{} bytes sent, {} received",
                    report["hosts"][0]["sent"], report["hosts"][0]["received"]
                ),
                "87 bytes sent, 112 received",
            ),
        ] {
            output = output.replace(&own, shown);
        }
    }
    // The page's port is as long as one that the kernel picks, so the columns stay in line.
    output.replace(&format!("localhost:{port}"), "localhost:18080")
}

#[test]
fn the_guide_takes_a_project_from_a_broad_policy_to_a_reviewed_diff() {
    let rates = Server::any_route(|_| Reply::json(json!({"usd": 2})));
    let port = rates.port();
    let model = Server::start(move |request| {
        let fetch = format!("curl -fsS -o rates.json localhost:{port}/rates");
        let outputs = request.outputs();
        assert!(outputs.iter().all(|output| output.contains("exited with code 0")), "{outputs:#?}");
        let next = [&*fetch, "npm test", "npm run report"].get(outputs.len()).map(|script| shell(script));
        next.unwrap_or_else(|| say("The tests pass, and the report is in ~/reports/sales."))
    });
    let mut world = world();
    let scripts = json!({"name": "sales", "scripts": {"test": "node test.mjs", "report": "node report.mjs"}});
    world.write("package.json", scripts.to_string()).write("report.mjs", REPORT).write("total.mjs", TOTAL);
    world.write("test.mjs", TEST).write(".gitignore", ".env\n").serve(&model, "");
    world.write(".env", "NODE_ENV=production\nDB_PASSWORD=correct-horse-battery\n");
    for (file, text) in [
        ("data/sales/2026/orders.csv", "a,20\nb,1\n"),
        ("data/staff/payroll.csv", ""),
        ("notes/todo.txt", ""),
        ("reports/sales/README", ""),
    ] {
        world.write(world.home.join(file), text);
    }
    let actual = |file: &str| file.replace("18080", &port.to_string());
    docs::check_in(&mut world, "docs/guide/tighten-a-policy.md", actual, |world, output| {
        as_printed(world, output, port)
    });
    assert_eq!(world.read(world.home.join("reports/sales/total.txt")), "production: 42\n");
    assert_eq!(rates.requests().len(), 2);
}
