//! Decides each request of one connection, without I/O.
//!
//! This is written by hand on purpose. The whole crate is about 500 lines with its cryptography from `ring`, where
//! `ssh-key` would add 13 packages to the trusted code.

use std::path::PathBuf;

use crate::key;
use crate::known_hosts::KnownHost;
use crate::wire::Fields;

const LIST_KEYS: u8 = 11;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;
/// The longest hash that a key exchange makes is half of this.
const MAX_SESSION_BYTES: usize = 128;

/// What the commands of one sandbox may ask of the agent.
pub struct Filter {
    pub agent: Option<PathBuf>,
    /// Whether signatures may be made in a namespace, such as `git`.
    pub may_sign: Box<dyn Fn(&str) -> bool + Send + Sync>,
    pub hosts: Vec<KnownHost>,
    /// Called with each refusal before the client learns of it.
    pub on_refusal: Box<dyn Fn(Refusal) + Send + Sync>,
    /// Called with each signature that the agent has made, before the client gets it.
    pub on_signature: Box<dyn Fn(Signature) + Send + Sync>,
}

/// A use of one of the user's keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub is_login: bool,
    /// The namespace, or the `HOST:PORT` of a login.
    pub purpose: String,
    /// As `ssh-keygen -l` prints it.
    pub fingerprint: String,
}

/// A request that does not reach the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A signature in this namespace, which is not granted.
    Namespace(String),
    /// A login to a host whose key is not known for any granted host.
    UnknownHost,
    /// A login to a session that no host has signed, or a signature over anything else.
    Unbound,
    /// Any use of an agent that is forwarded to another host.
    Forwarded,
    /// Adding, removing or locking keys, and all other requests.
    Management,
    NoAgent,
    /// The user's agent holds no key. The client still gets the agent's answer.
    NoKeys,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Handling {
    Pass,
    /// The connection now belongs to a session.
    Bound,
    /// Fail without a report, because clients try this routinely.
    Decline,
    Refuse(Refusal),
}

/// What a connection has shown of the session that it serves.
#[derive(Default)]
pub(crate) enum Binding {
    #[default]
    Fresh,
    Bound {
        session: Vec<u8>,
        host_key: Vec<u8>,
    },
    /// Bound to something that can never be granted.
    Rejected(Refusal),
}

impl Binding {
    /// `now` is in seconds since 1970.
    pub fn judge(&mut self, filter: &Filter, request: &[u8], now: u64) -> Handling {
        let mut fields = Fields(request);
        match (fields.byte(), &*self) {
            (Some(LIST_KEYS | SIGN), Self::Rejected(Refusal::Forwarded)) => {
                Handling::Refuse(Refusal::Forwarded)
            }
            (Some(LIST_KEYS), _) if fields.end().is_some() => Handling::Pass,
            (Some(SIGN), _) => {
                self.judge_signature(filter, fields).map_or_else(Handling::Refuse, |()| Handling::Pass)
            }
            (Some(EXTENSION), _) if fields.string() == Some(b"session-bind@openssh.com") => {
                *self = match self {
                    Self::Fresh => bind(filter, fields, now).unwrap_or(Self::Rejected(Refusal::Unbound)),
                    // Only a chain of hosts binds twice.
                    _ => Self::Rejected(Refusal::Forwarded),
                };
                if matches!(self, Self::Bound { .. }) { Handling::Bound } else { Handling::Decline }
            }
            (Some(EXTENSION), _) => Handling::Decline,
            _ => Handling::Refuse(Refusal::Management),
        }
    }

    /// What a request that has been passed on asked to have signed, if anything.
    pub fn signature(&self, filter: &Filter, request: &[u8], now: u64) -> Option<Signature> {
        let mut fields = Fields(request.strip_prefix(&[SIGN])?);
        let (fingerprint, data) = (key::fingerprint(fields.string()?), fields.string()?);
        let (is_login, purpose) = match (data.strip_prefix(b"SSHSIG"), self) {
            (Some(signed), _) => (false, namespace(Fields(signed))?.into()),
            (None, Self::Bound { host_key, .. }) => {
                let key = key::HostKey::parse(host_key)?;
                (true, filter.hosts.iter().find(|known| known.has(&key, now))?.address.clone())
            }
            (None, _) => return None,
        };
        Some(Signature { is_login, purpose, fingerprint })
    }

    fn judge_signature(&self, filter: &Filter, mut fields: Fields<'_>) -> Result<(), Refusal> {
        let (Some(key), Some(data), Some(_flags), Some(())) =
            (fields.string(), fields.string(), fields.u32(), fields.end())
        else {
            return Err(Refusal::Unbound);
        };
        if let Some(signed) = data.strip_prefix(b"SSHSIG") {
            let namespace = namespace(Fields(signed)).ok_or(Refusal::Unbound)?;
            return (filter.may_sign)(namespace).then_some(()).ok_or(Refusal::Namespace(namespace.into()));
        }
        match self {
            Self::Bound { session, host_key } => {
                check_login(Fields(data), session, host_key, key).ok_or(Refusal::Unbound)
            }
            Self::Rejected(refusal) => Err(refusal.clone()),
            Self::Fresh => Err(Refusal::Unbound),
        }
    }
}

/// A session's identifier is a hash over its host's key, so a host that signs it vouches for that session alone.
fn bind(filter: &Filter, mut fields: Fields<'_>, now: u64) -> Option<Binding> {
    let (host_key, session, signature, forwarded) =
        (fields.string()?, fields.string()?, fields.string()?, fields.byte()?);
    fields.end().filter(|()| session.len() <= MAX_SESSION_BYTES)?;
    let host = key::HostKey::parse(host_key);
    Some(match host.filter(|key| filter.hosts.iter().any(|known| known.has(key, now))) {
        _ if forwarded != 0 => Binding::Rejected(Refusal::Forwarded),
        None => Binding::Rejected(Refusal::UnknownHost),
        Some(host) if key::verify(&host.plain, session, signature) => {
            Binding::Bound { session: session.into(), host_key: host_key.into() }
        }
        Some(_) => return None,
    })
}

/// The namespace of what `ssh-keygen -Y sign` signs.
fn namespace(mut fields: Fields<'_>) -> Option<&str> {
    let (namespace, _reserved, _algorithm, _hash) =
        (fields.string()?, fields.string()?, fields.string()?, fields.string()?);
    fields.end().and(str::from_utf8(namespace).ok())
}

/// `Some` if this is the request with which `key` logs in to the session (RFC 4252, section 7).
fn check_login(mut fields: Fields<'_>, session: &[u8], host_key: &[u8], key: &[u8]) -> Option<()> {
    let (its_session, kind, _user, service) =
        (fields.string()?, fields.byte()?, fields.string()?, fields.string()?);
    let (method, signed, _algorithm, its_key) =
        (fields.string()?, fields.byte()?, fields.string()?, fields.string()?);
    let names_the_host = match method {
        b"publickey" => true,
        b"publickey-hostbound-v00@openssh.com" => fields.string()? == host_key,
        _ => false,
    };
    let is_login = (kind, service, signed) == (USERAUTH_REQUEST, b"ssh-connection", 1);
    fields.end().filter(|()| is_login && names_the_host && (its_session, its_key) == (session, key))
}
