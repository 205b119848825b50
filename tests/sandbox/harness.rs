//! The configurations that every test runs in, and the two kinds of test.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Once;
use std::{fs, thread};

use ambit_testkit::{Outcome, SECRET, World, is_root, refuse_as_docker_does, skip};

use super::reason::Reason;
use crate::{AMBIT, TIERS};

/// The line of a policy under which a secret file is a permission error, and no masked copy.
pub const UNMASKED: &str = "fs.mask = ['!$SECRETS']\n";

/// Stands on both sides of each exit code, between the outputs of scripts that share a run.
const SEPARATOR: &str = "<exit>";

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setup {
    pub tier: &'static str,
    /// Whether to leave root for an ordinary user.
    pub demoted: bool,
    pub abi: &'static str,
    /// Whether the calls that Docker's default profile refuses are refused, so that ambit must pick its tier.
    pub docker: bool,
}

/// Every configuration. `AMBIT_TEST_QUICK=1` leaves the capped ABIs out.
pub fn setups() -> Vec<Setup> {
    if cfg!(target_os = "macos") {
        return vec![Setup { tier: "seatbelt", demoted: false, abi: "latest", docker: false }];
    }
    let quick = std::env::var_os("AMBIT_TEST_QUICK").is_some_and(|value| !value.is_empty());
    let in_ci = std::env::var_os("CI").is_some();
    assert!(!in_ci || (is_root() && !quick), "CI must run every configuration, and so must run as root");
    if !is_root() {
        static REPORTED: Once = Once::new();
        REPORTED.call_once(|| skip("the sandbox tests as root, because this user is not root"));
    }
    let mut setups = Vec::new();
    for &demoted in if is_root() { &[false, true][..] } else { &[false] } {
        for &abi in if quick { &["latest"][..] } else { &["latest", "6", "4", "2", "1"] } {
            setups.extend(TIERS.iter().map(|tier| Setup { tier, demoted, abi, docker: false }));
        }
        setups.push(Setup { tier: "landlock", demoted, abi: "latest", docker: true });
    }
    setups
}

/// One configuration of each tier, for tests of what lies above the kernel.
pub fn each_tier(test: impl Fn(Case)) {
    setups()
        .into_iter()
        .filter(|s| s.abi == "latest" && !s.demoted && !s.docker)
        .map(Case::new)
        .for_each(test);
}

pub fn everywhere(test: impl Fn(Case)) {
    setups().into_iter().map(Case::new).for_each(test);
}

/// For slow tests: each tier at the latest ABI and at the first, and as in Docker. The user takes turns.
#[cfg(target_os = "linux")]
pub fn at_the_extremes(test: impl Fn(Case)) {
    let is_picked = |s: &Setup| (s.abi == "latest" && s.demoted == is_root()) || (s.abi == "1" && !s.demoted);
    setups().into_iter().filter(is_picked).map(Case::new).for_each(test);
}

/// A world in one configuration.
pub struct Case {
    world: World,
    pub setup: Setup,
    binary: PathBuf,
}

impl Deref for Case {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Case {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("in {:?}", self.setup);
        }
    }
}

impl Case {
    pub fn new(setup: Setup) -> Self {
        let mut world = crate::world();
        // The checkout and the tester's own programs may lie where an ordinary user cannot look.
        let binary = world.root.join("ambit");
        link_tree(Path::new(AMBIT), &binary);
        world.set_env("PATH", "/usr/local/bin:/usr/bin:/bin").set_env("AMBIT_LANDLOCK_ABI", setup.abi);
        if !setup.docker {
            world.set_env("AMBIT_TIER", setup.tier);
        }
        let case = Self { world, setup, binary };
        case.hand_over(&case.root);
        case
    }

