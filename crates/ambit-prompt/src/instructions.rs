//! The built-in instructions, one Markdown file for each family of models.

/// The instructions for the model with this name. A `small` model gets a short version.
pub fn instructions(model: &str, small: bool) -> &'static str {
    // Gateways put the vendor first, as in `openai/gpt-5.5`.
    let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
    if small {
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
    fn the_family_and_the_size_choose() {
        let gpt = instructions("gpt-5.5", false);
        assert_eq!(instructions("openai/GPT-6", false), gpt);
        assert_ne!(instructions("claude-opus-5", false), gpt);
        assert!(instructions("gpt-5.5", true).len() < gpt.len() / 2);
    }
}
