//! Reports the uses of Unix sockets that Landlock is about to refuse. Few programs name the socket in their error, so
//! their output cannot explain it. Nothing is decided here.

use std::os::unix::ffi::OsStrExt;

use super::notify::{Call, Reply};
use super::resolve::Resolved;
use super::{Outcome, Supervisor};
use crate::Notice;
use crate::shared_tmp::TMP;

const NOT_IN_TMP: &str = "a socket cannot be made in /tmp, which is shared with other programs where there are no user \
    namespaces. No policy line is needed: put it in $TMPDIR";

impl Supervisor {
    /// The file that the address of a `connect` or a `bind` names, if it names one.
    fn socket_file(&self, call: &Call) -> Option<Resolved> {
        let address =
            call.bytes(1, usize::try_from(call.int(2)).ok().filter(|length| *length <= 128)?).ok()?;
        let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
        let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        self.resolve_text(call, libc::AT_FDCWD, name, true).ok()
    }

    pub(super) fn watch_connect(&self, call: &Call) -> Outcome {
        if let Some(place) = self.socket_file(call).filter(|place| place.is(libc::S_IFSOCK)) {
            // The sandbox has a network namespace, so this lists only its own sockets.
            let own = std::fs::read(format!("{}/net/unix", call.thread)).unwrap_or_default();
            let name = place.path.file_name().unwrap_or_default().as_bytes();
            // A server of its own may have ended, or have been renamed, in a folder that commands can write.
            let is_own = own.split(|&byte| byte == b'\n').any(|line| line.ends_with(name))
                || self.authorizer.may_write(&place)
                || place.path.starts_with(TMP);
            if !is_own {
                self.notices.push_refusal(Notice::RefusedSocket(place.path));
            }
        }
        Ok(Reply::Continue)
    }

    pub(super) fn watch_bind(&self, call: &Call) -> Outcome {
        let is_refused =
            |place: &Resolved| place.found.is_none() && !self.link.kinds().is_writable(&place.path);
        match self.socket_file(call).filter(is_refused) {
            Some(place) if place.path.starts_with(TMP) => {
                self.notices.push_refusal(Notice::Warning(NOT_IN_TMP.into()));
            }
            Some(place) => self.notices.push_refusal(Notice::RefusedWrite(place.path)),
            None => {}
        }
        Ok(Reply::Continue)
    }
}
