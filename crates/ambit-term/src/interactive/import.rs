//! Offers to import other agents' settings, before ambit reads its own.

use std::path::Path;

use ambit_session::import::Import;

use super::channel::UiChannel;
use crate::render::diff::style_of;
use crate::render::line::Flow;
use crate::style::BOLD;
use crate::{Line, Menu};

const CHOICES: [&str; 3] =
    ["Yes, import all of it", "Let me choose file by file", "No (`ambit import` asks again)"];

pub async fn offer(folder: &Path, ui: &mut UiChannel) -> anyhow::Result<()> {
    // Starting the session will say what is wrong with the folder or the config.
    let Ok(imports) = Import::new_ones(folder, ambit_review::init::add_ons_for) else { return Ok(()) };
    imports.iter().for_each(|import| ui.show(lines(import)));
    let choice = match imports.iter().filter(|import| import.has_changes()).count() {
        0 => Some(2),
        1 => {
            ui.choose(Menu::consent(Vec::new(), "Import this?", &["Yes", CHOICES[2]])).await.map(|at| at * 2)
        }
        _ => ui.choose(Menu::consent(Vec::new(), "Import these?", &CHOICES)).await,
    };
    for import in imports {
        let is_accepted = match choice {
            Some(1) if import.has_changes() => {
                let title = format!("Import {}?", import.sources());
                ui.choose(Menu::consent(Vec::new(), &title, &["Yes", "No"])).await.map(|at| at == 0)
            }
            choice => choice.map(|at| at == 0),
        };
        match is_accepted {
            Some(true) => import.accept()?.into_iter().for_each(|note| ui.note(note)),
            Some(false) => import.decline()?,
            None => {}
        }
    }
    Ok(())
}

fn lines(import: &Import) -> Vec<Line> {
    let line = |(at, text): (usize, &String)| {
        let line = Line::new(if at == 0 { BOLD } else { style_of(text) }, &ambit_policy::printable(text));
        if text.starts_with(['+', '-']) { line.flow(Flow::Exact) } else { line }
    };
    import.lines().iter().enumerate().map(line).collect()
}
