//! Embeds the agent as another program would. Each case runs in a copy of this program, in a scratch home folder.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../examples/embed.rs"]
mod embed;

use std::path::Path;

use ambit_session::{
    Answer, Builder, CallContext, Error, Event, Session, ToolCall, ToolResult, ToolSpec, Toolbox,
};
use ambit_testkit::{Request, Server, World, call, has, json, lacks, say, shell};

fn main() {
    ambit_session::init();
    let runtime = ambit_session::runtime().unwrap();
    match std::env::args().nth(1).as_deref() {
        Some("as-example") => embed::main().unwrap(),
        Some("as-two-sessions") => runtime.block_on(two_sessions()),
        Some("as-approver") => runtime.block_on(approvals()),
        Some("as-wide-policy") => runtime.block_on(wide_policies()),
        _ => {
            the_example_calls_its_own_tool();
            two_sessions_each_keep_their_policy();
            a_question_is_refused_without_an_approver();
            ceilings_and_trust_apply();
            println!("test result: ok. 4 passed");
        }
    }
}

fn world() -> World {
    World::new(std::env::current_exe().unwrap())
}

/// A model that runs its prompt as a script, or calls `deploy`, and then answers with the output.
fn obedient_model() -> Server {
    Server::start(|request: &Request| match request.messages("user").pop().unwrap().as_str() {
        _ if !request.outputs().is_empty() => say(&request.last_output()),
        "deploy" => call("deploy", json!({})),
        script => shell(script),
    })
}

async fn start(options: Builder) -> Session {
    options.start(&mut |_: &Event| {}).await.unwrap()
}

/// Takes a turn in a new thread. Returns the answer, followed by a line for each refusal.
async fn ask(session: &mut Session, prompt: &str) -> String {
    let mut refusals = String::new();
    let mut collect = |event: &Event| {
        if let Event::PolicyDenied(denial) = event {
            refusals += &format!("\nevent: {denial}");
        }
    };
    session.close_thread();
    session.turn(prompt, &mut collect).await.unwrap().answer.unwrap() + &refusals
}

fn the_example_calls_its_own_tool() {
    assert!(include_str!("../examples/embed.rs").lines().count() < 40);
    let server = Server::start(|request| match request.step {
        0 => call("next_ticket", json!({})),
        _ => say(&request.last_output()),
    });
    has(&world().serve(&server, "").run(&["as-example"]).success().stdout, "Ticket 7");
}

fn two_sessions_each_keep_their_policy() {
    let (world, server) = (world(), obedient_model());
    world.write("north/note", "polar").write("south/note", "tropic").serve(&server, "");
    world.write_policy("north.toml", r#"fs.deny = ["$WORKSPACE/south"]"#);
    world.write_policy("south.toml", r#"fs.deny = ["$WORKSPACE/north"]"#);
    world.run(&["as-two-sessions"]).success();
}

async fn two_sessions() {
    let mut north = start(Session::builder(".").policy("north.toml")).await;
    let mut south = start(Session::builder(".").policy("south.toml")).await;
    let script = "cat north/note south/note";
    let (northern, southern) = tokio::join!(ask(&mut north, script), ask(&mut south, script));
    has(&northern, "polar");
    lacks(&northern, "tropic");
    has(&northern, "south/note is refused by north.toml:");
    has(&southern, "tropic");
    lacks(&southern, "polar");
    has(&southern, "north/note is refused by south.toml:");

    assert_eq!(north.close(), [""; 0]);
    ask(&mut south, "touch north/new south/new").await;
    assert!(Path::new("south/new").exists() && !Path::new("north/new").exists());
}

struct Deploy;

impl Toolbox for Deploy {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec::new("deploy", "Deploys.", json!({"type": "object"}))]
    }

    fn run(&self, _call: &ToolCall, _context: CallContext<'_>) -> ToolResult {
        ToolResult::text("It is live.")
    }
}

fn a_question_is_refused_without_an_approver() {
    let (world, server) = (world(), obedient_model());
    world.write_policy("p.toml", "[[rule]]\nname = 'r'\nwhy = 'w'\ntool = 'deploy'\ndecision = 'ask'");
    world.serve(&server, "").run(&["as-approver"]).success();
}

async fn approvals() {
    let options = Session::builder(".").policy("p.toml").toolbox(Deploy);
    let alone = ask(&mut start(options.clone()).await, "deploy").await;
    has(&alone, "event: run deploy is refused by p.toml:");
    lacks(&alone, "It is live.");
    let declining = options.clone().approver(|_| Answer::No("Not today.".into()));
    let declined = ask(&mut start(declining).await, "deploy").await;
    has(&declined, "Not today.");
    lacks(&declined, "It is live.");
    has(&ask(&mut start(options.approver(|_| Answer::Once)).await, "deploy").await, "It is live.");
}

fn ceilings_and_trust_apply() {
    let (world, server) = (world(), obedient_model());
    world.write(world.outside.join("note"), "far away");
    world.write_policy(".ambit/policy.toml", &format!("fs.read = [{:?}]", world.outside));
    let ceiling = world.write_policy(
        world.home.join("ceiling.toml"),
        &format!("fs.read = [{:?}]\nfs.deny_write = [\"$WORKSPACE/kept\"]", world.outside),
    );
    world.write("kept", "as it was").serve(&server, &format!("ceiling = {ceiling:?}"));
    world.run(&["as-wide-policy"]).success();
    assert_eq!(world.read("kept"), "as it was");
}

async fn wide_policies() {
    let untrusted = ask(&mut start(Session::builder(".")).await, "cat ../outside/note").await;
    has(&untrusted, "outside/note is refused");
    lacks(&untrusted, "far away");

    let mut eager = start(Session::builder(".").policy("workspace").approver(|_| Answer::Once)).await;
    has(&ask(&mut eager, "echo changed > kept").await, "ceiling.toml");

    let missing = Session::builder(".").policy("missing.toml").start(&mut |_: &Event| {}).await;
    assert!(matches!(missing, Err(Error::Policy(_))));
}
