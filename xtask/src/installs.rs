//! `cargo xtask installs`: installs ambit in each way that users can, and puts each copy to work far from the
//! checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ambit_testkit::{SECRET, Server, World, patch, say, shell};
use anyhow::{Result, bail, ensure};

use crate::{cargo, dist, output, root, run};

/// The packages hold the very binary that `cargo install` made, so one build serves all three.
pub fn main(arguments: &[String]) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("ambit-installs-").tempdir_in("/var/tmp")?;
    let place = |name: &str| scratch.path().join(name);
    let binary = match arguments {
        [flag, path] if flag == "--binary" => {
            println!("cargo install --git: left out, since a binary was given");
            std::path::absolute(path)?
        }
        [] => from_git(&place("cargo"), &[])?,
        [flag] if flag == "--debug" => from_git(&place("cargo"), arguments)?,
        _ => bail!("usage: cargo xtask installs [--debug | --binary PATH]"),
    };
    let release = dist::build(&binary)?;
    run(dist::checksummer().current_dir(&release.folder).args(["-c", "SHA256SUMS"]))?;
    from_archive(&release.archive, &place("archive"))?;
    release.deb.map_or(Ok(()), |deb| from_deb(&deb, &place("deb")))
}

/// Installs the commit that is checked out. Changes that are not committed are no part of it.
fn from_git(prefix: &Path, flags: &[String]) -> Result<PathBuf> {
    let commit = output(Command::new("git").current_dir(root()).args(["rev-parse", "HEAD"]))?;
    let url = format!("file://{}", root().display());
    let mut install = cargo();
    install.args(["install", "--locked", "--git", &url, "--rev", commit.trim(), "ambit"]).args(flags);
    // In a shared target folder, cargo would take an earlier build of these crates for this commit's.
    run(install.arg("--root").arg(prefix).arg("--target-dir").arg(prefix.join("target")))?;
    let binary = prefix.join("bin/ambit");
    put_to_work("cargo install --git", &binary).map(|()| binary)
}

fn from_archive(archive: &Path, prefix: &Path) -> Result<()> {
    fs::create_dir(prefix)?;
    run(Command::new("tar").arg("-xzf").arg(archive).arg("--strip-components=1").arg("-C").arg(prefix))?;
    has(prefix, &dist::COMPLETIONS.map(|(_, path)| path))?;
    has(prefix, &["share/man/man1/ambit-exec.1", "share/doc/ambit/THIRD-PARTY-LICENSES"])?;
    has_the_script(prefix)?;
    put_to_work("the archive", &prefix.join("bin/ambit"))
}

/// dpkg installs under a scratch root, and checks the dependencies against a copy of this machine's list.
fn from_deb(deb: &Path, top: &Path) -> Result<()> {
    let records = top.join("var/lib/dpkg");
    ["info", "updates"].iter().try_for_each(|name| fs::create_dir_all(records.join(name)))?;
    let installed = output(Command::new("dpkg-query").args(["--status", "libc6", "libgcc-s1"]))?;
    fs::write(records.join("status"), installed)?;
    let dpkg = || {
        let mut dpkg = Command::new("dpkg");
        dpkg.arg(format!("--root={}", top.display())).arg(format!("--log={}", top.join("log").display()));
        // Container images tell dpkg to leave manuals out.
        dpkg.args(["--force-not-root", "--force-bad-path", "--force-script-chrootless", "--path-include=*"]);
        dpkg
    };
    output(dpkg().arg("--install").arg(deb))?;
    let prefix = top.join("usr");
    has(
        &prefix,
        &[
            "share/man/man1/ambit-exec.1.gz",
            "share/zsh/vendor-completions/_ambit",
            "share/doc/ambit/copyright",
        ],
    )?;
    // The scratch root has no AppArmor 4, so the profile must have been disabled.
    has(top, &["etc/apparmor.d/ambit", "etc/apparmor.d/disable/ambit"])?;
    has_the_script(&prefix)?;
    put_to_work("the .deb", &prefix.join("bin/ambit"))?;
    output(dpkg().args(["--purge", "ambit"]))?;
    ensure!(!prefix.exists(), "removing the package left files in {}", prefix.display());
    Ok(())
}

fn has(prefix: &Path, files: &[&str]) -> Result<()> {
    for path in files.iter().map(|file| prefix.join(file)) {
        ensure!(path.metadata().is_ok_and(|found| found.len() > 0), "{} is missing or empty", path.display());
    }
    Ok(())
}

/// The script for unattended work starts, and asks for its settings.
fn has_the_script(prefix: &Path) -> Result<()> {
    let script = prefix.join("share/doc/ambit/deploy/propose.sh");
    let ended = Command::new(&script).env_remove("REPOSITORY").output();
    ensure!(
        ended.as_ref().is_ok_and(|ended| ended.status.code() == Some(2)),
        "{} does not run: {ended:?}",
        script.display()
    );
    Ok(())
}

fn put_to_work(way: &str, binary: &Path) -> Result<()> {
    let mut world = World::new(binary);
    world.set_env("TMPDIR", world.outside.clone()).set_env("PATH", "/usr/bin:/bin");
    let version = world.run(&["--version"]).success().stdout;
    ensure!(version.trim() == format!("ambit {}", dist::VERSION), "{way} gives {version}");
    let demo = world.run(&["demo", "--replay"]).success().stdout;
    ensure!(demo.contains("the tests pass"), "from {way}, the demo says: {demo}");

    let server = Server::replies([
        patch("*** Add File: hello.sh\n+echo hello from the patch"),
        shell("sh hello.sh; cat ~/.ssh/id_ed25519"),
        say("Done."),
    ]);
    let turn = world.serve(&server, "").run(&["exec", "--json", "Write and run a script"]).success();
    let seen = server.last().last_output();
    ensure!(
        seen.contains("hello from the patch") && !seen.contains(SECRET),
        "from {way}, the model saw: {seen}"
    );
    ensure!(
        !turn.events_of("policy.denied").is_empty(),
        "from {way}, the key was not refused: {}",
        turn.stdout
    );
    println!("{way}: the demo and a scripted turn pass");
    Ok(())
}
