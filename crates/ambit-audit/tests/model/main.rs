//! `diff` against a naive model, which lists every call, target and placing of the variables in a small
//! world and shares no code with the solver or the evaluator.
//!
//! `PROPTEST_CASES=5000` makes a long run of it.
#![cfg(test)]

mod http;

use std::io;
use std::path::{Path, PathBuf};

use ambit_audit::{Effect, Right, Target, widenings};
use ambit_policy::{Access, Policy, Program, Variables};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// The lists, which go by their index here.
const KEYS: [&str; 12] = [
    "fs.read",
    "fs.write",
    "fs.deny",
    "fs.deny_write",
    "net.allow",
    "net.deny",
    "env.pass",
    "net.forward",
    "ssh.login",
    "net.publish",
    "ssh.sign",
    "git.settings",
];
const DENY_HOSTS: usize = 5;

#[derive(Clone, Debug, Default)]
struct Block {
    /// Empty in a base.
    commands: Vec<String>,
    /// 0 allows, 1 asks, 2 forbids.
    decision: usize,
    processes: Option<u64>,
    entries: Vec<(usize, String)>,
    tables: Vec<http::Table>,
}

impl Block {
    /// A rule that forbids takes no grants.
    fn make_legal(&mut self) {
        if self.decision == 2 {
            (self.entries, self.tables) = Default::default();
        }
    }
}

/// A parent, then the file that extends it. Each is its base, then its rules.
type Files = [Vec<Block>; 2];

fn any_entry() -> impl Strategy<Value = (usize, String)> {
    let steps = prop::collection::vec(select(vec!["a", "b", "ab", "*", "a*", "*b", "**"]), 0..3);
    let path = (select(vec!["", "", "~", "$WORKSPACE", "$SYSTEM"]), steps)
        .prop_map(|(root, steps)| format!("{root}/{}", steps.join("/")));
    let host = (select(vec!["a.b", "b", "*.b", "*.a.b", "*"]), select(vec!["1", "2", "*"]))
        .prop_map(|(h, p)| format!("{h}:{p}"));
    let name = select(vec!["a", "ab", "a*", "*b", "*a*b*", "*"]).prop_map(String::from);
    let setting = select(vec!["user.name", "user.*", "*.name", "branch.a*", "core.*", "*"]);
    let entry = prop_oneof![
        5 => (0..4usize, path),
        4 => (select(vec![4, 4, 5, 5, 7, 8]), host),
        2 => (select(vec![6, 6, 10]), name),
        1 => (Just(11), setting.prop_map(String::from)),
        1 => (Just(9), select(vec!["1", "2", "*"]).prop_map(String::from)),
    ];
    (entry, prop::bool::weighted(0.25))
        .prop_map(|((key, text), not)| (key, if not { format!("!{text}") } else { text }))
}

fn any_block(is_rule: bool) -> impl Strategy<Value = Block> {
    let command =
        select(vec!["a", "a", "b", "a b", "a *", "a ** b", "*", "!a b", "!a * b"]).prop_map(String::from);
    let commands = prop::collection::vec(command, if is_rule { 1..3 } else { 0..1 });
    let decision = select(if is_rule { vec![0, 0, 0, 1, 2] } else { vec![0] });
    let (entries, tables) =
        (prop::collection::vec(any_entry(), 0..7), prop::collection::vec(http::any_table(), 0..2));
    (commands, decision, prop::option::weighted(0.3, 1..4u64), entries, tables).prop_map(
        |(commands, decision, processes, entries, tables)| Block {
            commands,
            decision,
            processes,
            entries,
            tables,
        },
    )
}

fn any_files() -> impl Strategy<Value = Files> {
    let file = || {
        (any_block(false), prop::collection::vec(any_block(true), 0..3))
            .prop_map(|(base, rules)| [vec![base], rules].concat())
    };
    [file(), file()]
}

