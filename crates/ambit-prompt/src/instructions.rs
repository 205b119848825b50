//! The built-in instructions, one Markdown file for each family of models.

/// Below this many tokens, every line of instructions is a line less of the user's code.
const SMALL_WINDOW: u64 = 12_000;

/// The instructions for a model with this name and context window.
pub fn instructions(model: &str, window: u64) -> &'static str {
    // Gateways put the vendor first, as in `openai/gpt-5.5`.
    let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
    if window < SMALL_WINDOW {
        include_str!("../instructions/small.md")
    } else if ["gpt-", "codex", "o3", "o4"].iter().any(|family| name.starts_with(family)) {
        include_str!("../instructions/gpt.md")
    } else {
        include_str!("../instructions/general.md")
    }
}

#[cfg(test)]
mod tests {
    use super::instructions;

    #[test]
    fn the_family_and_the_window_choose() {
        let gpt = instructions("gpt-5.5", 272_000);
        assert_eq!(instructions("openai/GPT-6", 272_000), gpt);
        assert_ne!(instructions("claude-opus-5", 272_000), gpt);
        assert!(instructions("gpt-5.5", 8_000).len() < gpt.len() / 2);
    }
}
