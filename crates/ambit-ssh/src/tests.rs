//! Requests that no honest client sends. The real programs are driven in `tests/sandbox/ssh.rs`.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::filter::{Binding, Handling};
use crate::key::{HostKey, decode};
use crate::wire::string;
use crate::{Filter, KnownHost, Refusal};

const USER_KEY: &[u8] = b"the user's key";

fn strings(fields: &[&[u8]]) -> Vec<u8> {
    fields.iter().flat_map(|field| string(field)).collect()
}

struct Server(Ed25519KeyPair);

impl Server {
    fn new(seed: u8) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap())
    }

    fn key(&self) -> Vec<u8> {
        strings(&[b"ssh-ed25519", self.0.public_key().as_ref()])
    }

    fn line(&self, start: &str) -> String {
        format!("{start} ssh-ed25519 {}\n", BASE64_STANDARD.encode(self.key()))
    }

    fn bind_as(&self, claimed: &Self, session: &[u8], forwarded: u8) -> Vec<u8> {
        let signature = strings(&[b"ssh-ed25519", self.0.sign(session).as_ref()]);
        [
            vec![27],
            strings(&[b"session-bind@openssh.com", &claimed.key(), session, &signature]),
            vec![forwarded],
        ]
        .concat()
    }

    fn bind(&self, session: &[u8]) -> Vec<u8> {
        self.bind_as(self, session, 0)
    }
}

fn sign(data: &[u8]) -> Vec<u8> {
    [vec![13], strings(&[USER_KEY, data]), vec![0; 4]].concat()
}

fn login(session: &[u8], host: Option<&Server>) -> Vec<u8> {
    let method: &[u8] = if host.is_some() { b"publickey-hostbound-v00@openssh.com" } else { b"publickey" };
    let (start, key) = (strings(&[b"git", b"ssh-connection", method]), strings(&[b"ssh-ed25519", USER_KEY]));
    sign(
        &[
            string(session),
            vec![50],
            start,
            vec![1],
            key,
            host.map(|host| string(&host.key())).unwrap_or_default(),
        ]
        .concat(),
    )
}

fn signature(namespace: &str, after: &[u8]) -> Vec<u8> {
    sign(&[b"SSHSIG", &strings(&[namespace.as_bytes(), b"", b"sha512", &[7; 64]])[..], after].concat())
}

fn filter() -> Filter {
    let known = Server::new(1).line("granted.example.com") + &Server::new(2).line("other.example.com");
    Filter {
        agent: None,
        may_sign: Box::new(|namespace| namespace == "git"),
        hosts: vec![KnownHost::find(&known, "granted.example.com", 22)],
        on_signature: Box::new(drop),
        on_refusal: Box::new(drop),
    }
}

/// The verdict on the last request.
fn judge(requests: &[Vec<u8>]) -> Handling {
    let (filter, mut connection) = (filter(), Binding::default());
    requests.iter().fold(Handling::Decline, |_, request| connection.judge(&filter, request, 0))
}

#[test]
fn a_login_needs_a_session_that_a_granted_host_has_signed() {
    let (granted, other) = (Server::new(1), Server::new(2));
    assert_eq!(judge(&[granted.bind(b"one"), login(b"one", None)]), Handling::Pass);
    assert_eq!(judge(&[granted.bind(b"one"), login(b"one", Some(&granted))]), Handling::Pass);
    for (requests, refusal) in [
        (vec![login(b"one", None)], Refusal::Unbound),
        (vec![granted.bind(b"one"), login(b"two", None)], Refusal::Unbound),
        (vec![granted.bind(b"one"), login(b"one", Some(&other))], Refusal::Unbound),
        (vec![granted.bind(b"one"), sign(b"anything")], Refusal::Unbound),
        (vec![other.bind_as(&granted, b"one", 0), login(b"one", None)], Refusal::Unbound),
        (vec![other.bind(b"one"), login(b"one", None)], Refusal::UnknownHost),
        (vec![granted.bind(b"one"), other.bind(b"two"), login(b"two", None)], Refusal::Forwarded),
        (vec![granted.bind_as(&granted, b"one", 1), signature("git", b"")], Refusal::Forwarded),
    ] {
        assert_eq!(judge(&requests), Handling::Refuse(refusal));
    }
}

