//! Resolves `$SECRETS`: which files hold secrets, and what a command sees in place of each.
//!
//! Invariants:
//! - This runs outside the sandbox on files that commands can move, so it follows no symlink on the way to a file.
//! - A file with a secret's name is hidden if it cannot be read.
//! - A file that was found to hold a secret stays masked until it is replaced, even if a command edits `.gitignore`
//!   or the index. Later runs examine it whatever those say.

mod folders;
mod judge;
mod repository;
mod writes;

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ambit_policy::{Access, Cursor, Grant, Level, SECRET_NAME, as_secret};
use ambit_secrets::{Kind, MASK, Masked, is_example_name, is_shared_dotenv_name, mask};

use crate::lock;
use crate::sys::read_exactly;
pub use folders::entries;
use judge::{Status, holds_secret};
use repository::Repositories;
pub use repository::Repository;
pub use writes::Writes;

/// A larger file with a secret's name is masked whole.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
/// The same limit for a tool's settings. It is higher because the tool stops without them, and git's grow with the
/// number of branches.
const MAX_SETTINGS_BYTES: u64 = 8 << 20;
/// A larger file without a secret's name is taken to be data, and is not read.
const MAX_OTHER_BYTES: u64 = 256 << 10;
/// A directory with more such files, untracked, is taken to hold data, and they are not read.
const MAX_OTHERS_IN_FOLDER: usize = 50;
/// The files that show which settings a project has, with values that are no secret.
const EXAMPLES: [&str; 4] = [".env.example", ".env.sample", ".env.template", ".env.dist"];

/// What a command finds at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// The file, as far as the grant's patterns allow.
    Real,
    /// This text.
    Masked(String),
    /// A permission error.
    Hidden,
}

/// Which of a directory's files are examined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// Only those that a pattern names, since the directory is in no granted tree.
    Outside,
    /// Those with a secret's name, and small untracked text files.
    Full,
    /// Only those with a secret's name, since tools fill the folder.
    ByName,
    /// None, since it is part of a dependency.
    Dependency,
}

impl Search {
    /// The search of `folder`, for which `cursor` stands, given that of the folder above it.
    pub fn within(self, folder: &Path, cursor: &Cursor) -> Self {
        match self {
            Self::Dependency => self,
            _ if !is_in_tree(cursor) => Self::Outside,
            Self::Outside => Self::Full,
            _ if folders::is_dependency(folder) => Self::Dependency,
            _ if folders::is_generated(folder) => Self::ByName,
            _ => self,
        }
    }

    /// The kind of the file `name` in `folder`, or `None` if it is not examined.
    pub fn kind_of(self, folder: &Path, name: &OsStr) -> Option<Kind> {
        let kind = self.may_examine(folder, name).then(|| Kind::of(&folder.join(name)))?;
        kind.filter(|kind| self == Self::Full || *kind != Kind::Other)
    }

    /// A quick test for walks: if it is false, [`Search::kind_of`] gives `None`.
    pub fn may_examine(self, folder: &Path, name: &OsStr) -> bool {
        let is_dotenv_folder =
            || folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
        self.is_active() && (!Kind::is_ruled_out(name.as_encoded_bytes()) || is_dotenv_folder())
    }

    /// Whether files are examined here even if no pattern names them.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Full | Self::ByName)
    }
}

/// Decides the [`View`] of files for one grant.
#[derive(Debug)]
pub struct SecretFiles {
    grant: Grant,
    root: Cursor,
    repositories: Repositories,
    /// What the run's own commands have written.
    pub writes: Writes,
    /// The inode of each file that has been found to hold a secret.
    found: Mutex<HashMap<PathBuf, u64>>,
    /// The other names of denied files, each with whether it may open as a masked copy.
    aliases: Mutex<HashMap<PathBuf, bool>>,
    /// The files that `$SECRETS` names one by one, such as those that git's config includes.
    settings: HashSet<PathBuf>,
    /// Where each search starts. A file among these is granted by itself, or held a secret in an earlier run.
    tops: HashSet<PathBuf>,
    /// By the id that git would give a masked copy, the file that it stands for.
    copies: Mutex<HashMap<String, PathBuf>>,
}

