use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Kind::{self, Credentials, Dotenv, Key, Other, Settings};
use super::{mask, values};

#[track_caller]
fn check(kind: Kind, cases: &[(&str, &str)]) {
    for (real, want) in cases {
        let masked = mask(kind, real.as_bytes(), b"# Where mail goes\nSENDER=shop\n");
        assert_eq!(masked.text, *want, "{real:?}");
        assert_eq!(masked.hides_anything(), real != want, "{real:?}");
    }
}

#[test]
fn a_name_tells_how_a_file_is_searched() {
    let kinds = [
        (
            Some(Dotenv),
            ".env .env.local prod.env .env~ #.env# .env.swp .envrc .ENV .env-prod app.env.bak .env/db",
        ),
        (
            Some(Key),
            "server.pem id_rsa id_ed25519_work config/master.key example.com.key a.p12 .netrc secrets/db",
        ),
        (Some(Key), "db_password.txt server.key.orig"),
        (
            Some(Credentials),
            "terraform.tfstate terraform.tfstate.backup service-account.json .aws/credentials",
        ),
        (Some(Credentials), "client_secret_1.json secrets.yml prod.tfvars"),
        (Some(Settings), ".npmrc .git/config .git/modules/a/config .cargo/config.toml .docker/config.json"),
        (Some(Other), "deploy-1 app-3f2a.json config/database.yml notes.txt"),
        (None, ".env.example .env.local.sample example.env secrets.example.yml src/main.rs"),
        (
            Some(Other),
            "id_rsa.pub src/secrets.rs vite.env.d.ts instance/config.py env.sh env.production .git/refs/heads/config",
        ),
        (None, "truststore.jks logo.png views.py"),
    ];
    for (kind, names) in kinds {
        names.split(' ').for_each(|name| assert_eq!(Kind::of(Path::new(name)), kind, "{name}"));
    }
}

#[test]
fn values_that_are_plainly_no_secret_stay() {
    let plain = "DEBUG=true\nexport PORT=3000\nLOG_LEVEL='info'\nTOKEN_TTL=15m\nAPI=http://localhost:8080/api/v1\n\
                 DB=sqlite:///app.db\nHOSTS=localhost,127.0.0.1\nEMPTY=\nB=${A}\n\n# Where mail goes\nSENDER=shop\nuse flake\n\
                 FLASK_APP=shop:create_app()\nDJANGO_SETTINGS_MODULE=shop.settings\nTZ=Europe/Oslo\n";
    check(Dotenv, &[(plain, plain)]);
}

#[test]
fn code_that_looks_a_secret_up_stays_but_for_its_default() {
    let kept = "import os\nSECRET_KEY = os.environ[\"SECRET_KEY\"]\nAPI_TOKEN = None\nDB_PASSWORD = get_password()\n\
                PASSWORD = os.getenv(NAME, '')\nTOKEN = open('/run/token').read()\n";
    for kind in [Settings, Other] {
        let cases = [
            (kept, kept),
            ("PASSWORD = env('PW', default='hunter2')", "PASSWORD = env('PW', default='ambit-masked')"),
            ("SECRET = b64decode('c2VjcmV0MTIz')", "SECRET = b64decode('ambit-masked')"),
            ("{'token': env('T'), 'password': 'hunter2'}", "{'token': env('T'), 'password': 'ambit-masked'}"),
        ];
        check(kind, &cases);
    }
    check(Settings, &[("password = hun(ter2)", "password = ambit-masked")]);
}

#[test]
fn a_placeholder_has_the_type_of_its_value() {
    check(
        Dotenv,
        &[
            ("A=k7Qz\r\nB = \"two words\" # was k7Qz\r\n", "A=ambit-masked\r\nB = \"ambit-masked\"\r\n"),
            ("PIN=1234\nCHAT=8812345678\nPASSWORD=test", "PIN=1\nCHAT=1\nPASSWORD=ambit-masked"),
            (
                "DB=postgres://me:p/w@d@localhost:5432/shop",
                "DB=postgres://ambit-masked:ambit-masked@localhost:5432/shop",
            ),
            ("R=redis://cache.example.com/2?password=x", "R=redis://ambit-masked.invalid/1"),
            ("H=http://localhost/hook/T01aB9xQ44", "H=http://localhost/hook/ambit-masked"),
            ("L=[\"http://localhost:3000\", \"k7Qz\"]", "L=[\"http://localhost:3000\", \"ambit-masked\"]"),
            ("M=me@shop.example.com", "M=ambit-masked@example.com"),
            ("K=\"line one\nB=two\"\nC=on", "K=\"ambit-masked\"\nC=on"),
            ("K=\"never closed\nMIIEvQ7a==\n# OLD=k7Qz\nk7Qz", "K=ambit-masked\n#\n#\n#"),
        ],
    );
    assert_eq!(mask(Dotenv, "\u{feff}A=k7Qz\rB=k7Qz".as_bytes(), b"").text, "A=ambit-masked\rB=ambit-masked");
    assert_eq!(mask(Dotenv, b"\xff\xfeA\0=\0k\0", b"").text, "A=ambit-masked");
}

