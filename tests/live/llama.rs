//! llama.cpp's server.

use ambit_testkit::Value;

use super::servers::llama;
use super::{task, world_with};

/// The model only copies, so it writes a summary only if it has seen one asked for and written.
const SUMMARY_EXAMPLE: &str = "The history is about to be compacted. Call no tool. The user's messages, the plan \
    and the lists of files and commands are kept for you.<|im_end|>\n\
    <|im_start|>assistant\nSummary: I ran each script.<|im_end|>\n<|im_start|>user\n";

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn completes_a_turn_over_each_format() {
    let server = llama();
    super::completes_a_turn_over_each_format("llamacpp", server.port);
}

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn each_step_reuses_the_last_and_a_compaction_completes() {
    let server = llama();
    let world = world_with("llamacpp", server.port, "");
    world.write("check.sh", "echo All is well.");
    let exec =
        |words: &[&str]| world.run(&[&["exec", "--json", "--max-steps", "4"], words].concat()).success();
    let records = || -> Vec<Value> {
        let lines = world.run(&["log", "show", "--json"]).success().events();
        lines.iter().map(|line| line["record"].clone()).filter(|record| record["usage"].is_object()).collect()
    };
    let count = |record: &Value, name: &str| record["usage"][name].as_u64().unwrap();
    let again = "Run: sh check.sh";

    // Each turn is a new process, so the prefix has to come out of the journal unchanged.
    exec(&[&format!("{SUMMARY_EXAMPLE}{}", task("sh check.sh"))]);
    exec(&["resume", "--last", again]);
    exec(&["resume", "--last", again]);
    // A history this short is not worth compacting unasked.
    let compacted = exec(&["compact", "--last"]).events_of("context.compacted");
    exec(&["resume", "--last", again]);

    let records = records();
    assert!(records.len() >= 8, "the model made too few calls");
    // The request for the summary counts too. Only the one after it may start afresh.
    for pair in records.windows(2).filter(|pair| pair[0]["type"] != "compaction") {
        let (before, reused) = (count(&pair[0], "input_tokens"), count(&pair[1], "cached_input_tokens"));
        println!("{}: reused {reused} tokens; the request before had {before}", pair[1]["type"]);
        assert!(reused * 100 >= before * 95);
    }
    println!("{compacted:?}");
    assert_eq!(compacted[0]["method"], "summary");
}
