use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::Tls;

/// A certificate authority made for one test. Its files go when it is dropped.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    /// A new authority. All have the same name, so only the signature tells them apart.
    pub fn new() -> Result<Self> {
        let mut parameters = named("dblock test authority", &[])?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
        let authority = Self { issuer, folder: TempDir::new()? };
        authority.write("authority.crt", &authority.issuer.pem())?;
        Ok(authority)
    }

    /// The path of its own certificate.
    pub fn path(&self) -> String {
        self.folder.path().join("authority.crt").display().to_string()
    }

    /// TLS for a server called `host`, which trusts this authority's clients.
    pub fn server(&self, host: &str) -> Result<Tls> {
        let (certificate, key) = self.issue(named(host, &[host])?)?;
        Ok(Tls::On { certificate, key, client_authority: self.issuer.pem() })
    }

    /// TLS for a server whose certificate is its own authority, as `openssl req -x509` makes it. Also
    /// gives that certificate's path.
    pub fn self_signed(&self, host: &str) -> Result<(Tls, String)> {
        let (mut parameters, key) = (named(host, &[host])?, KeyPair::generate()?);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parameters.self_signed(&key)?.pem();
        let path = self.write(&format!("own-{}.crt", fastrand::u32(..)), &certificate)?;
        Ok((
            Tls::On { certificate, key: key.serialize_pem(), client_authority: self.issuer.pem() },
            path,
        ))
    }

    /// The paths of a certificate for the account `user`, and of its key.
    pub fn client(&self, user: &str) -> Result<(String, String)> {
        let (certificate, key) = self.issue(named(user, &[])?)?;
        let certificate = self.write(&format!("{user}.crt"), &certificate)?;
        Ok((certificate, self.write(&format!("{user}.key"), &key)?))
    }

    fn issue(&self, mut parameters: CertificateParams) -> Result<(String, String)> {
        parameters.is_ca = IsCa::ExplicitNoCa;
        let key = KeyPair::generate()?;
        Ok((parameters.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()))
    }

    fn write(&self, name: &str, text: &str) -> Result<String> {
        let path = self.folder.path().join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(path.display().to_string())
    }
}

fn named(common_name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    Ok(parameters)
}
