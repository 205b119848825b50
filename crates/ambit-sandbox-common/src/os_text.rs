//! OS strings in JSON. Serde refuses a path that is not UTF-8, which a command can create, and writes every
//! `OsString` as a list of numbers, which is slow.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A JSON string where it can be one, and else a list of bytes.
struct Text<T>(T);

impl Serialize for Text<&OsStr> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(self.0.as_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for Text<OsString> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Text(()))
    }
}

impl<'de> Visitor<'de> for Text<()> {
    type Value = Text<OsString>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of bytes")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Self::Value, A::Error> {
        let bytes =
            std::iter::from_fn(|| bytes.next_element::<u8>().transpose()).collect::<Result<_, _>>()?;
        Ok(Text(OsString::from_vec(bytes)))
    }
}

/// For a field that holds a path.
#[expect(missing_docs, reason = "serde fixes the names")]
pub mod any_path {
    use std::path::{Path, PathBuf};

    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        Text(path.as_os_str()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Text::<OsString>::deserialize(deserializer).map(|text| text.0.into())
    }
}

pub(crate) mod words {
    use super::*;

    pub fn serialize<S: Serializer>(words: &[OsString], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(words.iter().map(|word| Text(&**word)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OsString>, D::Error> {
        Ok(Vec::<Text<OsString>>::deserialize(deserializer)?.into_iter().map(|word| word.0).collect())
    }
}

pub(crate) mod pairs {
    use super::*;

    type Pair = (OsString, OsString);

    pub fn serialize<S: Serializer>(pairs: &[Pair], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(pairs.iter().map(|(name, value)| [Text(&**name), Text(&**value)]))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pair>, D::Error> {
        let pairs = Vec::<[Text<OsString>; 2]>::deserialize(deserializer)?;
        Ok(pairs.into_iter().map(|[name, value]| (name.0, value.0)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Command;

    #[test]
    fn any_bytes_come_back() {
        let [odd, plain] = [OsString::from_vec(vec![b'a', 0xff]), "語\n\"".into()];
        let (words, env) = (vec![odd.clone(), plain.clone(), OsString::new()], vec![(plain, odd.clone())]);
        let sent = Command { words, cwd: odd.into(), env, helper: false };
        let back: Command = serde_json::from_slice(&serde_json::to_vec(&sent).unwrap()).unwrap();
        assert_eq!((back.words, back.cwd, back.env), (sent.words, sent.cwd, sent.env));
    }
}
