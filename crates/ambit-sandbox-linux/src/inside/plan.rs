//! What the monitor works out for init.

use std::path::{Path, PathBuf};

use ambit_policy::{Access, Grant, List};
use serde::{Deserialize, Serialize};

use crate::limits::Rlimits;
use crate::scanner::Mark;
use crate::{Services, Spec, Tier};

/// The descriptor as which git gets a draft. The filter can then pick out the calls by which git finishes one, and
/// leave the same calls on any other file alone.
pub(crate) const DRAFT_FD: i32 = 1000;
pub(crate) const DRAFT_CALLS: [libc::c_long; 3] = [libc::SYS_close, libc::SYS_fstat, libc::SYS_newfstatat];

/// A system call, and tests that its arguments must all pass.
pub(crate) type Rule = (libc::c_long, Vec<Test>);

/// A test on the low 32 bits of the argument with some index.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The bits of the mask have this value.
    Masked(u8, u32, u32),
}

impl Test {
    pub const fn has(argument: u8, flag: libc::c_int) -> Self {
        Self::Masked(argument, flag as u32, flag as u32)
    }

    pub const fn lacks(argument: u8, flag: libc::c_int) -> Self {
        Self::Masked(argument, flag as u32, 0)
    }
}

/// What the supervisor does about the files that commands open for reading, beyond what enforcement needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Opens {
    Unseen,
    /// It records each, and on the namespaces tier leaves it to the kernel, which is faster.
    Watched,
    /// It opens each itself, so that no race can hide one.
    CarriedOut,
}

/// All that init needs to know to confine itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub tier: Tier,
    pub abi: u8,
    pub marks: Vec<Mark>,
    pub private: Vec<PrivateDir>,
    /// Whether commands may make entries of their own in the host's `/tmp`, since they cannot have a private one.
    pub shares_tmp: bool,
    /// Whether any Unix socket of the host is granted. The supervisor must then connect to it, because a Landlock
    /// rule is tied to an inode and a restarted server makes a new one.
    pub host_sockets: bool,
    pub listen_ports: Vec<u16>,
    pub services: Services,
    pub opens: Opens,
    pub has_private_paths: bool,
    /// The calls that go to the supervisor. They depend on the fields above, so the monitor fills this in last. Init
    /// empties it if it can have no supervisor.
    pub supervised: Vec<Rule>,
    pub rlimits: Rlimits,
}

/// A shared folder of the host, for which the sandbox has its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PrivateDir {
    pub at: PathBuf,
    pub source: PathBuf,
    /// The paths that the policy grants beneath the host's directory. They stay visible inside the private one.
    pub carried: Vec<PathBuf>,
}

impl PrivateDir {
    fn new(
        grant: &Grant,
        marks: &[Mark],
        at: &str,
        source: &Path,
        wanted_if_writable: &Path,
    ) -> Option<Self> {
        let entries =
            [&grant.fs.read, &grant.fs.write, &grant.net.sockets].into_iter().flat_map(List::entries);
        let granted = marks.iter().filter(|mark| mark.change.is_grant()).map(|mark| mark.path.clone());
        let roots =
            entries.map(|entry| entry.value.split().0).chain(granted.filter(|path| path.to_str().is_some()));
        let mut carried: Vec<PathBuf> = roots.filter(|root| root.starts_with(at)).collect();
        // A grant of `/dev/shm`, as in `$DEVICES`, means the run's own. A grant of `/tmp` means the host's.
        carried.retain(|root| root != wanted_if_writable || at == "/tmp");
        carried.retain(|root| root.canonicalize().is_ok_and(|real| real == *root));
        // What lies beneath a private folder inherits its Landlock rule, so only mounts guard it there.
        carried.retain(|root| {
            [Access::Read(root), Access::Socket(root)].iter().any(|a| grant.check(*a).is_allowed())
        });
        carried.sort();
        carried.dedup_by(|inner, outer| inner.starts_with(outer));
        let wanted = grant.check(Access::Write(wanted_if_writable)).is_allowed() && Path::new(at).is_dir();
        (wanted && carried != [Path::new(at)]).then(|| Self { at: at.into(), source: source.into(), carried })
    }

    /// The host's name for what commands know as `path`, if that is one of the sandbox's own files.
    pub fn redirect(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(&self.at).ok()?;
        (!self.carried.iter().any(|root| path.starts_with(root)))
            .then(|| self.source.iter().chain(rest).collect())
    }
}

impl Plan {
    pub fn new(tier: Tier, spec: &Spec, marks: Vec<Mark>) -> Self {
        let grant = &spec.grant;
        let shm = PrivateDir::new(grant, &marks, "/dev/shm", &spec.shm, Path::new("/dev/shm"));
        // The supervisor can redirect `open`, but not `chdir` or `exec`. That is enough for `/dev/shm`, but not for
        // `/tmp`.
        let mut tmp = PrivateDir::new(grant, &marks, "/tmp", &spec.tmp, &spec.tmp);
        let shares_tmp = tmp.take_if(|_| tier == Tier::Landlock).is_some();
        let has_private_paths = grant.layers().any(|layer| !layer.private.paths.is_empty());
        let opens = if has_private_paths
            || spec.records && grant.layers().any(|layer| !layer.record.reads.is_empty())
        {
            Opens::CarriedOut
        } else if spec.records && !grant.record.granted.is_empty() {
            Opens::Watched
        } else {
            Opens::Unseen
        };
        Self {
            tier,
            abi: spec.abi,
            marks,
            private: shm.into_iter().chain(tmp).collect(),
            shares_tmp,
            host_sockets: grant.net.sockets.entries().next().is_some(),
            listen_ports: spec.listen_ports.clone(),
            supervised: Vec::new(),
            services: spec.services.clone(),
            opens,
            has_private_paths,
            rlimits: Rlimits::new(&grant.limits, tier),
        }
    }

    /// Whether the supervisor makes every connection, because Landlock cannot tell which are allowed.
    pub fn supervises_connections(&self) -> bool {
        self.tier == Tier::Landlock || self.abi < 9 || self.grants_host_sockets()
    }

    pub fn grants_host_sockets(&self) -> bool {
        self.host_sockets || self.services.agent.is_some()
    }

    /// Whether the supervisor sends commands' datagrams, which is safe only if Landlock keeps them from doing so.
    pub fn supervises_datagrams(&self) -> bool {
        self.tier == Tier::Landlock && self.abi >= 10
    }

    pub fn has_supervisor(&self) -> bool {
        !self.supervised.is_empty()
    }
}
