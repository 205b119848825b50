//! `ambit audit`: what recorded threads really did.

use ambit_review::audit::Audit;
use ambit_review::history::{self, History};

use crate::console::{print_json, print_report};
use crate::workspace;

#[derive(clap::Args)]
pub struct Args {
    /// Each thread's id, the start of it, or the path of its journal [default: the latest in this workspace]
    #[arg(value_name = "THREAD")]
    threads: Vec<String>,
    /// How to print the audit
    #[arg(long, value_enum, default_value_t = AuditFormat::Text)]
    format: AuditFormat,
    /// Cut no list of the text format
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AuditFormat {
    Text,
    Json,
    Markdown,
    Html,
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let audit = Audit::of(&History::read(&history::journals(&args.threads, &workspace::path()?)?)?);
    match args.format {
        AuditFormat::Text => print_report(&audit.text(args.all)),
        AuditFormat::Json => print_json(&audit.json()?),
        AuditFormat::Markdown => print_report(&audit.markdown()),
        AuditFormat::Html => print_report(&audit.html()),
    }
    .map(|()| true)
}
