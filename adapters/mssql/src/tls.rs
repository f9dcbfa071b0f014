//! The TLS parameters, with the meaning that Microsoft's current drivers give them.

use dblock_connection::{Parameters, bad_url, read_tls_file};
use dblock_core::Result;
use tiberius::{Config, EncryptionLevel};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Plaintext,
    /// The server decides: see [`crate::prelogin`].
    Optional,
    Mandatory,
    /// TDS 8, where TLS comes first.
    Strict,
}

const MODES: &[(&str, Mode)] = &[
    ("true", Mode::Mandatory),
    ("yes", Mode::Mandatory),
    ("1", Mode::Mandatory),
    ("mandatory", Mode::Mandatory),
    ("strict", Mode::Strict),
    ("false", Mode::Optional),
    ("no", Mode::Optional),
    ("0", Mode::Optional),
    ("optional", Mode::Optional),
    ("disable", Mode::Plaintext),
    ("DANGER_PLAINTEXT", Mode::Plaintext),
];

pub(crate) struct Tls {
    pub mode: Mode,
    pub trusts_any: bool,
    authority: Option<Vec<u8>>,
    name: Option<String>,
}

impl Tls {
    pub fn new(parameters: &mut Parameters) -> Result<Self> {
        let mode = parameters.take_choice(&["encrypt"], MODES)?.unwrap_or(Mode::Mandatory);
        let trusts_any = parameters.take_flag(&["trustServerCertificate"])? == Some(true)
            && mode != Mode::Strict;
        let read = |path: String| {
            read_tls_file(&path).map_err(|error| {
                bad_url(format!("cannot use the file in trustServerCertificateCA: {error}"))
            })
        };
        let authority = parameters.take(&["trustServerCertificateCA"]).map(read).transpose()?;
        if trusts_any && authority.is_some() {
            return Err(bad_url("trustServerCertificate=true would void trustServerCertificateCA"));
        }
        Ok(Self { mode, trusts_any, authority, name: parameters.take(&["hostNameInCertificate"]) })
    }

    pub fn apply(&self, config: &mut Config, level: EncryptionLevel, name: &str) {
        config.encryption(level);
        config.hostname_in_certificate(name);
        // Where only the login is encrypted, no Microsoft driver checks the certificate.
        if self.trusts_any || level == EncryptionLevel::Off {
            config.trust_cert();
        } else if let Some(authority) = &self.authority {
            config.trust_cert_ca_bundle(authority.clone());
        }
    }

    /// The name that the certificate of `host` must be good for.
    pub fn name_for(&self, host: &str, is_redirected: bool) -> String {
        let Some(name) = &self.name else { return host.to_owned() };
        // Azure's portal writes *.database.windows.net, and rustls takes no pattern.
        let Some(domain) = name.strip_prefix("*.") else { return name.clone() };
        match host.to_lowercase().strip_suffix(&format!(".{}", domain.to_lowercase())) {
            Some(start) if is_redirected || !start.contains('.') => host.to_owned(),
            // No authority issues for a name with an underscore, so only the wildcard matches it.
            _ => format!("any_host.{domain}"),
        }
    }
}
