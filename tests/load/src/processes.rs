//! What a process and those beneath it hold, as /proc tells it.

use std::fs;
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};

/// A process that a server's script can look at, though the server has to start first.
#[derive(Clone, Default)]
pub struct Watched(Arc<OnceLock<u32>>);

impl Watched {
    pub fn spawn(&self, command: &mut Command) -> Child {
        let child = command.spawn().unwrap();
        self.0.set(child.id()).unwrap();
        child
    }

    /// The process, then all beneath it.
    pub fn tree(&self) -> Vec<u32> {
        let mut tree = vec![*self.0.wait()];
        let mut next = 0;
        while let Some(&pid) = tree.get(next) {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                tree.extend(children.split_whitespace().map(|child| child.parse::<u32>().unwrap()));
            }
            next += 1;
        }
        tree
    }

    /// Its own peak resident size, plus the proportional size of each process beneath it.
    pub fn peak_mb(&self) -> f64 {
        let tree = self.tree();
        let helpers: f64 = tree[1..].iter().map(|&pid| megabytes(pid, "smaps_rollup", "Pss:")).sum();
        megabytes(tree[0], "status", "VmHWM:") + helpers
    }
}

/// A figure in kB from one of a process's files; 0 if the process has just ended.
pub fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let figure = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    figure.map_or(0.0, |figure| figure.parse::<f64>().unwrap() / 1024.0)
}

/// How many entries one of a process's folders has, such as `fd` or `task`.
pub fn entries(pid: u32, folder: &str) -> usize {
    fs::read_dir(format!("/proc/{pid}/{folder}")).map_or(0, Iterator::count)
}

pub fn mounts(pid: u32) -> usize {
    fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap_or_default().lines().count()
}

/// Whether a process is still there, other than as a zombie.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}
