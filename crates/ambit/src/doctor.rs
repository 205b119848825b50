//! `ambit doctor`: shows and tests how the sandbox is enforced here.

use ambit_session::Tier;

use crate::failure::{OrExit, Outcome, passed};

#[derive(clap::Args)]
pub struct Args {
    /// Test this tier, not the best that works here
    #[arg(long)]
    tier: Option<Tier>,
}

pub fn main(args: Args) -> Outcome {
    Ok(passed(ambit_review::doctor::examine(args.tier, &mut std::io::stdout()).or_exit(1)?))
}
