//! Prompts that the user sends by `/name`: skills, and the Markdown files of a `commands` folder.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_policy::model::split_words;
use ambit_policy::{Access, Grant};

use crate::folders::Folders;
use crate::front_matter::FrontMatter;
use crate::prose::{decode_text, read};
use crate::skills::{MAX_FILE_BYTES, OwnSkills, PLACES, main_file, names};

/// Where a folder of the project keeps commands.
const COMMAND_PLACES: [&str; 2] = [".agents/commands", ".claude/commands"];
const MAX_COMMANDS: usize = 500;

/// A skill or a command, as its file was when it was read.
#[derive(Debug, Clone)]
pub struct CustomCommand {
    /// What follows the `/`.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Where it is.
    pub file: PathBuf,
    /// The prompt, or why the file cannot be used.
    body: Result<String, String>,
}

impl CustomCommand {
    /// The commands in reach, sorted by name. If two share a name, the one nearer to the current folder wins.
    pub fn all(folders: &Folders, grant: &Arc<Grant>) -> Vec<Self> {
        let mut all = BTreeMap::new();
        let mut add = |name: String, file: PathBuf, read: &dyn Fn(&Path) -> io::Result<Vec<u8>>| {
            if all.len() < MAX_COMMANDS && !all.contains_key(&name) && !name.contains(char::is_whitespace) {
                all.extend(Self::parse(name.clone(), read(&file), file).map(|command| (name, command)));
            }
        };
        let of_project = |file: &Path| {
            read(file, &|real| grant.check(Access::Read(real)).is_allowed(), MAX_FILE_BYTES + 1)
        };
        for folder in folders.cwd.ancestors().take_while(|up| up.starts_with(&folders.workspace)) {
            let skills = PLACES.iter().flat_map(|place| skills_in(&folder.join(place)));
            let commands = COMMAND_PLACES.iter().flat_map(|place| commands_in(&folder.join(place)));
            skills.chain(commands).for_each(|(name, file)| add(name, file, &of_project));
        }
        let own = OwnSkills::new(folders, grant);
        for (name, file) in skills_in(&folders.state.join("skills")) {
            let main = PathBuf::from(file.file_name().unwrap_or_default());
            add(name.clone(), file, &|_| own.read(&name, &main, MAX_FILE_BYTES + 1));
        }
        // A link there could lead through a folder that commands can write, so it opens only what they could read.
        let place = folders.state.join("commands");
        let top = folders.state.canonicalize().unwrap_or_default().join("commands");
        let may_read = |real: &Path| real.starts_with(&top) || grant.check(Access::Read(real)).is_allowed();
        for (name, file) in commands_in(&place) {
            add(name, file, &|file| read(file, &may_read, MAX_FILE_BYTES + 1));
        }
        all.into_values().collect()
    }

    /// `None` for a skill that is only for the model.
    fn parse(name: String, bytes: io::Result<Vec<u8>>, file: PathBuf) -> Option<Self> {
        let text = bytes.map_err(|error| error.to_string()).and_then(|bytes| match bytes.len() as u64 {
            0..=MAX_FILE_BYTES => Ok(decode_text(&bytes)),
            _ => Err("it is over the limit of 1 MiB".into()),
        });
        let unclosed = || "its front matter does not end; close it with a line of `---`".to_owned();
        let matter = text
            .as_deref()
            .map_err(String::clone)
            .and_then(|text| FrontMatter::of(text).ok_or_else(unclosed));
        let get = |key| matter.as_ref().ok()?.get(key);
        if get("user-invocable").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
            return None;
        }
        let description = matter.as_ref().ok().and_then(FrontMatter::description).unwrap_or_default();
        Some(Self { name, description, file, body: matter.map(|matter| matter.body.trim().to_owned()) })
    }

    /// The prompt, with `$ARGUMENTS` and `$1` to `$9` filled in. Nothing else in it is expanded or run.
    pub fn prompt(&self, arguments: &str) -> Result<String, String> {
        let body = self.body.as_ref().map_err(|why| format!("cannot use {}: {why}", self.file.display()))?;
        let words =
            split_words(arguments).unwrap_or_else(|_| arguments.split_whitespace().map(Into::into).collect());
        let mut pieces = body.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let digits = piece.len() - piece.trim_start_matches(|c: char| c.is_ascii_digit()).len();
            let number = piece[..digits].parse::<usize>().ok().filter(|_| digits == 1);
            match (
                piece.strip_prefix("ARGUMENTS"),
                number.and_then(|number| words.get(number.checked_sub(1)?)),
            ) {
                (Some(rest), _) => text.extend([arguments, rest]),
                (_, Some(word)) => text.extend([word, &piece[1..]]),
                _ => text.extend(["$", piece]),
            }
        }
        Ok(text)
    }
}

fn skills_in(place: &Path) -> Vec<(String, PathBuf)> {
    let skill = |name: String| {
        let folder = place.join(&name);
        Some((name, folder.join(main_file(&folder)?)))
    };
    names(place).into_iter().filter_map(skill).collect()
}

/// `NAME.md`, and `FOLDER/NAME.md` under the name `FOLDER:NAME`.
fn commands_in(place: &Path) -> Vec<(String, PathBuf)> {
    let inner =
        |name: String| names(&place.join(&name)).into_iter().map(move |file| format!("{name}/{file}"));
    let files = names(place).into_iter().chain(names(place).into_iter().flat_map(inner));
    files.filter_map(|file| Some((file.strip_suffix(".md")?.replace('/', ":"), place.join(&file)))).collect()
}
