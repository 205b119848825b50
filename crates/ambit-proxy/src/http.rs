//! HTTP proxying: CONNECT tunnels, and plain requests at one to a connection.
//!
//! This is written by hand on purpose. `httparse` does the parsing, and the framing in `message.rs` refuses any
//! message that two servers could read differently. `hyper` would bring an async runtime into the trusted code.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use httparse::{EMPTY_HEADER, Header, Status};

use crate::address::{Target, split_url};
use crate::filter::{Caller, EgressFilter};
use crate::inspect::InspectedConnection;
use crate::message::{Framing, MAX_HEADERS, copy_body, finish_head, invalid, is, read_head};
use crate::rejection::{Rejection, bad_request, request_body};
use crate::relay::{self, Client, linger};
use crate::traffic::Server;
use crate::upstream::Scheme;

enum Opened<'a> {
    Tunnel(Server),
    /// The head to send on, and the kind of body that follows.
    Request(Server, Vec<u8>, Framing),
    InspectedTunnel(InspectedConnection<'a>),
    InspectedRequest(InspectedConnection<'a>, Vec<u8>),
}

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

pub(crate) fn serve(mut client: Client, filter: &EgressFilter) -> io::Result<()> {
    let mut stream = *client.get_ref();
    match read_head(&mut client).map_err(bad_request).and_then(|head| open(&head, stream, filter)) {
        Ok(Opened::Tunnel(server)) => {
            stream.write_all(ESTABLISHED).and_then(|()| relay::both_ways(client, &server))
        }
        Ok(Opened::InspectedTunnel(inspected)) => {
            stream.write_all(ESTABLISHED).and_then(|()| inspected.serve(client))
        }
        Ok(Opened::InspectedRequest(inspected, head)) => inspected.serve_one(client, &head),
        Ok(Opened::Request(server, head, body)) => {
            let upload = || {
                let mut server = server.clone();
                server.write_all(&head)?;
                copy_body(&mut client, &mut server, body)?;
                // An upstream proxy would take further bytes for a second request, which nobody has checked.
                io::copy(&mut client, &mut io::sink()).map(drop)
            };
            relay::duplex(stream, &server.socket, upload, || copy_response(&server, stream))
        }
        Err(rejection) => stream.write_all(rejection.message().as_bytes()).and_then(|()| linger(stream)),
    }
}

fn open<'a>(head: &[u8], connection: &TcpStream, filter: &'a EgressFilter) -> Result<Opened<'a>, Rejection> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).map_err(bad_request)?;
    let (Some(method), Some(url), Some(version)) = (request.method, request.path, request.version) else {
        return Err(bad_request("it is incomplete"));
    };
    let (user, password) = login(request.headers).unzip();
    if !filter.accepts(password.as_deref()) {
        let status = "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"ambit\"";
        return Err(Rejection(status, "this proxy needs the password that is in $HTTPS_PROXY".into()));
    }
    let caller = Some(Caller { connection, user: user.as_deref() });
    let reach = |to: &Target, scheme| filter.open(to, scheme, caller).map_err(|why| Rejection::of(to, why));
    if method == "CONNECT" {
        let target = Target::parse(url, None).ok_or_else(|| bad_request("CONNECT needs HOST:PORT"))?;
        return Ok(match InspectedConnection::new(filter, &target) {
            Some(inspected) => Opened::InspectedTunnel(inspected),
            None => Opened::Tunnel(reach(&target, Scheme::Tunnel)?.0),
        });
    }
    let (target, path) =
        split_url(url).ok_or_else(|| bad_request("it needs an address like http://HOST/PATH, or CONNECT"))?;
    if let Some(inspected) = InspectedConnection::new(filter, &target) {
        return Ok(Opened::InspectedRequest(inspected, head.into()));
    }
    let body = request_body(request.headers)?;
    let (server, via) = reach(&target, Scheme::Http)?;
    server.meter.note_request(method, &path, []);
    let host = target.host_header();
    let (origin, login) =
        via.map(|proxy| (format!("http://{host}"), proxy.authorization())).unwrap_or_default();
    // The client's own `Host` could name another site on the same server.
    let mut head =
        format!("{method} {origin}{path} HTTP/1.{version}\r\nHost: {host}\r\n{login}").into_bytes();
    finish_head(&mut head, request.headers.iter().filter(|header| !is(header, "host")), false);
    Ok(Opened::Request(server, head, body))
}

fn login(headers: &[Header]) -> Option<crate::socks::Login> {
    let value = headers.iter().find(|header| is(header, "proxy-authorization"))?.value;
    let (_, encoded) = str::from_utf8(value).ok()?.trim().split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = login.splitn(2, |byte| *byte == b':').map(<[u8]>::to_vec);
    parts.next().zip(parts.next())
}

/// Passes the response on, saying that the connection will not be kept.
fn copy_response(server: &Server, mut client: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(server.clone());
    loop {
        let head = read_head(&mut reader)?;
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let Ok(Status::Complete(_)) = response.parse(&head) else {
            return Err(invalid("the answer is not HTTP"));
        };
        if response.code.is_some_and(|code| code < 200) {
            client.write_all(&head)?;
            continue;
        }
        let mut rewritten = head.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default().to_vec();
        finish_head(&mut rewritten, response.headers.iter(), false);
        rewritten.extend(reader.buffer());
        client.write_all(&rewritten)?;
        return relay::copy(&server.socket, client, &server.meter.received);
    }
}
