//! Any text as a shell script. Rules rewrite a script at the offsets that a scan reports, so each offset must be
//! where a command really starts.

use ambit_shell::{Command, insert, mentions, quote, scan};

pub fn check(bytes: &[u8]) {
    let Ok(script) = str::from_utf8(bytes) else { return };
    let found = scan(script).commands;
    for (index, command) in found.iter().enumerate() {
        assert!(script.is_char_boundary(command.offset) && script.get(command.rest.clone()).is_some());
        assert!(command.wrapper.is_none_or(|wrapper| wrapper < index));
        // A script is scanned only if it mentions a rule's program, so a name that is missed here misses its rule.
        let name = &command.words[0];
        if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric()) {
            assert!(mentions(script, |word| word == name), "{name} is not mentioned");
        }
    }
    if let Some(command) = found.last() {
        check_insertion(script, command);
    }
    // The scan may give up on a word, but it must not read another word in its place.
    if let [command] = &scan(&format!("program {}", quote(script))).commands[..]
        && command.complete
    {
        assert_eq!(command.words, ["program", script], "quoting changed the word");
    }
}

/// A program that is put in front of a command gets that command's words as its arguments.
fn check_insertion(script: &str, command: &Command) {
    const STUB: &str = "/stub";
    let rewritten = insert(script, vec![(command.offset, STUB.into())]).unwrap();
    let again = scan(&rewritten);
    match again.commands.iter().find(|found| found.offset == command.offset) {
        Some(stub) => {
            assert!(stub.words[0] == STUB && stub.words[1..] == command.words, "{stub:?} for {command:?}")
        }
        None => assert!(!again.unknown.is_empty(), "the command is gone from {rewritten:?}"),
    }
}
