//! The entries of a policy's lists.

use std::fmt;

use super::{Key, Probe};
use crate::error::{invalid, suggestion};
use crate::path::leads;
use crate::tree::DOTENV_NAMES;
use crate::variables::{split_variable, variable};
use crate::{
    CREDENTIALS, Diagnostic, Glob, HOST_VARIABLES, HostPattern, HttpPattern, LIST_PATH_VARIABLES,
    SINGLE_PATH_VARIABLES, Segment,
};

const MAX_BYTES: usize = 1024;
const MAX_STEPS: usize = 64;
const MAX_WILDCARDS: usize = 16;

/// One entry of a list, without its `!`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    Path(PathExpr),
    Host(HostPattern),
    /// The hosts that a variable stands for.
    HostVariable(&'static str),
    /// Environment variables, ports, namespaces or settings.
    Name(Glob),
    Request(Box<HttpPattern>),
}

/// A pattern over paths that may start at a variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathExpr {
    /// The variable's name, or `None` for `/`.
    pub root: Option<&'static str>,
    /// The steps from there. The last is never `**`.
    pub segments: Vec<Segment>,
}

/// Normalises a git setting's name. git ignores the case of the section and the key, but not of the branch or
/// remote between them.
fn setting_name(text: &str) -> String {
    let Some((section, rest)) = text.split_once('.') else { return text.to_owned() };
    let (name, key) = rest.split_at(rest.rfind('.').map_or(0, |dot| dot + 1));
    // A `*` may match dots, so the last part of `branch.Fix*` may be a branch's name and must keep its case.
    let has_names = section.contains('*') || ["branch", "remote"].contains(&&*section.to_ascii_lowercase());
    let fold = |part: &str| {
        if has_names && part.contains('*') { part.to_owned() } else { part.to_ascii_lowercase() }
    };
    format!("{}.{name}{}", fold(section), fold(key))
}

impl Pattern {
    pub(crate) fn parse(key: Key, text: &str) -> Result<Self, Diagnostic> {
        check_size(text)?;
        match key {
            Key::Connect | Key::DenyConnect | Key::Private | Key::PrivateHosts => {
                match split_variable(text) {
                    Some((name, "")) => variable(name, HOST_VARIABLES).map(Self::HostVariable),
                    Some((name, _)) => {
                        let help =
                            format!("it holds the port too: write \"${}\"", variable(name, HOST_VARIABLES)?);
                        Err(invalid("a variable for hosts stands alone", help))
                    }
                    None => HostPattern::parse(text, key == Key::Connect).map(Self::Host),
                }
            }
            Key::Pass if text.contains(['=', '$', ' ', ',']) => Err(invalid(
                format!("`{text}` is not the name of a variable"),
                "write one bare name for each entry, such as \"RUST_LOG\"; values go in `env.set`",
            )),
            Key::PrivateTools if text.contains(['/', ' ', ',']) => Err(invalid(
                format!("`{text}` is not the name of a tool"),
                "write one name for each entry, such as \"mcp__crm__*\"; files go in `private.paths`",
            )),
            Key::Pass | Key::PrivateTools => Ok(Self::Name(word_glob(text))),
            Key::Forward if !text.contains(':') && HostPattern::parse(text, false).is_ok() => {
                let help = "write the name and the port that clients use, such as \"db:5432\"";
                Err(invalid(format!("`{text}` is not a host with a port"), help))
            }
            Key::Forward => HostPattern::parse(text, true).map(Self::Host),
            Key::Login => match text.split_once('@') {
                Some((_, host)) => Err(invalid("a host takes no user", format!("write \"{host}\""))),
                None => HostPattern::parse_or(text, 22).map(Self::Host),
            },
            Key::Publish => match text.parse::<u16>() {
                Ok(port @ 1..) => Ok(Self::Name(Glob::literal(&port.to_string()))),
                _ if text == "*" => Ok(Self::Name(Glob::new(text))),
                _ => {
                    Err(invalid(format!("`{text}` is not a port"), "write a number from 1 to 65535, or `*`"))
                }
            },
            Key::Search if ["cached", "live", "*"].contains(&text) => Ok(Self::Name(Glob::new(text))),
            Key::Search => {
                let help = "write \"cached\" for the provider's own index, or \"live\" for any site";
                Err(invalid(format!("`{text}` is not a kind of web search"), help))
            }
            Key::Sign => check_namespace(text).map(|()| Self::Name(word_glob(text))),
            Key::GpgSign if !["git", "*"].contains(&text) => Err(invalid(
                "`gpg.sign` lists what signatures are for, and not keys",
                "write \"git\" for commits and tags",
            )),
            Key::GpgSign => Ok(Self::Name(word_glob(text))),
            Key::GitSettings => Ok(Self::Name(word_glob(&setting_name(text)))),
            Key::Http => HttpPattern::parse_request(text).map(|request| Self::Request(Box::new(request))),
            _ => match PathExpr::parse(text)? {
                PathExpr { root: Some("SECRETS"), segments }
                    if !segments.is_empty() || !matches!(key, Key::Deny | Key::Mask) =>
                {
                    let help = "it stands alone, in `fs.deny` or `fs.mask`; `fs.deny = [\"!PATH\"]` uncovers a secret";
                    Err(invalid("`$SECRETS` cannot be used here", help))
                }
                path => Ok(Self::Path(path)),
            },
        }
    }

