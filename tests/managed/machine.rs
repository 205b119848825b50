//! A machine with an /etc/ambit of its own, which nothing outside the test sees.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use ambit_testkit::{Outcome, Server, World, is_root, skip};

use crate::{AMBIT, world};

/// Lays the folder `$0` over /etc.
pub const OVERLAY: &str = r#"mount -t overlay -o "lowerdir=$0:/etc" overlay /etc"#;

pub struct Machine {
    world: World,
    /// What is here appears in /etc.
    pub etc: PathBuf,
}

impl Deref for Machine {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Machine {
    /// `None` if this user can make no mount namespace.
    pub fn new() -> Option<Self> {
        let world = world();
        let machine = Self { etc: world.root.join("etc"), world };
        std::fs::create_dir_all(machine.etc.join("ambit")).unwrap();
        let probe = machine.run(&["--version"]);
        if probe.code != Some(0) {
            skip(&format!("managed settings need a mount namespace: {}", probe.stderr));
        }
        (probe.code == Some(0)).then_some(machine)
    }

    pub fn manage(&self, text: impl AsRef<[u8]>) -> &Self {
        self.write(self.etc.join("ambit/managed.toml"), text);
        self
    }

    /// Runs ambit on this machine.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        let mut command = self.command("unshare");
        command.args((!is_root()).then_some("--map-root-user"));
        command.args(["--mount", "sh", "-ec", &format!("{OVERLAY}; exec \"$@\"")]);
        Outcome::of(command.arg(&self.etc).arg(AMBIT).args(arguments))
    }
}

/// Managed settings that allow only this server, followed by `more`.
pub fn gateway(server: &Server, more: &str) -> String {
    format!("defaults.model = 'gpt-5.5'\nmodel_providers.gateway.base_url = '{}'\n{more}", server.url())
}
