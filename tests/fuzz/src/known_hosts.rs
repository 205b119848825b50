//! Any text as a `known_hosts` file. The copy that a sandbox is given must hold the same keys, for its host alone.

use ambit_ssh::KnownHost;

const HOST: &str = "git.example.com";

pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for port in [22, 2222] {
        let known = KnownHost::find(&text, HOST, port);
        let copy = known.to_string();
        let again = KnownHost::find(&copy, HOST, port);
        assert_eq!((again.has_keys(), again.to_string()), (known.has_keys(), copy.clone()));
        assert!(!KnownHost::find(&copy, "other.example.com", port).has_keys());
    }
    if let Some(key) = ambit_ssh::public_key(&text) {
        assert_eq!(ambit_ssh::public_key(&key).as_ref(), Some(&key));
    }
}
