//! Serves the screen's requests that need no session: file names, earlier messages and the user's editor.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use ambit_agent::decode_text;
use ambit_journal::{Reader, Scratch, Store};
use ambit_log::OrLog;
use ambit_protocol::{Origin, Record, as_typed};
use ambit_sandbox::Host;
use ambit_session::authority::{settings, unconfined};
use anyhow::{Context, ensure};
use tokio::sync::mpsc::UnboundedSender;

use crate::{Backend, Request, ScreenSender, Update};

const MAX_FILES: usize = 200_000;
/// The history is read from the journals of the latest threads, up to this many and this size in all.
const HISTORY_THREADS: usize = 200;
const HISTORY_BYTES: u64 = 32 << 20;

pub struct Surroundings {
    pub requests: UnboundedSender<Request>,
    pub screen: ScreenSender,
    pub folder: PathBuf,
}

impl Backend for Surroundings {
    fn request(&self, request: Request) {
        if request == Request::ListFiles {
            let (screen, folder) = (self.screen.clone(), self.folder.clone());
            let list = move || screen.send(Update::Files(files(&folder, MAX_FILES)));
            std::thread::Builder::new().spawn(list).or_log("start a thread to list the files");
        } else {
            self.requests.send(request).or_log("pass a request to the session");
        }
    }

    fn history(&self) -> Vec<String> {
        history(&self.folder).or_log("read the earlier messages").unwrap_or_default()
    }

    fn edit(&self, text: &str) -> Result<String, String> {
        edit(text, &self.folder).map_err(|error| format!("{error:#}"))
    }
}

/// The files and folders that git does not ignore.
fn files(folder: &Path, most: usize) -> Vec<String> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
    let name = |entry: ignore::DirEntry| {
        let end = if entry.file_type()?.is_dir() { "/" } else { "" };
        Some(format!("{}{end}", entry.path().strip_prefix(folder).ok()?.to_str()?))
    };
    walk.build().flatten().skip(1).filter_map(name).take(most).collect()
}

/// Reads earlier messages from the journals, where they are already redacted. A separate history file would be a second
/// copy to protect.
fn history(folder: &Path) -> anyhow::Result<Vec<String>> {
    let host = Host::detect(&folder.canonicalize()?)?;
    let (mut messages, mut room) = (Vec::new(), HISTORY_BYTES);
    let threads = Store::new(host.state()).list()?.take(HISTORY_THREADS);
    for thread in threads.filter(|thread| thread.is_listed_in(Some(host.workspace()))) {
        let Some(left) = thread.path.metadata().ok().and_then(|file| room.checked_sub(file.len())) else {
            continue;
        };
        room = left;
        let records = Reader::open(&thread.path).into_iter().flat_map(Reader::records).map_while(Result::ok);
        let said = records.filter_map(|stored| match stored.record {
            Record::Message { entry } if entry.origin == Origin::User => {
                Some(as_typed(&entry.item.text()).to_owned())
            }
            _ => None,
        });
        messages.extend(said.collect::<Vec<_>>().into_iter().rev());
    }
    let mut seen = HashSet::new();
    messages.retain(|text| seen.insert(text.clone()));
    Ok(messages)
}

fn edit(text: &str, cwd: &Path) -> anyhow::Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let editor =
        variable("VISUAL").or(variable("EDITOR")).context("Set VISUAL or EDITOR to name your editor")?;
    // No sandbox can read or change the draft there.
    let folder = Scratch::new(&settings::state()?)?;
    let file = folder.path().join("message.md");
    fs::write(&file, text)?;
    // The editor starts outside the workspace, where the model could have planted settings that an editor obeys.
    let script = ["-c".into(), format!("{editor} \"$1\"").into()];
    let command = unconfined::guard(cwd)?.command("/bin/sh".as_ref(), &script, folder.path());
    let mut command = command.with_context(|| format!("`{editor}` would run outside the sandbox"))?;
    let status = command.arg("sh").arg(&file).status()?;
    ensure!(status.success(), "`{editor}` ended with {status}, so the draft is as it was");
    Ok(decode_text(&fs::read(&file)?).replace("\r\n", "\n").trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_files_are_not_offered_and_the_list_has_a_limit() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("src")).unwrap();
        for name in [".gitignore", "src/a b.rs", "built"] {
            fs::write(folder.path().join(name), "built\n").unwrap();
        }
        let mut all = files(folder.path(), 9);
        all.sort();
        assert_eq!(all, [".gitignore", "src/", "src/a b.rs"]);
        assert_eq!(files(folder.path(), 2).len(), 2);
    }
}
