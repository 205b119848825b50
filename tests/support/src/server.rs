//! An HTTP server on loopback that answers from a script.

use std::any::Any;
use std::io::{self, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::reply::Ending;
use crate::{Reply, Request, websocket};

/// A scripted server. It stops listening when dropped, and then raises any panic of its script.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Shared {
    /// Requests for other paths get a 404 and never reach the script.
    route: Option<&'static str>,
    script: Mutex<(usize, Script)>,
    requests: Mutex<Vec<Arc<Request>>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    keep: AtomicBool,
    websockets: AtomicBool,
    connections: AtomicUsize,
    stopped: AtomicBool,
}

impl Server {
    /// Serves `POST /v1/responses` from the script, and 404 for all else.
    pub fn start<R: Into<Reply>>(script: impl FnMut(&Request) -> R + Send + 'static) -> Self {
        Self::listen(Some("/v1/responses"), script)
    }

    /// Serves these replies in order. One more request fails the test.
    pub fn replies<R: Into<Reply>>(replies: impl IntoIterator<Item = R>) -> Self {
        let mut replies = replies.into_iter().map(Into::into).collect::<Vec<Reply>>().into_iter();
        Self::start(move |_| {
            replies.next().expect("the client sent more requests than the script has replies")
        })
    }

    /// Hands every request to the script, whatever its method and path.
    pub fn any_route<R: Into<Reply>>(script: impl FnMut(&Request) -> R + Send + 'static) -> Self {
        Self::listen(None, script)
    }

    fn listen<R: Into<Reply>>(
        route: Option<&'static str>,
        mut script: impl FnMut(&Request) -> R + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            route,
            script: Mutex::new((0, Box::new(move |request| script(request).into()))),
            requests: Mutex::default(),
            panic: Mutex::default(),
            keep: AtomicBool::new(true),
            websockets: AtomicBool::new(false),
            connections: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let accepting = Arc::clone(&shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !accepting.stopped.load(SeqCst)) {
                accepting.connections.fetch_add(1, SeqCst);
                let shared = Arc::clone(&accepting);
                // An error here is a client that left, which is its right.
                thread::spawn(move || shared.serve(&stream));
            }
        });
        Self { address, shared }
    }

    /// Stops keeping requests, for runs too long to hold them all.
    pub fn forgetful(self) -> Self {
        self.shared.keep.store(false, SeqCst);
        self
    }

    /// Accepts WebSockets, and hands each message to the script as a request.
    pub fn with_websockets(self) -> Self {
        self.shared.websockets.store(true, SeqCst);
        self
    }

    /// The base URL of the API: `http://127.0.0.1:PORT/v1`.
    pub fn url(&self) -> String {
        format!("{}/v1", self.origin())
    }

    /// `http://127.0.0.1:PORT`.
    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Every request that reached the script, oldest first.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// The newest request.
    #[track_caller]
    pub fn last(&self) -> Arc<Request> {
        self.requests().pop().expect("a request has arrived")
    }

    /// How many connections clients have opened.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(self.address);
        let payload = self.shared.panic.lock().unwrap().take();
        if let Some(payload) = payload
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        while let Some(request) = Request::read(&mut reader) {
            if request.header("upgrade") == Some("websocket") && self.websockets.load(SeqCst) {
                return websocket::serve(stream, &request, |message| self.answer(message));
            }
            let size = request.raw.len();
            let reply = self.answer(request);
            let ending = reply.ending;
            reply.write(size, &mut stream)?;
            match ending {
                Ending::Whole => {}
                Ending::Cut | Ending::HangUp => break,
                Ending::Stall => drop(io::copy(&mut reader, &mut io::sink())?),
            }
        }
        Ok(())
    }

    fn answer(&self, mut request: Request) -> Reply {
        let path = request.path.split('?').next();
        if self.route.is_some() && (!["POST", "WS"].contains(&request.method.as_str()) || path != self.route)
        {
            return Reply::error(404, "not_found", "no such route");
        }
        let (steps, script) = &mut *self.script.lock().unwrap();
        request.step = *steps;
        *steps += 1;
        let request = Arc::new(request);
        if self.keep.load(SeqCst) {
            self.requests.lock().unwrap().push(Arc::clone(&request));
        }
        panic::catch_unwind(AssertUnwindSafe(|| script(&request))).unwrap_or_else(|payload| {
            self.panic.lock().unwrap().get_or_insert(payload);
            Reply::error(400, "invalid_prompt", "the test's script panicked")
        })
    }
}
