//! Every decision about who may do what, apart from those of the policy evaluator. Read it in this order:
//!
//! | module | decides |
//! |---|---|
//! | [`settings`] | which config layers count, and which proxy ambit's own requests use |
//! | [`files`], [`choose`], `read_only` | the policy of a run, under trust and ceilings |
//! | `changes`, [`trust`] | what the user reviews, and what is then recorded as trusted |
//! | `approvals`, [`refusal`], `narrow` | which rule an approval may write |
//! | [`mcp`] | which MCP servers may start, and which descriptions of their tools are trusted |
//! | [`keys`] | which server a stored API key is for |
//! | `web` | whether the provider may search the web |
//! | [`unconfined`], [`answer_file`] | what ambit itself may run, read or write outside the sandbox |

pub mod answer_file;
pub(crate) mod approvals;
#[doc(hidden)]
pub mod changes;
pub mod choose;
pub mod files;
pub mod keys;
pub mod mcp;
mod narrow;
pub(crate) mod read_only;
pub mod refusal;
pub mod settings;
pub mod trust;
pub mod unconfined;
pub(crate) mod web;
