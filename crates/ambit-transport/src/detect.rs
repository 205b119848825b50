//! Finds providers that can be used without being named.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use crate::catalogue::{ModelInfo, Vendor};
use crate::endpoint::Endpoint;
use crate::local::{self, Listed, identify, probe_timed_out};
use crate::provider::{BUILT_IN, Provider, ServerKind, ids};
use crate::{Settings, SetupError};

const NOTHING_FOUND: &str = "no model is set up. Do one of these:
  set OPENAI_API_KEY or ANTHROPIC_API_KEY, or store a key with `ambit login`
  start Ollama (`ollama serve`), LM Studio, llama.cpp or vLLM on its usual port
  name your own provider in $AMBIT_HOME/config.toml (docs/reference/providers.md)";

/// A provider to use, and the reason for it.
pub(crate) async fn choose(settings: &Settings) -> Result<(Endpoint, String), SetupError> {
    let model = settings.model.as_deref();
    // A hosted model's name identifies its vendor, and another vendor's key would not work.
    let vendors: &[&str] = match model.and_then(|model| ModelInfo::of(model, settings).vendor) {
        Some(Vendor::Anthropic) => &["anthropic"],
        Some(Vendor::OpenAi) => &["openai", "azure"],
        None => &["openai", "anthropic", "azure"],
    };
    let keyed = vendors.iter().find_map(|id| match Provider::resolve(id, settings) {
        Ok(provider) => provider.key_source().map(|why| Ok((Endpoint::new(provider)?, why))),
        Err(error) => (*id != "azure").then_some(Err(error)),
    });
    let is_hosted = vendors.len() < 3;
    if is_hosted || model.is_none() && keyed.is_some() {
        // Without a key, `Endpoint::new` fails with a message that names the variable to set.
        return keyed.unwrap_or_else(|| {
            Ok((Endpoint::new(Provider::resolve(vendors[0], settings)?)?, String::new()))
        });
    }
    let locals =
        BUILT_IN.iter().filter(|known| known.server_kind.is_some()).map(|known| running(known.id, settings));
    let mut locals: Vec<_> = join_all(locals).await.into_iter().flatten().collect();
    let serves =
        |models: &[Listed]| models.iter().any(|listed| model.is_none_or(|name| listed.is_called(name)));
    let place = match (locals.iter().position(|(_, models)| serves(models)), keyed) {
        (Some(place), _) => place,
        (None, Some(keyed)) => return keyed,
        (None, None) if locals.is_empty() => return Err(SetupError::NoModel(NOTHING_FOUND.into())),
        (None, None) => 0,
    };
    let (endpoint, _) = locals.swap_remove(place);
    let why = format!("it is running at {}", endpoint.provider.address());
    Ok((endpoint, why))
}

/// A built-in local provider with its models, if it is running.
async fn running(id: &str, settings: &Settings) -> Option<(Endpoint, Vec<Listed>)> {
    let mut endpoint = Endpoint::new(Provider::resolve(id, settings).ok()?).ok()?;
    identify(&mut endpoint).await?.ok()??;
    let models = local::list(&mut endpoint).await.unwrap_or_default();
    Some((endpoint, models))
}

/// What one provider offers.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Catalog {
    /// The value for `model_provider`.
    pub provider: String,
    /// The provider's address.
    pub address: Option<String>,
    /// Sorted by name.
    pub models: Vec<Listed>,
    /// The configured model, if this is its Ollama server and the model is not there.
    pub pullable: Option<String>,
    /// Why the models could not be listed.
    pub problem: Option<String>,
}

/// Lists the models of the named provider, or of every provider concurrently.
pub async fn catalogs(settings: &Settings, only: Option<&str>) -> Vec<Catalog> {
    let ids = only.map_or_else(|| ids(settings), |id| vec![id]);
    join_all(ids.into_iter().map(async |id| {
        let mut catalog = Catalog { provider: id.to_owned(), ..Catalog::default() };
        catalog.problem = fill(&mut catalog, settings).await.err().map(|error| error.to_string());
        catalog
    }))
    .await
}

async fn fill(catalog: &mut Catalog, settings: &Settings) -> Result<(), SetupError> {
    let provider = Provider::resolve(&catalog.provider, settings)?;
    catalog.address = Some(provider.address());
    let mut endpoint = Endpoint::new(provider)?;
    endpoint.idle_timeout = endpoint.idle_timeout.min(Duration::from_secs(10));
    if endpoint.provider.server_kind.is_some() || crate::client::is_loopback(&endpoint.provider.base_url) {
        let found = identify(&mut endpoint).await;
        endpoint.provider.server_kind =
            found.ok_or_else(|| probe_timed_out(&endpoint, "check what listens there"))??;
    }
    catalog.models = local::list(&mut endpoint).await.map_err(|error| endpoint.setup_error(error))?;
    let is_chosen = settings.model_provider.as_ref().is_none_or(|id| *id == catalog.provider);
    if is_chosen && endpoint.provider.server_kind == Some(ServerKind::Ollama) {
        let is_hosted = |name: &str| ModelInfo::of(name, settings).vendor.is_some();
        let is_here = |name: &str| catalog.models.iter().any(|listed| listed.is_called(name));
        catalog.pullable = settings.model.clone().filter(|name| !is_hosted(name) && !is_here(name));
    }
    catalog.models.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}
