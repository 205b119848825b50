//! What a call of `apply_patch`, `Edit` or `Write` asks for. From here on, the three take one path.

use ambit_patch::Operation;
use ambit_protocol::ToolCall;
use serde::{Deserialize, Serialize};

use crate::arguments::{Arguments, patch_text};
use crate::specs::{APPLY_PATCH, EDIT, WRITE};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Patch(String),
    Edit { path: String, old: String, new: String, all: bool },
    Write { path: String, content: String },
}

impl Change {
    /// `None` for a call of any other tool. The error is a message about the call's arguments.
    pub fn of(call: &ToolCall) -> Option<Result<Self, String>> {
        match call.name.as_str() {
            APPLY_PATCH => Some(patch_text(call).map(Self::Patch)),
            EDIT | WRITE => Some(Self::of_one_file(call)),
            _ => None,
        }
    }

    fn of_one_file(call: &ToolCall) -> Result<Self, String> {
        let arguments = Arguments::parse(call)?;
        let text = |names: &[&str]| arguments.required_text(names).map(String::from);
        let path = text(&["file_path", "path"])?;
        // Hooks and people are shown the change as a patch, in which such a path would read as another.
        if path.is_empty() || path.trim() != path || path.contains(['\n', '\r']) {
            return Err("`file_path` must be one line, with no space at either end.".into());
        }
        if call.name == WRITE {
            return Ok(Self::Write { path, content: text(&["content"])? });
        }
        let (old, new) = (text(&["old_string", "old_str"])?, text(&["new_string", "new_str"])?);
        Ok(Self::Edit { path, old, new, all: arguments.flag("replace_all")? })
    }

    /// What it does to each file, as far as paths go.
    pub fn operations(&self) -> Vec<Operation> {
        match self {
            Self::Patch(text) => ambit_patch::parse(text).unwrap_or_default(),
            Self::Edit { path, .. } => {
                vec![Operation::Update { path: path.clone(), move_to: None, chunks: Vec::new() }]
            }
            Self::Write { path, .. } => vec![Operation::Add { path: path.clone(), content: String::new() }],
        }
    }

    /// The change as a patch. An edit may cover only a part of its lines, so this is for showing, not for applying.
    pub fn into_patch(self) -> String {
        let marked = |mark: char, text: &str| -> String {
            text.lines().map(|line| format!("{mark}{line}\n")).collect()
        };
        let body = match self {
            Self::Patch(text) => return text,
            Self::Write { path, content } => format!("*** Add File: {path}\n{}", marked('+', &content)),
            Self::Edit { path, old, new, all } => {
                let anchor = if all { "@@ (every match)\n" } else { "" };
                format!("*** Update File: {path}\n{anchor}{}{}", marked('-', &old), marked('+', &new))
            }
        };
        format!("*** Begin Patch\n{body}*** End Patch\n")
    }
}

/// A valid call of `apply_patch`, `Edit` or `Write`, shown as a patch.
pub fn patch_of(call: &ToolCall) -> Option<String> {
    Some(Change::of(call)?.ok()?.into_patch())
}
