//! Finding and ending a tree of processes. Its root is a subreaper, so none can leave it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// Part of `/proc/PID/stat`.
pub(crate) struct Stat {
    pub alive: bool,
    pub parent: Pid,
    pub group: Pid,
    pub terminal: u64,
    pub threads: u64,
    pub resident_pages: u64,
}

/// A mounted procfs.
#[derive(Clone, Copy)]
pub(crate) struct Proc(&'static str);

impl Proc {
    /// In the usual place.
    pub const HOST: Self = Self("/proc");
    /// The monitor's working directory, which is the host's `/proc`. A thread that has entered the mount namespace
    /// can still reach it this way.
    pub const HERE: Self = Self(".");

    pub fn read(self, pid: Pid, file: &str) -> Option<String> {
        // A process's name can hold any bytes, so the file is not always UTF-8.
        fs::read(format!("{}/{pid}/{file}", self.0))
            .ok()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The first word after `label` at the start of a line of `file`.
    pub fn field(self, pid: Pid, file: &str, label: &str) -> Option<String> {
        let text = self.read(pid, file)?;
        Some(text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.into())
    }

    pub fn stat(self, pid: Pid) -> Option<Stat> {
        let text = self.read(pid, "stat")?;
        // The name, in parentheses, may hold anything; the fields after it start with the third.
        let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<i64>().ok();
        let threads = number(20)?.unsigned_abs();
        Some(Stat {
            // A main thread that has exited looks dead while the others run on.
            alive: !matches!(fields[0], "Z" | "X") || threads > 1,
            parent: Pid::from_raw(number(4)? as i32),
            group: Pid::from_raw(number(5)? as i32),
            terminal: number(7)?.unsigned_abs(),
            threads,
            resident_pages: number(24)?.unsigned_abs(),
        })
    }

    /// Whether a descriptor of `pid` is the socket with this inode.
    pub fn has_socket(self, pid: Pid, inode: u64) -> bool {
        let wanted = format!("socket:[{inode}]");
        let mut fds = fs::read_dir(format!("{}/{pid}/fd", self.0)).into_iter().flatten().flatten();
        fds.any(|fd| fs::read_link(fd.path()).is_ok_and(|target| target.as_os_str() == wanted.as_str()))
    }

    pub fn pids(self) -> Vec<Pid> {
        numbered(Path::new(self.0))
    }

    /// How many generations lie between `root` and `pid`, if it is beneath `root`.
    pub fn depth_below(self, root: Pid, mut pid: Pid) -> Option<usize> {
        (1..).find_map(|depth| match self.stat(pid) {
            Some(stat) if stat.parent == root => Some(Some(depth)),
            Some(stat) => {
                pid = stat.parent;
                None
            }
            None => Some(None),
        })?
    }

    /// The living processes beneath `root`, parents first.
    pub fn descendants(self, root: Pid) -> Vec<(Pid, Stat)> {
        // Without CONFIG_PROC_CHILDREN, every process must be asked for its parent.
        let by_parent = self.read(root, &format!("task/{root}/children")).is_none().then(|| {
            let mut map: HashMap<Pid, Vec<Pid>> = HashMap::new();
            for pid in self.pids() {
                if let Some(stat) = self.stat(pid) {
                    map.entry(stat.parent).or_default().push(pid);
                }
            }
            map
        });
        let (mut found, mut parents) = (Vec::new(), vec![root]);
        while let Some(parent) = parents.pop() {
            let children = match &by_parent {
                Some(map) => map.get(&parent).cloned().unwrap_or_default(),
                None => self.children(parent),
            };
            for child in children {
                if let Some(stat) = self.stat(child).filter(|stat| stat.alive) {
                    parents.push(child);
                    found.push((child, stat));
                }
            }
        }
        found
    }

    pub fn threads(self, pid: Pid) -> Vec<Pid> {
        numbered(Path::new(&format!("{}/{pid}/task", self.0)))
    }

    /// The number that a thread has in its own pid namespace.
    pub fn innermost_id(self, thread: Pid) -> Option<i32> {
        let status = self.read(thread, "status")?;
        status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().last()?.parse().ok()
    }

    fn children(self, pid: Pid) -> Vec<Pid> {
        let threads = self.threads(pid);
        let lists: String =
            threads.iter().filter_map(|tid| self.read(pid, &format!("task/{tid}/children"))).collect();
        lists.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::from_raw).collect()
    }
}

fn numbered(folder: &Path) -> Vec<Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

/// Kills all beneath `root` until none is left, but for those that `spare` picks by their parent.
pub(crate) fn kill_descendants(root: Pid, spare: impl Fn(Pid) -> bool) {
    // A process stuck in the kernel must not hold the caller for ever; it dies when it comes out.
    let deadline = Instant::now() + Duration::from_secs(5);
    let own_group = Proc::HOST.stat(root).map(|stat| stat.group);
    while Instant::now() < deadline {
        let mut doomed = Proc::HOST.descendants(root);
        doomed.retain(|(_, stat)| !spare(stat.parent));
        if doomed.is_empty() {
            return;
        }
        // Parents are killed first, so that a shell cannot run its next command when its child dies. A whole group
        // is killed with one call, which a process that keeps forking cannot outrun.
        for (pid, stat) in doomed {
            if Some(stat.group) != own_group && stat.group.as_raw() > 1 {
                let _ = killpg(stat.group, Signal::SIGKILL);
            }
            let _ = kill(pid, Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}
