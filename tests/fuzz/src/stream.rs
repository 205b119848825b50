//! Any bytes as a model server's stream, which a mock on loopback sends to a transport of each wire format.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use ambit_protocol::{Item, Request, Role};
use ambit_testkit::{Reply, Server, json};
use ambit_transport::Model;
use tokio::runtime::{Builder, Runtime};

thread_local! {
    static CLIENTS: RefCell<Clients> = RefCell::new(Clients::new());
}

pub fn check(bytes: &[u8]) {
    let replies = CLIENTS.with_borrow_mut(|clients| clients.decode(bytes, usize::MAX));
    for items in replies.iter().flatten() {
        // An output must be able to name its call.
        let mut ids = HashSet::new();
        let mut calls = items.iter().filter_map(Item::as_call);
        assert!(calls.all(|call| !call.id.is_empty() && ids.insert(&call.id)));
    }
    // Where the network cuts valid text must not matter.
    if str::from_utf8(bytes).is_ok() {
        assert_eq!(CLIENTS.with_borrow_mut(|clients| clients.decode(bytes, 1 + bytes.len() % 97)), replies);
    }
}

struct Clients {
    models: [Model; 3],
    runtime: Runtime,
    /// What the server sends next, and in chunks of what size.
    stream: Arc<Mutex<(Vec<u8>, usize)>>,
    _server: Server,
}

impl Clients {
    fn new() -> Self {
        let stream = Arc::new(Mutex::new((Vec::new(), 1)));
        let shared = Arc::clone(&stream);
        let server = Server::any_route(move |_| {
            let (bytes, chunk) = shared.lock().unwrap().clone();
            Reply::stream(bytes).in_chunks_of(chunk)
        });
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let models = ["responses", "chat", "messages"].map(|wire| {
            let provider = json!({"base_url": server.url(), "wire_api": wire});
            let settings =
                json!({"model": "gpt-5.5", "model_provider": "p", "model_providers": {"p": provider}});
            runtime.block_on(ambit_transport::connect(&serde_json::from_value(settings).unwrap())).unwrap()
        });
        Self { models, runtime, stream, _server: server.forgetful() }
    }

    /// For each format, the items of the reply if it is whole.
    fn decode(&mut self, bytes: &[u8], chunk: usize) -> [Option<Vec<Item>>; 3] {
        *self.stream.lock().unwrap() = (bytes.into(), chunk);
        let items = [Arc::new(Item::message(Role::User, "go"))];
        let request = Request {
            model: "gpt-5.5",
            instructions: "",
            tools: &[],
            items: &items,
            cache_key: "",
            output_schema: None,
            omitted_fields: &Default::default(),
        };
        self.models.each_mut().map(|model| {
            self.runtime.block_on(model.transport.sample(&request, &mut |_| {})).ok().map(|reply| reply.items)
        })
    }
}

#[cfg(test)]
mod tests {
    /// Without this, the target could pass because no request ever reaches the mock.
    #[test]
    fn a_recorded_stream_gives_a_reply_in_its_own_format() {
        let recorded = include_bytes!("../../providers/captures/llama-chat-tool-call.sse");
        assert_eq!(
            super::Clients::new().decode(recorded, 7).map(|reply| reply.is_some()),
            [false, true, false]
        );
    }
}
