//! Stores and refreshes a remote server's OAuth login.

use std::path::Path;

use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialRefreshGuard, CredentialStore, StoredCredentials,
};
use serde::{Deserialize, Serialize};

use crate::settings::ServerSettings;
use crate::store::File;

#[derive(Clone)]
pub(crate) struct Login {
    file: File,
    url: Url,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// A token is never sent to another address, even under the same server's name.
    url: String,
    pub credentials: Option<StoredCredentials>,
    /// The server's last `WWW-Authenticate` header, which names the scopes that the next login needs.
    pub challenge: Option<String>,
}

impl Login {
    pub fn new(state: &Path, server: &str, url: &Url) -> Self {
        Self { file: File::login(state, server), url: url.clone() }
    }

    pub fn read(&self) -> Result<Record, String> {
        let record = self.file.read::<Record>()?.filter(|record| record.url == self.url.as_str());
        Ok(record.unwrap_or_else(|| Record { url: self.url.to_string(), ..Record::default() }))
    }

    pub fn note(&self, challenge: &str) -> Result<(), String> {
        self.file.write(&Record { challenge: Some(challenge.to_owned()), ..self.read()? })
    }

    pub async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        // rmcp builds its own HTTP clients for OAuth, which stop a hostile server from redirecting them to private
        // addresses. They need the crypto provider to be installed first.
        ambit_transport::install_crypto();
        let mut manager = AuthorizationManager::new(self.url.clone()).await?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    /// The manager that supplies and refreshes the token, if the user has logged in.
    pub async fn resume(&self, settings: &ServerSettings) -> Result<Option<AuthorizationManager>, String> {
        let Some(credentials) = self.read()?.credentials else { return Ok(None) };
        let mut manager = self.manager().await.map_err(message)?;
        if !manager.initialize_from_store().await.map_err(message)? {
            return Ok(None);
        }
        if let Some(secret) = client_secret(settings)? {
            let client =
                rmcp::transport::auth::OAuthClientConfig::new(credentials.client_id, self.url.as_str());
            manager.configure_client(client.with_client_secret(secret)).map_err(message)?;
        }
        Ok(Some(manager))
    }
}

#[async_trait::async_trait]
impl CredentialStore for Login {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().map_err(AuthError::CredentialStoreError)?.credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let record = Record { url: self.url.to_string(), credentials: Some(credentials), challenge: None };
        self.file.write(&record).map_err(AuthError::CredentialStoreError)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.file.remove().map_err(AuthError::CredentialStoreError)
    }

    /// A refresh token may work only once, so concurrent runs of ambit must not refresh at the same time.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = self.file.clone();
        let lock = tokio::task::spawn_blocking(move || file.lock()).await.ok().and_then(Result::ok);
        Ok(lock.map(CredentialRefreshGuard::new))
    }
}

pub(crate) fn message(error: AuthError) -> String {
    error.to_string()
}

pub(crate) fn client_secret(settings: &ServerSettings) -> Result<Option<String>, String> {
    let read = |name: &str| ambit_transport::variable(name).ok_or(format!("set {name}, its client secret"));
    settings.oauth.client_secret_env_var.as_deref().map(read).transpose()
}
