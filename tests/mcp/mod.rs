//! MCP servers, through the real binary and the real sandbox.

mod commands;
mod confinement;
mod remote;
mod stdio;

use ambit_testkit::World;

pub use self::remote::remote_server;
use crate::world;

/// A world whose workspace holds the test server.
fn with_server() -> World {
    let world = world();
    world.write("server.js", include_str!("server.js"));
    world
}

/// Makes `$BROWSER` a program that follows redirects, as a person who agrees to everything would.
pub fn give_browser(world: &mut World) -> &mut World {
    let browser = world.home.join("browser");
    world.write(&browser, "#!/bin/sh\nexec node -e 'fetch(process.argv[1])' \"$1\"\n");
    world.sh("chmod +x ~/browser").success();
    world.set_env("BROWSER", browser)
}

/// The config of one instance of the test server. It is required, so that a slow machine waits for it.
fn entry(name: &str, more: &str) -> String {
    let args = if more.contains("args =") { "" } else { "args = ['server.js']" };
    let required = if more.contains("required =") { "" } else { "required = true" };
    format!("[mcp_servers.{name}]\ncommand = 'node'\n{args}\n{required}\n{more}\n")
}
