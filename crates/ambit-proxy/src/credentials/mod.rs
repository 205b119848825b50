//! What the proxy holds for servers with HTTP rules: the run's certificate authority, and its secrets.

mod tls;
mod vault;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ambit_policy::Store;

pub use self::tls::Authority;
pub use self::vault::Vault;

/// Gets a secret from where the user keeps it, or says why it cannot.
pub type Fetch = Box<dyn Fn(&Store) -> Result<String, String> + Send + Sync>;

/// What a filter needs for `net.http`. Without it, those rules allow nothing.
pub struct Inspection {
    /// Impersonates the servers to commands, and verifies the real ones. `None` if no rule uses TLS.
    pub authority: Option<Arc<Authority>>,
    pub vault: Arc<Vault>,
    /// Called when a secret is first needed.
    pub fetch: Fetch,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
