//! The process that runs one script. It has an empty grant, and gives the script no function that opens anything.

pub(crate) mod message;

use std::cell::Cell;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rquickjs::{Context, Ctx, Function, Module, Object, Runtime, Value};

use self::message::{Message, Start};
use super::read_line;

/// The argument that makes a helper run a script.
pub(crate) const ENGINE: &str = "script";

const MAX_MEMORY_MIB: usize = 256;
/// How long a script may compute, not counting its waits.
const MAX_BUSY: Duration = Duration::from_secs(60);

/// The time that a script has spent computing.
#[derive(Clone)]
struct Busy {
    /// When it started, moved on by each wait.
    since: Rc<Cell<Instant>>,
}

impl Busy {
    fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), wait());
        self.since.set(self.since.get() + start.elapsed());
        result
    }

    fn is_over(&self) -> bool {
        self.since.get().elapsed() > MAX_BUSY
    }
}

/// Reads a [`Start`] from stdin and runs it. Returns only if that fails.
pub(crate) fn serve() -> io::Result<()> {
    let start: Start = serde_json::from_str(&read_line()?)?;
    let busy = Busy { since: Rc::new(Cell::new(Instant::now())) };
    let runtime = Runtime::new().map_err(io::Error::other)?;
    runtime.set_memory_limit(MAX_MEMORY_MIB << 20);
    let clock = busy.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || {
        if clock.is_over() {
            send(&Message::Ended(Some(format!("It computed for more than {MAX_BUSY:?}."))));
        }
        false
    })));
    let context = Context::full(&runtime).map_err(io::Error::other)?;
    let error = context.with(|ctx| run(&ctx, &start, &busy)).unwrap_or_else(|_| Some(out_of_memory()));
    send(&Message::Ended(error));
    Ok(())
}

fn out_of_memory() -> String {
    format!("It ran out of memory. The limit is {MAX_MEMORY_MIB} MiB.")
}

/// Runs the script to its end, and describes what it threw, if anything.
fn run<'js>(ctx: &Ctx<'js>, start: &Start, busy: &Busy) -> rquickjs::Result<Option<String>> {
    let json = |text: serde_json::Result<String>| ctx.json_parse(text.unwrap_or_default());
    let (specs, stored) =
        (json(serde_json::to_string(&start.tools))?, json(serde_json::to_string(&start.stored))?);
    let set_up: Function<'js> = ctx.eval(include_str!("globals.js"))?;
    let driver: Object<'js> = set_up.call((natives(ctx, busy)?, specs, stored))?;
    let (run_next_timer, describe): (Function<'js>, Function<'js>) =
        (driver.get("runNextTimer")?, driver.get("describe")?);
    let evaluate = || -> rquickjs::Result<()> {
        let promise = Module::evaluate(ctx.clone(), "script.mjs", start.source.as_str())?;
        loop {
            // A job that throws rejects its own promise, which the script may await.
            while ctx.drain_jobs().is_err() {}
            match promise.result::<Value<'js>>() {
                Some(result) => return result.map(drop),
                None => run_next_timer.call::<_, ()>(())?,
            }
        }
    };
    match evaluate() {
        Ok(()) => Ok(None),
        Err(rquickjs::Error::Exception) => match ctx.catch() {
            // The engine throws this when it has no room even for an error.
            thrown if thrown.is_null() => Ok(Some(out_of_memory())),
            thrown => describe.call((thrown,)).map(Some),
        },
        Err(error) => Ok(Some(error.to_string())),
    }
}

/// All that reaches beyond the engine. Only `globals.js` gets hold of it.
fn natives<'js>(ctx: &Ctx<'js>, busy: &Busy) -> rquickjs::Result<Object<'js>> {
    let (native, sending, sleeping) = (Object::new(ctx.clone())?, busy.clone(), busy.clone());
    let pass_on = move |json: String| match serde_json::from_str(&json) {
        Ok(message) => sending.waiting(|| send(&message)),
        Err(error) => send(&Message::Ended(Some(error.to_string()))),
    };
    let sleep = move |ms: f64| {
        let time = Duration::try_from_secs_f64(ms.min(f64::from(u32::MAX)) / 1000.0).unwrap_or_default();
        sleeping.waiting(|| std::thread::sleep(time));
    };
    let image = |data: String| {
        let bytes = BASE64_STANDARD.decode(data).map_err(|error| error.to_string());
        let image = bytes.and_then(|bytes| ambit_image::fit(&bytes).map_err(|why| why.to_string()));
        image.map(|image| send(&Message::Image(image.part))).err()
    };
    native.set("send", Function::new(ctx.clone(), pass_on)?)?;
    native.set("sleep", Function::new(ctx.clone(), sleep)?)?;
    native.set("image", Function::new(ctx.clone(), image)?)?;
    Ok(native)
}

/// Sends a message, and returns its answer if it has one. The process ends with the script, or once nobody listens.
fn send(message: &Message) -> String {
    let exchange = || {
        let mut stdout = io::stdout();
        stdout.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
        stdout.flush()?;
        match message {
            Message::Call(_) | Message::Store { .. } => read_line(),
            Message::Ended(_) => std::process::exit(0),
            _ => Ok(String::new()),
        }
    };
    exchange().unwrap_or_else(|_| std::process::exit(1))
}
