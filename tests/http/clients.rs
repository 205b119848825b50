//! Real package managers install from a mirror that demands a token, with no settings for trust or logins.

use ambit_testkit::{has, json};

use super::{Scene, TOKEN};
use crate::installed;

/// Fills the mirror with `publish`, run outside the sandbox in its folder. Then `script` has a GET-only grant.
fn installs(lines: &str, publish: &str, script: &str, expected: &str) {
    let scene = Scene::new(&format!("{lines}\n[[net.http]]\nhost = '<url>'\nsecret.env = 'MIRROR_TOKEN'"));
    scene.world.sh(&scene.fill(&format!("set -e; cd ../outside; {publish}"))).success();
    has(&scene.sh(script), expected);
    let requests = scene.mirror.take();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.contains(TOKEN)));
    scene.world.sh(&format!("grep -rF '{TOKEN}' . ~")).exits(1);
}

const WHEEL: &str = r#"info=answer-1.0.dist-info; wheel=answer-1.0-py3-none-any.whl; mkdir simple $info
    echo 'value = 42' > answer.py; printf 'answer.py,,\n' > $info/RECORD
    printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n' > $info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
    python3 -c "import sys, zipfile; z = zipfile.ZipFile('$wheel', 'w'); [z.write(n) for n in sys.argv[1:]]; z.close()" answer.py $info/*
    echo "<!DOCTYPE html><a href='/$wheel'>$wheel</a>" > simple/answer"#;

#[test]
fn curl_gets_a_large_file_whole() {
    let publish = "head -c 20000000 /dev/urandom > big; cp big ../workspace/expected";
    installs("", publish, "curl -sS <url>/big | cmp - expected && echo same", "same");
}

#[test]
fn git() {
    let publish = "git init -q work; echo cloned > work/file; git -C work add file; git -C work commit -qm Start; \
                   git clone -q --bare work repo.git; git -C repo.git update-server-info";
    installs("", publish, "git clone -q <url>/repo.git $TMPDIR/copy && cat $TMPDIR/copy/file", "cloned");
}

#[test]
fn npm_under_make_with_a_scoped_package() {
    let version =
        json!({ "name": "@team/answer", "version": "1.0.0", "dist": { "tarball": "<url>/answer.tgz" } });
    let listing = json!({ "name": "@team/answer", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    let publish = format!(
        "mkdir package @team; echo '{version}' > package/package.json; echo 'module.exports = 42' > package/index.js; \
         tar czf answer.tgz package; echo '{listing}' > @team/answer; cd ../workspace; echo '{{}}' > package.json; \
         printf 'deps:\\n\\tnpm install --no-audit --fetch-retries 0 --registry <url> @team/answer\\n' > Makefile"
    );
    installs("", &publish, "make deps && node -p '`answer ${require(\"@team/answer\")}`'", "answer 42");
}

#[test]
fn pip() {
    let script = "python3 -m pip install --disable-pip-version-check -i <url>/simple --target lib answer && cat lib/answer.py";
    installs("", WHEEL, script, "value = 42");
}

#[test]
fn uv() {
    let uv = installed("uv", "python3 -m pip install --quiet --target \"$TO\" uv").join("bin/uv");
    let script = format!(
        "{uv:?} run --no-project --no-python-downloads --default-index <url>/simple --with answer \
         python -c 'import answer; print(\"answer\", answer.value)'"
    );
    installs(&format!("fs.read = {uv:?}"), WHEEL, &script, "answer 42");
}

#[test]
fn cargo() {
    let publish = &include_str!("../rules/publish_crate.sh").replace("URL", "<url>");
    installs("", publish, "cargo fetch && cargo tree --offline", "── answer v1.0.0");
}
