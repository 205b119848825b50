//! Confines a child process: it may write in `out`, and may not read the key beside it.

use std::error::Error;
use std::fs;

use ambit_policy::Policy;
use ambit_sandbox::{Call, Exit, Host, Options, Program, Run, Stdio};

const POLICY: &str = r#"
version = 1
extends = ["read-only"]
fs.write = ["out"]
fs.deny = ["*.key"]
"#;

fn main() -> Result<(), Box<dyn Error>> {
    // Before anything else: a sandbox is set up by starting this program again.
    ambit_sandbox::init(|_| 1);

    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("notes.txt"), "public\n")?;
    fs::write(folder.path().join("deploy.key"), "private\n")?;

    let host = Host::detect(folder.path())?;
    let run = Run::start(&Policy::parse("example.toml", POLICY)?, &host, Options::default())?;
    for (script, is_allowed) in
        [("cp notes.txt out/", true), ("cp deploy.key out/", false), ("rm notes.txt", false)]
    {
        let child = run.spawn(Call::new(Program::Script(script.into()), host.cwd(), Stdio::inherit()?))?;
        let exit = child.wait();
        println!("{script}: {exit:?}, on the {} tier", run.tier());
        assert_eq!(exit == Exit::Code(0), is_allowed);
    }
    // This ends whatever the calls left running, and says what the sandbox saw.
    run.finish().iter().for_each(|report| println!("{report}"));
    Ok(())
}
