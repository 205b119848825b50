//! Skills: folders of instructions that are listed briefly, and read when a task calls for one.
//!
//! The model reads a project's skills with its own tools. The user's lie in `$AMBIT_HOME`, which no sandbox
//! can read, so the `skill` tool hands out those files and no others.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ambit_policy::{Access, Answer, Grant};
use ambit_prompt::Skill;
use ambit_protocol::{CallContext, ToolCall, ToolResult, ToolSpec, Toolbox, one_line};
use serde_json::{Value, json};

use crate::folders::Folders;
use crate::front_matter::FrontMatter;
use crate::prose::{decode_text, read};

const TOOL: &str = "skill";
/// Where a folder of the project keeps skills.
pub(crate) const PLACES: [&str; 2] = [".agents/skills", ".claude/skills"];
const MAIN_FILES: [&str; 4] = ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"];
/// How much of a skill is read for its description.
const HEAD_BYTES: u64 = 32 << 10;
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_SKILLS: usize = 100;

/// The available skills, sorted by name. If two share a name, the one nearer to the current folder wins.
pub(crate) fn gather(
    folders: &Folders,
    grant: &Arc<Grant>,
    tools: &[ToolSpec],
    warn: &mut dyn FnMut(String),
) -> Vec<Skill> {
    let project = folders.cwd.ancestors().take_while(|up| up.starts_with(&folders.workspace));
    let own = tools.iter().any(|tool| tool.name == TOOL).then(|| OwnSkills::new(folders, grant));
    let places = project.flat_map(|folder| PLACES.map(|place| (folder.join(place), None)));
    let mut skills = BTreeMap::new();
    for (place, own) in places.chain(own.as_ref().map(|own| (own.folder.clone(), Some(own)))) {
        for name in names(&place) {
            if skills.contains_key(&name) {
                continue;
            }
            let Some(file) = main_file(&place.join(&name)) else { continue };
            let path = place.join(&name).join(file);
            if skills.len() == MAX_SKILLS {
                let path = path.display();
                warn(format!("only {MAX_SKILLS} skills are listed; {path} and those after it are not"));
                return skills.into_values().collect();
            }
            let bytes = match own {
                Some(own) => own.read(&name, file.as_ref(), HEAD_BYTES),
                None => read(&path, &|real| grant.check(Access::Read(real)).is_allowed(), HEAD_BYTES),
            };
            match bytes.and_then(|bytes| description(&decode_text(&bytes))) {
                Ok(Some(description)) => {
                    let path = path.strip_prefix(&folders.cwd).unwrap_or(&path).to_string_lossy().into();
                    let path = own.is_none().then_some(path);
                    skills.insert(name.clone(), Skill { name, description, path });
                }
                Ok(None) => {}
                Err(error) => warn(format!("{} is left out: {error}", path.display())),
            }
        }
    }
    skills.into_values().collect()
}

/// The name of the file that makes `folder` a skill, if it has one.
pub(crate) fn main_file(folder: &Path) -> Option<&'static str> {
    MAIN_FILES.into_iter().find(|name| folder.join(name).exists())
}

/// The entries of a folder that are not hidden, sorted.
pub(crate) fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

/// What a skill is for, unless it is not for the model to choose.
fn description(text: &str) -> io::Result<Option<String>> {
    let matter = FrontMatter::of(text).ok_or_else(|| {
        let most = HEAD_BYTES >> 10;
        io::Error::other(format!(
            "its front matter does not end within {most} KiB; close it with a line of `---`"
        ))
    })?;
    if matter.get("disable-model-invocation").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    matter.description().map(Some).ok_or_else(|| io::Error::other("it says nothing; give it a `description`"))
}

/// The `skill` tool.
pub struct OwnSkills {
    folder: PathBuf,
    grant: Arc<Grant>,
}

impl OwnSkills {
    pub(crate) fn new(folders: &Folders, grant: &Arc<Grant>) -> Self {
        Self { folder: folders.state.join("skills"), grant: Arc::clone(grant) }
    }

    /// The tool, if the user has a folder of skills.
    pub fn find(folders: &Folders, grant: &Arc<Grant>) -> Option<Self> {
        Some(Self::new(folders, grant)).filter(|own| own.folder.is_dir())
    }

    pub(crate) fn read(&self, name: &str, file: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let skill = self.folder.join(name);
        let (root, store) = (skill.canonicalize()?, self.folder.parent().unwrap_or(&self.folder));
        let is_writable = |path: &Path| {
            path.canonicalize().is_ok_and(|real| self.grant.check(Access::Write(&real)).is_allowed())
        };
        // The user may keep skills elsewhere and symlink them. If commands can change where such a link leads, it must
        // not open anything that they could not read themselves.
        let is_exposed = [&self.folder, &skill].into_iter().any(|link| {
            link.read_link().is_ok_and(|target| link.with_file_name(target).ancestors().any(is_writable))
        });
        let may_read = |real: &Path| {
            let is_its_own = real.strip_prefix(&root).is_ok_and(is_plain) && !is_exposed;
            match self.grant.check(Access::Read(real)) {
                Answer::Allowed(_) => true,
                Answer::NotGranted => is_its_own,
                Answer::Denied(_) | Answer::AboveCeiling(_) => {
                    is_its_own && root.starts_with(store.join("skills"))
                }
            }
        };
        read(&skill.join(file), &may_read, max_bytes)
    }

    fn answer(&self, arguments: &Value) -> Result<String, String> {
        let mut known = names(&self.folder);
        known.retain(|name| main_file(&self.folder.join(name)).is_some());
        let name = arguments["name"].as_str().filter(|name| known.iter().any(|known| known == name));
        let name = name.ok_or_else(|| {
            let known = one_line(&known.join(", "), 2000);
            format!(
                "Give as `name` one of: {known}. A skill that is listed with a path is read with read_file."
            )
        })?;
        let named = arguments["file"].as_str().filter(|file| !file.is_empty() && *file != MAIN_FILES[0]);
        let file = Path::new(named.or_else(|| main_file(&self.folder.join(name))).unwrap_or(MAIN_FILES[0]));
        let file = file.strip_prefix(".").unwrap_or(file);
        if !is_plain(file) {
            return Err("`file` is a path within the skill's folder, with no `..` and no hidden name.".into());
        }
        let bytes = self
            .read(name, file, MAX_FILE_BYTES + 1)
            .map_err(|error| format!("Cannot read {} of the skill {name}: {error}.", file.display()))?;
        let fits = bytes.len() as u64 <= MAX_FILE_BYTES;
        fits.then(|| decode_text(&bytes)).ok_or("That file is over 1 MiB, which is the limit.".into())
    }
}

/// Whether a path stays beneath its start, and names nothing hidden, such as `.env`.
fn is_plain(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
}

impl Toolbox for OwnSkills {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec {
            name: TOOL.into(),
            description:
                "Reads a skill that is listed without a path, or a file that it refers to. To run one \
                          of its scripts, write that to $TMPDIR first."
                    .into(),
            parameters: json!({
                "type": "object",
                "properties": {"name": {"type": "string"}, "file": {"type": "string", "description": "Default SKILL.md"}},
                "required": ["name"],
            }),
            grammar: None,
        }]
    }

    fn only_reads(&self, _call: &ToolCall) -> bool {
        true
    }

    fn run(&self, call: &ToolCall, _context: CallContext<'_>) -> ToolResult {
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
        self.answer(&arguments).map_or_else(ToolResult::error, ToolResult::text)
    }
}
