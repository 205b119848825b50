//! `cargo xtask dist`: an archive, a Debian package and their checksums, in target/dist.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::{cargo, links, metadata, output, release_binary, root, run, target};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each shell, and where it looks for completions under a prefix.
pub const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/ambit"),
    ("fish", "share/fish/vendor_completions.d/ambit.fish"),
    ("zsh", "share/zsh/site-functions/_ambit"),
];
/// The manual and all that it links to. They keep their places, so that the links hold.
const DOCUMENTS: &[&str] = &[
    ".github/actions",
    ".github/workflows/task.yml",
    ".pre-commit-hooks.yaml",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "README.md",
    "SECURITY.md",
    "crates/ambit-sandbox/examples/confine.rs",
    "crates/ambit-session/examples/embed.rs",
    "crates/ambit-transport/src/catalogue/table.rs",
    "deny.toml",
    "deploy",
    "docs",
    "policies",
];

/// What was made.
pub struct Release {
    pub folder: PathBuf,
    pub archive: PathBuf,
    /// On Linux.
    pub deb: Option<PathBuf>,
}

pub fn main(arguments: &[String]) -> Result<()> {
    let (binary, []) = release_binary(arguments)? else { bail!("usage: cargo xtask dist [--binary PATH]") };
    build(&binary).map(drop)
}

pub fn build(binary: &Path) -> Result<Release> {
    let (folder, stage) = (target().join("dist"), tempfile::tempdir()?);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let name = format!("ambit-{VERSION}-{ARCH}-{OS}");
    let (prefix, archive) = (stage.path().join(&name), folder.join(format!("{name}.tar.gz")));
    fill(&prefix, binary)?;
    // Unpacked by root, the files would otherwise belong to whoever has the builder's number.
    let owner = if OS == "linux" { ["--owner=0", "--group=0"] } else { ["--uid=0", "--gid=0"] };
    run(Command::new("tar").args(owner).arg("-czf").arg(&archive).arg("-C").arg(stage.path()).arg(&name))?;
    let deb = (OS == "linux").then(|| deb(&prefix, &stage.path().join("deb"), &folder)).transpose()?;

    let files = [&archive].into_iter().chain(&deb).filter_map(|path| path.file_name());
    let sums = output(checksummer().current_dir(&folder).args(files))?;
    fs::write(folder.join("SHA256SUMS"), &sums)?;
    print!("in {}:\n{sums}", folder.display());
    Ok(Release { folder, archive, deb })
}

pub fn checksummer() -> Command {
    let mut command = Command::new(if OS == "linux" { "sha256sum" } else { "shasum" });
    command.args((OS != "linux").then_some("-a256"));
    command
}

/// Lays out `bin` and `share`, as they lie under /usr/local.
fn fill(prefix: &Path, binary: &Path) -> Result<()> {
    let put = |path: &str, content: &[u8]| {
        let path = prefix.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, content)
    };
    put("bin/ambit", &fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?)?;
    run(Command::new("chmod").arg("755").arg(prefix.join("bin/ambit")))?;
    for (shell, path) in COMPLETIONS {
        put(path, output(Command::new(binary).args(["completions", shell]))?.as_bytes())?;
    }
    run(Command::new(binary).arg("man").arg(prefix.join("share/man/man1")))?;
    let manual = prefix.join("share/doc/ambit");
    for name in DOCUMENTS {
        let copy = manual.join(name);
        copy.parent().map(fs::create_dir_all).transpose()?;
        run(Command::new("cp").arg("-R").arg(root().join(name)).arg(copy))?;
    }
    put("share/doc/ambit/THIRD-PARTY-LICENSES", notices()?.as_bytes())?;
    let dead = links::dead(&manual)?;
    ensure!(
        dead.is_empty(),
        "the packaged manual has dead links. Mend each, or add its file to DOCUMENTS in {}:\n{}",
        file!(),
        dead.join("\n")
    );
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(prefix))
}

