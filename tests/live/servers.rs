//! Starts and stops the real model servers.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use ambit_testkit::{Outcome, wait_until};

use super::folder;

/// The context that both servers are told to load. ambit has to learn it from them.
pub const WINDOW: u64 = 4096;

/// A server on a free loopback port. It is stopped when dropped.
pub struct Running {
    pub port: u16,
    child: Child,
}

impl Running {
    fn start(name: &str, ready_route: &str, command: impl FnOnce(u16) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let log_path = folder().join(format!("{name}.log"));
        let log = File::create(&log_path).unwrap();
        let child =
            command(port).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut running = Self { port, child };
        wait_until("the server answers", || {
            assert!(running.child.try_wait().unwrap().is_none(), "{name} ended; see {}", log_path.display());
            std::thread::sleep(std::time::Duration::from_millis(100));
            answers(port, ready_route).unwrap_or(false)
        });
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // SIGTERM lets Ollama end the process that runs the model.
        let _ = Command::new("sh").args(["-c", "kill \"$0\"", &self.child.id().to_string()]).status();
        let _ = self.child.wait();
    }
}

fn answers(port: u16, route: &str) -> std::io::Result<bool> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, [0; 12]);
    stream.write_all(format!("GET {route} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    stream.read_exact(&mut answer)?;
    Ok(answer.ends_with(b"200"))
}

fn ollama_command(port: u16, arguments: &[&str]) -> Command {
    let mut command = Command::new(folder().join("ollama-env/bin/ollama"));
    command.args(arguments).current_dir(folder()).env_clear().env("HOME", folder());
    command.env("OLLAMA_NO_CLOUD", "1").env("OLLAMA_HOST", format!("127.0.0.1:{port}"));
    command.env("OLLAMA_CONTEXT_LENGTH", WINDOW.to_string());
    command
}

/// Ollama, with the model imported as `smol`.
pub fn ollama() -> Running {
    let server = Running::start("ollama", "/api/version", |port| ollama_command(port, &["serve"]));
    let template = include_str!("ollama.tmpl");
    // Ollama's OpenAI routes override the temperature, but not `top_k`.
    let parameters = ["top_k 1", "repeat_penalty 1", "num_predict 60", "num_thread 1"]
        .map(|line| format!("PARAMETER {line}\n"));
    fs::write(
        folder().join("Modelfile"),
        format!("FROM ./smol\n{}TEMPLATE \"\"\"{template}\"\"\"\n", parameters.concat()),
    )
    .unwrap();
    Outcome::of(&mut ollama_command(server.port, &["create", "smol", "--file", "Modelfile"])).success();
    server
}

/// The model as GGUF, which is how Ollama stores what it imports.
fn gguf() -> PathBuf {
    let path = folder().join("smol.gguf");
    if !path.exists() {
        let server = ollama();
        let shown =
            Outcome::of(&mut ollama_command(server.port, &["show", "smol", "--modelfile"])).success().stdout;
        fs::hard_link(shown.lines().find_map(|line| line.strip_prefix("FROM ")).unwrap(), &path).unwrap();
    }
    path
}

pub fn llama() -> Running {
    let template = folder().join("template.jinja");
    fs::write(&template, include_str!("llama.jinja")).unwrap();
    let model = gguf();
    Running::start("llama", "/health", |port| {
        let mut command = Command::new(folder().join("llama-env/bin/llama-server"));
        command
            .env_clear()
            .env("HOME", folder())
            .arg("--model")
            .arg(model)
            .arg("--chat-template-file")
            .arg(template);
        command.args(["--alias", "smol", "--host", "127.0.0.1", "--port", &port.to_string(), "--offline"]);
        command.args([
            "--ctx-size",
            &WINDOW.to_string(),
            "--parallel",
            "1",
            "--predict",
            "60",
            "--temp",
            "0",
        ]);
        // More threads wait for each other by spinning, which is far slower on a busy machine.
        command.args(["--threads", "1"]);
        command
    })
}
