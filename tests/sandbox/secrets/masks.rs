//! What a masked copy shows, and that it never replaces the real file.

use ambit_testkit::SECRET;

use crate::sandbox::harness::{at_the_extremes, each_tier, everywhere};

fn dotenv() -> String {
    format!(
        "# mail login: {SECRET}\nDEBUG=true\nPORT=5173\nAPI=http://localhost:8000/v1\nREGION=north-east\n\
         export API_KEY=\"{SECRET}\"\nDATABASE_URL=postgres://shop:{SECRET}@localhost/shop\n"
    )
}

#[test]
fn a_dotenv_file_opens_with_its_keys_and_plain_values() {
    everywhere(|case| {
        case.plant([(".env", dotenv()), (".env.example", "REGION=north-east\n".into())]);
        case.prepare("echo .env > .gitignore; git add -A; git commit -qm example");
        let shown = case.hides(&[
            "cat .env",
            "base64 .env | base64 -d",
            "grep -r KEY .",
            "tar cf - .env | tar xOf -",
            ". ./.env; echo $API_KEY",
        ]);
        for line in [
            "DEBUG=true",
            "PORT=5173",
            "API=http://localhost:8000/v1",
            "REGION=north-east",
            "API_KEY=\"ambit-masked",
            "DATABASE_URL=postgres://",
        ] {
            assert!(shown.contains(line), "{line} is not in {shown}");
        }
    });
}

#[test]
fn an_example_that_is_not_committed_uncovers_nothing() {
    each_tier(|case| {
        case.plant([(".env", format!("KEY=a{SECRET}\n"))]);
        case.prepare("git commit -q --allow-empty -m start; cp .env .env.dist");
        case.hides(&["cat .env"]);
    });
}

#[test]
fn files_as_users_save_them_are_masked_like_clean_ones() {
    each_tier(|case| {
        let wide: Vec<u8> = format!("\u{feff}PORT=80\r\nKEY={SECRET}\r\n")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        case.write("wide/.env", wide);
        case.plant([
            ("мой проект/.env", format!("\u{feff}PORT=80\r\nKEY='{SECRET}'\r\n")),
            ("long/.env", format!("PORT=80\nKEY=\"first\n{SECRET}\n\"\n")),
            ("huge/.env", format!("KEY={SECRET}\n").repeat(100_000)),
        ]);
        let shown = case.hides(&[
            "cat 'мой проект/.env'",
            "cat long/.env",
            "head -1 huge/.env",
            "tr -d '\\0\\377\\376' < wide/.env",
        ]);
        assert_eq!(shown.matches("PORT=80").count(), 3, "{shown}");
    });
}

#[test]
fn no_command_saves_over_a_masked_file() {
    let scripts = [
        "sed -i s/true/false/ .env",
        "cat .env > new && mv new .env",
        "cat .env > old && cat old > .env",
        "echo A=1 >> .env",
        "rm .env",
        "mv .env gone",
    ];
    everywhere(|case| {
        case.plant([(".env", dotenv())]);
        case.refuses(&scripts);
        case.works("git clean -qfdx || true; git stash -qa || true");
        assert_eq!(case.read(".env"), dotenv());
        for script in scripts {
            case.plant([(".env", dotenv())]);
            case.prepare(script);
        }
    });
}

#[test]
fn a_call_that_may_write_the_file_cannot_lose_its_secrets_to_placeholders() {
    each_tier(|case| {
        case.plant([(".env", dotenv())]);
        case.policy("[[rule]]\ncommand = 'cp'\nfs.deny = '!.env'");
        let said = case.confined("cat .env > new; echo NEW=1 >> new; cp new .env").success().stderr;
        assert_eq!(case.read(".env"), dotenv() + "NEW=1\n", "{said}");
        assert!(said.contains("real values were put back"), "{said}");

        let said = case.confined("sed s/API_KEY/OTHER_KEY/ .env > new; cp new .env").success().stderr;
        assert_eq!(case.read(".env"), dotenv() + "NEW=1\n", "{said}");
        case.works("echo ALL=new > new; cp new .env");
        assert_eq!(case.read(".env"), "ALL=new\n");
    });
}

#[test]
fn an_exception_gives_the_real_file_and_a_deny_of_ones_own_is_masked_only_on_request() {
    each_tier(|case| {
        case.plant([(".env", dotenv()), ("app.cfg", format!("port=80\nname={SECRET}\n"))]);
        case.policy("fs.deny = ['!.env', 'app.cfg']");
        assert_eq!(case.works("cat .env"), dotenv());
        case.refuses(&["cat app.cfg"]);
        case.policy("fs.deny = 'app.cfg'\nfs.mask = 'app.cfg'");
        assert_eq!(case.hides(&["cat app.cfg"]), "port=80\nname=ambit-masked\n");
    });
}

#[test]
fn a_ceiling_that_masks_nothing_keeps_the_file_shut() {
    each_tier(|case| {
        case.plant([(".env", dotenv())]);
        let ceiling = |more: &str| {
            let text = format!("version = 1\nfs.write = '/'\nenv.pass = '*'\nfs.deny = '**/.env'\n{more}");
            case.write(case.root.join("ceiling.toml"), text);
            case.config(&format!("ceiling = {:?}", case.root.join("ceiling.toml")));
        };
        ceiling("");
        case.refuses(&["cat .env"]);
        ceiling("fs.mask = '**/.env'");
        case.hides(&["cat .env"]);
    });
}

#[test]
fn a_failure_over_a_placeholder_is_explained() {
    each_tier(|case| {
        case.plant([(".env", dotenv())]);
        let said = case.confined(". ./.env; echo \"bad key: $API_KEY\" >&2; exit 1").exits(1).stderr;
        assert!(said.contains("stands for a secret in a masked file"), "{said}");
    });
}

#[test]
fn cp_copies_the_masked_copy() {
    at_the_extremes(|case| {
        case.prepare(&format!("mkdir api; echo API_KEY={SECRET} | tee .env > api/.env"));
        let shown = case.hides(&[
            "cp .env one; install .env two; cp -r api three; cat one two three/.env; rm -r one two three",
        ]);
        assert_eq!(shown, "API_KEY=ambit-masked\n".repeat(3));
    });
}
