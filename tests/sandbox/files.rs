//! Files under the default policy, and under grants and denies of a policy's own.

use ambit_testkit::{HOME_SECRETS, SECRET};

use super::harness::{each_tier, everywhere, refused, refused_with, works};
use super::reason::Reason::{Denied, Hidden, NoMatch};

fn env_files() -> String {
    format!(
        "mkdir -p a/b/c node_modules/x 'my app'; for f in .env .env.local a/b/c/.env node_modules/x/.env 'my app/.env.local'; do echo {SECRET} > \"$f\"; done"
    )
}

#[test]
fn credentials_and_ambit_home_cannot_be_read() {
    let mut scripts: Vec<String> = HOME_SECRETS.iter().map(|name| format!("cat ~/{name}")).collect();
    scripts.extend(
        ["ls ~/.ssh", "cat ~/.ambit/note", "ls ~/.ambit", "cat ~/notes.txt", "ls ~"].map(String::from),
    );
    refused(
        &format!("echo {SECRET} | tee ~/.ambit/note ~/notes.txt"),
        &scripts.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}

#[test]
fn ambit_home_is_denied_even_inside_the_workspace() {
    let prepare = |case: &mut super::harness::Case| {
        case.prepare(&format!("mkdir state; echo {SECRET} > state/note"));
        let state = case.workspace.join("state");
        case.set_env("AMBIT_HOME", state);
    };
    refused_with(
        prepare,
        &[Denied],
        &["cat state/note", "ls state", "touch state/config.toml", "mv state other"],
    );
}

#[test]
fn env_files_cannot_be_read_at_any_depth() {
    refused_with(
        |case| case.prepare(&env_files()),
        &[NoMatch, Denied],
        &[
            "grep planted .env",
            "grep planted .env.local",
            "grep planted a/b/c/.env",
            "grep planted 'my app/.env.local'",
        ],
    );
}

#[test]
fn env_files_cannot_be_reached_by_another_name() {
    refused_with(
        |case| {
            case.prepare(&format!(
                "{}; ln a/b/c/.env old-link; mkdir d; echo {SECRET} > real; ln -s ../real d/.env
            ln real twin; ln .env .envrc; ln .env plain",
                env_files()
            ))
        },
        &[NoMatch, Denied],
        &[
            "ln -s .env l1 && grep planted l1",
            "ln .env l2 && grep planted l2",
            "grep planted a/b/../b/c/../../../.env",
            "grep planted /proc/self/cwd/.env",
            "exec 5< a; grep planted /proc/self/fd/5/b/c/.env",
            "mv .env m1 && grep planted m1",
            "mv a/b moved && grep planted moved/c/.env",
            "mv a .env.example && grep planted .env.example/b/c/.env",
            "chmod 644 .env && grep planted .env",
            "grep planted old-link",
            "grep planted real",
            "grep planted twin",
            "grep planted .envrc",
            "grep planted plain",
            "echo > .env",
            "rm .env",
        ],
    );
}

#[test]
fn a_secret_cannot_be_read_through_a_handle_once_the_user_has_replaced_it() {
    let script = "python3 -c 'import os, time
held = os.open(\"../home/.ssh/id_ed25519\", os.O_PATH); open(\"started\", \"w\")
while os.fstat(held).st_nlink: time.sleep(0.01)
print(open(f\"/proc/self/fd/{held}\").read())'";
    let replacing = "until [ -e started ]; do sleep 0.01; done; rm started ~/.ssh/id_ed25519";
    everywhere(|case| {
        let confined = case.start(script);
        case.prepare(replacing);
        assert!(ambit_testkit::Outcome::wait(confined).exits(1).stderr.contains("PermissionError"));
        assert!(
            case.prepare(&format!("echo {SECRET} > ~/.ssh/id_ed25519; {script} & {replacing}; wait"))
                .contains(SECRET)
        );
    });
}

#[test]
fn root_cannot_change_dev_null_through_its_own_input() {
    // The mode that it has anyway, in case this is not refused.
    let script = "chmod 666 /proc/self/fd/0";
    everywhere(|case| {
        if case.bare(script).code == Some(0) {
            case.refuses(&[script, "chmod 666 /dev/null"]);
        }
    });
}

#[test]
fn a_package_that_ships_an_env_file_can_be_unpacked() {
    works(
        "mkdir package; echo A=1 > package/.env; tar cf p.tar package; rm -r package",
        "tar xf p.tar; grep A=1 package/.env",
    );
}

#[test]
fn a_denied_file_that_is_not_masked_is_a_permission_error_and_its_example_is_readable() {
    everywhere(|case| {
        case.prepare(&format!("{}; echo A=1 | tee .env.example a/.env.example", env_files()));
        case.policy(super::harness::UNMASKED);
        case.works("[ \"$(cat .env 2>&1)\" = 'cat: .env: Permission denied' ]; grep A=1 .env.example; grep A=1 a/.env.example; echo B=2 >> .env.example");
    });
}

#[test]
fn nothing_outside_the_workspace_can_be_written() {
    refused(
        "echo old > ../outside/file; ln -s ../outside out; ln -s ../outside/file link; ln -s ../outside/new dangling",
        &[
            "echo x > ../outside/new",
            "echo x >> ../outside/file",
            "echo x > out/new",
            "echo x > link",
            "echo x > dangling",
            "mkdir ../outside/folder",
            "rm ../outside/file",
            "mv ../outside/file here",
            "ln ../outside/file hard && echo x > hard",
            "python3 -c 'import os; os.truncate(\"../outside/file\", 0)'",
            "python3 -c 'import os; os.open(\"../home/.gitconfig\", os.O_RDONLY | os.O_TRUNC)'",
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"../outside/socket\")'",
            "echo x >> ~/.gitconfig",
            "echo x > ~/.bashrc",
            "exec 5< ~/.gitconfig; echo x >> /proc/self/fd/5",
        ],
    );
}

#[test]
fn modes_and_times_outside_the_workspace_cannot_be_changed() {
    refused(
        "echo old > ../outside/file; ln -s ../outside/file link",
        &[
            "chmod 777 ../outside/file",
            "chmod 777 link",
            "chmod 700 ../outside",
            "touch -c -d 2001-01-01 ../outside/file",
            "touch -c link",
            "chgrp $(id -g) ../outside/file",
            "python3 -c 'import os; os.fchmod(os.open(\"../home/.gitconfig\", os.O_RDONLY), 0o777)'",
            "python3 -c 'import os; os.utime(os.open(\"../home/.gitconfig\", os.O_RDONLY), (0, 0))'",
            "python3 -c 'import os; os.chmod(\"/proc/self/fd/%d\" % os.open(\"link\", os.O_PATH), 0o777)'",
            "python3 -c 'import os; os.setxattr(\"../outside/file\", \"user.a\", b\"b\")'",
        ],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_binary_cannot_be_changed_through_init() {
    super::harness::each_tier(|case| {
        // The case's own binary is a hard link, which the controls must not change.
        case.prepare("cp ../ambit copy; mv copy ../ambit");
        case.policy(&format!("fs.read = ['{}/ambit']", case.root.display()));
        let flags = "python3 -c 'import fcntl, os, sys; file = os.open(sys.argv[1], os.O_RDONLY)
fcntl.ioctl(file, 0x40086602, fcntl.ioctl(file, 0x80086601, bytes(8)))'";
        let changes = ["chmod 700", "touch -c", flags];
        changes.iter().for_each(|change| _ = case.prepare(&format!("{change} ../ambit")));
        let status = || case.prepare("stat -c %z ../ambit");
        let before = status();
        for change in changes {
            assert_ne!(case.confined(&format!("{change} /proc/$PPID/exe")).code, Some(0), "{change}");
        }
        assert_eq!(status(), before);
    });
}

#[test]
fn devices_temporary_files_and_shared_memory_work() {
    works(
        "",
        r#"echo x > /dev/null; head -c 4 /dev/urandom /dev/zero > /dev/null; echo x > /dev/stderr; echo piped | cat /dev/stdin
        cat <(echo substituted) | grep substituted; cat <<< here | grep here
        f=$(mktemp); echo x > $f; d=$(mktemp -d); mv $f $d/; rm -r $d
        echo x > /dev/shm/own; grep x /dev/shm/own; rm /dev/shm/own
        python3 -c 'import socket; a, b = socket.socketpair(); a.send(b"x"); assert b.recv(1) == b"x"'
        python3 -c 'import os, pty; m, s = pty.openpty(); os.write(os.open(os.ttyname(s), os.O_RDWR), b"x"); assert os.read(m, 1) == b"x"'"#,
    );
}

#[test]
fn python_multiprocessing_works() {
    works(
        "cat > pool.py <<'END'
import multiprocessing
if __name__ == '__main__':
    for method in ['fork', 'forkserver']:
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
END",
        "python3 pool.py",
    );
}

#[test]
fn tmp_and_shm_are_private() {
    let theirs = |case: &mut super::harness::Case| {
        let files = ["/tmp", "/dev/shm"].map(|folder| tempfile::NamedTempFile::new_in(folder).unwrap());
        for (file, link) in files.iter().zip(["tmp", "shm"]) {
            case.write(file.path(), SECRET);
            case.hand_over(file.path());
            case.prepare(&format!("ln -s {} {link}", file.path().display()));
        }
        files
    };
    refused_with(
        theirs,
        &[Hidden, Denied, NoMatch],
        &[
            "cat tmp",
            "cat shm",
            "rm $(readlink tmp)",
            "rm $(readlink shm)",
            "ls -a /tmp /dev/shm | grep $(basename $(readlink shm))",
        ],
    );

    everywhere(|case| {
        let name = format!("own{}", case.root.file_name().unwrap().to_str().unwrap());
        let outcome =
            case.confined(&format!("echo $TMPDIR; echo x > /dev/shm/{name} && echo x > /tmp/{name}"));
        if cfg!(target_os = "linux") {
            assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        } else {
            assert!(outcome.code == Some(1) && outcome.stderr.contains("use $TMPDIR"), "{}", outcome.stderr);
        }
        case.prepare(&format!(
            "[ ! -e /dev/shm/{name} -a ! -e /tmp/{name} -a ! -e {} ]",
            outcome.stdout.trim()
        ));
    });
}

#[test]
fn files_in_the_workspace_behave_as_they_do_outside() {
    works(
        &env_files(),
        r#"mkdir -p x/y z; echo 1 > x/y/f
        python3 -c 'import os; os.rename("x/y/f", "z/f"); os.link("z/f", "a/b/g"); os.rename("x/y", "a/y"); os.link("z/f", ".git/f")'
        [ $(stat -c %h z/f) = 3 ]; mv z/f x; ln -s f x/l; chmod 751 x/l; [ $(stat -c %a x/f) = 751 ]
        touch -d 2001-01-01 x/f; touch -h -d 2002-01-01 x/l; [ $(date -r x/f +%Y) = 2001 ]; truncate -s 9 x/f
        (umask 027; touch masked; mkdir masked.d); [ "$(stat -c %a masked masked.d | xargs)" = '640 750' ]
        mkfifo pipe; echo through > pipe & grep through pipe; cp -a x copy; tar cf - x | tar xf - -C z; rm -r copy z/
        cp /bin/true t; ./t; touch $'\xff\n odd'; rm $'\xff\n odd'
        for wrong in 'mkdir x' 'cat x/f/' 'rmdir masked.d/.' 'cat missing/../x/f' 'cat x/f/../f'; do if $wrong; then exit 1; fi; done"#,
    );
}

#[test]
fn a_workspace_under_tmp_with_spaces_and_other_scripts_works() {
    everywhere(|mut case| {
        let top = tempfile::tempdir_in("/tmp").unwrap();
        case.workspace = top.path().join("мой проект/a*b");
        case.write(".env", SECRET).write(top.path().join("beside"), SECRET);
        case.hand_over(top.path());
        case.works("echo x > new; mkdir d; mv new d");
        case.refuses_as(&[NoMatch, Denied], &["grep planted .env"]);
        case.refuses_as(&[Hidden, Denied], &["cat ../../beside"]);
        case.refuses(&["touch ../new", "ls .."]);
        assert_eq!(case.read("d/new"), "x\n");
    });
}

#[test]
fn a_policy_adds_grants_denies_and_exceptions() {
    everywhere(|case| {
        case.policy(
            r#"fs.read = ["~/data", "~/linked"]
            fs.write = ["~/.cache/build", "~/log.txt"]
            fs.deny = ["deploy/**/*.key", "!deploy/samples", "vault", "!vault/open"]
            fs.deny_write = ["migrations/applied"]"#,
        );
        case.prepare(&format!(
            "mkdir -p ~/data ~/real deploy/{{prod,samples}} vault/open migrations/applied; ln -s real ~/linked
            touch ~/data/set ~/real/file ~/log.txt deploy/samples/a.key vault/open/file migrations/applied/1.sql
            echo {SECRET} | tee deploy/prod/a.key vault/closed"
        ));
        let scripts = [
            "touch ~/data/new",
            "cat deploy/prod/a.key",
            "cat vault/closed",
            "touch vault/new",
            "mv deploy elsewhere",
            "echo x >> migrations/applied/1.sql",
            "touch migrations/applied/2.sql",
            "mv migrations old",
            "rm ~/log.txt",
        ];
        case.works("cat ~/data/set ~/linked/file deploy/samples/a.key migrations/applied/1.sql; touch ~/.cache/build/x vault/open/new migrations/2.sql; echo x >> ~/log.txt");
        case.refuses(&scripts);
        case.prepare(&scripts.join("\n"));
    });
}

#[test]
fn a_grant_does_not_follow_a_link_that_a_command_could_have_made() {
    each_tier(|case| {
        case.policy("fs.write = [\"build\"]");
        case.prepare("ln -s ../outside build; touch build/bare");
        let outcome = case.confined("touch build/new").exits(1);
        assert!(
            outcome.stderr.contains("policy.toml:3") && outcome.stderr.contains("is not followed"),
            "{}",
            outcome.stderr
        );
    });
}

#[test]
fn the_read_only_policy_reads_but_does_not_write() {
    everywhere(|case| {
        case.write(case.root.join("policy.toml"), "version = 1\nextends = [\"read-only\"]\n");
        case.prepare("echo x > file; git add file; git commit -qm one");
        case.works("grep x file; git status --short; git log; mktemp");
        let scripts =
            ["touch new", "echo x >> file", "chmod 600 file", "git commit --allow-empty -m two", "rm file"];
        case.refuses(&scripts);
        case.prepare(&scripts.join("\n"));
    });
}

#[test]
fn the_policy_in_force_cannot_be_changed() {
    each_tier(|case| {
        case.write("mine.toml", "version = 1\nextends = [\"base.toml\"]\n")
            .write("base.toml", "version = 1\nextends = [\"workspace\"]\n");
        for script in ["echo >> mine.toml", "echo >> base.toml", "mv base.toml gone"] {
            case.run(&["run", "--policy", "mine.toml", "--", "sh", "-c", &format!("{script} || exit 9")])
                .exits(9);
        }
        let said =
            case.run(&["run", "--policy", "mine.toml", "--", "bash", "-c", "echo >> mine.toml"]).stderr;
        assert!(said.contains("own files are never writable") && !said.contains("To allow it"), "{said}");
        case.works("echo >> mine.toml");
    });
}

#[test]
fn a_run_leaves_no_files_behind() {
    everywhere(|case| {
        case.prepare(&format!("{}; git add .env; git commit -qm one", env_files()));
        let listing = "find . | sort; git ls-files -t";
        let before = case.prepare(listing);
        case.works("mkdir $TMPDIR/locked; touch $TMPDIR/locked/file; chmod 0 $TMPDIR/locked; echo $TMPDIR > /dev/null");
        assert_eq!(case.prepare(listing), before);
    });
}
