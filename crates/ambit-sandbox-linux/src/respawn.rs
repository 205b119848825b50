//! How the program starts itself again as a monitor.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_sandbox_common::lock;

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::{Helper, Tier, monitor};

/// The name under which the program starts itself again as a monitor.
const MONITOR: &str = "ambit-monitor";

/// A monitor that waits for its settings, and the channel to it.
type Launched = (Channel, process::Child);

static READY: AtomicBool = AtomicBool::new(false);
static EARLY: Mutex<Option<(Tier, Launched)>> = Mutex::new(None);

/// Must be the first thing that `main` does. In a monitor it does not return.
pub fn init(helper: Helper) {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|name| name == MONITOR) {
        // Every process of the sandbox inherits this, so it is done once and not for each command.
        ambit_sandbox_common::signals::reset_all();
        let namespaces = words.next().is_some_and(|tier| tier == "Namespaces");
        process::exit(monitor::main(if namespaces { Tier::Namespaces } else { Tier::Landlock }, helper));
    }
    READY.store(true, Ordering::Relaxed);
}

/// Starts the monitor for the next sandbox of `tier`, which makes its namespaces while the caller goes on.
pub fn warm_up(tier: Tier) {
    let mut early = lock(&EARLY);
    if early.is_none() {
        *early = launch(tier).ok().map(|launched| (tier, launched));
    }
}

/// The monitor that was started early, or else a new one.
pub(crate) fn monitor_for(tier: Tier) -> Result<Launched> {
    let early = lock(&EARLY).take_if(|early| early.0 == tier);
    early.map_or_else(|| launch(tier), |(_, launched)| Ok(launched))
}

fn launch(tier: Tier) -> Result<Launched> {
    if !READY.load(Ordering::Relaxed) {
        return Err(Error::failed("the program must call `ambit_sandbox::init` at the start of `main`"));
    }
    let (monitor, theirs) = Channel::pair().step("make a socket")?;
    let child = process::Command::new("/proc/self/exe")
        .arg0(MONITOR)
        .arg(format!("{tier:?}"))
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(process::Stdio::null())
        .stderr(process::Stdio::null())
        // The monitor gets its own process group, because it must survive the terminal's Ctrl+C to clean up.
        .process_group(0)
        .spawn()
        .step("start the sandbox's monitor")?;

    Ok((monitor, child))
}
