//! A policy's meaning as nodes of a circuit.
//!
//! A path is its components, a host is `[name, port]`, and a variable is `[name]`. A call is `[tool]`,
//! or `[tool, origin, folder, program, argument...]`: the origin is [`INSTALLED`] unless the program is
//! writable, and the folder is empty unless a rule spells it out.

use std::collections::HashSet;

use ambit_policy::model::{Command, Key, PathExpr, Pattern, Permissions, Rule};
use ambit_policy::{Decision, Glob, HostPattern, PathPattern, Policy, Segment, Source, Sourced, Variables};

use crate::logic::{Circuit, NEVER, Node, Shape, Sort};

pub const INSTALLED: &str = "installed";

/// The proxy takes these for one host.
pub const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Whether an entry of `net.allow` may name a private address outright, which no wildcard does.
pub fn names_an_address(pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Host(host) => host.host == "localhost" || host.host.parse::<std::net::IpAddr>().is_ok(),
        _ => matches!(pattern, Pattern::HostVariable(_)),
    }
}

/// A kind of access, which some lists grant and others deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Right {
    Read,
    Write,
    Connect,
    /// Having a name resolve to a private address. It is of use only together with `Connect`.
    Private,
    Socket,
    Env,
}

impl Right {
    pub const ALL: [Self; 6] =
        [Self::Read, Self::Write, Self::Connect, Self::Private, Self::Socket, Self::Env];

    fn keys(self) -> &'static [Key] {
        match self {
            Self::Read => &[Key::Read, Key::Write, Key::Deny],
            Self::Write => &[Key::Write, Key::Deny, Key::DenyWrite],
            Self::Connect => &[Key::Connect, Key::DenyConnect],
            Self::Private => &[Key::Private, Key::Connect],
            Self::Socket => &[Key::Sockets, Key::Deny],
            Self::Env => &[Key::Pass],
        }
    }

    /// How many names a target has at least.
    fn length(self) -> usize {
        match self {
            Self::Read | Self::Write | Self::Socket => 0,
            Self::Connect | Self::Private => 2,
            Self::Env => 1,
        }
    }
}

/// The calls to which the base, or a rule, applies.
#[derive(Clone)]
pub struct Scope<'a> {
    pub rule: Option<&'a Rule>,
    pub node: Node,
    /// The same, one node for each of the rule's commands.
    pub each: Vec<Node>,
}

/// A line of a policy, and the targets that it names.
#[derive(Clone)]
pub struct Entry<'a> {
    pub node: Node,
    /// `None` for a line of `env.set`, which hides the user's value of its variable.
    pub key: Option<Key>,
    pub pattern: Pattern,
    pub is_exception: bool,
    pub source: &'a Source,
}

/// Entries that apply to the same calls and have the same exceptions.
pub struct Part<'a> {
    pub scope: Scope<'a>,
    pub entries: Vec<Entry<'a>>,
    pub except: Node,
}

/// What a policy says about one [`Right`].
#[derive(Default)]
pub struct Side<'a> {
    pub grants: Vec<Part<'a>>,
    pub denies: Vec<Part<'a>>,
    /// The `!patterns` of the grant lists, and those of the deny lists.
    pub holes: Vec<Part<'a>>,
    pub lifts: Vec<Part<'a>>,
    pub granted: Node,
    pub denied: Node,
    /// Granted and not denied. A call that is forbidden still gets none of it.
    pub allowed: Node,
}

pub struct Encoder<'v> {
    pub circuit: Circuit,
    /// Values for the path variables, where one example is meant and not every legal value.
    pub example: Option<&'v Variables>,
}

impl<'v> Encoder<'v> {
    pub fn new(example: Option<&'v Variables>) -> Self {
        Self { circuit: Circuit::new(), example }
    }

    /// Every call.
    pub fn calls(&mut self) -> Node {
        self.circuit.atom(Sort::Call, Shape { root: None, steps: vec![name("*")] })
    }

    /// Every well-formed target of `right`.
    pub fn targets(&mut self, right: Right) -> Node {
        self.circuit.atom(Sort::Target, Shape { root: None, steps: vec![name("*"); right.length()] })
    }

