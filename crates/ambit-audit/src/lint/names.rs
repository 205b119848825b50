//! Lints on methods, tools and git settings, for which the parser accepts any word.

use ambit_policy::model::{Key, Pattern, Rule};
use ambit_policy::{Glob, HARMLESS_GIT_SETTINGS, SHELL_TOOL, Source, suggestion};

use super::intent::{leading_words, permission_argument};
use super::{Linter, PROVIDER_TOOL};

const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// The other registered methods that the proxy passes on. Most are WebDAV's.
const RARE_METHODS: &str = "ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY \
    MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PROPFIND PROPPATCH QUERY REBIND REPORT SEARCH TRACE \
    UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL";

/// The tools whose calls are checked against a policy's rules.
const TOOLS: &[&str] = &[
    "apply_patch",
    "delegate",
    "exec_command",
    "hook",
    PROVIDER_TOOL,
    "read_file",
    "search",
    "skill",
    "update_plan",
    "view_image",
    "web_fetch",
    "web_search",
    "write_stdin",
    "mcp__*",
];

impl Linter<'_> {
    pub(super) fn names(&mut self) {
        for (rule, permissions) in self.policy.permission_sets() {
            // Each entry of a table has all its methods.
            for entry in permissions.list(Key::Http).clauses.iter().filter_map(|table| table.include.first())
            {
                self.methods(&entry.value, &entry.source, rule);
            }
            for entry in permissions.list(Key::GitSettings).entries() {
                self.git_setting(&entry.value, &entry.source, rule);
            }
            // With commands, any tool but the shell's is a dead entry.
            if let Some(rule) = rule.filter(|rule| rule.commands.is_none()) {
                self.tool(&rule.tool, &rule.source, Some(rule));
            }
        }
        // An unknown name is always refused, so a `cannot` test with a typo would pass without proving anything.
        for test in self.policy.tests() {
            self.tool(&Glob::literal(&test.tool), &test.source, None);
            for probe in test.can.iter().chain(&test.cannot) {
                self.methods(&probe.value.target, &probe.source, None);
            }
        }
    }

    fn methods(&mut self, pattern: &Pattern, source: &Source, rule: Option<&Rule>) {
        let Pattern::Request(request) = pattern else { return };
        let known = || METHODS.iter().copied().chain(RARE_METHODS.split(' ')).chain(["*"]);
        if let Some(method) = request.methods.iter().find(|method| !known().any(|known| known == *method)) {
            let message =
                format!("the methods for {} include `{method}`, which HTTP does not have", request.host);
            self.report("unknown-method", source, rule, message, &suggestion(method, METHODS));
        }
    }

    fn git_setting(&mut self, pattern: &Pattern, source: &Source, rule: Option<&Rule>) {
        if !names_any(pattern, HARMLESS_GIT_SETTINGS) {
            let message = format!(
                "`{pattern}` has no effect: only settings that are known to run no code can be granted"
            );
            let fix = format!("remove it, or pick from {}", HARMLESS_GIT_SETTINGS.join(", "));
            self.report("dead-entry", source, rule, message, &fix);
        }
    }

    fn tool(&mut self, tool: &Glob, source: &Source, rule: Option<&Rule>) {
        let pattern = Pattern::Name(tool.clone());
        let text = pattern.to_string();
        if let Some(inner) = permission_argument(&text) {
            let is_command = text.to_lowercase().starts_with(['b', 's']);
            let (key, value) =
                if is_command { ("command", leading_words(inner)) } else { ("fs.deny", inner.into()) };
            let message = format!("`{text}` is another agent's syntax, and names no tool");
            self.report(
                "unknown-tool",
                source,
                rule,
                message,
                &format!("did you mean `{key} = [\"{value}\"]`?"),
            );
        } else if !names_any(&pattern, TOOLS) {
            let message = format!("`{pattern}` is no tool that rules apply to");
            // Other agents, and the tools of some models, have these names.
            let meant = match pattern.to_string().to_lowercase().as_str() {
                "bash" | "shell" => SHELL_TOOL.into(),
                "edit" | "write" => "apply_patch".into(),
                "read" => "read_file".into(),
                _ => pattern.to_string(),
            };
            self.report("unknown-tool", source, rule, message, &suggestion(&meant, TOOLS));
        }
    }
}

fn names_any(pattern: &Pattern, known: &[&str]) -> bool {
    known.iter().any(|name| pattern.overlaps(&Pattern::Name(Glob::new(name))))
}
