//! Both ends of TLS: a certificate authority for one run, and the user's own roots for the real servers.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::lock;
use crate::address::LOOPBACK_NAMES;

type Tls<End, S> = io::Result<StreamOwned<End, S>>;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Under a wildcard, a command could ask for any number of names.
const MAX_KEPT_NAMES: usize = 256;

/// The certificate authority that one run's commands trust. Its key is never written anywhere.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    bundle: String,
    client: Arc<ClientConfig>,
    servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    /// Creates an authority. Real servers are verified against the system's roots and those in the PEM `files`.
    pub fn new(files: &[PathBuf]) -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let mut params = params("ambit, for one run", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let own = params.self_signed(&key).map_err(io::Error::other)?;

        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend(files.iter().flat_map(CertificateDer::pem_file_iter).flatten().map_while(Result::ok));
        roots.sort_unstable_by(|a, b| a.as_ref().cmp(b.as_ref()));
        roots.dedup();
        let bundle = [own.der()].into_iter().chain(&roots).map(pem).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let mut client = builder.with_root_certificates(store).with_no_client_auth();
        client.alpn_protocols = vec![b"http/1.1".into()];
        let issuer = Issuer::new(params, key);
        Ok(Self { issuer, bundle, client: client.into(), servers: Mutex::default() })
    }

    /// Its certificate and the user's roots as PEM: all that commands should trust.
    pub fn bundle(&self) -> &str {
        &self.bundle
    }

    /// Answers a client as `host`, whatever name the client asks for.
    pub(crate) fn accept<S: Read + Write>(&self, host: &str, client: S) -> Tls<ServerConnection, S> {
        let mut servers = lock(&self.servers);
        let config = match servers.get(host) {
            Some(config) => config.clone(),
            None => Arc::new(self.server(host)?),
        };
        if servers.len() < MAX_KEPT_NAMES {
            servers.insert(host.into(), config.clone());
        }
        Ok(StreamOwned::new(ServerConnection::new(config).map_err(io::Error::other)?, client))
    }

    /// Verifies that the server is `host` before anything is sent to it.
    pub(crate) fn connect<S: Read + Write>(&self, host: &str, mut server: S) -> Tls<ClientConnection, S> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(self.client.clone(), name).map_err(io::Error::other)?;
        while connection.is_handshaking() {
            connection.complete_io(&mut server).map_err(|error| {
                let advice = "If a private authority signed its certificate, name that in $SSL_CERT_FILE";
                io::Error::new(error.kind(), format!("TLS failed ({error}). {advice}"))
            })?;
        }
        Ok(StreamOwned::new(connection, server))
    }

    fn server(&self, host: &str) -> io::Result<ServerConfig> {
        let names: &[&str] = match host {
            _ if LOOPBACK_NAMES.contains(&host) => &LOOPBACK_NAMES,
            // Through a proxy, npm checks the certificate of any address against this name.
            _ if host.parse::<IpAddr>().is_ok() => &[host, "localhost"],
            _ => &[host],
        };
        let mut params = params("ambit's proxy", names.iter().map(ToString::to_string).collect())?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(io::Error::other)?;
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key);
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn params(subject: &str, names: Vec<String>) -> io::Result<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed().unwrap_or_default();
    (params.not_before, params.not_after) = (now - DAY, now + DAY * 365);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    Ok(params)
}

fn pem(certificate: &CertificateDer) -> String {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
