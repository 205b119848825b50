//! The kinds of access, and the lists that decide each.

use ambit_policy::model::{Key, Pattern};

/// Whether an entry can name a private address explicitly. A wildcard never does.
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
    Search,
    Sign,
    GpgSign,
    Login,
    GitSetting,
    /// Making an HTTP request, which `Connect` includes.
    Request,
    /// Having one secret added to a request.
    Secret,
    /// Reading a file without closing the network.
    ReadPublic,
    /// Calling a tool without closing the network.
    CallPublic,
    /// Reaching a host once the network has been closed.
    SendPrivate,
    /// Reading a file without a record of it.
    ReadUnrecorded,
}

impl Right {
    pub(crate) const ALL: [Self; 16] = [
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
        Self::Search,
        Self::Sign,
        Self::GpgSign,
        Self::Login,
        Self::GitSetting,
        Self::Env,
    ];

    /// These need not fit under a ceiling, because a ceiling's own marks hold whatever the policy says.
    pub(crate) const OF_MARKS: [Self; 4] =
        [Self::ReadPublic, Self::CallPublic, Self::SendPrivate, Self::ReadUnrecorded];

    /// Its `kind` in JSON, and the verb that follows "can" in a sentence.
    pub(crate) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Read => ("read", "read"),
            Self::ReadMasked => ("read-masked", "read a masked copy of"),
            Self::Write => ("write", "write"),
            Self::Connect => ("connect", "connect to"),
            Self::Private => ("private", "reach a private address through"),
            Self::Socket => ("socket", "connect to the socket"),
            Self::Env => ("env", "see the variable"),
            Self::Forward => ("forward", "connect without the proxy to"),
            Self::Publish => ("publish", "serve your own loopback at port"),
            Self::Search => ("search", "have the provider search the web in the mode"),
            Self::Sign => ("sign", "sign with your SSH keys for"),
            Self::GpgSign => ("gpg-sign", "sign with your OpenPGP keys for"),
            Self::Login => ("login", "log in with your SSH keys to"),
            Self::GitSetting => ("configure", "change the git setting"),
            Self::Request => ("request", "request"),
            Self::Secret => ("secret", "send a secret with"),
            Self::ReadPublic => ("read-public", "use the network after reading"),
            Self::CallPublic => ("call-public", "use the network after calling"),
            Self::SendPrivate => ("send-private", "send private data to"),
            Self::ReadUnrecorded => ("read-unrecorded", "leave no record of reading"),
        }
    }

    pub(crate) fn keys(self) -> &'static [Key] {
        match self {
            Self::Read | Self::ReadMasked => &[Key::Read, Key::Write, Key::Deny],
            Self::Write => &[Key::Write, Key::Deny, Key::DenyWrite],
            Self::Connect => &[Key::Connect, Key::Forward, Key::Login, Key::DenyConnect],
            Self::Private => &[Key::Private, Key::Connect, Key::Forward, Key::Login, Key::Http],
            Self::Socket => &[Key::Sockets, Key::Deny],
            Self::Env => &[Key::Pass],
            Self::Forward => &[Key::Forward, Key::DenyConnect],
            Self::Publish => &[Key::Publish],
            Self::Search => &[Key::Search],
            Self::Sign => &[Key::Sign],
            Self::GpgSign => &[Key::GpgSign],
            Self::Login => &[Key::Login, Key::DenyConnect],
            Self::GitSetting => &[Key::GitSettings],
            Self::Request => &[Key::Http, Key::Connect, Key::Forward, Key::Login, Key::DenyConnect],
            Self::Secret => &[Key::Http, Key::DenyConnect],
            Self::ReadPublic => &[Key::PrivatePaths],
            Self::CallPublic => &[Key::PrivateTools],
            Self::SendPrivate => &[Key::PrivateHosts],
            Self::ReadUnrecorded => &[Key::Record],
        }
    }

    /// The least number of names in a target: none for a path, one for a word, and more if it starts with a host.
    pub(crate) fn length(self) -> usize {
        match self {
            Self::Read | Self::ReadMasked | Self::Write | Self::Socket => 0,
            Self::ReadPublic | Self::ReadUnrecorded => 0,
            Self::CallPublic => 1,
            Self::Env | Self::Publish | Self::Search | Self::Sign | Self::GpgSign | Self::GitSetting => 1,
            Self::Connect | Self::Private | Self::Forward | Self::Login | Self::SendPrivate => 2,
            Self::Request | Self::Secret => 5,
        }
    }
}
