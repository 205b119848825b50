//! `/model`.

use ambit_config::Overrides;
use ambit_term::{Menu, count};
use anyhow::anyhow;

use super::worker::Worker;
use crate::failure::Failure;
use crate::settings;
use crate::unconfined::model_settings;

/// Has `overrides` set a key to a string, whatever they said of it before.
pub fn assign(overrides: &mut Overrides, key: &str, value: &str) {
    match key {
        "model" => return overrides.model = Some(value.into()),
        "model_provider" => (overrides.oss, overrides.local_provider) = (false, None),
        _ => {}
    }
    // JSON's string escapes are a subset of TOML's.
    overrides.assignments.push(format!("{key}={}", serde_json::Value::from(value)));
}

impl Worker {
    /// Goes over to the model with this name, or without one, to the one that the person picks.
    pub async fn change_model(&mut self, name: &str) -> Result<(), Failure> {
        let mut overrides = self.flags.overrides.clone();
        if name.is_empty() {
            let Some((provider, name)) = self.pick_model().await? else { return Ok(()) };
            assign(&mut overrides, "model_provider", &provider);
            assign(&mut overrides, "model", &name);
        } else {
            assign(&mut overrides, "model", name);
        }
        let config = settings::load(Some(&self.session.setup.folders.workspace), &overrides)?;
        let connecting = settings::connect(&config, &self.session.setup.policy, self.session.run.host());
        let Some(model) = self.desk.attend("Connecting", connecting).await else {
            return Ok(());
        };
        let model = model?;
        model.warnings.iter().for_each(|warning| self.desk.warn(warning));
        self.desk.note(format!("The model is now {} from {}, until you leave.", model.name, model.provider));
        self.session.setup.secrets.add_keys(model.secrets.iter().cloned());
        (self.session.setup.model, self.flags.overrides) = (model, overrides);
        Ok(())
    }

    async fn pick_model(&mut self) -> Result<Option<(String, String)>, Failure> {
        let setup = &self.session.setup;
        let settings = model_settings(&setup.config, &setup.policy, self.session.run.host())?;
        let asking = ambit_transport::catalogs(&settings, None);
        let Some(catalogs) = self.desk.attend("Asking for the models", asking).await else { return Ok(None) };
        let now = &self.session.setup.model;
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
        if found.is_empty() {
            return Err(anyhow!("no provider listed any model; name one, as in `/model {}`", now.name).into());
        }
        found.sort();
        let choices = found.iter().map(|(.., name, note)| (name.to_string(), note.clone())).collect();
        let chosen = self.desk.choose(Menu::list("Which model?", choices)).await;
        Ok(chosen.map(|at| (found[at].2.clone(), found[at].3.clone())))
    }
}
