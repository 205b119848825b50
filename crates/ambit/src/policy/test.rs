//! `ambit policy test`.

use std::path::PathBuf;

use ambit_audit::report::{self, TestResult, count};
use anyhow::Context;

use crate::console::{print_lines, print_report};

#[derive(clap::Args)]
pub struct Args {
    /// The policies [default: .ambit/policy.toml, or else `workspace`]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Also write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How to print the results
    #[arg(long, value_enum, default_value_t = TestFormat::Text)]
    format: TestFormat,
    /// Ask the evaluator alone, on a machine that cannot run the sandbox
    #[arg(long)]
    no_kernel: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum TestFormat {
    Text,
    Junit,
}

pub fn main(args: Args) -> anyhow::Result<bool> {
    let mut suites = Vec::new();
    for (name, workspace) in crate::workspace::policies_or_default(args.policies)? {
        let version = ambit_review::repository::load(&name, workspace.as_deref())?;
        let results = ambit_review::test::run(&version, !args.no_kernel)?;
        if args.format == TestFormat::Text {
            print_lines(lines(&name, &results, !args.no_kernel))?;
        }
        suites.push((name, results));
    }
    if args.format == TestFormat::Junit {
        print_report(&report::junit(&suites))?;
    }
    if let Some(file) = &args.junit {
        std::fs::write(file, report::junit(&suites))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(suites.iter().flat_map(|(_, results)| results).all(|result| result.failures.is_empty()))
}

fn lines(policy: &str, results: &[TestResult], kernel: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for result in results {
        let status = if result.failures.is_empty() { "ok" } else { "FAILED" };
        lines.push(format!("{status:6} {}", result.name));
        lines.extend(result.failures.iter().map(|failure| format!("       {failure}")));
    }
    let failed = results.iter().filter(|result| !result.failures.is_empty()).count();
    let by = if kernel { "the evaluator and the kernel" } else { "the evaluator alone" };
    lines.push(match results.len() {
        0 => format!("{policy}: no tests"),
        all => format!("{policy}: {}, {failed} failed, by {by}", count(all, "test")),
    });
    lines
}