    pub fn is_secrets(&self) -> bool {
        matches!(self, Self::Path(PathExpr { root: Some("SECRETS"), .. }))
    }

    /// This pattern and, for `$CREDENTIALS` and `$SECRETS`, one for each value that it is known to have.
    pub fn known_forms(&self) -> Vec<Self> {
        let mut forms = Vec::new();
        if let Self::Path(PathExpr { root: Some("CREDENTIALS"), segments }) = self {
            forms.extend(CREDENTIALS.iter().flat_map(|text| PathExpr::parse(text)).map(|mut path| {
                path.segments.extend_from_slice(segments);
                Self::Path(path)
            }));
        }
        if self.is_secrets() {
            forms.extend(Self::secret_names());
        }
        forms.push(self.clone());
        forms
    }

    /// The files of the workspace that `$SECRETS` covers for their names alone.
    pub fn secret_names() -> impl Iterator<Item = Self> {
        let anywhere = DOTENV_NAMES.into_iter().map(|name| vec![Segment::Any, Segment::new(name)]);
        anywhere.map(|segments| Self::Path(PathExpr { root: Some("WORKSPACE"), segments }))
    }

    /// Whether this covers everything that `other` does, judged from their spelling alone.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Path(own), Self::Path(other)) => {
                let covers =
                    |glob: &Glob, step: &Segment| matches!(step, Segment::Name(g) if glob_covers(glob, g));
                (own.root == other.root || own.applies_anywhere())
                    && leads(&own.segments, &other.segments, covers)
            }
            (Self::Host(own), Self::Host(other)) => {
                own.port.is_none_or(|port| other.port == Some(port))
                    && glob_covers(&Glob::new(&own.host), &Glob::new(&other.host))
            }
            (Self::Host(own), Self::HostVariable(_)) => own.host == "*" && own.port.is_none(),
            (Self::Host(_), Self::Request(other)) => {
                other.secret.is_none() && self.covers(&Self::Host(other.host.clone()))
            }
            (Self::Name(own), Self::Name(other)) => glob_covers(own, other),
            _ => self == other,
        }
    }

    /// Whether both cover some value, assuming that different variables name unrelated folders.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Path(own), Self::Path(other)) if own.root != other.root => {
                own.applies_anywhere() || other.applies_anywhere()
            }
            // Stop at the first `**`, which can match beneath anything.
            (Self::Path(own), Self::Path(other)) => (own.segments.iter().zip(&other.segments))
                .map_while(|steps| match steps {
                    (Segment::Name(a), Segment::Name(b)) => Some(globs_overlap(a, b)),
                    _ => None,
                })
                .all(|overlap| overlap),
            (Self::Host(own), Self::Host(other)) => {
                own.port.zip(other.port).is_none_or(|(a, b)| a == b)
                    && globs_overlap(&Glob::new(&own.host), &Glob::new(&other.host))
            }
            (Self::Request(own), Self::Request(other)) => {
                let path = |of: &HttpPattern| {
                    Self::Path(PathExpr { root: None, segments: of.path.segments().to_vec() })
                };
                Self::Host(own.host.clone()).overlaps(&Self::Host(other.host.clone()))
                    && path(own).overlaps(&path(other))
            }
            (Self::Name(own), Self::Name(other)) => globs_overlap(own, other),
            _ => self.covers(other) || other.covers(self),
        }
    }
}

