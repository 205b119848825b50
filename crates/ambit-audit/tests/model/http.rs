//! The model's `[[net.http]]`.

use ambit_policy::{Request, Store};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{CONNECT, DENY_HOSTS, Model, glob, hits, path_covers, sequences};

/// The key of `secret`, and its value.
pub type Origin = (&'static str, &'static str);

pub const ORIGINS: [Origin; 4] = [("env", "a"), ("env", "ab"), ("file", "~/a"), ("command", "a")];

#[derive(Clone, Debug)]
pub struct Table {
    scheme: &'static str,
    host: &'static str,
    methods: Vec<&'static str>,
    paths: Vec<&'static str>,
    pub secret: Option<Origin>,
}

pub fn any_table() -> impl Strategy<Value = Table> {
    let paths = select(vec!["/", "/a", "/a/b", "/*/b", "/a*", "/**/b", "!/a/b", "!/b", "!/*/a"]);
    (
        select(vec!["https", "https", "http"]),
        select(vec!["a.b:1", "a.b:1", "a.b:*", "*.b:1", "b:2"]),
        prop::collection::vec(select(vec!["GET", "POST", "*"]), 0..3),
        prop::collection::vec(paths, 0..3),
        prop::option::of(select(&ORIGINS[..])),
    )
        .prop_map(|(scheme, host, methods, paths, secret)| Table {
            scheme,
            host,
            methods,
            paths,
            secret,
        })
}

impl Table {
    pub fn text(&self) -> String {
        let lists = [("methods", &self.methods), ("paths", &self.paths)];
        let lists = lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(key, list)| format!(", {key} = {list:?}"));
        let secret = self.secret.map(|(key, value)| format!(", secret.{key} = {value:?}"));
        format!("{{ host = '{}://{}'{} }}", self.scheme, self.host, lists.chain(secret).collect::<String>())
    }

    fn matches(&self, request: &Request) -> bool {
        if (self.scheme == "https") != request.tls || !is_at(self.host, request) {
            return false;
        }
        let names: Vec<&str> = request.path.split('/').filter(|name| !name.is_empty()).collect();
        let (listed, excepted) = hits(self.paths.iter().copied(), &|text| path_covers(text, &names, &[]));
        let methods = if self.methods.is_empty() { &["GET", "HEAD"][..] } else { &self.methods };
        methods.iter().any(|method| glob(method.as_bytes(), request.method.as_bytes()))
            && (listed || self.paths.iter().all(|path| path.starts_with('!')))
            && !excepted
    }
}

fn is_at(host: &str, request: &Request) -> bool {
    glob(host.as_bytes(), format!("{}:{}", request.host, request.port).as_bytes())
}

impl Model<'_> {
    /// Whether a table allows `request`, with `secret` if one is given.
    pub fn has_table(&self, request: &Request, secret: Option<Origin>) -> bool {
        let granting = self.rules.iter().filter(|_| !self.writable).map(|(_, rule)| *rule);
        let mut tables =
            self.files.iter().map(|file| &file[0]).chain(granting).flat_map(|block| &block.tables);
        self.decision() < 2
            && tables.any(|table| table.matches(request) && secret.is_none_or(|_| table.secret == secret))
            && !self.listed(DENY_HOSTS, &|text| is_at(text, request))
    }

    pub fn connects(&self, request: &Request) -> bool {
        self.allows(CONNECT, &|text| is_at(text, request))
    }

    pub fn requests(&self, request: &Request) -> bool {
        self.connects(request) || self.has_table(request, None)
    }

    pub fn sends(&self, request: &Request, secret: Origin) -> bool {
        self.has_table(request, Some(secret))
    }
}

/// Those of the small world.
pub fn requests() -> Vec<Request> {
    let mut all = Vec::new();
    for (host, port) in [("a.b", 1), ("a.b", 2), ("a.b", 3), ("c.b", 1), ("c.a.b", 1), ("b", 2)] {
        for (tls, method) in
            [true, false].into_iter().flat_map(|tls| ["GET", "HEAD", "POST", "PUT"].map(|m| (tls, m)))
        {
            let paths =
                sequences(&["a", "b", "ab", "c"], 2).into_iter().map(|names| format!("/{}", names.join("/")));
            all.extend(paths.map(|path| Request::new(tls, host, port, method, &path)));
        }
    }
    all
}

/// Reads a witness.
pub fn request(text: &str) -> Request {
    let (method, url) = text.split_once(' ').unwrap();
    let (scheme, rest) = url.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let tls = scheme == "https";
    let (host, port) = authority.split_once(':').unwrap_or((authority, if tls { "443" } else { "80" }));
    Request::new(tls, host, port.parse().unwrap(), method, path)
}

pub fn origin(store: &Store) -> Origin {
    let spelled = match store {
        Store::Env(name) => ("env", name.as_str()),
        Store::File(path) => ("file", path.as_str()),
        Store::Command(words) => ("command", words[0].as_str()),
    };
    ORIGINS.into_iter().find(|origin| *origin == spelled).unwrap()
}
