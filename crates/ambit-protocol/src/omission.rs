//! What is left out of requests because a provider refused it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::one_line;

/// The part of a refused request that the provider's error points to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Suspect {
    /// The error points to nothing.
    #[default]
    Unknown,
    /// Reasoning, or something else that a provider signed or encrypted.
    Payloads,
    /// Some image.
    Image,
    /// The number or the total size of the images.
    ManyImages,
    /// Any image at all, because the model reads only text.
    AnyImage,
    /// The tool at this place in the request's list.
    Tool(usize),
    /// The list of tools.
    Tools,
    /// An optional field, which ambit sends without being asked to.
    Field(&'static str),
    /// Some text, which a content filter stopped.
    Text,
}

/// The parts of a thread that its requests leave out. Numbers are those of entries, which stay whole in the journal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Omissions {
    /// Entries that go without their provider's payload.
    pub payloads: BTreeSet<u64>,
    /// Every entry does, also a later one.
    pub all_payloads: bool,
    /// Entries whose images are replaced by a note.
    pub images: BTreeSet<u64>,
    /// Every image is, also a later one.
    pub all_images: bool,
    /// Entries whose whole content is replaced by a note.
    pub contents: BTreeSet<u64>,
    /// Tools that are offered with a simpler schema.
    pub schemas: BTreeSet<String>,
    /// Tools that are not offered.
    pub tools: BTreeSet<String>,
    /// Optional fields of the wire format.
    pub fields: BTreeSet<String>,
}

impl Omissions {
    /// Whether nothing is left out.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What either leaves out.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            payloads: &self.payloads | &other.payloads,
            all_payloads: self.all_payloads || other.all_payloads,
            images: &self.images | &other.images,
            all_images: self.all_images || other.all_images,
            contents: &self.contents | &other.contents,
            schemas: &self.schemas | &other.schemas,
            tools: &self.tools | &other.tools,
            fields: &self.fields | &other.fields,
        }
    }
}

/// The words that follow "without".
impl fmt::Display for Omissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list<T: ToString>(what: &str, noun: &str, set: &BTreeSet<T>) -> Option<String> {
            let names = set.iter().map(T::to_string).collect::<Vec<_>>().join(", ");
            let plural = if set.len() > 1 { "s" } else { "" };
            (!set.is_empty()).then(|| format!("{what}{noun}{plural} {}", one_line(&names, 200)))
        }
        let payloads = match self.all_payloads {
            true => Some("any reasoning or other data that the provider sealed"),
            false => (!self.payloads.is_empty())
                .then_some("earlier reasoning and other data that the provider sealed"),
        };
        let images = match self.all_images {
            true => Some("any images".into()),
            false => list("the images of ", "item", &self.images),
        };
        let parts = [
            payloads.map(String::from),
            images,
            list("the content of ", "item", &self.contents),
            list("the full schema of the ", "tool", &(&self.schemas - &self.tools)),
            list("the ", "tool", &self.tools),
            list("the ", "field", &self.fields),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}