impl SecretFiles {
    /// `grant` is one that [`Grant::by_content`] gave.
    pub fn new(grant: Grant, writes: Writes) -> Self {
        let (repositories, found, aliases, copies) = Default::default();
        let patterns = grant
            .fs
            .deny
            .entries()
            .filter(|entry| entry.value.is_for_secrets())
            .map(|entry| entry.value.split());
        let (settings, tops): (Vec<_>, Vec<_>) = patterns.partition(|(_, rest)| rest.is_empty());
        let settings = settings.iter().filter_map(|(path, _)| Some(path.parent()?.into())).collect();
        let tops = tops.into_iter().map(|(path, _)| path).collect();
        Self { root: grant.cursor(), grant, repositories, writes, found, aliases, settings, tops, copies }
    }

    /// The nearest repository that holds `path`.
    pub fn repository_of(&self, path: &Path) -> Option<Repository> {
        self.repositories.around(path.parent()?)
    }

    /// Denies `path`, which is another name of a denied file, whatever its own name suggests.
    pub fn add_alias(&self, path: &Path, may_mask: bool) {
        lock(&self.aliases).insert(path.into(), may_mask);
    }

    /// Those of the files in `folder` that could hold a secret.
    pub fn candidates(&self, search: Search, folder: &Path, names: Vec<OsString>) -> Vec<OsString> {
        let (mut named, mut others) = (Vec::new(), Vec::new());
        for name in names {
            match search.kind_of(folder, &name) {
                Some(Kind::Other) => others.push(name),
                Some(_) => named.push(name),
                None => {}
            }
        }
        if !others.is_empty() {
            self.repositories
                .around(folder)
                .inspect(|repository| repository.drop_tracked(folder, &mut others));
            // Nearly all of these hold no credential, and reading one costs far less than deciding its view.
            let has_credential =
                |name: &OsString| !is_clean(&folder.join(name), Kind::Other, MAX_OTHER_BYTES).unwrap_or(true);
            let is_few = others.len() <= MAX_OTHERS_IN_FOLDER;
            named.extend(others.into_iter().filter(|name| is_few && has_credential(name)));
        }
        named
    }

    /// The view of the file at `path`, which is no folder, and lies in one that the grant lets be read.
    pub fn view(&self, path: &Path) -> View {
        self.view_at(path, &self.root.descend(path))
    }

    /// The same, for a walk that has the cursor at `path`.
    pub fn view_at(&self, path: &Path, cursor: &Cursor) -> View {
        let alias = lock(&self.aliases).get(path).copied();
        let is_denied = alias.is_some() || cursor.level() == Level::None;
        if !is_denied && cursor.child(SECRET_NAME.as_bytes()).level() != Level::None {
            return View::Real;
        }
        let may_mask = || match is_denied {
            _ if alias == Some(false) => false,
            true => self.grant.check(Access::ReadMasked(path)).is_allowed(),
            false => self.grant.check(Access::ReadMasked(&as_secret(path))).is_allowed(),
        };
        let kind = match Kind::of(path) {
            _ if is_denied && !may_mask() => return View::Hidden,
            Some(Kind::Key) => Kind::Key,
            // A file that the policy denies by name loses every value, and not only those that look like
            // credentials.
            _ if is_denied => Kind::Credentials,
            _ if !is_in_tree(cursor) || self.settings.contains(path) => Kind::Settings,
            Some(kind) => kind,
            None => return View::Real,
        };
        // Every start looks at dozens of the system's settings files, of which few hold a credential.
        let is_new = || !lock(&self.found).contains_key(path);
        if kind == Kind::Settings && is_new() && is_clean(path, kind, MAX_SETTINGS_BYTES).unwrap_or(false) {
            return View::Real;
        }
        let Ok(meta) = path.symlink_metadata() else { return View::Real };
        let is_known = is_denied || lock(&self.found).get(path) == Some(&meta.ino());
        let view = self.examine(path, &meta, kind, is_known);
        if view != View::Real {
            lock(&self.found).insert(path.into(), meta.ino());
        }
        if matches!(view, View::Masked(_)) && !may_mask() { View::Hidden } else { view }
    }

