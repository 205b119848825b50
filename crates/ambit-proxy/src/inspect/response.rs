//! Relays a server's response, without the secrets that it may echo.

use std::io::{self, Write};

use httparse::{EMPTY_HEADER, Header, Status};

use super::mask::Mask;
use super::request::Admitted;
use super::{Buffered, reject};
use crate::credentials::Vault;
use crate::message::{
    Framing, MAX_HEADERS, body_of, end_body, finish_head, is, is_kept, read_body, read_head, write_piece,
};
use crate::rejection::Rejection;

/// Returns whether both connections can serve another request.
pub(super) fn relay(
    server: &mut Buffered,
    client: &mut Buffered,
    checked: &Admitted,
    vault: &Vault,
) -> io::Result<bool> {
    let (mut head, body, keep) = match answer(server, checked, vault) {
        Ok(answer) => answer,
        Err(why) => {
            let message = format!("the answer of {} cannot be passed on: {why}", checked.target);
            return reject(client, &Rejection("502 Bad Gateway", message));
        }
    };
    let mut mask = Mask::new(if checked.guarded { vault.spellings() } else { Vec::new() });
    mask.cover(&mut head);
    let to = client.get_mut();
    to.write_all(&head)?;
    to.flush()?;
    read_body(server, body, &mut |piece| write_piece(to, body, &mask.pass(piece)))?;
    write_piece(to, body, &mask.finish())?;
    end_body(to, body).map(|()| keep)
}

/// The head that the client gets, how the body ends, and whether to keep the connections.
type Answer = (Vec<u8>, Framing, bool);

/// No error quotes the server, whose text could hold a secret.
fn answer(from: &mut Buffered, checked: &Admitted, vault: &Vault) -> Result<Answer, String> {
    loop {
        let head = read_head(from).map_err(|error| error.to_string())?;
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let (Ok(Status::Complete(_)), Some(code), Some(version)) =
            (response.parse(&head), response.code, response.version)
        else {
            return Err("it is not HTTP".into());
        };
        let headers = &*response.headers;
        let body = match code {
            101 => return Err("it leaves HTTP, after which no rule could apply".into()),
            ..200 => continue,
            204 | 304 => Framing::Length(0),
            _ if checked.request.method == "HEAD" => Framing::Length(0),
            _ => body_of(headers).ok_or("it gives its length in more than one way")?,
        };
        if code == 401 {
            checked.stores.iter().for_each(|store| vault.expire(store));
        }
        let is_compressed = |header: &Header| {
            is(header, "content-encoding") && !header.value.eq_ignore_ascii_case(b"identity")
        };
        if checked.guarded && body != Framing::Length(0) && headers.iter().any(is_compressed) {
            let why = "it is compressed though asked not to be, so it cannot be searched for secrets";
            return Err(why.into());
        }
        let keep = checked.keep && body != Framing::UntilClose && is_kept(version, headers);
        let mut head =
            format!("HTTP/1.{version} {code} {}\r\n", response.reason.unwrap_or_default()).into_bytes();
        let is_sent = |header: &&Header| !(checked.guarded && is(header, "accept-ranges"));
        finish_head(&mut head, headers.iter().filter(is_sent), keep);
        return Ok((head, body, keep));
    }
}
