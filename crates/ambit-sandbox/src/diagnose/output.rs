//! Infers refusals from a failed command's output, where watching every system call would cost too much.
//!
//! The output only suggests an access. It is reported if the evaluator refuses it and the user could have
//! made it, so that an ordinary failure is not blamed on the sandbox.

use std::fs::File;
use std::path::Path;

use ambit_host::real;
use ambit_policy::{Access, Grant, LOOPBACK_NAMES, Sourced, normal_host};
use ambit_sandbox_common::lock;
use memchr::memmem;

use super::calls::refused_calls;
use super::connection::direct_connection;
use super::hints;
#[cfg(target_os = "linux")]
use crate::backend::is_listened_on;
use crate::context::RunContext;
use crate::git::GitSecrets;
use crate::report::{Denial, DeniedAccess, Report};
use crate::secrets::FileSecrets;
use crate::tier::Tier;
use crate::widening::Widening;

const MAX_LINES: usize = 400;
const MAX_LINE_BYTES: usize = 2000;
const MAX_REPORTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symptom {
    Unreadable,
    ReadOnly,
    Busy,
    Unreachable,
}

const SYMPTOMS: &[(&str, Symptom)] = &[
    ("permission denied", Symptom::Unreadable),
    ("operation not permitted", Symptom::Unreadable),
    ("read-only file system", Symptom::ReadOnly),
    ("device or resource busy", Symptom::Busy),
    ("resource busy", Symptom::Busy),
    ("connection refused", Symptom::Unreachable),
    ("econnrefused", Symptom::Unreachable),
    ("failed to connect", Symptom::Unreachable),
    ("network is unreachable", Symptom::Unreachable),
    ("enetunreach", Symptom::Unreachable),
];

/// Checks a command's output against `grant`.
pub(crate) struct OutputCheck<'a> {
    pub context: &'a RunContext,
    pub secrets: &'a FileSecrets,
    pub git: &'a GitSecrets,
    pub grant: &'a Grant,
    pub tier: Tier,
}

impl OutputCheck<'_> {
    pub fn infer(&self, output: &str, cwd: &Path) -> Vec<Report> {
        let Self { context, grant, tier, .. } = *self;
        let mut lines: Vec<&str> =
            output.lines().rev().take(MAX_LINES).filter(|line| line.len() <= MAX_LINE_BYTES).collect();
        lines.reverse();
        let mut found: Vec<Denial> = Vec::new();
        // Most output has no symptom, and one search of the whole is much faster than one per line.
        let all = lines.join("\n").to_ascii_lowercase();
        let has_symptom =
            SYMPTOMS.iter().any(|(text, _)| memmem::find(all.as_bytes(), text.as_bytes()).is_some());
        for (index, line) in lines.iter().enumerate().take_while(|_| has_symptom) {
            let lower = line.to_ascii_lowercase();
            let Some((at, symptom)) =
                SYMPTOMS.iter().find_map(|(text, symptom)| Some((lower.find(text)?, *symptom)))
            else {
                continue;
            };
            // A debugger says this of the fast way to another process's memory, and then takes the slow one.
            if lower.starts_with("warning: ") && line.contains(" /proc/") {
                continue;
            }
            let denial = if symptom == Symptom::Unreachable {
                address(line).and_then(|(host, port)| connection(grant, tier, &host, port))
            } else {
                let mut names = names(line, at);
                if names.is_empty() {
                    // cargo puts the cause some lines below the path.
                    names =
                        lines[index.saturating_sub(3)..index].iter().flat_map(|line| quoted(line)).collect();
                }
                // A link in a denied folder cannot be followed, wherever it leads.
                likeliest(names, cwd).into_iter().map(|name| cwd.join(name)).find_map(|path| {
                    let link =
                        real(path.parent().unwrap_or(&path)).join(path.file_name().unwrap_or_default());
                    self.file(&real(&path), symptom).or_else(|| self.file(&link, symptom))
                })
            };
            let is_new = |denial: &Denial| {
                !found.iter().any(|earlier| earlier.target == denial.target)
                    && !lock(&context.refused).contains(&denial.target)
            };
            if let Some(denial) = denial.filter(is_new) {
                found.push(Denial { inferred: true, ..denial });
            }
        }
        let service = hints::missing_service(context.policy.policy(), grant, &lines);
        let is_explained =
            service.is_some() || found.iter().any(|denial| denial.access == DeniedAccess::Connect);
        let mut reports: Vec<_> = found.into_iter().take(MAX_REPORTS).map(Report::Denied).collect();
        reports.extend(limits_met(grant, &all));
        reports.extend(service);
        reports.extend(refused_calls(&all, is_explained));
        reports.extend(hints::unreadable_library(context, grant, &all));
        reports.extend(hints::missing_download(context, grant, &all));
        reports.extend(hints::masked_values(&self.secrets.files, context.host.workspace(), &all));
        reports.iter().for_each(|report| tracing::debug!("{report}"));
        reports
    }

    fn file(&self, path: &Path, symptom: Symptom) -> Option<Denial> {
        let (grant, tier) = (self.grant, self.tier);
        let denial = |access| self.secrets.denial(grant, access);
        match symptom {
            _ if tier == Tier::Namespaces && is_in_private_tmp(path) => None,
            // Nothing can be made there, so this is a message's wording and no path.
            _ if path.starts_with("/proc") && !path.exists() => None,
            // Only files and folders are opened, because opening a pipe or a device might block.
            Symptom::Unreadable if path.is_file() || path.is_dir() => {
                File::open(path).ok().and_then(|_| denial(Access::Read(path)))
            }
            Symptom::Unreadable if is_socket(path) => denial(Access::Socket(path)),
            // Creating a file in a hidden folder also fails with "permission denied".
            Symptom::Unreadable => denial(Access::Write(path)).filter(|denial| denial.source.is_some()),
            Symptom::ReadOnly => denial(Access::Write(path)),
            _ => denial(Access::Write(path)).or_else(|| {
                let settings =
                    [path.join("config"), path.join(".git/config")].into_iter().filter(|file| file.exists());
                let mut held = self.git.hidden_beneath(path).into_iter().chain(settings);
                held.find_map(|inner| {
                    let source = grant.check(Access::Write(&inner));
                    let note =
                        Some(format!("It cannot be moved or removed while it holds {}.", inner.display()));
                    let denial = Denial::of_access(Widening::Write(path.into()), source.source().cloned());
                    (!source.is_allowed()).then_some(Denial { note, ..denial })
                })
            }),
        }
    }
}

