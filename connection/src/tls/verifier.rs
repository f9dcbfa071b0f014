//! Checks as much of the server's certificate as the TLS mode asks for.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Debug)]
pub(crate) struct Verifier {
    /// `None` to accept any issuer.
    roots: Option<RootCertStore>,
    /// The same, as they were given. The server's own certificate may be among them.
    authorities: Vec<CertificateDer<'static>>,
    checks_name: bool,
    /// Whether the server must prove that the certificate is its own. Where nothing rests on the
    /// certificate, not parsing it lets in the old X.509 versions that libpq takes.
    checks_signature: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)
            {
                Err(error)
                    if is_only_not_issued(&error) && self.authorities.contains(certificate) => {}
                outcome => outcome?,
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.if_checked(|| {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.if_checked(|| {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The server's own certificate may be given as the root. One from `openssl req -x509` is marked as an
/// authority, and any other has an unknown issuer. Its dates have been checked before either shows.
fn is_only_not_issued(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl Verifier {
    pub fn new(
        authorities: Option<Vec<CertificateDer<'static>>>,
        checks_name: bool,
        checks_signature: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let roots = authorities.clone().map(|authorities| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(authorities);
            store
        });
        let checks_signature = checks_signature || roots.is_some();
        let authorities = authorities.unwrap_or_default();
        Self { roots, authorities, checks_name, checks_signature, algorithms }
    }

    fn if_checked(
        &self,
        check: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.checks_signature { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}
