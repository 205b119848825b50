use std::fs;

use serde_json::Value;

use crate::{Approvals, Config, Overrides, Places, load};

/// Loads from a scratch folder that holds these files. In messages the folder reads as `~`.
fn load_with(
    files: &[(&str, &[u8])],
    overrides: &Overrides,
    trusted: bool,
) -> Result<(Config, String), String> {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    for (name, bytes) in files {
        fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
        fs::write(home.join(name), bytes).unwrap();
    }
    let workspace = home.join("work");
    let managed = &home.join("managed.toml");
    let places = Places {
        managed,
        state: home,
        home,
        cwd: &workspace,
        workspace: Some(&workspace),
        trusted: files.iter().find(|(name, _)| trusted && name.starts_with("work/")).map(|(_, bytes)| *bytes),
    };
    let short = |text: String| text.replace(home.to_str().unwrap(), "~");
    let mut config = load(places, overrides).map_err(|error| short(error.to_string()))?;
    config.warnings = config.warnings.into_iter().map(short).collect();
    let shown = config.show().into_iter().filter(|shown| shown.origin != "default");
    let shown = shown.map(|shown| format!("{} = {} # {}\n", shown.key, shown.value, shown.origin)).collect();
    Ok((config, short(shown)))
}

fn user(text: impl AsRef<[u8]>) -> Result<(Config, String), String> {
    load_with(&[("config.toml", text.as_ref())], &Overrides::default(), false)
}

fn assigning(assignments: &[&str]) -> Overrides {
    Overrides {
        assignments: assignments.iter().map(|text| text.to_string()).collect(),
        ..Overrides::default()
    }
}

#[test]
fn errors_name_the_place_and_the_fix() {
    for (text, message) in [
        ("\nmodle = 'x'", "2:1: unknown key `modle`; did you mean `model`?"),
        ("Model-Provider = 'x'", "1:1: unknown key `Model-Provider`; did you mean `model_provider`?"),
        (
            "[model_providers.a]\n baseurl = 1",
            "2:2: unknown key `model_providers.a.baseurl`; did you mean `base_url`?",
        ),
        (
            "[prices.a]\npolicy = 'x'",
            "2:1: unknown key `prices.a.policy`; move `policy` above the first `[table]` line",
        ),
        ("```toml", "1:8: not valid TOML: this line is a Markdown code fence; remove it"),
        (
            "model =\u{A0}'x'",
            "1:8: not valid TOML: this line has a no-break or invisible space; type the line again",
        ),
        ("model = “x”", "1:9: not valid TOML: this line has curly quotes; type straight ones"),
        ("model = 5", "1:9: `model` must be a string, in quotes"),
        (
            "model_context_window = 0",
            "1:24: `model_context_window` must be a whole number from 1, without quotes",
        ),
        (
            "prices.'é.1'.input = nan",
            "1:22: `prices.\"é.1\".input` must be a number from 0 to a billion, without quotes",
        ),
        (
            "model_providers.p.wire_api = 'caht'",
            "1:30: `model_providers.p.wire_api` must be one of \"responses\", \"chat\", \"messages\"; did you mean \"chat\"?",
        ),
        (
            "openai_base_url = 'localhost:1'",
            "1:19: `openai_base_url` must be an address that starts with http:// or https://",
        ),
        ("model_providers = 1", "1:19: `model_providers` must be a table"),
        ("version = 2\nmodel = 1", "1:11: this file is for a newer ambit; upgrade to read it"),
        ("mcp_servers.a.args = []", "1:22: `mcp_servers.a` needs either `command` or `url`, and not both"),
        (
            "model_providers.a.auth.args = []",
            "1:31: `model_providers.a` has an `auth` table without `command`",
        ),
        ("model_instructions_file = 'no.md'", "1:27: there is no file ~/no.md"),
    ] {
        assert_eq!(user(text).unwrap_err(), format!("~/config.toml:{message}"));
    }
    assert!(user(b"\nmodel = '\xE9'").unwrap_err().starts_with("~/config.toml:2:10: this is not valid text"));
    assert!(user(vec![b'#'; 5 << 20]).unwrap_err().ends_with("over the limit of 4 MiB"));
    assert!(user(format!("a = {}", "[".repeat(100_000))).unwrap_err().contains("not valid TOML"));
}

#[test]
fn a_syntax_error_does_not_quote_the_line() {
    let error = user("[model_providers.a]\nexperimental_bearer_token = sk-hush").unwrap_err();
    assert!(error.starts_with("~/config.toml:2:29: not valid TOML") && !error.contains("hush"), "{error}");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let text = "model = 'é'\ndeveloper_instructions = '''\na\nb'''\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let crlf = format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes();
    for bytes in
        [crlf, text.replace('\n', "\r").into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        assert_eq!(user(bytes).unwrap().1, user(text).unwrap().1);
    }
}

#[test]
fn a_lone_carriage_return_cannot_hide_a_setting_in_a_comment() {
    let text = crate::text::decode("config.toml".as_ref(), b"# a note\rpolicy = 'x'\nmodel = 'm'\n").unwrap();
    let source = crate::layer::LayerOrigin {
        origin: crate::Origin::Default,
        folder: "/".as_ref(),
        home: "/".as_ref(),
    };
    let error = crate::layer::ConfigLayer::parse(&text, &source).err().unwrap();
    assert!(error.message.starts_with("not valid TOML"), "{error}");
}