/// Warns of limits that the output suggests were hit. It is only a guess, since the error is an ordinary one.
fn limits_met(grant: &Grant, lowercase: &str) -> Vec<Report> {
    let memory = [
        "memoryerror",
        "cannot allocate memory",
        "out of memory",
        "insufficient memory",
        "failed to allocate",
    ];
    let limits = [
        ("memory", &grant.limits.memory, &memory[..]),
        ("file_size", &grant.limits.file_size, &["file too large", "file size limit exceeded"]),
    ];
    let met = |(key, limit, signs): (&str, &Option<Sourced<u64>>, &[&str])| {
        let Sourced { value, source } = limit.as_ref()?;
        let warning = format!("the command may have met `limits.{key}`, which is {value} bytes ({source})");
        signs.iter().any(|sign| lowercase.contains(sign)).then_some(Report::Warning(warning))
    };
    limits.into_iter().filter_map(met).collect()
}

/// Whether `path` can only be in the private `/tmp` or `/dev/shm` of the namespaces tier, where no policy applies.
pub(crate) fn is_in_private_tmp(path: &Path) -> bool {
    ["/tmp", "/dev/shm"].iter().any(|top| {
        path.starts_with(top)
            && path.ancestors().take_while(|up| *up != Path::new(top)).all(|up| !up.exists())
    })
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| std::os::unix::fs::FileTypeExt::is_socket(&meta.file_type()))
}

fn connection(grant: &Grant, tier: Tier, host: &str, port: u16) -> Option<Denial> {
    let is_local = LOOPBACK_NAMES.contains(&host);
    // If nothing listens on the port, the connection would fail without the sandbox too.
    let would_work = !is_local || (is_listened_on(port) && ambit_proxy::check_loopback(grant, port).is_err());
    (tier == Tier::Namespaces && would_work)
        .then(|| direct_connection(grant, if is_local { "localhost" } else { host }, port))
}

#[cfg(not(target_os = "linux"))]
fn is_listened_on(_: u16) -> bool {
    false
}

/// The file names that an error, whose cause starts at byte `at`, may be about.
fn names(line: &str, at: usize) -> Vec<&str> {
    let quoted = quoted(line);
    if !quoted.is_empty() {
        return quoted;
    }
    // Most lines read `PROGRAM: what it tried PATH: cause`, Java's `PATH (cause)`, and Ruby's `cause @ CALL - PATH`.
    let before = line[..at].strip_suffix(": ").or_else(|| line[..at].strip_suffix(" ("));
    // Go names the system call between the path and the cause.
    let before = before.map(|start| start.strip_suffix(": connect").unwrap_or(start));
    let before = before.map(|start| start.strip_suffix(" failed").unwrap_or(start));
    let after =
        || line[at..].split_once(" @ ")?.1.split_once(" - ").map(|(_, path)| path.split(" (").next())?;
    let Some(field) = after().or_else(|| before?.rsplit(": ").next()) else { return Vec::new() };
    let mut names = vec![field.trim()];
    names.extend(field.match_indices(' ').map(|(space, _)| &field[space + 1..]));
    names
}

