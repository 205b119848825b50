//! OpenSSH's own server and agent, for one test.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{fs, thread};

use tempfile::TempDir;

use crate::{Outcome, wait_until};

/// A process that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    /// Starts `ssh-agent`, for which `command` is set up, at `socket`.
    pub fn ssh_agent(mut command: Command, socket: &Path) -> Self {
        let agent = Self(command.args(["-D", "-a"]).arg(socket).stdout(Stdio::null()).spawn().unwrap());
        wait_until("the agent listens", || UnixStream::connect(socket).is_ok());
        agent
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// An sshd on loopback, with a folder of its own.
pub struct Sshd {
    /// Where it listens.
    pub port: u16,
    /// Who may log in.
    pub user: String,
    /// Its host key, as `TYPE BASE64`.
    pub key: String,
    folder: Arc<TempDir>,
}

/// As root, sshd wants a folder in `/run` and an account that is not locked. It gets both in a namespace.
const START: &str = r#"PATH=$PATH:/usr/sbin:/sbin
    sshd="$(command -v sshd) -i -E log -f config"
    [ $(id -u) = 0 ] || exec $sshd
    exec unshare -m sh -ec "mount -t tmpfs none /run; mkdir /run/sshd; mount --bind passwd /etc/passwd; exec $sshd""#;

impl Sshd {
    /// `key_type` is what follows `ssh-keygen -t`. `settings` are more lines for its config.
    pub fn start(key_type: &str, settings: &str) -> Self {
        let folder = Arc::new(tempfile::Builder::new().prefix("ambit-test-").tempdir_in("/var/tmp").unwrap());
        let (home, path) = (folder.path().display(), std::env::var("PATH").unwrap());
        let config = format!(
            "HostKey {home}/host\nAuthorizedKeysFile {home}/authorized\nStrictModes no\nUsePAM no\n\
             AuthenticationMethods publickey\nSetEnv \"PATH={path}\"\n{settings}\n"
        );
        fs::write(folder.path().join("config"), config).unwrap();
        fs::write(
            folder.path().join("passwd"),
            format!("git:*:0:0::{home}:/bin/sh\nsshd:*:99:99::/:/bin/false\n"),
        )
        .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut sshd = Self { port, user: String::new(), key: String::new(), folder };
        sshd.key = sshd
            .sh(&format!("ssh-keygen -qN '' -f host -t {key_type}; cut -d' ' -f1,2 host.pub"))
            .trim()
            .into();
        sshd.user = sshd.sh("[ $(id -u) = 0 ] && echo git || id -un").trim().into();

        let folder = Arc::downgrade(&sshd.folder);
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let Some(folder) = folder.upgrade() else { return };
                let stream = || OwnedFd::from(client.try_clone().unwrap());
                let mut shell = Command::new("sh");
                let mut server = shell
                    .args(["-c", START])
                    .current_dir(&*folder)
                    .stdin(stream())
                    .stdout(stream())
                    .spawn()
                    .unwrap();
                thread::spawn(move || server.wait());
            }
        });
        sshd
    }

    /// The server's folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a script that must succeed in that folder, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Outcome::of(Command::new("sh").args(["-ec", script]).current_dir(self.folder())).success().stdout
    }

    /// Lets the keys in this text log in.
    pub fn authorize(&self, keys: &str) {
        fs::write(self.folder().join("authorized"), keys).unwrap();
    }

    /// Its line in a `known_hosts` file, under the name `host`.
    pub fn known_as(&self, host: &str) -> String {
        format!("[{host}]:{} {}\n", self.port, self.key)
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("sshd said: {}", fs::read_to_string(self.folder().join("log")).unwrap_or_default());
        }
    }
}