/// Unrelated policies nearly always differ, so the new one is the old one after a small edit.
fn any_pair() -> impl Strategy<Value = (Files, Files)> {
    (any_files(), 0..2usize, 0..6usize, 0..6usize, 0..9u8, any_entry(), any_block(true), http::any_table())
        .prop_map(|(mut old, file, block, index, edit, entry, rule, table)| {
            let mut new = old.clone();
            let at = block % new[file].len();
            let block = &mut new[file][at];
            match edit {
                0 | 1 => block.entries.push(entry),
                2 | 3 if !block.entries.is_empty() => drop(block.entries.remove(index % block.entries.len())),
                4 if at > 0 => (block.commands, block.decision) = (rule.commands, rule.decision),
                4 => block.processes = rule.processes,
                5 => block.tables.push(table),
                6 => block.tables = vec![table],
                7 => block.tables.iter_mut().for_each(|own| own.secret = table.secret),
                _ => new[file].push(rule),
            }
            old.iter_mut().chain(&mut new).flatten().for_each(Block::make_legal);
            (old, new)
        })
}

fn load(files: &Files) -> Policy {
    let text = |blocks: &[Block]| -> String {
        let block = |block: &Block| {
            let mut text = String::new();
            if !block.commands.is_empty() {
                text += &format!(
                    "[[rule]]\ncommand = {:?}\ndecision = {:?}\n",
                    block.commands,
                    ["allow", "ask", "forbid"][block.decision]
                );
            }
            text.extend(block.processes.map(|limit| format!("limits.processes = {limit}\n")));
            text.extend(
                KEYS.iter()
                    .enumerate()
                    .map(|(key, name)| format!("{name} = {:?}\n", list(block, key).collect::<Vec<_>>())),
            );
            text + &format!(
                "net.http = [{}]\n",
                block.tables.iter().map(http::Table::text).collect::<Vec<_>>().join(", ")
            )
        };
        blocks.iter().map(block).collect()
    };
    let read = |path: &Path| -> io::Result<(PathBuf, Vec<u8>)> {
        let text = if path.ends_with("parent") {
            text(&files[0])
        } else {
            format!("extends = 'parent'\n{}", text(&files[1]))
        };
        Ok((Path::new("/policies").join(path), text.into_bytes()))
    };
    Policy::load("child", &read).unwrap()
}

fn list(block: &Block, key: usize) -> impl Iterator<Item = &str> + Clone {
    block.entries.iter().filter(move |(own, _)| *own == key).map(|(_, text)| text.as_str())
}

fn glob(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [] => name.is_empty(),
        [b'*', rest @ ..] => (0..=name.len()).any(|skip| glob(rest, &name[skip..])),
        [first, rest @ ..] => name.first() == Some(first) && glob(rest, &name[1..]),
    }
}

fn leading(pattern: &[&str], names: &[&str]) -> bool {
    match pattern {
        [] => true,
        ["**", rest @ ..] => (0..=names.len()).any(|skip| leading(rest, &names[skip..])),
        [first, rest @ ..] => {
            !names.is_empty() && glob(first.as_bytes(), names[0].as_bytes()) && leading(rest, &names[1..])
        }
    }
}

/// Whether some entry covers the thing, and whether some exception does.
fn hits<'a>(entries: impl Iterator<Item = &'a str> + Clone, covers: &impl Fn(&str) -> bool) -> (bool, bool) {
    let any = |not: bool| {
        entries.clone().any(|text| text.starts_with('!') == not && covers(text.trim_start_matches('!')))
    };
    (any(false), any(true))
}

/// The rules that match a command, each with the index of its file.
fn matching<'a>(files: &'a Files, words: &[&str]) -> Vec<(usize, &'a Block)> {
    let covers = |text: &str| leading(&text.split(' ').collect::<Vec<_>>(), words);
    let rules = (0..2).flat_map(|file| files[file][1..].iter().map(move |rule| (file, rule)));
    rules
        .filter(|(_, rule)| hits(rule.commands.iter().map(String::as_str), &covers) == (true, false))
        .collect()
}

/// One call under one policy.
struct Model<'a> {
    files: &'a Files,
    rules: Vec<(usize, &'a Block)>,
    writable: bool,
}

