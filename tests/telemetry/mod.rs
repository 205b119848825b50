//! The export of traces and decisions to an OpenTelemetry collector.

#[cfg(target_os = "linux")]
mod decisions;
pub mod otlp;
mod traces;
