//! Private keys in the PEM forms that Go writes.

use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use p256::elliptic_curve::Generate;
use rcgen::KeyPair;
use yasna::Tag;
use yasna::models::ObjectIdentifier;

use super::crypto::SLOW_STEPS;
use super::rsa;
use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::fail;
use crate::template::go::budget;

const P256: &[u64] = &[1, 2, 840, 10045, 3, 1, 7];
const RSA: &[u64] = &[1, 2, 840, 113_549, 1, 1, 1];
const EC_PUBLIC_KEY: &[u64] = &[1, 2, 840, 10045, 2, 1];

/// Which keys are generated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Keys {
    #[default]
    Usual,
    /// ECDSA in place of RSA and DSA, which take a thousand times as long. For output that is only compared.
    Quick,
}

/// Keys for certificates, which other threads generate ahead. Each is given out once.
#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<JoinHandle<Result<SigningKey>>>>);

impl Spares {
    /// So many at most are generated in vain.
    const MOST: usize = 4;
    const SIZE: KeySize = KeySize::Rsa2048;

    /// An authority nearly always signs a certificate next, whose key is begun at the same time.
    pub fn for_authority(&self) -> Result<SigningKey> {
        let mut spares = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.len() < Self::MOST {
            spares.extend(std::thread::Builder::new().spawn(|| SigningKey::generate_rsa(Self::SIZE)));
        }
        drop(spares);
        SigningKey::generate_rsa(Self::SIZE)
    }

    pub fn for_leaf(&self) -> Result<SigningKey> {
        let spare = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        match spare.and_then(|spare| spare.join().ok()) {
            Some(key) => key.inspect(|_| spend_on_rsa(Self::SIZE)),
            None => SigningKey::generate_rsa(Self::SIZE),
        }
    }
}

fn spend_on_rsa(size: KeySize) {
    budget::spend(SLOW_STEPS * size.len() / 128);
}

pub(super) fn problem(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("invalid key or certificate: {error}"))
}

pub(super) fn pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

pub(super) fn generate(kind: &str) -> Result<String> {
    match kind {
        "" | "rsa" => SigningKey::generate_rsa(KeySize::Rsa4096).map(|key| key.pem),
        "ecdsa" => generate_ecdsa(),
        "dsa" => Ok(generate_dsa()),
        "ed25519" => {
            // The fixed start of a PKCS #8 document of version 1, which every reader knows.
            const START: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
            Ok(pem("PRIVATE KEY", &[START, &rand::random::<[u8; 32]>()].concat()))
        }
        _ => Ok(format!("Unknown type {kind}")),
    }
}

/// The PKCS #1 key within a PKCS #8 document, if that is what it holds.
fn unwrap_rsa(pkcs8: &[u8]) -> Option<Vec<u8>> {
    let parsed = yasna::parse_der(pkcs8, |reader| {
        reader.read_sequence(|fields| {
            fields.next().read_u8()?;
            let algorithm = fields.next().read_sequence(|algorithm| {
                let name = algorithm.next().read_oid()?;
                algorithm.read_optional(|parameters| parameters.read_der()).map(|_| name)
            })?;
            let key = fields.next().read_bytes()?;
            fields.read_optional(|attributes| attributes.read_der()).map(|_| (algorithm, key))
        })
    });
    parsed.ok().filter(|(algorithm, _)| algorithm.components() == RSA).map(|(_, key)| key)
}

fn generate_ecdsa() -> Result<String> {
    budget::spend(SLOW_STEPS / 20);
    let key = p256::SecretKey::generate_from_rng(&mut rand::rng());
    let public = key.public_key().to_sec1_bytes();
    let der = yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(1);
            fields.next().write_bytes(&key.to_bytes());
            fields.next().write_tagged(Tag::context(0), |curve| curve.write_oid(&ObjectIdentifier::from_slice(P256)));
            fields.next().write_tagged(Tag::context(1), |point| point.write_bitvec_bytes(&public, public.len() * 8));
        });
    });
    Ok(pem("EC PRIVATE KEY", &der))
}

fn generate_dsa() -> String {
    budget::spend(10 * SLOW_STEPS);
    let mut rng = rand::rng();
    let Ok(shared) = dsa::Components::try_generate_from_rng_with_key_size(&mut rng, dsa::KeySize::DSA_2048_256);
    let Ok(key) = dsa::SigningKey::try_generate_from_rng_with_components(&mut rng, shared.clone());
    let numbers =
        [&**shared.p(), shared.q(), shared.g(), key.verifying_key().y(), key.x()].map(|number| number.to_be_bytes());
    let der = yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(0);
            numbers.iter().for_each(|number| fields.next().write_bigint_bytes(number, true));
        });
    });
    pem("DSA PRIVATE KEY", &der)
}

/// A key that can sign certificates.
pub(super) struct SigningKey {
    pub pair: KeyPair,
    pub pem: String,
}

impl SigningKey {
    pub fn generate_rsa(size: KeySize) -> Result<Self> {
        spend_on_rsa(size);
        let key = rsa::generate(size.len() as u32 * 8).ok_or_else(|| problem("no prime was found"))?;
        Self::parse(pem("RSA PRIVATE KEY", &key).as_bytes())
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let block = pem::parse(text).map_err(|_| Diagnostic::new("the private key is not in PEM form"))?;
        let (mut label, mut der) = (block.tag(), block.contents().to_vec());
        let pkcs8 = match label {
            "PRIVATE KEY" => der.clone(),
            "RSA PRIVATE KEY" => {
                let key = aws_lc_rs::rsa::KeyPair::from_der(&der).map_err(problem)?;
                key.as_der().map_err(problem)?.as_ref().to_vec()
            }
            "EC PRIVATE KEY" => wrap_elliptic(&der)?,
            _ => {
                return fail(format!(
                    "a certificate needs an RSA, ECDSA or Ed25519 private key, but this is `{label}`"
                ));
            }
        };
        if let Some(pkcs1) = unwrap_rsa(&pkcs8) {
            (label, der) = ("RSA PRIVATE KEY", pkcs1);
        }
        Ok(Self { pair: KeyPair::try_from(pkcs8).map_err(problem)?, pem: pem(label, &der) })
    }
}

/// A SEC 1 key as a PKCS #8 document.
fn wrap_elliptic(sec1: &[u8]) -> Result<Vec<u8>> {
    let curve = yasna::parse_der(sec1, |reader| {
        reader.read_sequence(|fields| {
            fields.next().read_u8()?;
            fields.next().read_bytes()?;
            let curve = fields.next().read_tagged(Tag::context(0), |curve| curve.read_oid())?;
            fields.next().read_der().map(|_| curve)
        })
    });
    let curve = curve.map_err(problem)?;
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(0);
            fields.next().write_sequence(|algorithm| {
                algorithm.next().write_oid(&ObjectIdentifier::from_slice(EC_PUBLIC_KEY));
                algorithm.next().write_oid(&curve);
            });
            fields.next().write_bytes(sec1);
        });
    }))
}