#[test]
fn structured_files_keep_their_structure() {
    check(
        Credentials,
        &[
            (
                r#"{"type": "service_account", "a": {"b": ["x\"y", 7654321, true]}}"#,
                r#"{"type": "service_account", "a": {"b": ["ambit-masked", 1, true]}}"#,
            ),
            (
                "db:\n  key: |\n    a: k7Qz\n  all:\n  - k7Qz\n",
                "db:\n  key: ambit-masked\n  all:\n  - ambit-masked\n",
            ),
            ("[default]\naws_secret = k7Qz\n", "[default]\naws_secret = ambit-masked\n"),
        ],
    );
    let certificate = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";
    check(Key, &[(certificate, certificate), ("", ""), ("0f3a\n", "ambit-masked\n")]);
}

#[test]
fn settings_lose_their_credentials_and_nothing_else() {
    let plain = "[remote \"token\"]\n\turl = ssh://git@example.com/a\n\tfetch = +refs/heads/token:refs/remotes/token\n\
                 [user]\n\tsigningkey = ABCD\nalways-auth=true\n//example.com/:_authToken=${NPM_TOKEN}\n";
    check(
        Settings,
        &[
            (plain, plain),
            ("\turl = https://me:k7Qz@example.com/a\n", "\turl = https://example.com/a\n"),
            ("\textraheader = AUTHORIZATION: basic a\\\nb\n\tx = y\n", "\textraheader =\n\tx = y\n"),
            (
                "\thelper = \"!f() { echo password=k7Qz; }; f\"\n",
                "\thelper = \"!f() { echo password=ambit-masked; }; f\"\n",
            ),
            ("//example.com/:_authToken=k7 Qz\r\n", "//example.com/:_authToken=ambit-masked\r\n"),
            ("token = \"k7Qz\" # mine", "token = \"ambit-masked\" # mine"),
            ("<password>k7Qz</password>", "<password>ambit-masked</password>"),
            (r#"{"auths":{"a":{"auth":"k7Qz"}}}"#, r#"{"auths":{"a":{"auth":"ambit-masked"}}}"#),
        ],
    );
    let labels = r#"{"password": "Your password", "token": "string", "secret": "changeme"}"#;
    let code = "module.exports = { apiKey: process.env.API_KEY, password: dbPassword.secret, names: [token, other] };";
    check(
        Other,
        &[(labels, labels), (code, code), ("  password: hunter2-prod\n", "  password: ambit-masked\n")],
    );
}

#[test]
fn only_the_secrets_among_the_values_are_replaced_elsewhere() {
    let dotenv = "APP_NAME=corner-shop-2\nURL=https://me:hunter2-prod@api.example.com/v1\nX=k7Qz-k7Qz\n# Y=p4ss-w0rd-9\nKEY=abc";
    let mut found = values(Path::new(".env"), dotenv.as_bytes());
    found.dedup();
    assert_eq!(found, ["hunter2-prod", "k7Qz-k7Qz", "p4ss-w0rd-9"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_value_survives_and_unmasking_gives_the_file_back(
        lines in prop::collection::vec((0..9usize, "[A-Z][a-z]{4}[0-9]{3}[A-Z]"), 1..8),
    ) {
        let forms = ["K=@", "export K='@'", "K: @", "# K=@", "@", "K=1 # @", "K=\"a\n@\"", "K=a://u:@@h/", "K=[\"@\"]"];
        let line = |(form, secret): &(usize, String)| forms[*form].replacen('@', secret, 1) + "\n";
        let real: String = lines.iter().map(line).collect();
        let masked = mask(Dotenv, real.as_bytes(), b"");
        prop_assert!(lines.iter().all(|(_, secret)| !masked.text.contains(secret)), "{}", masked.text);
        let edited = format!("{}NEW=1\n", masked.text);
        prop_assert_eq!(String::from_utf8(masked.unmask(edited.as_bytes())).unwrap(), real + "NEW=1\n");
    }

    #[test]
    fn no_text_causes_a_panic(text in "([=:>\"'\\\\#{}\\[\\]|@é \r\n-]|token|a://|extraheader|</){0,24}") {
        for kind in [Dotenv, Key, Settings, Other] {
            mask(kind, text.as_bytes(), text.as_bytes());
            mask(kind, format!("{{{text}").as_bytes(), b"");
            mask(kind, format!("a={text}").as_bytes(), b"");
        }
    }
}
