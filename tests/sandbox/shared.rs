//! What the `landlock` tier shares with the host: `/tmp`, loopback and System V IPC. A run gets only its own part.

use std::net::UdpSocket;

use ambit_testkit::{SECRET, has};

use super::harness::{Case, at_the_extremes, each_tier, everywhere, refused_with};
use super::reason::Reason::{Denied, Hidden, Says};

#[test]
fn a_run_has_its_own_files_in_tmp_and_leaves_none() {
    at_the_extremes(|case| {
        let own = format!("/tmp/own{}", case.root.file_name().unwrap().to_str().unwrap());
        case.policy("[[rule]]\ncommand = 'tee'\nenv.set.OWN_SANDBOX = '1'");
        let script = format!(
            "echo a > {own}; test -f {own}; mv {own} {own}.1; ln {own}.1 {own}.2; ln -s {own}.2 {own}.3; cat {own}.3; rm {own}.1
            mkdir -p {own}/sub; cp /bin/echo {own}/sub; (cd {own}; sub/echo b; chmod 0 sub); mkfifo {own}.4
            echo c | tee {own}.5 > /dev/null; cat {own}.5; mktemp -p /tmp > name; test -f $(cat name)"
        );
        assert_eq!(case.works(&script), "a\nb\nc\n");
        case.prepare(&format!("test ! -e $(cat name); ! compgen -G '{own}*'"));
    });
}

#[test]
fn the_hosts_files_in_tmp_never_become_the_runs() {
    let theirs = |case: &mut Case| {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        case.write(folder.path().join("file"), SECRET).write("theirs", folder.path().to_str().unwrap());
        case.hand_over(folder.path());
        folder
    };
    let scripts = [
        "mkdir $(cat theirs) 2> /dev/null; cat $(cat theirs)/file",
        "t=$(cat theirs); mv $t $t.1 && mv $t.1 $t",
        "t=$(cat theirs); ln $t/file $t.1 && rm $t.1",
        "t=$(cat theirs); ln -s $t $t.2; trap \"rm $t.2\" EXIT; cat $t.2/file",
        "t=$(cat theirs); touch $t.3; trap \"rm -f $t.3\" EXIT; perl -e 'rename shift, shift or die $!' $t.3 $t/file",
        "t=$(cat theirs); python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' $t/socket",
    ];
    refused_with(theirs, &[Denied, Hidden], &scripts[1..]);
    each_tier(|mut case| {
        let _theirs = theirs(&mut case);
        case.refuses_as(&[Denied, Hidden], &scripts[..1]);
        has(&case.prepare(&format!("set +e; {}", scripts[0])), SECRET);
        if case.setup.tier == "landlock" {
            let hidden = format!("/tmp/.hidden{}", case.root.file_name().unwrap().to_str().unwrap());
            has(&case.confined(&format!("mkdir {hidden}")).exits(1).stderr, "use $TMPDIR");
        }
    });
}

/// Whether commands can send datagrams to each other.
fn has_udp(case: &Case) -> bool {
    let is_new = || case.setup.abi == "latest" && super::git_settings::landlock_abi() >= 10;
    case.setup.tier == "namespaces" || !case.setup.docker && is_new()
}

#[test]
fn datagrams_reach_the_sandboxs_own_sockets_and_no_others() {
    const SEND: &str = "from socket import *
import fcntl, sys
own, client = socket(type=SOCK_DGRAM), lambda: socket(type=SOCK_DGRAM)
own.bind(('127.0.0.1', 0))
# This is SIOCGIFADDR, by which Java lists the interfaces.
assert fcntl.ioctl(own, 0x8915, b'lo'.ljust(40, b'\\0'))[20:24] == inet_aton('127.0.0.1')
def connected(to): sender = client(); sender.connect(to); sender.send(b'c')
ways = [lambda to: client().sendto(b'a', to), lambda to: client().sendmsg([b'b', b'b'], [], 0, to), connected,
    lambda to: client().sendmsg([b'd'], [], MSG_EOR, to)]
for to in own.getsockname(), ('127.0.0.1', int(sys.argv[1])):
    for way in ways:
        try: way(to)
        except OSError: pass
try:
    while True: print(own.recv(9, MSG_DONTWAIT).decode(), end='')
except BlockingIOError: pass";
    everywhere(|case| {
        let host = UdpSocket::bind("127.0.0.1:0").unwrap();
        host.set_nonblocking(true).unwrap();
        let received = || std::iter::from_fn(|| host.recv(&mut [0; 9]).ok()).count();
        case.write("send.py", SEND);
        let script = format!("python3 send.py {}", host.local_addr().unwrap().port());
        let own = case.works(&script);
        assert_eq!((own.trim_end_matches('d'), received()), (if has_udp(&case) { "abbc" } else { "" }, 0));
        assert_eq!((&*case.prepare(&script), received()), ("abbcd", 4));
    });
}

/// Runs Perl, in which `$key` is a key that no other test uses.
fn perl(code: &str) -> String {
    format!("perl -e '$key = (stat q(.))[1]; {code}'")
}

#[test]
fn shared_memory_is_the_sandboxs_own() {
    struct Segment(String);
    impl Drop for Segment {
        fn drop(&mut self) {
            let _ = std::process::Command::new("ipcrm").args(["-m", &self.0]).output();
        }
    }
    let theirs = |case: &mut Case| {
        let id = case.prepare(&perl("$id = shmget($key, 9, 01600) // die $!; print $id + 0"));
        case.write("id", &id);
        Segment(id)
    };
    let scripts = [
        perl("shmget($key, 0, 0) // die $!"),
        perl("shmread(`cat id`, $text, 0, 1) or die $!"),
        perl("shmctl(`cat id`, 0, 0) or die $!"),
    ];
    refused_with(theirs, &[Hidden, Says("Invalid argument")], &scripts.each_ref().map(String::as_str));

    at_the_extremes(|case| {
        let write = perl("shmwrite(shmget($key, 54321, 03600), q(shared), 0, 6) or die $!");
        let read = perl(
            "shmget($key, 9, 03600) and die; shmread(shmget($key, 0, 0), $text, 0, 6) or die $!; print $text",
        );
        assert_eq!(case.works(&format!("{write}; {read}")), "shared");
        case.prepare("! grep ' 54321 ' /proc/sysvipc/shm");
    });
}
