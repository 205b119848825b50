//! What becomes of the keys that a Codex config.toml holds.

use serde_json::Value;

use crate::layer::{Layer, Setting};

/// Keys of Codex that mean nothing here, at any depth. Listing them keeps one that resembles a key
/// of ours from being taken for a slip.
#[rustfmt::skip]
pub(crate) const UNUSED: &[&str] = &[
    "agents", "analytics", "apps", "bearer_token", "chatgpt_base_url", "check_for_update_on_startup",
    "compact_prompt", "features", "feedback", "file_opener", "hide_agent_reasoning", "history",
    "model_supports_reasoning_summaries", "notice", "notify", "otel", "permissions", "personality",
    "plugins", "profiles", "project_root_markers", "projects", "review_model", "sandbox_workspace_write",
    "shell_environment_policy", "show_raw_agent_reasoning", "skills", "startup_timeout_ms", "tools", "tui",
    "type", "web_search",
];

/// Turns Codex's ways of saying a thing into ours, within one layer, so that layers compare like with like.
pub(crate) fn translate(layer: &mut Layer) {
    let key = |path: &str| path.split('.').map(str::to_owned).collect::<Vec<_>>();
    if let Some(Setting { value, origin }) = layer.settings.get(&key("sandbox_mode"))
        && value == "danger-full-access"
    {
        layer.notes.push(format!(
            "{origin}: the sandbox cannot be switched off, so `danger-full-access` means `workspace-write`; to \
             allow more, write a policy (`ambit policy init`)"
        ));
    }
    if let Some(setting) = layer.settings.get_mut(&key("approval_policy"))
        && setting.value != "never"
    {
        setting.value = Value::from("on-request");
    }
    if let Some(setting) = layer.settings.remove(&key("openai_base_url")) {
        layer.settings.entry(key("model_providers.openai.base_url")).or_insert(setting);
    }
}

/// Whether an unused key may have restricted Codex, so that passing over it allows more than was meant.
pub(crate) fn restricts(path: &[String]) -> bool {
    let Some(name) = path.last() else { return false };
    name.contains("permissions") || name.contains("approval") || path.len() == 3 && name == "tools"
}

/// What to do in place of an unused key, where there is something to do.
pub(crate) fn advice(name: &str) -> Option<&'static str> {
    match name {
        "sandbox_workspace_write" => Some("use `fs.write` and `net.allow` in a policy"),
        "shell_environment_policy" => Some("use `env.pass` and `env.set` in a policy"),
        "profiles" => Some("a profile is a file, NAME.config.toml"),
        "bearer_token" => Some("use `bearer_token_env_var`"),
        "startup_timeout_ms" => Some("use `startup_timeout_sec`"),
        _ => None,
    }
}
