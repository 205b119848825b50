//! Writes journals, for use that would need another machine or a key, and for records that no run would leave.

use ambit_journal::{Journal, Store};
use ambit_testkit::{Value, World, json};

/// The policy that [`Thread::open`] names.
pub const POLICY: &str = "p.toml";

pub struct Thread<'a> {
    world: &'a World,
    journal: Journal,
    items: u64,
}

impl<'a> Thread<'a> {
    /// A thread under [`POLICY`] as it is now, whose reads are recorded as `reads` says.
    pub fn open(world: &'a World, reads: &str) -> Self {
        let host = ambit_sandbox::Host::detect(&world.workspace).unwrap();
        let mut variables = host.variables().clone();
        variables.paths.insert("HOME".into(), vec![world.home.clone()]);
        variables.paths.retain(|name, _| !["TOOLCHAINS", "GIT_SETTINGS", "CACHE"].contains(&name.as_str()));
        let load = |path: &std::path::Path| {
            let path = world.workspace.join(path);
            std::fs::read(&path).map(|bytes| (path, bytes))
        };
        let policy = ambit_policy::Policy::load(POLICY, &load).unwrap();
        let mut thread = Self { world, journal: Store::new(&world.state).create().unwrap(), items: 0 };
        let id = thread.id();
        thread.append(json!({"type": "thread", "id": id, "cache_key": id, "workspace": "<work>"}));
        let provenance = json!({
            "policy_hash": ambit_telemetry::policy_hash(&policy), "tier": "namespaces", "user": "dev",
            "reads": reads, "sees_effects": true,
        });
        let grant = policy.bind(&variables).unwrap().base().clone();
        thread.append(json!({"type": "opened", "cwd": "<work>", "policy": POLICY, "grant": grant, "provenance": provenance}));
        thread
    }

    pub fn id(&self) -> String {
        self.journal.id().into()
    }

    /// `<work>` stands for the workspace, and `<home>` for the home folder.
    pub fn append(&mut self, record: Value) -> &mut Self {
        let text = record.to_string().replace("<work>", self.world.workspace.to_str().unwrap());
        let text = text.replace("<home>", self.world.home.to_str().unwrap());
        self.journal.append(&serde_json::from_str(&text).unwrap(), None).unwrap();
        self
    }

    /// Makes a call, whose id is `call`.
    pub fn start(&mut self, script: &str) -> &mut Self {
        let arguments = json!({"cmd": script}).to_string();
        let item = json!({"kind": "tool_call", "id": "call", "name": "exec_command", "arguments": arguments, "form": "function"});
        self.items += 1;
        self.append(
            json!({"type": "reply", "entries": [{"id": self.items, "origin": "model", "item": item}]}),
        )
    }

    pub fn end(&mut self, facts: Value) -> &mut Self {
        let item = json!({"kind": "tool_output", "call_id": "call", "form": "function", "content": [], "is_error": false});
        self.items += 1;
        self.append(json!({"type": "output", "entry": {"id": self.items, "origin": "tool", "item": item}, "facts": facts}))
    }

    /// A script that used these things and exited with 0.
    pub fn ran(&mut self, script: &str, mut used: Value) -> &mut Self {
        used["fact"] = "used".into();
        let grant = json!({"fact": "grant", "rules": used.as_object_mut().unwrap().remove("rules").unwrap_or(json!([]))});
        self.start(script).end(json!([{"fact": "command", "command": script, "exit_code": 0}, grant, used]))
    }
}

pub fn reads(paths: &[&str]) -> Value {
    json!({"reads": Value::from_iter(paths.iter().map(|path| json!({"path": path})))})
}

pub fn contacts(hosts: &[&str]) -> Value {
    let contact = |host: &&str| json!({"host": host, "connections": 1, "sent": 100, "received": 2000});
    json!({"contacts": Value::from_iter(hosts.iter().map(contact))})
}
