//! The built-in providers, and how config changes or adds to them.

use reqwest::Url;

use crate::SetupError;
use crate::client::ProxyChoice;
use crate::settings::{PrepareCommand, ProviderSettings, Settings, Wire, variable};

/// The programs that serve models locally.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerKind {
    Ollama,
    LmStudio,
    LlamaCpp,
    Vllm,
}

/// The variable in which Anthropic's own tools take a gateway's bearer token.
pub(crate) const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

pub(crate) struct BuiltIn {
    pub id: &'static str,
    name: &'static str,
    base_url: Option<&'static str>,
    /// The variable that overrides the address in the vendor's own tools, and the path to append to its value.
    url_variable: Option<(&'static str, &'static str)>,
    env_key: Option<&'static str>,
    wire: Wire,
    pub server_kind: Option<ServerKind>,
    default_model: Option<&'static str>,
}

const fn local(
    id: &'static str,
    name: &'static str,
    url: &'static str,
    wire: Wire,
    kind: ServerKind,
) -> BuiltIn {
    let (base_url, server_kind) = (Some(url), Some(kind));
    BuiltIn { id, name, base_url, url_variable: None, env_key: None, wire, server_kind, default_model: None }
}

/// In the order in which they are tried when no provider is named.
pub(crate) const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        id: "openai",
        name: "OpenAI",
        base_url: Some("https://api.openai.com/v1"),
        url_variable: Some(("OPENAI_BASE_URL", "")),
        env_key: Some("OPENAI_API_KEY"),
        wire: Wire::Responses,
        server_kind: None,
        default_model: Some("gpt-6.2-sol"),
    },
    BuiltIn {
        id: "anthropic",
        name: "Anthropic",
        base_url: Some("https://api.anthropic.com/v1"),
        url_variable: Some(("ANTHROPIC_BASE_URL", "/v1")),
        env_key: Some("ANTHROPIC_API_KEY"),
        wire: Wire::Messages,
        server_kind: None,
        default_model: Some("claude-sonnet-5-5"),
    },
    BuiltIn {
        id: "azure",
        name: "Azure OpenAI",
        base_url: None,
        url_variable: Some(("AZURE_OPENAI_ENDPOINT", "/openai/v1")),
        env_key: Some("AZURE_OPENAI_API_KEY"),
        wire: Wire::Responses,
        server_kind: None,
        default_model: None,
    },
    BuiltIn {
        url_variable: Some(("OLLAMA_HOST", "/v1")),
        ..local("ollama", "Ollama", "http://localhost:11434/v1", Wire::Responses, ServerKind::Ollama)
    },
    local("lmstudio", "LM Studio", "http://localhost:1234/v1", Wire::Responses, ServerKind::LmStudio),
    local("llamacpp", "llama.cpp", "http://localhost:8080/v1", Wire::Chat, ServerKind::LlamaCpp),
    local("vllm", "vLLM", "http://localhost:8000/v1", Wire::Chat, ServerKind::Vllm),
];

/// A provider with every default filled in.
#[derive(Clone)]
pub(crate) struct Provider {
    pub id: String,
    pub name: String,
    pub base_url: Url,
    pub wire: Wire,
    pub env_key: Option<String>,
    /// The key of `ambit login`, if it was stored for this very server.
    pub stored_key: Option<String>,
    /// Known for a built-in local provider, or learned by asking the server.
    pub server_kind: Option<ServerKind>,
    pub default_model: Option<&'static str>,
    pub settings: ProviderSettings,
    pub proxy: ProxyChoice,
    pub prepare_command: Option<PrepareCommand>,
}

impl Provider {
    pub fn resolve(id: &str, all: &Settings) -> Result<Self, SetupError> {
        let configured = all.model_providers.get(id);
        // Accept the usual spellings, such as `llama.cpp` and `lm-studio`.
        let plain = id.to_lowercase().replace(['.', '-', '_', ' '], "");
        let built_in =
            BUILT_IN.iter().find(|known| known.id == if configured.is_some() { id } else { &plain });
        let id = built_in.map_or(id, |known| known.id);
        if all.other_providers == Some(false) && !all.model_providers.contains_key(id) {
            return Err(SetupError::Config(format!(
                "this machine's managed settings do not allow the provider {id:?}; set `model_provider` to one of {}",
                ids(all).join(", ")
            )));
        }
        let Some(settings) = all.model_providers.get(id).cloned().or(built_in.map(|_| Default::default()))
        else {
            return Err(SetupError::Config(format!(
                "there is no provider {id:?}; choose one of {}, or add `[model_providers.{id}]` to config.toml",
                ids(all).join(", ")
            )));
        };
        // The Codex SDK passes its caller's key in this variable, beside whatever the environment already has.
        let codex_key = Some("CODEX_API_KEY").filter(|name| id == "openai" && variable(name).is_some());
        let token = Some(AUTH_TOKEN).filter(|name| id == "anthropic" && variable(name).is_some());
        let openai_key = settings.requires_openai_auth.then_some("OPENAI_API_KEY");
        let env_key = settings.env_key.as_deref().or(codex_key).or(token).or(openai_key);
        let base_url = base_url(id, &settings, built_in)?;
        let stored =
            all.stored_keys.get(id).filter(|stored| stored.origin == base_url.origin().ascii_serialization());
        Ok(Self {
            id: id.to_owned(),
            stored_key: stored.map(|stored| stored.key.clone()),
            name: settings.name.as_deref().or(built_in.map(|known| known.name)).unwrap_or(id).to_owned(),
            base_url,
            proxy: all.proxy.clone(),
            wire: settings.wire_api.or(built_in.map(|known| known.wire)).unwrap_or(Wire::Responses),
            env_key: env_key.or(built_in.and_then(|known| known.env_key)).map(Into::into),
            server_kind: built_in.and_then(|known| known.server_kind),
            default_model: built_in.and_then(|known| known.default_model),
            settings,
            prepare_command: all.prepare_command.clone(),
        })
    }

