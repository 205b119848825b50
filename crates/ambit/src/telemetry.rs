//! The telemetry exporter of this process.

use std::sync::LazyLock;

use ambit_session::Exporter;

/// Every session shares it, so that one call flushes them all, even on the way out after a signal.
pub static EXPORTER: LazyLock<Exporter> = LazyLock::new(Exporter::default);
