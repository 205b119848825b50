//! The registries that the user's package managers use, which add-ons grant by variable.
//!
//! Only the user's own settings count: the environment, files that no call can write, and at last what an
//! installed tool reports as its default. A repository cannot point a grant at a host of its choice.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use ambit_log::OrLog;
use ambit_policy::{HOST_VARIABLES, HostPattern, Policy, normal_host};
use toml::de::{DeTable, DeValue};

use crate::guard::Guard;
use crate::host::Host;

const USE_CARGO: &str = "run `cargo search serde` once outside ambit, so that cargo records its registry";

impl Host {
    /// Gives values to the variables for hosts that `policy` uses, and returns a warning for each that has none.
    ///
    /// `Run::start` does this itself. It may start a package manager to ask it.
    pub fn find_registries(&mut self, policy: &Policy) -> Vec<String> {
        let (mut warnings, guard) = (Vec::new(), OnceCell::new());
        for &name in HOST_VARIABLES.iter().filter(|name| policy.uses(name)) {
            if self.variables.hosts.contains_key(name) {
                continue;
            }
            let guard = guard.get_or_init(|| Guard::new(policy, self));
            let (found, remedy) = match name {
                "NPM_REGISTRY" => (npm(guard), "set npm_config_registry"),
                "PYPI_INDEX" => (pip(guard), "set PIP_INDEX_URL"),
                "GO_PROXY" => (go(guard), "set GOPROXY"),
                _ => (cargo(guard), USE_CARGO),
            };
            let (mut hosts, urls): (Vec<_>, Vec<_>) = found.iter().filter_map(|url| parse(url)).unzip();
            hosts.sort();
            hosts.dedup();
            match urls.into_iter().next() {
                Some(url) => drop(self.variables.urls.insert(name.into(), url)),
                None => warnings
                    .push(format!("${name} has no value on this machine, so it grants nothing: {remedy}")),
            }
            self.variables.hosts.insert(name.into(), hosts);
        }
        warnings
    }
}

/// The registry, then those of scopes.
fn npm(guard: &Guard) -> Vec<String> {
    let host = &guard.host;
    let file = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"].iter().find_map(|name| host.path_var(name));
    let settings = ini_settings(guard, &file.unwrap_or_else(|| host.home.join(".npmrc")));
    let own = variables(host, &["npm_config_registry", "NPM_CONFIG_REGISTRY"]).into_iter();
    let own = own.chain(values(&settings, |key| key == "registry")).next();
    let own = own.map_or_else(|| ask(guard, "npm", &["config", "get", "registry"]), |url| vec![url]);
    own.into_iter().chain(values(&settings, |key| key.ends_with(":registry"))).collect()
}

/// The index, then further ones.
fn pip(guard: &Guard) -> Vec<String> {
    const DEFAULT: &str = "from pip._internal.models.index import PyPI as p; print(p.simple_url, 'https://' + p.file_storage_domain)";
    let host = &guard.host;
    let config = host.folder("XDG_CONFIG_HOME", ".config");
    let usual = [
        config.join("pip/pip.conf"),
        host.home.join(".pip/pip.conf"),
        config.join("uv/uv.toml"),
        "/etc/pip.conf".into(),
    ];
    let files = host.path_var("PIP_CONFIG_FILE").into_iter().chain(usual);
    let parser = |file: &Path| if file.ends_with("uv.toml") { toml_settings } else { ini_settings };
    let settings: Vec<_> = files.flat_map(|file| parser(&file)(guard, &file)).collect();
    let own = variables(host, &["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"]).into_iter();
    let own = own.chain(values(&settings, |key| key == "index-url")).next();
    let mut found = own.map_or_else(|| ask(guard, "python3", &["-c", DEFAULT]), |url| vec![url]);
    found.extend(variables(host, &["PIP_EXTRA_INDEX_URL"]));
    found.extend(values(&settings, |key| key == "extra-index-url" || key == "url"));
    found
}

