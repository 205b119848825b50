//! Runs that are long, crowded or starved. Each is bounded, checks its outcome and prints its figures.

mod crowd;
mod disk;
mod flaky;
mod hogs;
mod limits;
mod long;
mod waits;

use ambit_testkit::{Outcome, Request};

use crate::Job;

pub const JOBS: &[Job] = &[
    ("long", long::ten_thousand_steps),
    ("crowd", crowd::thirty_two_agents),
    ("output", hogs::five_gigabytes_of_output),
    ("runaway", hogs::runaways),
    ("disk", disk::full_disk),
    ("flaky", flaky::a_third_of_replies_fail),
    ("endless", limits::a_reply_that_never_ends_is_stopped),
    ("sessions", limits::sixty_four_sessions_run_and_no_more),
    ("ruled", limits::sixty_four_ruled_commands_run_and_no_more),
    ("waits", waits::side_by_side),
];

const TIERS: [&str; 2] = ["namespaces", "landlock"];

fn asks_for_summary(request: &Request) -> bool {
    request.input().last().unwrap().to_string().contains("about to be compacted")
}

fn thread_id(outcome: &Outcome) -> String {
    outcome.events_of("thread.started")[0]["thread_id"].as_str().unwrap().into()
}
