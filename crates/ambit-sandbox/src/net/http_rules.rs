//! What a sandbox needs for `net.http`: an authority that its commands trust, and placeholders for secrets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ambit_policy::{Grant, HttpPattern, LOOPBACK_NAMES, PLACEHOLDER, PathPattern, Secret, Sourced, Store};
use ambit_proxy::{Authority, Inspection, Vault};
use ambit_sandbox_common::lock;

use super::secret_store;
use crate::context::RunContext;
use crate::error::Error;

/// The variables that tell programs which certificate authorities to trust.
const ROOT_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    // A `cafile` in an npmrc would take the place of the roots that Node.js has been given.
    "npm_config_cafile",
];

/// The authority and the secrets that a run's sandboxes share. Both stay empty until one has HTTP rules.
#[derive(Default)]
pub(crate) struct HttpRules {
    authority: Mutex<Option<Arc<Authority>>>,
    vault: Arc<Vault>,
}

fn patterns(grant: &Grant) -> impl Iterator<Item = &Sourced<HttpPattern>> {
    grant.layers().flat_map(|layer| layer.net.http.entries())
}

/// The file of trusted roots. It lies outside `$TMP`, so that no command can change it.
fn bundle(context: &RunContext) -> PathBuf {
    context.scratch.join("roots.pem")
}

/// Makes the authority if `grant` needs it, and lets the grant read its certificate.
pub(crate) fn prepare(rules: &HttpRules, context: &RunContext, grant: &mut Grant) -> Result<(), Error> {
    let Some(source) = patterns(grant).find(|entry| entry.value.tls).map(|entry| entry.source.clone()) else {
        return Ok(());
    };
    let (mut slot, file) = (lock(&rules.authority), bundle(context));
    let authority = match &mut *slot {
        Some(authority) => authority,
        none => {
            let files = ROOT_VARIABLES.iter().filter_map(|name| context.host.path_var(name));
            let files: Vec<PathBuf> = files.filter(|file| !context.may_be_written(file)).collect();
            let made =
                Authority::new(&files).map_err(|cause| Error::cannot("make the run's authority", &cause))?;
            none.insert(Arc::new(made))
        }
    };
    if !file.exists() {
        std::fs::write(&file, authority.bundle())
            .map_err(|cause| Error::cannot("write the run's roots", &cause))?;
    }
    let allow = |layer: &mut Grant| layer.fs.read.push(PathPattern::new(&file, []), source.clone());
    grant.ceilings.iter_mut().for_each(allow);
    allow(grant);
    Ok(())
}

/// What the proxy needs to apply the HTTP rules of `grant`, or `None` if it has none.
pub(crate) fn inspection(rules: &HttpRules, context: &Arc<RunContext>, grant: &Grant) -> Option<Inspection> {
    patterns(grant).next()?;
    let (authority, vault) = (lock(&rules.authority).clone(), rules.vault.clone());
    let context = context.clone();
    let fetch = move |store: &Store| {
        let warn = |why: &String| context.warn_once(format!("a request needs {store}, but {why}"));
        secret_store::fetch(&context, store).inspect_err(warn)
    };
    Some(Inspection { authority, vault, fetch: Box::new(fetch) })
}

/// The ports of the host's own services that have HTTP rules. Clients reach those without the proxy.
pub(crate) fn loopback_ports(grant: &Grant) -> impl Iterator<Item = u16> {
    let hosts = patterns(grant).map(|entry| &entry.value.host);
    hosts.filter(|own| LOOPBACK_NAMES.contains(&own.host.as_str())).filter_map(|own| own.port)
}

/// Whether each ceiling of `grant` sends `secret` with some request.
pub(crate) fn is_sent(grant: &Grant, secret: &Secret) -> bool {
    let adds_it =
        |layer: &Grant| layer.net.http.entries().any(|own| own.value.secret.as_ref() == Some(secret));
    grant.ceilings.iter().all(adds_it)
}

/// Points programs at the trusted roots, and sets a placeholder for those that insist on a token.
pub(crate) fn configure(context: &RunContext, grant: &Grant, env: &mut BTreeMap<OsString, OsString>) {
    if patterns(grant).any(|entry| entry.value.tls) {
        env.extend(ROOT_VARIABLES.iter().map(|name| (name.into(), bundle(context).into())));
    }
    for secret in grant.net.http.entries().filter_map(|entry| entry.value.secret.as_ref()) {
        if let (Store::Env(name), true) = (&secret.store, is_sent(grant, secret)) {
            env.insert(name.into(), PLACEHOLDER.into());
        }
    }
}