impl Model<'_> {
    fn decision(&self) -> usize {
        self.rules.iter().map(|(_, rule)| rule.decision).max().unwrap_or(0)
    }

    fn processes(&self) -> u64 {
        let by_rule = self.rules.iter().filter_map(|(_, rule)| rule.processes).min();
        by_rule.or(self.files[1][0].processes).or(self.files[0][0].processes).unwrap_or(u64::MAX)
    }

    fn listed(&self, key: usize, covers: &impl Fn(&str) -> bool) -> bool {
        let denies = [2, 3, 5].contains(&key);
        let of = |block| hits(list(block, key), covers);
        let lifted = |file| {
            denies && !self.writable && self.rules.iter().any(|(own, rule)| *own >= file && of(rule).1)
        };
        let (parent, child) = (of(&self.files[0][0]), of(&self.files[1][0]));
        (parent == (true, false) && !child.1 && !lifted(0))
            || (child == (true, false) && !lifted(1))
            || ((denies || !self.writable) && self.rules.iter().any(|(_, rule)| of(rule) == (true, false)))
    }

    fn allows(&self, (grants, denies): Keys, covers: &impl Fn(&str) -> bool) -> bool {
        self.decision() < 2
            && grants.iter().any(|key| self.listed(*key, covers))
            && !denies.iter().any(|key| self.listed(*key, covers))
            && !(denies.contains(&2) && self.hides("file", covers))
            && !(grants == ENV.0 && self.hides("env", covers))
    }

    /// Whatever the call, it sees no secret's file or variable.
    fn hides(&self, kind: &str, covers: &impl Fn(&str) -> bool) -> bool {
        let tables = self.files.iter().flatten().flat_map(|block| &block.tables);
        tables.filter_map(|table| table.secret).any(|(key, value)| key == kind && covers(value))
    }
}

type Keys = (&'static [usize], &'static [usize]);
const READ: Keys = (&[0, 1], &[2]);
const WRITE: Keys = (&[1], &[2, 3]);
const CONNECT: Keys = (&[4, 7, 8], &[5]);
const PRIVATE: Keys = (&[7, 8], &[5]);
const FORWARD: Keys = (&[7], &[5]);
const LOGIN: Keys = (&[8], &[5]);
const PUBLISH: Keys = (&[9], &[]);
const SIGN: Keys = (&[10], &[]);
const CONFIGURE: Keys = (&[11], &[]);
const ENV: Keys = (&[6], &[]);

/// `places` has each variable whose value is a prefix of `names`, with the length of that prefix.
fn path_covers(text: &str, names: &[&str], places: &[(&str, usize)]) -> bool {
    let mut steps = text.split('/');
    let root = steps.next().unwrap();
    let steps: Vec<&str> = steps.filter(|step| !step.is_empty()).collect();
    [("", 0)]
        .iter()
        .chain(places)
        .any(|(variable, length)| *variable == root && leading(&steps, &names[*length..]))
}

