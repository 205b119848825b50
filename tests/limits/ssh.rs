//! What a login over SSH can run into.

use ambit_testkit::Server;

use super::{MIB, sparse};
use crate::world;

#[test]
fn no_host_is_known_from_a_list_that_cannot_be_read_whole() {
    let (mut world, host) = (world(), Server::replies(Vec::<ambit_testkit::Reply>::new()));
    let agent = world.outside.join("agent");
    let _listener = std::os::unix::net::UnixListener::bind(&agent).unwrap();
    world.set_env("SSH_AUTH_SOCK", agent);
    world.write("policy.toml", format!("extends = 'workspace'\nssh.login = 'git.localhost:{}'", host.port()));
    for (bytes, is_refused) in [(32 * MIB, false), (32 * MIB + 1, true)] {
        sparse(&world, "../home/.ssh/known_hosts", "#", bytes);
        let said = world.run(&["run", "--policy", "policy.toml", "--", "true"]).success().stderr;
        assert_eq!(said.contains("known_hosts is over the limit of 32 MiB"), is_refused, "{said}");
    }
}
