//! Why the proxy refuses, in words for the client and the user.

use std::fmt;

use ambit_policy::{Request, Source};

use crate::address::Target;

/// A connection that the grant does not allow. Its `Display` gives the reason and the remedy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub target: Target,
    pub reason: Reason,
    /// What it asked for, where HTTP rules decide.
    pub request: Option<Box<Request>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    NotGranted,
    Denied(Source),
    /// A ceiling stands in the way, perhaps by this line.
    AboveCeiling(Option<Source>),
    /// The name is allowed, but it leads to a private address and `net.private` does not list it.
    Private,
    /// The thread has read this private data, and `private.hosts` does not list the host.
    Closed(String),
}

impl Refusal {
    pub fn source(&self) -> Option<&Source> {
        match &self.reason {
            Reason::Denied(source) => Some(source),
            Reason::AboveCeiling(source) => source.as_ref(),
            Reason::NotGranted | Reason::Private | Reason::Closed(_) => None,
        }
    }

    /// The policy line that would allow it. Nothing lifts a ceiling.
    pub fn remedy(&self) -> Option<String> {
        let target = &self.target;
        match self.reason {
            Reason::NotGranted => match &self.request {
                Some(request) => table_for(request),
                None => Some(format!("net.allow = [\"{target}\"]")),
            },
            Reason::Denied(_) => Some(format!("net.deny = [\"!{target}\"]")),
            Reason::Private => Some(format!("net.private = [\"{target}\"]")),
            Reason::Closed(_) => Some(format!("private.hosts = [\"{target}\"]")),
            Reason::AboveCeiling(_) => None,
        }
    }
}

/// The line that allows `request`, unless its path has a star: as a wildcard, that would grant more.
fn table_for(request: &Request) -> Option<String> {
    let (host, method) = (request.origin(), &request.method);
    let path = request.path.replace('"', "%22").replace('\\', "%5C");
    (!path.contains('*')).then(|| {
        format!("net.http = [{{ host = \"{host}\", methods = [\"{method}\"], paths = [\"{path}\"] }}]")
    })
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.request {
            Some(request) => write!(f, "the policy refuses {request}: "),
            None => write!(f, "the policy refuses to connect to {}: ", self.target),
        }?;
        match &self.reason {
            Reason::NotGranted => write!(f, "nothing grants it."),
            Reason::Denied(source) => write!(f, "{source} denies it."),
            Reason::AboveCeiling(Some(source)) => write!(f, "the ceiling denies it at {source}."),
            Reason::AboveCeiling(None) => write!(f, "the ceiling does not grant it."),
            Reason::Closed(cause) => write!(f, "the network is closed, because {cause}."),
            Reason::Private => write!(f, "it leads to a private address."),
        }?;
        self.remedy().map_or(Ok(()), |line| write!(f, " This line in the policy would allow it: {line}"))
    }
}