    /// With `is_known`, the file is a secret for certain, and no exemption applies.
    fn examine(&self, path: &Path, meta: &Metadata, kind: Kind, is_known: bool) -> View {
        let folder = path.parent().unwrap_or(path);
        let is_top = self.tops.contains(path);
        let is_passed_over = || {
            self.is_in_dependency(path)
                || kind == Kind::Other && (meta.len() > MAX_OTHER_BYTES || self.is_in_build_folder(folder))
        };
        if !is_known && (!is_top && is_passed_over() || self.writes.made(path, meta)) {
            return View::Real;
        }
        if meta.is_symlink() && Kind::of(path) == Some(Kind::Dotenv) {
            return self.through_link(path);
        }
        if !meta.is_file() {
            // A password manager can serve a dotenv file as a pipe, which cannot be masked. A symlink's target is
            // examined by itself.
            return if is_known || kind == Kind::Dotenv { View::Hidden } else { View::Real };
        }
        let repository = self.repositories.around(folder);
        let repository = repository.as_ref().filter(|_| !is_known);
        if kind == Kind::Other && !is_top && repository.is_some_and(|own| own.tracks(path)) {
            return View::Real;
        }
        let content = match read_exactly(
            path,
            if kind == Kind::Settings { MAX_SETTINGS_BYTES } else { MAX_FILE_BYTES },
        ) {
            Ok(content) => content,
            Err(_) if kind == Kind::Other && !is_known => return View::Real,
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => {
                return View::Masked(format!("{MASK}\n"));
            }
            Err(_) => return View::Hidden,
        };
        if !is_known && self.writes.made_content(path, &content) {
            return View::Real;
        }
        // git can print a committed file anyway. A committed `.env` is usually a mistake, though, so it stays
        // masked.
        let is_shared = kind != Kind::Dotenv || is_shared_dotenv_name(path);
        if is_shared && repository.is_some_and(|own| own.holds(path, &content)) {
            return View::Real;
        }
        let masked = self.mask(path, kind, &content);
        let status = match repository {
            _ if is_top => Status::Ignored,
            None => Status::NoRepository,
            Some(own) if own.tracks(path) => Status::Tracked,
            Some(own) if masked.hides_anything() && own.ignores(path) => Status::Ignored,
            Some(_) => Status::Untracked,
        };
        if !is_known && !holds_secret(path, kind, status, &content, &masked) {
            return View::Real;
        }
        if masked.hides_anything() {
            self.note_copy(path, &masked.text, content.len());
        }
        View::Masked(masked.text)
    }

    /// Records the ids under which git would store the masked copy. On the landlock tier `stat` reports the real
    /// file's length, and git reads exactly that many bytes.
    fn note_copy(&self, path: &Path, text: &str, real_length: usize) {
        let mut resized = text.as_bytes().to_vec();
        resized.resize(real_length, 0);
        let ids = [text.as_bytes(), &resized].into_iter().flat_map(ambit_git::blob_ids);
        lock(&self.copies).extend(ids.map(|id| (id, path.into())));
    }

    /// `content`, which is that of the file at `path`, with placeholders for its secrets.
    pub fn mask(&self, path: &Path, kind: Kind, content: &[u8]) -> Masked {
        let example = if kind == Kind::Dotenv { self.example_beside(path) } else { Vec::new() };
        mask(kind, content, &example)
    }

    /// The committed example beside `path`. An uncommitted one is not used, because it could be a copy of the real
    /// file.
    pub fn example_beside(&self, path: &Path) -> Vec<u8> {
        let examples = EXAMPLES.iter().map(|name| path.with_file_name(name));
        let tracked =
            examples.filter(|example| self.root.descend(example).level() > Level::None).find_map(|example| {
                let content = read_exactly(&example, MAX_FILE_BYTES).ok()?;
                self.repositories.around(path.parent()?)?.holds(&example, &content).then_some(content)
            });
        tracked.unwrap_or_default()
    }

