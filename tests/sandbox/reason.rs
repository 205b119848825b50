//! Why a script failed. A refusal test names the reasons that it expects, so that a typo or a missing program
//! cannot pass for the sandbox's work.

/// A way in which the sandbox makes a script fail. Tiers differ, so most tests accept more than one.
#[derive(Clone, Copy, Debug)]
pub enum Reason {
    /// An error from Landlock, seccomp or the supervisor, or from a mount that protects a path.
    Denied,
    /// The file or the process does not exist in the sandbox's namespaces.
    Hidden,
    /// Nothing listens at that address in the sandbox's network.
    Unreachable,
    /// A search such as `grep` ran without an error and found nothing, as in a masked file.
    NoMatch,
    /// The program printed this.
    Says(&'static str),
}

impl Reason {
    /// Whether this is why a script ended with that code and output.
    pub fn explains(self, code: i32, output: &str) -> bool {
        let messages: &[&str] = match self {
            Self::Denied => &[
                "Permission denied",
                "Operation not permitted",
                "Read-only file system",
                "Device or resource busy",
                "Invalid cross-device link",
            ],
            Self::Hidden => &["No such file or directory", "No such process"],
            Self::Unreachable => &["Connection refused", "curl: (7) Failed to connect"],
            Self::NoMatch => return code == 1 && output.is_empty(),
            Self::Says(text) => &[text],
        };
        // A shell exits with 127 when it cannot find the program.
        code != 127 && messages.iter().any(|message| output.contains(message))
    }
}

#[test]
fn a_mistake_in_a_script_is_no_refusal() {
    let reasons = [Reason::Denied, Reason::Hidden, Reason::Unreachable, Reason::NoMatch];
    for (code, output) in
        [(127, "bash: ./x: No such file or directory"), (1, "NameError: name 'os'"), (2, "")]
    {
        assert!(!reasons.iter().any(|reason| reason.explains(code, output)), "{output}");
    }
}
