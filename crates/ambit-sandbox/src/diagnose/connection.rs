//! Explains the refusal of a program that ignores the proxy.

use ambit_policy::{Access, Answer, Grant, Variables, normal_host};

use crate::net::is_stand_in;
use crate::report::{Denial, DeniedAccess, quote};
use crate::widening::Widening;

/// The refusal of a connection that did not go through the proxy.
pub(super) fn direct_connection(grant: &Grant, host: &str, port: u16) -> Denial {
    let note = "It is allowed only through the proxy in $HTTPS_PROXY, which this program did not use.";
    let denial =
        Denial::of(grant, Access::Connect(host, port), &Variables::default()).unwrap_or_else(|| Denial {
            note: Some(note.into()),
            ..Denial::new(DeniedAccess::Connect, format!("{host}:{port}"), None)
        });
    // The address is as the command gave it, and an approval needs its normal form.
    let widening = normal_host(host).filter(|_| port != 0).map(|host| Widening::Connect(host, port));
    let denial = Denial { widening, ..denial };
    // `net.allow` opens the proxy, which does nothing for this program. Only `localhost` needs no more.
    let is_open = matches!(grant.check(Access::Connect(host, port)), Answer::NotGranted | Answer::Allowed(_));
    if !is_open || !cfg!(target_os = "linux") || host == "localhost" || host.contains(':') {
        return denial;
    }
    if is_stand_in(host) {
        let note = "That address stands for a forwarded name: add the name with this port to `net.forward`.";
        return Denial { note: Some(note.into()), remedy: None, ..denial };
    }
    let key = if port == 22 { "ssh.login" } else { "net.forward" };
    Denial { remedy: Some(format!("{key} = [{}]", quote(&denial.target))), ..denial }
}
