//! The HTTP client: proxies, redirects and certificates.

use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Client, NoProxy, Proxy, Url};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use rustls_platform_verifier::Verifier;

/// Which proxy a [`client`] uses.
#[derive(Clone, Default)]
pub enum ProxyChoice {
    /// The one that `HTTPS_PROXY` and the related variables name.
    #[default]
    FromEnvironment,
    /// None, whatever the variables say.
    Direct,
    /// This one, whatever the variables say.
    Pinned(Arc<Proxy>),
}

impl ProxyChoice {
    /// The proxy at `url`, for every host but those in `except`.
    pub fn pinned(url: &str, except: &[String]) -> Result<Self, String> {
        let proxy = Proxy::all(url).map_err(|_| "`proxy` is not a valid address")?;
        Ok(Self::Pinned(proxy.no_proxy(NoProxy::from_string(&except.join(","))).into()))
    }
}

/// A client for requests to `url`. It follows no redirect, uses `proxy` unless `url` is loopback, and trusts the
/// system's roots and those in `ca_file`.
pub fn client(url: &Url, ca_file: Option<&Path>, proxy: &ProxyChoice) -> Result<Client, String> {
    client_through(ca_file, if is_loopback(url) { &ProxyChoice::Direct } else { proxy })
}

/// Like [`client`], but it uses `proxy` for loopback too.
pub fn client_through(ca_file: Option<&Path>, proxy: &ProxyChoice) -> Result<Client, String> {
    let provider = Arc::new(crypto_provider());
    let extra = ca_file.map(certificates).transpose()?.unwrap_or_default();
    let verifier = LazyVerifier { provider: Arc::clone(&provider), extra, loaded: OnceLock::new() };
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("cannot set up TLS: {error}"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("ambit/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15));
    let builder = match proxy {
        ProxyChoice::Pinned(proxy) => builder.proxy(Proxy::clone(proxy)),
        ProxyChoice::Direct => builder.no_proxy(),
        ProxyChoice::FromEnvironment => builder,
    };
    builder.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))
}

/// Lets clients that other libraries make use TLS.
pub fn install_crypto() {
    // This fails only if a provider is already installed, which is the goal.
    let _ = crypto_provider().install_default();
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
fn crypto_provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

/// Whether an address names this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// The innermost cause of an error. The outer errors add little except the URL, which may contain a key.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("the `ca_file` {} holds no PEM certificate", path.display()))
        }
        Ok(found) => Ok(found),
        Err(error) => Err(format!("cannot read the `ca_file` {}: {error}", path.display())),
    }
}

/// The platform's verifier, created at the first handshake. Reading the system's roots takes longer than the rest
/// of start-up, and a local server does not need them.
#[derive(Debug)]
struct LazyVerifier {
    provider: Arc<CryptoProvider>,
    extra: Vec<CertificateDer<'static>>,
    loaded: OnceLock<Result<Verifier, rustls::Error>>,
}

impl LazyVerifier {
    fn get(&self) -> Result<&Verifier, rustls::Error> {
        let load = || Verifier::new_with_extra_roots(self.extra.clone(), Arc::clone(&self.provider));
        self.loaded.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

impl ServerCertVerifier for LazyVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.get()?.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.get()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.get()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
