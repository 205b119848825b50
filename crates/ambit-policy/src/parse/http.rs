//! Parses the tables of `[[net.http]]`. Each is one clause, so its exceptions do not affect the others.

use toml::de::DeTable;

use super::reader::TomlReader;
use crate::error::invalid;
use crate::model::Pattern;
use crate::{Clause, HttpPattern, PathPattern, Secret, Source, Sourced, Store, http, secret};

const KEYS: &[&str] = &["host", "methods", "paths", "secret", "header", "user"];

/// The read-only methods, which a table allows if it lists none.
const READING: [&str; 2] = ["GET", "HEAD"];

pub fn clause(reader: &TomlReader<'_>, table: &DeTable<'_>, source: Source) -> Option<Clause<Pattern>> {
    reader.check_keys(table, "in `net.http`", KEYS);
    let mut methods: Vec<String> =
        reader.list(table, "methods", http::method).into_iter().map(|m| m.value).collect();
    let mut paths = reader.clause(table, "paths", http::paths);
    let secret = secret(reader, table);
    for key in ["methods", "paths"] {
        // Treating an empty list as the default would grant what the author meant to leave out.
        if let Some(list) =
            table.get(key).filter(|list| list.get_ref().as_array().is_some_and(|all| all.is_empty()))
        {
            reader.reject(list, format!("`{key}` is empty"), "list some, or remove the table");
        }
    }
    let Some(host) = table.get("host") else {
        reader.fault(&source, invalid("this table names no host", "add `host = \"example.com\"`"));
        return None;
    };
    let Sourced { value: (tls, host), source } = reader.parsed(host, http::server)?;
    if methods.is_empty() {
        methods = READING.map(String::from).into();
    }
    methods.sort();
    methods.dedup();
    if paths.include.is_empty() {
        paths.include.push(Sourced { value: vec![PathPattern::from("/".to_owned())], source });
    }
    let pattern = |path: &PathPattern| {
        let (host, methods, secret) = (host.clone(), methods.clone(), secret.clone());
        Pattern::Request(Box::new(HttpPattern { tls, host, methods, path: path.clone(), secret }))
    };
    Some(paths.map(|readings| readings.iter().map(pattern)))
}

fn secret(reader: &TomlReader<'_>, table: &DeTable<'_>) -> Option<Secret> {
    let help = "say where it is, with one of `secret.env`, `secret.file` and `secret.command`";
    let Some(value) = table.get("secret") else {
        reader.reject(table.get("header").or(table.get("user"))?, "this needs a secret", help);
        return None;
    };
    let Some(stores) = value.get_ref().as_table().filter(|stores| stores.len() == 1) else {
        reader.reject(value, "a policy names one place for a secret, and never holds it", help);
        return None;
    };
    reader.check_keys(stores, "in `secret`", &["env", "file", "command"]);
    let store = match (stores.get("env"), stores.get("file")) {
        (Some(name), _) => reader.parsed(name, Store::env),
        (_, Some(path)) => reader.parsed(path, Store::file),
        _ => reader.parsed(stores.get("command")?, Store::command),
    };
    let (header, form) = match (table.get("header"), table.get("user")) {
        (None, None) => secret::bearer(),
        (Some(header), None) => reader.parsed(header, secret::header)?.value,
        (None, Some(user)) => reader.parsed(user, secret::basic)?.value,
        (Some(_), Some(user)) => {
            reader.reject(user, "`user` and `header` both say how the secret is sent", "keep one");
            return None;
        }
    };
    Some(Secret { store: store?.value, header, form })
}
