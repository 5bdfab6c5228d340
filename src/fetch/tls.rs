//! TLS settings that accept the certificates which Go programs accept.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::read;
use crate::diagnostic::{Diagnostic, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// Files of authorities to trust beside the system's.
    pub authorities: Vec<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub insecure: bool,
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    authorities: Vec<CertificateDer<'static>>,
    insecure: bool,
    /// Reading the system's authorities takes a while, and plain HTTP never needs them.
    system: OnceLock<Result<rustls_platform_verifier::Verifier, Error>>,
}

impl Tls {
    pub(super) fn config(&self) -> Result<ClientConfig> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is the TLS stack of kube and AWS too"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let authorities = self.authorities.iter().map(|file| certificates(file)).collect::<Result<Vec<_>>>()?.concat();
        let verifier =
            Verifier { provider: provider.clone(), authorities, insecure: self.insecure, system: OnceLock::new() };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| Diagnostic::new(format!("cannot set up TLS: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key_file)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(&read(key_file)?).ok();
        let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
        let key = key.ok_or_else(|| {
            Diagnostic::new(format!("{} holds no usable private key in PEM form", key_file.display()))
        })?;
        // Unlike `with_client_auth_cert`, this takes the X.509 v1 certificates that `openssl x509 -req` long made.
        let identity = SingleCertAndKey::from(CertifiedKey::new(certificates(certificate)?, key));
        Ok(builder.with_client_cert_resolver(Arc::new(identity)))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(file)?).map(Result::ok).collect();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Diagnostic::new(format!("{} holds no certificate in PEM form", file.display())))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        // A self-signed certificate is usually marked as an authority, which rustls refuses from a server.
        if self.authorities.iter().any(|trusted| trusted == own) {
            rustls::client::verify_server_name(&own.try_into()?, name)?;
            let is_current =
                x509_parser::parse_x509_certificate(own).is_ok_and(|(_, parsed)| parsed.validity().is_valid());
            return if is_current {
                Ok(ServerCertVerified::assertion())
            } else {
                Err(CertificateError::Expired.into())
            };
        }
        let load = || {
            rustls_platform_verifier::Verifier::new_with_extra_roots(self.authorities.clone(), self.provider.clone())
        };
        self.system.get_or_init(load).as_ref().map_err(Error::clone)?.verify_server_cert(
            own,
            intermediates,
            name,
            ocsp,
            now,
        )
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let checked = verify_tls12_signature(message, own, signed, &self.provider.signature_verification_algorithms);
        if self.insecure { Ok(HandshakeSignatureValid::assertion()) } else { checked }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let checked = verify_tls13_signature(message, own, signed, &self.provider.signature_verification_algorithms);
        if self.insecure { Ok(HandshakeSignatureValid::assertion()) } else { checked }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
