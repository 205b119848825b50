//! Converts the parameters of an editor's requests to ambit's types. Unknown fields are ignored.
//!
//! This does not use `agent-client-protocol-schema`, which turns on serde_json's `preserve_order` for the whole
//! program. That would reorder the keys of every model request, and journals store hashes of those bytes.

use std::path::PathBuf;

use ambit_agent::Task;
use ambit_protocol::{Part, clip};
use serde_json::{Map, Value, json};

use crate::rpc::Fault;

pub(crate) const COMPACT: &str = "compact";

pub(crate) fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str, Fault> {
    object[key].as_str().ok_or_else(|| Fault::params(format!("`{key}` must be a string")))
}

pub(crate) fn folder(params: &Value) -> Result<PathBuf, Fault> {
    let cwd = PathBuf::from(text(params, "cwd")?);
    if cwd.is_absolute() { Ok(cwd) } else { Err(Fault::params("`cwd` must be an absolute path")) }
}

fn list<'a>(object: &'a Value, key: &str) -> Result<&'a [Value], Fault> {
    match &object[key] {
        Value::Null => Ok(&[]),
        Value::Array(list) => Ok(list),
        _ => Err(Fault::params(format!("`{key}` must be a list"))),
    }
}

/// The editor's MCP servers in the form of `mcp_servers` in config, and a warning for each that cannot be used.
pub(crate) fn servers(params: &Value) -> Result<(Map<String, Value>, Vec<String>), Fault> {
    let (mut servers, mut warnings) = (Map::new(), Vec::new());
    for server in list(params, "mcpServers")? {
        let pairs = |key| -> Result<Map<String, Value>, Fault> {
            let pair = |pair| Ok((text(pair, "name")?.into(), text(pair, "value")?.into()));
            list(server, key)?.iter().map(pair).collect()
        };
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = text(server, "name")?.chars().map(plain).take(64).collect();
        let settings = match server["type"].as_str() {
            _ if name.is_empty() || servers.contains_key(&name) => Err("it has no name of its own"),
            None | Some("stdio") => Ok(
                json!({ "command": text(server, "command")?, "args": list(server, "args")?, "env": pairs("env")? }),
            ),
            Some("http") => Ok(json!({ "url": text(server, "url")?, "http_headers": pairs("headers")? })),
            Some(_) => Err("ambit speaks only stdio and streamable HTTP"),
        };
        match settings {
            Ok(settings) => drop(servers.insert(name, settings)),
            Err(why) => warnings.push(format!("the editor's MCP server `{name}` is ignored: {why}")),
        }
    }
    Ok((servers, warnings))
}

pub(crate) fn task(params: &Value) -> Result<Task, Fault> {
    let content = list(params, "prompt")?.iter().map(part).collect::<Result<Vec<_>, _>>()?;
    match &content[..] {
        [Part::Text(text)] if text.trim().strip_prefix('/') == Some(COMPACT) => Ok(Task::Compact),
        parts if parts.iter().all(|part| matches!(part, Part::Text(text) if text.trim().is_empty())) => {
            Err(Fault::params("the prompt is empty"))
        }
        _ => Ok(Task::Message(content)),
    }
}

/// Converts a block of a prompt. A link is not read here: the model reads it with its tools, under the policy.
fn part(block: &Value) -> Result<Part, Fault> {
    let resource = &block["resource"];
    match text(block, "type")? {
        "text" => Ok(Part::Text(text(block, "text")?.into())),
        "image" => image(block, "data"),
        "resource_link" => Ok(Part::Text(format!("@{}", place(text(block, "uri")?)))),
        "resource" if resource["text"].is_string() => {
            let (from, content) = (Value::from(place(text(resource, "uri")?)), text(resource, "text")?);
            Ok(Part::Text(format!("<attached from={from}>\n{}\n</attached>", content.trim_end_matches('\n'))))
        }
        "resource" => {
            image(resource, "blob").or_else(|_| Ok(Part::Text(format!("@{}", place(text(resource, "uri")?)))))
        }
        other => Err(Fault::params(format!("ambit cannot take `{}` in a prompt", clip(other, 80)))),
    }
}

fn image(block: &Value, key: &str) -> Result<Part, Fault> {
    let fitted = ambit_image::fit_base64(text(block, key)?);
    Ok(fitted.map_err(|why| Fault::params(format!("cannot take a picture in the prompt: {why}")))?.part)
}

/// The path of a `file:` URI. Any other URI is returned unchanged.
fn place(uri: &str) -> String {
    let Some(path) = uri.strip_prefix("file://") else { return uri.into() };
    percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_address_becomes_its_path() {
        assert_eq!(place("file:///my%20work/%E6%97%A5.rs"), "/my work/日.rs");
        assert_eq!(place("file:///100%/%日"), "/100%/%日");
        assert_eq!(place("https://example.com/a%20b"), "https://example.com/a%20b");
    }
}
