//! The write-ahead log of a patch, from which a later process can take the patch back if it is cut short.
//!
//! It is a file in `$AMBIT_HOME/patches` with two lines: a [`Header`], and the steps as the helper sent them. Its
//! writer keeps it locked, and removes it once the patch is over. So one that is not locked belongs to a killed run.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_sandbox::Host;
use serde::{Deserialize, Serialize};

use crate::helper::Bytes;

const FOLDER: &str = "patches";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    workspace: Bytes,
    /// Where the steps' relative paths start.
    cwd: Bytes,
}

pub(crate) struct PatchLog {
    pub path: PathBuf,
    pub cwd: PathBuf,
    file: File,
}

impl PatchLog {
    pub fn create(host: &Host, cwd: &Path) -> io::Result<Self> {
        let folder = host.state().join(FOLDER);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        loop {
            let path = folder.join(format!("{:016x}", RandomState::new().hash_one(std::process::id())));
            let file = File::options().read(true).append(true).create_new(true).mode(0o600).open(&path)?;
            file.lock()?;
            // Until it was locked, another run could take it for a leftover and remove it.
            if file.metadata()?.nlink() > 0 {
                let [workspace, start] = [host.workspace(), cwd].map(|path| path.to_owned().into());
                let header = serde_json::to_string(&Header { version: VERSION, workspace, cwd: start })?;
                let log = Self { path, cwd: cwd.into(), file };
                return log.append((header + "\n").as_bytes()).inspect_err(|_| log.remove()).map(|()| log);
            }
        }
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes)
    }

    /// The steps, if they were logged whole. If not, the patch never began.
    pub fn steps(&self) -> io::Result<Option<String>> {
        let (mut reader, mut steps) = (BufReader::new(&self.file), String::new());
        reader.rewind()?;
        reader.skip_until(b'\n')?;
        reader.read_line(&mut steps)?;
        Ok(Some(steps).filter(|steps| steps.ends_with("]\n")))
    }

    pub fn remove(&self) {
        fs::remove_file(&self.path).or_log("remove a patch's log");
    }

    /// The logs that killed runs have left of patches in this workspace, each locked for the caller.
    pub fn leftovers(host: &Host) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(host.state().join(FOLDER)).into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            let (path, mut line) = (entry.path(), String::new());
            let file = File::options().read(true).append(true).open(&path).ok()?;
            file.try_lock().ok().filter(|()| file.metadata().is_ok_and(|file| file.nlink() > 0))?;
            BufReader::new(&file).read_line(&mut line).or_log("read a patch's log")?;
            let header =
                serde_json::from_str::<Header>(&line).ok().filter(|header| header.version == VERSION);
            if !line.ends_with('\n') || header.as_ref().is_some_and(|header| !header.cwd.as_path().exists()) {
                fs::remove_file(&path).or_log("remove a patch's log");
                return None;
            }
            let header = header.filter(|header| header.workspace.as_path() == host.workspace())?;
            Some(Self { path, cwd: header.cwd.as_path().into(), file })
        })
    }
}
