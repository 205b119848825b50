//! Hints for failures whose own message does not point at the policy: an unknown name, a missing key, a masked value.

use std::path::Path;

use ambit_host::real;
use ambit_policy::model::Key;
use ambit_policy::{Access, Answer, Grant, Policy, normal_host};
use ambit_sandbox_common::lock;
use ambit_secrets::{Kind, MASK};

use crate::caches::{Caches, pnpm_store};
use crate::context::RunContext;
use crate::report::{Denial, Report};
use crate::secrets::HiddenFiles;

/// What a program says when it finds no address, the character after the name, and the key and port that it needs.
const UNRESOLVED: [(&str, char, &str, u16); 2] = [
    ("ssh: Could not resolve hostname ", ':', "ssh.login", 22),
    ("could not translate host name \"", '"', "net.forward", 5432),
];
/// What git says when it cannot sign with a key in a file.
const NO_KEY: [&str; 2] = ["error: Couldn't load public key ", "error: Load key "];

const NO_GPG_KEY: &str = "gpg failed to sign the data";

/// How many files a hint names.
const NAMED: usize = 3;

/// A hint for the first line of a command's output that calls for one.
pub(super) fn missing_service(policy: &Policy, grant: &Grant, lines: &[&str]) -> Option<Report> {
    let is_missing = |access| grant.check(access) == Answer::NotGranted;
    let hint = |line: &&str| {
        let needs_ssh = NO_KEY.iter().any(|start| line.starts_with(start)) && is_missing(Access::Sign("git"));
        if needs_ssh || (line.contains(NO_GPG_KEY) && is_missing(Access::GpgSign("git"))) {
            let (key, agent) = if needs_ssh { (Key::Sign, "SSH agent") } else { (Key::GpgSign, "gpg") };
            if let Some(rule) = policy.rules().iter().find(|rule| !rule.permissions.list(key).is_empty()) {
                return Some(format!(
                    "only the commands of the rule at {} can sign, by their first words: `git -C DIR commit` is not `git commit`, and neither is a git that another program starts",
                    rule.source
                ));
            }
            return Some(format!(
                "git can sign through your {agent}, with no key in the sandbox. To allow it, add: {key} = [\"git\"]"
            ));
        }
        UNRESOLVED.iter().find_map(|&(before, after, key, port)| {
            let host = normal_host(line.split_once(before)?.1.split_once(after)?.0)?;
            let lacks = [Access::Login(&host, port), Access::Forward(&host, port)].map(|a| grant.check(a) == Answer::NotGranted);
            (lacks == [true; 2]).then(|| {
                format!("the sandbox knows only the names that the policy lists. To reach {host} at its usual port, add: {key} = [\"{host}:{port}\"]")
            })
        })
    };
    lines.iter().find_map(hint).filter(|_| cfg!(target_os = "linux")).map(Report::Warning)
}

/// Whether `output` shows a package manager that needed a download and could not get it.
pub(crate) fn misses_a_download(output: &str) -> bool {
    let signs = [
        "offline",
        "Forbidden",
        "E403",
        " 403 ",
        " 403)",
        " 403\n",
        "ENOTCACHED",
        "Could not transfer",
        "GOPROXY=off",
        "name resolution",
    ];
    signs.iter().any(|sign| memchr::memmem::find(output.as_bytes(), sign.as_bytes()).is_some())
}

/// An offline tool says that a package is not cached, although the user's own cache may have it.
pub(super) fn missing_download(context: &RunContext, grant: &Grant, lowercase: &str) -> Option<Report> {
    let signs = [
        "code enotcached",
        "not found in the cache",
        "wasn't found in the cache",
        "err_pnpm_no_offline",
        "lookup disabled by goproxy=off",
        "in offline mode",
        "for offline mode",
        "but --offline was specified",
    ];
    signs.iter().any(|sign| lowercase.contains(sign)).then_some(())?;
    let store = pnpm_store(&context.host);
    if lowercase.contains("err_pnpm_no_offline_tarball")
        && store.exists()
        && !grant.check(Access::Read(&store)).is_allowed()
    {
        return Some(Report::Warning(format!(
            "your pnpm store is hidden, since it holds the packages of all your projects. Install outside the sandbox, \
             or add: fs.read = [{store:?}]"
        )));
    }
    let changed = Caches::changed_manifests(&context.host);
    let names =
        changed.iter().take(NAMED).filter_map(|file| file.strip_prefix(context.host.workspace()).ok());
    let names: Vec<String> = names.map(|name| name.display().to_string()).collect();
    let remedy = match &names[..] {
        [] => "Name the package in one and install it, outside the sandbox".into(),
        _ if context.host.checkout() != context.host.workspace() => {
            "A worktree's changes count once they are applied".into()
        }
        names => format!(
            "What a command may have added to {} does not count until you review it and save or `touch` the file, \
             outside the sandbox and while no command runs",
            names.join(", ")
        ),
    };
    Some(Report::Warning(format!(
        "of your own downloads, commands see the public ones and those that this project's manifests and lock files \
         lead to. {remedy}"
    )))
}

/// Interpreters skip a folder that they may not read, and then say only that a module is missing.
pub(super) fn unreadable_library(context: &RunContext, grant: &Grant, output: &str) -> Option<Report> {
    let signs = [
        ("modulenotfounderror", "PYTHONPATH"),
        ("cannot find module", "NODE_PATH"),
        ("pkg-config", "PKG_CONFIG_PATH"),
    ];
    let names = signs.iter().filter(|(_, name)| context.host.var(name).is_some());
    let names =
        names.filter(|(sign, name)| output.contains(sign) && grant.check(Access::Env(name)).is_allowed());
    let folders = names.filter_map(|(_, name)| context.host.var(name)).flat_map(std::env::split_paths);
    let mut folders =
        folders.filter(|folder| folder.is_absolute() && folder.is_dir()).map(|folder| real(&folder));
    let denial =
        folders.find_map(|folder| Denial::of(grant, Access::Read(&folder), context.policy.variables()))?;
    let is_new = !lock(&context.refused).contains(&denial.target);
    is_new.then_some(Report::Denied(Denial { inferred: true, ..denial }))
}

/// Explains the placeholders in a failed command's output.
pub(super) fn masked_values(hidden: &HiddenFiles, workspace: &Path, output: &str) -> Option<Report> {
    let masked = output.contains(MASK).then(|| hidden.masked())?;
    let mut masked: Vec<_> = masked.iter().collect();
    if masked.iter().any(|path| path.starts_with(workspace)) {
        masked.retain(|path| path.starts_with(workspace));
    }
    masked.sort_by_key(|path| Kind::of(path) != Some(Kind::Dotenv));
    let names: Vec<String> = masked.iter().take(NAMED).map(|path| path.display().to_string()).collect();
    (!names.is_empty()).then(|| {
        Report::Warning(format!(
            "`{MASK}` stands for a secret in a masked file, such as {}. If the command needs a value of a certain \
             form, set that variable for it, or commit a harmless value to `.env.example`",
            names.join(", ")
        ))
    })
}
