//! Encodes a policy's meaning as nodes of a circuit.
//!
//! A path is its components, a host is `[name, port]`, and a variable is `[name]`. A request is
//! `[name, port, scheme, method, secret, component...]`, so that a host covers its requests. A call is `[tool]`,
//! or `[tool, origin, folder, program, argument...]`: the origin is [`INSTALLED`] unless the program is
//! writable, and the folder is empty unless a rule spells it out.

use std::borrow::Borrow;
use std::collections::HashSet;

use ambit_policy::model::{Command, Key, PathExpr, Pattern, Permissions, Rule};
use ambit_policy::{
    Decision, Glob, HARMLESS_GIT_SETTINGS, HostPattern, HttpPattern, LOOPBACK_NAMES, Policy, Secret, Segment,
    Source, Sourced, Variables,
};

use crate::logic::{Circuit, NEVER, Node, Shape, Sort};
use crate::right::{Right, names_an_address};

pub const INSTALLED: &str = "installed";

/// The calls to which the base, or a rule, applies.
#[derive(Clone)]
pub struct CallSet<'a> {
    pub rule: Option<&'a Rule>,
    pub node: Node,
    /// The same, one node for each of the rule's commands.
    pub each: Vec<Node>,
}

/// A line of a policy, and the targets that it names.
#[derive(Clone)]
pub struct Term<'a> {
    pub node: Node,
    /// `None` for a line of `env.set`, which hides the user's value of its variable.
    pub key: Option<Key>,
    pub pattern: Pattern,
    pub is_exception: bool,
    pub source: &'a Source,
}

/// Entries that apply to the same calls and have the same exceptions.
#[derive(Clone)]
pub struct Terms<'a> {
    pub scope: CallSet<'a>,
    pub entries: Vec<Term<'a>>,
    pub except: Node,
}

/// What a policy says about one [`Right`].
#[derive(Default)]
pub struct Side<'a> {
    pub grants: Vec<Terms<'a>>,
    pub denies: Vec<Terms<'a>>,
    /// The `!patterns` of the grant lists, and those of the deny lists.
    pub holes: Vec<Terms<'a>>,
    pub lifts: Vec<Terms<'a>>,
    pub granted: Node,
    pub denied: Node,
    /// Granted and not denied. A call that is forbidden still gets none of it.
    pub allowed: Node,
}

pub struct Encoder<'v> {
    pub circuit: Circuit,
    /// Example values for the path variables. With `None`, the variables range over every legal value.
    pub example: Option<&'v Variables>,
    /// Whether requests that differ only in their secret count as different targets.
    by_secret: bool,
}

impl<'v> Encoder<'v> {
    pub fn new(example: Option<&'v Variables>) -> Self {
        Self { circuit: Circuit::new(), example, by_secret: false }
    }

    pub fn calls(&mut self) -> Node {
        self.circuit.atom(Sort::Call, Shape::new([name("*")]))
    }

    /// Every target of `right` that a policy could grant.
    pub fn targets(&mut self, right: Right) -> Node {
        if right == Right::GitSetting {
            return self.any_of(HARMLESS_GIT_SETTINGS.iter().map(|known| Pattern::Name(Glob::new(known))));
        }
        self.circuit.atom(Sort::Target, Shape::new(vec![name("*"); right.length()]))
    }

    pub fn any_of(&mut self, patterns: impl IntoIterator<Item = impl Borrow<Pattern>>) -> Node {
        let nodes: Vec<Node> = patterns.into_iter().map(|pattern| self.pattern(pattern.borrow())).collect();
        self.circuit.any(nodes)
    }

    pub fn pattern(&mut self, pattern: &Pattern) -> Node {
        let shapes: Vec<Shape> = match (pattern, self.example) {
            (Pattern::Path(_), Some(example)) => {
                pattern.paths(example).iter().map(|bound| Shape::new(bound.segments())).collect()
            }
            (Pattern::Request(request), _) => request_shapes(request, self.by_secret),
            _ => pattern.known_forms().iter().filter_map(shape).collect(),
        };
        let atoms: Vec<Node> =
            shapes.into_iter().map(|shape| self.circuit.atom(Sort::Target, shape)).collect();
        self.circuit.any(atoms)
    }

