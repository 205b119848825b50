//! A value of another crate's type, inside a record.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Any JSON, kept as text. Building a tree of [`Value`]s for a grant would add a millisecond to each start.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    /// `null` if `value` cannot be written as JSON.
    pub fn of(value: &impl Serialize) -> Self {
        Self(to_raw_value(value).unwrap_or_default())
    }

    /// `None` if the JSON is not a valid `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.0.get()).ok()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.read::<Value>() == other.read()
    }
}

impl<'de> Deserialize<'de> for Json {
    /// Goes through a [`Value`], because serde has already parsed the text of a tagged enum before its fields are read.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        to_raw_value(&Value::deserialize(from)?).map(Self).map_err(D::Error::custom)
    }
}
