//! `/model`.

use ambit_session::authority::unconfined::model_settings;
use ambit_session::commands::EFFORTS;
use ambit_transport::Model;
use anyhow::{bail, ensure};

use super::worker::Worker;
use crate::{Menu, count};

impl Worker {
    /// Takes a model's name, an effort, or both. With neither, the user picks them.
    pub async fn change_model(&mut self, argument: &str) -> anyhow::Result<()> {
        let is_effort = |word: &str| EFFORTS.iter().any(|(effort, _)| *effort == word);
        let (mut provider, mut name, mut effort) = match argument.split_whitespace().collect::<Vec<_>>()[..] {
            [] => (None, None, None),
            [effort] if is_effort(effort) => (None, None, Some(effort)),
            [name] => (None, Some(name.to_owned()), None),
            [name, effort] if is_effort(effort) => (None, Some(name.to_owned()), Some(effort)),
            _ => bail!(
                "give a model, an effort or both; the efforts are {}",
                EFFORTS.map(|it| it.0).join(", ")
            ),
        };
        if argument.is_empty() {
            let Some(picked) = self.pick_model().await? else { return Ok(()) };
            (provider, name) = (Some(picked.0), Some(picked.1));
        }
        if let Some(name) = name {
            let connecting = self.session.set_model(provider.as_deref(), &name);
            let Some(()) = self.ui.attend("Connecting", connecting).await.transpose()? else { return Ok(()) };
            self.session.model().warnings.iter().for_each(|warning| self.ui.warn(warning));
        }
        if argument.is_empty() && self.session.model().reasons {
            effort = self.pick_effort().await;
        }
        if let Some(effort) = effort {
            self.ui.attend("Connecting", self.session.set_reasoning_effort(effort)).await.transpose()?;
        }
        let Model { name, provider, effort, .. } = self.session.model();
        let effort = effort.as_ref().map(|effort| format!(" with {effort} effort")).unwrap_or_default();
        self.ui.note(format!("The model is now {name} from {provider}{effort}, until you leave."));
        Ok(())
    }

    /// Returns `None` to keep the effort as it is.
    async fn pick_effort(&mut self) -> Option<&'static str> {
        let now = self.session.model().effort.clone().unwrap_or("the model's default".into());
        let others: Vec<_> = EFFORTS.into_iter().filter(|(effort, _)| *effort != now).collect();
        let choices = others.iter().map(|(effort, about)| (effort.to_string(), about.to_string()));
        let menu =
            Menu::list("How much reasoning?", [(now, "in use".into())].into_iter().chain(choices).collect());
        Some(others[self.ui.choose(menu).await?.checked_sub(1)?].0)
    }

    async fn pick_model(&mut self) -> anyhow::Result<Option<(String, String)>> {
        let settings = model_settings(self.session.config(), self.session.policy(), self.session.host())?;
        let asking = ambit_transport::catalogs(&settings, None);
        let Some(catalogs) = self.ui.attend("Asking for the models", asking).await else { return Ok(None) };
        let now = self.session.model();
        let mut found = Vec::new();
        for catalog in &catalogs {
            for model in catalog.models.iter().filter(|model| model.tools != Some(false)) {
                let is_now = (&catalog.provider, &model.name) == (&now.provider, &now.name);
                let window = model.context_window.map(|tokens| format!(" · {} tokens", count(tokens)));
                let mark = if is_now { " · in use" } else { "" };
                let note = format!("{}{}{mark}", catalog.provider, window.unwrap_or_default());
                found.push((!is_now, catalog.provider != now.provider, &catalog.provider, &model.name, note));
            }
        }
        ensure!(!found.is_empty(), "no provider listed any model; name one, as in `/model {}`", now.name);
        found.sort();
        let choices = found.iter().map(|(.., name, note)| (name.to_string(), note.clone())).collect();
        let chosen = self.ui.choose(Menu::list("Which model?", choices)).await;
        Ok(chosen.map(|at| (found[at].2.clone(), found[at].3.clone())))
    }
}
