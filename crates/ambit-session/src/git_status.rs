//! The repository's state for a thread's first message, read while the sandbox starts.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_policy::{Access, Grant};
use ambit_prompt::GitStatus;
use ambit_sandbox::Host;
use ambit_secrets::may_be_password;
use ambit_status::{Repository, Status};

/// The longest that reading may take.
const MAX_TIME: Duration = Duration::from_millis(100);
/// After this long the user may have changed something, so the repository is read again.
const MAX_AGE: Duration = Duration::from_secs(2);

pub(crate) struct StatusReader {
    repository: Option<Repository>,
    early: Option<(Instant, JoinHandle<Option<Status>>)>,
}

impl StatusReader {
    pub fn start(host: &Host) -> Self {
        let folder = |name| host.variables().path(name).map(Into::into);
        let repository = folder("GIT_DIR").zip(folder("GIT_COMMON_DIR")).map(|(git_dir, common_dir)| {
            let (work_tree, user_ignore) = (host.workspace().into(), host.git_ignore().into());
            Repository { work_tree, git_dir, common_dir, user_ignore }
        });
        let early = repository.clone().and_then(|repository| {
            std::thread::Builder::new()
                .spawn(move || repository.status(MAX_TIME))
                .or_log("start reading git's status")
        });
        Self { repository, early: early.map(|thread| (Instant::now(), thread)) }
    }

    /// The state, less what `visible` does not let the model read.
    pub fn read(&mut self, visible: &Grant) -> Option<GitStatus> {
        let repository = self.repository.as_ref()?;
        let Status { branch, changes, commits } = match self.early.take() {
            Some((started, thread)) if started.elapsed() < MAX_AGE => thread.join().ok()??,
            _ => repository.status(MAX_TIME)?,
        };
        let may_read = |path: std::path::PathBuf| visible.check(Access::Read(&path)).is_allowed();
        let own = ["HEAD", "index"].map(|name| repository.git_dir.join(name));
        let common = ["objects", "refs"].map(|name| repository.common_dir.join(name));
        own.into_iter().chain(common).all(may_read).then_some(())?;
        let changes = changes.map(|all| {
            let mut shown = all.into_iter().filter(|(_, path)| may_read(repository.work_tree.join(path)));
            let lines = shown.by_ref().take(GitStatus::MAX_CHANGES + 1);
            lines.map(|([staged, unstaged], path)| format!("{staged}{unstaged} {}", path.display())).collect()
        });
        // The past values of secret files are not known yet, and waiting for them would hold up the first request.
        let elide = |line: String| {
            line.split(' ')
                .map(|word| if may_be_password(word) { "…" } else { word })
                .collect::<Vec<_>>()
                .join(" ")
        };
        Some(GitStatus { branch, changes, commits: commits.into_iter().map(elide).collect() })
    }
}
