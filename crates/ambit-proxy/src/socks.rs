//! SOCKS5 (RFC 1928 and 1929), as a server and as a client. Only CONNECT is served: no UDP, no listening.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use crate::filter::Failure;
use crate::inspect::InspectedConnection;
use crate::relay::{self, Client};
use crate::upstream::Scheme;
use crate::{Caller, EgressFilter, Target, invalid};

pub(crate) const VERSION: u8 = 5;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;

const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;

const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

const SUCCEEDED: u8 = 0;
const FAILED: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;
const CONNECTION_REFUSED: u8 = 5;
const COMMAND_NOT_SUPPORTED: u8 = 7;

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
    match filter.open_or_hold(&target, Scheme::Tunnel, Some(caller)) {
        Ok(route) => reply(SUCCEEDED).and_then(|()| relay::both_ways(client, &route.stream)),
        Err(Failure::Refused(_)) => reply(NOT_ALLOWED),
        Err(Failure::Unreachable(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            reply(CONNECTION_REFUSED)
        }
        Err(Failure::Unreachable(_)) => reply(HOST_UNREACHABLE),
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

/// Asks the SOCKS proxy at the other end of `stream` for a connection to `target`.
pub(crate) fn request(
    mut stream: &TcpStream,
    target: &Target,
    login: Option<&(Vec<u8>, Vec<u8>)>,
) -> io::Result<()> {
    stream.write_all(if login.is_some() {
        &[VERSION, 2, NO_LOGIN, PASSWORD]
    } else {
        &[VERSION, 1, NO_LOGIN]
    })?;
    match (array(&mut stream)?, login) {
        ([VERSION, NO_LOGIN], _) => {}
        ([VERSION, PASSWORD], Some((user, password))) => {
            stream.write_all(&[vec![LOGIN_VERSION], with_count(user)?, with_count(password)?].concat())?;
            if !matches!(array(&mut stream)?, [_, SUCCEEDED]) {
                return Err(invalid("it refused the user name and password"));
            }
        }
        _ => return Err(invalid("it needs a login, or does not speak SOCKS5")),
    }
    let (kind, host) = match target.host().parse() {
        Ok(IpAddr::V4(address)) => (IPV4, address.octets().to_vec()),
        Ok(IpAddr::V6(address)) => (IPV6, address.octets().to_vec()),
        Err(_) => (NAME, with_count(target.host().as_bytes())?),
    };
    stream.write_all(&[&[VERSION, CONNECT, 0, kind], &host[..], &target.port().to_be_bytes()].concat())?;
    match array(&mut stream)? {
        [_, SUCCEEDED, _] => address(&mut stream).map(drop),
        [_, code, _] => Err(invalid(format!("it answered with SOCKS error {code}"))),
    }
}

fn address(from: &mut impl Read) -> io::Result<(String, u16)> {
    let host = match array(from)? {
        [IPV4] => IpAddr::from(array::<4>(from)?).to_string(),
        [IPV6] => IpAddr::from(array::<16>(from)?).to_string(),
        [NAME] => String::from_utf8_lossy(&counted(from)?).into_owned(),
        [other] => return Err(invalid(format!("unknown SOCKS address type {other}"))),
    };
    Ok((host, u16::from_be_bytes(array(from)?)))
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

/// Bytes that follow their own count.
fn counted(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let [count] = array(from)?;
    let mut bytes = vec![0; count.into()];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn with_count(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let count = u8::try_from(bytes.len()).map_err(|_| invalid("the login is too long for SOCKS5"))?;
    Ok([&[count], bytes].concat())
}
