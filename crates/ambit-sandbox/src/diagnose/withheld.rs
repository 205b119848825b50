//! Warns of policy lines that a ceiling cancels. Their service is never set up, so no refusal would explain it.

use ambit_policy::{Access, Answer, Grant, Source, Sourced};

use crate::net::http_rules;

/// One warning for each such line.
pub(crate) fn ceiling_warnings(grant: &Grant) -> Vec<String> {
    let mut found = Vec::new();
    if grant.ceilings.is_empty() {
        return found;
    }
    let is_above = |access: Access<'_>| matches!(grant.check(access), Answer::AboveCeiling(_));
    let mut warn = |what: String, source: &Source| {
        found.push(format!("{source} has no effect: the ceiling does not allow {what}"))
    };
    for Sourced { value, source } in grant.net.forward.entries() {
        if value.port.is_some_and(|port| is_above(Access::Forward(&value.host, port))) {
            warn(format!("net.forward = [\"{value}\"]"), source);
        }
    }
    for Sourced { value, source } in grant.ssh.login.entries() {
        if value.port.is_some_and(|port| is_above(Access::Login(&value.host, port))) {
            warn(format!("ssh.login = [\"{value}\"]"), source);
        }
    }
    for Sourced { value, source } in grant.ssh.sign.entries() {
        if value.as_literal().is_some_and(|name| is_above(Access::Sign(name))) {
            warn(format!("ssh.sign = [\"{value}\"]"), source);
        }
    }
    for Sourced { value, source } in grant.gpg.sign.entries().filter(|_| is_above(Access::GpgSign("git"))) {
        warn(format!("gpg.sign = [\"{value}\"]"), source);
    }
    for Sourced { value, source } in grant.net.publish.entries() {
        let port = value.as_literal().and_then(|port| port.parse().ok());
        if port.is_some_and(|port| is_above(Access::Publish(port))) {
            warn(format!("net.publish = [{value}]"), source);
        }
    }
    for Sourced { value, source } in grant.net.http.entries() {
        if let Some(secret) = value.secret.as_ref().filter(|secret| !http_rules::is_sent(grant, secret)) {
            let store = &secret.store;
            found.push(format!(
                "{source} sends no secret: the ceiling has no `net.http` table that sends {store} in the same header"
            ));
        }
    }
    found
}