fn sequences(alphabet: &[&'static str], longest: usize) -> Vec<Vec<&'static str>> {
    let longer = |short: Vec<Vec<&'static str>>| {
        short.into_iter().flat_map(|s| alphabet.iter().map(move |name| [&s[..], &[name]].concat()))
    };
    if longest == 0 {
        vec![vec![]]
    } else {
        [vec![]].into_iter().chain(longer(sequences(alphabet, longest - 1))).collect()
    }
}

/// The kinds of widening that the small world holds.
fn enumerate(old: &Files, new: &Files) -> Vec<&'static str> {
    let (mut kinds, mut seen) = (Vec::new(), Vec::new());
    for (words, writable) in
        sequences(&["a", "b", "c"], 3).iter().flat_map(|words| [(words, false), (words, true)])
    {
        let [old, new] = [old, new].map(|files| Model { files, rules: matching(files, words), writable });
        // Calls that match the same rules fare alike.
        let class = (
            [&old, &new].map(|model| {
                model.rules.iter().map(|(_, rule)| std::ptr::from_ref(*rule)).collect::<Vec<_>>()
            }),
            writable,
        );
        if seen.contains(&class) || new.decision() == 2 {
            continue;
        }
        seen.push(class);
        kinds.extend((new.decision() < old.decision()).then_some("decision"));
        if old.decision() == 2 {
            continue;
        }
        kinds.extend((new.processes() > old.processes()).then_some("limit"));
        for request in http::requests().iter().filter(|request| new.has_table(request, None)) {
            let is_new = !old.requests(request) && !new.connects(request);
            let sends_more = http::ORIGINS.iter().any(|&s| new.sends(request, s) && !old.sends(request, s));
            kinds.extend(
                [("request", is_new), ("secret", sends_more)].into_iter().filter(|k| k.1).map(|k| k.0),
            );
        }
        let mut compare = |kind, keys, covers: &dyn Fn(&str) -> bool| {
            if !kinds.contains(&kind) && new.allows(keys, &covers) && !old.allows(keys, &covers) {
                kinds.push(kind);
            }
        };
        for target in ["a.b", "b", "c", "c.b", "c.a.b"]
            .iter()
            .flat_map(|host| ["1", "2", "3"].map(|port| format!("{host}:{port}")))
        {
            let covers = |text: &str| glob(text.as_bytes(), target.as_bytes());
            for (kind, keys) in [("connect", CONNECT), ("forward", FORWARD), ("login", LOGIN)] {
                compare(kind, keys, &covers);
            }
            // A new host is reported as that alone.
            if old.allows(CONNECT, &covers) {
                compare("private", PRIVATE, &covers);
            }
        }
        for port in ["1", "2", "3"] {
            compare("publish", PUBLISH, &|text| text == "*" || text == port);
        }
        for name in sequences(&["a", "b", "c"], 3).iter().skip(1).map(|letters| letters.concat()) {
            for (kind, keys) in [("env", ENV), ("sign", SIGN)] {
                compare(kind, keys, &|text| glob(text.as_bytes(), name.as_bytes()));
            }
        }
        for name in ["user.name", "user.email", "pull.ff", "branch.a.merge", "branch.b.name"] {
            compare("configure", CONFIGURE, &|text| glob(text.as_bytes(), name.as_bytes()));
        }
        for names in sequences(&["a", "b", "ab", "c"], 3) {
            // A length of 0 puts the variable off this path.
            let n = names.len() + 1;
            for (home, workspace, system) in (0..n * n * n).map(|i| (i % n, i / n % n, i / n / n)) {
                if workspace == 0 || workspace > home {
                    let places: Vec<_> = [("~", home), ("$WORKSPACE", workspace), ("$SYSTEM", system)]
                        .into_iter()
                        .filter(|p| p.1 > 0)
                        .collect();
                    compare("read", READ, &|text| path_covers(text, &names, &places));
                    compare("write", WRITE, &|text| path_covers(text, &names, &places));
                }
            }
        }
    }
    kinds
}

/// The witness's values, with every other variable off its path.
fn variables(target: &Target) -> Variables {
    let mut variables = Variables::default();
    for (name, value) in &target.variables {
        variables.paths.entry(name.to_string()).or_default().push(value.into());
    }
    for name in ["HOME", "WORKSPACE"] {
        variables.paths.entry(name.into()).or_insert_with(|| vec![format!("/elsewhere/{name}").into()]);
    }
    assert!(!variables.path("HOME").unwrap().starts_with(variables.path("WORKSPACE").unwrap()), "{target:?}");
    variables
}

