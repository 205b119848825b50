//! Servers that have HTTP rules: each request is read, decided, and given its secret.
//!
//! A client's connection ends here, TLS included. Nothing reaches the server but requests that were parsed,
//! allowed and written afresh, one at a time, and nothing comes back but their answers.

mod mask;
mod request;
mod response;

use std::io::{self, BufRead, BufReader, Read, Write};

use ambit_policy::{Access, Answer};

use self::request::Admitted;
use crate::address::Target;
use crate::credentials::Inspection;
use crate::filter::{EgressFilter, NoRoute};
use crate::message::{Framing, copy_body, read_head};
use crate::rejection::{Rejection, bad_request};
use crate::relay::{Client, HANDSHAKE_TIMEOUT, linger};
use crate::traffic::Server;
use crate::upstream::{Proxy, Scheme};

const BUFFER_BYTES: usize = 64 << 10;

/// The first byte that a TLS client sends. No method starts with it.
const TLS_HANDSHAKE: u8 = 0x16;

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

type Buffered<'a> = BufReader<Box<dyn Duplex + 'a>>;

/// The client's connection as one stream, including what has already been buffered.
struct Joined<'a>(Client<'a>);

impl Read for Joined<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Joined<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A connection to the server, kept from one request to the next.
struct ServerLink<'a> {
    stream: Buffered<'static>,
    /// What lies beneath `stream`.
    plain: Server,
    via: Option<&'a Proxy>,
}

impl ServerLink<'_> {
    /// Whether the server has neither closed the connection nor sent anything unasked.
    fn is_idle(&self) -> bool {
        let socket = &self.plain.socket;
        let peek = || socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
        self.stream.buffer().is_empty()
            && peek().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            && socket.set_nonblocking(false).is_ok()
    }
}

/// One connection of a client, to one server.
pub(crate) struct InspectedConnection<'a> {
    filter: &'a EgressFilter,
    inspection: &'a Inspection,
    target: Target,
    tls: bool,
    server: Option<ServerLink<'a>>,
}

impl<'a> InspectedConnection<'a> {
    /// `None` unless requests to `target` must be read. A denied server is refused like any other.
    pub fn new(filter: &'a EgressFilter, target: &Target) -> Option<Self> {
        let (inspection, host, port) = (filter.inspection.as_ref()?, target.host(), target.port());
        let has_rules = [true, false].into_iter().any(|tls| filter.grant.inspects(host, port, tls));
        (has_rules && !matches!(filter.grant.check(Access::Connect(host, port)), Answer::Denied(_)))
            .then(|| Self { filter, inspection, target: target.clone(), tls: false, server: None })
    }

    /// Serves a client that believes it has reached the server.
    pub fn serve(mut self, mut client: Client) -> io::Result<()> {
        let socket = *client.get_ref();
        self.tls = client.fill_buf()?.first() == Some(&TLS_HANDSHAKE);
        match &self.inspection.authority {
            _ if !self.tls => self.requests(Joined(client)),
            Some(authority) => {
                let mut secured = authority.accept(self.target.host(), Joined(client))?;
                // `close_notify` is sent only on success, or the client would accept a truncated body as complete.
                self.requests(&mut secured)?;
                secured.conn.send_close_notify();
                secured.flush()
            }
            None => Ok(()),
        }?;
        linger(socket)
    }

    /// Serves one plain proxy request and closes, since the client's next could be for another server.
    pub fn serve_one(mut self, client: Client, head: &[u8]) -> io::Result<()> {
        let socket = *client.get_ref();
        self.exchange(&mut buffered(Joined(client)), head, false)?;
        linger(socket)
    }

    fn requests(&mut self, client: impl Duplex) -> io::Result<()> {
        let mut client = buffered(client);
        while !client.fill_buf()?.is_empty() {
            let goes_on = match read_head(&mut client) {
                Ok(head) => self.exchange(&mut client, &head, true)?,
                Err(error) => reject(&mut client, &bad_request(error))?,
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// One request and its answer. Returns whether another may follow.
    fn exchange(&mut self, client: &mut Buffered, head: &[u8], may_keep: bool) -> io::Result<bool> {
        let mut checked = match self.check(head) {
            Ok(checked) => checked,
            Err(rejection) => return reject(client, &rejection),
        };
        checked.keep &= may_keep;
        let kept = self.server.take().filter(ServerLink::is_idle);
        let is_reused = kept.is_some();
        let mut server = match kept.map_or_else(|| self.connect(&checked), Ok) {
            Ok(server) => server,
            Err(failure) => return reject(client, &Rejection::of(&self.target, failure)),
        };
        if checked.waits && checked.body != Framing::Length(0) {
            client.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            client.get_mut().flush()?;
        }
        let secrets = checked.stores.iter().map(ToString::to_string);
        server.plain.meter.note_request(&checked.request.method, &checked.request.path, secrets);
        let to = server.stream.get_mut();
        let sent = to.write_all(&checked.head(server.via)).and_then(|()| copy_body(client, to, checked.body));
        if sent.is_err() {
            // A server may refuse a body half way, and then it has already said why.
            checked.keep = false;
            server.plain.socket.set_read_timeout(Some(std::time::Duration::from_secs(1)))?;
        }
        // The server closed the reused connection meanwhile. Only the client knows whether a retry is safe.
        if is_reused && !server.stream.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
            return Ok(false);
        }
        let keep = response::relay(&mut server.stream, client, &checked, &self.inspection.vault)?;
        self.server = keep.then_some(server);
        Ok(keep)
    }

    fn connect(&self, checked: &Admitted) -> Result<ServerLink<'a>, NoRoute> {
        let scheme = if self.tls { Scheme::Tunnel } else { Scheme::Http };
        let (plain, via) = self.filter.open_for(&checked.request, &checked.target, scheme)?;
        let (socket, stream) = (&plain.socket, plain.clone());
        let stream = match self.inspection.authority.as_ref().filter(|_| self.tls) {
            Some(authority) => {
                socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
                let secured = authority.connect(checked.target.host(), stream)?;
                socket.set_read_timeout(None)?;
                buffered(secured)
            }
            None => buffered(stream),
        };
        Ok(ServerLink { stream, plain, via })
    }
}

fn buffered<'a>(stream: impl Duplex + 'a) -> Buffered<'a> {
    BufReader::with_capacity(BUFFER_BYTES, Box::new(stream))
}

/// Answers in the server's place. The request's body is unread, so nothing can follow.
fn reject(client: &mut Buffered, rejection: &Rejection) -> io::Result<bool> {
    client.get_mut().write_all(rejection.message().as_bytes())?;
    client.get_mut().flush().map(|()| false)
}