#[test]
fn each_layer_beats_the_one_below() {
    let files: &[(&str, &[u8])] = &[
        (
            "config.toml",
            b"model='u'\ninstructions='u'\npolicy='u'\nprices.m={input=1,output=2}\noss_provider='u'",
        ),
        ("work/.ambit/config.toml", b"model='w'\ninstructions='w'\npolicy='./p.toml'\nprices.m.input=3"),
        ("ci.config.toml", b"model='p'\ninstructions='p'\nprices.m.input=4"),
    ];
    let overrides = Overrides {
        model: Some("f".into()),
        profile: Some("ci".into()),
        ..assigning(&["model=c", "instructions=3.5"])
    };
    assert_eq!(
        load_with(files, &overrides, true).unwrap().1,
        "instructions = \"3.5\" # -c\n\
         model = \"f\" # --model\n\
         oss_provider = \"u\" # ~/config.toml:5:14\n\
         policy = \"~/work/.ambit/p.toml\" # ~/work/.ambit/config.toml:3:8\n\
         prices.m.input = 4.0 # ~/ci.config.toml:3:16\n\
         prices.m.output = 2.0 # ~/config.toml:4:26\n"
    );
}

#[test]
fn an_untrusted_project_file_changes_nothing_and_stops_nothing() {
    for text in ["openai_base_url = 'http://example.com'", "not toml"] {
        let (config, shown) =
            load_with(&[("work/.ambit/config.toml", text.as_bytes())], &assigning(&[]), false).unwrap();
        assert_eq!(shown, "");
        assert_eq!(
            config.warnings,
            ["~/work/.ambit/config.toml is ignored until you review it with `ambit trust`"]
        );
    }
}

#[test]
fn nothing_lifts_the_ceiling() {
    let user = ("config.toml", &b"ceiling = '~/org.toml'\nmodel = 'm'"[..]);
    let ignoring = Overrides { ignore_user_config: true, ..Overrides::default() };
    assert_eq!(
        load_with(&[user], &ignoring, true).unwrap().1,
        "ceiling = \"~/org.toml\" # ~/config.toml:1:11\n"
    );
    let error = load_with(&[user], &assigning(&["ceiling=workspace"]), true).unwrap_err();
    assert_eq!(error, "-c: only ~/config.toml may set `ceiling`");
    let project = ("work/.ambit/config.toml", &b"ceiling = 'workspace'"[..]);
    assert!(load_with(&[user, project], &assigning(&[]), true).unwrap_err().contains("may set `ceiling`"));
}

#[test]
fn a_codex_file_works_with_one_warning_for_what_is_unused() {
    let text = "sandbox_mode = 'read-only'\napproval_policy = 'never'\nsome_later_key = 1\n[tui]\na = 1\n";
    let (config, _) = user(text).unwrap();
    assert_eq!((config.selection.default_policy(), config.approval_policy), ("read-only", Approvals::Never));
    assert_eq!(
        config.warnings,
        [
            "ignoring config keys that ambit does not use: `some_later_key` at ~/config.toml:3:1, `tui` at line 4"
        ]
    );
    let strict = Overrides { strict_config: true, ..Overrides::default() };
    assert!(load_with(&[("config.toml", text.as_bytes())], &strict, false).is_err());

    let (config, _) = user("sandbox_mode = 'danger-full-access'\napproval_policy = 'untrusted'").unwrap();
    assert_eq!(
        (config.selection.default_policy(), config.approval_policy),
        ("workspace", Approvals::OnRequest)
    );
    assert!(config.warnings[0].contains("cannot be switched off"));
}

#[test]
fn a_restriction_that_is_not_in_force_gets_a_warning_of_its_own() {
    for text in [
        "default_permissions = ':read-only'",
        "mcp_servers.s = { command = 'x', tools.a.approval_mode = 'prompt' }",
    ] {
        assert!(user(text).unwrap().0.warnings[0].contains("is not in force"), "{text}");
    }
}

#[test]
fn oss_leaves_another_providers_model_behind() {
    let oss = Overrides { oss: true, ..Overrides::default() };
    for (text, model) in [
        ("model = 'gpt-5.5'", None),
        ("model = 'big'\nmodel_provider = 'work'", None),
        ("model = 'qwen3'", Some("qwen3")),
        ("model = 'qwen3'\nmodel_provider = 'ollama'", Some("qwen3")),
    ] {
        let (config, _) = load_with(&[("config.toml", text.as_bytes())], &oss, false).unwrap();
        assert_eq!((config.model.as_deref(), config.model_provider.as_deref()), (model, Some("ollama")));
    }
}

#[test]
fn secrets_are_read_but_not_shown() {
    let text = "[model_providers.a]\nbase_url = 'https://me:hush@example.com/v1?key=hush'\n\
                experimental_bearer_token = 'hush'\nhttp_headers.X-Key = 'hush'";
    let (config, shown) = user(text).unwrap();
    assert!(!shown.contains("hush") && shown.contains("https://(hidden)@example.com/v1?(hidden)"), "{shown}");
    assert_eq!(config.read::<Value>().unwrap()["model_providers"]["a"]["http_headers"]["X-Key"], "hush");
}
