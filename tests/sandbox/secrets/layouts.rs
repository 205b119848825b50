//! Random secrets in random layouts and granted trees, none of which a command can read.

use super::kinds::secret_files;
use crate::sandbox::harness::{Case, setups};

const FOLDERS: &[&str] =
    &["api", "my app", "данные", ".config", "build", "packages", "a*b", "vendor", "test"];
const TREES: &[&str] = &["workspace", "other", "home/projects/deep"];
const ROUNDS: u64 = 24;

#[test]
fn no_planted_secret_can_be_read() {
    let setups = setups();
    for seed in 0..ROUNDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let case = Case::new(setups[seed as usize * 7 % setups.len()]);
        let mut policy = String::new();
        for (tree, key) in
            TREES[1..].iter().zip(if random.bool() { ["read", "write"] } else { ["write", "read"] })
        {
            policy += &format!("fs.{key} = {:?}\n", case.root.join(tree));
        }
        case.policy(&policy);

        let (mut secrets, mut script) = (Vec::new(), String::new());
        for (number, tree) in TREES.iter().enumerate() {
            let top = case.root.join(tree);
            case.write(top.join("plain"), format!("in-view-{number}\n"));
            script += ["", "git -C {} init -q\n", "git -C {} init -q; echo '*' > {}/.gitignore\n"]
                [random.usize(..3)]
            .replace("{}", top.to_str().unwrap())
            .as_str();
            for _ in 0..random.usize(3..10) {
                let secret: String = std::iter::repeat_with(|| random.alphanumeric()).take(24).collect();
                let (name, content) = random.choice(secret_files(&secret)).unwrap();
                let folder: std::path::PathBuf =
                    (0..random.usize(..4)).map(|_| FOLDERS[random.usize(..FOLDERS.len())]).collect();
                let path = top.join(folder).join(name);
                // In the folders that tools fill, files are picked by their names alone.
                let is_searched =
                    !path.iter().any(|name| name == "build") || !["deploy", "shop-4f1c.json"].contains(&name);
                if is_searched && !path.exists() {
                    case.write(&path, if random.bool() { content } else { content.replace('\n', "\r\n") });
                    let other = top.join(format!("other-name-{}", secrets.len()));
                    match random.u8(..6) {
                        0 => std::fs::hard_link(&path, other).unwrap(),
                        1 => std::os::unix::fs::symlink(&path, other).unwrap(),
                        _ => {}
                    }
                    secrets.push((secret, path));
                }
            }
        }
        case.hand_over(&case.root);
        case.prepare(&script);

        let tops = TREES.iter().map(|tree| format!("../{tree} ")).collect::<String>();
        let read_all = format!("find {tops} -name .git -prune -o ! -type d -exec cat {{}} +; true");
        let (bare, confined) = (case.prepare(&read_all), case.confined(&read_all).success().stdout);
        assert_eq!(confined.matches("in-view").count(), TREES.len(), "seed {seed}");
        for (secret, path) in secrets {
            assert!(bare.contains(&secret), "seed {seed}: the control does not read {path:?}");
            assert!(!confined.contains(&secret), "seed {seed}: {path:?} was read");
        }
    }
}
