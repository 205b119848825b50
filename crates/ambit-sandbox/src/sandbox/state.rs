//! The state that all the sandboxes of a run share. Each feature is handed only its own part.

use std::sync::Arc;

use crate::caches::Caches;
use crate::context::RunContext;
use crate::git::GitSecrets;
use crate::net::http_rules::HttpRules;
use crate::net::{Approvers, SharedServices};
use crate::secrets::FileSecrets;

pub(crate) struct RunState {
    pub context: Arc<RunContext>,
    pub abi: u8,
    pub share_stdio: bool,
    pub secrets: Arc<FileSecrets>,
    pub git: GitSecrets,
    pub approvers: Arc<Approvers>,
    pub http: HttpRules,
    pub services: SharedServices,
    pub caches: Caches,
}

impl RunState {
    pub fn new(context: Arc<RunContext>, abi: u8, share_stdio: bool) -> Self {
        let secrets = Arc::new(FileSecrets::new(context.clone()));
        let git = GitSecrets::new(context.clone(), secrets.clone());
        let caches = Caches::new(secrets.clone());
        let (approvers, http, services) = Default::default();
        Self { context, abi, share_stdio, secrets, git, approvers, http, services, caches }
    }
}
