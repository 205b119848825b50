//! Explains the system calls that are refused whatever the policy says. The filter answers them in the kernel, so
//! only the command's output shows them.

use crate::report::Report;

const NAMESPACES: &str = "the sandbox refuses new namespaces and mounts, with which a command could uncover hidden files. \
    No policy line allows them: turn the program's own sandbox off, as Chromium's `--no-sandbox` does, or run it outside ambit";
const TRACING: &str = "the sandbox lets a debugger trace only the processes of its own call. \
    No policy line changes that: start the program under the debugger, in the same call";
const SOCKETS: &str = "the sandbox refuses this kind of socket, which would bypass the proxy. \
    No policy line allows it: use TCP on 127.0.0.1 or a Unix stream socket, and $HTTPS_PROXY for other hosts";
const NO_ROUTE: &str = "the sandbox has no DNS and no route out, and this program did not use the proxy in $HTTPS_PROXY. \
    Point it at the proxy, or list its host and port under `net.forward`";

const NOT_PERMITTED: &[&str] = &["not permitted", "eperm"];

/// What a line must mention, how it must say that this failed, and the explanation.
const SIGNS: &[(&[&str], &[&str], &str)] = &[
    (&["unshare", "namespace", "cannot clone", "nsenter", "setns"], NOT_PERMITTED, NAMESPACES),
    (&["bwrap: "], &["no permissions to creat"], NAMESPACES),
    (&["mount: "], &["must be superuser", "permission denied"], NAMESPACES),
    (&["zygote"], &["no usable sandbox"], NAMESPACES),
    (&["ptrace"], &["not permitted", "no such process"], TRACING),
    (&["socket", "ping: "], NOT_PERMITTED, SOCKETS),
    (&[""], &["failure in name resolution", "eai_again", "unknownhostexception"], NO_ROUTE),
];

/// One warning for each kind of refused call that `output`, in lower case, shows.
pub(super) fn refused_calls(output: &str, has_explained_connection: bool) -> Vec<Report> {
    let has = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    let mut found: Vec<&str> = Vec::new();
    for &(subjects, failures, text) in SIGNS.iter().filter(|(_, failures, _)| has(output, failures)) {
        let lines: Vec<&str> = output.lines().collect();
        let is_shown = lines.iter().enumerate().any(|(index, line)| {
            // Python names the call in its traceback, and not in the error. An error that names a file is about that.
            let is_bare = line.ends_with("[errno 1] operation not permitted");
            let around = &lines[index.saturating_sub(if is_bare { 4 } else { 0 })..=index];
            has(line, failures) && around.iter().any(|line| has(line, subjects))
        });
        if is_shown && !found.contains(&text) && !(text == NO_ROUTE && has_explained_connection) {
            found.push(text);
        }
    }
    found.into_iter().filter(|_| cfg!(target_os = "linux")).map(|text| Report::Warning(text.into())).collect()
}
