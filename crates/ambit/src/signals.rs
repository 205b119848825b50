//! Ctrl+C, SIGTERM and SIGHUP.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use ambit_log::OrLog;
use ambit_session::Control;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedSender;

use crate::EXPORTER;

/// How long an interrupted turn may take to stop before the process exits anyway.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The exit code that the first signal calls for.
pub struct Signalled(Arc<AtomicU8>);

impl Signalled {
    /// From now on a signal interrupts the turn.
    ///
    /// The turn's thread may be stuck writing to a full pipe, so this listens on another, and ends the process if the
    /// turn does not stop. That is safe: the sandbox dies with the process, and the journal is always up to date.
    pub fn listen(controls: UnboundedSender<Control>) -> io::Result<Self> {
        let runtime = ambit_session::runtime()?;
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, terminate, hang_up] = kinds.map(|kind| {
            let _within = runtime.enter();
            signal(kind)
        });
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let shared = Arc::new(AtomicU8::new(0));
        let signalled = Self(Arc::clone(&shared));
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            let code = runtime.block_on(async {
                tokio::select! {
                    _ = interrupt.recv() => 130,
                    _ = terminate.recv() => 143,
                    _ = hang_up.recv() => 129,
                }
            });
            shared.store(code, Ordering::SeqCst);
            controls.send(Control::Interrupt).or_log("interrupt the turn");
            std::thread::sleep(GRACE_PERIOD);
            force_exit(code)
        })?;
        Ok(signalled)
    }

    /// 128 plus the signal's number, or 0 if none has come.
    pub fn code(&self) -> u8 {
        self.0.load(Ordering::SeqCst)
    }
}

/// Sends the queued telemetry, and then ends the process from a thread other than the main one.
pub fn force_exit(code: u8) -> ! {
    let (losses, (done, is_done)) = (EXPORTER.finish(), std::sync::mpsc::channel());
    // Standard error may be the stream that is stuck, so another thread writes to it.
    let printer = std::thread::Builder::new().spawn(move || {
        losses.iter().for_each(|loss| crate::console::warn(loss));
        done.send(())
    });
    printer.or_log("start a thread for the last warnings");
    is_done.recv_timeout(Duration::from_secs(1)).or_log("print the last warnings");
    std::process::exit(code.into())
}