/// The module proxies, then the checksum database.
fn go(guard: &Guard) -> Vec<String> {
    let host = &guard.host;
    let reported = ask(guard, "go", &["env", "GOPROXY", "GOSUMDB"]);
    let proxies = variables(host, &["GOPROXY"]).into_iter().next().or_else(|| reported.first().cloned());
    let mut found: Vec<String> =
        proxies.iter().flat_map(|list| list.split([',', '|'])).map(String::from).collect();
    let sums =
        reported.get(1).filter(|name| name.contains('.') && found.iter().any(|url| parse(url).is_some()));
    found.extend(sums.and_then(|name| name.split('+').next()).map(|name| format!("https://{name}")));
    found
}

/// cargo has no command that names its default, but it keeps a folder for each index that it has used,
/// and there the place that crates come from.
fn cargo(guard: &Guard) -> Vec<String> {
    let host = &guard.host;
    let home = host.folder("CARGO_HOME", ".cargo");
    let own: Vec<_> =
        ["config.toml", "config"].iter().flat_map(|name| toml_settings(guard, &home.join(name))).collect();
    let mut found: Vec<String> = values(&own, |key| key == "registry" || key == "index").collect();
    for folder in std::fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten() {
        let Some(text) = read(guard, &folder.path().join("config.json")) else { continue };
        let name = folder.file_name().to_string_lossy().into_owned();
        // A git index is on a general-purpose host, which must not be granted without the user asking.
        let index = name.rsplit_once('-').filter(|_| !folder.path().join(".git").exists());
        let is_new =
            |name: &&str| !found.iter().filter_map(|url| parse(url)).any(|(known, _)| known.host == *name);
        found.extend(index.map(|(name, _)| name).filter(is_new).map(|name| format!("https://{name}")));
        found.extend(text.split('"').filter(|word| word.contains("://")).map(String::from));
    }
    found
}

/// A URL's host and port, and the URL without any password.
fn parse(url: &str) -> Option<(HostPattern, String)> {
    let (scheme, rest) = url.trim_start_matches("sparse+").split_once("://")?;
    let usual = [("https", 443), ("http", 80)].iter().find(|(known, _)| *known == scheme)?.1;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let authority = authority.rsplit('@').next()?;
    let (name, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((name, port)) => (name, port.parse().ok()?),
        None => (authority, usual),
    };
    let host = HostPattern { host: normal_host(name)?, port: Some(port) };
    Some((host, format!("{scheme}://{authority}{path}")))
}

/// The words in those of `names` that are set.
fn variables(host: &Host, names: &[&str]) -> Vec<String> {
    let values = names.iter().filter_map(|name| host.var(name)?.to_str());
    values.flat_map(str::split_whitespace).map(String::from).collect()
}

fn read(guard: &Guard, file: &Path) -> Option<String> {
    (file.is_file() && !guard.is_writable(file)).then(|| std::fs::read_to_string(file).ok()).flatten()
}

/// The `key = value` lines of an INI file. An indented line goes on with the key above it.
fn ini_settings(guard: &Guard, file: &Path) -> Vec<(String, String)> {
    let mut settings: Vec<(String, String)> = Vec::new();
    for line in read(guard, file).unwrap_or_default().trim_start_matches('\u{feff}').lines() {
        match (line.split_once('='), settings.last_mut()) {
            _ if line.trim_start().starts_with(['#', ';']) => {}
            (Some((key, value)), _) => settings.push((key.trim().replace('_', "-"), value.into())),
            (None, Some((_, value))) if line.starts_with([' ', '\t']) => value.push_str(line),
            _ => {}
        }
    }
    settings
}

