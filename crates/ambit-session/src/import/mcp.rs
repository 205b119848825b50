//! Turns the servers of `.mcp.json` into entries of `mcp_servers`.

use ambit_config::import::{Setting, has_key, with_settings};
use ambit_secrets::find_secrets;
use serde_json::{Map, Value, json};

const HOLDS_SECRET: &str =
    "it holds a secret, which does not belong in a repository; add it with `ambit mcp add`";

/// The config `text` with each of `servers` that it lacks.
pub(super) fn with_servers(
    text: String,
    servers: &Value,
    left_out: &mut Vec<String>,
) -> Result<String, String> {
    let Some(all) = servers.as_object() else {
        left_out.push("`mcpServers`, which is not an object".into());
        return Ok(text);
    };
    // These are the values that a masked copy of the file would hide.
    let mut secrets = ambit_secrets::values(super::MCP_FILE.as_ref(), format!("{servers:#}").as_bytes());
    secrets.retain(|secret| !secret.contains("${"));
    let mut settings: Vec<Setting> = Vec::new();
    for (name, server) in all.iter().filter(|(name, _)| !has_key(&text, &["mcp_servers", name])) {
        let mut notes = Vec::new();
        match (Translation { secrets: &secrets, notes: &mut notes }).server(server) {
            Ok(keys) => {
                let setting = |(key, value)| (vec!["mcp_servers".into(), name.clone(), key], value);
                settings.extend(keys.into_iter().map(setting));
                left_out.extend(notes.iter().map(|note| format!("of the server `{name}`, {note}")));
            }
            Err(why) => left_out.push(format!("the server `{name}`, since {why}")),
        }
    }
    if settings.is_empty() { Ok(text) } else { with_settings(&text, &settings) }
}

struct Translation<'a> {
    secrets: &'a [String],
    notes: &'a mut Vec<String>,
}

impl Translation<'_> {
    fn server(&mut self, server: &Value) -> Result<Map<String, Value>, String> {
        let server = server.as_object().ok_or("it is not an object")?;
        let mut keys = Map::new();
        for (key, value) in server {
            match (key.as_str(), value) {
                ("type", kind) if ["stdio", "http", "streamable-http"].iter().any(|known| kind == known) => {}
                ("type", _) => return Err("ambit speaks only stdio and streamable HTTP".into()),
                ("url", url)
                    if !url.as_str().is_some_and(|url| url.starts_with("http") && url.contains("://")) =>
                {
                    return Err("its `url` does not start with http:// or https://".into());
                }
                ("command" | "url", value) => _ = keys.insert(key.clone(), self.literal(value)?),
                ("args", Value::Array(all)) => {
                    keys.insert(
                        key.clone(),
                        all.iter().map(|value| self.literal(value)).collect::<Result<_, _>>()?,
                    );
                }
                ("env", Value::Object(all)) => self.variables(all, &mut keys)?,
                ("headers", Value::Object(all)) => self.headers(all, &mut keys)?,
                ("disabled", Value::Bool(is_off)) => {
                    keys.extend(is_off.then(|| ("enabled".into(), false.into())))
                }
                _ => self.notes.push(format!("`{key}`, which ambit does not use")),
            }
        }
        if keys.contains_key("command") == keys.contains_key("url") {
            return Err("it needs either `command` or `url`".into());
        }
        Ok(keys)
    }

    fn is_secret(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret)) || !find_secrets(text).is_empty()
    }

    fn literal(&self, value: &Value) -> Result<Value, String> {
        match value.as_str().map_or_else(|| value.to_string(), String::from) {
            text if text.contains("${") => {
                Err("ambit expands no `${…}` there; add it with `ambit mcp add`".into())
            }
            text if self.is_secret(&text) => Err(HOLDS_SECRET.into()),
            text => Ok(text.into()),
        }
    }

    fn variables(&mut self, all: &Map<String, Value>, keys: &mut Map<String, Value>) -> Result<(), String> {
        let mut passed = Vec::new();
        for (name, value) in all {
            let text = value.as_str().unwrap_or_default();
            if variable(text) == Some(name) {
                passed.push(name.clone());
            } else if !text.contains("${") && (ambit_audit::looks_secret(name) || self.is_secret(text)) {
                self.notes.push(format!(
                    "the value of {name}, which may be a secret; export it before you start ambit"
                ));
                passed.push(name.clone());
            } else {
                keys.entry("env").or_insert(json!({}))[name] = self.literal(value)?;
            }
        }
        keys.extend((!passed.is_empty()).then(|| ("env_vars".into(), passed.into())));
        Ok(())
    }

    fn headers(&self, all: &Map<String, Value>, keys: &mut Map<String, Value>) -> Result<(), String> {
        for (name, value) in all {
            let (text, is_login) =
                (value.as_str().unwrap_or_default(), name.eq_ignore_ascii_case("authorization"));
            match (text.strip_prefix("Bearer ").and_then(variable).filter(|_| is_login), variable(text)) {
                (Some(token), _) => _ = keys.insert("bearer_token_env_var".into(), token.into()),
                (_, Some(whole)) => keys.entry("env_http_headers").or_insert(json!({}))[name] = whole.into(),
                _ if is_login || ambit_audit::looks_secret(&name.replace('-', "_")) => {
                    return Err(HOLDS_SECRET.into());
                }
                _ => keys.entry("http_headers").or_insert(json!({}))[name] = self.literal(value)?,
            }
        }
        Ok(())
    }
}

/// The name in `${NAME}`, if that is all of `text`.
fn variable(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${")?.strip_suffix('}')?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}
