use std::path::Path;
use std::process::Command;

use super::*;

fn sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.current_dir(folder).env("HOME", folder.join("..")).env_remove("XDG_CONFIG_HOME");
    let output = shell.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A repository with enough alike commits for a pack to hold deltas.
fn repository(hash: &str) -> (tempfile::TempDir, Repository) {
    let home = tempfile::tempdir().unwrap();
    let work_tree = home.path().canonicalize().unwrap().join("work");
    std::fs::create_dir(&work_tree).unwrap();
    let script = format!(
        "git config --global user.name A; git config --global user.email a@example.com
         git config --global core.excludesFile ~/ignore; echo '*.own' > ~/ignore
         git init -qb main --object-format={hash}; mkdir -p src/deep; printf '/built/\\n*.log\\n' > .gitignore
         for n in 1 2 3 4 5 6 7 8; do echo $n > src/$n; done; ln -s src link
         for n in 1 2 3 4 5 6 7; do echo $n > src/deep/n; git add -A; git commit -qm \"Step $n\" -m \"$(seq 99)\"; done"
    );
    sh(&work_tree, &script);
    let (git_dir, user_ignore) = (work_tree.join(".git"), work_tree.with_file_name("ignore"));
    (home, Repository { work_tree, common_dir: git_dir.clone(), git_dir, user_ignore })
}

fn status(repository: &Repository) -> Option<Status> {
    repository.status(Duration::from_secs(60))
}

#[test]
fn it_agrees_with_git() {
    for hash in ["sha1", "sha256"] {
        let (_home, repository) = repository(hash);
        for change in [
            "true",
            "git gc -q --aggressive",
            "echo 9 > src/1; echo longer > src/2; rm src/3; touch src/4; ln -sfn other link",
            "mkdir -p built new/a empty/b logs venv; touch built/a new/a/é logs/a.log a.own 'src/a b' venv/x",
            "echo '*' > venv/.gitignore; echo '!keep.log' > src/.gitignore; touch src/keep.log src/drop.log",
            "git add src/2 new; git rm -q --cached src/5; echo again > src/2; git add -N src/keep.log",
            "git -c repack.useDeltaBaseOffset=false repack -qadf; git update-index --index-version 4",
            "git add -A; git commit -qm All; git switch -qc topic/x HEAD~; echo other > src/2; git commit -qam Other",
            "git merge -q main || true",
            "git merge --abort; git switch -q --detach",
            "git switch -q --orphan fresh; touch a; git add a",
        ] {
            let git = |script| sh(&repository.work_tree, script);
            git(change);
            let Status { branch, changes, commits } = status(&repository).unwrap();
            let line = |([staged, unstaged], path): ([char; 2], PathBuf)| {
                format!("{staged}{unstaged} {}\0", path.display())
            };
            let changes: String = changes.unwrap().into_iter().map(line).collect();
            assert_eq!(changes, git("git status -z --no-renames"), "{change}");
            assert_eq!(branch.unwrap_or_default(), git("git branch --show-current").trim());
            assert_eq!(
                commits.join("\n"),
                git("git log -5 --first-parent --abbrev=7 --format='%h %s' || true").trim()
            );
        }
    }
}

#[test]
fn what_would_take_long_or_lies_behind_a_link_is_left_out() {
    let (_home, repository) = repository("sha1");
    assert_eq!(repository.status(Duration::ZERO).unwrap().changes, None);
    let many =
        "id=$(git rev-parse :src/1); seq 9000 | sed \"s/^/100644 $id\t/\" | git update-index --index-info";
    for (change, commits) in [
        ("git update-index --split-index", 5),
        (&format!("git update-index --no-split-index; {many}"), 5),
        ("mv .git/objects ../objects; ln -s ../../objects .git/objects", 0),
    ] {
        sh(&repository.work_tree, change);
        let found = status(&repository).unwrap();
        assert_eq!((found.changes, found.commits.len()), (None, commits), "{change}");
    }
}

#[test]
fn no_damage_causes_a_panic() {
    let (_home, repository) = repository("sha1");
    let names =
        sh(&repository.work_tree, "git gc -q; git rm -q src/1; ls .git/index .git/objects/pack/*.[ip]*");
    for file in names.lines().map(|name| repository.work_tree.join(name)) {
        let whole = std::fs::read(&file).unwrap();
        std::fs::remove_file(&file).unwrap();
        for at in (0..whole.len()).step_by(7) {
            std::fs::write(&file, [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat()).unwrap();
            assert_eq!(status(&repository).unwrap().branch.unwrap(), "main");
        }
        std::fs::write(&file, whole).unwrap();
    }
}
