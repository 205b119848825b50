//! The usual locations of programs, caches and credentials.

use std::path::{Path, PathBuf};

use crate::downloads;
use crate::host::Host;
use crate::links::real;

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/snap",
    "/nix/store",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
    // The run's own processes, and what runtimes ask about processors and memory.
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    // macOS.
    "/System",
    "/Library/Apple",
    "/Library/Developer",
    "/Library/Frameworks",
    "/Library/Java",
    "/Applications/Xcode.app",
    // Apple's compilers and its git stop unless this says that the licence was accepted.
    "/Library/Preferences/com.apple.dt.Xcode.plist",
    "/Library/Preferences/.GlobalPreferences.plist",
    "/private/var/db/timezone",
    "/private/var/select",
];

const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

/// The folders of toolchains, relative to the home folder.
const TOOLCHAINS: &[&str] = &[
    ".cargo",
    ".rustup",
    ".nvm",
    ".volta",
    ".fnm",
    ".nodenv",
    ".bun/bin",
    ".bun/install/global",
    ".deno",
    ".local/share/fnm",
    ".local/share/pnpm",
    ".pyenv",
    ".local/lib",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/pipx",
    ".local/pipx",
    "go/bin",
    ".rbenv",
    ".sdkman",
    ".asdf",
    ".tool-versions",
    ".local/share/mise",
];

/// Downloads that tools find in the home folder, and use without writing there.
const PACKAGES: &[&str] = &[".cache/puppeteer", ".gem/ruby", ".local/share/gem/ruby", ".m2/wrapper"];

/// Variables that list folders of installed libraries and headers.
const LIBRARY_VARIABLES: &[&str] = &[
    "PKG_CONFIG_PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "PYTHONPATH",
    "NODE_PATH",
];
/// The names of such folders. Any other could be a project with secrets, and toolchains are not searched for those.
const LIBRARY_FOLDERS: &[&str] =
    &["pkgconfig", "lib", "lib64", "include", "site-packages", "dist-packages", "node_modules"];

