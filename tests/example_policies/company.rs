//! A company's servers, all real and all on loopback: a package mirror, PostgreSQL and a code host.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::{fs, path::PathBuf};

use ambit_testkit::{Daemon, Outcome, Sshd, World, wait_until};

use crate::world;

/// What the mirror demands.
pub const TOKEN: &str = "mirror-token-5be1c07d";
const NOBODY: u32 = 65534;

pub struct Company {
    pub mirror_port: u16,
    pub database_port: u16,
    pub code_host: Sshd,
    servers: [Daemon; 2],
    /// Where the servers keep their files.
    world: World,
}

impl Company {
    pub fn start() -> Self {
        let world = world();
        let ((mirror, mirror_port), (database, database_port)) = (mirror(&world), database(&world));
        Self {
            mirror_port,
            database_port,
            code_host: Sshd::start("ed25519", ""),
            servers: [mirror, database],
            world,
        }
    }

    /// The certificate of the company's own authority.
    pub fn root_certificate(&self) -> PathBuf {
        self.world.root.join("root.pem")
    }

    /// What the mirror has answered since this was last asked, as `STATUS METHOD PATH` lines.
    pub fn take_mirror_log(&self) -> String {
        self.world.sh("cat ../requests; rm ../requests").success().stdout
    }
}

fn mirror(world: &World) -> (Daemon, u16) {
    let certify =
        "set -e; cd ..; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=Root -keyout root.key -out root.pem
        $new -subj /CN=Mirror -keyout mirror.key -out mirror.pem -CA root.pem -CAkey root.key \
            -addext subjectAltName=DNS:packages.example.com -addext basicConstraints=CA:FALSE";
    world.sh(certify).success();
    let mut python = world.command("python3");
    let mut server = Daemon(
        python
            .args(["-c", include_str!("mirror.py")])
            .env("TOKEN", TOKEN)
            .stderr(Stdio::inherit())
            .spawn()
            .unwrap(),
    );
    let port: u16 =
        BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    let url = format!("https://packages.example.com:{port}");
    Outcome::of(world.command("sh").args(["-c", include_str!("packages.sh"), "sh", &url])).success();
    (server, port)
}

fn database(world: &World) -> (Daemon, u16) {
    // PostgreSQL does not run as root.
    let is_root = nix::unistd::geteuid().is_root();
    if is_root {
        fs::set_permissions(&world.root, fs::Permissions::from_mode(0o711)).unwrap();
        chown(&world.outside, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let shell = |script: &str| {
        let mut shell = world.command("sh");
        if is_root {
            shell.uid(NOBODY).gid(NOBODY);
        }
        // Debian keeps the server's programs off the `PATH`.
        let find = "for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done";
        shell.args(["-c", &format!("{find}; exec {script}")]).current_dir(&world.outside);
        shell
    };
    Outcome::of(&mut shell("initdb --no-sync --no-locale -A trust -U app -D data")).success();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let start = format!(
        "postgres -F -D data -h 127.0.0.1 -p {port} -k '' -c dynamic_shared_memory_type=mmap > log 2>&1"
    );
    let mut server = Daemon(shell(&start).spawn().unwrap());
    wait_until("PostgreSQL is ready", || {
        assert!(server.0.try_wait().unwrap().is_none(), "{}", world.read(world.outside.join("log")));
        Outcome::of(&mut shell(&format!("pg_isready -h 127.0.0.1 -p {port} -U app -d postgres"))).code
            == Some(0)
    });
    (server, port)
}

impl Drop for Company {
    fn drop(&mut self) {
        // Killed outright, PostgreSQL would leave its shared memory behind.
        let database = &mut self.servers[1].0;
        let _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(database.id() as i32),
            nix::sys::signal::SIGQUIT,
        );
        let _ = database.wait();
    }
}
