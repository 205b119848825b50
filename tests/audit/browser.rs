//! The HTML audit in Chromium, with hostile text wherever a journal can have any.

use ambit_testkit::{Outcome, Reply, Server, Value, World, has, is_root, json, lacks, skip};

use super::journal::{POLICY, Thread};
use super::world;

/// Measures the page, and puts the result in its title.
const PROBE: &str = "<script>onload = () => {
    document.querySelectorAll('details').forEach(call => call.open = true);
    const widths = selector => [...document.querySelectorAll(selector)].map(it => it.getBoundingClientRect().width);
    document.title = encodeURIComponent(JSON.stringify({
        ran: window.ran ?? false,
        foreign: document.querySelectorAll('img, iframe, svg, link, form, script, [onerror], [onclick]').length - 1,
        dead: [...document.links].filter(link => !document.getElementById(link.getAttribute('href').slice(1))).length,
        overflow: document.documentElement.scrollWidth > innerWidth,
        bars: widths('#timeline .bar'), used: widths('.share .used'), unused: widths('.share .unused'),
        text: document.body.innerText,
    }));
}</script>";

/// The title of `page`, once a browser has loaded it from a file.
fn title(world: &World, browser: &str, page: &str) -> String {
    let file = world.outside.join("page.html");
    let mut command = world.write(&file, page).command(browser);
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    command.args(["--disable-background-networking", "--disable-component-update", "--window-size=1200,900"]);
    command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    command.args(is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", world.outside.join("profile").display()));
    let dom =
        Outcome::of(command.arg("--dump-dom").arg(format!("file://{}", file.display()))).success().stdout;
    dom.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0.to_owned()
}

fn measured(world: &World, browser: &str, page: &str) -> Value {
    let title = title(world, browser, &format!("{page}{PROBE}"));
    let mut parts = title.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn hostile_text_stays_text_in_a_browser_and_a_terminal() {
    let (world, server) = (world(), Server::any_route(|_| Reply::raw(404, "text/plain", "")));
    let is_installed = |name: &&str| world.sh(&format!("command -v {name}")).code == Some(0);
    let Some(browser) = ["chromium", "google-chrome"].into_iter().find(is_installed) else {
        return skip("Chromium is not installed");
    };
    let markup = format!(
        "\"'></code></pre></td><script>ran = true</script><img src={}/x onerror=ran=true><!--&amp;",
        server.origin()
    );
    let evil = format!("{markup}\u{1b}[2J\u{202e}\0`\n# {}", "W".repeat(300));
    world.write_policy(
        POLICY,
        &format!(
            "fs.read = ['~/data', '~/old']\n[[rule]]\nname = {}\ncommand = 'a'\nenv.pass = 'A'",
            json!(markup)
        ),
    );
    let path = format!("<home>/data/{evil}");
    let used = json!({
        "rules": [evil], "reads": [{"path": path}, {"path": format!("{path}2"), "private": true}], "programs": [path],
        "changes": [{"path": path, "kind": "add"}], "private_tool": evil,
        "contacts": [{"host": evil, "requests": [evil], "secrets": [evil]}],
        "signatures": [{"grant": evil, "purpose": evil, "key": evil}],
        "refused": [{"access": "read", "target": evil, "source": evil}],
    });
    Thread::open(&world, "granted").ran(&evil, used).ran("true", json!({}));
    for format in ["text", "markdown", "html", "json"] {
        let report = world.run(&["audit", "--format", format]).success().stdout;
        assert!(!report.contains(['\u{1b}', '\u{202e}', '\0']), "{format}");
        assert!(format == "html" || !report.contains("\n# W"), "{report}");
    }

    // The page's own policy is taken out, so that the probe runs and only the escaping is tested.
    let page = world.run(&["audit", "--format=html"]).stdout;
    let unguarded = page.replace("Content-Security-Policy", "None");
    let seen = measured(&world, browser, &unguarded);
    assert_eq!(
        json!([seen["ran"], seen["foreign"], seen["dead"], seen["overflow"]]),
        json!([false, 0, 0, false])
    );
    let text = seen["text"].as_str().unwrap();
    assert!(text.matches(&markup).count() >= 20, "{text}");
    has(text, "Granted against used");
    lacks(text, "\u{202e}");
    for (shape, number) in [("bars", 2), ("used", 1), ("unused", 2)] {
        let widths = seen[shape].as_array().unwrap();
        assert!(
            widths.len() >= number && widths.iter().all(|it| it.as_f64().unwrap() >= 3.0),
            "{shape}: {widths:?}"
        );
    }

    // Unescaped, the same text does nothing under the page's policy, but runs and loads a picture without it.
    let raw = format!("{markup}--><script>document.title = 'ran'</script>");
    assert_eq!(title(&world, browser, &format!("{page}{raw}")), "ambit audit");
    assert!(server.requests().is_empty());
    assert_eq!(title(&world, browser, &format!("{unguarded}{raw}")), "ran");
    assert_eq!(server.last().path, "/x");
}