    pub fn pattern(&mut self, pattern: &Pattern) -> Node {
        let shapes: Vec<Shape> = match (pattern, self.example) {
            (Pattern::Path(path), Some(example)) => {
                let fixed = |bound: PathPattern| Shape { root: None, steps: bound.segments().to_vec() };
                path.bind(example).into_iter().map(fixed).collect()
            }
            _ => pattern.known_forms().iter().map(shape).collect(),
        };
        let atoms: Vec<Node> =
            shapes.into_iter().map(|shape| self.circuit.atom(Sort::Target, shape)).collect();
        self.circuit.any(atoms)
    }

    /// The calls that `rule` matches; with `granting`, only those that get its grants.
    pub fn scope<'a>(&mut self, rule: Option<&'a Rule>, granting: bool) -> Scope<'a> {
        let each = match rule.map(|rule| (&rule.tool, &rule.commands)) {
            None => vec![self.calls()],
            Some((tool, None)) => {
                vec![
                    self.circuit
                        .atom(Sort::Call, Shape { root: None, steps: vec![Segment::Name(tool.clone())] }),
                ]
            }
            Some((tool, Some(commands))) => {
                let mut each = Vec::new();
                for clause in &commands.clauses {
                    let except: Vec<Node> =
                        clause.except.iter().map(|e| self.command(tool, &e.value, false)).collect();
                    let except = self.circuit.any(except);
                    for entry in &clause.include {
                        let command = self.command(tool, &entry.value, granting);
                        each.push(self.circuit.unless(command, except));
                    }
                }
                each
            }
        };
        Scope { rule, node: self.circuit.any(each.clone()), each }
    }

    /// The calls that match one of the rules that `pick` chooses.
    pub fn matching(&mut self, policy: &Policy, granting: bool, pick: impl Fn(&Rule) -> bool) -> Node {
        let rules = policy.rules().iter().filter(|rule| pick(rule));
        let scopes: Vec<Node> = rules.map(|rule| self.scope(Some(rule), granting).node).collect();
        self.circuit.any(scopes)
    }

    pub fn forbidden(&mut self, policy: &Policy) -> Node {
        self.matching(policy, false, |rule| rule.decision.value == Decision::Forbid)
    }

    pub fn side<'a>(&mut self, policy: &'a Policy, right: Right) -> Side<'a> {
        let mut side = Side::default();
        for (rule, permissions) in holders(policy) {
            for &key in right.keys() {
                self.add_list(&mut side, policy, rule, key, permissions);
            }
            if right == Right::Env && !permissions.set.is_empty() {
                let entries = permissions.set.iter().map(|(name, value)| {
                    let pattern = Pattern::Name(Glob::literal(name));
                    Entry {
                        node: self.pattern(&pattern),
                        key: None,
                        pattern,
                        is_exception: false,
                        source: &value.source,
                    }
                });
                let entries = entries.collect();
                side.denies.push(Part { scope: self.scope(rule, true), entries, except: NEVER });
            }
        }
        if right == Right::Private {
            let counts =
                |entry: &Entry<'_>| entry.key == Some(Key::Private) || names_an_address(&entry.pattern);
            side.grants.iter_mut().for_each(|part| part.entries.retain(counts));
        }
        side.granted = self.union(&side.grants);
        side.denied = self.union(&side.denies);
        side.allowed = self.circuit.unless(side.granted, side.denied);
        side
    }

    pub fn union(&mut self, parts: &[Part<'_>]) -> Node {
        let mut nodes = Vec::new();
        for part in parts {
            let entries = self.circuit.any(part.entries.iter().map(|entry| entry.node));
            let set = self.circuit.unless(entries, part.except);
            nodes.push(if part.scope.rule.is_some() { self.circuit.both(part.scope.node, set) } else { set });
        }
        self.circuit.any(nodes)
    }

    fn add_list<'a>(
        &mut self,
        side: &mut Side<'a>,
        policy: &'a Policy,
        rule: Option<&'a Rule>,
        key: Key,
        own: &'a Permissions,
    ) {
        let mut listed = HashSet::new();
        for clause in &own.list(key).clauses {
            let mut exceptions = self.entries(key, &clause.except, true);
            let mut except: Vec<Node> = exceptions.iter().map(|entry| entry.node).collect();
            if let (None, true, Some(first)) = (rule, key.denies(), clause.include.first()) {
                for rule in
                    policy.rules().iter().filter(|rule| !rule.lifts(key, &first.source.file).is_empty())
                {
                    let lifts: Vec<Node> =
                        rule.lifts(key, &first.source.file).iter().map(|e| self.pattern(&e.value)).collect();
                    let (calls, lifts) = (self.scope(Some(rule), true).node, self.circuit.any(lifts));
                    except.push(self.circuit.both(calls, lifts));
                }
            }
            let (parts, holes) = if key.denies() {
                (&mut side.denies, &mut side.lifts)
            } else {
                (&mut side.grants, &mut side.holes)
            };
            let entries = self.entries(key, &clause.include, false);
            parts.push(Part {
                scope: self.scope(rule, !key.denies()),
                entries,
                except: self.circuit.any(except),
            });
            // A file's exceptions are repeated in every clause that it inherits.
            exceptions.retain(|exception| listed.insert(exception.source));
            if !exceptions.is_empty() {
                holes.push(Part { scope: self.scope(rule, true), entries: exceptions, except: NEVER });
            }
        }
    }

    fn entries<'a>(
        &mut self,
        key: Key,
        entries: &'a [Sourced<Pattern>],
        is_exception: bool,
    ) -> Vec<Entry<'a>> {
        let entry = |Sourced { value, source }: &'a Sourced<Pattern>| Entry {
            node: match value {
                Pattern::Host(own) if !is_exception && LOOPBACK.contains(&own.host.as_str()) => {
                    let names = [own.host.as_str()].into_iter().chain(LOOPBACK);
                    let aliases =
                        names.map(|name| Pattern::Host(HostPattern { host: name.into(), port: own.port }));
                    let nodes: Vec<Node> = aliases.map(|alias| self.pattern(&alias)).collect();
                    self.circuit.any(nodes)
                }
                _ => self.pattern(value),
            },
            key: Some(key),
            pattern: value.clone(),
            is_exception,
            source,
        };
        entries.iter().map(entry).collect()
    }

    fn command(&mut self, tool: &Glob, command: &Command, granting: bool) -> Node {
        let origin = name(if granting && command.folder.is_none() { INSTALLED } else { "*" });
        let folder =
            command.folder.as_ref().map_or(name("*"), |at| Segment::Name(Glob::literal(&at.to_string())));
        let head = [Segment::Name(tool.clone()), origin, folder, Segment::Name(command.program.clone())];
        self.circuit.atom(Sort::Call, Shape { root: None, steps: [&head, &command.arguments[..]].concat() })
    }
}

