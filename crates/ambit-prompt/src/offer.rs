//! Which tools a model is offered.
//!
//! A tool that is not offered still runs when it is called, because a thread keeps the tools that it recorded.

use ambit_protocol::{ToolFamily, ToolSpec};

/// Those of `tools` that suit a model of this family, sorted by name. Of two with one name, the first stays.
pub fn offer(mut tools: Vec<ToolSpec>, family: ToolFamily, sees_images: bool) -> Vec<ToolSpec> {
    tools.retain(|tool| match tool.name.as_str() {
        "apply_patch" | "read_file" => family != ToolFamily::Replace,
        "Edit" | "Read" | "Write" => family == ToolFamily::Replace,
        "view_image" => sees_images,
        _ => true,
    });
    if family == ToolFamily::Code {
        crate::code_mode::fold(&mut tools);
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    tools.dedup_by(|a, b| a.name == b.name);
    tools
}
