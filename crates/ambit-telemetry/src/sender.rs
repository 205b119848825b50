//! Sending in the background: one thread for each collector.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_protocol::lock;
use ambit_transport::{ProxyChoice, root_cause};
use reqwest::{RequestBuilder, Url};
use serde_json::Value;

use crate::otlp::Signal;
use crate::settings::Collector;

/// The most items that wait for one collector. Later ones are dropped, and counted.
const MAX_WAITING: usize = 4096;
const MAX_BATCH: usize = 512;
/// How long an item waits to be batched with others, and how long a failed request waits for its retry.
const LINGER: Duration = Duration::from_secs(1);
const TRIES: usize = 5;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the end of the process waits for all collectors together.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// Sends traces and decisions to collectors. Its clones share one thread for each collector.
#[derive(Clone, Default)]
pub struct Exporter {
    senders: Arc<Mutex<Vec<SenderThread>>>,
    proxy: ProxyChoice,
}

struct SenderThread(Arc<Uplink>, JoinHandle<()>);

impl SenderThread {
    /// Has the thread send what is queued, and then exit.
    fn close(&self) {
        self.0.closing.store(true, Relaxed);
        self.1.thread().unpark();
    }
}

impl Drop for SenderThread {
    fn drop(&mut self) {
        self.close();
    }
}

pub(crate) struct Uplink {
    collector: Collector,
    signal: Signal,
    /// The address without the parts that may hold a key.
    origin: String,
    queue: SyncSender<Value>,
    /// Items that were handed over and that the collector has not taken.
    unsent: AtomicUsize,
    last_fault: Mutex<Option<String>>,
    closing: AtomicBool,
}

impl Exporter {
    /// The same exporter, but reaching new collectors through `proxy`.
    pub fn with_proxy(self, proxy: ProxyChoice) -> Self {
        Self { proxy, ..self }
    }

    /// Sends what is left, for at most two seconds. Returns a warning for each collector that missed something.
    pub fn finish(&self) -> Vec<String> {
        // The lock is held to the end, so that a second thread on its way out waits for the first.
        let mut all = lock(&self.senders);
        let senders = std::mem::take(&mut *all);
        senders.iter().for_each(SenderThread::close);
        let deadline = Instant::now() + LAST_WAIT;
        while senders.iter().any(|SenderThread(_, thread)| !thread.is_finished()) && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
        let losses = senders.iter().filter_map(|SenderThread(sender, _)| {
            let (unsent, Uplink { signal, origin, .. }) = (sender.unsent.load(Relaxed), &**sender);
            let fault = lock(&sender.last_fault).take().unwrap_or_else(|| "it did not answer in time".into());
            (unsent > 0)
                .then(|| format!("{unsent} {} did not reach the collector at {origin}: {fault}", signal.noun))
        });
        losses.collect()
    }

    /// The sender for this collector, which is started if it is the first use.
    pub(crate) fn sender(&self, collector: &Collector, signal: Signal) -> Result<Arc<Uplink>, String> {
        let mut senders = lock(&self.senders);
        let is_same =
            |SenderThread(own, _): &&SenderThread| own.collector == *collector && own.signal == signal;
        if let Some(SenderThread(sender, _)) = senders.iter().find(is_same) {
            return Ok(Arc::clone(sender));
        }
        let url = address(collector, signal)?;
        let (queue, items) = mpsc::sync_channel(MAX_WAITING);
        let sender = Arc::new(Uplink {
            collector: collector.clone(),
            signal,
            origin: url.origin().ascii_serialization(),
            queue,
            unsent: AtomicUsize::new(0),
            last_fault: Mutex::default(),
            closing: AtomicBool::new(false),
        });
        let request = ambit_transport::client(&url, collector.ca_file.as_deref(), &self.proxy)?
            .post(url)
            .headers(ambit_transport::headers(&collector.http_headers, &collector.env_http_headers)?)
            .header("content-type", "application/json")
            // Nothing polls an idle connection while the thread waits, so a reused one could have been closed by
            // the server.
            .header("connection", "close")
            .timeout(REQUEST_TIMEOUT);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, own) = (runtime.map_err(|error| error.to_string())?, Arc::clone(&sender));
        let thread = thread::Builder::new().spawn(move || runtime.block_on(own.serve(&items, &request)));
        senders.push(SenderThread(Arc::clone(&sender), thread.map_err(|error| error.to_string())?));
        Ok(sender)
    }
}

impl Uplink {
    /// Hands an item over, without waiting.
    pub fn send(&self, item: Value) {
        self.unsent.fetch_add(1, Relaxed);
        // An item that finds no room stays counted as unsent.
        self.queue.try_send(item).or_log("queue an item for a collector");
    }

    /// The thread has nothing else to do, so it may block between requests.
    async fn serve(&self, items: &Receiver<Value>, request: &RequestBuilder) {
        let mut is_behind = false;
        loop {
            if !is_behind {
                self.pause();
            }
            let is_last = self.closing.load(Relaxed);
            let batch: Vec<_> = items.try_iter().take(MAX_BATCH).collect();
            is_behind = batch.len() == MAX_BATCH;
            if !batch.is_empty() {
                self.deliver(batch, request).await;
            }
            if is_last && !is_behind {
                return;
            }
        }
    }

    fn pause(&self) {
        if !self.closing.load(Relaxed) {
            thread::park_timeout(LINGER);
        }
    }

    async fn deliver(&self, batch: Vec<Value>, request: &RequestBuilder) {
        let (count, body) = (batch.len(), self.signal.request(batch));
        for _ in 0..TRIES {
            let is_last = self.closing.load(Relaxed);
            let Some(request) = request.try_clone() else { return };
            let (fault, may_pass) = match request.body(body.clone()).send().await.map(|reply| reply.status())
            {
                Ok(status) if status.is_success() => {
                    self.unsent.fetch_sub(count, Relaxed);
                    return;
                }
                Ok(status) => (format!("it answered {status}"), matches!(status.as_u16(), 429 | 502..=504)),
                Err(error) => (root_cause(&error), true),
            };
            *lock(&self.last_fault) = Some(fault);
            if is_last || !may_pass {
                return;
            }
            self.pause();
        }
    }
}

fn address(collector: &Collector, signal: Signal) -> Result<Url, String> {
    let url = Url::parse(collector.endpoint.as_deref().unwrap_or_default()).ok();
    let mut url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("the endpoint must be an address that starts with http:// or https://")?;
    if !collector.is_whole {
        let given = url.path().trim_end_matches('/');
        url.set_path(&format!("{}{}", given.strip_suffix(signal.path).unwrap_or(given), signal.path));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_of_a_silent_collector_is_bounded() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Some(format!("http://{}", silent.local_addr().unwrap()));
        let exporter = Exporter::default();
        let sender =
            exporter.sender(&Collector { endpoint, ..Collector::default() }, crate::otlp::SPANS).unwrap();
        let taken = (0..20_000).filter(|_| sender.queue.try_send(Value::Null).is_ok()).count();
        assert!((MAX_WAITING..=MAX_WAITING + MAX_BATCH).contains(&taken), "{taken}");
        sender.send(Value::Null);
    }
}
