//! The log of the times at which commands could write a folder. A file that changed at any other time is the user's work.
//!
//! All runs append to one log for each writable folder. A line is a sign and a time, in nanoseconds since 1970.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ambit_sandbox_common::sys::folder_id;

use crate::host::Host;

/// The sign of a line by which a run says that its commands are about to start.
pub const BEGIN: char = '+';
/// The same for when none of them is left.
pub const END: char = '-';
/// The same for when no run at all is alive, which ends the periods of runs that were killed.
pub const RESET: char = '=';

impl Host {
    /// The log for `folder`.
    pub fn activity_log(&self, folder: &Path) -> PathBuf {
        self.state.join("activity").join(name_for_folder(folder))
    }
}

/// A name for a file of ambit's about `folder`. It outlasts a rename, where the folder has an id.
pub(crate) fn name_for_folder(folder: &Path) -> String {
    folder_id(folder).map_or_else(|| ambit_git::path_id(folder), |(inode, made)| format!("{inode}-{made}"))
}

/// The periods in the text of a log, earliest first. One that has not ended lasts for ever.
pub fn busy_periods(log: &str) -> Vec<RangeInclusive<u128>> {
    let (mut periods, mut runs, mut start) = (Vec::new(), 0_usize, u128::MAX);
    for line in log.lines() {
        let mut characters = line.chars();
        let (Some(sign), Ok(time)) = (characters.next(), characters.as_str().parse()) else { continue };
        (runs, start) = match sign {
            BEGIN => (runs + 1, start.min(time)),
            END if runs > 1 => (runs - 1, start),
            END | RESET if runs > 0 => {
                periods.push(start..=time);
                (0, u128::MAX)
            }
            _ => continue,
        };
    }
    periods.extend((runs > 0).then_some(start..=u128::MAX));
    periods
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_runs_make_one_period_and_a_killed_one_lasts_until_the_reset() {
        let log = "=0\n+2\n+1\n-3\n-4\n-5\n+6\n+7\n-8\nnonsense\n=9\n+10\n";
        assert_eq!(busy_periods(log), [1..=4, 6..=9, 10..=u128::MAX]);
    }
}
