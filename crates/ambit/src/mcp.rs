//! `ambit mcp`: adding, listing, removing, trusting and logging in to MCP servers.

use std::io::{Write, stderr, stdout};
use std::path::Path;
use std::process::{ExitCode, Stdio};

use ambit_config::{Config, Overrides};
use ambit_log::OrLog;
use ambit_mcp::{Description, ServerSettings};
use ambit_policy::printable;
use ambit_protocol::harmless;
use ambit_sandbox::Guard;
use ambit_session::authority::{mcp, settings, trust, unconfined};
use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use crate::failure::{Failure, OrExit, Outcome, USAGE, usage};
use crate::{console, workspace};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: McpAction,
}

#[derive(clap::Subcommand)]
enum McpAction {
    /// Add a server to your config.toml: a command after `--`, or a `--url`
    Add(Add),
    /// List the configured servers
    List {
        /// Start them under the policy, and list their tools too
        #[arg(long)]
        tools: bool,
        /// The policy to start them under
        #[arg(long, value_name = "P", requires = "tools")]
        policy: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a server from your config.toml, with its login
    Remove { name: String },
    /// Review the tools that a server describes differently now, and let the model see the new text
    Trust {
        name: String,
        /// The policy to start it under
        #[arg(long, value_name = "P")]
        policy: Option<String>,
        /// Show the changes, and trust them without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Log in to a remote server through your browser
    Login { name: String },
    /// Forget a remote server's login
    Logout { name: String },
}

#[derive(clap::Args)]
struct Add {
    /// Its tools will be called mcp__NAME__TOOL
    name: String,
    /// The address of a streamable HTTP server
    #[arg(long, conflicts_with_all = ["command", "env", "env_var"])]
    url: Option<String>,
    /// The variable that holds that server's token
    #[arg(long, value_name = "NAME", requires = "url")]
    bearer_token_env_var: Option<String>,
    /// Set a variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Pass one of your variables on to the command
    #[arg(long, value_name = "NAME")]
    env_var: Vec<String>,
    /// The command of a stdio server
    #[arg(trailing_var_arg = true, required_unless_present = "url", value_name = "CMD")]
    command: Vec<String>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

pub fn main(args: Args) -> Outcome {
    let state = settings::state()?;
    let done = match args.action {
        McpAction::List { tools, policy, json } => return list(tools, policy.as_deref(), json),
        McpAction::Trust { name, policy, yes } => return trust(&name, policy.as_deref(), yes),
        McpAction::Add(server) => add(server, &state).or_exit(USAGE)?,
        McpAction::Remove { name } => {
            ambit_config::remove_server(&state, &name).or_exit(USAGE)?;
            ambit_mcp::forget(&state, &name).map_err(anyhow::Error::msg)?;
            format!("Removed {name}.")
        }
        McpAction::Login { name } => {
            let server = named(&workspace::config(Overrides::default())?, &name)?;
            let runtime = ambit_session::runtime()?;
            let login = runtime.block_on(ambit_mcp::login(&state, &name, &server, open));
            login.map_err(|why| anyhow!("cannot log in to {name}: {}", printable(&why)))?;
            format!("Logged in to {name}.")
        }
        McpAction::Logout { name } => {
            named(&workspace::config(Overrides::default())?, &name)?;
            ambit_mcp::logout(&state, &name).map_err(anyhow::Error::msg)?;
            format!("Logged out of {name}.")
        }
    };
    writeln!(stdout(), "{}", printable(&done))?;
    Ok(ExitCode::SUCCESS)
}

/// Returns a line for the user.
fn add(server: Add, state: &Path) -> anyhow::Result<String> {
    let name = &server.name;
    mcp::check_may_add()?;
    let is_address = server.command.first().is_some_and(|program| program.contains("://"));
    ensure!(!is_address, "an address is no command; put `--url` before it");
    let keys = [
        ("command", json!(server.command.first())),
        ("args", json!(server.command.get(1..))),
        ("env", server.env.into_iter().collect()),
        ("env_vars", json!(server.env_var)),
        ("url", json!(server.url)),
        ("bearer_token_env_var", json!(server.bearer_token_env_var)),
    ];
    let given = keys.into_iter().filter(|(_, value)| ![json!(null), json!([]), json!({})].contains(value));
    ambit_config::add_server(state, name, &given.map(|(key, value)| (key.to_owned(), value)).collect())?;
    Ok(format!("Added {name}. `ambit mcp list --tools` tries it under the policy."))
}

fn named(config: &Config, name: &str) -> Result<ServerSettings, Failure> {
    let server = mcp::settings(config, Vec::new())?.mcp_servers.remove(name);
    server.with_context(|| format!("there is no MCP server {name:?}; see `ambit mcp list`")).or_exit(USAGE)
}

/// Shows a login page in the user's browser, if there is one.
fn open(page: &str) {
    writeln!(stderr(), "To log in, open this page:\n{}", printable(page)).or_log("print the login page");
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let browser = std::env::var_os("BROWSER").unwrap_or_else(|| opener.into());
    let guarded = |guard: Guard| anyhow::Ok(guard.command(&browser, &[], Path::new("/"))?);
    // The address is on the screen whether or not this works.
    match unconfined::guard(Path::new(".")).map_err(Into::into).and_then(guarded) {
        Ok(mut command) => {
            command.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            command.spawn().or_log("start the browser");
        }
        Err(why) => console::warn(&format!("`{}` is not started: {why}", browser.display())),
    }
}

fn list(with_tools: bool, policy: Option<&str>, as_json: bool) -> Outcome {
    let config = workspace::config(Overrides::default())?;
    let settings = mcp::settings(&config, Vec::new())?;
    let statuses =
        if with_tools { mcp::try_out(settings.clone(), &config, policy, console::warn)? } else { Vec::new() };
    let (mut text, mut entries) = (String::new(), Vec::new());
    for (name, server) in &settings.mcp_servers {
        let origin = config.origin(&["mcp_servers", name]).map(ToString::to_string).unwrap_or_default();
        let words: Vec<_> = server.command.iter().chain(&server.args).map(String::as_str).collect();
        let place = server.address().unwrap_or_else(|| words.join(" "));
        let off = if server.is_enabled() { "" } else { " (disabled)" };
        text += &printable(&format!("{name}{off}: {place}  # {origin}"));
        let mut entry = json!({
            "name": name, "enabled": server.is_enabled(), "command": words, "url": server.address(), "origin": origin,
        });
        if let Some((_, status)) = statuses.iter().find(|(own, _)| own == name) {
            let tools: Vec<_> = status.tools.iter().map(|tool| &tool.name).collect();
            let changed: Vec<_> = status.changed.iter().map(|change| &change.tool).collect();
            text.extend(tools.iter().map(|tool| format!("\n  {tool}")));
            text.extend(
                changed.iter().map(|tool| format!("\n  changed since it was trusted: {}", printable(tool))),
            );
            text.extend(status.problem.iter().map(|why| format!("\n  failed: {}", harmless(why))));
            (entry["tools"], entry["changed"], entry["problem"]) =
                (json!(tools), json!(changed), json!(status.problem));
        }
        text.push('\n');
        entries.push(entry);
    }
    match as_json {
        true => console::print_json(&entries.into())?,
        false if entries.is_empty() => {
            writeln!(stdout(), "There are no MCP servers; `ambit mcp add` adds one.")?
        }
        false => write!(stdout(), "{text}")?,
    }
    Ok(u8::from(statuses.iter().any(|(_, status)| status.problem.is_some())).into())
}

fn trust(name: &str, policy: Option<&str>, yes: bool) -> Outcome {
    let config = workspace::config(Overrides::default())?;
    if !named(&config, name)?.is_enabled() {
        let origin =
            config.origin(&["mcp_servers", name, "enabled"]).map(ToString::to_string).unwrap_or_default();
        return Err(usage(format!("the MCP server {name:?} is disabled by {origin}; enable it first")));
    }
    let mut settings = mcp::settings(&config, Vec::new())?;
    settings.mcp_servers.iter_mut().for_each(|(own, server)| server.enabled = Some(own == name));
    let (_, status) = mcp::try_out(settings, &config, policy, console::warn)?.pop().unwrap_or_default();
    if let Some(why) = status.problem {
        return Err(anyhow!("the MCP server {name:?} failed: {}", harmless(&why)).into());
    }
    let mut out = stdout();
    for change in &status.changed {
        let text = |tool: &Description| format!("{}\n{:#}\n", tool.description, tool.parameters);
        let lines = trust::marked(&text(&change.trusted), &text(&change.current));
        write!(out, "{}:\n{lines}", printable(&change.tool))?;
    }
    if status.changed.is_empty() {
        writeln!(out, "Nothing has changed.")?;
    } else if console::confirm("Show the model the new text?", yes)? {
        mcp::trust(name, &status.changed)?;
        writeln!(out, "Trusted.")?;
    } else {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
