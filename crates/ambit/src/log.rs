//! `ambit log`: lists, shows, searches and verifies threads.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ambit_journal::{Line, Listing, Query, Reader};
use ambit_protocol::one_line;
use ambit_review::transcript::Transcript;
use ambit_session::threads::{self, id_of};
use serde_json::json;

use crate::console::{print, print_exactly, print_json_line, warn};
use crate::failure::{Failure, Outcome, passed, usage};
use crate::workspace::ThreadChoice;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Show this thread, as `show` does
    id: Option<String>,
    /// Print one JSON object to a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Option<LogAction>,
}

#[derive(clap::Subcommand)]
enum LogAction {
    /// List the threads, the latest first (the default)
    List,
    /// Print a thread
    Show {
        #[command(flatten)]
        thread: ThreadChoice,
        /// Print only this item, with its output uncut
        #[arg(long, value_name = "N")]
        item: Option<u64>,
    },
    /// Find text, in any case, in every thread or in one; exits with 1 if there is none
    Search {
        /// The text to find
        text: String,
        /// The thread's id, or the start of it
        id: Option<String>,
    },
    /// Check the hashes of every thread or of one; exits with 1 if any has a fault
    Verify {
        /// The thread's id, or the start of it
        id: Option<String>,
        /// The latest thread in this workspace
        #[arg(long, conflicts_with = "id")]
        last: bool,
    },
}

pub fn main(Args { id, json, action }: Args) -> Outcome {
    let clean = match (action, id) {
        (None, Some(id)) => show(&threads::named(&id)?, json).map(|()| true),
        (None | Some(LogAction::List), _) => list(json).map(|()| true),
        (Some(LogAction::Show { thread, item: None }), _) => show(&thread.journal()?, json).map(|()| true),
        (Some(LogAction::Show { thread, item: Some(id) }), _) => {
            item(&thread.journal()?, id, json).map(|()| true)
        }
        (Some(LogAction::Search { text, id }), _) => {
            search(&one_or_all(&ThreadChoice { id, last: false })?, &text, json)
        }
        (Some(LogAction::Verify { id, last }), _) => verify(&one_or_all(&ThreadChoice { id, last })?, json),
    };
    clean.map(passed)
}

fn one_or_all(choice: &ThreadChoice) -> Result<Vec<PathBuf>, Failure> {
    if choice.id.is_some() || choice.last {
        return Ok(vec![choice.journal()?]);
    }
    Ok(threads::store()?.list()?.map(|thread| thread.path).collect())
}

fn local(time: SystemTime) -> chrono::DateTime<chrono::Local> {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    chrono::DateTime::from_timestamp(seconds.try_into().unwrap_or(0), 0).unwrap_or_default().into()
}

fn list(json: bool) -> Result<(), Failure> {
    let mut threads = threads::store()?.list()?.peekable();
    if threads.peek().is_none() && !json {
        print("There are no threads yet. `ambit exec PROMPT` starts one.")?;
    }
    for Listing { id, updated, workspace, title, .. } in threads {
        let updated = local(updated);
        if json {
            let updated = updated.to_rfc3339();
            print_json_line(&json!({"id": id, "updated": updated, "workspace": workspace, "title": title}))?;
        } else {
            print(format!("{id}  {}  {}  {title}", updated.format("%F %R"), one_line(&workspace, 200)))?;
        }
    }
    Ok(())
}

fn show(journal: &Path, json: bool) -> Result<(), Failure> {
    let mut transcript = Transcript::default();
    for line in Reader::open(journal)? {
        match line? {
            Line::Record(stored) if json => {
                print_json_line(&json!({"line": stored.line, "time": stored.time, "record": stored.record}))
            }
            Line::Damaged(fault) if json => {
                print_json_line(&json!({"line": fault.line, "fault": fault.problem}))
            }
            Line::Record(stored) => transcript.lines(&stored.record, stored.time).iter().try_for_each(print),
            Line::Damaged(fault) => print(format!("!! {fault}")),
        }?;
    }
    if !json {
        print(transcript.total())?;
    }
    Ok(())
}

fn item(journal: &Path, id: u64, json: bool) -> Result<(), Failure> {
    for stored in Reader::open(journal)?.records() {
        let stored = stored?;
        if let Some(entry) = stored.record.entries().into_iter().find(|entry| entry.id == id) {
            let (text, is_whole) = stored.full_text(entry, journal);
            if !is_whole {
                warn_of_unread(journal);
            }
            return Ok(match json {
                true => print_json_line(&json!({"item": id, "kind": entry.label(), "text": text})),
                false => print_exactly(text.as_bytes()),
            }?);
        }
    }
    Err(usage(format!("the thread has no item {id}; `ambit log show {}` numbers them", id_of(journal))))
}

fn warn_of_unread(journal: &Path) {
    let id = one_line(&id_of(journal), 100);
    warn(&format!("part of the journal could not be read; `ambit log verify {id}` says which"));
}

fn search(journals: &[PathBuf], text: &str, json: bool) -> Result<bool, Failure> {
    let (query, mut any, mut printed) = (Query::phrase(text), false, Ok(()));
    for journal in journals {
        let thread = id_of(journal);
        let searched = query.search(journal, |found| {
            let (item, kind, offset, excerpt) = (found.entry.id, found.entry.label(), found.offset, found.excerpt);
            any = true;
            printed = if json {
                print_json_line(&json!({"thread": thread, "item": item, "kind": kind, "offset": offset, "excerpt": excerpt}))
            } else {
                print(format!("{thread} [{item}] {}: {excerpt}", one_line(&kind, 100)))
            };
        });
        std::mem::replace(&mut printed, Ok(()))?;
        // One unreadable thread must not hide the matches in the others.
        match searched {
            Ok(0) => {}
            Ok(_) => warn_of_unread(journal),
            Err(error) => _ = Failure::from(error).report(),
        }
    }
    Ok(any)
}

fn verify(journals: &[PathBuf], json: bool) -> Result<bool, Failure> {
    let mut clean = true;
    for journal in journals {
        let (records, faults) = match Reader::open(journal).and_then(Reader::verify) {
            Ok((records, damage)) => (records, damage.iter().map(ToString::to_string).collect()),
            Err(error) => (0, vec![error.to_string()]),
        };
        let thread = id_of(journal);
        clean &= faults.is_empty();
        if json {
            print_json_line(&json!({"thread": thread, "records": records, "faults": faults}))?;
        } else if faults.is_empty() {
            print(format!("{thread}: ok, {records} records"))?;
        } else {
            faults.iter().try_for_each(|fault| print(format!("{thread}: {fault}")))?;
        }
    }
    Ok(clean)
}
