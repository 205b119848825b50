//! Values that stand where a secret would, and are none.

/// The words that defaults, examples and the keys of local servers are made of.
const COMMON_WORDS: &str = "a abc access admin an any anything api app auth bar basic baz bearer change changeit \
    changeme changethis client credential credentials database db debug default demo dev development disabled do dummy \
    empty enabled example fake false foo foobar goes guest here hidden id in insecure insert is it jwt key keys litellm \
    llama lm lmstudio local localhost masked me minio minioadmin mock mongo my mypass mypassword mysecret \
    mysecretpassword mysql need needed no none not null oauth ollama openai pass passwd password placeholder please \
    postgres postgresql private prod production pw pwd rabbitmq real redacted redis replace required root sample secret \
    set sk some staging string studio super supersecret test testing testpass testpassword the this to todo token true \
    undefined unset unused use used user username value vllm with your yourpassword";

/// Whether `value` is a template such as `${TOKEN}`, or is made of common words alone, as `not-needed` is.
pub fn is_placeholder(value: &str) -> bool {
    is_template(value) || pieces(value).all(is_common)
}

/// Whether `value` is unlikely to occur in ordinary text, so that it is safe to replace everywhere.
pub fn is_distinctive(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let shortest = match value.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        _ if has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) => 8,
        true => 12,
        false => 10,
    };
    value.len() >= shortest && !is_placeholder(value)
}

/// Whether a word of a message mixes letters and digits as passwords do, or is too long to be a word.
pub fn may_be_password(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    (has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) || looks_random(word)) && is_distinctive(word)
}

/// Whether `value` has a long unbroken stretch that is no word, as generated secrets do and names do not.
pub(crate) fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= 20 || run.len() >= 8 && (1..run.len()).contains(&digits)
    })
}

fn is_template(value: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    let is_variable = |name: &str| is_name(name) || !name.bytes().any(|byte| byte.is_ascii_lowercase());
    let brackets = [("${", "}"), ("$(", ")"), ("#{", "}"), ("{", "}"), ("<", ">"), ("[", "]"), ("%(", ")s")];
    let inside = |(open, close): &(&str, &str)| value.strip_prefix(open)?.strip_suffix(close);
    // A quote or a comma between brackets makes it JSON, which is data.
    brackets.iter().filter_map(inside).any(|name| !name.contains(['"', ',']))
        || value.strip_prefix('$').is_some_and(is_variable)
        || value.strip_prefix('%').is_some_and(|rest| is_name(rest.trim_end_matches('%')))
}

/// The runs of letters and the runs of digits.
fn pieces(value: &str) -> impl Iterator<Item = &[u8]> {
    let words = value.as_bytes().split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    words.flat_map(|word| word.chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()))
}

fn is_common(piece: &[u8]) -> bool {
    let is_filler = piece.iter().all(|byte| matches!(byte, b'x' | b'X' | b'0'));
    is_filler
        || (3..=6).contains(&piece.len()) && b"123456".starts_with(piece)
        || COMMON_WORDS.split(' ').any(|word| word.as_bytes().eq_ignore_ascii_case(piece))
}
