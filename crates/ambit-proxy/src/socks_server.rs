//! Serves SOCKS5 clients. Only CONNECT is served: no UDP, and no listening.

use std::io::{self, Write};

use crate::address::Target;
use crate::filter::{Caller, EgressFilter, NoRoute};
use crate::inspect::InspectedConnection;
use crate::relay::{self, Client};
use crate::socks::*;
use crate::upstream::Scheme;

pub(crate) fn serve(mut client: Client, filter: &EgressFilter) -> io::Result<()> {
    let mut stream = *client.get_ref();
    if !log_in(&mut client, filter)? {
        return Ok(());
    }
    let [_, command, _] = array(&mut client)?;
    let (host, port) = address(&mut client)?;
    let caller = Caller { connection: stream, user: None };
    let mut reply = |code| stream.write_all(&[VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]);
    if command != CONNECT {
        return reply(COMMAND_NOT_SUPPORTED);
    }
    let Some(target) = Target::new(&host, port) else { return reply(FAILED) };
    if let Some(inspected) = InspectedConnection::new(filter, &target) {
        return reply(SUCCEEDED).and_then(|()| inspected.serve(client));
    }
    match filter.open(&target, Scheme::Tunnel, Some(caller)) {
        Ok((server, _)) => reply(SUCCEEDED).and_then(|()| relay::both_ways(client, &server)),
        Err(NoRoute::Refused(_)) => reply(NOT_ALLOWED),
        Err(NoRoute::Unreachable(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            reply(CONNECTION_REFUSED)
        }
        Err(NoRoute::Unreachable(_)) => reply(HOST_UNREACHABLE),
    }
}

fn log_in(client: &mut Client, filter: &EgressFilter) -> io::Result<bool> {
    let mut stream = *client.get_ref();
    let [_version] = array(client)?;
    let offered = counted(client)?;
    let usable = |method: &u8| offered.contains(method) && (*method == PASSWORD || filter.accepts(None));
    let method = [NO_LOGIN, PASSWORD].into_iter().find(usable).unwrap_or(NO_METHOD);
    stream.write_all(&[VERSION, method])?;
    if method != PASSWORD {
        return Ok(method == NO_LOGIN);
    }
    let [_version] = array(client)?;
    let (_user, password) = (counted(client)?, counted(client)?);
    let admitted = filter.accepts(Some(&password));
    stream.write_all(&[LOGIN_VERSION, if admitted { SUCCEEDED } else { FAILED }])?;
    Ok(admitted)
}