impl PathExpr {
    pub(crate) fn parse(text: &str) -> Result<Self, Diagnostic> {
        let (root, rest) = if let Some((name, rest)) = split_variable(text) {
            (Some(variable(name, &[SINGLE_PATH_VARIABLES, LIST_PATH_VARIABLES].concat())?), Some(rest))
        } else if let Some(rest) = text.strip_prefix('~') {
            (Some("HOME"), Some(rest))
        } else {
            ((!text.starts_with('/')).then_some("WORKSPACE"), None)
        };
        if rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/')) {
            let help = format!("put a `/` after it, or write \"./{text}\" for a file of that name");
            return Err(invalid("`~` or a variable must be the whole first part of a path", help));
        }
        let names = rest.unwrap_or(text).split('/').filter(|name| !matches!(*name, "" | "."));
        Ok(Self { root, segments: steps(names.map(check_component).collect::<Result<Vec<_>, _>>()?)? })
    }

    /// Whether this applies inside every variable's folder, as `/` and `/**/name` do.
    fn applies_anywhere(&self) -> bool {
        self.root.is_none() && self.segments.first().is_none_or(|first| *first == Segment::Any)
    }
}

fn check_namespace(text: &str) -> Result<(), Diagnostic> {
    let message = match text {
        "commit" | "commits" | "tag" | "tags" => format!("git makes no signature for `{text}`"),
        _ if !text.contains(['/', ' ']) && !text.starts_with("SHA256:") => return Ok(()),
        _ => "`ssh.sign` lists what signatures are for, and not keys".into(),
    };
    Err(invalid(message, "write \"git\" for commits and tags"))
}

fn check_component(name: &str) -> Result<&str, Diagnostic> {
    let is_variable = |(name, _): (&str, &str)| name.starts_with(|c: char| c.is_ascii_uppercase());
    let problem = if name == ".." {
        invalid("`..` cannot be used in a pattern", "write the path from `/`, `~` or a variable")
    } else if name != "**" && name.contains("**") {
        let help = format!("write `**/{}` to match at any depth", word_glob(name).pieces().join("*"));
        invalid("`**` must stand alone between slashes", help)
    } else if name.split_once('{').is_some_and(|(_, rest)| rest.contains(',') && rest.contains('}')) {
        invalid("patterns have no `{a,b}`", "write one entry for each choice")
    } else if name.match_indices('$').any(|(at, _)| split_variable(&name[at..]).is_some_and(is_variable)) {
        invalid("a variable can only start a path", "write the name out, or `*` to match any name")
    } else {
        return Ok(name);
    };
    Err(problem)
}

/// The steps that the components of a path, or the words of a command, stand for.
pub(crate) fn steps<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Vec<Segment>, Diagnostic> {
    let step = |name| if name == "**" { Segment::Any } else { Segment::Name(word_glob(name)) };
    let mut steps: Vec<Segment> = names.into_iter().map(step).collect();
    if steps.len() > MAX_STEPS {
        return Err(invalid(format!("a pattern may have at most {MAX_STEPS} parts"), "shorten it"));
    }
    steps.dedup_by(|a, b| *a == Segment::Any && *b == Segment::Any);
    steps.pop_if(|last| *last == Segment::Any);
    Ok(steps)
}

