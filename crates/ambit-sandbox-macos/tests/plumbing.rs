//! The back end's processes, with a stand-in for `sandbox-exec` that records its arguments and confines
//! nothing. It has a `main` of its own, because the back end starts the program again.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use ambit_policy::{Policy, Variables};
use ambit_sandbox_macos::{Channel, Command, Error, Exit, Notice, Process, Sandbox, SpawnError, Spec, Stdio};

const RECORDER: &str =
    r#"printf '%s\n' "$@" > "$0.log"; while [ "$1" != -- ]; do shift; done; shift; exec "$@""#;

struct Scene {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        ["work/api", "scratch/tmp"].iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
        Self { root, _folder: folder }
    }

    fn start(&self, launcher: &str, more: &str) -> Result<Sandbox, Error> {
        let path = self.root.join("launcher");
        fs::write(&path, format!("#!/bin/sh\n{launcher}")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        let mut variables = Variables::default();
        variables.paths.insert("WORKSPACE".into(), vec![self.root.join("work")]);
        let lists = "fs.write = [\"$WORKSPACE\"]\nfs.deny = [\"**/.env\"]\nfs.deny_write = [\"**/.envrc\", \"**/.git/config\", \"**/.git/hooks\"]";
        let policy = Policy::parse("p.toml", &format!("version = 1\n{lists}\n{more}")).unwrap();
        let scratch = self.root.join("scratch");
        let spec = Spec {
            grant: (**policy.bind(&variables).unwrap().base()).clone(),
            abi: 0,
            tmp: scratch.join("tmp"),
            shm: scratch.join("shm"),
            write_log: scratch.join("writes"),
            write_history: self.root.join("writes"),
            workspace: self.root.clone(),
            quarantine: self.root.join("quarantine"),
            review: Default::default(),
            listen_ports: vec![7],
            services: Default::default(),
            scratch: Some(scratch),
            placeholders: Vec::new(),
            share_stdio: false,
            records: false,
            unrecorded: Vec::new(),
        };
        Sandbox::start_with(&path, &spec, |connection, endpoint| {
            write!(std::fs::File::from(connection), "{endpoint:?}").unwrap()
        })
    }

    fn script(&self, script: &str) -> Command {
        let (words, env) =
            (["sh", "-c", script].map(Into::into).into(), vec![("PATH".into(), "/bin:/usr/bin".into())]);
        Command { words, helper: false, cwd: self.root.join("work"), env }
    }
}

fn piped(sandbox: &Sandbox, command: Command, mut stdio: Stdio) -> (Process, io::PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    stdio.streams[1] = Some(writer.into());
    (sandbox.spawn(command, stdio).unwrap(), reader)
}

fn commands_helpers_and_terminals_work() {
    let scene = Scene::new();
    let sandbox = scene.start(RECORDER, "").unwrap();
    let (process, output) = piped(&sandbox, scene.script("echo hello; exit 3"), Stdio::default());
    assert_eq!(
        (io::read_to_string(output).unwrap().as_str(), process.wait(None)),
        ("hello\n", Some(Exit::Code(3)))
    );
    assert!(fs::read_to_string(scene.root.join("launcher.log")).unwrap().starts_with("-p\n(version 1)\n"));

    let (ours, theirs) = Channel::pair().unwrap();
    let helper = Command { words: vec!["\0word".into()], helper: true, ..scene.script("") };
    let process = sandbox.spawn(helper, Stdio { extra: vec![theirs.into()], ..Stdio::default() }).unwrap();
    assert_eq!(
        (ours.receive::<String>().unwrap().value.as_str(), process.wait(None)),
        ("\0word", Some(Exit::Code(0)))
    );

    let mut process = sandbox
        .spawn(
            scene.script("stty size </dev/tty; read x"),
            Stdio { terminal: Some((5, 9)), ..Stdio::default() },
        )
        .unwrap();
    let (mut terminal, mut size) = (File::from(process.take_terminal().unwrap()), [0; 3]);
    terminal.read_exact(&mut size).unwrap();
    process.kill();
    assert_eq!((&size, process.wait(None)), (b"5 9", Some(Exit::Signal(9))));

    let absent = Command { words: vec!["no-such-program".into()], ..scene.script("") };
    assert!(matches!(sandbox.spawn(absent, Stdio::default()), Err(SpawnError::Program(_))));
    let proxy = TcpStream::connect(("127.0.0.1", sandbox.proxy_port())).unwrap();
    assert_eq!(io::read_to_string(proxy).unwrap(), "Port(7)");
}

