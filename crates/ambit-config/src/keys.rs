//! Every key that config.toml may hold.

use Accepts::{
    Choice, Count, Flag, List, Map, Number, Path, Policy, Positive, Secret, Table, Text, Texts, Url,
};

#[derive(Clone, Copy)]
pub(crate) struct KeySpec {
    pub name: &'static str,
    pub kind: Accepts,
    pub about: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Accepts {
    Text,
    /// Text that is never shown.
    Secret,
    Url,
    /// Made absolute, from the folder of the file that holds it.
    Path,
    /// A built-in policy's name, or a path.
    Policy,
    Choice(&'static [&'static str]),
    /// A list of texts, or one text.
    Texts,
    Flag,
    /// A whole number from 0.
    Count,
    /// A whole number from 1.
    Positive,
    /// Any number from 0.
    Number,
    Table(&'static [KeySpec]),
    /// A table whose keys the user chooses.
    Map(&'static Accepts),
    /// A list of tables, each stored under its 1-based index. A higher layer's tables are appended to a lower
    /// layer's.
    List(&'static Accepts),
}

const fn key(name: &'static str, kind: Accepts, about: &'static str) -> KeySpec {
    KeySpec { name, kind, about }
}

/// The newest version of the file format that this build reads.
pub(crate) const VERSION: u64 = 1;

pub(crate) const DEFAULTS: &str = "\
approval_policy = 'on-request'
oss_provider = 'ollama'
project_doc_fallback_filenames = []
project_doc_max_bytes = 32768
";

#[rustfmt::skip]
pub(crate) const TOP: &[KeySpec] = &[
    key("version", Positive, "The form of this file. Optional; only 1 exists."),
    key("model", Text, "The model, as its provider spells it."),
    key("model_provider", Text, "A built-in provider or a key of `model_providers`."),
    key("oss_provider", Text, "The provider that `--oss` picks."),
    key("openai_base_url", Url, "Short for `model_providers.openai.base_url`."),
    key("model_reasoning_effort", Text, "How hard a reasoning model thinks, such as `low` or `high`."),
    key("model_reasoning_summary", Text, "Asks for a summary of the reasoning, such as `auto`."),
    key("model_verbosity", Text, "How long answers are, such as `low`."),
    key("model_context_window", Positive, "The context window in tokens. A local server's lower figure wins."),
    key("model_max_output_tokens", Positive, "The most tokens in one reply."),
    key("model_auto_compact_token_limit", Positive, "The size in tokens at which history is compacted."),
    key("instructions", Text, "Replaces the built-in instructions."),
    key("model_instructions_file", Path, "A file whose text replaces the built-in instructions."),
    key("developer_instructions", Text, "Added after the instructions."),
    key("tool_output_token_limit", Positive, "The most tokens of one tool output that the model sees."),
    key("project_doc_max_bytes", Count, "The budget for a project's AGENTS.md files; 0 leaves them out."),
    key("project_doc_fallback_filenames", Texts, "Files to read in a folder that has no AGENTS.md."),
    key("policy", Policy, "The policy to use without `--policy`."),
    key("ceiling", Policy, "A policy that bounds every run. Only the user's own file may set it."),
    key("sandbox_mode", Choice(&["read-only", "workspace-write", "danger-full-access"]),
        "Codex's modes, which can only narrow the policy. Full access is not given."),
    key("approval_policy", Choice(&["on-request", "never", "untrusted", "on-failure", "granular"]),
        "`never` refuses without asking. The other values mean `on-request`."),
    key("web_search", Choice(&["disabled", "cached", "live"]), "Narrows the policy's `net.search`."),
    key("checkpoints", Flag, "`false` takes no checkpoints, so no turn can be undone."),
    key("hooks", Table(HOOKS), "Commands that run, in the sandbox, around calls and at the end of a turn."),
    key("delegate", Table(DELEGATE), "Bounds on sub-tasks."),
    key("prices", Map(&Table(PRICES)), "The cost of a million tokens, by model."),
    key("models", Map(&Table(MODEL)), "New models, and changes to built-in ones, by name."),
    key("model_providers", Map(&Table(PROVIDER)), "New providers, and changes to built-in ones."),
    key("mcp_servers", Map(&Table(MCP_SERVER)), "MCP servers, by name."),
    key("traces", Table(&COLLECTOR), "An OpenTelemetry collector, which gets a trace of each turn."),
];

/// The extra keys that only the managed file may hold.
#[rustfmt::skip]
pub(crate) const MANAGED: &[KeySpec] = &[
    key("defaults", Table(TOP), "Settings that users may change."),
    key("other_providers", Flag, "Whether providers beyond this file's may be used; `false` if it has `model_providers`."),
    key("other_mcp_servers", Flag, "The same for MCP servers; `false` if it has `mcp_servers`."),
    key("proxy", Url, "The proxy for ambit's own requests, in place of the one that variables name."),
    key("no_proxy", Texts, "Hosts that are reached without that proxy."),
    key("keep_threads_days", Positive, "A thread is deleted once it has not been written for this long."),
    key("decisions", Table(DECISIONS), "Where each decision of the policy is exported."),
];

#[rustfmt::skip]
const COLLECTOR: [KeySpec; 4] = [
    key("endpoint", Url, "The collector's address for OTLP over HTTP, such as `http://localhost:4318`."),
    key("http_headers", Map(&Secret), "Added to every request."),
    key("env_http_headers", Map(&Text), "Headers whose values come from these variables, where set."),
    key("ca_file", Path, "PEM certificates to trust beside the system's."),
];

#[rustfmt::skip]
const DECISIONS: &[KeySpec] = &[
    key("folder", Path, "A folder in which each user appends to UID.jsonl."),
    COLLECTOR[0], COLLECTOR[1], COLLECTOR[2], COLLECTOR[3],
];

#[rustfmt::skip]
const HOOKS: &[KeySpec] = &[
    key("PreToolUse", List(&Table(HOOK_GROUP)), "Before a call, which they can block."),
    key("PostToolUse", List(&Table(HOOK_GROUP)), "After a call."),
    key("Stop", List(&Table(HOOK_GROUP)), "After the model's answer; they can send it back to work."),
];

const HOOK_COMMAND: KeySpec = key("command", Text, "A script for bash, which gets JSON on standard input.");
const HOOK_TIMEOUT: KeySpec = key("timeout", Positive, "How many seconds it may take; 60.");

const HOOK_GROUP: &[KeySpec] = &[
    key("matcher", Text, "A regular expression for the whole name of a tool; every tool if absent."),
    key("hooks", List(&Table(HOOK)), "Several commands for one matcher."),
    HOOK_COMMAND,
    HOOK_TIMEOUT,
];

const HOOK: &[KeySpec] = &[key("type", Text, "Only `command` is run."), HOOK_COMMAND, HOOK_TIMEOUT];

const DELEGATE: &[KeySpec] = &[
    key("max_depth", Count, "How deep sub-tasks may nest; 1. With 0 there is no `delegate` tool."),
    key("policies", Map(&Policy), "Policies that a sub-task can be narrowed to, by name."),
];

const PRICES: &[KeySpec] = &[
    key("input", Number, "Input that is not cached."),
    key("cached_input", Number, "Input read from the cache; as `input` if absent."),
    key("cache_write", Number, "Input written to the cache; as `input` if absent."),
    key("output", Number, "Output, reasoning included."),
];

#[rustfmt::skip]
const MODEL: &[KeySpec] = &[
    key("like", Text, "A built-in model to start from, such as the one behind a deployment's name."),
    key("context_window", Positive, "The context window in tokens."),
    key("max_output_tokens", Positive, "The most tokens in one reply."),
    key("reasoning", Choice(&["none", "effort", "budget", "adaptive"]), "How it is asked to reason."),
    key("reasoning_effort", Text, "Its default for `model_reasoning_effort`."),
    key("reasoning_summary", Text, "Its default for `model_reasoning_summary`."),
    key("verbosity", Text, "Its default for `model_verbosity`."),
    key("images", Flag, "Whether it can see images."),
    key("tool_family", Choice(&["patch", "replace", "code"]), "The kind of tools that it gets."),
];

#[rustfmt::skip]
const PROVIDER: &[KeySpec] = &[
    key("name", Text, "What messages call the provider."),
    key("base_url", Url, "The API's address, usually ending in `/v1`."),
    key("wire_api", Choice(&["responses", "chat", "messages"]),
        "OpenAI Responses (the default), Chat Completions or Anthropic Messages."),
    key("env_key", Text, "The variable that holds the key."),
    key("env_key_instructions", Text, "Shown when that variable is not set."),
    key("experimental_bearer_token", Secret, "The key itself. Prefer `env_key` or `auth`."),
    key("requires_openai_auth", Flag, "Short for `env_key = \"OPENAI_API_KEY\"`."),
    key("auth", Table(AUTH), "A command that prints the key."),
    key("query_params", Map(&Secret), "Added to every address."),
    key("http_headers", Map(&Secret), "Added to every request."),
    key("env_http_headers", Map(&Text), "Headers whose values come from these variables, where set."),
    key("ca_file", Path, "PEM certificates to trust beside the system's."),
    key("supports_websockets", Flag, "Use Responses over WebSocket."),
    key("request_max_retries", Count, "Retries of one request; 12 if neither this nor the next is set."),
    key("stream_max_retries", Count, "The same. If both are set, the larger counts."),
    key("stream_idle_timeout_ms", Positive, "The silence after which a request is retried; 300000."),
    key("websocket_connect_timeout_ms", Positive, "The wait for a WebSocket before using HTTP; 15000."),
];

#[rustfmt::skip]
const AUTH: &[KeySpec] = &[
    key("command", Text, "The program. It runs outside the sandbox, unless a call could have changed it."),
    key("args", Texts, "Its arguments."),
    key("cwd", Path, "Its folder."),
    key("timeout_ms", Positive, "How long it may take; 30000."),
    key("refresh_interval_ms", Count, "The age at which a key is fetched again; 300000. With 0, only after a 401."),
];

#[rustfmt::skip]
const MCP_SERVER: &[KeySpec] = &[
    key("command", Text, "The program of a stdio server."),
    key("args", Texts, "Its arguments."),
    key("env", Map(&Secret), "Variables to set for it."),
    key("env_vars", Texts, "Variables to pass on to it."),
    key("cwd", Path, "Its folder; the workspace if absent."),
    key("url", Url, "The address of a streamable HTTP server."),
    key("bearer_token_env_var", Text, "The variable that holds its token."),
    key("http_headers", Map(&Secret), "Added to every request."),
    key("env_http_headers", Map(&Text), "Headers whose values come from these variables, where set."),
    key("ca_file", Path, "PEM certificates to trust beside the system's."),
    key("scopes", Texts, "The OAuth scopes that `ambit mcp login` asks for."),
    key("oauth", Table(OAUTH), "How ambit names itself when logging in, if it cannot just register."),
    key("enabled", Flag, "`false` leaves the server out."),
    key("required", Flag, "`true` stops the run if the server does not start."),
    key("enabled_tools", Texts, "Offer only these tools."),
    key("disabled_tools", Texts, "Do not offer these tools."),
    key("startup_timeout_sec", Number, "How long it may take to start; 30."),
    key("tool_timeout_sec", Number, "How long one call may take; 300."),
];

#[rustfmt::skip]
const OAUTH: &[KeySpec] = &[
    key("client_id", Text, "A client that is already registered."),
    key("client_secret_env_var", Text, "The variable that holds that client's secret."),
    key("client_metadata_url", Url, "A client ID metadata document, used where the server takes one."),
    key("callback_port", Positive, "The loopback port that the browser comes back to; any if absent."),
];
