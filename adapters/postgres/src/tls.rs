//! The TLS parameters, with the meaning that libpq or the JDBC driver gives them.

use dblock_connection::Parameters;
use dblock_connection::tls::{Pem, TlsOptions, Trust};
use dblock_core::Result;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::libpq::in_home;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verify {
    Nothing,
    Issuer,
    Name,
}

pub(crate) struct Tls {
    /// The ways to try a TCP connection, in order.
    pub attempts: &'static [SslMode],
    pub binding: ChannelBinding,
    pub negotiation: SslNegotiation,
    pub connector: MakeRustlsConnect,
}

impl Tls {
    pub fn new(parameters: &mut Parameters, is_jdbc: bool) -> Result<Self> {
        let mut root = Pem::take(parameters, "sslrootcert");
        let trusts_system = root.take_if(|root| root.value == "system").is_some();
        let has_mode = parameters.has("sslmode");
        let mode = mode(parameters, trusts_system)?;
        let choices =
            [("nothing", Verify::Nothing), ("issuer", Verify::Issuer), ("name", Verify::Name)];
        let asked = parameters.take_choice(&["verify"], &choices)?;

        let default_key = if is_jdbc { "postgresql.pk8" } else { "postgresql.key" };
        let key = Pem::take(parameters, "sslkey").or_else(|| default_file("sslkey", default_key));
        let mut certificate = Pem::take(parameters, "sslcert");
        if key.is_none() && root.is_none() && !is_jdbc {
            root = certificate.take().map(Pem::as_prisma_reads_it);
        }
        let certificate = certificate.or_else(|| default_file("sslcert", "postgresql.crt"));
        let is_sent = mode > Mode::Disable && !parameters.has("no-certificate");
        let identity = match (certificate.filter(|_| is_sent), key) {
            (Some(_), None) => return Err(parameters.error_in("sslcert", "sslcert needs sslkey")),
            (certificate, key) => certificate.zip(key),
        };

        // libpq would go on without TLS when the check fails. No other client does.
        let names_only_a_root =
            root.is_some() && !has_mode && !is_jdbc && parameters.origin("sslrootcert").is_none();
        // The clients that ask for a check by a word of their own do not know libpq's default file.
        let root =
            root.or_else(|| default_file("sslrootcert", "root.crt").filter(|_| asked.is_none()));
        let has_root = root.is_some() && !trusts_system;
        let verify = match (mode, asked) {
            (Mode::Disable, _) => Verify::Nothing,
            // Java's factory that checks nothing does so in every mode.
            (_, Some(Verify::Nothing)) if is_jdbc => Verify::Nothing,
            (Mode::VerifyFull, _) => Verify::Name,
            // Anyone can get a certificate from a public authority, so there the name has to count.
            (Mode::VerifyCa, _) if !has_root && !is_jdbc => Verify::Name,
            (Mode::VerifyCa, _) => asked.unwrap_or(Verify::Issuer).max(Verify::Issuer),
            (_, Some(asked)) => asked,
            // libpq checks the issuer in every mode once there is a root certificate; JDBC does not.
            (_, None) if has_root && !is_jdbc => Verify::Issuer,
            (_, None) => Verify::Nothing,
        };
        let trust = match root {
            _ if verify == Verify::Nothing => Trust::Anyone,
            Some(root) if has_root => Trust::Only(root),
            _ if trusts_system || asked.is_some() || !is_jdbc => Trust::System,
            _ => {
                let error = parameters.error_in("sslmode", "this sslmode needs a root certificate");
                return Err(
                    error.with_remedy("name its file in sslrootcert, or set sslrootcert=system")
                );
            }
        };
        if verify > Verify::Nothing && !is_jdbc && default_file("sslcrl", "root.crl").is_some() {
            return Err(
                Parameters::cannot_honour("sslcrl").with_remedy("move ~/.postgresql/root.crl away")
            );
        }

        let binding = binding(parameters)?;
        let oldest = [("TLSv1", false), ("TLSv1.1", false), ("TLSv1.2", false), ("TLSv1.3", true)];
        let wishes = TlsOptions {
            trust,
            checks_name: verify == Verify::Name,
            checks_signature: binding == ChannelBinding::Require,
            identity,
            needs_tls13: parameters.take_choice(&["ssl_min_protocol_version"], &oldest)?
                == Some(true),
        };
        let mut config = wishes.into_config(parameters)?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = parameters.take_flag(&["sslsni"])?.unwrap_or(true);
        let attempts: &[_] = match mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            // A check that was asked for by name must not be got round by going without TLS.
            Mode::Prefer if verify > Verify::Nothing && (asked.is_some() || names_only_a_root) => {
                &[SslMode::Prefer]
            }
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        };
        let negotiation = negotiation(parameters, mode)?;
        Ok(Self { attempts, binding, negotiation, connector: MakeRustlsConnect::new(config) })
    }
}

fn default_file(name: &'static str, file: &str) -> Option<Pem> {
    let path = in_home(".postgresql")?.join(file);
    path.exists().then(|| Pem { name, value: path.display().to_string() })
}

fn mode(parameters: &mut Parameters, trusts_system: bool) -> Result<Mode> {
    let named = parameters.take_choice(&["sslmode"], MODES)?;
    let implied = parameters.take_choice(&["at-least"], MODES)?;
    if trusts_system && named.is_some_and(|mode| mode < Mode::VerifyFull) {
        return Err(parameters.error_in("sslmode", "sslrootcert=system needs sslmode=verify-full"));
    }
    // A variable or a service cannot weaken what the URL implies.
    let is_urls_own = named.is_some() && parameters.origin("sslmode").is_none();
    let mode = if is_urls_own { named } else { named.max(implied) };
    Ok(if trusts_system { Mode::VerifyFull } else { mode.unwrap_or(Mode::Prefer) })
}

fn negotiation(parameters: &mut Parameters, mode: Mode) -> Result<SslNegotiation> {
    let choices = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    match parameters.take_choice(&["sslnegotiation"], &choices)? {
        Some(SslNegotiation::Direct) if mode < Mode::Require => Err(parameters
            .error_in("sslnegotiation", "sslnegotiation=direct needs sslmode=require or stricter")),
        negotiation => Ok(negotiation.unwrap_or(SslNegotiation::Postgres)),
    }
}

fn binding(parameters: &mut Parameters) -> Result<ChannelBinding> {
    let choices = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    Ok(parameters.take_choice(&["channel_binding"], &choices)?.unwrap_or(ChannelBinding::Prefer))
}
