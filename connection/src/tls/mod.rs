//! A rustls configuration from a URL's parameters.
//!
//! It names its own cryptography, and leaves the process's default provider to the application.

mod verifier;

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;

use dblock_core::Result;
use dblock_core::adapter::{Fault, FaultKind};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig};

use self::verifier::Verifier;
use crate::error::bad_url;
use crate::files::read_tls_file;
use crate::parameters::Parameters;

/// A file's path or its PEM text, and the parameter that gave it.
pub struct Pem {
    /// The parameter.
    pub name: &'static str,
    /// Its value.
    pub value: String,
}

/// Whose certificates are believed.
#[derive(Default)]
pub enum Trust {
    /// Anyone's.
    #[default]
    Anyone,
    /// Those from the operating system's authorities.
    System,
    /// Those from the authorities in this file.
    Only(Pem),
}

/// What a URL asks of TLS.
#[derive(Default)]
pub struct TlsOptions {
    /// The issuers.
    pub trust: Trust,
    /// The certificate must have the host's name.
    pub checks_name: bool,
    /// The server must prove that the certificate is its own, even if anyone's is believed.
    pub checks_signature: bool,
    /// The client's certificate and key.
    pub identity: Option<(Pem, Pem)>,
    /// TLS 1.2 will not do.
    pub needs_tls13: bool,
}

impl TlsOptions {
    /// Reads the files. An error in one blames the place where `parameters` found its name.
    pub fn into_config(self, parameters: &Parameters) -> Result<ClientConfig> {
        let authorities = match &self.trust {
            Trust::Anyone => None,
            Trust::System => Some(rustls_native_certs::load_native_certs().certs),
            Trust::Only(file) => Some(file.certificates(parameters)?),
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier =
            Verifier::new(authorities, self.checks_name, self.checks_signature, algorithms);
        let versions: &[_] = if self.needs_tls13 { &[&TLS13] } else { &[&TLS13, &TLS12] };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(bad_url)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        builder
            .with_client_auth_cert(
                certificate.certificates(parameters)?,
                key.private_key(parameters)?,
            )
            .map_err(|error| key.unusable(parameters, error))
    }
}

impl Pem {
    /// Takes the parameter `name`.
    pub fn take(parameters: &mut Parameters, name: &'static str) -> Option<Self> {
        parameters.take(&[name]).map(|value| Self { name, value })
    }

    /// Prisma gives its authority as `sslcert`, and counts the path from its own folder.
    #[must_use]
    pub fn as_prisma_reads_it(self) -> Self {
        let beside_schema = Path::new("prisma").join(&self.value);
        if Path::new(&self.value).exists() || !beside_schema.exists() {
            return self;
        }
        Self { value: beside_schema.display().to_string(), ..self }
    }

    /// The text, or what the file has.
    pub fn bytes(&self, parameters: &Parameters) -> Result<Vec<u8>> {
        if self.value.trim_start().starts_with("-----BEGIN") {
            return Ok(self.value.clone().into_bytes());
        }
        read_tls_file(&self.value).map_err(|error| self.unusable(parameters, error))
    }

    fn certificates(&self, parameters: &Parameters) -> Result<Vec<CertificateDer<'static>>> {
        let bytes = self.bytes(parameters)?;
        match CertificateDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
            Ok(all) if !all.is_empty() => Ok(all),
            // 0x30 opens a certificate in DER form.
            Ok(_) if bytes.starts_with(&[0x30]) => Ok(vec![bytes.into()]),
            _ => Err(self.unusable(parameters, "it has no certificate in PEM or DER form")),
        }
    }

    fn private_key(&self, parameters: &Parameters) -> Result<PrivateKeyDer<'static>> {
        let bytes = self.bytes(parameters)?;
        PrivateKeyDer::from_pem_slice(&bytes)
            .or_else(|_| PrivateKeyDer::try_from(bytes))
            .map_err(|_| self.unusable(parameters, "it has no unencrypted key in PEM or DER form"))
    }

    fn unusable(
        &self,
        parameters: &Parameters,
        problem: impl std::fmt::Display,
    ) -> dblock_core::Error {
        parameters.error_in(self.name, format!("cannot use the file in {}: {problem}", self.name))
    }
}

/// Gives `fault` its way out, if `error` is TLS's. `authority` is the parameter for a CA file.
pub fn explain(fault: Fault, error: &(dyn Error + 'static), authority: &str) -> Fault {
    let Some(error) = find_tls_error(error) else { return fault };
    let help = match error {
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => format!(
            "use a host name that is among the certificate's subject alternative names, or check only \
             its issuer, with the mode verify-ca and {authority}"
        ),
        rustls::Error::InvalidCertificate(_) => {
            format!(
                "name the PEM file of the authority behind the server's certificate in {authority}"
            )
        }
        _ => "the server must offer TLS 1.2 or later, and accept any client certificate".to_owned(),
    };
    fault.with_remedy(help).with_kind(FaultKind::Incompatible)
}

fn find_tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    inner.and_then(|inner| inner.downcast_ref()).or_else(|| find_tls_error(error.source()?))
}
