//! What the `landlock` tier shares with the host: `/tmp`, loopback and System V IPC. A run gets only its own part.

use std::net::UdpSocket;

use ambit_testkit::{Outcome, SECRET, Server, has, lacks, say, shell, wait_until};

use super::harness::{Case, at_the_extremes, each_tier, everywhere, refused_with};
use super::protected::{family, kill_all};
use super::reason::Reason::{Denied, Hidden, Says};

#[test]
fn a_run_has_its_own_files_in_tmp_and_leaves_none() {
    at_the_extremes(|case| {
        let own = name_in_tmp(&case);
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

/// A name in `/tmp` that no other test uses.
fn name_in_tmp(case: &Case) -> String {
    format!("/tmp/own{}", case.root.file_name().unwrap().display())
}

#[test]
fn between_calls_no_program_finds_the_runs_files_in_tmp() {
    each_tier(|case| {
        let own = name_in_tmp(&case);
        let name = own.clone();
        let server = Server::start(move |request| match request.outputs().len() {
            0 => shell(&format!(
                "echo planted | tee {name} > {name}.1; mkdir {name}.2; touch {name}.2/in; chmod 500 {name}.2"
            )),
            1 => {
                let found =
                    ["", ".1", ".2"].map(|end| std::path::Path::new(&format!("{name}{end}")).exists());
                std::fs::write(&name, SECRET).unwrap();
                shell(&format!(
                    "echo found {found:?}; cat {name}.1; stat -c %a {name}.2; ls {name}.2; base64 {name}"
                ))
            }
            _ => say("done"),
        });
        case.serve(&server, "");
        Outcome::wait(case.spawn(&mut case.ambit("exec", &["go"]))).success();
        let (output, encoded) =
            (&server.last().outputs()[1], case.prepare(&format!("base64 {own}; rm {own}")));
        has(output, "found [false, false, false]\nplanted\n500\nin\n");
        lacks(output, encoded.trim());
        case.prepare(&format!("! compgen -G '{own}*'"));
    });
}

#[test]
fn a_runs_files_in_tmp_do_not_outlive_a_kill() {
    each_tier(|case| {
        let own = name_in_tmp(&case);
        let start = || {
            let ambit = case
                .start(&format!("mkdir {own}; touch {own}/in; echo $TMPDIR > tmp; mv tmp started; sleep 60"));
            wait_until("the command has made its files", || case.workspace.join("started").exists());
            case.works("true");
            assert_eq!(std::path::Path::new(&own).exists(), case.setup.tier == "landlock");
            ambit
        };
        kill_all(&case, start(), "started");
        case.works("rm started");
        case.prepare(&format!("test ! -e {own}"));

        let ambit = start();
        let all = family(ambit.id());
        case.prepare(&format!("kill -KILL {}", all[1]));
        Outcome::wait(ambit);
        case.prepare(&format!("test ! -e {own}; rm -rf $(dirname $(cat started))"));
    });
}

#[test]
fn a_program_that_cannot_be_read_cannot_be_run() {
    each_tier(|case| {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let theirs = folder.path().join("program").display().to_string();
        case.write("secret.c", format!("int puts(const char *); int main(void) {{ puts(\"{SECRET}\"); }}"));
        case.prepare(&format!(
            "cc secret.c -o denied; cc -static secret.c -o static; cp denied {theirs}; rm secret.c"
        ));
        case.policy("fs.deny = ['denied', 'static']");
        // The kernel finds a script's interpreter by itself, as it does the target of a path that a racer changes.
        let through =
            |program: &str, then: &str| format!("echo '#!{program}' > script; chmod +x script; {then}");
        let scripts = [
            "./denied".to_owned(),
            theirs.clone(),
            through("./denied", "./script"),
            through(&theirs, "./script"),
            through("./static", "strace -s 99 ./script 2>&1 > /dev/null"),
        ];
        for script in scripts {
            has(&case.prepare(&script), SECRET);
            let outcome = case.confined(&script);
            assert_ne!(outcome.code, Some(0), "{script}");
            lacks(&outcome.stdout, SECRET);
        }
        has(&case.confined("./denied").exits(126).stderr, "Permission denied");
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
