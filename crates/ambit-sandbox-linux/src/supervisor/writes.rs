//! Records which files commands write, so that a key which a test generates is not mistaken for one of the user's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ambit_secrets::Kind;
use nix::errno::Errno;
use nix::fcntl::readlink;

use super::notify::{Call, Reply};
use super::resolve::Name;
use super::{Outcome, Supervisor};
use crate::Notice;

/// The `watch_` handlers let the kernel continue the call, since the mounts enforce the policy. A command that
/// changes the path meanwhile only gets its own file masked, or stores a masked copy that it could have stored
/// under another name.
impl Supervisor {
    pub(super) fn watch_open(&self, call: &Call, name: Name) -> Outcome {
        self.watched(call, name).into_iter().for_each(|path| self.note_write(path));
        Ok(Reply::Continue)
    }

    pub(super) fn watch_link(&self, call: &Call, to: Name) -> Outcome {
        self.watched(call, to).map_or(Ok(()), |to| self.note_link(to)).map(|()| Reply::Continue)
    }

    pub(super) fn watch_rename(&self, call: &Call, from: Name, to: Name) -> Outcome {
        let Some(target) = self.watched(call, to) else { return Ok(Reply::Continue) };
        let place = |name| self.resolve(call, name, libc::AT_SYMLINK_NOFOLLOW);
        if target.ends_with("config")
            && let (Ok(from), Ok(to)) = (place(from), place(to))
            && self.is_change_of_settings(&from, &to)
        {
            return Ok(super::git::change_settings(from, to));
        }
        self.note_rename(&self.watched(call, from).unwrap_or_default(), target).map(|()| Reply::Continue)
    }

    pub(super) fn note_write(&self, path: PathBuf) {
        // A write to a masked file will fail. It is not recorded, or the user's next save of that file would count
        // as the command's and be left unmasked.
        if !self.authorizer.is_hidden(&path) && self.secrets.writes.claim(path) {
            self.notices.ask_for_rescan();
        }
    }

    /// git stores a file by giving a temporary one the name of its hash. A commit of a masked copy would replace
    /// the real file at the user's next checkout, so that name is refused.
    pub(super) fn note_link(&self, to: PathBuf) -> nix::Result<()> {
        if let Some(masked) = self.secrets.copied_by(&to) {
            self.notices.push_refusal(Notice::RefusedMaskedCopy(masked));
            return Err(Errno::EACCES);
        }
        self.note_write(to);
        Ok(())
    }

    pub(super) fn note_rename(&self, from: &Path, to: PathBuf) -> nix::Result<()> {
        if from.is_absolute() {
            self.secrets.writes.moves(from, Some(&to));
        }
        self.note_link(to)
    }

    /// The path that an argument names, unless no secret has such a name. Every file that a build writes comes
    /// through here, so links are followed only for the names that matter most.
    fn watched(&self, call: &Call, name: Name) -> Option<PathBuf> {
        let (folder, argument) = match name {
            Name::At(folder, path) => (call.int(folder), path),
            Name::Cwd(path) | Name::Fd(path) => (libc::AT_FDCWD, path),
        };
        let text = call.string(argument).ok()?;
        let given = Path::new(OsStr::from_bytes(&text));
        given
            .file_name()
            .filter(|name| !Kind::is_ruled_out(name.as_bytes()) && !given.starts_with("/dev"))?;
        let start = if given.is_absolute() {
            PathBuf::new()
        } else {
            readlink(call.link_to(folder).as_str()).ok()?.into()
        };
        let path: PathBuf = start.join(given).components().collect();
        let is_plain = !path.components().any(|name| name == Component::ParentDir);
        if is_plain && matches!(Kind::of(&path), None | Some(Kind::Other)) {
            return Some(path);
        }
        self.resolve_text(call, folder, &text, false).ok().map(|place| place.path)
    }
}
