//! The rules that the vendors publish for a request, in their API references, SDKs and error messages.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

type Verdict = Result<(), String>;

macro_rules! rule {
    ($holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

/// Why a vendor would refuse this body in the format `api`: `responses`, `chat` or `messages`.
pub fn check_request(api: &str, body: &Value) -> Verdict {
    match api {
        "responses" => responses(body),
        "chat" => chat(body),
        _ => messages(body),
    }
}

fn responses(body: &Value) -> Verdict {
    let functions = list(&body["tools"]).iter().filter(|tool| tool["type"] == "function");
    tools(functions.collect(), "parameters")?;
    let (input, mut calls) = (list(&body["input"]), Calls::default());
    for (at, item) in input.iter().enumerate() {
        let (kind, id) = (text(&item["type"]), text(&item["call_id"]));
        if kind.ends_with("_call") {
            rule!((1..=64).contains(&id.len()), "input[{at}].call_id: wrong length");
            calls.open(&format!("{kind}_output {id}"), &item["name"])?;
        } else if kind.ends_with("_call_output") {
            calls.close(&format!("{kind} {id}"))?;
        } else if kind == "reasoning" {
            rule!(item["encrypted_content"].is_string(), "input[{at}]: items are not stored");
            let next = input.get(at + 1).unwrap_or(&Value::Null);
            rule!(next["id"].is_string(), "input[{at}]: reasoning without its required following item");
        } else if item["role"] != "assistant" {
            calls.none_open()?;
        }
        let parts = list(&item["content"]).iter().chain(list(&item["output"]));
        parts.filter_map(|part| part["image_url"].as_str()).try_for_each(data_url)?;
    }
    calls.none_open()
}

fn chat(body: &Value) -> Verdict {
    rule!(list(&body["tools"]).len() <= 128, "tools: array too long");
    tools(list(&body["tools"]).iter().map(|tool| &tool["function"]).collect(), "parameters")?;
    let (is_mistral, mut calls) = (text(&body["model"]).contains("stral"), Calls::default());
    for (at, message) in list(&body["messages"]).iter().enumerate() {
        if message["role"] == "tool" {
            rule!(message["content"].is_string(), "messages[{at}]: only a user's message may hold an image");
            calls.close(text(&message["tool_call_id"]))?;
            continue;
        }
        calls.none_open()?;
        rule!(message["content"] != "" || message["tool_calls"][0].is_object(), "messages[{at}] is empty");
        for call in list(&message["tool_calls"]) {
            let id = text(&call["id"]);
            rule!(is_name(id, "_-", 40), "messages[{at}]: the id {id:?} is not valid");
            rule!(!is_mistral || id.len() == 9 && is_name(id, "", 9), "{id:?} is not 9 letters or digits");
            let arguments = serde_json::from_str::<Value>(text(&call["function"]["arguments"]));
            rule!(
                arguments.is_ok_and(|json| json.is_object()),
                "messages[{at}]: arguments are not an object"
            );
            calls.open(id, &call["function"]["name"])?;
        }
        list(&message["content"])
            .iter()
            .filter_map(|part| part["image_url"]["url"].as_str())
            .try_for_each(data_url)?;
    }
    calls.none_open()
}

fn messages(body: &Value) -> Verdict {
    rule!(body["max_tokens"].is_u64(), "max_tokens: field required");
    rule!(body["messages"][0]["role"] == "user", "the first message must be the user's");
    tools(list(&body["tools"]).iter().collect(), "input_schema")?;
    let keys = list(&body["tools"]).iter().filter_map(|tool| tool["input_schema"]["properties"].as_object());
    for key in keys.flat_map(|properties| properties.keys()) {
        rule!(is_name(key, "_.-", 64), "the property key {key:?} does not match the pattern");
    }
    let mut calls = Calls::default();
    for (at, message) in list(&body["messages"]).iter().enumerate() {
        let blocks = list(&message["content"]);
        rule!(["user", "assistant"].contains(&text(&message["role"])), "messages.{at}: unexpected role");
        rule!(blocks.last().is_some_and(|block| block["type"] != "thinking"), "messages.{at} says nothing");
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result");
        for result in results.clone() {
            rule!(
                result["is_error"] != true || result["content"] != "",
                "messages.{at}: an error without content"
            );
            calls.close(text(&result["tool_use_id"]))?;
        }
        calls.none_open()?;
        for block in blocks[results.clone().count()..].iter().chain(results.flat_map(|r| list(&r["content"])))
        {
            let (id, source) = (text(&block["id"]), &block["source"]);
            match text(&block["type"]) {
                "text" if text(&block["text"]).trim().is_empty() => {
                    return Err(format!("messages.{at}: blank text"));
                }
                "thinking" if text(&block["signature"]).is_empty() => {
                    return Err(format!("messages.{at}: no signature"));
                }
                "tool_result" => return Err(format!("messages.{at}: results must come first")),
                "image" => image(text(&source["media_type"]), text(&source["data"]))?,
                "tool_use" => {
                    rule!(
                        is_name(id, "_-", 64) && block["input"].is_object(),
                        "messages.{at}: bad id or input"
                    );
                    calls.open(id, &block["name"])?;
                }
                _ => {}
            }
        }
    }
    calls.none_open()
}

/// Pairs calls with their outputs.
#[derive(Default)]
struct Calls {
    seen: HashSet<String>,
    open: HashSet<String>,
}

impl Calls {
    fn open(&mut self, id: &str, name: &Value) -> Verdict {
        rule!(is_name(text(name), "_-", 64), "the name {name} of a call does not match the pattern");
        rule!(self.seen.insert(id.into()) && self.open.insert(id.into()), "the id {id:?} is not unique");
        Ok(())
    }

    fn close(&mut self, id: &str) -> Verdict {
        rule!(self.open.remove(id), "no call was found for the output {id:?}");
        Ok(())
    }

    fn none_open(&self) -> Verdict {
        rule!(self.open.is_empty(), "no output was found for {:?}", self.open);
        Ok(())
    }
}

fn tools(all: Vec<&Value>, key: &str) -> Verdict {
    let mut names = HashSet::new();
    for tool in all {
        let (name, top) = (text(&tool["name"]), &tool[key]);
        rule!(
            is_name(name, "_-", 64) && names.insert(name),
            "the tool name {name:?} is not valid or not unique"
        );
        let combines = ["oneOf", "anyOf", "allOf", "enum", "not"].iter().any(|word| top.get(word).is_some());
        rule!(
            top["type"] == "object" && !combines,
            "the schema of {name} must be a plain object at the top level"
        );
        schema(top).map_err(|why| format!("the schema of {name} is not valid: {why}"))?;
    }
    Ok(())
}

fn schema(at: &Value) -> Verdict {
    rule!(at["type"] != "array" || at.get("items").is_some(), "an array lacks `items`");
    rule!(!at["items"].is_array(), "`items` is a list");
    rule!(at.get("required").is_none_or(Value::is_array), "`required` is not a list");
    rule!(at.get("description").is_none_or(Value::is_string), "`description` is not a string");
    let named = at["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    named.chain(at.get("items")).chain(list(&at["anyOf"])).try_for_each(schema)
}

fn data_url(url: &str) -> Verdict {
    let (media_type, data) =
        url.trim_start_matches("data:").split_once(";base64,").ok_or("not a data URL")?;
    image(media_type, data)
}

/// Anthropic's limits, which are the strictest. The longest side is that of a request with many images.
fn image(media_type: &str, data: &str) -> Verdict {
    rule!(data.len() <= 5 << 20, "the image exceeds 5 MB");
    let bytes = BASE64_STANDARD.decode(data).map_err(|_| "the image is not in base64")?;
    let starts: [(&str, &[u8]); 4] = [
        ("image/png", b"\x89PNG"),
        ("image/jpeg", b"\xff\xd8"),
        ("image/gif", b"GIF8"),
        ("image/webp", b"RIFF"),
    ];
    rule!(
        starts.iter().any(|(kind, start)| *kind == media_type && bytes.starts_with(start)),
        "not {media_type}"
    );
    if let Some(size) = bytes.get(16..24).filter(|_| media_type == "image/png") {
        let mut sides = size.chunks(4).map(|side| u32::from_be_bytes(side.try_into().unwrap()));
        rule!(sides.all(|side| side <= 2000), "an image dimension exceeds 2000 pixels");
    }
    Ok(())
}

fn is_name(name: &str, marks: &str, max_length: usize) -> bool {
    (1..=max_length).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
