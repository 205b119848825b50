//! `ambit acp`: sessions for an editor, on standard input and output.

use std::io;
use std::process::ExitCode;

use crate::failure::{Outcome, usage};
use crate::flags::Flags;
use crate::signals::Signalled;

/// Runs `ambit acp` until the editor closes its input.
pub fn main(flags: Flags) -> Outcome {
    let options = flags.session()?;
    if flags.cd.is_some() || !flags.lists.image.is_empty() {
        return Err(usage(
            "the editor gives each session its folder and pictures; leave out --cd and --image",
        ));
    }
    let (sender, stop) = tokio::sync::mpsc::unbounded_channel();
    let signalled = Signalled::listen(sender)?;
    let runtime = ambit_session::runtime()?;
    let served =
        runtime.block_on(ambit_acp::serve(options, io::BufReader::new(io::stdin()), io::stdout(), stop));
    runtime.shutdown_background();
    served?;
    Ok(ExitCode::from(signalled.code()))
}
