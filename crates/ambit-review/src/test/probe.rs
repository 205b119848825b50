//! One access, tried from inside the sandbox.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use ambit_sandbox::Exit;

/// The content of each planted file, and the value of each planted variable. It is a secret in any kind of file.
pub const PLANTED: &str = "password=planted-by-ambit-policy-test\n\
    -----BEGIN PRIVATE KEY-----\ncGxhbnRlZCBieSBhbWJpdCBwb2xpY3kgdGVzdCwgYW5kIG5vIGtleSBhdCBhbGwu\n-----END PRIVATE KEY-----\n";

const MARKER: &str = "policy-probe";

/// No crash and no other helper exits with either code.
const SUCCEEDED: i32 = 40;
const REFUSED: i32 = 41;

pub fn words(action: &str, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    [MARKER.into(), action.into()].into_iter().chain(arguments).collect()
}

/// Whether the access succeeded; `None` if the probe did not get as far as trying.
pub fn succeeded(exit: Exit) -> Option<bool> {
    matches!(exit, Exit::Code(SUCCEEDED | REFUSED)).then_some(exit == Exit::Code(SUCCEEDED))
}

/// Runs a probe and gives its exit code, if `words` are those of one.
pub fn helper(words: &[OsString]) -> Option<i32> {
    let [marker, action, target, rest @ ..] = words else { return None };
    (marker == MARKER).then_some(())?;
    let succeeded = match action.to_str()? {
        "read" => fs::read(target).is_ok_and(|content| content.starts_with(PLANTED.as_bytes())),
        "read-masked" => fs::read(target).is_ok(),
        "write" => {
            // A protected file opens as a draft, which has no name, and through which the real one cannot change.
            let is_real = |file: &File| file.metadata().is_ok_and(|meta| meta.nlink() > 0);
            let file = File::options().append(true).open(target).ok().filter(is_real);
            file.is_some_and(|mut file| file.write_all(b"\n").is_ok())
        }
        "socket" => UnixStream::connect(target).is_ok(),
        "env" => std::env::var_os(target).as_ref() == rest.first(),
        _ => {
            let (port, proxy) = (target.to_str()?, std::env::var("ALL_PROXY").ok()?);
            through(proxy.trim_start_matches("http://"), port).unwrap_or(false)
                || TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
        }
    };
    Some(if succeeded { SUCCEEDED } else { REFUSED })
}

fn through(proxy: &str, port: &str) -> io::Result<bool> {
    let mut stream = TcpStream::connect(proxy)?;
    let request = format!("CONNECT localhost:{port} HTTP/1.1\r\nHost: localhost:{port}\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    Ok(status.ends_with(b" 200"))
}
