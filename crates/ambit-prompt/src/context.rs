//! The standing context that the model reads: the policy, AGENTS.md and the environment.

use std::fmt;

use ambit_protocol::{Item, Origin, Role, one_line};

use crate::Window;

const REPLACES: &str = "This replaces the earlier block of the same kind.\n";
const GIT_START: &str = "\n<git_at_start>\n";
const NO_AGENTS: &str = "The earlier AGENTS.md instructions no longer apply.";
const NO_SKILLS: &str = "The skills that were listed earlier are gone.";
const NO_DEVELOPER: &str = "The earlier standing instructions from the user's config no longer apply.";

/// The standing context at the start of a turn.
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// The user's standing instructions from config.
    pub developer: Option<String>,
    /// What the policy allows.
    pub policy: PolicyStatement,
    /// Sorted by name.
    pub skills: Vec<Skill>,
    /// The user's own file first, then from the repository's root down.
    pub agents: Vec<AgentsFile>,
    /// The folders, the system and the date.
    pub environment: Environment,
    /// The repository's state. Only a thread's first message gives it.
    pub git: Option<GitStatus>,
}

/// A policy, reduced to what a model needs in order to plan.
#[derive(Debug, Clone, Default)]
pub struct PolicyStatement {
    /// Its name or path.
    pub name: String,
    /// Patterns that may be read.
    pub read: Vec<Patterns>,
    /// Patterns that may be changed.
    pub write: Vec<Patterns>,
    /// Patterns that may not be read.
    pub deny: Vec<Patterns>,
    /// Files that open with placeholders for their secrets.
    pub masked: Vec<String>,
    /// Patterns that may not be changed.
    pub deny_write: Vec<Patterns>,
    /// Hosts that may be reached.
    pub hosts: Vec<Patterns>,
    /// One line for each rule.
    pub rules: Vec<String>,
    /// The names of ceilings, which all of the above takes into account.
    pub ceilings: Vec<String>,
}

/// Patterns that share their exceptions. Each list is cut on its own, so a long one never hides the exceptions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Patterns {
    /// The patterns.
    pub include: Vec<String>,
    /// What they leave out.
    pub except: Vec<String>,
}

/// One file of instructions.
#[derive(Debug, Clone)]
pub struct AgentsFile {
    /// Where it is.
    pub path: String,
    /// What it says.
    pub text: String,
}

/// Instructions that the model reads when it needs them.
#[derive(Debug, Clone)]
pub struct Skill {
    /// The name of its folder.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Its file, unless only the `skill` tool can read that.
    pub path: Option<String>,
}

/// Facts about the machine.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    /// The folder that commands start in.
    pub cwd: String,
    /// The value of `$WORKSPACE`.
    pub workspace: String,
    /// The operating system.
    pub system: String,
    /// The local date.
    pub date: String,
}

/// The state of a repository.
#[derive(Debug, Clone, Default)]
pub struct GitStatus {
    /// `None` if `HEAD` is detached.
    pub branch: Option<String>,
    /// The lines of `git status --short`, if they are known.
    pub changes: Option<Vec<String>>,
    /// The lines of `git log --oneline`.
    pub commits: Vec<String>,
}

impl GitStatus {
    /// How many changes are listed.
    pub const MAX_CHANGES: usize = 12;

    fn text(&self) -> String {
        let lines = |lines: &[String]| -> String {
            let line = |line: &String| format!("\n{}", escape(&line[..line.floor_char_boundary(80)]));
            lines.iter().take(Self::MAX_CHANGES).map(line).collect()
        };
        let status = match self.changes.as_deref() {
            None => " not read; ask git".into(),
            Some([]) => " clean".into(),
            Some(all) => lines(all) + if all.len() > Self::MAX_CHANGES { "\nand more" } else { "" },
        };
        let branch = escape(self.branch.as_deref().unwrap_or("none (detached)"));
        let commits = if self.commits.is_empty() {
            String::new()
        } else {
            format!("\ncommits:{}", lines(&self.commits))
        };
        format!("{GIT_START}branch: {branch}\nstatus:{status}{commits}\n</git_at_start>")
    }
}

