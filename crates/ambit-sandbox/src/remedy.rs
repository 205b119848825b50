//! Picks the path that a remedy grants: one that is narrow, and that the command will need again next time.

use std::path::Path;

use ambit_policy::Variables;

/// Folders under `~` that all tools share.
const SHARED: [&str; 8] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
    "Library",
    "Library/Caches",
    "Library/Application Support",
];

const TOO_WIDE: &str =
    "A grant of this folder would open all that is in it: use the one file or folder that is needed.";
const OWN_HOME: &str =
    "It is a temporary name, so give the command a home folder of its own: HOME=$TMPDIR COMMAND";
const OWN_FOLDER: &str = "It is a temporary name, so no line can grant it: use $TMPDIR.";
const SHARED_TMP: &str = "Other programs keep their files there too, so it cannot be listed: use $TMPDIR.";
const NOT_THERE_YET: &str = "It does not exist yet, and all tools would share it. Grant the folder that the \
    command wants in it, which is then made, as in fs.write = [\"~/.config/NAME\"].";
const INSTALLED: &str = "It is among the programs and downloads that you run outside the sandbox, so a command could \
    plant code there: install into the workspace or $XDG_CACHE_HOME, or do this outside ambit.";
const CREATE_FIRST: &str =
    "A granted path that does not exist is made as a folder, so if this is a file, create it first.";

/// What to grant so that `path` can be read or written, if anything should be, and what else to say.
pub(crate) fn to_grant<'a>(
    path: &'a Path,
    writes: bool,
    variables: &Variables,
) -> (Option<&'a Path>, Option<&'static str>) {
    let (home, workspace) = (variables.path("HOME"), variables.path("WORKSPACE"));
    let is_wide = |folder: &Path| {
        home.is_some_and(|home| {
            home.starts_with(folder) || SHARED.iter().any(|name| home.join(name) == folder)
        }) || workspace.and_then(Path::parent).is_some_and(|above| above.starts_with(folder))
            || [
                "/dev", "/etc", "/home", "/proc", "/run", "/sys", "/tmp", "/usr", "/var", "/var/tmp",
                "/var/lib",
            ]
            .iter()
            .any(|top| folder == Path::new(top))
    };
    if is_wide(path) {
        let advice = match () {
            () if path == Path::new("/tmp") => SHARED_TMP,
            () if writes && !path.exists() => NOT_THERE_YET,
            () => TOO_WIDE,
        };
        return (None, Some(advice));
    }
    let toolchains = variables.paths.get("TOOLCHAINS").into_iter().flatten().map(|top| top.as_path());
    if writes && toolchains.chain([Path::new("/usr")]).any(|top| path.starts_with(top)) {
        return (None, Some(INSTALLED));
    }
    let missing = path.ancestors().take_while(|up| up.symlink_metadata().is_err()).collect::<Vec<_>>();
    if path.starts_with("/proc")
        && path.iter().nth(2).is_some_and(|name| name.to_string_lossy().parse::<u32>().is_ok())
    {
        return (None, Some("Other processes are out of reach, and no line changes that."));
    }
    if !writes || missing.is_empty() {
        return (Some(path), None);
    }
    // Creating a file takes a grant of its folder. A missing folder is made for the grant.
    let one_off = missing.iter().rev().find(|up| is_one_off(up));
    match (one_off.unwrap_or(&path).parent().filter(|folder| !is_wide(folder)), one_off) {
        (Some(folder), _) => (Some(folder), None),
        (None, Some(_)) if home.is_some_and(|home| path.starts_with(home)) => (None, Some(OWN_HOME)),
        (None, Some(_)) => (None, Some(OWN_FOLDER)),
        (None, None) => (Some(path), Some(CREATE_FIRST)),
    }
}

/// Whether a name looks temporary: it is a lock's, or holds a process id, a time or random characters.
fn is_one_off(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_random = |word: &str| {
        let count = |test: fn(&u8) -> bool| word.bytes().skip(1).filter(test).count();
        let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
        word.bytes().all(|byte| byte.is_ascii_digit()) && !word.is_empty()
            || word.len() >= 6
                && (digits >= 3 || (capitals + digits >= 2 && count(u8::is_ascii_lowercase) > 0))
            || word.len() >= 9 && word.starts_with("tmp")
    };
    // `mktemp` ends a name with six random characters.
    let has_suffix =
        |(_, end): (&str, &str)| end.len() == 6 && end.bytes().any(|byte| !byte.is_ascii_lowercase());
    name.contains("tmp.")
        || name.ends_with(".lock")
        || name.rsplit_once('.').is_some_and(has_suffix)
        || name.split(['-', '.']).any(is_random)
}

/// A path as a policy would spell it. A name that no pattern can spell is left to `*`.
pub(crate) fn spell(path: &Path, variables: &Variables) -> String {
    let spelled = variables.spell(path);
    let is_unspellable = |c: char| c.is_control() || "{}\\\u{fffd}".contains(c);
    let (first, rest) = spelled.split_at(spelled.find('/').unwrap_or(spelled.len()));
    let mut text = first.to_owned();
    for c in rest.chars().map(|c| if is_unspellable(c) || c == '$' { '*' } else { c }) {
        text.extend((c != '*' || !text.ends_with('*')).then_some(c));
    }
    text
}
