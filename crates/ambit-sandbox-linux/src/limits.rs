//! Limits on memory, processes and file size.
//!
//! Resource limits bind single processes, and the one on processes does not bind root. So the monitor also
//! measures the whole sandbox, and a cgroup makes the limits exact where one has been delegated.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_policy::{Limits, Sourced};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, SysconfVar, geteuid, sysconf};
use serde::{Deserialize, Serialize};

use crate::error::{Result, Step};
use crate::tree::Proc;
use crate::{Limit, Tier};

/// The kernel's limits on processes lie this far above the policy's. That leaves room for the sandbox's
/// own, and lets the monitor see the limit passed, where commands would otherwise spin on failing forks.
const HEADROOM: u64 = 32;

fn amount(limit: Option<&Sourced<u64>>) -> Option<u64> {
    limit.map(|limit| limit.value)
}

/// What every process in the sandbox inherits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rlimits {
    memory: Option<u64>,
    processes: Option<u64>,
    file_size: Option<u64>,
}

impl Rlimits {
    pub fn new(limits: &Limits, tier: Tier) -> Self {
        // Without a user namespace, the kernel counts all that the user runs.
        let others = || if tier == Tier::Landlock { threads_of_user() } else { 0 };
        Self {
            memory: amount(limits.memory.as_ref()),
            processes: amount(limits.processes.as_ref())
                .map(|count| count.saturating_add(HEADROOM + 2 * others())),
            file_size: amount(limits.file_size.as_ref()),
        }
    }

    pub fn apply(&self) -> Result<()> {
        for (resource, limit) in [
            // Core dumps are off, because the kernel or a crash handler outside the sandbox would write them
            // whatever the policy says.
            (Resource::RLIMIT_CORE, Some(0)),
            // RLIMIT_AS would break runtimes, which reserve far more address space than they use.
            (Resource::RLIMIT_DATA, self.memory),
            (Resource::RLIMIT_NPROC, self.processes),
            (Resource::RLIMIT_FSIZE, self.file_size),
        ] {
            let Some(limit) = limit else { continue };
            getrlimit(resource)
                .and_then(|(soft, hard)| setrlimit(resource, soft.min(limit), hard.min(limit)))
                .step(format_args!("set {resource:?}"))?;
        }
        Ok(())
    }
}

fn threads_of_user() -> u64 {
    let own =
        |pid: &Pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|meta| meta.uid() == geteuid().as_raw());
    Proc::HOST
        .pids()
        .into_iter()
        .filter(own)
        .filter_map(|pid| Proc::HOST.stat(pid))
        .map(|stat| stat.threads)
        .sum()
}

/// Measures all the commands of a sandbox together.
pub(crate) struct Watchdog {
    init: Pid,
    memory: Option<u64>,
    processes: Option<u64>,
    cgroup: Option<Cgroup>,
}

impl Watchdog {
    /// `None` if there is nothing to watch.
    pub fn start(limits: &Limits, init: Pid) -> Option<Self> {
        let (memory, processes) = (amount(limits.memory.as_ref()), amount(limits.processes.as_ref()));
        memory.or(processes)?;
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroup = own.lines().find_map(|line| line.strip_prefix("0::/")).and_then(|own| {
            Cgroup::create(Path::new("/sys/fs/cgroup"), Path::new(own), init, memory, processes)
        });
        Some(Self { init, memory, processes, cgroup })
    }