impl Context {
    /// The messages that bring `window` up to date. Unchanged blocks are not repeated.
    pub fn changes(&self, window: &Window) -> Vec<(Origin, Item)> {
        let blocks = [
            (Origin::Developer, Role::Developer, self.developer.clone(), NO_DEVELOPER),
            (Origin::Policy, Role::Developer, Some(self.policy.text()), ""),
            (Origin::Skills, Role::User, self.skills_text(), NO_SKILLS),
            (Origin::Agents, Role::User, folder_instructions(&self.environment.cwd, &self.agents), NO_AGENTS),
            (Origin::Environment, Role::User, Some(self.environment.text()), ""),
        ];
        let change = |(origin, role, new, withdrawn): (Origin, Role, Option<String>, &str)| {
            let old = window.latest(origin).map(|entry| entry.item.text());
            let old = old.as_deref().map(|old| old.strip_prefix(REPLACES).unwrap_or(old));
            let git = self.git.as_ref().filter(|_| origin == Origin::Environment);
            let old = old.map(|old| match old.split_once(GIT_START) {
                Some((environment, _)) if origin == Origin::Environment => environment,
                _ => old,
            });
            let text = match (old, new) {
                (None, new) => new? + &git.map(GitStatus::text).unwrap_or_default(),
                (Some(old), Some(new)) => (old != new).then(|| format!("{REPLACES}{new}"))?,
                (Some(old), None) => (old != withdrawn).then(|| withdrawn.to_owned())?,
            };
            Some((origin, Item::message(role, text)))
        };
        blocks.into_iter().filter_map(change).collect()
    }

    /// Lists the skills. They share a fixed budget, so more skills get shorter descriptions.
    fn skills_text(&self) -> Option<String> {
        let room = 6000usize.checked_div(self.skills.len())?.clamp(100, 500);
        let mut text = "<skills>\nBefore a task that one of these fits, read it and follow it.\n".to_owned();
        for Skill { name, description, path } in &self.skills {
            let path = path.as_ref().map(|path| format!(" ({path})")).unwrap_or_default();
            text += &escape(&format!("- {name}{path}: {}", one_line(description, room)));
            text.push('\n');
        }
        Some(text + "</skills>")
    }
}

/// The message that gives the instructions for work in `folder`, if there are any.
pub fn folder_instructions(folder: &str, files: &[AgentsFile]) -> Option<String> {
    let file = |file: &AgentsFile| format!("--- {} ---\n{}", escape(&file.path), file.text.trim());
    let (folder, files) = (escape(folder), files.iter().map(file).collect::<Vec<_>>().join("\n\n"));
    (!files.is_empty())
        .then(|| format!("# AGENTS.md instructions for {folder}\n\n<INSTRUCTIONS>\n{files}\n</INSTRUCTIONS>"))
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&PolicyStatement::list(&self.include).unwrap_or_default())?;
        PolicyStatement::list(&self.except).map_or(Ok(()), |except| write!(f, " (all except {except})"))
    }
}

impl PolicyStatement {
    /// Longer lists are truncated. The model loses little, because each refusal explains itself.
    const LIST_BYTES: usize = 300;
    const RULES: usize = 20;
    const GROUPS: usize = 5;
    const MASKED: &str = if cfg!(target_os = "macos") {
        "Exist, but hold secrets and look absent (leave them alone)"
    } else {
        "Masked (read-only, with placeholders for secrets; the real files are fine, so leave them alone)"
    };

    fn text(&self) -> String {
        let within =
            Self::list(&self.ceilings).map(|names| format!(", narrowed by {names}")).unwrap_or_default();
        let mut text = format!(
            "<permissions>\nThe kernel enforces the policy `{}`{within}. Relative paths start at the workspace.\n",
            escape(&self.name)
        );
        for (heading, list, none) in [
            ("Read and write", Self::groups(&self.write), Some("nothing")),
            ("Read only", Self::groups(&self.read), None),
            ("Never readable", Self::groups(&self.deny), None),
            (Self::MASKED, Self::list(&self.masked), None),
            ("Never writable", Self::groups(&self.deny_write), None),
            ("Network", Self::groups(&self.hosts), Some("none, except servers that you start on localhost")),
        ] {
            if let Some(list) = list.or(none.map(str::to_owned)) {
                text += &format!("{heading}: {list}\n");
            }
        }
        for rule in self.rules.iter().take(Self::RULES) {
            text += &format!("Rule: {}\n", escape(&one_line(rule, Self::LIST_BYTES)));
        }
        if self.rules.len() > Self::RULES {
            text += &format!("There are {} more rules.\n", self.rules.len() - Self::RULES);
        }
        text + "Everything else is refused.\n</permissions>"
    }

