//! Where to export to: config keys, and OpenTelemetry's own variables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ambit_transport::variable;
use serde::Deserialize;

/// The destinations, as read from the merged config.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    traces: Collector,
    pub(crate) decisions: DecisionSettings,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DecisionSettings {
    pub folder: Option<PathBuf>,
    #[serde(flatten)]
    pub collector: Collector,
}

/// A receiver of OTLP over HTTP.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Collector {
    pub endpoint: Option<String>,
    pub http_headers: BTreeMap<String, String>,
    pub env_http_headers: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    /// The endpoint is the whole address, and not one to add the signal's path to.
    #[serde(skip)]
    pub is_whole: bool,
}

impl Settings {
    /// Where traces go. The variables count only if the config names no endpoint.
    pub(crate) fn traces(&self) -> Result<Option<Collector>, String> {
        if self.traces.endpoint.is_some() {
            return Ok(Some(self.traces.clone()));
        }
        let own = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
        let either = |name: &str| own(name).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")));
        let Some(endpoint) = either("ENDPOINT") else { return Ok(None) };
        let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|list| !list.contains("otlp"));
        if is_off {
            return Ok(None);
        } else if either("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
            return Err("ambit has no gRPC; set `traces.endpoint` to the collector's HTTP port".into());
        }
        let mut collector = self.traces.clone();
        collector.http_headers.extend(pairs(&either("HEADERS").unwrap_or_default()));
        collector.ca_file = collector.ca_file.or(either("CERTIFICATE").map(Into::into));
        Ok(Some(Collector { endpoint: Some(endpoint), is_whole: own("ENDPOINT").is_some(), ..collector }))
    }
}

/// Reads `name=value,name=value`, with percent escapes in the values.
pub(crate) fn pairs(list: &str) -> impl Iterator<Item = (String, String)> {
    list.split(',').filter_map(|pair| pair.split_once('=')).map(|(name, value)| {
        (name.trim().into(), percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into())
    })
}
