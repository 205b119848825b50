//! The kinds of access, and the lists that have a say in each.

use ambit_policy::model::{Key, Pattern};

/// Whether an entry may name a private address outright, which no wildcard does.
pub fn names_an_address(pattern: &Pattern) -> bool {
    let is_address = |host: &str| host == "localhost" || host.parse::<std::net::IpAddr>().is_ok();
    match pattern {
        Pattern::Host(host) => is_address(&host.host),
        Pattern::Request(request) => is_address(&request.host.host),
        _ => matches!(pattern, Pattern::HostVariable(_)),
    }
}

/// A kind of access, which some lists grant and others deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Right {
    Read,
    /// Reading a file or a masked copy of it, which `Read` includes.
    ReadMasked,
    Write,
    Connect,
    /// Having a name resolve to a private address. It is of use only together with `Request`.
    Private,
    Socket,
    Env,
    Forward,
    Publish,
    Sign,
    Login,
    GitSetting,
    /// Making an HTTP request, which `Connect` includes.
    Request,
    /// Having one secret added to a request.
    Secret,
}

impl Right {
    pub const ALL: [Self; 14] = [
        Self::Read,
        Self::ReadMasked,
        Self::Write,
        Self::Connect,
        Self::Private,
        Self::Socket,
        Self::Forward,
        Self::Publish,
        Self::Request,
        Self::Secret,
        Self::Sign,
        Self::Login,
        Self::GitSetting,
        Self::Env,
    ];

    pub fn keys(self) -> &'static [Key] {
        match self {
            Self::Read | Self::ReadMasked => &[Key::Read, Key::Write, Key::Deny],
            Self::Write => &[Key::Write, Key::Deny, Key::DenyWrite],
            Self::Connect => &[Key::Connect, Key::Forward, Key::Login, Key::DenyConnect],
            Self::Private => &[Key::Private, Key::Connect, Key::Forward, Key::Login, Key::Http],
            Self::Socket => &[Key::Sockets, Key::Deny],
            Self::Env => &[Key::Pass],
            Self::Forward => &[Key::Forward, Key::DenyConnect],
            Self::Publish => &[Key::Publish],
            Self::Sign => &[Key::Sign],
            Self::Login => &[Key::Login, Key::DenyConnect],
            Self::GitSetting => &[Key::GitSettings],
            Self::Request => &[Key::Http, Key::Connect, Key::Forward, Key::Login, Key::DenyConnect],
            Self::Secret => &[Key::Http, Key::DenyConnect],
        }
    }

    /// How many names a target has at least: none for a path, one for a word, and more if a host comes first.
    pub fn length(self) -> usize {
        match self {
            Self::Read | Self::ReadMasked | Self::Write | Self::Socket => 0,
            Self::Env | Self::Publish | Self::Sign | Self::GitSetting => 1,
            Self::Connect | Self::Private | Self::Forward | Self::Login => 2,
            Self::Request | Self::Secret => 5,
        }
    }
}
