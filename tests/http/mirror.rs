//! A server on loopback with an authority of its own. It serves a folder to those who have the token.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::TOKEN;

pub struct Mirror {
    pub host: String,
    pub url: String,
    /// Its authority's certificate, as PEM.
    pub root: String,
    log: Arc<Log>,
}

#[derive(Default)]
struct Log {
    requests: Mutex<Vec<String>>,
    connections: AtomicUsize,
}

impl Mirror {
    pub fn start(address: &str, tls: bool, folder: PathBuf) -> Self {
        Self::scripted(address, tls, move |request| answer(request, &folder))
    }

    /// Answers each request with the bytes that `script` gives for it.
    pub fn scripted(
        address: &str,
        tls: bool,
        script: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let script = Arc::new(script);
        let listener = TcpListener::bind((address, 0)).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let ((root, config), log) = (certificates(address), Arc::new(Log::default()));
        let shared = log.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                shared.connections.fetch_add(1, SeqCst);
                let (log, config, script) = (shared.clone(), config.clone(), script.clone());
                thread::spawn(move || match tls {
                    true => serve(
                        StreamOwned::new(ServerConnection::new(config).unwrap(), stream),
                        &*script,
                        &log,
                    ),
                    false => serve(stream, &*script, &log),
                });
            }
        });
        Self { url: format!("http{}://{host}", if tls { "s" } else { "" }), host, root, log }
    }

    /// Each request since this was last asked: its head, and its body with any framing.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.log.requests.lock().unwrap())
    }

    pub fn connections(&self) -> usize {
        self.log.connections.load(SeqCst)
    }
}

#[allow(deprecated, reason = "ring is the provider that ambit builds with")]
fn certificates(address: &str) -> (String, Arc<ServerConfig>) {
    let [root_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, "The company");
    let encoded = BASE64_STANDARD.encode(root.self_signed(&root_key).unwrap().der());
    let own = CertificateParams::new([address.into(), "mirror.localhost".into()]).unwrap();
    let own = own.signed_by(&key, &Issuer::new(root, root_key)).unwrap();
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"), config.unwrap().into())
}

fn serve(stream: impl Read + Write, script: &dyn Fn(&str) -> Vec<u8>, log: &Log) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = String::new();
        let mut read_to = |request: &mut String, end: &str| {
            while !request.ends_with(end) {
                if stream.read_line(request)? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
            }
            Ok(())
        };
        read_to(&mut request, "\r\n\r\n")?;
        let head = request.clone();
        if header(&head, "transfer-encoding").is_some() {
            read_to(&mut request, "\n0\r\n\r\n")?;
        }
        let length = header(&head, "content-length").map_or(0, |length| length.parse().unwrap());
        (&mut stream).take(length).read_to_string(&mut request)?;
        log.requests.lock().unwrap().push(request.clone());
        stream.get_mut().write_all(&script(&request))?;
        stream.get_mut().flush()?;
        if header(&head, "connection") == Some("close") || head.contains("/last ") {
            return Ok(());
        }
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines()
        .filter_map(|line| line.split_once(": "))
        .find(|(own, _)| own.eq_ignore_ascii_case(name))
        .map(|h| h.1)
}

fn answer(head: &str, folder: &Path) -> Vec<u8> {
    let path = head.split([' ', '?']).nth(1).unwrap().replace("%2f", "/");
    let whole = |status: &str, headers: &str, body: &[u8]| {
        let start = format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        [start.as_bytes(), if head.starts_with("HEAD") { b"" } else { body }].concat()
    };
    let given = header(head, "authorization").unwrap_or_default();
    match path.rsplit('/').next().unwrap() {
        "echo" => whole(&format!("200 {given}"), &format!("X-Seen: {given}\r\n"), head.as_bytes()),
        "trickle" => {
            let chunks: String = head.chars().map(|letter| format!("1\r\n{letter}\r\n")).collect();
            format!(
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\nX-Seen: {given}\r\n\r\n"
            )
            .into()
        }
        "json" => whole(
            "200 OK",
            "",
            format!("{} {}", given.replace('/', "\\/"), BASE64_STANDARD.encode(TOKEN)).as_bytes(),
        ),
        "packed" => whole("200 OK", "Content-Encoding: gzip\r\n", b"unsearchable"),
        "switch" => b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\nraw bytes".into(),
        _ if given != format!("Bearer {TOKEN}") => whole("401 Unauthorized", "", b"who are you?"),
        _ => match std::fs::read(folder.join(path.trim_matches('/'))) {
            Ok(bytes) => {
                whole("200 OK", if path.ends_with('/') { "Content-Type: text/html\r\n" } else { "" }, &bytes)
            }
            Err(_) => whole("404 Not Found", "", b"no such file"),
        },
    }
}
