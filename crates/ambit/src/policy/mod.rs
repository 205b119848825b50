//! `ambit policy`: review, test and write policies.

mod check;
mod diff;
mod explain;
mod init;
mod learn;
mod test;
mod tighten;

use ambit_policy::{BUILT_IN, Policy};
use ambit_session::authority::choose;

use crate::console::{self, print_report};
use crate::failure::{Outcome, verdict};

#[derive(clap::Args)]
#[command(
    after_help = "A POLICY is a built-in name or a path. The exit code is 0 for clean, allowed or no wider; \
                        1 for a finding, refused or wider; and 2 when the input cannot be read."
)]
pub struct Args {
    #[command(subcommand)]
    action: PolicyAction,
}

#[derive(clap::Subcommand)]
enum PolicyAction {
    /// Find faults and risks in policies, and prove that they stay inside a ceiling
    Check(check::Args),
    /// Say whether an access is allowed, and which lines decide it
    Explain(explain::Args),
    /// Run each [[test]] through the evaluator and against the kernel
    Test(test::Args),
    /// List what one policy allows that another did not, and the reverse
    Diff(diff::Args),
    /// Run a command confined, and propose a rule for what it was refused
    Learn(learn::Args),
    /// Propose the edit that drops the grants which recorded threads did not use, and narrows broad ones
    Tighten(tighten::Args),
    /// Show a policy with all that it extends, and the value of every variable
    Show(explain::ShowArgs),
    /// Print the hash by which exported decisions name the policy of a run here
    Hash {
        /// A built-in name or a path; else the policy that a run would choose
        policy: Option<String>,
    },
    /// List the built-in policies
    List,
    /// Write a first .ambit/policy.toml for the toolchains that this workspace uses
    Init(init::Args),
    /// Print the JSON Schema of policy files
    Schema,
}

pub fn main(Args { action }: Args) -> Outcome {
    verdict(match action {
        PolicyAction::Check(args) => check::main(args),
        PolicyAction::Diff(args) => diff::main(args),
        PolicyAction::Explain(args) => explain::main(args),
        PolicyAction::Test(args) => test::main(args),
        PolicyAction::Learn(args) => learn::main(args),
        PolicyAction::Tighten(args) => tighten::main(args),
        PolicyAction::Show(args) => explain::show(args),
        PolicyAction::Hash { policy } => hash(policy.as_deref()),
        PolicyAction::List => list(),
        PolicyAction::Init(args) => init::main(args),
        PolicyAction::Schema => {
            print_report(include_str!("../../../ambit-policy/policies/policy.schema.json")).map(|()| true)
        }
    })
}

fn hash(name: Option<&str>) -> anyhow::Result<bool> {
    let (chosen, ..) = choose::for_folder(name, ".".as_ref())?;
    chosen.warning.iter().for_each(|warning| console::warn(warning));
    print_report(&(ambit_telemetry::policy_hash(&chosen.policy) + "\n")).map(|()| true)
}

fn list() -> anyhow::Result<bool> {
    let row = |name: &str| {
        Ok(vec![name.to_owned(), Policy::built_in(name)?.description().unwrap_or("").to_owned()])
    };
    let rows: anyhow::Result<Vec<_>> = BUILT_IN.iter().map(|(name, _)| row(name)).collect();
    print_report(&ambit_audit::report::table(rows?)).map(|()| true)
}
