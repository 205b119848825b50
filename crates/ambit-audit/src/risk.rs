//! How much a change is likely to matter. This only orders a report: it never decides whether a change is wider.

use ambit_policy::model::File;
use ambit_policy::{CREDENTIALS, Decision};

use crate::lint::{INTERPRETERS, looks_secret};
use crate::{Change, Effect, Right};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Risk {
    Low,
    Medium,
    High,
}

impl Risk {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

/// Parts of the names of variables that make a program load other code, or talk to another host.
const STEERING_NAMES: [&str; 8] = ["LD_", "PATH", "_OPTIONS", "_ENV", "PROXY", "SSL", "COMMAND", "GIT_"];

impl Change {
    pub fn risk(&self) -> Risk {
        let high_if = |is_high| if is_high { Risk::High } else { Risk::Medium };
        match &self.effect {
            Effect::Setting(setting) => setting.risk,
            Effect::Access(Right::Read | Right::Write, _) if self.conditions() > 0 => Risk::Low,
            Effect::Access(right, target) => {
                let is_wildcard = self.causes.iter().any(|cause| cause.in_new && cause.text.contains('*'));
                // A built-in policy's exceptions only trim its own denies.
                let mut reviewed =
                    self.causes.iter().filter(|it| !it.in_new || !File::is_built_in(&it.source.file));
                let opens_a_deny = reviewed.any(|cause| cause.text.starts_with("fs.deny"));
                let path = &target.shown;
                match right {
                    Right::Read if !opens_a_deny && is_the_runs_own(path) => Risk::Low,
                    Right::Read => high_if(opens_a_deny || may_hold_credentials(path)),
                    Right::Write => high_if(opens_a_deny || !is_the_runs_own(path)),
                    Right::Env if looks_secret(path) => Risk::High,
                    Right::Env if is_wildcard => high_if(path.len() == 1 || path.starts_with("AWS")),
                    Right::Env | Right::ReadMasked | Right::GitSetting => Risk::Low,
                    Right::Connect => high_if(is_wildcard),
                    Right::Private | Right::Request | Right::Forward | Right::Publish => Risk::Medium,
                    Right::ReadUnrecorded => Risk::Low,
                    Right::ReadPublic | Right::CallPublic | Right::SendPrivate => Risk::High,
                    // The rest act in the user's name, as a key, a login or a service's socket does.
                    _ => Risk::High,
                }
            }
            Effect::Secret(..) => Risk::High,
            Effect::Decision(tighter, _) => high_if(*tighter == Decision::Forbid),
            Effect::Set(name, _) if STEERING_NAMES.iter().any(|part| name.contains(part)) => Risk::Medium,
            Effect::Unset(..) => Risk::Medium,
            Effect::Set(..) | Effect::Limit(..) | Effect::Workspace(_) => Risk::Low,
        }
    }

    /// Sorts by risk, and then by how much code gains it. A setting comes before the changes that it explains.
    pub(crate) fn rank(&self) -> (Risk, u8) {
        let runs_anything = self.call.words.first().is_none_or(|program| INTERPRETERS.contains(&&**program));
        let reach = match self.effect {
            Effect::Setting(_) => 4,
            _ if self.in_base => 3,
            _ if self.call.writable => 2,
            _ => u8::from(runs_anything),
        };
        (self.risk(), reach)
    }
}

fn may_hold_credentials(path: &str) -> bool {
    let folder = format!("{}/", path.trim_end_matches('/'));
    ["/", "/home/", "/Users/", "$CREDENTIALS/", "$AMBIT_HOME/"].contains(&&*folder)
        || CREDENTIALS.iter().any(|known| known.starts_with(&folder) || path.starts_with(known))
}

fn is_the_runs_own(path: &str) -> bool {
    ["$WORKSPACE", "$GIT_DIR", "$GIT_COMMON_DIR", "$TMP", "$CACHE", "$DEVICES"]
        .iter()
        .any(|own| path.starts_with(own))
}
