//! Signs commits and tags with the user's OpenPGP keys, which stay outside the sandbox.
//!
//! gpg's agent is only ever shown a hash, so a filter in front of it could not tell a commit from a release or a
//! mail. Instead, git is given a script that hands the whole object to ambit, which checks it and runs gpg.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use ambit_host::Guard;
use ambit_log::OrLog;
use ambit_policy::{Access, Answer, Grant, PathPattern};

use crate::context::RunContext;
use crate::error::Error;
use crate::git::add_git_setting;
use crate::usage::Signature;

/// Where the script finds ambit. Like the proxy's port, it exists only for the sandbox that has the grant.
pub(super) const PORT: u16 = 61081;
const MAX_OBJECT_BYTES: u64 = 16 << 20;

/// git signs by `gpg --status-fd=2 -bsau KEY`. Each field of the request and the reply ends with a zero byte.
const SCRIPT: &str = r#"[ "$2" = -bsau ] || exec gpg "$@"
exec 3<>/dev/tcp/127.0.0.1/PORT || exit
{ printf '%s\0' "$3"; cat; printf '\0'; } >&3
IFS= read -r -d '' signature <&3
IFS= read -r -d '' messages <&3
printf %s "$signature"
printf %s "$messages" >&2
[ -n "$signature" ]
"#;

pub(super) fn is_granted(grant: &Grant) -> bool {
    grant.check(Access::GpgSign("git")).is_allowed()
}

/// The script lies outside `$TMP`, so that no command can change what another runs with this grant.
fn script(context: &RunContext) -> PathBuf {
    context.scratch.join("gpg")
}

/// Writes the script if `grant` needs it, and lets the grant run it.
pub(crate) fn prepare(context: &RunContext, grant: &mut Grant) -> Result<(), Error> {
    let Answer::Allowed(source) = grant.check(Access::GpgSign("git")) else { return Ok(()) };
    let (source, file, shell) = (source.clone(), script(context), context.shell());
    if cfg!(target_os = "macos") || !shell.ends_with("bash") {
        let remedy = "it needs Linux and bash; take the line out, or sign outside ambit";
        return Err(Error::unenforceable("gpg.sign", "git", &source, remedy));
    }
    let text = format!("#!{} -p\n{}", shell.display(), SCRIPT.replace("PORT", &PORT.to_string()));
    let made = File::options().write(true).create_new(true).mode(0o700).open(&file);
    match made.and_then(|mut made| made.write_all(text.as_bytes())) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
            return Err(Error::cannot("write git's signing program", &cause));
        }
        _ => {}
    }
    let allow = |layer: &mut Grant| layer.fs.read.push(PathPattern::new(&file, []), source.clone());
    grant.ceilings.iter_mut().for_each(allow);
    allow(grant);
    Ok(())
}

pub(super) fn configure(context: &RunContext, grant: &Grant, env: &mut BTreeMap<OsString, OsString>) {
    if is_granted(grant) {
        add_git_setting(env, "gpg.openpgp.program", script(context).into());
    }
}

pub(super) fn serve(context: &RunContext, mut connection: &TcpStream) {
    let (signature, messages) = sign(context, connection).unwrap_or_else(|why| {
        context.warn_once(format!("nothing was signed with your OpenPGP key, because {why}"));
        Default::default()
    });
    connection.write_all(&[signature, vec![0], messages, vec![0]].concat()).or_log("send a signature");
}

/// gpg's signature and its messages, or a reason.
fn sign(context: &RunContext, connection: &TcpStream) -> Result<(Vec<u8>, Vec<u8>), String> {
    let mut request = BufReader::new(connection.take(MAX_OBJECT_BYTES));
    let mut field = || {
        let mut bytes = Vec::new();
        request.read_until(0, &mut bytes).or_log("read a request for a signature");
        bytes.pop_if(|last| *last == 0).map(|_| bytes).ok_or("the request was cut short, or is over 16 MiB")
    };
    let (key, object) = (field()?, field()?);
    if !is_commit_or_tag(&object) {
        return Err("`gpg.sign` covers only git's commits and tags".into());
    }
    let key = String::from_utf8(key).map_err(|_| "the key's name is not text")?;
    let arguments = ["--batch", "--no-tty", "--status-fd=2", "-bsa", &format!("--local-user={key}")];
    let guard = Guard::new(context.rules().policy(), &context.host);
    let gpg = guard.command("gpg".as_ref(), &arguments.map(OsString::from), Path::new("/"));
    let mut gpg = gpg.map_err(|why| format!("gpg cannot be run: {why}"))?;
    let started = gpg.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|why| format!("gpg cannot be started: {why}"))?;
    // gpg prints too little to fill a pipe before it has read everything. If it fails early, it says why below.
    child.stdin.take().map(|mut input| input.write_all(&object).or_log("hand gpg an object"));
    let output = child.wait_with_output().map_err(|why| format!("gpg cannot be waited for: {why}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let last = said.lines().rfind(|line| line.starts_with("gpg: ")).unwrap_or("gpg failed");
        return Err(format!(
            "of \"{last}\": check that `git commit -S` works outside ambit, which also unlocks the key"
        ));
    }
    context.recorder.note_signature(Signature { grant: "gpg.sign", purpose: "git".into(), key });
    Ok((output.stdout, output.stderr))
}

fn is_commit_or_tag(object: &[u8]) -> bool {
    let text = String::from_utf8_lossy(object);
    let Some((headers, _)) = text.split_once("\n\n") else { return false };
    let headers: Vec<(&str, &str)> = headers.split('\n').filter_map(|line| line.split_once(' ')).collect();
    let is_id = |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    match headers[..] {
        _ if !text.starts_with("tree ") && !text.starts_with("object ") => false,
        [("tree", id), ..] => is_id(id) && headers.iter().any(|(name, _)| *name == "committer"),
        [("object", id), ("type", _), ("tag", _), ..] => is_id(id),
        _ => false,
    }
}