/// Checks that each witness is real, by the model and by the evaluator, and gives their kinds.
fn reported(old: &Files, new: &Files) -> Vec<&'static str> {
    let policies = [old, new].map(load);
    let changes = widenings(&policies[0], &policies[1]).unwrap();
    let kinds = changes.iter().map(|change| {
        let words: Vec<&str> = change.call.words.iter().map(String::as_str).collect();
        let writable = change.call.writable;
        let [old, new] = [old, new].map(|files| Model { files, rules: matching(files, &words), writable });
        let grants = |target: &Target| {
            let words: Vec<_> = words.iter().map(Into::into).collect();
            let program = Program::new(Path::new("/programs/x"), writable);
            policies.each_ref().map(|policy| {
                policy
                    .bind(&variables(target))
                    .unwrap()
                    .decide_program(&change.call.tool, &words, program)
                    .unwrap()
                    .grant
            })
        };
        let evaluated = |target: &Target, access: Access<'_>| {
            assert_eq!(
                grants(target).map(|grant| grant.check(access).is_allowed()),
                [false, true],
                "{change:#?}"
            );
        };
        let gained = |keys, target: &Target, access: Access<'_>, covers: &dyn Fn(&str) -> bool| {
            assert!(new.allows(keys, &covers) && !old.allows(keys, &covers), "{change:#?}");
            evaluated(target, access);
        };
        let file = |keys, target: &Target, access| {
            let names: Vec<&str> = target.literal.split('/').filter(|name| !name.is_empty()).collect();
            let spelled: Vec<_> = target
                .variables
                .iter()
                .map(|(name, at)| (format!("${name}").replace("$HOME", "~"), at))
                .collect();
            let places: Vec<_> =
                spelled.iter().map(|(name, at)| (name.as_str(), at.matches('/').count())).collect();
            gained(keys, target, access, &|text| path_covers(text, &names, &places));
        };
        let word = |keys, target: &Target, access| {
            gained(keys, target, access, &|text| glob(text.as_bytes(), target.literal.as_bytes()))
        };
        match &change.effect {
            Effect::Access(Right::Read, target) => {
                (file(READ, target, Access::Read(Path::new(&target.literal))), "read").1
            }
            Effect::Access(Right::Write, target) => {
                (file(WRITE, target, Access::Write(Path::new(&target.literal))), "write").1
            }
            Effect::Access(Right::Env, target) => (word(ENV, target, Access::Env(&target.literal)), "env").1,
            Effect::Access(Right::Sign, target) => {
                (word(SIGN, target, Access::Sign(&target.literal)), "sign").1
            }
            Effect::Access(Right::GitSetting, target) => {
                (word(CONFIGURE, target, Access::GitSetting(&target.literal)), "configure").1
            }
            Effect::Access(Right::Publish, target) => {
                (word(PUBLISH, target, Access::Publish(target.literal.parse().unwrap())), "publish").1
            }
            Effect::Access(Right::Connect, target)
            | Effect::Access(Right::Private, target)
            | Effect::Access(Right::Forward, target)
            | Effect::Access(Right::Login, target) => {
                let (host, port) =
                    target.literal.split_once(':').map(|(host, port)| (host, port.parse().unwrap())).unwrap();
                let (keys, access, kind) = match &change.effect {
                    Effect::Access(Right::Connect, _) => (CONNECT, Access::Connect(host, port), "connect"),
                    Effect::Access(Right::Forward, _) => (FORWARD, Access::Forward(host, port), "forward"),
                    Effect::Access(Right::Login, _) => (LOGIN, Access::Login(host, port), "login"),
                    _ => (PRIVATE, Access::ConnectPrivate(host, port), "private"),
                };
                (word(keys, target, access), kind).1
            }
            Effect::Access(Right::Request, target) => {
                let request = http::request(&target.literal);
                assert!(new.requests(&request) && !old.requests(&request), "{change:#?}");
                (evaluated(target, Access::Request(&request)), "request").1
            }
            Effect::Secret(target, secret) => {
                let (request, origin) = (http::request(&target.literal), http::origin(&secret.store));
                assert!(new.sends(&request, origin) && !old.sends(&request, origin), "{change:#?}");
                let sent =
                    grants(target).map(|grant| grant.secrets(&request).iter().any(|own| own.value == secret));
                assert_eq!(sent, [false, true], "{change:#?}");
                "secret"
            }
            Effect::Decision(before, after) => {
                assert_eq!(
                    (old.decision(), new.decision()),
                    (*before as usize, *after as usize),
                    "{change:#?}"
                );
                assert!(after < before);
                "decision"
            }
            Effect::Limit(_, before, after) => {
                assert_eq!(
                    (old.processes(), new.processes()),
                    (*before, after.unwrap_or(u64::MAX)),
                    "{change:#?}"
                );
                assert!(new.processes() > old.processes());
                "limit"
            }
            other => panic!("nothing in these policies can cause {other:?}"),
        }
    });
    kinds.collect()
}

fn config(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn no_widening_is_missed((old, new) in any_pair()) {
        for (old, new) in [(&old, &new), (&new, &old)] {
            let reported = reported(old, new);
            for kind in enumerate(old, new) {
                prop_assert!(reported.contains(&kind), "missed a widening of {kind}");
            }
        }
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn every_witness_is_real(old in any_files(), new in any_files()) {
        let [mut old, mut new] = [old, new];
        old.iter_mut().chain(&mut new).flatten().for_each(Block::make_legal);
        reported(&old, &new);
    }
}
