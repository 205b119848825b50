//! What an approval covers, and what a plain wait keeps to. This has a `main` of its own, because a sandbox starts the program again.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

use std::{fs, io};

use ambit_policy::Policy;
use ambit_sandbox::{Call, Error, Exit, Host, Options, Program, Run, Stdio};

const POLICY: &str = r#"
version = 1
extends = ["workspace"]

[[rule]]
command = ["cat"]
decision = "ask"
fs.read = ["~/note"]

[[rule]]
command = ["touch published"]
decision = "ask"

[[rule]]
command = ["sleep"]
limits.timeout = "1s"
"#;

fn main() {
    ambit_sandbox::init(|_| 1);
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let (home, workspace) = (folder.path().join("home"), folder.path().join("workspace"));
    [&home, &workspace].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(home.join("note"), "granted\n").unwrap();
    let env = [("HOME".into(), home.into()), ("PATH".into(), "/usr/bin:/bin".into())];
    let host = Host::with_env(&workspace, env).unwrap();
    let run = Run::start(&Policy::parse("p.toml", POLICY).unwrap(), &host, Options::default()).unwrap();
    let attempt = |script: &str, approved| {
        let (output, writer) = io::pipe().unwrap();
        let null = || fs::File::options().read(true).write(true).open("/dev/null").unwrap().into();
        let mut call = Call::new(
            Program::Script(script.into()),
            host.cwd(),
            Stdio::Files([null(), writer.into(), null()]),
        );
        call.approved = approved;
        run.spawn(call)?.wait();
        Ok(io::read_to_string(output).unwrap())
    };

    let Err(Error::Ask { denial, .. }) = attempt("cat ~/note; touch published", false) else {
        panic!("nobody was asked")
    };
    assert_eq!(denial.target, "cat …; touch published");

    // The approval is for `cat`: not for the next command, nor for a command that the question could not name.
    let script = "cat ~/note; tail ~/note; f=published; touch $f; echo $?";
    assert_eq!(attempt(script, true).unwrap(), "granted\n126\n");
    assert!(!workspace.join("published").exists());
    assert!(matches!(attempt("cat ~/note", false), Err(Error::Ask { .. })));

    let sleep = Program::Words(vec!["sleep".into(), "60".into()]);
    assert_eq!(
        run.spawn(Call::new(sleep, host.cwd(), Stdio::null().unwrap())).unwrap().wait(),
        Exit::Signal(9)
    );
    assert!(run.reports().iter().any(|report| report.to_string().contains("`limits.timeout` (p.toml:")));
}
