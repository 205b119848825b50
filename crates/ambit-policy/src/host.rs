//! Patterns over hosts and ports.

use std::fmt;

use serde::{Deserialize, Serialize};

/// `HOST:PORT`, where the host may be `*` or start with `*.`, and the port may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostPattern {
    /// In lower-case ASCII, with no trailing dot and no brackets around an IPv6 address.
    pub host: String,
    /// `None` stands for every port.
    pub port: Option<u16>,
}

impl HostPattern {
    /// Whether this matches `port` on `host`, a name in the same normal form.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && match self.host.strip_prefix('*') {
                Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
                None => self.host == host,
            }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)?
        } else {
            f.write_str(&self.host)?
        }
        match self.port {
            Some(port) => write!(f, ":{port}"),
            None => f.write_str(":*"),
        }
    }
}
