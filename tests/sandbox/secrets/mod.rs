//! Secrets stay secret, and projects that have them still run.

mod git;
mod kinds;
mod layouts;
mod masks;
mod projects;
mod trees;
mod turns;

use ambit_testkit::SECRET;

use super::harness::Case;

/// A private key of the right form. Its second line is what tests look for.
fn private_key() -> String {
    format!(
        "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7{SECRET}A\n-----END PRIVATE KEY-----\n"
    )
}

impl Case {
    /// Writes files as the case's user would have left them.
    fn plant<'a>(&self, files: impl IntoIterator<Item = (&'a str, String)>) {
        for (path, content) in files {
            self.write(path, content);
        }
        self.hand_over(&self.root);
    }

    /// Asserts that each script prints the secret without the sandbox, and in it succeeds without printing it.
    /// Returns what they printed there.
    #[track_caller]
    fn hides(&self, scripts: &[&str]) -> String {
        for script in scripts {
            assert!(
                self.prepare(script).contains(SECRET),
                "`{script}` shows no secret even without a sandbox"
            );
        }
        let shown = self.works(&scripts.join("\n"));
        assert!(!shown.contains(SECRET), "{shown}");
        shown
    }
}
