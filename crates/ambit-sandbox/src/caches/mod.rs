//! Lets tools use what the user has downloaded, while their own writes go to `$CACHE`.

mod activity;
mod cargo;
mod gather;
mod manifests;
mod nyc;
mod seed;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::SystemTime;

use ambit_host::{CACHES, Cache, Manifests, Projects, gathered, read_start, real};
use ambit_log::OrLog;
use ambit_policy::model::File;
use ambit_policy::{Access, Grant, LOOPBACK_NAMES};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::sys::private_folder;

use self::activity::Activity;
pub(crate) use self::seed::seed_task;
use crate::host::Host;
use crate::program::Launcher;
use crate::secrets::FileSecrets;

/// The programs that use each cache whose packages are picked by the project files of every level.
const PROGRAMS: [(&str, &[&str]); 8] = [
    ("npm", &["npm", "npx"]),
    ("uv", &["uv", "uvx"]),
    ("yarn", &["yarn"]),
    ("yarn-berry", &["yarn"]),
    ("pnpm", &["pnpm"]),
    ("go-mod", &["go"]),
    ("maven/.m2", &["mvn", "mvnw"]),
    ("gradle-shared", &["gradle", "gradlew"]),
];

/// What a run knows of the workspace's caches.
pub(crate) struct Caches {
    secrets: Arc<FileSecrets>,
    projects: Projects,
    state: Mutex<State>,
    /// The manifests and lock files of those projects.
    manifests: OnceLock<Vec<PathBuf>>,
    activity: Mutex<Activity>,
}

#[derive(Default)]
struct State {
    /// The caches that have been brought up to date, each with whether that was for a command that names its tool.
    filled: BTreeSet<(&'static str, bool)>,
    deep: Option<Projects>,
    /// The project files that are looked at before each command.
    files: Option<ProjectFiles>,
    /// Whether the user's cargo home had the sources, when the lock files had these times.
    cargo: Option<(Vec<Option<SystemTime>>, bool)>,
}

struct ProjectFiles {
    cargo: Vec<PathBuf>,
    pnpm: Vec<PathBuf>,
}

/// `$CACHE`, if `grant` sends tools there.
fn top<'a>(host: &'a Host, grant: &Grant) -> Option<&'a Path> {
    let top = host.variables().path("CACHE")?;
    let is_used = grant.env.set.get("XDG_CACHE_HOME").is_some_and(|set| Path::new(&set.value) == top);
    (is_used && grant.check(Access::Write(top)).is_allowed()).then_some(top)
}

/// The user's folder for the cache that is called `own` in `$CACHE`.
fn users_folder(host: &Host, own: &str) -> PathBuf {
    CACHES.iter().find(|cache| cache.own == own).map(|cache| cache.folder(host)).unwrap_or_default()
}

pub(crate) fn pnpm_store(host: &Host) -> PathBuf {
    users_folder(host, "pnpm-home").join("store")
}

/// The kernel can grant only a folder that exists.
pub(crate) fn make_gathered_folder(host: &Host, grant: &Grant) {
    let is_granted = |folder: &PathBuf| grant.check(Access::Read(folder)).is_allowed();
    if let Some(folder) = top(host, grant).map(gathered).filter(is_granted) {
        private_folder(&folder).or_log("make the folder for downloads");
    }
}

/// Whether `grant` reaches the registry that `variable` stands for, or any outside host if that is not known.
fn may_download(host: &Host, grant: &Grant, variable: &str) -> bool {
    match host.variables().hosts.get(variable) {
        Some(hosts) => hosts.iter().any(|registry| {
            registry.port.is_some_and(|port| grant.check(Access::Connect(&registry.host, port)).is_allowed())
                || grant.net.http.entries().any(|entry| entry.value.host == *registry)
        }),
        None => {
            grant.net.allow.entries().any(|entry| !LOOPBACK_NAMES.contains(&entry.value.host.as_str()))
                || !grant.net.http.is_empty()
        }
    }
}

