//! The built-in instructions.

use ambit_protocol::ToolFamily;

/// The instructions for a model that gets these tools. A `small` model gets a short version.
pub fn instructions(tools: ToolFamily, small: bool) -> String {
    if small {
        return include_str!("../instructions/small.md").into();
    }
    let editing = match tools {
        ToolFamily::Patch => "Edit with `apply_patch`, not the shell; look with `search` and `read_file`.",
        ToolFamily::Code => {
            "Work through `exec`, with several calls in one script where you can. Edit with `apply_patch`, not the \
             shell; look with `search` and `read_file`."
        }
        ToolFamily::Replace => {
            "Look with `search` and `Read`. Change a file with `Edit` once you have read it, and make a new one with \
             `Write`; do not edit with the shell."
        }
    };
    include_str!("../instructions/general.md").replace("{editing}", editing)
}
