//! `web_fetch` is one more client of the proxy.

use ambit_testkit::{call, json, lacks};

use super::{Scene, TOKEN};

#[test]
fn a_fetch_keeps_to_http_rules_and_never_sees_their_secret() {
    let scene = Scene::new("");
    scene.world.write(scene.world.outside.join("page.txt"), "the page");
    let policy = "[[net.http]]\nhost = '<url>'\npaths = ['/page.txt', '/echo']\nsecret.env = 'MIRROR_TOKEN'";
    let fetch = |path| call("web_fetch", json!({ "url": format!("{}/{path}", scene.mirror.url) }));
    let turn = scene.world.play_with("", &scene.fill(policy), ["page.txt", "echo", "other"].map(fetch));
    turn.says(&["the page", "GET /echo", "403"]);
    lacks(&turn.outputs.concat(), TOKEN);
    assert_eq!(scene.mirror.take().len(), 2);
}