impl Caches {
    pub fn new(secrets: Arc<FileSecrets>) -> Self {
        let (projects, state, manifests, activity) = Default::default();
        Self { secrets, projects, state, manifests, activity }
    }

    /// Notes that a command is about to start that may write these `folders`. Hold the result until it has started.
    pub fn begin_command(&self, host: &Host, folders: Vec<PathBuf>) -> MutexGuard<'_, Activity> {
        let mut activity = lock(&self.activity);
        if activity.is_idle() && !folders.is_empty() {
            // The deeper files are slow to find, so that is done only for a workspace's first command.
            let is_first = self.manifests.get().is_none() && manifests::is_first_time(host);
            let deep = is_first.then(|| manifests::find(host, &Projects::deep()));
            let near = self.manifests.get_or_init(|| manifests::find(host, &self.projects));
            manifests::keep(host, deep.as_ref().unwrap_or(near), &self.secrets.files);
        }
        activity.begin(host, folders);
        activity
    }

    /// Notes that all commands have ended, if `is_idle` says so.
    pub fn end_commands(&self, is_idle: impl FnOnce() -> bool) {
        let mut activity = lock(&self.activity);
        if is_idle() {
            activity.end();
        }
    }

    /// The manifests and lock files that differ from the user's version, which is the one that picks downloads.
    pub fn changed_manifests(host: &Host) -> Vec<PathBuf> {
        let all = Manifests::new(host);
        manifests::find(host, &Projects::deep()).into_iter().filter(|file| all.has_changed(file)).collect()
    }

    /// Fills the caches through the `base` sandbox, and points the tools of a command with `grant` at them.
    /// `has_rules` tells whether a rule may let its `script` run a tool with a wider grant.
    pub fn prepare(
        &self,
        host: &Host,
        base: &dyn Launcher,
        grant: &Grant,
        script: &str,
        has_rules: bool,
        env: &mut Vec<(OsString, OsString)>,
    ) {
        let Some(top) = top(host, base.grant()).and(top(host, grant)) else { return };
        let State { filled, deep, files, cargo } = &mut *lock(&self.state);
        let (cargo_home, pnpm_home) = (users_folder(host, "cargo"), users_folder(host, "pnpm-home"));
        let is_readable = |path: &Path| path.exists() && grant.check(Access::Read(&real(path))).is_allowed();
        let is_shown =
            |path: &PathBuf| !path.exists() || grant.check(Access::ReadMasked(&real(path))).is_allowed();
        let files = files.get_or_insert_with(|| {
            let found =
                |home: &Path, name| if home.exists() { self.projects.files(host, name) } else { Vec::new() };
            ProjectFiles {
                cargo: found(&cargo_home, "Cargo.lock"),
                pnpm: found(&pnpm_home, "pnpm-lock.yaml"),
            }
        });
        let stays_offline = |tool: &str, registry| {
            !(may_download(host, grant, registry) || (has_rules && script.contains(tool)))
        };

        let shares_cargo = !files.cargo.is_empty()
            && grant.env.set.get("CARGO_HOME").is_some_and(|set| File::is_built_in(&set.source.file))
            && stays_offline("cargo", "CARGO_REGISTRY")
            && ["bin", "config.toml", "config"].map(|name| cargo_home.join(name)).iter().all(is_shown)
            && {
                // A download changes the time of a registry's folder, and need not change a lock file.
                let registries =
                    std::fs::read_dir(top.join("cargo/registry/cache")).into_iter().flatten().flatten();
                let paths = files.cargo.iter().cloned().chain(registries.map(|entry| entry.path()));
                let times: Vec<_> = paths.map(|path| seed::modified(&path)).collect();
                let check = || {
                    files
                        .cargo
                        .iter()
                        .all(|lock| cargo::has_sources(lock, &cargo_home, &top.join("cargo"), is_readable))
                };
                cargo.take_if(|(then, _)| *then != times);
                cargo.get_or_insert_with(|| (times, check())).1
            };
        // pnpm reinstalls all of a `node_modules` that came from another store, so it is told of the user's even though
        // it cannot read that.
        let (store, own_store) = (pnpm_store(host), top.join("pnpm-home/store"));
        let came_from_own = |lock: &PathBuf| {
            let record = lock.with_file_name("node_modules/.modules.yaml");
            let text =
                own_store.exists().then(|| read_start(&record, 16 << 20)).flatten().unwrap_or_default();
            memchr::memmem::find(&text, own_store.as_os_str().as_encoded_bytes()).is_some()
        };
        let shares_pnpm = !files.pnpm.is_empty()
            && stays_offline("pnpm", "NPM_REGISTRY")
            && store.exists()
            && !files.pnpm.iter().any(came_from_own);

        let is_shared = |cache: &Cache| cache.own == "cargo" && shares_cargo;
        let runs = |own: &str| {
            let mut programs = PROGRAMS.iter().filter(|(cache, _)| *cache == own).flat_map(|it| it.1);
            programs.any(|program| script.split(|c: char| !c.is_alphanumeric()).any(|word| word == *program))
        };
        let deep = &*deep.get_or_insert_with(Projects::deep);
        for cache in CACHES.iter().filter(|cache| !is_shared(cache)) {
            let search = seed::Search {
                near: &self.projects,
                deep,
                hidden: &self.secrets.files,
                runs_tool: runs(cache.own),
            };
            if filled.insert((cache.own, search.runs_tool)) {
                seed::fill(host, &search, base, top, cache);
            }
        }

        if std::ptr::eq(grant, base.grant()) {
            nyc::redirect(host, env);
        }
        if shares_cargo {
            // The path must be spelled as the user's cargo spells it.
            let usual = || host.var("HOME").map(|home| Path::new(home).join(".cargo"));
            let spelled = host.path_var("CARGO_HOME").or_else(usual).unwrap_or(cargo_home);
            env.retain(|(name, _)| name != "CARGO_HOME");
            env.push(("CARGO_HOME".into(), spelled.into()));
        }
        let mut default = |name: &str, value: OsString| {
            if env.iter().all(|(set, _)| set != name) {
                env.push((name.into(), value));
            }
        };
        // npm warns of these settings, so only pnpm's projects get them. A file that is read-only cannot be hard-linked.
        for prefix in ["npm_config", "pnpm_config"].iter().filter(|_| !files.pnpm.is_empty()) {
            let store = if shares_pnpm { &store } else { &own_store };
            default(&format!("{prefix}_store_dir"), store.into());
            default(&format!("{prefix}_package_import_method"), "copy".into());
        }
        // `mvn` splits its options at spaces. Without this one, it reads the user's repository and can add nothing.
        if let Some(top) = top.to_str().filter(|top| !top.contains(char::is_whitespace)) {
            default("MAVEN_OPTS", format!("-Duser.home={top}/maven").into());
        }
        // `uvx` locks the folder of installed tools, even to run one that is not there.
        if runs("uv") || top.join("uv").exists() {
            default("UV_TOOL_DIR", top.join("uv-tools").into());
        }
        if top.join("gradle-shared").exists() {
            default("GRADLE_RO_DEP_CACHE", top.join("gradle-shared").into());
        }
    }

    /// Has the next command, of this run or a later one, look at the user's caches afresh. A tool has missed a
    /// download, which the user may now fetch.
    pub fn expire(&self, host: &Host, grant: &Grant) {
        let Some(top) = top(host, grant) else { return };
        *lock(&self.state) = State::default();
        self.projects.forget();
        for file in CACHES.iter().map(|cache| seed::stamp_file(top, cache)).filter(|file| file.is_symlink()) {
            std::fs::remove_file(file).or_log("remove a cache's stamp");
        }
    }
}
