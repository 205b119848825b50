//! Stacks the layers: defaults, user, trusted project, profile, `-c`, other flags, managed.

use std::path::Path;

use crate::layer::{ConfigLayer, ConfigValue, LayerOrigin, key};
use crate::managed::Managed;
use crate::origin::dotted;
use crate::{Config, ConfigError, Origin, Overrides, Scope, keys, overrides, text};

/// Where config files are, and what is trusted of a repository's.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    /// The managed file, which need not exist.
    pub managed: &'a Path,
    /// `$AMBIT_HOME`.
    pub state: &'a Path,
    /// What `~` means.
    pub home: &'a Path,
    /// Where relative paths in flags start.
    pub cwd: &'a Path,
    /// The folder whose `.ambit/config.toml` is the project's, if the command has one.
    pub workspace: Option<&'a Path>,
    /// The content of the project's file when the user last trusted it.
    pub trusted: Option<&'a [u8]>,
}

pub fn load(places: Places<'_>, overrides: &Overrides) -> Result<Config, ConfigError> {
    let mut stack = Stack { places, config: Config::default(), unused: Vec::new() };
    stack.push(stack.parse(keys::DEFAULTS, Origin::Default)?, Scope::User)?;
    let mut managed = Managed::read(places.managed, places.home)?;
    if let Some(managed) = &mut managed {
        stack.push(std::mem::take(&mut managed.defaults), Scope::User)?;
    }
    stack.user(overrides.ignore_user_config)?;
    stack.project()?;
    if let Some(name) = &overrides.profile {
        stack.profile(name)?;
    }
    for assignment in &overrides.assignments {
        let (as_typed, quoted) = overrides::as_toml(assignment)?;
        let parse = |line: &str| stack.parse(line, Origin::Flag("-c"));
        // `-c model=3.5` means a string even though it parses as a number, so retry with quotes.
        let layer = match as_typed {
            Some(line) => parse(&line).or_else(|error| parse(&quoted).map_err(|_| error)),
            None => parse(&quoted),
        };
        stack.push(layer?, Scope::Run)?;
    }
    stack.flags(overrides);
    if let Some(managed) = managed {
        stack.config.files.push(places.managed.to_owned());
        stack.config.warnings.extend(managed.pin(&mut stack.config.settings)?);
    }
    stack.finish(overrides.strict_config).map_err(|error| stack.as_trusted(error))
}

struct Stack<'a> {
    places: Places<'a>,
    config: Config,
    unused: Vec<(String, Origin)>,
}

