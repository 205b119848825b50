//! What `exec` never asks of the driver: approvals, steering, and tools that change between turns.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ambit_agent::{Agent, Control, Folders, Frontend, Limits, Setup, Start, Task};
use ambit_config::Config;
use ambit_policy::Policy;
use ambit_protocol::{
    Activity, Answer, Body, CallContext, CallKind, Ending, Event, Item, Part, Permission, Question, Reply,
    Request, Role, ToolCall, ToolResult, ToolSpec, Toolbox,
};
use ambit_transport::{Attempt, Model, OnDelta, Transport};
use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// One tool, which runs only once it is approved.
struct Guarded(&'static str);

impl Toolbox for Guarded {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec {
            name: self.0.into(),
            description: String::new(),
            parameters: 0.into(),
            grammar: None,
        }]
    }

    fn only_reads(&self, _: &ToolCall) -> bool {
        false
    }

    fn preview(&self, _: &ToolCall) -> Option<Activity> {
        None
    }

    fn run(&self, _: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let permission = Permission {
            access: ambit_protocol::AccessKind::Run,
            target: self.0.into(),
            reason: String::new(),
        };
        match (context.person.ask)(Question { permissions: vec![permission], ..Question::default() }) {
            Some(answer) if answer.is_yes() => ToolResult::text("ran"),
            _ => ToolResult::error("refused"),
        }
    }
}

/// For each request, the names of its tools and the texts of its items.
type Sent = Rc<RefCell<Vec<(Vec<String>, Vec<String>)>>>;

/// Calls `push` when told to, and otherwise answers.
struct Scripted {
    sent: Sent,
    takes_updates: bool,
}

impl Transport for Scripted {
    fn sample<'a>(&'a mut self, request: &'a Request<'a>, _: OnDelta<'a>) -> Attempt<'a, Reply> {
        let texts: Vec<String> = request.items.iter().map(|item| item.text().into()).collect();
        let call = ToolCall {
            id: "c".into(),
            name: "push".into(),
            arguments: "{}".into(),
            form: CallKind::Function,
        };
        let item = if texts.last().unwrap() == "push" {
            Body::ToolCall(call).into()
        } else {
            Item::message(Role::Assistant, "done")
        };
        self.sent.borrow_mut().push((request.tools.iter().map(|tool| tool.name.clone()).collect(), texts));
        Box::pin(async { Ok(Reply { items: vec![item], ..Reply::default() }) })
    }

    fn tool_update(&self, _: &[ToolSpec], _: &[ToolSpec]) -> Option<Item> {
        self.takes_updates.then(|| Item::message(Role::Developer, "new tools"))
    }

    fn body(&mut self, _: &Request<'_>) -> Vec<u8> {
        Vec::new()
    }
}

/// Answers a question by sending these controls.
struct Person {
    sender: UnboundedSender<Control>,
    answer: Vec<Control>,
}

impl Frontend for Person {
    fn event(&mut self, _: &Event) {}

    fn ask(&mut self, _: &str, _: &Question) -> Option<Answer> {
        self.answer.drain(..).for_each(|control| self.sender.send(control).unwrap());
        None
    }
}

fn open(takes_updates: bool) -> (Agent, Setup, Sent, TempDir) {
    let (folder, sent) = (TempDir::new().unwrap(), Sent::default());
    let path = folder.path().to_owned();
    let setup = Setup {
        secrets: Default::default(),
        model: Model {
            transport: Box::new(Scripted { sent: sent.clone(), takes_updates }),
            ..Model::replay(Vec::new())
        },
        toolboxes: vec![Arc::new(Guarded("push"))],
        config: Config::default(),
        policy: Policy::built_in("read-only").unwrap(),
        variables: Default::default(),
        grant: Arc::default(),
        visible: Arc::default(),
        masked: Vec::new(),
        git: None,
        web_search: None,
        provenance: None,
        folders: Folders { cwd: path.clone(), workspace: path.clone(), state: path },
        limits: Limits::default(),
        max_time: None,
        output_schema: None,
        extensions: Default::default(),
        exporter: Default::default(),
    };
    let mut person = Person { sender: unbounded_channel().0, answer: Vec::new() };
    (Agent::open(&setup, Start::New, false, &mut person).unwrap(), setup, sent, folder)
}

fn words(text: &str) -> Vec<Part> {
    vec![Part::Text(text.into())]
}

async fn turn(agent: &mut Agent, setup: &mut Setup, task: Task, answer: Vec<Control>) -> Ending {
    let (sender, mut controls) = unbounded_channel();
    let mut person = Person { sender, answer };
    let opening = setup.opening(task, &mut person).unwrap();
    agent.turn(setup, opening, &mut person, &mut controls).await.unwrap()
}

#[tokio::test]
async fn a_question_is_answered_later_or_interrupted() {
    let (mut agent, mut setup, sent, folder) = open(false);
    let push = || Task::Message(words("push"));
    let ends_with = |tail: &[&str]| {
        sent.borrow().last().unwrap().1.iter().rev().zip(tail.iter().rev()).all(|(a, b)| a == b)
    };

    turn(&mut agent, &mut setup, push(), vec![Control::Answer(Answer::Once)]).await;
    assert!(ends_with(&["ran"]));
    turn(
        &mut agent,
        &mut setup,
        push(),
        vec![Control::Steer(words("not yet")), Control::Answer(Answer::No(String::new()))],
    )
    .await;
    assert!(ends_with(&["refused", "not yet"]));
    assert_eq!(turn(&mut agent, &mut setup, push(), vec![Control::Interrupt]).await, Ending::Interrupted);
    assert!(agent.thread().window().unanswered().is_empty());

    let journal =
        std::fs::read_to_string(folder.path().join(format!("threads/{}.jsonl", agent.id()))).unwrap();
    assert_eq!([r#""granted":true"#, r#""granted":false"#].map(|part| journal.matches(part).count()), [1, 1]);
}

#[tokio::test]
async fn a_new_tool_is_appended_or_waits_for_a_compaction() {
    for takes_updates in [true, false] {
        let (mut agent, mut setup, sent, _folder) = open(takes_updates);
        let hello = || Task::Message(words("hello"));
        let last = || {
            let (tools, texts) = sent.borrow().last().unwrap().clone();
            (tools.join(" "), texts.iter().filter(|text| *text == "new tools").count())
        };
        turn(&mut agent, &mut setup, hello(), Vec::new()).await;
        setup.toolboxes.push(Arc::new(Guarded("added")));
        for _ in 0..2 {
            turn(&mut agent, &mut setup, hello(), Vec::new()).await;
            assert_eq!(last(), ("push recall".into(), usize::from(takes_updates)));
        }
        turn(&mut agent, &mut setup, Task::Compact, Vec::new()).await;
        turn(&mut agent, &mut setup, hello(), Vec::new()).await;
        assert_eq!(last(), ("added push recall".into(), 0));
    }
}