/// The libraries in the binary, and the licence files that they come with. Each text is given once.
fn notices() -> Result<String> {
    let tree =
        ["tree", "--locked", "--package", "ambit", "--edges", "normal,no-proc-macro", "--prefix", "none"];
    let tree = output(cargo().args(tree))?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.split(" (").next()).collect();
    let (mut list, mut texts) = (String::new(), BTreeMap::<String, Vec<String>>::new());
    for package in metadata(&[])?["packages"].as_array().into_iter().flatten() {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if package["source"].is_null() || !linked.contains(&Some(name.as_str())) {
            continue;
        }
        list += &format!("{name}: {}\n", field("license"));
        let folder = Path::new(field("manifest_path")).with_file_name("");
        // The script engine's C source has its own licence, in a folder of the crate that builds it.
        let bundled = fs::read_dir(folder.join("quickjs")).into_iter().flatten();
        for entry in fs::read_dir(&folder)?.chain(bundled) {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"].iter().any(|start| file.starts_with(start))
                && entry.path().is_file()
            {
                let text = String::from_utf8_lossy(&fs::read(entry.path())?).trim().to_owned();
                texts.entry(text).or_default().push(name.clone());
            }
        }
    }
    let texts: String =
        texts.iter().map(|(text, names)| format!("\n\n=== {}\n\n{text}\n", names.join(", "))).collect();
    Ok(format!("ambit is built with these libraries.\n\n{list}{texts}"))
}

/// Moves what is at `prefix` into a package's tree at `tree`, and builds the package in `folder`.
fn deb(prefix: &Path, tree: &Path, folder: &Path) -> Result<PathBuf> {
    let architecture =
        output(Command::new("dpkg").arg("--print-architecture")).context("a .deb needs dpkg")?;
    let architecture = architecture.trim();
    let libc = newest_glibc(&fs::read(prefix.join("bin/ambit"))?);
    fs::create_dir_all(tree.join("DEBIAN"))?;
    fs::rename(prefix, tree.join("usr"))?;
    fs::create_dir_all(tree.join("etc/apparmor.d"))?;
    let files = [
        ("apparmor-profile", "etc/apparmor.d/ambit"),
        ("postinst", "DEBIAN/postinst"),
        ("postrm", "DEBIAN/postrm"),
    ];
    for (name, place) in files {
        fs::copy(root().join("deploy/debian").join(name), tree.join(place))?;
    }
    fs::write(tree.join("DEBIAN/conffiles"), "/etc/apparmor.d/ambit\n")?;
    // Debian's own places and forms.
    let script = "mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions
        gzip -9n usr/share/man/man1/*
        cat usr/share/doc/ambit/LICENSE-MIT usr/share/doc/ambit/LICENSE-APACHE > usr/share/doc/ambit/copyright
        find usr -type f -exec md5sum {} + > DEBIAN/md5sums
        chmod -R u=rwX,go=rX .
        du -sk usr | cut -f1";
    let size = output(Command::new("sh").current_dir(tree).args(["-ec", script]))?;
    let control = format!(
        "Package: ambit\nVersion: {VERSION}\nArchitecture: {architecture}\nSection: devel\nPriority: optional\n\
         Maintainer: {maintainer}\nInstalled-Size: {size}\n\
         Depends: libc6 (>= 2.{libc}), libgcc-s1\nRecommends: ca-certificates, git\n\
         Description: coding agent whose every tool call is confined by the kernel\n \
         Each call runs in a sandbox that holds only what a reviewed policy grants.\n",
        maintainer = std::env::var("DEBEMAIL").unwrap_or_else(|_| "ambit <ambit@example.com>".into()),
        size = size.trim(),
    );
    fs::write(tree.join("DEBIAN/control"), control)?;
    let deb = folder.join(format!("ambit_{VERSION}_{architecture}.deb"));
    output(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).arg(tree).arg(&deb))?;
    Ok(deb)
}

/// The highest N among the `GLIBC_2.N` that a program asks its C library for.
fn newest_glibc(program: &[u8]) -> u32 {
    let versions = program.split(|byte| *byte == 0).filter_map(|name| name.strip_prefix(b"GLIBC_2."));
    versions.filter_map(|rest| str::from_utf8(rest).ok()?.split('.').next()?.parse().ok()).max().unwrap_or(0)
}