/// Each string of a TOML file with its innermost key, in the order of the file: the first URL is the main registry.
fn toml_settings(guard: &Guard, file: &Path) -> Vec<(String, String)> {
    let text = read(guard, file).unwrap_or_default();
    // The whole error quotes its line, which may hold a token.
    let table = DeTable::parse(&text).map_err(|error| error.message().to_owned());
    let Some(table) = table.or_log("parse a package manager's settings") else { return Vec::new() };
    let (mut pending, mut found): (Vec<_>, _) = (table.get_ref().iter().collect(), BTreeMap::new());
    while let Some((key, value)) = pending.pop() {
        match value.get_ref() {
            DeValue::String(text) => {
                found.insert(value.span().start, (key.get_ref().replace('_', "-"), text.to_string()));
            }
            DeValue::Array(items) => pending.extend(items.iter().map(|item| (key, item))),
            DeValue::Table(table) => pending.extend(table.iter()),
            _ => {}
        }
    }
    found.into_values().collect()
}

/// The URLs under the keys that `wanted` picks.
fn values(settings: &[(String, String)], wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = String> {
    let values = settings.iter().filter(move |(key, _)| wanted(key)).map(|(_, value)| value);
    let words =
        values.flat_map(|value| value.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])));
    let words = words.map(|word| word.trim_matches(['"', '\'', ',', '[', ']']));
    words.filter(|word| word.contains("://")).map(String::from)
}

/// The words that an installed tool prints. It runs unconfined, so nothing that a call can write may steer it.
fn ask(guard: &Guard, program: &str, arguments: &[&str]) -> Vec<String> {
    let arguments: Vec<OsString> = arguments.iter().map(Into::into).collect();
    let Ok(mut command) = guard.command(program.as_ref(), &arguments, Path::new("/")) else {
        return Vec::new();
    };
    // Version managers need their own variables, and the tool needs no others.
    let kept = [
        "PATH",
        "HOME",
        "XDG_CONFIG_HOME",
        "PYENV_ROOT",
        "PYENV_VERSION",
        "NVM_DIR",
        "VOLTA_HOME",
        "GOENV",
        "GOSUMDB",
    ];
    let env = command.get_envs().filter(|(name, _)| kept.iter().any(|kept| name == kept));
    let env: Vec<_> = env.filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect();
    command.stdin(Stdio::null()).stderr(Stdio::null()).env_clear().envs(env);
    // The tools find these by themselves, so they must be told to ignore those that a call can write.
    let host = &guard.host;
    let go_env = host.path_var("GOENV").unwrap_or(host.folder("XDG_CONFIG_HOME", ".config").join("go/env"));
    for (file, name, off) in [
        (host.home.join(".npmrc"), "npm_config_userconfig", "/dev/null"),
        (host.home.join(".local/lib"), "PYTHONNOUSERSITE", "1"),
        (host.home.join("Library/Python"), "PYTHONNOUSERSITE", "1"),
        (go_env, "GOENV", "off"),
        (host.home.join("Library/Application Support/go/env"), "GOENV", "off"),
    ] {
        command.envs(guard.is_writable(&file).then_some((name, off)));
    }
    command.env("GOTOOLCHAIN", "local");
    command.envs([("npm_config_update_notifier", "false"), ("npm_config_logs_max", "0")]);
    let output = command.output().or_log("ask a package manager").filter(|output| output.status.success());
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&printed).split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toml_is_read_with_its_inline_tables_and_without_its_comments() {
        let (home, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let host = Host::with_env(work.path(), [("HOME".into(), home.path().into())]).unwrap();
        let text = "\u{feff}z = { index = 'https://a.example.com/?a=1' } # https://c.example.com\n\
            [[a]]\n'index' = ['https://b.example.com']";
        std::fs::write(home.path().join("config"), text).unwrap();
        let guard = Guard::new(&Policy::parse("p", "version = 1").unwrap(), &host);
        let urls: Vec<_> =
            values(&toml_settings(&guard, &home.path().join("config")), |key| key == "index").collect();
        assert_eq!(urls, ["https://a.example.com/?a=1", "https://b.example.com"]);
    }
}
