//! A small editor, and a model that makes whichever calls the test has lined up.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ambit_testkit::{Outcome, Reply, Server, Value, World, json, say};

pub struct Editor {
    pub server: Server,
    pub session: String,
    /// Every `session/update` since the last prompt.
    pub updates: Vec<Value>,
    replies: Arc<Mutex<VecDeque<Reply>>>,
    child: Option<Child>,
    messages: Receiver<Value>,
    last_id: u64,
}

/// What came of one prompt.
pub struct Turn {
    /// What the model was told of each of the turn's calls.
    pub outputs: Vec<String>,
    pub questions: Vec<Question>,
}

/// A permission request.
pub struct Question {
    pub text: String,
    pub options: Vec<String>,
}

pub fn selected(option: &str) -> Value {
    json!({ "outcome": { "outcome": "selected", "optionId": option } })
}

impl Editor {
    /// Starts `ambit acp` and opens a session.
    #[track_caller]
    pub fn open(world: &World, flags: &[&str]) -> Self {
        let mut editor = Self::start(world, flags, "");
        editor.new_session(world, json!([]));
        editor
    }

    /// Starts `ambit acp`, with these lines in its config.
    #[track_caller]
    pub fn start(world: &World, flags: &[&str], config: &str) -> Self {
        let replies = Arc::new(Mutex::new(VecDeque::<Reply>::new()));
        let lined_up = Arc::clone(&replies);
        let server = Server::start(move |_| {
            lined_up.lock().unwrap().pop_front().unwrap_or_else(|| say("done").into())
        });
        world.serve(&server, config);
        // An editor starts its agent anywhere.
        let mut command = world.ambit(&[&["acp"], flags].concat());
        let mut child = command.current_dir("/").stdin(Stdio::piped()).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            output.lines().try_for_each(|line| sender.send(serde_json::from_str(&line.unwrap()).unwrap()))
        });
        let (session, updates) = Default::default();
        let mut editor = Self { server, session, updates, replies, child: Some(child), messages, last_id: 0 };
        assert_eq!(
            editor.call("initialize", json!({ "protocolVersion": 1 }))["result"]["protocolVersion"],
            1
        );
        editor
    }

    #[track_caller]
    pub fn new_session(&mut self, world: &World, servers: Value) {
        let response = self.call("session/new", json!({ "cwd": world.workspace, "mcpServers": servers }));
        self.session =
            response["result"]["sessionId"].as_str().unwrap_or_else(|| panic!("{response}")).into();
    }

    #[track_caller]
    pub fn load(&mut self, world: &World, session: &str) {
        let response = self
            .call("session/load", json!({ "sessionId": session, "cwd": world.workspace, "mcpServers": [] }));
        assert!(response["result"]["modes"].is_object(), "{response}");
        self.session = session.into();
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.as_mut().unwrap().stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_line(&message.to_string());
    }

    /// Sends a request, and does not wait.
    pub fn request(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params);
        self.next()
    }

    /// The next message of any kind.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let message = self.messages.recv_timeout(Duration::from_secs(60)).expect("ambit sends a message");
        self.updates.extend(message["params"].get("update").cloned());
        message
    }

    /// The next request or response.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        loop {
            let message = self.receive();
            if message.get("id").is_some() {
                return message;
            }
        }
    }

    /// Lines up the model's replies and sends a prompt.
    pub fn begin<R: Into<Reply>>(&mut self, replies: impl IntoIterator<Item = R>) {
        self.begin_with("go", replies);
    }

    /// Sends a command that asks no question, and returns what the editor is told.
    #[track_caller]
    pub fn command(&mut self, line: &str, replies: impl IntoIterator<Item = Value>) -> String {
        self.begin_with(line, replies);
        let response = self.next();
        assert_eq!(response["result"]["stopReason"], "end_turn", "{response}");
        self.chunks("agent_message_chunk")
    }

    fn begin_with<R: Into<Reply>>(&mut self, text: &str, replies: impl IntoIterator<Item = R>) {
        *self.replies.lock().unwrap() = replies.into_iter().map(Into::into).collect();
        self.updates.clear();
        self.request(
            "session/prompt",
            json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] }),
        );
    }

    /// Plays a turn in which there are exactly as many questions as choices.
    #[track_caller]
    pub fn turn(&mut self, calls: impl IntoIterator<Item = Value>, choices: &[&str]) -> Turn {
        let mut left = choices.iter();
        let turn = self.turn_with(calls, |question| {
            selected(left.next().unwrap_or_else(|| panic!("asked: {}", question.text)))
        });
        assert_eq!(turn.questions.len(), choices.len(), "{:#?}", turn.outputs);
        turn
    }

    #[track_caller]
    pub fn turn_with(
        &mut self,
        calls: impl IntoIterator<Item = Value>,
        mut answer: impl FnMut(&Question) -> Value,
    ) -> Turn {
        let (calls, mut questions): (Vec<Value>, _) = (calls.into_iter().collect(), Vec::new());
        let count = calls.len();
        self.begin(calls);
        loop {
            let message = self.next();
            if message.get("method").is_none() {
                assert_eq!(message["result"]["stopReason"], "end_turn", "{message}");
                let outputs = self.server.last().outputs();
                return Turn { outputs: outputs[outputs.len() - count..].into(), questions };
            }
            let params = &message["params"];
            let options = params["options"]
                .as_array()
                .unwrap()
                .iter()
                .map(|option| option["optionId"].as_str().unwrap().into());
            let text = params["toolCall"]["content"][0]["content"]["text"].as_str().unwrap().into();
            let question = Question { text, options: options.collect() };
            self.send(json!({ "id": message["id"], "result": answer(&question) }));
            questions.push(question);
        }
    }

    /// The updates of one kind.
    pub fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.updates.iter().filter(|update| update["sessionUpdate"] == kind).collect()
    }

    /// The text of the chunks of one kind.
    pub fn chunks(&self, kind: &str) -> String {
        self.of_kind(kind).iter().filter_map(|update| update["content"]["text"].as_str()).collect()
    }

    /// Sends ambit SIGTERM, and waits until it has ended with the code for that.
    #[track_caller]
    pub fn terminate(&mut self) {
        let mut child = self.child.take().unwrap();
        let _input = child.stdin.take();
        let pid = nix::unistd::Pid::from_raw(child.id() as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
        Outcome::wait(child).exits(143);
    }

    /// Closes ambit's input, waits until it has ended well, and returns the session.
    #[track_caller]
    pub fn close(mut self) -> String {
        let mut child = self.child.take().unwrap();
        drop(child.stdin.take());
        Outcome::wait(child).success();
        std::mem::take(&mut self.session)
    }
}

impl Question {
    pub fn offers_rule(&self) -> bool {
        self.options.iter().any(|option| option == "rule")
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            drop(child.stdin.take());
            Outcome::wait(child);
        }
    }
}
