//! The same scripts and replies, over a WebSocket.

use std::io::{self, Write};
use std::net::TcpStream;

use serde_json::{Map, Value};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use crate::reply::Ending;
use crate::{Reply, Request};

/// Accepts the upgrade, then answers each message as if it were the body of a request.
pub(crate) fn serve(
    mut stream: &TcpStream,
    upgrade: &Request,
    answer: impl Fn(Request) -> Reply,
) -> io::Result<()> {
    let proof = derive_accept_key(upgrade.header("sec-websocket-key").unwrap_or_default().as_bytes());
    let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
    stream.write_all(format!("{head}\r\nSec-WebSocket-Accept: {proof}\r\n\r\n").as_bytes())?;
    let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
    while let Ok(Message::Text(text)) = socket.read() {
        let reply = answer(upgrade.message(text.as_bytes()));
        std::thread::sleep(reply.delay);
        for (message, is_whole) in messages(&reply, text.len()) {
            let pieces: Vec<_> = message.chunks(reply.chunk).collect();
            for (n, piece) in pieces.iter().enumerate() {
                let code = OpCode::Data(if n == 0 { Data::Text } else { Data::Continue });
                let frame = Frame::message(piece.to_vec(), code, is_whole && n + 1 == pieces.len());
                socket.write(Message::Frame(frame)).map_err(io::Error::other)?;
            }
        }
        socket.flush().map_err(io::Error::other)?;
        match reply.ending {
            Ending::Whole => {}
            Ending::Cut | Ending::HangUp => break,
            Ending::Stall => while socket.read().is_ok() {},
        }
    }
    Ok(())
}

/// One message for each event, and whether it is whole. An HTTP error becomes an error event.
fn messages(reply: &Reply, request_bytes: usize) -> Vec<(Vec<u8>, bool)> {
    let body = reply.bytes(request_bytes);
    if reply.status != 200 {
        let mut event: Value = serde_json::from_slice(&body).unwrap_or_default();
        let headers = reply.headers.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
        event["error"]["headers"] = headers.collect::<Map<_, _>>().into();
        (event["type"], event["status"]) = ("error".into(), reply.status.into());
        return vec![(event.to_string().into(), true)];
    }
    let lines = body.split_inclusive(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data: "));
    lines.map(|data| (data.trim_ascii_end().to_vec(), data.ends_with(b"\n"))).collect()
}
