//! Many agents at once on one `$AMBIT_HOME`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ambit_testkit::{Outcome, Reply, Server, World, say, shell};

use super::{TIERS, thread_id};
use crate::Programs;

const AGENTS: usize = 32;
const STEPS: usize = 50;

/// Half of them share one workspace too. None goes past its first step until all have begun.
pub fn thirty_two_agents(programs: &Programs) {
    let begun = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&begun);
    let server = Server::start(move |request| {
        let (name, outputs) = (request.messages("user").pop().unwrap(), request.outputs());
        let done = outputs.iter().filter(|output| output.contains(&format!("ran-{name}"))).count();
        if outputs.is_empty() {
            counted.fetch_add(1, Ordering::SeqCst);
        }
        Reply::from(match done {
            _ if counted.load(Ordering::SeqCst) < AGENTS => {
                return Reply::from(shell(&format!("echo {}", request.step)))
                    .after(Duration::from_millis(200));
            }
            STEPS => say("done"),
            _ => shell(&format!("! cat .env && echo {done} >> {name}.txt && echo ran-{name}")),
        })
    })
    .forgetful();
    let world = World::new(&programs.ambit);
    world.serve(&server, "");
    let folder = |agent: usize| {
        if agent < AGENTS / 2 { world.root.join(format!("w{agent}")) } else { world.workspace.clone() }
    };
    for agent in 0..AGENTS {
        world.write(folder(agent).join(".env"), "A=1");
    }
    let started = Instant::now();
    let outcomes: Vec<Outcome> = std::thread::scope(|scope| {
        let start = |agent: usize| {
            let name = format!("agent{agent}");
            let mut command =
                world.ambit(&["exec", "--json", "--max-steps", "400", "--tier", TIERS[agent % 2], &name]);
            command.current_dir(folder(agent));
            scope.spawn(move || Outcome::of(&mut command).success())
        };
        (0..AGENTS).map(start).collect::<Vec<_>>().into_iter().map(|agent| agent.join().unwrap()).collect()
    });
    let seconds = started.elapsed().as_secs_f64();
    let lines: String = (0..STEPS).map(|step| format!("{step}\n")).collect();
    for (agent, outcome) in outcomes.iter().enumerate() {
        assert_eq!(world.read(folder(agent).join(format!("agent{agent}.txt"))), lines);
        assert!(outcome.items("error").is_empty(), "agent {agent}: {:?}", outcome.items("error"));
        world.run(&["log", "verify", &thread_id(outcome)]).success();
    }
    assert_eq!(outcomes.iter().map(thread_id).collect::<HashSet<_>>().len(), AGENTS);
    println!("{AGENTS} agents of {STEPS} steps at once in {seconds:.1} s; every journal verifies");
}
