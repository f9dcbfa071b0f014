//! The TLS parameters, with the meaning that the URL's own client gives them.

use std::sync::Arc;

use dblock_connection::tls::{Pem, TlsOptions, Trust};
use dblock_connection::{Login, Parameters};
use dblock_core::Result;
use serde::Deserialize;
use tokio_rustls::TlsConnector;

/// The parameters that choose a mode.
pub(crate) const MODE_WORDS: &[&str] =
    &["ssl-mode", "at-least", "no-tls", "named-tls", "node-tls", "ssl-ca"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

const MODES: &[(&str, Mode)] = &[
    ("DISABLED", Mode::Disabled),
    ("PREFERRED", Mode::Preferred),
    ("REQUIRED", Mode::Required),
    ("VERIFY_CA", Mode::VerifyCa),
    ("VERIFY_IDENTITY", Mode::VerifyIdentity),
    ("disable", Mode::Disabled),
    ("false", Mode::Disabled),
    ("prefer", Mode::Preferred),
    ("require", Mode::Required),
    ("trust", Mode::Required),
    ("verify-full", Mode::VerifyIdentity),
    ("true", Mode::VerifyIdentity),
];

pub(crate) struct Tls {
    pub mode: Mode,
    pub connector: TlsConnector,
}

impl Tls {
    pub fn new(parameters: &mut Parameters, login: &Login) -> Result<Self> {
        if let Some(json) = parameters.take(&["node-tls"]) {
            add_node_options(&json, parameters)?;
        }
        let mut root = Pem::take(parameters, "ssl-ca");
        let (mut certificate, key) =
            (Pem::take(parameters, "ssl-cert"), Pem::take(parameters, "ssl-key"));
        if key.is_none() && root.is_none() && !login.is_jdbc() {
            root = certificate.take().map(Pem::as_prisma_reads_it);
        }
        let mode = mode(parameters, login, root.is_some())?;
        if mode > Mode::Disabled && certificate.is_some() != key.is_some() {
            let given = if key.is_some() { "ssl-key" } else { "ssl-cert" };
            return Err(parameters.error_in(given, "ssl-cert and ssl-key go together"));
        }
        // Anyone can get a certificate from a public authority, so there the name has to count. A Java
        // trust store often holds a private one.
        let checks_name = mode == Mode::VerifyIdentity || (root.is_none() && !login.is_jdbc());
        let trust = match root {
            _ if mode < Mode::VerifyCa => Trust::Anyone,
            Some(root) => Trust::Only(root),
            None if parameters.has("trust-store") => {
                let error =
                    parameters.error_in("trust-store", "dblock cannot read a Java trust store");
                return Err(error.with_remedy(
                    "add ssl-ca=FILE, with its authorities in PEM form; the driver ignores that",
                ));
            }
            None => Trust::System,
        };
        let versions = parameters.take(&["tls-version"]).unwrap_or_default();
        let wishes = TlsOptions {
            trust,
            checks_name,
            checks_signature: false,
            identity: certificate.zip(key).filter(|_| mode > Mode::Disabled),
            needs_tls13: versions.ends_with('3') && !versions.contains(','),
        };
        Ok(Self { mode, connector: Arc::new(wishes.into_config(parameters)?).into() })
    }
}

fn mode(parameters: &mut Parameters, login: &Login, has_root: bool) -> Result<Mode> {
    let is_mariadb_jdbc = login.is_jdbc() && login.scheme() == "mariadb";
    let driver = login.url().split(':').next().and_then(|scheme| scheme.split_once('+'));
    let driver = driver.map_or("", |(_, driver)| driver);
    let mut flag = |name| parameters.take_flag(&[name]);
    let (is_off, is_legacy) = (flag("no-tls")? == Some(true), flag("legacy-tls")? == Some(true));
    let trusts_any = flag("trusts-any")? == Some(true);
    let trusts_any_name = flag("trusts-any-name")? == Some(true);
    // MariaDB's C library has one switch for both checks, and PyMySQL and PHP make both with a CA file.
    let checks_name = driver == "mariadbconnector"
        || flag("checks-name")?.unwrap_or(driver == "pymysql" || login.scheme() == "mysqli");

    if is_legacy && trusts_any {
        return Ok(Mode::Required);
    }
    if is_legacy {
        return Ok(if trusts_any_name { Mode::VerifyCa } else { Mode::VerifyIdentity });
    }
    if let Some(named) = parameters.take_choice(&["ssl-mode"], MODES)? {
        return Ok(named);
    }
    if parameters.has("named-tls") {
        return Ok(if trusts_any { Mode::Required } else { Mode::VerifyIdentity });
    }
    let implied = parameters.take_all(&["at-least"]);
    let implied = MODES.iter().filter(|(word, _)| implied.iter().any(|it| it == word));
    let implied = implied.map(|(_, mode)| *mode).max();
    if is_off || (is_mariadb_jdbc && implied.is_none()) {
        return Ok(Mode::Disabled);
    }
    let least = match (has_root, trusts_any) {
        (false, _) => Mode::Preferred,
        (true, true) => Mode::Required,
        (true, false) => Mode::VerifyCa,
    };
    Ok(match implied.unwrap_or(least).max(least) {
        Mode::VerifyCa if checks_name => Mode::VerifyIdentity,
        mode => mode,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NodeOptions {
    reject_unauthorized: Option<bool>,
    verify_identity: Option<bool>,
    min_version: Option<String>,
    ca: Option<String>,
    cert: Option<String>,
    key: Option<String>,
}

fn add_node_options(json: &str, parameters: &mut Parameters) -> Result<()> {
    // The parser's own message may quote a key.
    let options = serde_json::from_str::<NodeOptions>(json).map_err(|_| {
        let problem = "ssl must be true, false, or JSON with only rejectUnauthorized, verifyIdentity, \
                       minVersion, ca, cert and key";
        parameters.error_in("node-tls", problem).with_remedy("or write ssl-mode and ssl-ca")
    })?;
    let mode = match (options.reject_unauthorized, options.verify_identity) {
        (_, Some(true)) => ("at-least", "VERIFY_IDENTITY"),
        (Some(false), _) => ("ssl-mode", "REQUIRED"),
        _ => ("at-least", "VERIFY_CA"),
    };
    if !parameters.has("ssl-mode") {
        parameters.push(mode.0, mode.1.to_owned());
    }
    let NodeOptions { min_version, ca, cert, key, .. } = options;
    for (name, value) in
        [("tls-version", min_version), ("ssl-ca", ca), ("ssl-cert", cert), ("ssl-key", key)]
    {
        parameters.push(name, value.unwrap_or_default());
    }
    Ok(())
}
