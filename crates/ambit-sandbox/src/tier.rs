//! The ways of enforcing a policy, and what this kernel offers.

use std::fmt;
use std::str::FromStr;

use crate::backend;
use crate::error::Error;
use crate::host::Host;

/// How a run is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tier {
    /// Landlock and seccomp inside user, mount, pid, IPC and network namespaces.
    Namespaces,
    /// Landlock and seccomp with a supervisor, where user namespaces are off.
    Landlock,
    /// A generated Seatbelt profile, on macOS.
    Seatbelt,
}

impl Tier {
    /// The tiers of this platform, best first.
    pub const ALL: &[Self] =
        if cfg!(target_os = "macos") { &[Self::Seatbelt] } else { &[Self::Namespaces, Self::Landlock] };

    #[cfg(target_os = "linux")]
    pub(crate) fn backend(self) -> backend::Tier {
        if self == Self::Namespaces { backend::Tier::Namespaces } else { backend::Tier::Landlock }
    }

    #[cfg(target_os = "macos")]
    pub(crate) fn backend(self) -> backend::Tier {
        backend::Tier::Seatbelt
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Tier {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|tier| tier.to_string() == name).ok_or_else(|| {
            let names: Vec<String> = Self::ALL.iter().map(Self::to_string).collect();
            format!("there is no tier `{}` here: use {}", name.escape_debug(), names.join(" or "))
        })
    }
}

/// The kernel's Landlock ABI, or the lower one that tests ask for with `$AMBIT_LANDLOCK_ABI`.
#[cfg(target_os = "linux")]
pub(crate) fn abi(host: &Host) -> Result<u8, Error> {
    let cap = match host.var("AMBIT_LANDLOCK_ABI").map(|cap| cap.to_string_lossy()).as_deref() {
        None | Some("latest") => u8::MAX,
        Some(cap) => cap.parse().ok().filter(|&cap| cap > 0).ok_or_else(|| {
            let cap = cap.escape_debug();
            Error::Host(format!("AMBIT_LANDLOCK_ABI is `{cap}`: use a number from 1 up, or `latest`"))
        })?,
    };
    Ok(backend::landlock_abi()?.min(cap))
}

#[cfg(target_os = "macos")]
pub(crate) fn abi(_: &Host) -> Result<u8, Error> {
    Ok(0)
}

/// Begins to set a sandbox up in the background, so that the next [`Run::start`](crate::Run::start) takes less time.
///
/// `tier` is what [`Options::tier`](crate::Options::tier) will be.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn warm_up(tier: Option<Tier>) {
    let tier = tier.or_else(|| std::env::var("AMBIT_TIER").ok()?.parse().ok()).unwrap_or(Tier::ALL[0]);
    #[cfg(target_os = "linux")]
    backend::warm_up(tier.backend());
}
