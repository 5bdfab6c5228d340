//! X.509 certificates.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, SanType, SerialNumber,
};
use time::OffsetDateTime;

use super::encoding::decode_base64;
use super::keys::{self, Keys, SigningKey, Spares, problem};
use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::Data;

pub(super) const FUNCTIONS: &[Function] = &[
    ("genPrivateKey", "s", private_key),
    ("genCA", "si", |a| issue(authority(a)?, new_key(a, Spares::for_authority)?, None)),
    ("genCAWithKey", "sis", |a| issue(authority(a)?, SigningKey::parse(a.bytes(2))?, None)),
    ("genSelfSignedCert", "slli", |a| issue(leaf(a)?, new_key(a, Spares::for_leaf)?, None)),
    ("genSelfSignedCertWithKey", "sllis", |a| issue(leaf(a)?, SigningKey::parse(a.bytes(4))?, None)),
    ("genSignedCert", "sllia", |a| issue(leaf(a)?, new_key(a, Spares::for_leaf)?, Some(a.get(4)))),
    ("genSignedCertWithKey", "sllias", |a| issue(leaf(a)?, SigningKey::parse(a.bytes(5))?, Some(a.get(4)))),
    ("buildCustomCert", "ss", custom),
];

pub(super) fn certificate(certificate: impl Into<Data>, key: impl Into<Data>) -> Data {
    Data::object("sprig.certificate", vec![("Cert", certificate.into()), ("Key", key.into())])
}

fn new_key(call: &Call, rsa: fn(&Spares) -> Result<SigningKey>) -> Result<SigningKey> {
    let caches = &call.context.engine.caches;
    match caches.keys {
        Keys::Usual => rsa(&caches.spare_keys),
        Keys::Quick => SigningKey::parse(keys::generate("ecdsa")?.as_bytes()),
    }
}

fn private_key(call: &Call) -> Result<Data> {
    let kind = call.text(0);
    let is_slow = matches!(&*kind, "" | "rsa" | "dsa");
    ok(keys::generate(if is_slow && call.context.engine.caches.keys == Keys::Quick { "ecdsa" } else { &kind })?)
}

fn common(name: &str, days: i64) -> Result<CertificateParams> {
    #[expect(clippy::disallowed_methods, reason = "Sprig dates a certificate by the clock")]
    let now = jiff::Timestamp::now().as_second();
    let moment = |seconds: i64| {
        let moment = OffsetDateTime::from_unix_timestamp(seconds).ok().filter(|moment| moment.year() > 0);
        moment.ok_or_else(|| Diagnostic::new(format!("a certificate cannot be valid for {days} days")))
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from_slice(&rand::random::<[u8; 16]>()));
    (params.not_before, params.not_after) = (moment(now)?, moment(now.saturating_add(days.saturating_mul(86_400)))?);
    params.key_usages = vec![KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.is_ca = IsCa::ExplicitNoCa;
    Ok(params)
}

fn authority(call: &Call) -> Result<CertificateParams> {
    let mut params = common(&call.text(0), call.int(1))?;
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(params)
}

fn leaf(call: &Call) -> Result<CertificateParams> {
    let mut params = common(&call.text(0), call.int(3))?;
    for (index, what) in [(2, "a DNS name"), (1, "an IP address")] {
        for item in call.items(index) {
            let Some(text) = item.as_bytes().map(|bytes| bytes.text()) else {
                return fail(format!("{what} must be a string, but is {}", item.type_name()));
            };
            let name = if index == 1 {
                text.parse().ok().map(SanType::IpAddress)
            } else {
                text.parse().ok().map(SanType::DnsName)
            };
            params.subject_alt_names.push(name.ok_or_else(|| Diagnostic::new(format!("`{text}` is not {what}")))?);
        }
    }
    Ok(params)
}

fn issue(mut params: CertificateParams, key: SigningKey, signer: Option<Data>) -> Result<Data> {
    let issued = match signer {
        None => params.self_signed(&key.pair),
        Some(signer) => {
            let part = |name| signer.field(name).and_then(Data::as_bytes);
            let Some((signer, signer_key)) = part("Cert").zip(part("Key")) else {
                return fail("the authority must come from `genCA` or `buildCustomCert`");
            };
            params.use_authority_key_identifier_extension = true;
            let issuer =
                Issuer::from_ca_cert_pem(&signer.text(), SigningKey::parse(signer_key)?.pair).map_err(problem)?;
            params.signed_by(&key.pair, &issuer)
        }
    };
    Ok(certificate(keys::pem("CERTIFICATE", issued.map_err(problem)?.der()), key.pem))
}

fn custom(call: &Call) -> Result<Data> {
    let (text, key) = (decode_base64(call.bytes(0)).map_err(problem)?, decode_base64(call.bytes(1)).map_err(problem)?);
    x509_parser::parse_x509_certificate(pem::parse(&text).map_err(problem)?.contents()).map_err(problem)?;
    if !pem::parse(&key).is_ok_and(|block| block.tag().ends_with("PRIVATE KEY")) {
        return fail("the private key is not in PEM form");
    }
    Ok(certificate(text, key))
}
