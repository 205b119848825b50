//! Any bytes as a policy file: they load and bind, or give an error that is safe to print.

use std::io;
use std::path::Path;

use ambit_policy::{Policy, SHELL_TOOL, Variables, printable};

pub fn check(bytes: &[u8]) {
    // A form feed starts another file. They are called 0, 1, 2 and so on, and may extend each other.
    let read = |path: &Path| {
        let index = path.file_name().and_then(|name| name.to_str()?.parse::<usize>().ok());
        let file = index.and_then(|index| bytes.split(|byte| *byte == 0x0c).nth(index));
        Ok((Path::new("/").join(path), file.ok_or(io::ErrorKind::NotFound)?.to_vec()))
    };
    let text = match Policy::load("0", &read) {
        Ok(policy) => {
            let mut variables = Variables::default();
            variables.paths.insert("WORKSPACE".into(), vec!["/w".into()]);
            if let Ok(bound) = policy.bind(&variables) {
                let _ = bound.decide(SHELL_TOOL, &["npm".into(), "ci".into()]);
            }
            ambit_audit::show(&policy, &variables)
        }
        Err(error) => error.to_string(),
    };
    assert!(text.split('\n').all(|line| printable(line) == line), "{text:?}");
}
