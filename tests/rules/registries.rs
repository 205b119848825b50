//! Real package managers reach a server through a rule, and the next command of the script does not.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{fs, io, thread};

use ambit_testkit::{Reply, Server, has, json};

use super::Scene;

/// Serves the files of a folder that is named later.
fn file_server(root: Arc<OnceLock<PathBuf>>) -> Server {
    Server::any_route(move |request| {
        let path = request.path.split('?').next().unwrap().trim_start_matches('/');
        let kind = if path.ends_with('/') { "text/html" } else { "application/octet-stream" };
        let file = root.get().unwrap().join(path.trim_end_matches('/'));
        fs::read(file)
            .map_or_else(|_| Reply::raw(404, "text/plain", ""), |bytes| Reply::raw(200, kind, bytes))
    })
}

/// The server under a loopback address that is not `localhost`, so that clients must use the proxy.
fn behind_the_proxy(server: &Server) -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let (address, port) = (listener.local_addr().unwrap(), server.port());
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (client, server) =
                (Arc::new(client), Arc::new(TcpStream::connect(("127.0.0.1", port)).unwrap()));
            for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                thread::spawn(move || io::copy(&mut &*from, &mut &*to).and(to.shutdown(Shutdown::Write)));
            }
        }
    });
    address.to_string()
}

/// Fills the server with `publish`, run outside the sandbox in its folder, and then runs `script`, in which
/// only `command` is granted the server. `URL` stands for the server in both.
fn fetches(command: &str, publish: &str, script: &str, expected: &str) {
    for through_proxy in [false, true] {
        // A Mac has only one loopback address.
        if through_proxy && cfg!(target_os = "macos") {
            continue;
        }
        let root = Arc::new(OnceLock::new());
        let server = file_server(root.clone());
        let host =
            if through_proxy { behind_the_proxy(&server) } else { format!("localhost:{}", server.port()) };
        let mut scene = Scene::new(&format!("[[rule]]\ncommand = [\"{command}\"]\nnet.allow = [\"{host}\"]"));
        borrow_toolchains(&mut scene);
        root.set(scene.world.outside.clone()).unwrap();
        let fill = |text: &str| text.replace("URL", &format!("http://{host}"));
        let probe = fill("curl -sf --max-time 20 URL/probe");
        scene.world.sh(&fill(&format!("set -e; cd ../outside; echo reached > probe; {publish}"))).success();
        has(&scene.world.sh(&probe).success().stdout, "reached");

        let output = scene.scripts(&[&format!("{}; {probe} || echo kept out", fill(script))]).remove(0);
        has(&output, expected);
        has(&output, "kept out");
        assert_eq!(server.requests().iter().filter(|request| request.path == "/probe").count(), 1);
    }
}

/// The version managers of the real user, which look under the home folder unless told where they are.
fn borrow_toolchains(scene: &mut Scene) {
    for (variable, usual) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        let root =
            std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)));
        if let Some(root) = root.filter(|root| root.is_dir()) {
            scene.world.set_env(variable, root);
        }
    }
}

#[test]
fn curl() {
    let script = "curl --fail URL/file; curl --fail --proxytunnel URL/file";
    fetches("curl --fail", "echo served > file", script, "served");
}

#[test]
fn git_clone() {
    let publish = "git init -q work; echo cloned > work/file; git -C work add file; git -C work commit -qm Start; \
                   git clone -q --bare work repo.git; git -C repo.git update-server-info";
    fetches(
        "git clone",
        publish,
        "git clone -q URL/repo.git $TMPDIR/copy && cat $TMPDIR/copy/file",
        "cloned",
    );
}

#[test]
fn npm_install() {
    let version =
        json!({ "name": "answer", "version": "1.0.0", "dist": { "tarball": "URL/answer-1.0.0.tgz" } });
    let listing =
        json!({ "name": "answer", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    let publish = format!(
        "mkdir package; echo '{version}' > package/package.json; echo 'module.exports = 42' > package/index.js; \
         tar czf answer-1.0.0.tgz package; echo '{listing}' > answer"
    );
    let script = "mkdir web && cd web && echo '{}' > package.json && \
                  npm install --no-audit --no-update-notifier --registry URL answer 2>&1 | tail -5 && \
                  node -p '`answer ${require(\"answer\")}`'";
    fetches("npm install", &publish, script, "answer 42");
}

#[test]
fn pip_install() {
    let publish = r#"info=answer-1.0.dist-info; wheel=answer-1.0-py3-none-any.whl; mkdir simple $info
        echo 'value = 42' > answer.py; : > $info/RECORD
        printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n' > $info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
        python3 -m zipfile -c $wheel answer.py $info
        echo "<!DOCTYPE html><a href='/$wheel'>$wheel</a>" > simple/answer"#;
    let script = "python3 -m pip install --isolated --disable-pip-version-check --index-url URL/simple --target lib answer \
                  && PYTHONPATH=lib python3 -c 'import answer; print(\"answer\", answer.value)'";
    fetches("python3 -m pip install", publish, script, "answer 42");
}

#[test]
fn cargo_fetch() {
    let publish = include_str!("publish_crate.sh");
    fetches("cargo fetch", publish, "cargo fetch && cargo tree --offline", "── answer v1.0.0");
}
