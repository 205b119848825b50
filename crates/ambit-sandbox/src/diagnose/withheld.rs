//! Warns of policy lines that a ceiling cancels. Their service is never set up, so no refusal would explain it.

use ambit_policy::{Access, Answer, Grant, Source, Sourced};

use crate::net::http_rules;

/// One warning for each such line.
pub(crate) fn ceiling_warnings(grant: &Grant) -> Vec<String> {
    let mut found = Vec::new();
    if grant.ceilings.is_empty() {
        return found;
    }
    let mut check = |access: Option<Access<'_>>, what: String, source: &Source| {
        if access.is_some_and(|access| matches!(grant.check(access), Answer::AboveCeiling(_))) {
            found.push(format!("{source} has no effect: the ceiling does not allow {what}"));
        }
    };
    for Sourced { value, source } in grant.net.forward.entries() {
        let access = value.port.map(|port| Access::Forward(&value.host, port));
        check(access, format!("net.forward = [\"{value}\"]"), source);
    }
    for Sourced { value, source } in grant.ssh.login.entries() {
        let access = value.port.map(|port| Access::Login(&value.host, port));
        check(access, format!("ssh.login = [\"{value}\"]"), source);
    }
    for Sourced { value, source } in grant.ssh.sign.entries() {
        check(value.as_literal().map(Access::Sign), format!("ssh.sign = [\"{value}\"]"), source);
    }
    for Sourced { value, source } in grant.gpg.sign.entries() {
        check(Some(Access::GpgSign("git")), format!("gpg.sign = [\"{value}\"]"), source);
    }
    for Sourced { value, source } in grant.net.publish.entries() {
        let port = value.as_literal().and_then(|port| port.parse().ok());
        check(port.map(Access::Publish), format!("net.publish = [{value}]"), source);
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
