//! Turns a solver's point into a call and a target that a person can read and try.

use ambit_policy::{Request, SHELL_TOOL};

use crate::encode::INSTALLED;
use crate::logic::{FRESH, GaveUp, Node, Point, Sequence, Solver, Sort};
use crate::right::Right;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub tool: String,
    /// The words of its command, if it has one.
    pub words: Vec<String>,
    /// Whether the program is one that a call could have written.
    pub writable: bool,
}

/// One path, host, request or name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    /// As a policy would spell it: `~/.aws/credentials`.
    pub shown: String,
    /// The values that variables must have for this to be a witness: `("$WORKSPACE", "~/.aws")`.
    pub conditions: Vec<(String, String)>,
    /// With no variable in it.
    pub literal: String,
    /// The values under which `literal` is a witness. Every other variable lies elsewhere.
    pub variables: Vec<(&'static str, String)>,
}

/// Words as one would type them.
pub fn command_line(words: &[String]) -> String {
    let quoted = |word: &String| {
        let is_plain =
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@+,$~".contains(c));
        shlex::try_quote(word).ok().filter(|_| !is_plain).map_or_else(|| word.clone(), String::from)
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// A call and a target that meet some goals, and the point that they stand for.
pub struct Witness {
    pub call: Call,
    pub target: Target,
    pub point: Point,
}

/// A witness that meets `goals` besides those that the solver has, if there is one.
pub fn witness(
    solver: &mut Solver<'_>,
    goals: &[(Node, bool)],
    right: Option<Right>,
) -> Result<Option<Witness>, GaveUp> {
    solver.given(goals, |solver| solver.find()?.map(|point| describe(solver, point, right)).transpose())
}

/// Gives real names to the parts of `point` that the patterns left open, keeping the solver's goals met.
fn describe(solver: &Solver<'_>, mut point: Point, right: Option<Right>) -> Result<Witness, GaveUp> {
    let is_open: Vec<bool> = point.sequence(Sort::Target).names.iter().map(|name| name == FRESH).collect();
    for sort in [Sort::Call, Sort::Target] {
        for (index, name) in point.sequence(sort).names.clone().iter().enumerate() {
            if name.contains(FRESH) {
                let mut names = concrete_names(sort, right, index, name);
                point = names.find_map(|name| solver.renamed(&point, sort, index, name)).ok_or(GaveUp)?;
            }
        }
    }
    let target = target(point.sequence(Sort::Target), &is_open, right);
    Ok(Witness { call: call(&point.sequence(Sort::Call).names), target, point })
}

/// Concrete names to try for `name`: natural ones first, then more fillers than a policy is likely to mention.
fn concrete_names(sort: Sort, right: Option<Right>, at: usize, name: &str) -> impl Iterator<Item = String> {
    let right = right.filter(|_| sort == Sort::Target);
    let is_host = right.is_some_and(|right| right.length() > 1);
    let is_port = (is_host && at == 1) || right == Some(Right::Publish);
    let natural: &[&str] = match (sort, at) {
        _ if name != FRESH => &[],
        (Sort::Call, 0) => &[SHELL_TOOL],
        (Sort::Call, 1) => &[INSTALLED],
        (Sort::Call, 2) => &[""],
        (_, 0) if is_host => &["example.com"],
        (_, 1) if right == Some(Right::Login) => &["22"],
        (_, 1) if is_host => &["443", "80"],
        (_, 3) if is_host => &["GET", "POST", "PUT", "DELETE"],
        _ if is_port => &["8080"],
        _ => &[],
    };
    let letters = if right == Some(Right::Env) || (is_host && at == 3) { "XYZQ" } else { "xyzq" };
    let fillers = (1..=u16::MAX).map(move |number| {
        match (is_host, is_port, letters.chars().nth(usize::from(number) - 1)) {
            (_, true, _) => number.to_string(),
            (_, _, Some(letter)) => letter.to_string(),
            (true, _, None) => format!("x{number}"),
            // Globs such as `*x*` can rule out every Latin letter, so continue with CJK characters.
            _ => char::from_u32(0x4e00 + u32::from(number % 20_000)).unwrap_or('_').to_string(),
        }
    });
    natural.iter().map(ToString::to_string).chain(fillers.map(move |filler| name.replace(FRESH, &filler)))
}

fn call(names: &[String]) -> Call {
    let tool = names.first().cloned().unwrap_or_default();
    let [_, origin, folder, program, arguments @ ..] = names else {
        return Call { tool, words: Vec::new(), writable: false };
    };
    let first = match folder.strip_prefix("$WORKSPACE") {
        _ if folder.is_empty() => program.clone(),
        Some(rest) => format!(".{rest}/{program}"),
        None => format!("{}/{program}", folder.trim_end_matches('/')),
    };
    Call { tool, words: [&[first], arguments].concat(), writable: origin != INSTALLED }
}

fn target(Sequence { names, marks }: &Sequence, is_open: &[bool], right: Option<Right>) -> Target {
    let spelled = |variable: &str| if variable == "HOME" { "~".to_owned() } else { format!("${variable}") };
    let length = right.map_or(0, Right::length);
    if let (5, [host, port, scheme, method, _, path @ ..]) = (length, &names[..]) {
        let (tls, port, path) =
            (scheme == "https", port.parse().unwrap_or_default(), format!("/{}", path.join("/")));
        let literal = Request::new(tls, host, port, method, &path).to_string();
        return Target { shown: literal.clone(), literal, ..Target::default() };
    }
    if let (2, [host, port, ..]) = (length, &names[..]) {
        let literal = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let variables = marks.iter().map(|(variable, _)| (*variable, literal.clone())).collect();
        let (shown, placed) = match &marks[..] {
            [(first, _), rest @ ..] if is_open[..2] == [true, true] => (spelled(first), rest),
            all => (literal.clone(), all),
        };
        let conditions = placed.iter().map(|(variable, _)| (spelled(variable), shown.clone())).collect();
        return Target { shown, conditions, literal, variables };
    }
    if length == 1 {
        return Target { shown: names.concat(), literal: names.concat(), ..Target::default() };
    }
    let below =
        |from: usize, to: usize| names[from..to].iter().map(|name| format!("/{name}")).collect::<String>();
    let absolute = |length: usize| if length == 0 { "/".to_owned() } else { below(0, length) };
    let variables = marks.iter().map(|&(variable, length)| (variable, absolute(length))).collect();
    let literal = absolute(names.len());
    let Some((&(first, start), rest)) = marks.split_first() else {
        return Target { shown: literal.clone(), conditions: Vec::new(), literal, variables };
    };
    let relative = |length: usize| spelled(first) + &below(start, length);
    let placed = (is_open[..start] != [true]).then(|| (spelled(first), absolute(start)));
    let conditions =
        placed.into_iter().chain(rest.iter().map(|&(other, length)| (spelled(other), relative(length))));
    Target { shown: relative(names.len()), conditions: conditions.collect(), literal, variables }
}
