//! Random scripts, whose recorded use must be exactly what they did.

use std::collections::{BTreeMap, BTreeSet};

use ambit_testkit::{Value, shell};
use fastrand::Rng;

use super::{on_each_tier, paths, sink, used};

const CALLS: usize = 12;

/// A script, and what it does.
#[derive(Default)]
struct Script {
    lines: Vec<String>,
    reads: BTreeSet<String>,
    written: BTreeSet<String>,
    hosts: BTreeMap<String, u64>,
}

impl Script {
    /// `files` are those of the workspace, and are brought up to date.
    fn random(rng: &mut Rng, files: &mut BTreeSet<String>, hosts: &[String]) -> Self {
        let (mut this, mut pick) = (Self::default(), |limit: usize| rng.usize(..limit));
        for _ in 0..2 + pick(6) {
            let folder = ["", "src/", "a b/é/", &format!("new{}/deep/", pick(50))][pick(4)].to_owned();
            let (to, data) = (format!("{folder}f{}", pick(6)), format!("outside/d{}", pick(8)));
            let old = files.iter().nth(pick(files.len().max(1))).cloned();
            let (line, target) = match (pick(10), old) {
                (0, Some(old)) => {
                    files.remove(&old);
                    (format!("rm '{old}'"), None)
                }
                (1, Some(old)) if old != to => {
                    files.remove(&old);
                    (format!("mv '{old}' '{to}'"), Some(to))
                }
                (2, Some(old)) => (format!("sed -i s/^/x/ '{old}'"), Some(old)),
                (3, Some(old)) => {
                    (format!("printf y | dd of='{old}' conv=notrunc,nocreat status=none"), Some(old))
                }
                (4, _) => {
                    this.reads.insert(data.clone());
                    (format!("cp ../{data} '{to}'"), Some(to))
                }
                (5, _) => {
                    this.reads.insert(data.clone());
                    (format!("ln -sf $PWD/../{data} $TMPDIR/link; wc -c < $TMPDIR/link"), None)
                }
                (6 | 7, _) => {
                    let host = &hosts[pick(hosts.len())];
                    *this.hosts.entry(host.clone()).or_default() += 1;
                    let route =
                        ["", "--noproxy '' -x $HTTP_PROXY", "--noproxy '' -p -x $HTTP_PROXY"][pick(3)];
                    (format!("curl -fs {route} http://{host}/"), None)
                }
                _ => (format!("echo 1 >> '{to}'"), Some(to)),
            };
            this.lines.push(format!("mkdir -p './{folder}'; {line}"));
            this.written.extend(target.clone());
            files.extend(target);
        }
        this
    }
}

#[test]
fn the_recorded_hosts_changes_and_granted_reads_are_what_random_scripts_did() {
    on_each_tier(|world| {
        let seed = std::env::var("AMBIT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut rng = Rng::with_seed(seed);
        let (_servers, hosts): (Vec<_>, Vec<_>) = (0..3).map(|_| sink()).unzip();
        let mut files: BTreeSet<String> = ["f0", "f1", "src/f0", "src/f2"].map(String::from).into();
        files.iter().for_each(|file| _ = world.write(file, "0\n"));
        (0..8).for_each(|n| _ = world.write(format!("../outside/d{n}"), "0\n"));
        let mut next = || (files.clone(), Script::random(&mut rng, &mut files, &hosts), files.clone());
        let scripts: Vec<_> = (0..CALLS).map(|_| next()).collect();

        let policy = format!("fs.read = ['{}']\nnet.allow = {hosts:?}", world.outside.display());
        let calls =
            scripts.iter().map(|(_, script, _)| shell(&format!("set -e\n{}", script.lines.join("\n"))));
        let turn = world.play_with("", &policy, calls);
        turn.says(&["code 0"; CALLS]);
        for ((before, script, after), used) in scripts.iter().zip(used(&world, &turn.outcome.thread_id())) {
            let label = |kind: &str, file: &String| format!("{kind} workspace/{file}");
            let changes =
                (after - before).iter().map(|file| label("add", file)).collect::<Vec<_>>().into_iter();
            let changes = changes.chain(before.difference(after).map(|file| label("delete", file)));
            let updated = before.intersection(after).filter(|file| script.written.contains(*file));
            let changes: Vec<_> = changes.chain(updated.map(|file| label("update", file))).collect();
            assert_eq!(paths(&world, &used["changes"]), changes, "{:#?}", script.lines);
            assert_eq!(
                paths(&world, &used["reads"]),
                Vec::from_iter(script.reads.clone()),
                "{:#?}",
                script.lines
            );
            let count =
                |it: &Value| (it["host"].as_str().unwrap().to_owned(), it["connections"].as_u64().unwrap());
            let contacts = used["contacts"].as_array().into_iter().flatten().map(count);
            assert_eq!(contacts.collect::<BTreeMap<_, _>>(), script.hosts, "{:#?}", script.lines);
        }
    });
}