impl Stack<'_> {
    fn parse(&self, text: &str, origin: Origin) -> Result<ConfigLayer, ConfigError> {
        ConfigLayer::parse(text, &LayerOrigin { origin, folder: self.places.cwd, home: self.places.home })
    }

    fn parse_file(&mut self, path: &Path, bytes: &[u8]) -> Result<ConfigLayer, ConfigError> {
        self.config.files.push(path.to_owned());
        ConfigLayer::parse_file(path, bytes, self.places.home, keys::TOP)
    }

    fn push(&mut self, mut layer: ConfigLayer, scope: Scope) -> Result<(), ConfigError> {
        if let Some(ceiling) = layer.settings.remove(&key("ceiling")) {
            let user = self.places.state.join("config.toml");
            return Err(ceiling.origin.error(format!("only {} may set `ceiling`", user.display())));
        }
        self.config.selection.add(&layer.settings, scope);
        // Both keys set the instructions, so a higher layer's `instructions` must override a lower layer's file.
        if layer.settings.contains_key(&key("instructions")) {
            self.config.settings.remove(&key("model_instructions_file"));
        }
        let taken = self.config.settings.keys().filter_map(|path| hook_number(path)).max().unwrap_or(0);
        for (mut path, setting) in layer.settings {
            if let Some(number) = hook_number(&path) {
                path[2] = (taken + number).to_string();
            }
            self.config.settings.insert(path, setting);
        }
        self.config.warnings.append(&mut layer.notes);
        self.unused.append(&mut layer.unused);
        Ok(())
    }

    fn user(&mut self, only_ceiling: bool) -> Result<(), ConfigError> {
        let path = self.places.state.join("config.toml");
        let Some(bytes) = text::read(&path)? else { return Ok(()) };
        let mut layer = self.parse_file(&path, &bytes)?;
        self.config.settings.extend(layer.settings.remove_entry(&key("ceiling")));
        if only_ceiling { Ok(()) } else { self.push(layer, Scope::User) }
    }

    fn project(&mut self) -> Result<(), ConfigError> {
        let Some(workspace) = self.places.workspace else { return Ok(()) };
        let path = workspace.join(".ambit/config.toml");
        if self.config.files.contains(&path) {
            return Ok(());
        }
        // An untrusted file must not be able to stop a run, so its errors become warnings.
        let (now, shown) = (text::read(&path), path.display());
        let Some(trusted) = self.places.trusted else {
            let ignored = |_| format!("{shown} is ignored until you review it with `ambit trust`");
            let warning =
                now.map_or_else(|error| Some(format!("{error}; it is ignored")), |now| now.map(ignored));
            self.config.warnings.extend(warning);
            return Ok(());
        };
        // The file may define blocking hooks. Keep using the trusted content, or an edit, a checkout or a deletion
        // could switch them off.
        let problem = match now {
            Ok(Some(bytes)) if bytes == trusted => None,
            Ok(Some(_)) => Some(format!("{shown} has changed")),
            Ok(None) => Some(format!("{shown} is gone")),
            Err(error) => Some(error.to_string()),
        };
        self.config.warnings.extend(problem.map(|problem| {
            format!("{problem}; what you last trusted stays in force until you review it with `ambit trust`")
        }));
        self.config.project = Some(path.clone());
        let layer = self.parse_file(&path, trusted);
        layer.and_then(|layer| self.push(layer, Scope::Project)).map_err(|error| self.as_trusted(error))
    }

    /// Adds a hint to an error in the trusted copy, which persists after the user fixes the file on disk.
    fn as_trusted(&self, mut error: ConfigError) -> ConfigError {
        if self.config.is_projects(&error.origin) {
            error.message += " (this is the file as last trusted: run `ambit trust` once it is right)";
        }
        error
    }

    fn profile(&mut self, name: &str) -> Result<(), ConfigError> {
        let fail = |message| Origin::Flag("--profile").error(message);
        if name.is_empty() || name.contains('/') {
            return Err(fail(format!("{name:?} is not a profile's name; give NAME for NAME.config.toml")));
        }
        let path = self.places.state.join(format!("{name}.config.toml"));
        let missing = || fail(format!("there is no profile {name:?}; put its keys in {}", path.display()));
        let bytes = text::read(&path)?.ok_or_else(missing)?;
        let layer = self.parse_file(&path, &bytes)?;
        self.push(layer, Scope::Run)
    }

    fn flags(&mut self, overrides: &Overrides) {
        let settings = &mut self.config.settings;
        let local = match &overrides.local_provider {
            Some(name) => Some((name.as_str().into(), "--local-provider")),
            None if overrides.oss => {
                settings.get(&key("oss_provider")).map(|oss| (oss.value.clone(), "--oss"))
            }
            None => None,
        };
        if let Some((value, flag)) = local {
            // Drop a model that a file chose for another provider, because the local server would not have it.
            let before = settings.get(&key("model_provider")).map(|setting| &setting.value);
            let foreign = |model: &ConfigValue| match before {
                _ if matches!(model.origin, Origin::Flag(_)) => false,
                Some(before) => *before != value,
                None => model.value.as_str().is_some_and(is_hosted),
            };
            if settings.get(&key("model")).is_some_and(foreign) {
                settings.remove(&key("model"));
            }
            settings.insert(key("model_provider"), ConfigValue { value, origin: Origin::Flag(flag) });
        }
        if let Some(model) = &overrides.model {
            settings.insert(key("model"), ConfigValue::new(model.as_str(), Origin::Flag("--model")));
        }
    }

    fn finish(&self, strict: bool) -> Result<Config, ConfigError> {
        let Config { settings, mut warnings, files, selection, project, .. } = self.config.clone();
        if let Some((key, origin)) = self.unused.first().filter(|_| strict) {
            return Err(origin.error(format!("ambit does not use {key}; remove it")));
        }
        warnings.extend(unused_warning(&self.unused));
        let mut config = Config { settings, warnings, files, selection, project, ..self.config.read()? };
        check_servers(&config)?;
        if let Some(file) = config.settings.get(&key("model_instructions_file")) {
            let path = Path::new(file.value.as_str().unwrap_or_default());
            let missing = || file.origin.error(format!("there is no file {}", path.display()));
            config.instructions = Some(text::decode(path, &text::read(path)?.ok_or_else(missing)?)?);
        }
        Ok(config)
    }
}

/// The index of the hook that a key belongs to. `push` renumbers hooks, so that no layer overwrites another's.
fn hook_number(path: &[String]) -> Option<usize> {
    path.get(2).filter(|_| path[0] == "hooks")?.parse().ok()
}

fn is_hosted(model: &str) -> bool {
    model.starts_with("claude-") || model.starts_with("gpt-") && !model.starts_with("gpt-oss")
}

fn unused_warning(unused: &[(String, Origin)]) -> Option<String> {
    const SHOWN: usize = 20;
    let mut list = Vec::new();
    let mut last_file = None;
    for (key, origin) in unused.iter().take(SHOWN) {
        list.push(match origin {
            Origin::Line { file, line, .. } if last_file.replace(file) == Some(file) => {
                format!("{key} at line {line}")
            }
            _ => format!("{key} at {origin}"),
        });
    }
    if unused.len() > SHOWN {
        list.push(format!("and {} more", unused.len() - SHOWN));
    }
    (!list.is_empty()).then(|| format!("ignoring config keys that ambit does not use: {}", list.join(", ")))
}

/// Checks the merged servers and providers. A single layer may define only part of one, so it cannot be checked
/// alone.
fn check_servers(config: &Config) -> Result<(), ConfigError> {
    for (path, setting) in &config.settings {
        let [table, _name, rest @ ..] = path.as_slice() else { continue };
        let get = |last: &str| config.settings.get(&[&path[..2], &key(last)].concat());
        let problem = match table.as_str() {
            "mcp_servers" if get("enabled").is_some_and(|enabled| enabled.value == false) => continue,
            "mcp_servers" if get("command").is_some() == get("url").is_some() => {
                "needs either `command` or `url`, and not both"
            }
            "model_providers" if rest.starts_with(&key("auth")) && get("auth.command").is_none() => {
                "has an `auth` table without `command`"
            }
            _ => continue,
        };
        return Err(setting.origin.error(format!("`{}` {problem}", dotted(&path[..2]))));
    }
    Ok(())
}
