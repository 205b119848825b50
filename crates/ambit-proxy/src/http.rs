//! HTTP proxying: CONNECT tunnels, and plain requests at one to a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use httparse::{EMPTY_HEADER, Header, Status};

use crate::gate::{Failure, Route};
use crate::relay::{self, Client};
use crate::upstream::Scheme;
use crate::{Gate, Target, invalid};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;

/// Headers about one hop, which the next hop must not see.
const HOP_HEADERS: [&str; 5] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"];

/// An answer of the proxy's own: a status line with any headers, and a body.
struct Rejection(&'static str, String);

fn bad_request(problem: impl ToString) -> Rejection {
    Rejection("400 Bad Request", format!("the proxy cannot read this request: {}", problem.to_string()))
}

/// How the end of a request's body is found.
enum Body {
    Length(u64),
    Chunked,
}

pub(crate) fn serve(mut client: Client, gate: &Gate) -> io::Result<()> {
    let mut stream = *client.get_ref();
    match read_head(&mut client).map_err(bad_request).and_then(|head| open(&head, gate)) {
        Ok((server, None)) => {
            stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
            relay::both_ways(client, &server)
        }
        Ok((server, Some((head, body)))) => {
            let upload = || {
                (&server).write_all(&head)?;
                copy_body(&mut client, &server, body)?;
                // An upstream proxy would take further bytes for a second request, which nobody has checked.
                io::copy(&mut client, &mut io::sink()).map(drop)
            };
            relay::duplex(stream, &server, upload, || copy_response(&server, stream))
        }
        Err(rejection) => reject(client, rejection),
    }
}

/// The head to send on, and the kind of body that follows. A tunnel has none.
type Forward = Option<(Vec<u8>, Body)>;

fn open(head: &[u8], gate: &Gate) -> Result<(TcpStream, Forward), Rejection> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).map_err(bad_request)?;
    let (Some(method), Some(url), Some(version)) = (request.method, request.path, request.version) else {
        return Err(bad_request("it is incomplete"));
    };
    let (user, password) = login(request.headers).unzip();
    if !gate.admits(password.as_deref()) {
        let status = "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"ambit\"";
        return Err(Rejection(status, "this proxy needs the password that is in $HTTPS_PROXY".into()));
    }
    let reach = |target: &Target, scheme| {
        gate.open_or_hold(target, scheme, user.as_deref()).map_err(|failure| match failure {
            Failure::Refused(refusal) => Rejection("403 Forbidden", refusal.to_string()),
            Failure::Unreachable(error) => Rejection(
                "502 Bad Gateway",
                format!("the policy allows {target}, but it cannot be reached: {error}"),
            ),
        })
    };
    if method == "CONNECT" {
        let target = Target::parse(url, None).ok_or_else(|| bad_request("CONNECT needs HOST:PORT"))?;
        return Ok((reach(&target, Scheme::Tunnel)?.stream, None));
    }
    let (target, path) =
        split_url(url).ok_or_else(|| bad_request("it needs an address like http://HOST/PATH, or CONNECT"))?;
    let body = body_of(request.headers)?;
    let Route { stream, via } = reach(&target, Scheme::Http)?;
    let host = target.host_header();
    let (origin, login) =
        via.map(|proxy| (format!("http://{host}"), proxy.authorization())).unwrap_or_default();
    // The client's own `Host` could name another site on the same server.
    let mut head =
        format!("{method} {origin}{path} HTTP/1.{version}\r\nHost: {host}\r\n{login}").into_bytes();
    finish_head(&mut head, request.headers.iter().filter(|header| !is(header, "host")));
    Ok((stream, Some((head, body))))
}

fn split_url(url: &str) -> Option<(Target, String)> {
    let (_, rest) = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    Some((Target::parse(host, Some(80))?, format!("{}{path}", if path.starts_with('/') { "" } else { "/" })))
}

fn is(header: &Header, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name)
}

/// The user name and the password.
fn login(headers: &[Header]) -> Option<(Vec<u8>, Vec<u8>)> {
    let value = headers.iter().find(|header| is(header, "proxy-authorization"))?.value;
    let (_, encoded) = str::from_utf8(value).ok()?.trim().split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = login.splitn(2, |byte| *byte == b':').map(<[u8]>::to_vec);
    parts.next().zip(parts.next())
}