    /// Where a key would come from, if there is one to be had.
    pub fn key_source(&self) -> Option<String> {
        if self.settings.auth.is_some() || self.settings.experimental_bearer_token.is_some() {
            return Some("config.toml gives its key".into());
        }
        let set = self
            .env_key
            .as_ref()
            .filter(|name| variable(name).is_some())
            .map(|name| format!("{name} is set"));
        set.or(self.stored_key.as_ref().map(|_| "`ambit login` stored its key".into()))
    }

    /// The address without the parts that may hold a key.
    pub fn address(&self) -> String {
        self.base_url.origin().ascii_serialization() + self.base_url.path().trim_end_matches('/')
    }
}

/// What the settings say of a provider, without asking it.
pub struct ProviderInfo {
    /// Its id, as the settings spell it.
    pub id: String,
    /// Its scheme, host and port.
    pub origin: String,
    /// Where its key comes from, as a clause, if it has one.
    pub key_source: Option<String>,
    /// The model that it is asked for if none is named.
    pub default_model: Option<&'static str>,
}

/// Describes the provider `id`.
pub fn describe(settings: &Settings, id: &str) -> Result<ProviderInfo, SetupError> {
    let provider = Provider::resolve(id, settings)?;
    let (origin, key_source) = (provider.base_url.origin().ascii_serialization(), provider.key_source());
    Ok(ProviderInfo { id: provider.id, origin, key_source, default_model: provider.default_model })
}

/// Every provider's id: the built-in ones, then the user's.
pub(crate) fn ids(settings: &Settings) -> Vec<&str> {
    if settings.other_providers == Some(false) {
        return settings.model_providers.keys().map(String::as_str).collect();
    }
    let own = settings.model_providers.keys().filter(|id| BUILT_IN.iter().all(|known| known.id != *id));
    BUILT_IN.iter().map(|known| known.id).chain(own.map(String::as_str)).collect()
}

fn base_url(id: &str, settings: &ProviderSettings, built_in: Option<&BuiltIn>) -> Result<Url, SetupError> {
    let key = format!("`model_providers.{id}.base_url`");
    let parse = |text: &str, place: &str| match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(SetupError::Config(format!("{place} must start with http:// or https://"))),
        Err(error) => Err(SetupError::Config(format!("{place} is not a valid address: {error}"))),
    };
    let url_variable = built_in.and_then(|known| known.url_variable);
    let mut url = if let Some(text) = &settings.base_url {
        parse(text, &key)?
    } else if let Some((name, path)) = url_variable
        && let Some(text) = variable(name)
    {
        let mut url = parse(&if name == "OLLAMA_HOST" { ollama_host(&text) } else { text }, name)?;
        let given = url.path().trim_end_matches('/');
        url.set_path(&format!("{}{path}", given.strip_suffix(path).unwrap_or(given)));
        url
    } else {
        let other_way = url_variable.map(|(name, _)| format!(" or {name}")).unwrap_or_default();
        let missing =
            || SetupError::Config(format!("the provider {id:?} has no address; set {key}{other_way}"));
        parse(built_in.and_then(|known| known.base_url).ok_or_else(missing)?, &key)?
    };
    // Correct two common mistakes: the address of a route, and a local server's address without `/v1`.
    let given = url.path().trim_end_matches('/');
    let routes = ["/responses", "/chat/completions", "/messages"];
    let path = routes.iter().find_map(|route| given.strip_suffix(route)).unwrap_or(given).to_owned();
    let is_local = built_in.is_some_and(|known| known.server_kind.is_some());
    url.set_path(if path.is_empty() && is_local { "/v1" } else { &path });
    for (name, value) in &settings.query_params {
        url.query_pairs_mut().append_pair(name, value);
    }
    Ok(url)
}

/// `OLLAMA_HOST` is also the address that the server binds, so it may be `0.0.0.0` or `:11500`.
fn ollama_host(text: &str) -> String {
    let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, format!(":{port}")),
        _ => (authority, if scheme.is_some() { "" } else { ":11434" }.to_owned()),
    };
    let host = if matches!(host, "" | "0.0.0.0" | "[::]") { "localhost" } else { host };
    format!("{}://{host}{port}/{path}", scheme.unwrap_or("http"))
}

#[cfg(test)]
mod tests {
    use super::ollama_host;

    #[test]
    fn reads_ollama_host_in_all_its_forms() {
        for (given, url) in [
            ("0.0.0.0", "http://localhost:11434/"),
            (":11500", "http://localhost:11500/"),
            ("[::1]", "http://[::1]:11434/"),
            ("gpu.example.com:1", "http://gpu.example.com:1/"),
            ("https://example.com/ollama", "https://example.com/ollama"),
        ] {
            assert_eq!(ollama_host(given), url);
        }
    }
}
