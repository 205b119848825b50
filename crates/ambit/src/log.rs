//! `ambit log`: lists, shows, searches and verifies threads.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use ambit_agent::describe;
use ambit_journal::{Line, Query, Reader};
use ambit_protocol::{Fact, Record, Usage, one_line};
use ambit_term::usage_line;
use anyhow::anyhow;
use serde_json::json;

use crate::console::{print, print_exactly};
use crate::failure::{Failure, OrExit, Outcome, USAGE};
use crate::threads::{self, Choice};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Show this thread, as `show` does
    id: Option<String>,
    /// Print one JSON object to a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the threads, the latest first (the default)
    List,
    /// Print a thread
    Show {
        #[command(flatten)]
        thread: Choice,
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

/// Runs `ambit log`.
pub fn main(Args { id, json, action }: Args) -> Outcome {
    let clean = match (action, id) {
        (None, Some(id)) => show(&threads::named(&id)?, json).map(|()| true),
        (None | Some(Action::List), _) => list(json).map(|()| true),
        (Some(Action::Show { thread, item: None }), _) => show(&thread.journal()?, json).map(|()| true),
        (Some(Action::Show { thread, item: Some(id) }), _) => {
            item(&thread.journal()?, id, json).map(|()| true)
        }
        (Some(Action::Search { text, id }), _) => {
            search(&one_or_all(&Choice { id, last: false })?, &text, json)
        }
        (Some(Action::Verify { id, last }), _) => verify(&one_or_all(&Choice { id, last })?, json),
    };
    Ok(if clean? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn one_or_all(choice: &Choice) -> Result<Vec<PathBuf>, Failure> {
    if choice.id.is_some() || choice.last {
        return Ok(vec![choice.journal()?]);
    }
    Ok(threads::store()?.list()?.map(|thread| thread.path).collect())
}

fn id_of(journal: &Path) -> String {
    journal.file_stem().unwrap_or_default().to_string_lossy().into()
}

fn local(time: SystemTime) -> chrono::DateTime<chrono::Local> {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    chrono::DateTime::from_timestamp(seconds.try_into().unwrap_or(0), 0).unwrap_or_default().into()
}

fn print_json(value: &serde_json::Value) -> std::io::Result<()> {
    print_exactly(format!("{value}\n").as_bytes())
}

fn list(json: bool) -> Result<(), Failure> {
    let mut threads = threads::store()?.list()?.peekable();
    if threads.peek().is_none() && !json {
        print("There are no threads yet. `ambit exec PROMPT` starts one.")?;
    }
    for thread in threads {
        let (id, updated, workspace, title) =
            (thread.id, local(thread.updated), thread.workspace, thread.title);
        if json {
            print_json(
                &json!({"id": id, "updated": updated.to_rfc3339(), "workspace": workspace, "title": title}),
            )?;
        } else {
            print(format!("{id}  {}  {}  {title}", updated.format("%F %R"), one_line(&workspace, 200)))?;
        }
    }
    Ok(())
}

fn show(journal: &Path, json: bool) -> Result<(), Failure> {
    let (mut turns, mut steps, mut total) = (0, 0, Usage::default());
    for line in Reader::open(journal)? {
        let stored = match line? {
            Line::Record(stored) if json => {
                print_json(&json!({"line": stored.line, "time": stored.time, "record": stored.record}))?;
                continue;
            }
            Line::Damaged(fault) if json => {
                print_json(&json!({"line": fault.line, "fault": fault.problem}))?;
                continue;
            }
            Line::Damaged(fault) => {
                print(format!("!! {fault}"))?;
                continue;
            }
            Line::Record(stored) => stored,
        };
        let heading = match &stored.record {
            Record::Thread(header) => {
                let parent = header.parent.iter().map(|parent| format!(", forked from {parent}"));
                let parent =
                    parent.chain(header.delegated_by.iter().map(|id| format!(", a sub-task of {id}")));
                Some(format!("thread {} in {}{}", header.id, header.workspace, parent.collect::<String>()))
            }
            Record::Opened { cwd, policy, .. } => Some(format!("opened in {cwd} under the policy {policy}")),
            Record::Prefix(prefix) => Some(format!("model {} from {}", prefix.model, prefix.provider)),
            Record::TurnStarted => {
                turns += 1;
                let time = local(SystemTime::UNIX_EPOCH + Duration::from_millis(stored.time));
                Some(format!("turn {turns}, {}", time.format("%F %T")))
            }
            Record::Reply { usage, .. } => {
                steps += 1;
                total += usage.unwrap_or_default();
                Some(format!(
                    "step {steps}{}",
                    usage.map(|u| format!("; {}", usage_line(u, None))).unwrap_or_default()
                ))
            }
            Record::Approval { permission, granted, terms, .. } => {
                let answer = match terms.as_ref().map(|terms| &terms.answer) {
                    Some(ambit_protocol::Answer::Thread) => "approved for the thread",
                    Some(ambit_protocol::Answer::Rule) => "approved as a rule",
                    _ if *granted => "approved",
                    _ => "not approved",
                };
                Some(format!("{answer}: {permission}"))
            }
            Record::Compaction { view, usage, .. } => {
                total += *usage;
                Some(format!("compacted to {} items", view.len()))
            }
            Record::TurnEnded { ending } => Some(format!("turn {turns} ended: {}", describe(ending))),
            Record::Undone { message } => Some(message.clone()),
            Record::Review { .. } => Some("hooks reviewed the answer".into()),
            Record::Tools { .. } | Record::Message { .. } | Record::Output { .. } => None,
        };
        heading.map(|heading| print(format!("-- {}", one_line(&heading, 1000)))).transpose()?;
        for entry in stored.record.entries() {
            // Indented, so that no output can pass for a heading.
            let text = entry.item.text().trim_end().replace('\n', "\n    ");
            print(format!("[{}] {}\n    {text}", entry.id, one_line(&entry.label(), 100)))?;
        }
        if let Record::Output { facts, .. } = &stored.record {
            for fact in facts {
                if let Fact::Grant { rules } = fact {
                    print(format!("-- granted by the rules: {}", one_line(&rules.join(", "), 1000)))?;
                }
                if let Fact::Delegated { thread, policy, usage, cost, .. } = fact {
                    total += *usage;
                    let line = format!(
                        "sub-task {thread} under {policy}; {}",
                        usage_line(*usage, cost.as_ref().and_then(serde_json::Number::as_f64))
                    );
                    print(format!("-- {}", one_line(&line, 1000)))?;
                }
            }
        }
    }
    if !json {
        print(format!("-- in all, {}", usage_line(total, None)))?;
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
            let printed = if json {
                print_json(&json!({"item": id, "kind": entry.label(), "text": text}))
            } else {
                print_exactly(text.as_bytes())
            };
            return Ok(printed?);
        }
    }
    Err(anyhow!("the thread has no item {id}; `ambit log show {}` numbers them", id_of(journal)))
        .or_exit(USAGE)
}

fn warn_of_unread(journal: &Path) {
    let id = one_line(&id_of(journal), 100);
    let warning =
        format!("warning: part of the journal could not be read; `ambit log verify {id}` says which");
    let _ = writeln!(std::io::stderr(), "{warning}");
}

fn search(journals: &[PathBuf], text: &str, json: bool) -> Result<bool, Failure> {
    let (query, mut any, mut printed) = (Query::phrase(text), false, Ok(()));
    for journal in journals {
        let thread = id_of(journal);
        let searched = query.search(journal, |found| {
            let (item, kind, offset, excerpt) = (found.entry.id, found.entry.label(), found.offset, found.excerpt);
            any = true;
            printed = if json {
                print_json(&json!({"thread": thread, "item": item, "kind": kind, "offset": offset, "excerpt": excerpt}))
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
            print_json(&json!({"thread": thread, "records": records, "faults": faults}))?;
        } else if faults.is_empty() {
            print(format!("{thread}: ok, {records} records"))?;
        } else {
            faults.iter().try_for_each(|fault| print(format!("{thread}: {fault}")))?;
        }
    }
    Ok(clean)
}