    /// The view of a dotenv file that is a symlink. A command could have made the link, so it must show no more
    /// than the grant allows of its target.
    fn through_link(&self, link: &Path) -> View {
        let target = link.canonicalize().ok();
        let is_granted = |target: &&PathBuf| self.grant.check(Access::ReadMasked(target)).is_allowed();
        match target.as_ref().filter(is_granted) {
            Some(target) if !target.is_file() || is_example_name(target) => View::Real,
            Some(target) if !target.starts_with("/proc") => match read_exactly(target, MAX_FILE_BYTES) {
                Ok(content) => View::Masked(self.mask(link, Kind::Dotenv, &content).text),
                Err(_) => View::Hidden,
            },
            _ => View::Masked(String::from_utf8_lossy(&self.example_beside(link)).into()),
        }
    }

    /// The file whose masked copy git would store by making `object`, a path among its loose objects.
    pub fn copied_by(&self, object: &Path) -> Option<PathBuf> {
        let mut names = object.iter().rev().map(|name| name.to_str());
        let (rest, start) = (names.next()??, names.next()??);
        lock(&self.copies).get(&format!("{start}{rest}")).filter(|_| start.len() == 2).cloned()
    }

    /// Every file whose view is not [`View::Real`] for `$SECRETS`, by a walk of its own.
    pub fn find_all(&self) -> Vec<(PathBuf, View)> {
        let (mut found, mut pending) =
            (Vec::new(), vec![(PathBuf::from("/"), self.root.clone(), Search::Outside)]);
        while let Some((folder, cursor, above)) = pending.pop() {
            let search = above.within(&folder, &cursor);
            if search == Search::Dependency && !self.tops.iter().any(|top| top.starts_with(&folder)) {
                continue;
            }
            let (mut folders, mut named, mut others) = (Vec::new(), Vec::new(), Vec::new());
            for (name, is_folder) in entries(&folder, &cursor) {
                match is_folder {
                    true => folders.push(name),
                    false if cursor.notices(name.as_encoded_bytes()) => named.push(name),
                    false => others.push(name),
                }
            }
            for name in named.into_iter().chain(self.candidates(search, &folder, others)) {
                let (path, cursor) = (folder.join(&name), cursor.child(name.as_encoded_bytes()));
                let view =
                    if cursor.level() > Level::None { self.view_at(&path, &cursor) } else { View::Real };
                found.extend((view != View::Real).then_some((path, view)));
            }
            pending.extend(
                folders.iter().map(|name| (folder.join(name), cursor.child(name.as_encoded_bytes()), search)),
            );
        }
        found
    }

    /// Whether a folder that `is_named` picks lies on the way to `path`, inside the tree that is searched.
    fn is_beneath(&self, path: &Path, is_named: impl Fn(&Path) -> bool) -> bool {
        path.ancestors().any(|above| {
            is_named(above) && above.parent().is_some_and(|up| is_in_tree(&self.root.descend(up)))
        })
    }

    fn is_in_dependency(&self, path: &Path) -> bool {
        self.is_beneath(path, folders::is_dependency)
    }

    fn is_in_build_folder(&self, folder: &Path) -> bool {
        self.is_beneath(folder, folders::is_generated)
    }
}

/// Whether a command could make the secret file at `path` look harmless, by changing git's files or its neighbours.
pub fn can_be_disguised(path: &Path) -> bool {
    let goes_by_status = match Kind::of(path) {
        Some(Kind::Other | Kind::Credentials) => true,
        Some(Kind::Dotenv) => is_shared_dotenv_name(path),
        Some(Kind::Key | Kind::Settings) | None => false,
    };
    goes_by_status || folders::may_become_dependency(path)
}

/// Whether masking the file would change nothing.
fn is_clean(path: &Path, kind: Kind, max_bytes: u64) -> std::io::Result<bool> {
    read_exactly(path, max_bytes)
        .map(|content| content.is_empty() || !mask(kind, &content, b"").hides_anything())
}

/// Whether `$SECRETS` reaches whatever lies beneath the cursor's path.
fn is_in_tree(cursor: &Cursor) -> bool {
    cursor.level() > Level::None && cursor.child(b"-").child(SECRET_NAME.as_bytes()).level() == Level::None
}
