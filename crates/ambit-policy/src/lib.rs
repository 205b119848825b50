//! Sandbox policies: what a call may read, write, reach and see.
//!
//! This crate does no I/O and knows nothing of models. A [`Policy`] is a file and all that it extends,
//! with its variables still open. Binding it to [`Variables`] gives a [`BoundPolicy`], which decides
//! each call and hands out its [`Grant`]. A grant is the one evaluator: the sandbox enforces its
//! answers, and every report about a policy quotes them.
//!
//! Items that this documentation hides are shared with ambit's own sandbox and analyses, and may change in any
//! release. A type that can grow is `#[non_exhaustive]`; the others will not gain fields or variants.
//!
//! ```
//! use std::path::Path;
//! use ambit_policy::{Access, Policy, SHELL_TOOL, Variables};
//!
//! let text = r#"
//!     version = 1
//!     fs.write = ["$WORKSPACE"]
//!
//!     [[rule]]
//!     command = ["npm ci"]
//!     net.allow = ["packages.example.com:443"]
//! "#;
//! let mut variables = Variables::default();
//! variables.paths.insert("WORKSPACE".into(), vec!["/src/app".into()]);
//! let policy = Policy::parse("example.toml", text)?.bind(&variables)?;
//!
//! let mirror = Access::Connect("packages.example.com", 443);
//! assert!(policy.base().check(Access::Write(Path::new("/src/app/main.js"))).is_allowed());
//! assert!(!policy.base().check(mirror).is_allowed());
//! assert!(policy.decide(SHELL_TOOL, &["npm".into(), "ci".into()])?.grant.check(mirror).is_allowed());
//! # Ok::<(), ambit_policy::Error>(())
//! ```
#![forbid(unsafe_code)]

mod bind;
mod cursor;
mod decide;
mod error;
mod glob;
mod grant;
mod host;
mod http;
mod list;
mod load;
mod merge;
#[doc(hidden)]
pub mod model;
mod network;
mod parse;
mod path;
mod policy;
mod private;
mod secret;
mod tree;
mod variables;
mod worktree;

#[doc(hidden)]
pub use bind::STORED_KEYS;
pub use decide::{BoundPolicy, Program, Verdict};
pub use error::{Diagnostic, Error, printable};
pub use glob::Glob;
pub use grant::{
    Access, Answer, Env, Fs, Git, Grant, HARMLESS_GIT_SETTINGS, Limits, is_harmless_git_setting,
};
pub use host::{HostPattern, LOOPBACK_NAMES, normal_host};
pub use http::{HttpPattern, Request, readings};
pub use list::{Clause, List, Source, Sourced};
pub use load::{BUILT_IN, Loader, MAX_FILE_SIZE};
#[doc(inline)]
pub use model::{Decision, Rule};
pub use network::{Gpg, Net, Ssh};
pub use path::{PathPattern, Segment};
pub use policy::Policy;
pub use private::{Private, Record};
pub use secret::Secret;
pub use variables::{HOST_VARIABLES, Variables};

#[doc(hidden)]
pub use self::{
    cursor::{Cursor, Level},
    error::suggestion,
    secret::{Form, PLACEHOLDER, Store},
    tree::{SECRET_NAME, as_secret},
    variables::{CREDENTIALS, SINGLE_PATH_VARIABLES},
    worktree::Worktree,
};
use variables::LIST_PATH_VARIABLES;

/// Folders whose contents differ in each sandbox, so a grant never allows reading them from outside one. Outside,
/// `/proc/self/environ` would reveal all of the user's keys.
pub const PER_SANDBOX_FOLDERS: [&str; 2] = ["/proc", "/dev"];

/// The tool that runs commands, to which a rule applies unless it names another.
pub const SHELL_TOOL: &str = "exec_command";
