//! The export of traces and decisions to an OpenTelemetry collector.

mod decisions;
#[cfg(target_os = "linux")]
mod log;
pub mod otlp;
mod traces;
