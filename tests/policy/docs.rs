//! The examples in the docs are run. A block marked `toml file=PATH` is written to that path, and each
//! `$ COMMAND` in a `console` block must print what follows it. `AMBIT_UPDATE_DOCS=1` rewrites the output.

use ambit_testkit::World;

use super::world;
use crate::source;

fn check(page: &str) {
    check_in(&mut world(), page, str::to_owned, |_, output| output);
}

/// `actual` fills in a file of the page, and `printed` replaces what differs from run to run in a command's output.
pub fn check_in(
    world: &mut World,
    page: &str,
    actual: impl Fn(&str) -> String,
    printed: impl Fn(&World, String) -> String,
) {
    // The user's own folders on `PATH` would take part in `check`.
    let own = std::env::split_paths(&world.env["PATH"]).next().unwrap();
    world.set_env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", own.display()));
    let written = std::fs::read_to_string(source(page)).unwrap();
    let mut commands = 0;
    let mut run = |(index, block): (usize, &str)| {
        let (info, body) = block.split_once('\n').filter(|_| index % 2 == 1).unwrap_or_default();
        if let Some(path) = info.strip_prefix("toml file=") {
            world.write(path, actual(body) + "\n");
        }
        if info != "console" {
            return block.to_owned();
        }
        let transcript = body.lines().filter_map(|line| line.strip_prefix("$ ")).map(|command| {
            commands += 1;
            let output = world.sh(&format!("exec 2>&1\n{command}")).stdout;
            let output = printed(world, output)
                .replace(world.workspace.to_str().unwrap(), "/home/me/app")
                .replace(world.home.to_str().unwrap(), "/home/me");
            format!("$ {command}\n{output}")
        });
        format!("console\n{}", transcript.collect::<String>().trim_end())
    };
    let real = written.split("\n```").enumerate().map(&mut run).collect::<Vec<_>>().join("\n```");
    if std::env::var_os("AMBIT_UPDATE_DOCS").is_some() {
        return std::fs::write(source(page), real).unwrap();
    }
    assert!(commands > 0);
    let difference =
        written.lines().zip(real.lines()).enumerate().find(|(_, (written, real))| written != real);
    assert!(
        written == real,
        "{page} is out of date; the first difference (line, written, real) is {difference:#?}"
    );
}

#[test]
fn the_reference_is_true() {
    check("docs/reference/policy.md");
}

#[test]
fn the_pages_on_secrets_and_other_agents_are_true() {
    check("docs/reference/http-rules.md");
    check("docs/reference/other-agents.md");
}

#[test]
fn the_walk_through_is_true() {
    check("docs/guide/write-a-policy.md");
    check("docs/guide/review-a-policy.md");
}

#[test]
fn every_policy_in_the_manual_is_whole_and_checks_clean() {
    let mut world = world();
    world.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
    let entries =
        ["docs", "docs/guide", "docs/reference"].map(|folder| std::fs::read_dir(source(folder)).unwrap());
    let pages = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension() == Some("md".as_ref()));
    let marks = ["extends", "[[rule", "[[net.", "[net]", "[fs]", "fs.", "net."];
    let mut checked = 0;
    for page in pages.chain([source("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks =
            text.split("\n```toml").skip(1).filter_map(|rest| rest.split_once("\n```")?.0.split_once('\n'));
        for (_, body) in blocks {
            if body.lines().any(|line| marks.iter().any(|mark| line.starts_with(mark))) {
                let said = world.write("p.toml", body).run(&["policy", "check", "p.toml"]);
                assert!(
                    said.stdout.starts_with("p.toml: clean"),
                    "{}: {}{}",
                    page.display(),
                    said.stdout,
                    said.stderr
                );
                checked += 1;
            }
        }
    }
    assert!(checked >= 10);
}
