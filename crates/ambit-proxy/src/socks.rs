//! The messages of SOCKS5 (RFC 1928 and 1929), and a client for upstream proxies.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use crate::address::Target;
use crate::message::invalid;

pub(crate) const VERSION: u8 = 5;
pub(crate) const LOGIN_VERSION: u8 = 1;
pub(crate) const CONNECT: u8 = 1;

pub(crate) const NO_LOGIN: u8 = 0;
pub(crate) const PASSWORD: u8 = 2;
pub(crate) const NO_METHOD: u8 = 0xff;

pub(crate) const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub(crate) const SUCCEEDED: u8 = 0;
pub(crate) const FAILED: u8 = 1;
pub(crate) const NOT_ALLOWED: u8 = 2;
pub(crate) const HOST_UNREACHABLE: u8 = 4;
pub(crate) const CONNECTION_REFUSED: u8 = 5;
pub(crate) const COMMAND_NOT_SUPPORTED: u8 = 7;

/// A user name and a password.
pub(crate) type Login = (Vec<u8>, Vec<u8>);

/// Asks the SOCKS proxy at the other end of `stream` for a connection to `target`.
pub(crate) fn request(mut stream: &TcpStream, target: &Target, login: Option<&Login>) -> io::Result<()> {
    let methods: &[u8] = if login.is_some() { &[NO_LOGIN, PASSWORD] } else { &[NO_LOGIN] };
    stream.write_all(&[vec![VERSION], with_count(methods)?].concat())?;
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

pub(crate) fn address(from: &mut impl Read) -> io::Result<(String, u16)> {
    let host = match array(from)? {
        [IPV4] => IpAddr::from(array::<4>(from)?).to_string(),
        [IPV6] => IpAddr::from(array::<16>(from)?).to_string(),
        [NAME] => String::from_utf8_lossy(&counted(from)?).into_owned(),
        [other] => return Err(invalid(format!("unknown SOCKS address type {other}"))),
    };
    Ok((host, u16::from_be_bytes(array(from)?)))
}

pub(crate) fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

/// Bytes that follow their own count.
pub(crate) fn counted(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let [count] = array(from)?;
    let mut bytes = vec![0; count.into()];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn with_count(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let count = u8::try_from(bytes.len()).map_err(|_| invalid("the login is too long for SOCKS5"))?;
    Ok([&[count], bytes].concat())
}
