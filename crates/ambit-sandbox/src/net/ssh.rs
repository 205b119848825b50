//! Sets a sandbox up for ssh and for signed commits: the agent's filter, and settings that need no `~/.ssh`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_host::{read_start, real, resolve};
use ambit_policy::{Access, Grant, Sourced};
use ambit_ssh::{Filter, KnownHost, Refusal};

use crate::backend::Spec;
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::git::Git;
use crate::program::Launcher;
use crate::report::{Denial, DeniedAccess, Report};
use crate::usage::Signature;

/// The most that is read of each `known_hosts` file, which is some hundred thousand keys.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The value of `$SSH_AUTH_SOCK` inside the sandbox.
pub(super) fn socket(context: &RunContext) -> PathBuf {
    // Longer names do not fit a socket's address.
    let path = context.scratch.join("ssh-agent");
    if path.as_os_str().len() < 100 { path } else { "/ambit-ssh-agent".into() }
}

pub(super) fn signs_commits(grant: &Grant) -> bool {
    grant.check(Access::Sign("git")).is_allowed()
}

/// Adds the agent's socket and ssh's settings to `spec`. Returns `None` if the grant does not need the agent.
pub(super) fn plan(context: &Arc<RunContext>, grant: &Arc<Grant>, spec: &mut Spec) -> Result<Option<Filter>> {
    let (logins, services) = (grant.logins(), &mut spec.services);
    if logins.is_empty() && grant.ssh.sign.is_empty() {
        return Ok(None);
    }
    services.agent = Some(socket(context));
    let text = if logins.is_empty() { String::new() } else { known_hosts(context) };
    let find = |Sourced { value, source }: &Sourced<ambit_policy::HostPattern>| {
        let known = KnownHost::find(&text, &value.host, value.port?);
        if !known.has_keys() {
            context.warn_once(format!(
                "ssh cannot log in to {value} ({source}), because ~/.ssh/known_hosts has no key for it: connect to it once outside ambit"
            ));
        }
        Some(known)
    };
    let hosts: Vec<KnownHost> = logins.iter().filter_map(find).collect();
    if !hosts.is_empty() {
        let list = context.scratch.join("known_hosts");
        match std::fs::File::create_new(&list) {
            Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => {
                return Err(Error::cannot("list the known hosts", &cause));
            }
            _ => {}
        }
        services.stand_ins.push((real(Path::new("/etc/ssh/ssh_config")), client_settings(&list)));
        services.stand_ins.push((list, hosts.iter().map(KnownHost::to_string).collect()));
    }
    let (granted, reporter, recorder) = (grant.clone(), context.clone(), context.clone());
    Ok(Some(Filter {
        agent: context.host.path_var("SSH_AUTH_SOCK"),
        may_sign: Box::new(move |namespace| granted.check(Access::Sign(namespace)).is_allowed()),
        hosts,
        on_signature: Box::new(move |ambit_ssh::Signature { is_login, purpose, fingerprint }| {
            let grant = if is_login { "ssh.login" } else { "ssh.sign" };
            recorder.recorder.note_signature(Signature { grant, purpose, key: fingerprint });
        }),
        on_refusal: Box::new(move |refusal| match denial(refusal) {
            Ok(denial) => reporter.report(Report::Denied(denial)),
            Err(warning) => reporter.warn_once(warning.into()),
        }),
    }))
}

/// Replaces the system's `ssh_config`, which can name files and programs that the sandbox cannot reach.
fn client_settings(known_hosts: &Path) -> String {
    let quoted =
        known_hosts.display().to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "");
    format!(
        "GlobalKnownHostsFile \"{quoted}\"\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking yes\n\
         CheckHostIP no\nUpdateHostKeys no\nIdentityFile /dev/null/none\nBatchMode yes\n"
    )
}

/// The text of the user's `known_hosts` files, except any that a command could have written.
fn known_hosts(context: &RunContext) -> String {
    let own = ["known_hosts", "known_hosts2"].map(|name| context.host.home().join(".ssh").join(name));
    let files = own.into_iter().chain(["/etc/ssh/ssh_known_hosts".into()]);
    let trusted: Vec<_> =
        files.filter(|file| !resolve(file).hops().any(|hop| context.may_be_written(hop))).collect();
    // An oversized file is not read in part, because its unread lines could revoke a key.
    let is_too_long = |file: &&PathBuf| file.metadata().is_ok_and(|meta| meta.len() > MAX_FILE_BYTES);
    if let Some(file) = trusted.iter().find(is_too_long) {
        context.warn_once(format!(
            "{} is over the limit of {} MiB, so no host's key is known: remove the lines that you do not need",
            file.display(),
            MAX_FILE_BYTES >> 20
        ));
        return String::new();
    }
    trusted.iter().filter_map(|file| read(file, MAX_FILE_BYTES)).collect::<Vec<_>>().join("\n")
}

fn read(file: &Path, max_bytes: u64) -> Option<String> {
    read_start(file, max_bytes).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

fn denial(refusal: Refusal) -> Result<Denial, &'static str> {
    let (note, remedy) = match refusal {
        Refusal::NoAgent => {
            return Err(
                "SSH keys are used through your agent, which cannot be reached: start ssh-agent, run `ssh-add`, and start ambit with its SSH_AUTH_SOCK",
            );
        }
        Refusal::NoKeys => return Err("your SSH agent holds no key: run `ssh-add` outside ambit"),
        Refusal::Namespace(name) => {
            let name: String = name.chars().take(64).collect();
            ("It was asked for a signature.", Some(format!("ssh.sign = [{}]", crate::report::quote(&name))))
        }
        Refusal::UnknownHost => (
            "It was asked to log in to a server whose key known_hosts gives to no host of `ssh.login`.",
            None,
        ),
        Refusal::Unbound => (
            "It logs in only to a server that has proved its key, which takes OpenSSH 8.9 or later in the sandbox, and an Ed25519, RSA, P-256 or P-384 host key.",
            None,
        ),
        Refusal::Forwarded => ("It cannot be forwarded to another host.", None),
        Refusal::Management => ("Its keys cannot be added, removed or locked from the sandbox.", None),
    };
    let denial = Denial::new(DeniedAccess::Connect, "the SSH agent".into(), None);
    Ok(Denial { note: Some(note.into()), remedy, ..denial })
}

/// The user's `user.signingKey` in a form that names no file, if git signs with SSH.
pub(super) fn signing_key(context: &RunContext, sandbox: &dyn Launcher) -> Option<String> {
    let workspace = context.host.workspace();
    let listed = Git { base: sandbox, repository: workspace }.run(&["config", "-z", "--list"], &[], None);
    let listed = String::from_utf8_lossy(&listed);
    let last =
        |name: &str| listed.rsplit('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('\n'));
    let named = last("user.signingkey").filter(|_| last("gpg.format") == Some("ssh"))?;
    let path =
        named.strip_prefix("~/").map_or_else(|| workspace.join(named), |rest| context.host.home().join(rest));
    let file = if named.ends_with(".pub") { path } else { path.with_added_extension("pub") };
    let key = ambit_ssh::public_key(named.trim_start_matches("key::"))
        .or_else(|| ambit_ssh::public_key(&read(&file, 64 << 10)?));
    if key.is_none() {
        context.warn_once(format!(
            "git cannot sign, because {} holds no public key: write it there with `ssh-keygen -y`",
            file.display()
        ));
    }
    // git 2.34 does not support `key::`, and every version treats a value that starts with `ssh-` as a key.
    key.map(|key| if key.starts_with("ssh-") { key } else { format!("key::{key}") })
}