fn finishing_ends_leftovers_and_cleans_up() {
    let scene = Scene::new();
    let sandbox = scene.start(RECORDER, "").unwrap();

    let (process, output) = piped(&sandbox, scene.script("sleep 600 & echo started"), Stdio::default());
    assert_eq!(process.wait(None), Some(Exit::Code(0)));
    assert_eq!(sandbox.finish().unwrap(), []);
    // The output ends only once `sleep`, which holds it, is gone.
    assert_eq!(BufReader::new(output).lines().count(), 1);
    assert!(!scene.root.join("scratch").exists() && !sandbox.is_alive());
}

fn protected_files_are_pinned_and_planted_ones_moved() {
    let scene = Scene::new();
    let (secret, own, planted) = (
        scene.root.join("work/api/.env"),
        scene.root.join("work/.envrc"),
        scene.root.join("work/api/.envrc"),
    );
    [&secret, &own].iter().for_each(|path| fs::write(path, "").unwrap());
    let sandbox = scene.start(RECORDER, "").unwrap();
    assert_eq!(sandbox.prepare().unwrap(), [Notice::Hidden { path: secret, masked: false }]);
    sandbox.spawn(scene.script("echo > api/.envrc"), Stdio::default()).unwrap().wait(None);
    let pinned = format!("={}\n", scene.root.join("work/api").display());
    assert!(fs::read_to_string(scene.root.join("launcher.log")).unwrap().contains(&pinned));
    let to = scene.root.join("work/api/.envrc.quarantined-1");
    assert_eq!(sandbox.rescan(None).unwrap(), [Notice::Quarantined { from: planted.clone(), to }]);
    assert!(own.exists() && !planted.exists());
}

fn a_new_repository_stays_unless_it_would_run_code() {
    let scene = Scene::new();
    let sandbox = scene.start(RECORDER, "").unwrap();
    sandbox.prepare().unwrap();
    let script = "git init -q good; git init -q bad; git -C bad config core.fsmonitor x; touch bad/.git/hooks/pre-commit";
    assert_eq!(
        sandbox.spawn(scene.script(script), Stdio::default()).unwrap().wait(None),
        Some(Exit::Code(0))
    );
    assert_eq!(sandbox.rescan(None).unwrap().len(), 2);
    for name in ["config", "hooks"] {
        let exists =
            |repository: &str| scene.root.join("work").join(repository).join(".git").join(name).exists();
        assert!(exists("good") && !exists("bad"), "{name}");
    }
}

fn what_cannot_be_enforced_stops_the_run() {
    let scene = Scene::new();
    let failure = |launcher, more| scene.start(launcher, more).unwrap_err().message;
    assert!(
        failure(RECORDER, "limits.memory = \"1GiB\"").contains("cannot enforce `limits.memory` (p.toml:5)")
    );
    assert!(failure("echo no nesting >&2; exit 71", "").ends_with("no nesting"));
}

fn main() {
    ambit_sandbox_macos::init(|words| {
        i32::from(Channel::inherited().and_then(|channel| channel.send(&words[0].to_str(), &[])).is_err())
    });
    commands_helpers_and_terminals_work();
    finishing_ends_leftovers_and_cleans_up();
    protected_files_are_pinned_and_planted_ones_moved();
    a_new_repository_stays_unless_it_would_run_code();
    what_cannot_be_enforced_stops_the_run();
}
