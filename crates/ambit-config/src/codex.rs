//! The keys of a Codex config.toml that ambit does not use.

/// Codex keys that ambit ignores, at any depth. Without this list, one that resembles a key of ambit's would be
/// reported as a typo.
#[rustfmt::skip]
pub(crate) const UNUSED: &[&str] = &[
    "agents", "analytics", "apps", "bearer_token", "chatgpt_base_url", "check_for_update_on_startup",
    "compact_prompt", "features", "feedback", "file_opener", "hide_agent_reasoning", "history",
    "model_supports_reasoning_summaries", "notice", "notify", "otel", "permissions", "personality",
    "plugins", "profiles", "project_root_markers", "projects", "review_model", "sandbox_workspace_write",
    "shell_environment_policy", "show_raw_agent_reasoning", "skills", "startup_timeout_ms", "tools", "tui",
    "type",
];

/// Whether an unused key may have restricted Codex, in which case ignoring it allows more than the user meant.
pub(crate) fn restricts(path: &[String]) -> bool {
    let Some(name) = path.last() else { return false };
    name.contains("permissions") || name.contains("approval") || path.len() == 3 && name == "tools"
}

/// What to use instead of an unused key, if ambit has an equivalent.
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