/// Drops the candidates that are a path with the end of a sentence before it, such as `cannot create /a/b`.
fn likeliest<'a>(mut names: Vec<&'a str>, cwd: &Path) -> Vec<&'a str> {
    const VERBS: [&str; 10] =
        ["can", "could", "unable ", "failed ", "error ", "open ", "mkdir ", "creat", "writ", "remov"];
    let is_field = names.windows(2).all(|pair| pair[0].ends_with(pair[1]));
    if let Some(&whole) = names.first().filter(|_| is_field) {
        let is_path = |name: &&str| ["/", "./", "../"].iter().any(|start| name.starts_with(start));
        let is_sentence = VERBS.iter().any(|verb| whole.to_ascii_lowercase().starts_with(verb));
        let best =
            (names.iter().copied().find(|name| cwd.join(name).symlink_metadata().is_ok() || is_path(name)))
                .or(names.last().copied().filter(|_| is_sentence));
        names = vec![best.unwrap_or(whole)];
    }
    names.retain(|name| !name.is_empty() && !name.contains("://"));
    names
}

fn quoted(line: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for (open, close) in [('\'', '\''), ('"', '"'), ('`', '`'), ('‘', '’')] {
        // An apostrophe, as in "can't", does not open a quotation.
        let starts = line.match_indices(open).filter(|(at, _)| !line[..*at].ends_with(char::is_alphanumeric));
        let mut after = 0;
        for (at, mark) in starts {
            let start = at + mark.len();
            if let Some(length) = line[start..].find(close).filter(|_| at >= after) {
                found.push(&line[start..start + length]);
                after = start + length + 1;
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

/// The first `HOST:PORT` or `HOST port PORT` in a line.
fn address(line: &str) -> Option<(String, u16)> {
    let words = line.split(|c: char| c.is_whitespace() || "\"'(),".contains(c));
    let mut words: Vec<&str> = words.map(|word| word.trim_end_matches([':', '.'])).collect();
    words.retain(|word| !word.is_empty());
    (0..words.len()).find_map(|index| {
        let (host, port) = match words[index..] {
            [host, "port", port, ..] => (host, port),
            _ => words[index].rsplit_once(':')?,
        };
        let is_host = host == "localhost" || host.contains(['.', ':']) && !host.contains('/');
        Some((normal_host(host).filter(|_| is_host)?, port.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_found_in_common_messages() {
        for (line, want) in [
            ("cat: .env: Permission denied", ".env"),
            ("/bin/bash: line 1: ./my script.sh: Permission denied", "./my script.sh"),
            ("sh: 1: cannot create /etc/a: Permission denied", "/etc/a"),
            ("PermissionError: [Errno 13] Permission denied: '/a/b c'", "/a/b c"),
            ("Error: EACCES: permission denied, open '/a'", "/a"),
            ("python3: can't open file '/a.py': [Errno 13] Permission denied", "/a.py"),
            ("java.io.FileNotFoundException: /a/b c (Permission denied)", "/a/b c"),
            ("Permission denied @ rb_sysopen - /a/b (Errno::EACCES)", "/a/b"),
            ("dial unix /run/a.sock: connect: permission denied", "/run/a.sock"),
            ("opening /a/b failed: Permission denied", "/a/b"),
            ("sh: 1: cannot create new.txt: Permission denied", "new.txt"),
            ("bash: line 1: my notes: Permission denied", "my notes"),
            ("ls: cannot open directory ‘/root’: Permission denied", "/root"),
        ] {
            let names = names(line, line.to_ascii_lowercase().find("permission denied").unwrap());
            assert_eq!(likeliest(names, Path::new("/nowhere")), [want], "{line}");
        }
    }

    #[test]
    fn the_address_is_found_in_common_messages() {
        for (line, host, port) in [
            ("curl: (7) Failed to connect to localhost port 5432 after 0 ms", "localhost", 5432),
            ("Error: connect ECONNREFUSED 127.0.0.1:6379", "127.0.0.1", 6379),
            ("ssh: connect to host example.com port 22: Network is unreachable", "example.com", 22),
        ] {
            assert_eq!(address(line), Some((host.into(), port)), "{line}");
        }
    }
}
