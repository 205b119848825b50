//! What a file's name says about the secrets that it may hold.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

/// How a file is searched for secrets, and masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Variables for a program's environment. It is masked even while it holds no secret.
    Dotenv,
    /// Names and values, of which every value is a secret unless it is plainly none.
    Credentials,
    /// All of it is one secret, unless it is a certificate or a public key.
    Key,
    /// A tool's settings, which may hold a credential among much that is none.
    Settings,
    /// A small text file, whose name says nothing either way.
    Other,
}

/// What editors and people add to the name of a copy.
const COPY_SUFFIXES: &[&str] =
    &["~", "#", ".bak", ".backup", ".old", ".orig", ".save", ".copy", " copy", ".tmp", ".swp", ".swo"];
const EXAMPLE_WORDS: &[&str] = &["example", "examples", "sample", "template", "tmpl", "tpl", "dist"];
/// Frameworks have the dotenv files of these stages committed, and keep secrets in a `.local` file beside them.
const SHARED_STAGES: &[&str] = &["ci", "default", "defaults", "dev", "development", "e2e", "test", "testing"];

const DOTENV_NAMES: &[&str] = &[".envrc", ".flaskenv", ".dev.vars", "env.local", ".secrets", ".secret"];
const KEY_NAMES: &[&str] = &[
    ".git-credentials",
    ".htpasswd",
    ".netrc",
    "_netrc",
    ".pgpass",
    ".vault-token",
    ".vault_pass",
    ".vault-pass",
    ".vault_password",
    ".vault-password",
    ".vault_pass.txt",
    "dockercfg",
    ".dockercfg",
];
const KEY_EXTENSIONS: &[&str] = &[
    "der", "jks", "kdbx", "key", "keystore", "keytab", "p12", "p8", "pem", "pfx", "pkcs12", "ppk", "secret",
    "token",
];
const PUBLIC_STORES: &[&str] = &["cacerts", "debug", "truststore"];
const CREDENTIAL_WORDS: &[&str] = &["credentials", "creds", "secret", "secrets", "serviceaccount"];
const DATA_EXTENSIONS: &[&str] = &["", "cfg", "conf", "ini", "json", "properties", "toml", "yaml", "yml"];
const SETTINGS_NAMES: &[&str] = &[
    ".boto",
    ".condarc",
    ".gitconfig",
    ".my.cnf",
    ".npmrc",
    ".pypirc",
    ".s3cfg",
    ".sentryclirc",
    ".terraformrc",
    ".yarnrc",
    ".yarnrc.yml",
    "auth.json",
    "auth.toml",
    "bunfig.toml",
    "config.worktree",
    "gradle.properties",
    "key.properties",
    "keystore.properties",
    "kubeconfig",
    "local.properties",
    "local.settings.json",
    "local_settings.py",
    "nuget.config",
    "pip.conf",
    "pip.ini",
    "sentry.properties",
    "settings_local.py",
    "wp-config.php",
];
/// The folders whose `config` or `config.*` is a tool's own.
const SETTINGS_FOLDERS: &[&str] = &[".aws", ".bundle", ".cargo", ".docker", ".git", ".kube"];
/// Source code, which is searched only if its name has one of [`SETTINGS_WORDS`].
const SOURCE_EXTENSIONS: &str =
    "c cc cjs cpp cs ex exs go h hpp java js jsx kt lua mjs php py rb rs swift ts tsx vue";
const SETTINGS_WORDS: &[&str] = &["config", "credential", "env", "local", "secret", "setting"];
/// Documents, media, data and build products, which hold no settings.
const UNSEARCHED_EXTENSIONS: &str = "a class css csv d db dll gif gz html ico jar jpeg jpg jsonl lock log map md mp3 mp4 \
    o pdf png pyc rlib rmeta rst scss so sql sqlite sqlite3 svg tar tsv ttf wasm webp woff woff2 zip";

/// Whether each of those extensions is one of source code. Every file of a large tree is looked up here.
static COMMON_EXTENSIONS: LazyLock<BTreeMap<&[u8], bool>> = LazyLock::new(|| {
    let each = |list: &'static str, is_source| list.split(' ').map(move |name| (name.as_bytes(), is_source));
    each(SOURCE_EXTENSIONS, true).chain(each(UNSEARCHED_EXTENSIONS, false)).collect()
});