    /// The calls that `rule` matches; with `granting`, only those that get its grants.
    pub fn scope<'a>(&mut self, rule: Option<&'a Rule>, granting: bool) -> CallSet<'a> {
        let each = match rule.map(|rule| (&rule.tool, &rule.commands)) {
            None => vec![self.calls()],
            Some((tool, None)) => {
                vec![self.circuit.atom(Sort::Call, Shape::new([Segment::Name(tool.clone())]))]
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
        CallSet { rule, node: self.circuit.any(each.clone()), each }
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
        self.by_secret = right == Right::Secret;
        for (rule, permissions) in policy.permission_sets() {
            for &key in right.keys() {
                self.add_list(&mut side, policy, rule, key, permissions);
            }
            if right == Right::Env && !permissions.set.is_empty() {
                let named = |name: &str| Pattern::Name(Glob::literal(name));
                let set = permissions.set.iter();
                let entries = set.map(|(name, set)| self.implied(None, named(name), &set.source)).collect();
                side.denies.push(Terms { scope: self.scope(rule, true), entries, except: NEVER });
            }
        }
        let counts = |entry: &Term<'_>| match (right, &entry.pattern) {
            (Right::Private, own) => {
                matches!(entry.key, Some(Key::Private | Key::Forward | Key::Login)) || names_an_address(own)
            }
            (Right::Secret, Pattern::Request(request)) => request.secret.is_some(),
            _ => true,
        };
        side.grants.iter_mut().for_each(|part| part.entries.retain(counts));
        if right == Right::ReadMasked {
            self.lift_masked(&mut side, policy);
        }
        self.hide_secrets(&mut side, policy, right);
        let needs_no_grant = right.keys().iter().all(|key| key.restricts_by_marking());
        side.granted = if needs_no_grant { self.targets(right) } else { self.union(&side.grants) };
        side.denied = self.union(&side.denies);
        side.allowed = self.circuit.unless(side.granted, side.denied);
        side
    }

    pub fn union(&mut self, parts: &[Terms<'_>]) -> Node {
        let mut nodes = Vec::new();
        for part in parts {
            let entries = self.circuit.any(part.entries.iter().map(|entry| entry.node));
            let set = self.circuit.unless(entries, part.except);
            nodes.push(if part.scope.rule.is_some() { self.circuit.both(part.scope.node, set) } else { set });
        }
        self.circuit.any(nodes)
    }

    /// For masked copies, `fs.mask` acts as an exception to every deny.
    ///
    /// The evaluator masks nothing inside a denied folder. This encoding ignores that, but misses no widening,
    /// because a change that opens such a folder is reported for the folder.
    fn lift_masked<'a>(&mut self, side: &mut Side<'a>, policy: &'a Policy) {
        let mut masks = Side::default();
        policy
            .permission_sets()
            .for_each(|(rule, own)| self.add_list(&mut masks, policy, rule, Key::Mask, own));
        let masked = self.union(&masks.grants);
        // A file that another line denies is never scanned for secrets, so there `$SECRETS` masks only by name.
        let mut by_name = masks.grants.clone();
        for entry in by_name.iter_mut().flat_map(|part| &mut part.entries) {
            if entry.pattern.is_secrets() {
                entry.node = self.any_of(Pattern::secret_names());
            }
        }
        let masked_by_name = self.union(&by_name);
        for part in std::mem::take(&mut side.denies) {
            let (secrets, others) = part.entries.into_iter().partition(|entry| entry.pattern.is_secrets());
            for (entries, masked) in [(secrets, masked), (others, masked_by_name)] {
                let except = self.circuit.any([part.except, masked]);
                side.denies.push(Terms { scope: part.scope.clone(), entries, except });
            }
        }
        side.denies.retain(|part| !part.entries.is_empty());
        side.lifts.append(&mut masks.grants);
        side.holes.append(&mut masks.holes);
    }

    /// Denies the files and variables that secrets come from.
    fn hide_secrets<'a>(&mut self, side: &mut Side<'a>, policy: &'a Policy, right: Right) {
        for (pattern, source) in policy.hidden() {
            let is_path = matches!(pattern, Pattern::Path(_));
            let applies = if is_path { right.keys().contains(&Key::Deny) } else { right == Right::Env };
            if applies {
                let entries = vec![self.implied(Some(Key::Http), pattern, source)];
                side.denies.push(Terms { scope: self.scope(None, true), entries, except: NEVER });
            }
        }
    }

    /// A deny that the line at `source` implies, and does not spell out.
    fn implied<'a>(&mut self, key: Option<Key>, pattern: Pattern, source: &'a Source) -> Term<'a> {
        Term { node: self.pattern(&pattern), key, pattern, is_exception: false, source }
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
                let file = &first.source.file;
                for rule in policy.rules().iter().filter(|rule| !rule.lifts(key, file).is_empty()) {
                    let lifts = self.any_of(rule.lifts(key, file).iter().map(|lift| &lift.value));
                    let calls = self.scope(Some(rule), true).node;
                    except.push(self.circuit.both(calls, lifts));
                }
            }
            let Side { grants, denies, holes, lifts, .. } = side;
            let (parts, holes) = if key.denies() { (denies, lifts) } else { (grants, holes) };
            let entries = self.entries(key, &clause.include, false);
            let scope = self.scope(rule, !key.denies());
            parts.push(Terms { scope, entries, except: self.circuit.any(except) });
            // A file's exceptions are repeated in every clause that it inherits.
            exceptions.retain(|exception| listed.insert(exception.source));
            if !exceptions.is_empty() {
                holes.push(Terms { scope: self.scope(rule, true), entries: exceptions, except: NEVER });
            }
        }
    }

    fn entries<'a>(&mut self, key: Key, list: &'a [Sourced<Pattern>], is_exception: bool) -> Vec<Term<'a>> {
        let entry = |Sourced { value, source }: &'a Sourced<Pattern>| Term {
            node: match value {
                Pattern::Host(own) if !is_exception => self.any_of(aliases(own).map(Pattern::Host)),
                _ => self.pattern(value),
            },
            key: Some(key),
            pattern: value.clone(),
            is_exception,
            source,
        };
        list.iter().map(entry).collect()
    }

    fn command(&mut self, tool: &Glob, command: &Command, granting: bool) -> Node {
        let origin = name(if granting && command.folder.is_none() { INSTALLED } else { "*" });
        let folder =
            command.folder.as_ref().map_or(name("*"), |at| Segment::Name(Glob::literal(&at.to_string())));
        let head = [Segment::Name(tool.clone()), origin, folder, Segment::Name(command.program.clone())];
        self.circuit.atom(Sort::Call, Shape::new([&head, &command.arguments[..]].concat()))
    }
}

