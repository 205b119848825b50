//! Converts between the sandbox's [`Widening`] and the [`Permission`] that a person sees and the journal stores.
//!
//! An approval is always read from that stored form, so a live thread and a resumed one get the same grant.

use std::path::{Path, PathBuf};

use ambit_policy::{HostPattern, Request, normal_host};
use ambit_protocol::{AccessKind, Permission};
use ambit_sandbox::Widening;

pub(crate) const NOT_GRANTED: &str = "nothing in the policy grants it";

pub(crate) fn permission_for(widening: &Widening, is_folder: bool, reason: String) -> Permission {
    let path = |path: &Path| match path.display().to_string() {
        path if is_folder && !path.ends_with('/') => path + "/",
        path => path,
    };
    let host = |host: &str, port| HostPattern { host: host.into(), port: Some(port) }.to_string();
    let (access, target) = match widening {
        Widening::Read(file) => (AccessKind::Read, path(file)),
        Widening::Write(file) => (AccessKind::Write, path(file)),
        Widening::Socket(file) => (AccessKind::Connect, path(file)),
        Widening::Connect(name, port) => (AccessKind::Connect, host(name, *port)),
        Widening::ConnectPrivate(name, port) => (AccessKind::ConnectPrivate, host(name, *port)),
        Widening::Request(request) => (AccessKind::Connect, request.to_string()),
    };
    Permission { access, target, reason }
}

/// What the sandbox makes of a permission. That to `run` is none of its business.
pub fn widening_of(permission: &Permission) -> Option<Widening> {
    parse(permission.access, &permission.target)
}

pub(crate) fn parse(access: AccessKind, target: &str) -> Option<Widening> {
    let path = target.starts_with('/').then(|| Path::new(target).components().collect::<PathBuf>());
    let host = || {
        let (host, port) = target.rsplit_once(':')?;
        Some((normal_host(host)?, port.parse().ok().filter(|port| *port != 0)?))
    };
    match (access, path) {
        (AccessKind::Read, path) => path.map(Widening::Read),
        (AccessKind::Write, path) => path.map(Widening::Write),
        (AccessKind::Connect, Some(path)) => Some(Widening::Socket(path)),
        (AccessKind::Connect, None) if target.contains("://") => {
            Request::parse(target).map(Widening::Request)
        }
        (AccessKind::Connect, None) => host().map(|(host, port)| Widening::Connect(host, port)),
        (AccessKind::ConnectPrivate, _) => host().map(|(host, port)| Widening::ConnectPrivate(host, port)),
        _ => None,
    }
}

/// The same for several permissions.
pub fn widenings(permissions: &[Permission]) -> Vec<Widening> {
    permissions.iter().filter_map(widening_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_reads_back_as_what_it_was_made_from() {
        for (widening, is_folder, shown) in [
            (Widening::Read("/a/b c".into()), false, "read /a/b c"),
            (Widening::Write("/a".into()), true, "write /a/"),
            (Widening::Socket("/run/a:1".into()), false, "connect to /run/a:1"),
            (Widening::Connect("::1".into(), 80), false, "connect to [::1]:80"),
            (Widening::ConnectPrivate("db".into(), 1), false, "connect to db:1 at a private address"),
        ] {
            let permission = permission_for(&widening, is_folder, String::new());
            assert_eq!((permission.to_string().as_str(), widening_of(&permission)), (shown, Some(widening)));
        }
        for (access, target) in [
            (AccessKind::Connect, "*:443"),
            (AccessKind::Connect, "a.com:0"),
            (AccessKind::Read, "a"),
            (AccessKind::Run, "/a"),
        ] {
            assert_eq!(parse(access, target), None, "{target}");
        }
    }
}
