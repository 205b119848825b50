//! `/model`.

use ambit_session::authority::unconfined::model_settings;
use anyhow::ensure;

use super::worker::Worker;
use crate::{Menu, count};

impl Worker {
    /// Switches to the named model, or without a name, to the one that the user picks.
    pub async fn change_model(&mut self, name: &str) -> anyhow::Result<()> {
        let (provider, name) = if name.is_empty() {
            let Some((provider, name)) = self.pick_model().await? else { return Ok(()) };
            (Some(provider), name)
        } else {
            (None, name.to_owned())
        };
        let connecting = self.session.set_model(provider.as_deref(), &name);
        let Some(()) = self.ui.attend("Connecting", connecting).await.transpose()? else { return Ok(()) };
        let model = self.session.model();
        model.warnings.iter().for_each(|warning| self.ui.warn(warning));
        self.ui.note(format!("The model is now {} from {}, until you leave.", model.name, model.provider));

        Ok(())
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