pub fn path_shape(path: &PathExpr) -> Shape {
    Shape { root: path.root, steps: path.segments.clone() }
}

/// The shape of a pattern, or `None` for a request, which has several.
fn shape(pattern: &Pattern) -> Option<Shape> {
    Some(match pattern {
        Pattern::Path(path) => path_shape(path),
        Pattern::Host(host) => Shape::new(host_steps(host)),
        Pattern::HostVariable(variable) => Shape { root: Some(variable), steps: Vec::new() },
        Pattern::Name(glob) => Shape::new([Segment::Name(glob.clone())]),
        Pattern::Request(_) => return None,
    })
}

fn request_shapes(request: &HttpPattern, by_secret: bool) -> Vec<Shape> {
    let scheme = name(if request.tls { "https" } else { "http" });
    let secret = request.secret.as_ref().filter(|_| by_secret);
    let secret = secret.map_or(name("*"), |secret| Segment::Name(Glob::literal(&secret_name(secret))));
    let shape = |host: &HostPattern, method: &str| {
        let middle = [scheme.clone(), name(method), secret.clone()];
        Shape::new([&host_steps(host)[..], &middle, request.path.segments()].concat())
    };
    let hosts: Vec<HostPattern> = aliases(&request.host).collect();
    hosts.iter().flat_map(|host| request.methods.iter().map(|method| shape(host, method))).collect()
}

/// A name that no other secret has.
pub fn secret_name(secret: &Secret) -> String {
    format!("{secret:?}")
}

fn host_steps(host: &HostPattern) -> [Segment; 2] {
    [name(&host.host), name(&host.port.map_or("*".into(), |port| port.to_string()))]
}

/// `host`, and its other names if it is loopback.
fn aliases(host: &HostPattern) -> impl Iterator<Item = HostPattern> {
    let others = LOOPBACK_NAMES.into_iter().filter(|_| LOOPBACK_NAMES.contains(&host.host.as_str()));
    let names = [host.host.as_str()].into_iter().chain(others);
    names.map(|name| HostPattern { host: name.into(), port: host.port })
}

fn name(glob: &str) -> Segment {
    Segment::Name(Glob::new(glob))
}

impl Term<'_> {
    /// The line as a policy would spell it: `fs.deny = "!~/.npmrc"`.
    pub fn spelling(&self) -> String {
        let pattern = &self.pattern;
        match (self.key, pattern) {
            (Some(Key::Http), Pattern::Path(_)) => format!("secret.file = \"{pattern}\""),
            (Some(Key::Http), Pattern::Name(_)) => format!("secret.env = \"{pattern}\""),
            (Some(key), _) => format!("{key} = \"{}{pattern}\"", if self.is_exception { "!" } else { "" }),
            (None, _) => format!("env.set.{pattern}"),
        }
    }
}