/// Refuses any request whose end the next hop could see elsewhere than this one does.
fn body_of(headers: &[Header]) -> Result<Body, Rejection> {
    let mut framing =
        headers.iter().filter(|header| is(header, "content-length") || is(header, "transfer-encoding"));
    let body = match (framing.next(), framing.next()) {
        (None, _) => Some(Body::Length(0)),
        (Some(header), None) if is(header, "content-length") => number(header.value, 10).map(Body::Length),
        (Some(header), None) if header.value.eq_ignore_ascii_case(b"chunked") => Some(Body::Chunked),
        _ => None,
    };
    body.ok_or_else(|| bad_request("give one Content-Length, or Transfer-Encoding: chunked"))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?, radix).ok()
}

fn finish_head<'a>(head: &mut Vec<u8>, headers: impl Iterator<Item = &'a Header<'a>>) {
    for header in headers.filter(|header| !HOP_HEADERS.iter().any(|name| is(header, name))) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(b"Connection: close\r\n\r\n");
}

/// Reads up to and including an empty line.
fn read_head(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")) {
        read_line(from, &mut head)?;
    }
    Ok(head)
}

fn read_line(from: &mut impl BufRead, into: &mut Vec<u8>) -> io::Result<()> {
    let length = from.take((MAX_HEAD_BYTES - into.len()) as u64).read_until(b'\n', into)?;
    if length > 0 && into.ends_with(b"\n") {
        Ok(())
    } else {
        Err(invalid(format!("the head ends early or is longer than {MAX_HEAD_BYTES} bytes")))
    }
}

fn copy_body(client: &mut Client, mut server: &TcpStream, body: Body) -> io::Result<()> {
    let copy = |client: &mut Client, length| match io::copy(&mut client.take(length), &mut { server })? {
        copied if copied == length => Ok(()),
        _ => Err(invalid("the body ends early")),
    };
    if let Body::Length(length) = body {
        return copy(client, length);
    }
    // The framing is written afresh, without extensions or trailers.
    loop {
        let mut line = Vec::new();
        read_line(client, &mut line)?;
        let digits = line.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        let length = number(digits, 16).ok_or_else(|| invalid("a chunk has no size"))?;
        { server }.write_all(format!("{length:x}\r\n").as_bytes())?;
        if length == 0 {
            return server.write_all(b"\r\n");
        }
        copy(client, length)?;
        read_line(client, &mut line)?;
        { server }.write_all(b"\r\n")?;
    }
}

/// Passes the response on, saying that the connection will not be kept.
fn copy_response(server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(server);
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
        finish_head(&mut rewritten, response.headers.iter());
        rewritten.extend(reader.buffer());
        client.write_all(&rewritten)?;
        return relay::copy(server, client);
    }
}

fn reject(client: Client, Rejection(status, message): Rejection) -> io::Result<()> {
    let mut stream = *client.get_ref();
    let body = format!("ambit: {message}\n");
    let headers = format!("Content-Type: text/plain; charset=utf-8\r\nContent-Length: {}", body.len());
    stream
        .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n{body}").as_bytes())?;
    // Closing with unread input would reset the connection, and the client might never see the answer.
    stream.shutdown(Shutdown::Write)?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    io::copy(&mut client.take(16 << 20), &mut io::sink()).map(drop)
}

/// Asks the HTTP proxy at the other end of `stream` for a tunnel to `target`.
pub(crate) fn request_tunnel(mut stream: &TcpStream, target: &Target, authorization: &str) -> io::Result<()> {
    stream.write_all(
        format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n").as_bytes(),
    )?;
    // Byte by byte, because what follows the head belongs to the client.
    let head = read_head(&mut BufReader::with_capacity(1, stream))?;
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(&head).ok().and(response.code) {
        Some(200..300) => Ok(()),
        Some(code) => Err(invalid(format!("it answered with status {code}"))),
        None => Err(invalid("its answer is not HTTP")),
    }
}
