//! HTTP rules, secrets and other agents, through the real binary and the real kernel.

mod agents;
mod clients;
mod fetch;
mod mirror;
mod requests;
mod review;
mod secrets;

use std::path::PathBuf;
use std::process::Command;

use ambit_testkit::{Outcome, World};

use self::mirror::Mirror;

/// What the mirror demands. It is in `MIRROR_TOKEN`.
const TOKEN: &str = "mirror/token+5d1c77e0";

struct Scene {
    world: World,
    mirror: Mirror,
}

impl Scene {
    /// A TLS mirror that clients reach through the proxy, and a policy of `workspace` and these lines.
    fn new(lines: &str) -> Self {
        // A Mac has only one loopback address.
        Self::at(if cfg!(target_os = "macos") { "127.0.0.1" } else { "127.0.0.2" }, true, lines)
    }

    fn at(address: &str, tls: bool, lines: &str) -> Self {
        let mut world = world();
        let mirror = Mirror::start(address, tls, world.outside.clone());
        let roots = world.root.join("company.pem");
        world.write(&roots, &mirror.root);
        world.set_env("SSL_CERT_FILE", roots).set_env("MIRROR_TOKEN", TOKEN);
        let scene = Self { world, mirror };
        scene.policy(lines);
        scene
    }

    fn policy(&self, lines: &str) -> &Self {
        self.world.write("../policy.toml", format!("extends = 'workspace'\n{}\n", self.fill(lines)));
        self
    }

    /// `<url>` is the mirror, `<host>` its host and port, and `<root>` the folder that holds the world.
    fn fill(&self, text: &str) -> String {
        let text = text.replace("<url>", &self.mirror.url).replace("<host>", &self.mirror.host);
        text.replace("<root>", self.world.root.to_str().unwrap())
    }

    fn command(&self, script: &str) -> Command {
        self.world.ambit(&["run", "--policy", "../policy.toml", "--", "bash", "-c", &self.fill(script)])
    }

    /// All that a script prints in the sandbox, which never holds the token.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        printed(Outcome::of(&mut self.command(script)))
    }
}

#[track_caller]
fn printed(outcome: Outcome) -> String {
    let text = outcome.stdout + &outcome.stderr;
    assert!(!text.contains(TOKEN), "the token leaked:\n{text}");
    text
}

/// With the real user's version managers, which look under the home folder unless told where they are.
fn world() -> World {
    let mut world = crate::world();
    for (variable, usual) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        let root =
            std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)));
        if let Some(root) = root.filter(|root| root.is_dir()) {
            world.set_env(variable, root);
        }
    }
    world
}
