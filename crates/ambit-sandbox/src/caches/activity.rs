//! Logs when the run's commands can write each folder, so that later the user's manifests can be told from theirs.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use ambit_host::activity::{BEGIN, END, RESET, busy_periods};
use ambit_log::OrLog;
use ambit_sandbox_common::sys::{CLOCK_LAG, private_folder};

use crate::host::Host;

/// A longer log is shortened by the next run that finds no other alive.
const MAX_LOG_BYTES: u64 = 256 << 10;
/// How many idle times it keeps then. The longest stay, since those are when the user works.
const KEPT_GAPS: usize = 1000;

#[derive(Default)]
pub(crate) struct Activity {
    /// By folder. A shared lock on each shows that this run is alive.
    logs: HashMap<PathBuf, File>,
    busy: BTreeSet<PathBuf>,
}

fn line(sign: char, time: SystemTime) -> String {
    format!("{sign}{}\n", time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos())
}

impl Activity {
    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// Call this before a command starts that may write these `folders`.
    pub fn begin(&mut self, host: &Host, folders: impl IntoIterator<Item = PathBuf>) {
        for folder in folders {
            if !self.logs.contains_key(&folder) {
                let log = open(&host.activity_log(&folder)).or_log("open the log of activity");
                self.logs.extend(log.map(|log| (folder.clone(), log)));
            }
            if self.busy.insert(folder.clone()) {
                self.append(&folder, &line(BEGIN, SystemTime::now() - CLOCK_LAG));
            }
        }
    }

    /// Call this once no command is alive.
    pub fn end(&mut self) {
        for folder in std::mem::take(&mut self.busy) {
            self.append(&folder, &line(END, SystemTime::now()));
        }
    }

    fn append(&self, folder: &Path, line: &str) {
        self.logs
            .get(folder)
            .map(|mut log| log.write_all(line.as_bytes()).or_log("add to the log of activity"));
    }
}

fn open(path: &Path) -> io::Result<File> {
    private_folder(path.parent().unwrap_or(path))?;
    let mut log = File::options().append(true).create(true).mode(0o600).open(path)?;
    if log.try_lock().is_ok() {
        log.write_all(line(RESET, SystemTime::now()).as_bytes())?;
        if log.metadata()?.len() > MAX_LOG_BYTES {
            // The file keeps its inode, because other runs may be waiting for its lock.
            let (text, file) =
                (shortened(&fs::read_to_string(path)?), File::options().write(true).open(path)?);
            file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))?;
        }
    }
    log.lock_shared().map(|()| log)
}

/// A log that covers the same periods, and the short gaps between them.
fn shortened(log: &str) -> String {
    let periods = busy_periods(log);
    let (Some(first), Some(last)) = (periods.first(), periods.last()) else { return String::new() };
    let mut gaps: Vec<_> = periods.windows(2).map(|pair| (*pair[0].end(), *pair[1].start())).collect();
    gaps.sort_by_key(|(from, to)| std::cmp::Reverse(to.saturating_sub(*from)));
    gaps.truncate(KEPT_GAPS);
    gaps.sort_unstable();
    let between: String = gaps.iter().map(|(from, to)| format!("{END}{from}\n{BEGIN}{to}\n")).collect();
    format!("{BEGIN}{}\n{between}{END}{}\n", first.start(), last.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_log_loses_no_period_and_keeps_the_long_gaps() {
        let start = |number: u128| number * 10 + if number < 2000 { 0 } else { 1000 };
        let log: String =
            (0..4000).map(|number| format!("+{}\n-{}\n", start(number), start(number) + 5)).collect();
        let periods = busy_periods(&shortened(&log));
        let is_busy = |time| periods.iter().any(|period| period.contains(&time));
        assert!((0..4000).all(|number| is_busy(start(number)) && is_busy(start(number) + 5)));
        assert!(!is_busy(20_500) && periods.len() == KEPT_GAPS + 1);
    }
}
