//! Public keys, host certificates and signatures.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature::{self, EcdsaVerificationAlgorithm, RsaPublicKeyComponents, UnparsedPublicKey};

use crate::wire::{self, Fields};

const HOST_CERTIFICATE: u32 = 2;

pub(crate) struct HostKey<'a> {
    /// Without any certificate.
    pub plain: Vec<u8>,
    /// Its certificate, if it has one for a host that its authority has signed.
    pub certificate: Option<Certificate<'a>>,
}

pub(crate) struct Certificate<'a> {
    pub authority: &'a [u8],
    pub names: Vec<&'a [u8]>,
    /// In seconds since 1970.
    pub valid: std::ops::Range<u64>,
}

impl<'a> HostKey<'a> {
    pub fn parse(blob: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(blob);
        let Some(kind) = fields.string()?.strip_suffix(b"-cert-v01@openssh.com") else {
            return Some(Self { plain: blob.into(), certificate: None });
        };
        let _nonce = fields.string()?;
        let mut plain = wire::string(kind);
        for _ in 0..if kind == b"ssh-ed25519" { 1 } else { 2 } {
            plain.extend(wire::string(fields.string()?));
        }
        Some(Self { plain, certificate: certificate(blob, fields) })
    }
}

/// `fields` is the part of `blob` after the key.
fn certificate<'a>(blob: &[u8], mut fields: Fields<'a>) -> Option<Certificate<'a>> {
    let (_serial, role, _id, mut listed) =
        (fields.u64()?, fields.u32()?, fields.string()?, Fields(fields.string()?));
    let (valid, conditions) = (fields.u64()?..fields.u64()?, fields.string()?);
    let (_extensions, _reserved, authority) = (fields.string()?, fields.string()?, fields.string()?);
    let signed = &blob[..blob.len() - fields.0.len()];
    let is_sound =
        role == HOST_CERTIFICATE && conditions.is_empty() && verify(authority, signed, fields.string()?);
    let names = std::iter::from_fn(|| listed.string()).collect();
    fields.end().filter(|()| is_sound).map(|()| Certificate { authority, names, valid })
}

/// Whether `key` made `signature` over `data`. SHA-1, DSA and P-521 are not accepted.
pub(crate) fn verify(key: &[u8], data: &[u8], signature: &[u8]) -> bool {
    let check = || {
        let (mut key, mut signature) = (Fields(key), Fields(signature));
        let (kind, algorithm, bytes) = (key.string()?, signature.string()?, signature.string()?);
        match (kind, algorithm) {
            (b"ssh-rsa", b"rsa-sha2-256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256, key, data, bytes),
            (b"ssh-rsa", b"rsa-sha2-512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512, key, data, bytes),
            _ if kind != algorithm => None,
            (b"ssh-ed25519", _) => {
                UnparsedPublicKey::new(&signature::ED25519, key.string()?).verify(data, bytes).ok()
            }
            (b"ecdsa-sha2-nistp256", _) => ecdsa(&signature::ECDSA_P256_SHA256_FIXED, key, data, bytes),
            (b"ecdsa-sha2-nistp384", _) => ecdsa(&signature::ECDSA_P384_SHA384_FIXED, key, data, bytes),
            _ => None,
        }
    };
    check().is_some()
}

fn rsa(algorithm: &signature::RsaParameters, mut key: Fields, data: &[u8], signature: &[u8]) -> Option<()> {
    let (e, n) = (key.number()?, key.number()?);
    RsaPublicKeyComponents { n, e }.verify(algorithm, data, &padded(signature, n.len())?).ok()
}

fn ecdsa(curve: &'static EcdsaVerificationAlgorithm, mut key: Fields, data: &[u8], sig: &[u8]) -> Option<()> {
    let ((_curve, point), mut numbers) = ((key.string()?, key.string()?), Fields(sig));
    let width = point.len() / 2;
    let both = [padded(numbers.number()?, width)?, padded(numbers.number()?, width)?].concat();
    UnparsedPublicKey::new(curve, point).verify(data, &both).ok()
}

fn padded(number: &[u8], width: usize) -> Option<Vec<u8>> {
    Some([&vec![0; width.checked_sub(number.len())?], number].concat())
}

/// The key in `TYPE BASE64`, if those two agree.
pub(crate) fn decode(kind: &str, encoded: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(encoded).ok().filter(|blob| Fields(blob).string() == Some(kind.as_bytes()))
}

/// The `TYPE BASE64` with which the text of a `.pub` file starts. `None` for any other text, such as a private key.
pub fn public_key(text: &str) -> Option<String> {
    let mut words = text.trim_start_matches('\u{feff}').split_whitespace();
    let (kind, encoded) = (words.next()?, words.next()?);
    decode(kind, encoded).map(|_| format!("{kind} {encoded}"))
}

pub(crate) fn fingerprint(key: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, key);
    format!("SHA256:{}", base64::prelude::BASE64_STANDARD_NO_PAD.encode(hash))
}