#[test]
fn a_signature_needs_a_granted_namespace() {
    assert_eq!(judge(&[signature("git", b"")]), Handling::Pass);
    assert_eq!(judge(&[signature("file", b"")]), Handling::Refuse(Refusal::Namespace("file".into())));
    assert_eq!(judge(&[signature("git", b"more")]), Handling::Refuse(Refusal::Unbound));
}

#[test]
fn listing_is_the_only_other_request() {
    let passed: Vec<u8> = (0..=255).filter(|&kind| judge(&[vec![kind]]) == Handling::Pass).collect();
    assert_eq!(passed, [11]);
}

#[test]
fn a_message_past_the_limit_ends_the_connection() {
    for (length, answer) in [(256 << 10, &[0, 0, 0, 1, 5][..]), ((256 << 10) + 1, &[])] {
        let (mut client, served) = UnixStream::pair().unwrap();
        std::thread::spawn(move || filter().serve(&served));
        let _ = client
            .write_all(&string(&vec![0; length]))
            .and_then(|()| client.shutdown(std::net::Shutdown::Write));
        let mut got = Vec::new();
        let _ = client.read_to_end(&mut got);
        assert_eq!(got, answer);
    }
}

#[test]
fn known_hosts_is_read_as_ssh_reads_it() {
    let server = Server::new(1);
    let key = server.key();
    let knows = |text: &str, port| {
        KnownHost::find(text, "git.example.com", port).has(&HostKey::parse(&key).unwrap(), 0)
    };
    for (start, port, want) in [
        ("a,GIT.example.com", 22, true),
        ("\u{feff}g?t.*.com", 22, true),
        ("*.example.com,!git.*", 22, false),
        ("example.com", 22, false),
        ("#git.example.com,*", 22, false),
        ("@cert-authority *", 22, false),
        ("[git.example.com]:2222", 2222, true),
        ("[git.example.com]:2222", 22, false),
        ("git.example.com", 2222, true),
    ] {
        assert_eq!(knows(&server.line(start).replace('\n', "\r\n"), port), want, "{start}");
    }
    assert!(!knows(&(server.line("git.example.com") + &server.line("@revoked *")), 22));
    assert!(!knows(&(server.line("git.example.com") + &Server::new(2).line("[git.example.com]:2222")), 2222));
}

#[test]
fn a_certificate_counts_for_its_names_and_its_time_alone() {
    let folder = tempfile::tempdir().unwrap();
    let script = "for key in ca rogue host; do ssh-keygen -qN '' -t ecdsa -f $key; done
        issue() { ssh-keygen -qI id -V 20200101:20210101 \"$@\" host.pub; cut -d' ' -f1,2 host-cert.pub; }
        cut -d' ' -f1,2 ca.pub; issue -hs ca -n git.example.com; issue -hs ca -n other.example.com
        issue -hs rogue -n git.example.com; issue -s ca -n git.example.com";
    let made = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
    let made = String::from_utf8(made.stdout).unwrap();
    let (authority, certificates) = made.split_once('\n').unwrap();
    let known = KnownHost::find(&format!("@cert-authority *.example.com {authority}"), "git.example.com", 22);
    let blobs: Vec<_> = certificates
        .lines()
        .filter_map(|line| line.split_once(' ').and_then(|(a, b)| decode(a, b)))
        .collect();
    let counts = |blob: &[u8], now| known.has(&HostKey::parse(blob).unwrap(), now);
    const IN_2020: u64 = 1_590_000_000;
    assert_eq!(
        blobs.iter().map(|blob| counts(blob, IN_2020)).collect::<Vec<_>>(),
        [true, false, false, false]
    );
    assert!(!counts(&blobs[0], IN_2020 + 40_000_000));
    let mut forged = blobs[0].clone();
    forged[50] ^= 1;
    assert!(!counts(&forged, IN_2020));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_change_to_a_binding_leaves_it_good(at: prop::sample::Index, flip in 1..=255u8, cut: bool) {
        let mut bind = Server::new(1).bind(b"one");
        let at = at.index(bind.len());
        if cut { bind.truncate(at) } else { bind[at] ^= flip }
        prop_assert_ne!(judge(&[bind, login(b"one", None)]), Handling::Pass);
    }
}
