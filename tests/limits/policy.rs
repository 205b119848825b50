//! What a policy can run into.

use ambit_testkit::{Outcome, World, has};

use super::{MIB, padded};
use crate::world;

fn show(world: &World, policy: &str) -> Outcome {
    world.write("policy.toml", policy).run(&["policy", "show", "policy.toml"])
}

/// The policy of size `limit` loads, and the next is refused with these words and a place.
#[track_caller]
fn edge(world: &World, limit: usize, words: &str, policy: impl Fn(usize) -> String) {
    show(world, &policy(limit)).success();
    let said = show(world, &policy(limit + 1)).exits(2).stderr;
    has(&said, words);
    has(&said, ".toml");
}

fn list(count: usize, entry: impl Fn(usize) -> String) -> String {
    format!("{:?}", (0..count).map(entry).collect::<Vec<_>>())
}

#[test]
fn a_policy_has_bounded_files() {
    let world = world();
    edge(&world, 4 * MIB, "over 4 MiB", |bytes| padded("version = 1", bytes));
    for n in 0..64 {
        world.write(format!("leaf{n}.toml"), "version = 1");
        let below = if n > 0 { format!("link{}.toml", n - 1) } else { "leaf0.toml".into() };
        world.write(format!("link{n}.toml"), format!("extends = '{below}'"));
    }
    edge(&world, 64, "at most 64 files", |files| {
        format!("extends = {}", list(files - 1, |n| format!("leaf{n}.toml")))
    });
    edge(&world, 16, "at most 16 files deep", |depth| format!("extends = 'link{}.toml'", depth - 3));
}

#[test]
fn a_pattern_is_bounded() {
    let (world, read) = (world(), |pattern: String| format!("fs.read = '{pattern}'"));
    edge(&world, 1024, "at most 1024 bytes", |bytes| read(format!("/{}", "a".repeat(bytes - 1))));
    edge(&world, 64, "at most 64 parts", |parts| read("/a".repeat(parts)));
    edge(&world, 16, "at most 16 wildcards", |stars| read(format!("/{}", "a*".repeat(stars))));
}

#[test]
fn a_host_is_no_longer_than_dns_allows() {
    let (world, allow) = (world(), |host: String| format!("net.allow = '{host}.example:443'"));
    edge(&world, 63, "not a host", |label| allow("a".repeat(label)));
    edge(&world, 253, "not a host", |name| allow("a.".repeat(120) + &"a".repeat(name - 248)));
}

#[test]
fn what_a_list_inherits_is_bounded() {
    let world = world();
    // An exception counts once for each parent's list that it applies to.
    for n in 0..50 {
        world.write(format!("parent{n}.toml"), format!("fs.read = '/{n}'"));
    }
    let parents = list(50, |n| format!("parent{n}.toml"));
    let policy = format!("extends = {parents}\nfs.read = {}", list(4_000, |n| format!("!/gone/{n}")));
    has(&show(&world, &policy).exits(2).stderr, "`fs.read` inherits over 200000 entries");

    // Each level has two files that extend both of the level below, which doubles the sets.
    let both = |level: usize| format!("extends = ['a{level}.toml', 'b{level}.toml']");
    for (level, side) in (0..8).flat_map(|level| [(level, 'a'), (level, 'b')]) {
        let text = match level {
            0 => format!("fs.read = '/{side}'"),
            _ => format!("{}\nfs.read = '!/gone/{side}{level}'", both(level - 1)),
        };
        world.write(format!("{side}{level}.toml"), text);
    }
    show(&world, &both(5)).success();
    has(&show(&world, &both(7)).exits(2).stderr, "256 or more sets of exceptions");
}

#[test]
fn learning_stops_for_a_command_that_always_wants_more() {
    let world = world();
    (1..=50).for_each(|n| _ = world.write(world.home.join(format!("data/{n}/file")), ""));
    world.write("job.sh", "echo >> runs; cat ~/data/$(wc -l < runs)/file\n");
    let outcome = world.run(&["policy", "learn", "--yes", "--why", "A job", "--", "sh", "job.sh"]).exits(1);
    has(&outcome.stderr, "still wants more after 50 runs");
    assert_eq!(world.read("runs").len(), 50);
}

#[test]
fn a_method_and_a_users_name_are_bounded() {
    let (world, table) = (world(), |line: String| format!("[[net.http]]\nhost = 'a.example'\n{line}"));
    edge(&world, 32, "is not a method", |letters| table(format!("methods = '{}'", "A".repeat(letters))));
    edge(&world, 256, "not a user's name", |bytes| {
        table(format!("secret.env = 'TOKEN'\nuser = '{}'", "a".repeat(bytes)))
    });
}