/// Variables that name a toolchain's folder.
const TOOLCHAIN_VARIABLES: &[&str] = &[
    "CARGO_HOME",
    "RUSTUP_HOME",
    "NVM_DIR",
    "VOLTA_HOME",
    "PYENV_ROOT",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "GOROOT",
    "JAVA_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// What an installation keeps beside its `bin`.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Variables that move credentials from their usual places.
const CREDENTIAL_VARIABLES: &[&str] = &[
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "DOCKER_CONFIG",
    "GNUPGHOME",
    "NETRC",
    "NPM_CONFIG_USERCONFIG",
    "npm_config_userconfig",
    "CODEX_HOME",
    "CLAUDE_CONFIG_DIR",
];

/// Root owns these, so a run as root could read them even without capabilities.
const SYSTEM_CREDENTIALS: &[&str] = &[
    "/etc/ambit/managed.toml",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/etc/krb5.keytab",
    "/etc/kubernetes",
    "/etc/letsencrypt",
    "/etc/NetworkManager/system-connections",
    "/etc/pki/tls/private",
    "/etc/wireguard",
];

/// Settings in `$SYSTEM` that can hold a password, a token or a URL with one.
const SYSTEM_SETTINGS: &[&str] = &[
    "/etc/environment",
    "/etc/gitconfig",
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/npmrc",
    "/etc/gemrc",
    "/etc/wgetrc",
    "/etc/conda/.condarc",
    "/etc/conda/condarc",
    "/etc/maven/settings.xml",
    "/etc/apt/apt.conf",
    "/etc/apt/sources.list",
    "/etc/apk/repositories",
    "/etc/dnf/dnf.conf",
    "/etc/yum.conf",
    "/etc/fstab",
    "/etc/msmtprc",
    "/etc/odbc.ini",
    "/etc/my.cnf",
    "/etc/mysql/debian.cnf",
    "/etc/docker/daemon.json",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/usr/local/etc/gitconfig",
    "/opt/homebrew/etc/npmrc",
    "/opt/homebrew/etc/gitconfig",
];

/// Folders in `$SYSTEM` whose every file is such a settings file.
const SYSTEM_SETTINGS_FOLDERS: &[&str] = &[
    "/etc/apt/apt.conf.d",
    "/etc/apt/sources.list.d",
    "/etc/yum.repos.d",
    "/etc/profile.d",
    "/etc/environment.d",
];

/// Such settings files, relative to a toolchain's folder.
const TOOLCHAIN_SETTINGS: &[&str] = &[
    "config.toml",
    "config",
    "config.json",
    "settings.toml",
    "etc/npmrc",
    "etc/config",
    "pip.conf",
    ".condarc",
    "condarc",
    "conf/settings.xml",
];

fn existing(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Vec<PathBuf> {
    sorted(paths, Path::exists)
}

fn sorted(paths: impl IntoIterator<Item = impl Into<PathBuf>>, is_wanted: fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
    paths.sort();
    paths.dedup();
    paths.retain(|path| path.to_str().is_some() && is_wanted(path));
    paths
}

pub(crate) fn system() -> Vec<PathBuf> {
    existing(SYSTEM)
}

/// The Xcode that `xcode-select` or `$DEVELOPER_DIR` names, which need not be the usual one.
fn xcode(host: &Host) -> Option<PathBuf> {
    let chosen = host.path_var("DEVELOPER_DIR").unwrap_or("/private/var/db/xcode_select_link".into());
    let folder = cfg!(target_os = "macos").then(|| real(&chosen))?;
    folder.ancestors().find(|up| up.extension().is_some_and(|end| end == "app")).map(PathBuf::from)
}

/// The `toolchains`, with the user's libraries and those of their downloads that the workspace may see.
pub(crate) fn with_downloads(host: &Host, toolchains: Vec<PathBuf>, cache: &Path) -> Vec<PathBuf> {
    let narrow =
        |folder: PathBuf| downloads::without_downloads(host, &folder).unwrap_or_else(|| vec![folder]);
    let mut toolchains = sorted(toolchains.into_iter().flat_map(narrow), |_| true);
    let (downloads, gathered) = (downloads::readable(host, cache), downloads::gathered(cache));
    // A run makes this folder when it starts.
    toolchains.extend(downloads.contains(&gathered).then_some(gathered));
    let libraries =
        LIBRARY_VARIABLES.iter().filter_map(|name| host.var(name)).flat_map(std::env::split_paths);
    let libraries = libraries.filter(|path| path.is_absolute()).map(|path| real(&path));
    let libraries = libraries.filter(|path| LIBRARY_FOLDERS.iter().any(|name| path.ends_with(name)));
    let packages = PACKAGES.iter().map(|name| host.home.join(name));
    let paths = packages.chain(libraries).chain(xcode(host)).chain(downloads);
    let covered = || {
        SYSTEM.iter().map(Path::new).chain(toolchains.iter().map(|path| &**path)).chain([&*host.workspace])
    };
    let mut paths = existing(paths.filter(|path| !covered().any(|top| path.starts_with(top))));
    paths.retain(|path| !path.iter().any(|name| name == "..") && !host.is_too_wide(path));
    toolchains.extend(paths);
    toolchains
}

pub(crate) fn devices() -> Vec<PathBuf> {
    existing(DEVICES)
}

pub(crate) fn toolchains(host: &Host) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = TOOLCHAINS.iter().map(|name| host.home.join(name)).collect();
    let known = paths.len();
    paths.extend(TOOLCHAIN_VARIABLES.iter().filter_map(|name| host.path_var(name)));
    for folder in
        std::env::split_paths(host.var("PATH").unwrap_or_default()).filter(|path| path.is_absolute())
    {
        // `~/share` and `~/.local/share` are the user's own data.
        let prefix = folder
            .parent()
            .filter(|prefix| folder.ends_with("bin") && *prefix != host.home && !prefix.ends_with(".local"));
        paths.extend(prefix.iter().flat_map(|prefix| BESIDE_BIN.iter().map(|name| prefix.join(name))));
        // A version manager's shims read its settings and run what it has installed.
        paths.extend(folder.parent().filter(|_| folder.ends_with("shims")).map(PathBuf::from));
        // The programs in `node_modules/.bin` are links to the packages beside it.
        paths.extend(folder.parent().filter(|_| folder.ends_with("node_modules/.bin")).map(PathBuf::from));
        paths.push(folder);
    }
    let is_covered = |path: &Path| {
        SYSTEM.iter().any(|system| path.starts_with(system))
            || paths[..known].iter().any(|own| path != own && path.starts_with(own))
    };
    let named = |path: &&PathBuf| !is_covered(path) && !path.starts_with(&host.workspace);
    let mut paths = existing(
        paths
            .iter()
            .filter(named)
            .map(|path| if path.iter().any(|name| name == "..") { real(path) } else { path.clone() }),
    );
    paths.retain(|path| !host.is_too_wide(path));
    paths
}

/// The files of settings, outside the workspace, in which `$SECRETS` looks for credentials.
pub(crate) fn tool_settings(host: &Host, toolchains: &[PathBuf]) -> Vec<PathBuf> {
    let listed = SYSTEM_SETTINGS_FOLDERS
        .iter()
        .filter_map(|folder| std::fs::read_dir(folder).ok())
        .flatten()
        .flatten();
    // An installation that is known by its `bin` has its settings beside that.
    let tops = toolchains.iter().filter(|path| !BESIDE_BIN.iter().any(|name| path.ends_with(name)));
    let tops = tops.map(|path| path.parent().filter(|_| path.ends_with("bin")).unwrap_or(path));
    let own = tops.flat_map(|top| TOOLCHAIN_SETTINGS.iter().map(|name| top.join(name)));
    let named =
        ["PIP_CONFIG_FILE", "GIT_CONFIG_SYSTEM", "CONDARC"].iter().filter_map(|name| host.path_var(name));
    let system = SYSTEM_SETTINGS.iter().map(PathBuf::from).chain(listed.map(|entry| entry.path()));
    sorted(system.chain(own).chain(named), Path::is_file)
}

pub(crate) fn credentials(host: &Host) -> Vec<PathBuf> {
    let fixed = ambit_policy::CREDENTIALS.iter().map(|path| host.home.join(path.trim_start_matches("~/")));
    let named = CREDENTIAL_VARIABLES.iter().filter_map(|name| host.var(name)).flat_map(std::env::split_paths);
    let cargo = host
        .path_var("CARGO_HOME")
        .into_iter()
        .flat_map(|home| ["credentials", "credentials.toml"].map(|name| home.join(name)));
    // `KUBECONFIG=/dev/null` means no credentials, and must not make that device denied.
    let moved =
        named.filter(|path| path.is_absolute() && !path.starts_with("/dev") && !host.is_too_wide(path));
    // Worktrees hold copies of tracked files that each project's policy denies.
    let copies = Some(host.worktrees()).filter(|it| !host.workspace.starts_with(it) && it.to_str().is_some());
    fixed.chain(moved).chain(cargo).chain(copies).chain(existing(SYSTEM_CREDENTIALS)).collect()
}

/// A folder for this workspace alone, named so that a person can tell whose it is.
pub(crate) fn cache(host: &Host) -> PathBuf {
    // FNV-1a, because the name must stay the same from one release to the next.
    let bytes = host.workspace.as_os_str().as_encoded_bytes();
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let name = host.workspace.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(32).collect();
    real(&host.folder("XDG_CACHE_HOME", ".cache")).join("ambit").join(format!("{name}-{hash:016x}"))
}