impl Kind {
    /// A quick test for directory walks. If it is true, the name has no kind; if it is false, it still may have
    /// none.
    pub fn is_ruled_out(name: &[u8]) -> bool {
        let extension = memchr::memrchr(b'.', name).map(|at| &name[at + 1..]);
        let Some(&is_source) = extension.and_then(|extension| COMMON_EXTENSIONS.get(extension)) else {
            return false;
        };
        let has =
            |word: &&str| name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()));
        !(name.starts_with(b".") || is_source && SETTINGS_WORDS.iter().any(has))
    }
    /// `None` for source code, pictures and whatever else is not searched.
    pub fn of(path: &Path) -> Option<Self> {
        let spelled = lower_case_name(path);
        let name = original(&spelled);
        let (stem, extension) =
            name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).unwrap_or((name, ""));

        let folder = path.parent().map(lower_case_name).unwrap_or_default();
        // Only the three nearest directories count, so that a project somewhere beneath a `.env` directory is not
        // masked whole.
        let is_dotenv_folder =
            |name: &OsStr| name == ".envs" || name == ".env" || name.as_encoded_bytes().starts_with(b".env.");
        let is_in_dotenv = path.iter().rev().skip(1).take(3).any(is_dotenv_folder);
        let is_git_config = || {
            ["config", "gitconfig", "inc"].contains(&name.rsplit('.').next().unwrap_or(name))
                && path.iter().rfind(|name| *name == ".git" || *name == "refs") == Some(".git".as_ref())
        };
        let holds_values = DATA_EXTENSIONS.contains(&extension)
            && (words(stem).any(|word| CREDENTIAL_WORDS.contains(&word))
                || stem.replace('_', "-").contains("service-account"));
        let is_one_value = matches!(extension, "" | "txt")
            && (matches!(folder.as_str(), "secrets" | ".secrets") && !name.starts_with(['.', '_'])
                || stem.rsplit(['.', '_', '-']).next().is_some_and(|last| {
                    ["apikey", "passphrase", "password", "secret", "token"].contains(&last)
                }));
        Some(match extension {
            _ if is_example_name(path) || (Self::is_ruled_out(spelled.as_bytes()) && !is_in_dotenv) => {
                return None;
            }
            _ if is_dotenv(name) || is_in_dotenv => Self::Dotenv,
            _ if SETTINGS_NAMES.contains(&name) || is_git_config() => Self::Settings,
            _ if stem == "config" && SETTINGS_FOLDERS.contains(&folder.as_str()) => Self::Settings,
            _ if KEY_EXTENSIONS.contains(&extension) && PUBLIC_STORES.contains(&stem) => return None,
            _ if KEY_NAMES.contains(&name) || KEY_EXTENSIONS.contains(&extension) || is_ssh_key(name) => {
                Self::Key
            }
            _ if is_one_value => Self::Key,
            "tfstate" | "tfvars" => Self::Credentials,
            _ if holds_values || name.contains(".tfstate.") || name.ends_with(".tfvars.json") => {
                Self::Credentials
            }
            _ => Self::Other,
        })
    }
}

/// Whether a file of this name is there to hold secrets.
pub fn has_secret_name(path: &Path) -> bool {
    matches!(Kind::of(path), Some(Kind::Dotenv | Kind::Credentials | Kind::Key))
}

/// Whether this is a file such as `.env.example`, which shows the names of another without its secrets.
pub fn is_example_name(path: &Path) -> bool {
    let name = lower_case_name(path);
    // `example.com.key` and `example.pem` are no examples, so the word must follow the name that it qualifies.
    let stem = name.rsplit_once('.').filter(|(_, last)| *last == "env" || DATA_EXTENSIONS.contains(last));
    let is_marked = |name: &str| words(name).last().is_some_and(|word| EXAMPLE_WORDS.contains(&word));
    is_marked(&name) || stem.is_some_and(|(stem, _)| is_marked(stem))
}

/// Whether a dotenv file of this name is meant to be committed, as `.env.test` and `.envrc` are.
pub fn is_shared_dotenv_name(path: &Path) -> bool {
    let name = lower_case_name(path);
    let stage = name.strip_prefix(".env.").or(name.strip_suffix(".env"));
    [".envrc", ".flaskenv"].contains(&name.as_str())
        || stage.is_some_and(|stage| SHARED_STAGES.contains(&stage))
}

fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '-', '_', ' ']).filter(|word| !word.is_empty())
}

/// The name of the file that this is a copy of.
fn original(mut name: &str) -> &str {
    name = name.strip_prefix('#').unwrap_or(name);
    // Vim hides its swap file with a dot of its own.
    if name.ends_with(".swp")
        && (name.starts_with("..") || name.matches('.').count() > 2 && !name.starts_with(".env"))
    {
        name = name.strip_prefix('.').unwrap_or(name);
    }
    while let Some(shorter) = COPY_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)) {
        name = shorter;
    }
    name
}

fn is_dotenv(name: &str) -> bool {
    let is_source = name.rsplit('.').next().is_some_and(|end| COMMON_EXTENSIONS.contains_key(end.as_bytes()));
    let after = name.strip_prefix(".envrc").or(name.strip_prefix(".env"));
    DOTENV_NAMES.contains(&name)
        || after.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-', '_', ' ']))
        || name.ends_with(".env")
        || (name.contains(".env.") && !is_source)
}

fn is_ssh_key(name: &str) -> bool {
    ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"].iter().any(|start| name.starts_with(start))
        && !name.ends_with(".pub")
}