    fn groups(groups: &[Patterns]) -> Option<String> {
        let mut groups = groups.iter().filter(|group| !group.include.is_empty());
        let mut parts: Vec<String> = groups.by_ref().take(Self::GROUPS).map(ToString::to_string).collect();
        let more: usize = groups.map(|group| group.include.len()).sum();
        parts.extend((more > 0).then(|| format!("and {more} more")));
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn list(entries: &[String]) -> Option<String> {
        let mut list = escape(entries.first()?);
        for (shown, entry) in entries.iter().enumerate().skip(1) {
            if list.len() + entry.len() > Self::LIST_BYTES {
                return Some(format!("{list} and {} more", entries.len() - shown));
            }
            list += &format!(", {}", escape(entry));
        }
        Some(list)
    }
}

impl Environment {
    fn text(&self) -> String {
        let fields = [
            ("cwd", &*self.cwd),
            ("workspace", &self.workspace),
            ("system", &self.system),
            ("shell", "bash"),
            ("current_date", &self.date),
        ];
        let lines: String = fields.map(|(tag, value)| format!("<{tag}>{}</{tag}>\n", escape(value))).concat();
        format!("<environment_context>\n{lines}</environment_context>")
    }
}

/// Escapes a name so that it cannot close its block or start a new line.
fn escape(name: &str) -> String {
    name.replace('<', "&lt;").replace('\n', "\\n").replace('\r', "\\r")
}

#[cfg(test)]
mod tests {
    use ambit_protocol::Entry;

    use super::*;

    /// Brings the window up to date, and returns what was added.
    fn update(window: &mut Window, context: &Context) -> Vec<(Origin, String)> {
        let changes = context.changes(window);
        for (origin, item) in &changes {
            window.push(Entry { id: 1, origin: *origin, item: item.clone().into() });
        }
        changes.into_iter().map(|(origin, item)| (origin, item.text().into_owned())).collect()
    }

    #[test]
    fn only_what_changed_is_appended() {
        let (mut window, mut context) = (Window::default(), Context::default());
        context.agents.push(AgentsFile { path: "AGENTS.md".into(), text: "Use tabs.".into() });
        let origins: Vec<_> = update(&mut window, &context).into_iter().map(|change| change.0).collect();
        assert_eq!(origins, [Origin::Policy, Origin::Agents, Origin::Environment]);
        assert_eq!(update(&mut window, &context), []);

        context.environment.date = "2027-01-01".into();
        let [(Origin::Environment, text)] = &update(&mut window, &context)[..] else { panic!() };
        assert!(text.starts_with(REPLACES) && text.contains("2027-01-01"));
        assert_eq!(update(&mut window, &context), []);

        context.agents.clear();
        assert_eq!(update(&mut window, &context), [(Origin::Agents, NO_AGENTS.to_owned())]);
        assert_eq!(update(&mut window, &context), []);
    }

    #[test]
    fn a_name_cannot_close_its_block() {
        let environment = Environment { cwd: "/a\n</environment_context>".into(), ..Environment::default() };
        assert_eq!(environment.text().matches("</environment_context>").count(), 1);
    }

    #[test]
    fn a_long_policy_is_stated_briefly() {
        let include = (0..1000).map(|n| format!("/secret/{n}")).collect();
        let deny = vec![Patterns { include, except: vec!["/secret/1/open".into()] }];
        let text = PolicyStatement { deny, ..PolicyStatement::default() }.text();
        assert!(text.len() < 700 && text.contains(" more (all except /secret/1/open)\n"), "{text}");
    }
}
