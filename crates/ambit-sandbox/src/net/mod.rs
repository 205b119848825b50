//! A sandbox's connections to the outside: the proxy, HTTP rules, forwarded names, published ports and signing.

mod approver;
mod forward;
pub(crate) mod gpg;
pub(crate) mod http_rules;
pub(crate) mod listeners;
#[cfg(target_os = "linux")]
mod publish;
mod secret_store;
mod services;
mod ssh;

pub use approver::ConnectApprover;
pub(crate) use approver::{ApproverGuard, Approvers};
pub(crate) use forward::is_stand_in;
pub(crate) use services::{Services, SharedServices};