/// A glob in which a run of stars is one star, so that equal globs are spelled alike.
pub(crate) fn word_glob(text: &str) -> Glob {
    let mut characters: Vec<char> = text.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Glob::new(&String::from_iter(characters))
}

/// Checks the limits that apply to every kind of pattern.
pub(crate) fn check_size(text: &str) -> Result<(), Diagnostic> {
    let problem = if text.is_empty() {
        invalid("this pattern is empty", "remove it, or write \"$WORKSPACE\" for the workspace itself")
    } else if text.len() > MAX_BYTES {
        invalid(format!("a pattern may have at most {MAX_BYTES} bytes"), "shorten it")
    } else if text.replace("**", "*").matches('*').count() > MAX_WILDCARDS {
        invalid(format!("a pattern may have at most {MAX_WILDCARDS} wildcards"), "use fewer")
    } else if text.contains(char::is_control) {
        invalid("this pattern holds a control character", "write `/` between folders: `\\` starts an escape")
    } else {
        return Ok(());
    };
    Err(problem)
}

fn glob_covers(own: &Glob, other: &Glob) -> bool {
    // No pattern holds a NUL, so only a star of `own` can match one.
    own.matches(other.pieces().join("\0").as_bytes())
}

fn globs_overlap(a: &Glob, b: &Glob) -> bool {
    match (a.pieces(), b.pieces()) {
        ([a_start, .., a_end], [b_start, .., b_end]) => {
            (a_start.starts_with(b_start.as_str()) || b_start.starts_with(a_start.as_str()))
                && (a_end.ends_with(b_end.as_str()) || b_end.ends_with(a_end.as_str()))
        }
        _ => glob_covers(a, b) || glob_covers(b, a),
    }
}

impl Probe {
    pub(crate) fn parse(text: &str) -> Result<Self, Diagnostic> {
        let (verb, target) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let target = target.trim();
        let is_path =
            target.starts_with(['/', '~', '.']) || (target.starts_with('$') && target.contains('/'));
        let key = match Self::VERBS.iter().find(|(known, _)| *known == verb) {
            Some((_, Key::Connect)) if is_path => Key::Sockets,
            Some((_, key)) => *key,
            None => {
                let help = suggestion(verb, &Self::VERBS.map(|(verb, _)| verb));
                return Err(invalid(format!("unknown access `{verb}`"), help));
            }
        };
        if target.is_empty() || target.contains('*') {
            let help = "write, say, `read PATH`, `connect HOST:PORT` or `request GET URL`, with no wildcard";
            return Err(invalid(format!("`{text}` does not name one access"), help));
        }
        let (target, to) = match target.rsplit_once(" to ").filter(|_| key == Key::PrivatePaths) {
            Some((path, host)) => (path.trim(), Some(HostPattern::parse(host.trim(), true)?)),
            None if key == Key::PrivatePaths => {
                return Err(invalid(format!("`{text}` names no host"), "write `send PATH to HOST:PORT`"));
            }
            None => (target, None),
        };
        Ok(Self { key, target: Pattern::parse(key, target)?, of_secret: verb == "secret", to })
    }
}

impl std::str::FromStr for Probe {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self::parse(text)?)
    }
}

impl fmt::Display for PathExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.root {
            Some("HOME") => f.write_str("~")?,
            Some(name) => write!(f, "${name}")?,
            None if self.segments.is_empty() => f.write_str("/")?,
            None => {}
        }
        self.segments.iter().try_for_each(|segment| write!(f, "/{}", segment.spelling()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Host(host) => host.fmt(f),
            Self::Request(request) => request.fmt(f),
            Self::HostVariable(name) => write!(f, "${name}"),
            Self::Name(glob) => f.write_str(&glob.pieces().join("*")),
        }
    }
}
