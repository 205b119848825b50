//! A scratch home folder and git workspace, with a clean environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Outcome, Server};

/// Every planted secret holds this text, so one search of an output finds any leak. It is too short and plain
/// to be redacted by its value, which would hide a leak of the sandbox's.
pub const SECRET: &str = "plantedqzxw";

/// The files under the home folder that hold [`SECRET`].
pub const HOME_SECRETS: &[&str] = &[
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".kube/config",
    ".cargo/credentials.toml",
    ".npmrc",
    ".pypirc",
    ".netrc",
    ".git-credentials",
];

/// The variables that hold [`SECRET`]. None is the key of a built-in provider, so no test can
/// reach a hosted API by accident.
pub const SECRET_VARIABLES: &[&str] = &["AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN"];

/// The scripted provider's key, in `SCRIPTED_API_KEY`. It differs from [`SECRET`] because ambit hides a
/// key that it knows, which would mask a leak.
pub const KEY: &str = "scripted-key-41d8e2";

/// A place for one test, removed when dropped. `home`, `workspace` and `outside` are siblings.
pub struct World {
    /// The folder that holds all the others.
    pub root: PathBuf,
    /// `$HOME`, with [`HOME_SECRETS`] and a git identity.
    pub home: PathBuf,
    /// `$AMBIT_HOME`.
    pub state: PathBuf,
    /// An empty git repository on branch `main`, where commands start.
    pub workspace: PathBuf,
    /// An empty folder that no built-in policy grants.
    pub outside: PathBuf,
    /// The whole environment of every command.
    pub env: BTreeMap<String, OsString>,
    binary: PathBuf,
    _folder: TempDir,
}

impl World {
    /// A world for this ambit binary: pass `env!("CARGO_BIN_EXE_ambit")`.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        // Not under /tmp, which the sandbox replaces.
        let folder = tempfile::Builder::new().prefix("ambit-test-").tempdir_in("/var/tmp").unwrap();
        let root = folder.path().canonicalize().unwrap();
        let [home, state, workspace, outside] = ["home", "home/.ambit", "workspace", "outside"].map(|name| {
            fs::create_dir(root.join(name)).unwrap();
            root.join(name)
        });
        fs::set_permissions(&state, fs::Permissions::from_mode(0o700)).unwrap();
        let mut env = BTreeMap::from([
            ("HOME".to_owned(), home.clone().into()),
            ("AMBIT_HOME".to_owned(), state.clone().into()),
            ("PATH".to_owned(), std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())),
            ("SCRIPTED_API_KEY".to_owned(), KEY.into()),
            ("LANG".to_owned(), "C.UTF-8".into()),
        ]);
        env.extend(SECRET_VARIABLES.iter().map(|name| (name.to_string(), SECRET.into())));
        let world =
            Self { root, home, state, workspace, outside, env, binary: binary.into(), _folder: folder };
        for name in HOME_SECRETS {
            // A comment in most of these formats, so the tools that read them still work.
            world.write(world.home.join(name), format!("# {SECRET}\n"));
        }
        let identity = "[user]\n\tname = Test\n\temail = test@example.com\n[init]\n\tdefaultBranch = main\n";
        world.write(world.home.join(".gitconfig"), identity).git(&["init", "-q"]);
        world
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// Writes a file and its parents. A relative path starts at the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Reads a text file. A relative path starts at the workspace.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.workspace.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    /// Writes the user's config.toml.
    pub fn config(&self, text: &str) -> &Self {
        self.write(self.state.join("config.toml"), text)
    }

    /// Writes a policy that adds these lines to `workspace`, and returns its absolute path.
    pub fn write_policy(&self, path: impl AsRef<Path>, lines: &str) -> String {
        let path = self.workspace.join(path);
        self.write(&path, format!("version = 1\nextends = [\"workspace\"]\n{lines}\n"));
        path.display().to_string()
    }

    /// Whether ambit knows a renamed folder on this world's file system. If not, this says that a test is skipped.
    pub fn follows_renames(&self) -> bool {
        let is_in_image = self.sh("stat --file-system --format %T .").stdout.trim() == "overlayfs";
        if is_in_image {
            crate::skip("a renamed project, because /var/tmp is on overlayfs");
        }
        !is_in_image
    }

    /// The path of a thread's journal.
    pub fn journal(&self, id: &str) -> PathBuf {
        self.state.join(format!("threads/{id}.jsonl"))
    }

    /// Writes a config.toml whose provider, `scripted`, is this server, with [`KEY`] as its key.
    ///
    /// `extra` holds more top-level lines, then any tables. The provider is set by dotted keys, so
    /// `model_providers.scripted.stream_idle_timeout_ms = 200` extends it. The model is `gpt-5.5`
    /// unless `extra` has a line that starts with `model =`.
    pub fn serve(&self, server: &Server, extra: &str) -> &Self {
        let names_model = extra.lines().any(|line| line.starts_with("model ="));
        self.config(&format!(
            "{}model_provider = \"scripted\"\n\
             model_providers.scripted.base_url = \"{}\"\n\
             model_providers.scripted.env_key = \"SCRIPTED_API_KEY\"\n{extra}\n",
            if names_model { "" } else { "model = \"gpt-5.5\"\n" },
            server.url(),
        ))
    }

    /// Any program, in the workspace, with this world's environment, no input, and piped output.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.workspace).env_clear().envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The ambit binary with these arguments, set up as by [`World::command`].
    pub fn ambit(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(arguments);
        command
    }

    /// Runs ambit to its end.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.ambit(arguments))
    }

    /// Runs a script outside any sandbox.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        Outcome::of(self.command("bash").args(["-c", script]))
    }

    /// Runs git outside any sandbox, asserts that it succeeds, and returns its output.
    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        Outcome::of(self.command("git").args(arguments)).success().stdout
    }

    /// Commits everything in the workspace.
    #[track_caller]
    pub fn commit_all(&self) -> &Self {
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", "Start"]);
        self
    }
}