    pub fn exceeded(&mut self) -> Option<Limit> {
        let mut commands = Proc::HOST.descendants(self.init);
        commands.retain(|(_, stat)| stat.parent != self.init);
        if self
            .processes
            .is_some_and(|limit| commands.iter().map(|(_, stat)| stat.threads).sum::<u64>() > limit)
        {
            return Some(Limit::Processes);
        }
        let limit = self.memory?;
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, i64::unsigned_abs);
        // Resident sizes are cheap to read, but count shared pages many times. So the exact proportional sizes,
        // which are slow to read, are used only when the cheap sum is over the limit.
        let resident = commands.iter().map(|(_, stat)| stat.resident_pages * page);
        let shares = commands.iter().map(|(pid, stat)| {
            let kib = Proc::HOST.field(*pid, "smaps_rollup", "Pss:").and_then(|kib| kib.parse::<u64>().ok());
            kib.map_or(stat.resident_pages * page, |kib| kib * 1024)
        });
        let killed = self.cgroup.as_mut().is_some_and(Cgroup::ran_out_of_memory);
        (killed || (resident.sum::<u64>() > limit && shares.sum::<u64>() > limit)).then_some(Limit::Memory)
    }
}

/// A version 2 cgroup for one sandbox.
struct Cgroup {
    folder: PathBuf,
    kills_seen: u64,
}

impl Cgroup {
    /// A cgroup with processes cannot give controllers to children, so this tries beside `own` as well.
    fn create(
        root: &Path,
        own: &Path,
        init: Pid,
        memory: Option<u64>,
        processes: Option<u64>,
    ) -> Option<Self> {
        let wanted = [("memory", memory), ("pids", processes.map(|count| count.saturating_add(HEADROOM)))];
        let parent = own.ancestors().take(2).map(|parent| root.join(parent)).find(|parent| {
            let offered = fs::read_to_string(parent.join("cgroup.subtree_control")).unwrap_or_default();
            wanted.iter().all(|(name, _)| offered.split_whitespace().any(|word| word == *name))
        })?;
        let folder = parent.join(format!("ambit-{init}"));
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o755).create(&folder).ok()?;
        let cgroup = Self { folder, kills_seen: 0 };
        for (name, limit) in wanted {
            // The new cgroup inherits the limits of `own`, or moving into it would lift them.
            let file = format!("{name}.max");
            let inherited =
                fs::read_to_string(root.join(own).join(&file)).ok().and_then(|text| text.trim().parse().ok());
            if let Some(limit) = limit.into_iter().chain(inherited).min() {
                fs::write(cgroup.folder.join(file), limit.to_string()).ok()?;
            }
        }
        if memory.is_some() {
            // A kernel without swap accounting has no such file.
            fs::write(cgroup.folder.join("memory.swap.max"), "0").or_log("turn swap off");
        }
        fs::write(cgroup.folder.join("cgroup.procs"), init.to_string()).ok()?;
        Some(cgroup)
    }

    fn ran_out_of_memory(&mut self) -> bool {
        let events = fs::read_to_string(self.folder.join("memory.events")).unwrap_or_default();
        let kills = events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0);
        std::mem::replace(&mut self.kills_seen, kills) < kills
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.folder).or_log("remove the cgroup");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A folder stands in for the cgroup file system: this checks what is written, not what the kernel does.
    #[test]
    fn a_cgroup_goes_beside_our_own_and_keeps_its_limits() {
        let root = tempfile::tempdir().unwrap();
        let (root, own, init) = (root.path(), Path::new("apps/terminal"), Pid::from_raw(42));
        fs::create_dir_all(root.join(own)).unwrap();
        assert!(Cgroup::create(root, own, init, Some(4096), Some(500)).is_none());

        fs::write(root.join("apps/cgroup.subtree_control"), "cpu memory pids\n").unwrap();
        fs::write(root.join(own).join("pids.max"), "100\n").unwrap();
        fs::write(root.join(own).join("memory.max"), "max\n").unwrap();
        let mut cgroup = Cgroup::create(root, own, init, Some(4096), Some(500)).unwrap();
        let read = |file| fs::read_to_string(root.join("apps/ambit-42").join(file)).unwrap();
        assert_eq!([read("memory.max"), read("pids.max"), read("cgroup.procs")], ["4096", "100", "42"]);

        fs::write(cgroup.folder.join("memory.events"), "oom 1\noom_kill 1\n").unwrap();
        assert_eq!([cgroup.ran_out_of_memory(), cgroup.ran_out_of_memory()], [true, false]);
    }
}