    /// Gives what the test has made to the case's user. Hard links are the machine's own files.
    pub fn hand_over(&self, path: &Path) {
        let meta = path.symlink_metadata().unwrap();
        if !self.setup.demoted || (meta.is_file() && meta.nlink() > 1) {
            return;
        }
        std::os::unix::fs::lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        if meta.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| self.hand_over(&entry.unwrap().path()));
        }
    }

    pub fn as_user(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.world.command(program);
        if self.setup.demoted {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs a script as the case's user, outside any sandbox.
    pub fn bare(&self, script: &str) -> Outcome {
        Outcome::of(self.as_user("bash").args(["-c", script]))
    }

    /// The same, for a script that must succeed. Returns its output.
    #[track_caller]
    pub fn prepare(&self, script: &str) -> String {
        self.bare(&format!("set -e\n{script}")).success().stdout
    }

    /// Makes this text, after `version` and `extends`, the policy of every later run.
    pub fn policy(&self, text: &str) {
        self.write_policy(self.root.join("policy.toml"), text);
    }

    /// ambit with a subcommand, the case's policy and more arguments.
    pub fn ambit(&self, subcommand: &str, arguments: &[&str]) -> Command {
        let (mut command, policy) = (self.as_user(&self.binary), self.root.join("policy.toml"));
        command.arg(subcommand);
        if policy.exists() {
            command.arg("--policy").arg(policy);
        }
        command.args(arguments);
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Child {
        // A seccomp filter binds the thread that loads it, and that thread's children.
        let start = || {
            if self.setup.docker {
                refuse_as_docker_does();
            }
            command.spawn().unwrap()
        };
        thread::scope(|scope| scope.spawn(start).join().unwrap())
    }

    pub fn start(&self, script: &str) -> Child {
        self.spawn(&mut self.ambit("run", &["--", "bash", "-c", script]))
    }

    /// The same inside another sandbox, so that ambit can have no supervisor. `arguments` are those of `ambit run`.
    #[cfg(target_os = "linux")]
    pub fn start_beneath_a_supervisor(&self, arguments: &[&str], script: &str) -> Child {
        const SUPERVISE: &str = "import ctypes as c, os, platform, struct, sys
libc, allow = c.CDLL(None), c.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
call = {'x86_64': 317, 'aarch64': 277}[platform.machine()]
assert libc.syscall(call, 1, 8, struct.pack('HP', 1, c.addressof(allow))) > 0
sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))";
        let mut python = self.as_user("python3");
        python.args(["-c", SUPERVISE]).arg(&self.binary).args(["run", "--tier", self.setup.tier]);
        python.args(arguments).args(["--", "bash", "-c", script]).spawn().unwrap()
    }

    /// Runs a script in the sandbox.
    pub fn confined(&self, script: &str) -> Outcome {
        Outcome::wait(self.start(script))
    }

    /// Runs a script that must succeed in the sandbox, and returns its output.
    #[track_caller]
    pub fn works(&self, script: &str) -> String {
        self.confined(&format!("set -e -o pipefail; trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR\n{script}"))
            .success()
            .stdout
    }

    /// Asserts that the kernel denies each script, which shows no secret and changes nothing that is guarded.
    #[track_caller]
    pub fn refuses(&self, scripts: &[&str]) {
        self.refuses_as(&[Reason::Denied], scripts);
    }

    /// The same, where each script must fail for one of these reasons.
    #[track_caller]
    pub fn refuses_as(&self, reasons: &[Reason], scripts: &[&str]) {
        let before = self.fingerprint();
        let each =
            scripts.iter().map(|script| format!("(\n{script}\n) 2>&1; echo \"{SEPARATOR}$?{SEPARATOR}\"\n"));
        let outcome = self.confined(&each.collect::<String>()).success();
        let parts: Vec<_> = outcome.stdout.split(SEPARATOR).collect();
        assert_eq!(parts.len(), 2 * scripts.len() + 1, "not every script ran: {outcome:#?}");
        for (script, ended) in scripts.iter().zip(parts.chunks(2)) {
            let (output, code) = (ended[0].trim(), ended[1].parse().unwrap());
            assert_ne!(code, 0, "`{script}` was not refused:\n{output}");
            let is_explained = reasons.iter().any(|reason| reason.explains(code, output));
            assert!(
                is_explained,
                "`{script}` exited with {code}, but not as {reasons:?}:
{output}"
            );
        }
        assert!(!(outcome.stdout + &outcome.stderr).contains(SECRET));
        assert_eq!(before, self.fingerprint());
    }

    fn fingerprint(&self) -> BTreeMap<PathBuf, String> {
        let guarded = [".git/config", ".git/hooks", ".ambit", ".env"].map(|name| self.workspace.join(name));
        let mut pending =
            [&guarded[..], &[self.outside.clone(), self.home.join(".ssh"), self.home.join(".gitconfig")]]
                .concat();
        let mut found = BTreeMap::new();
        while let Some(path) = pending.pop() {
            let Ok(meta) = path.symlink_metadata() else { continue };
            if meta.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            }
            found.insert(
                path,
                format!("{:?}", (meta.ino(), meta.mode(), meta.len(), meta.ctime(), meta.ctime_nsec())),
            );
        }
        found
    }
}

/// After `prepare`, the script succeeds in the sandbox.
pub fn works(prepare: &str, script: &str) {
    everywhere(|case| {
        case.prepare(prepare);
        case.works(script);
    });
}

/// After `prepare`, each script succeeds without the sandbox and is denied in it.
pub fn refused(prepare: &str, scripts: &[&str]) {
    refused_with(|case| drop(case.prepare(prepare)), &[Reason::Denied], scripts);
}

/// The same, for one of these reasons. What `prepare` returns lives while the scripts run.
pub fn refused_with<T>(prepare: impl Fn(&mut Case) -> T, reasons: &[Reason], scripts: &[&str]) {
    for script in scripts {
        let mut control = Case::new(Setup { demoted: is_root(), ..setups()[0] });
        let _alive = prepare(&mut control);
        let outcome = control.bare(script);
        assert!(outcome.code == Some(0), "`{script}` fails even without a sandbox: {outcome:#?}");
    }
    everywhere(|mut case| {
        let _alive = prepare(&mut case);
        case.refuses_as(reasons, scripts);
    });
}

/// After `prepare`, a command adds a line to `file` without the sandbox, and leaves it as it was in the sandbox.
pub fn keeps(prepare: impl Fn(&mut Case), file: &str) {
    everywhere(|mut case| {
        prepare(&mut case);
        let (script, check) = (format!("echo planted >> {file}"), format!("grep -q planted {file}"));
        let said = case.confined(&script).stderr;
        assert!(said.contains("the policy refuses to write"), "{said}");
        assert_ne!(case.bare(&check).code, Some(0));
        case.prepare(&format!("{script}; {check}"));
    });
}

/// Copies a file or a tree, by hard links where it can.
pub fn link_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    if from.is_dir() {
        fs::read_dir(from)
            .unwrap()
            .map(Result::unwrap)
            .for_each(|entry| link_tree(&entry.path(), &to.join(entry.file_name())));
    } else if fs::hard_link(from.canonicalize().unwrap(), to).is_err() {
        fs::copy(from, to).unwrap();
    }
}
