//! The outside programs that the tests drive. ambit itself needs none of them.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::run;

/// A script that succeeds if a program is there, and the Debian package that has it.
const NEEDED: &[(&str, &str)] = &[
    ("git --version", "git"),
    ("curl --version", "curl"),
    ("make --version", "make"),
    ("command -v openssl", "openssl"),
    ("command -v ps", "procps"),
    ("[ $(uname) != Linux ] || { unshare --version && setpriv --version; }", "util-linux"),
    ("cc --version", "gcc"),
    ("command -v ssh-agent", "openssh-client"),
    ("PATH=$PATH:/usr/sbin:/sbin command -v sshd", "openssh-server"),
    ("[ $(uname) != Linux ] || command -v initdb || ls /usr/lib/postgresql/*/bin/initdb", "postgresql"),
    ("[ $(uname) != Linux ] || command -v gdb", "gdb"),
    ("[ $(uname) != Linux ] || command -v strace", "strace"),
    ("[ $(uname) != Linux ] || command -v chromium || command -v google-chrome", "chromium"),
    ("command -v gpg", "gpg"),
    ("command -v gpg-agent", "gpg-agent"),
    ("node --version", "nodejs"),
    ("command -v npm", "npm"),
    // The sandbox tests leave the tester's own `PATH` behind.
    ("PATH=/usr/local/bin:/usr/bin python3 -c 'import ensurepip'", "python3-venv"),
    ("python3 -m pip --version", "python3-pip"),
    ("[ $(uname) != Linux ] || PATH=$PATH:/usr/sbin:/sbin ip -V", "iproute2"),
];

fn succeeds(script: &str) -> bool {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

/// Installs what the tests lack.
pub fn install_missing() -> Result<()> {
    install(NEEDED)
}

/// Installs what is missing with apt, or else says what to install.
pub fn install(needed: &[(&str, &str)]) -> Result<()> {
    let missing: Vec<&str> =
        needed.iter().filter(|(check, _)| !succeeds(check)).map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    ensure!(
        succeeds("command -v apt-get"),
        "the tests need these programs; install them and try again: {list}"
    );
    eprintln!("installing what the tests need: {list}");
    let sudo = if succeeds("[ $(id -u) = 0 ]") { "" } else { "sudo " };
    let script =
        format!("{sudo}apt-get update -q && {sudo}apt-get install -qy --no-install-recommends {list}");
    run(Command::new("sh").args(["-c", &script]))
}
