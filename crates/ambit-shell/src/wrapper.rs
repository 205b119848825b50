//! Commands that start other commands.

use crate::word::Word;

pub(crate) enum Role {
    /// Nothing that concerns rules.
    Program,
    /// It changes the shell itself, so it cannot run anywhere else.
    Builtin,
    /// It starts the command at this argument, with these variables set.
    Wrapper { command: usize, assigned: Vec<String> },
    /// It runs this argument as a script.
    Shell { script: usize },
    /// It starts commands in ways that are not followed.
    Runner,
}

/// Builtins that have no equivalent program.
const BUILTINS: &str = ". : alias bg bind break builtin caller cd command compgen complete compopt continue declare \
    dirs disown enable eval exec exit export fc fg getopts hash help history jobs let local logout mapfile \
    popd pushd read readarray readonly return set shift shopt source suspend times trap type typeset ulimit \
    umask unalias unset wait";

pub(crate) fn is_builtin(name: &str) -> bool {
    BUILTINS.split(' ').any(|builtin| builtin == name)
}

/// The role of the command `name`. Indexes count from the first of `arguments`.
pub(crate) fn role(name: &str, arguments: &[Word]) -> Role {
    let has = |wanted: &[&str]| arguments.iter().any(|word| wanted.contains(&word.span.text));
    let wrapper = |flags, valued, operands: usize| match after_options(arguments, flags, valued) {
        Some(index) => Role::Wrapper { command: index + operands, assigned: Vec::new() },
        None => Role::Runner,
    };
    match name.rsplit('/').next().unwrap_or(name) {
        "command" if arguments.first().is_some_and(|word| matches!(word.span.text, "-v" | "-V")) => {
            Role::Builtin
        }
        "command" | "time" => wrapper("-p -v", "", 0),
        "exec" | "nohup" => wrapper("", "", 0),
        "nice" => wrapper("", "-n --adjustment", 0),
        "stdbuf" => wrapper("", "-i -o -e --input --output --error", 0),
        "timeout" => wrapper("-v --verbose --foreground --preserve-status", "-k -s --kill-after --signal", 1),
        "env" => env(arguments),
        "bash" | "sh" | "dash" => shell(arguments),
        "eval" if arguments.len() == 1 => Role::Shell { script: 0 },
        "find" if has(&["-exec", "-execdir"]) => Role::Runner,
        "eval" | "trap" | "xargs" | "sudo" | "doas" | "su" | "parallel" | "watch" | "setsid" | "flock"
        | "zsh" => Role::Runner,
        _ if is_builtin(name) => Role::Builtin,
        _ => Role::Program,
    }
}

/// The index of the first argument that is not an option. `None` if there is an unknown option.
fn after_options(arguments: &[Word], flags: &str, valued: &str) -> Option<usize> {
    let mut index = 0;
    while let Some(option) = arguments.get(index).map(|word| word.span.text).filter(|t| t.starts_with('-')) {
        index += match option {
            "--" => return Some(index + 1),
            _ if flags.split_whitespace().any(|flag| flag == option) => 1,
            _ if valued.split_whitespace().any(|name| name == option) => 2,
            _ if valued.split_whitespace().any(|name| option.starts_with(name)) => 1,
            _ => return None,
        };
    }
    Some(index)
}

fn env(arguments: &[Word]) -> Role {
    let Some(start) = after_options(arguments, "- -i --ignore-environment", "-u -C --unset --chdir") else {
        return Role::Runner;
    };
    let name = |word: &Word| Some(word.span.text.split_once('=')?.0.replace(['"', '\''], ""));
    let assigned: Vec<String> = arguments.iter().skip(start).map_while(name).collect();
    Role::Wrapper { command: start + assigned.len(), assigned }
}

fn shell(arguments: &[Word]) -> Role {
    let (mut index, mut inline) = (0, false);
    while let Some(option) = arguments.get(index).map(|word| word.span.text).filter(|t| t.starts_with('-')) {
        let letters = !option.starts_with("--");
        inline |= letters && option.contains('c');
        index += if letters && option.ends_with(['o', 'O']) { 2 } else { 1 };
    }
    match arguments.get(index) {
        Some(_) if !inline => Role::Program,
        // Without a word at this index, the script comes from stdin, and the caller reports it as unknown.
        _ => Role::Shell { script: index },
    }
}