/// The base, then each rule.
pub fn holders(policy: &Policy) -> impl Iterator<Item = (Option<&Rule>, &Permissions)> {
    std::iter::once((None, policy.base()))
        .chain(policy.rules().iter().map(|rule| (Some(&**rule), &rule.permissions)))
}

pub fn path_shape(path: &PathExpr) -> Shape {
    Shape { root: path.root, steps: path.segments.clone() }
}

fn shape(pattern: &Pattern) -> Shape {
    match pattern {
        Pattern::Path(path) => path_shape(path),
        Pattern::Host(host) => {
            let port = host.port.map_or("*".into(), |port| port.to_string());
            Shape { root: None, steps: vec![name(&host.host), name(&port)] }
        }
        Pattern::HostVariable(variable) => Shape { root: Some(variable), steps: Vec::new() },
        Pattern::Name(glob) => Shape { root: None, steps: vec![Segment::Name(glob.clone())] },
    }
}

fn name(glob: &str) -> Segment {
    Segment::Name(Glob::new(glob))
}

impl Entry<'_> {
    /// The line as a policy would spell it: `fs.deny = "!~/.npmrc"`.
    pub fn spelling(&self) -> String {
        match self.key {
            Some(key) => format!("{key} = \"{}{}\"", if self.is_exception { "!" } else { "" }, self.pattern),
            None => format!("env.set.{}", self.pattern),
        }
    }
}
