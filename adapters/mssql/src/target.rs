//! Where and as whom to connect, from a SQL Server or JDBC URL.

use std::time::Duration;

use dblock_connection::{Login, Parameters, Password};
use dblock_core::adapter::{DEFAULT_CONNECT_TIMEOUT, Fault, FaultKind};
use dblock_core::{Config, Error, Remedy, Result};
use secrecy::ExposeSecret;
use tiberius::AuthMethod;

use crate::sql::{MAX_IDENTIFIER_UNITS, units};
use crate::tls::Tls;
use crate::url::{Address, Parts};

const MAX_HOST_UNITS: usize = 255;

/// These only look as if they bore on security. The last three matter only beside a refused one.
const HARMLESS: &[&str] = &[
    "serverVersion",
    "serverPreparedStatementDiscardThreshold",
    "bulkCopyForBatchInsertAllowEncryptedValueModifications",
    "columnEncryptionSetting",
    "columnEncryption",
    "persist security info",
    "authenticationScheme",
    "trustStoreType",
    "jaasConfigurationName",
];

/// Parameters that are honoured with these values, and refused with any other.
const ONLY_AS: &[(&str, &[&str])] = &[
    ("applicationIntent", &["ReadWrite"]),
    ("authentication", &["SqlPassword", "NotSpecified"]),
    ("integratedSecurity", &["false", "no"]),
    ("trusted_connection", &["false", "no"]),
    ("sslProtocol", &["TLS", "TLSv1.2"]),
    ("fips", &["false"]),
    ("serverNameAsACE", &["false"]),
    ("protocol", &["tcp"]),
    ("odbc_connect", &[]),
    ("dsn", &[]),
    ("data source", &[]),
    ("address", &[]),
];

pub(crate) struct Target {
    pub address: Address,
    /// All of the login but its server, its account and its encryption.
    pub login: tiberius::Config,
    user: String,
    pub password: Password,
    pub tls: Tls,
    pub dials_all_at_once: bool,
    pub connect_timeout: Duration,
}

impl Target {
    pub fn new(config: &Config) -> Result<Self> {
        let source = Login::new(config)?;
        let Parts { address, database, user, password, mut parameters } = Parts::parse(&source)?;
        let tls = Tls::new(&mut parameters)?;
        let program = parameters.take(&["applicationName", "app name", "app"]);
        let dials_all_at_once = parameters.take_flag(&["multiSubnetFailover"])? == Some(true);
        let limit =
            parameters.take_number(&["loginTimeout", "connectTimeout", "connectionTimeout"])?;
        refuse_the_rest(parameters)?;

        let user = user.ok_or_else(|| {
            Error::bad_setting("user", "none is set, and SQL Server needs a login").with_remedy(
                Remedy::new("put it in the URL, or set ")
                    .setting("user")
                    .text(" and ")
                    .setting("password"),
            )
        })?;
        let known = password.current();
        let known = known.as_ref().map_or("", ExposeSecret::expose_secret);
        let program = program.as_deref().unwrap_or("dblock");
        // A server drops a login with a longer field without a word.
        for (setting, what, text, limit) in [
            ("user", "it", user.as_str(), MAX_IDENTIFIER_UNITS),
            ("password", "it", known, MAX_IDENTIFIER_UNITS),
            ("url", "the database", database.as_deref().unwrap_or_default(), MAX_IDENTIFIER_UNITS),
            ("url", "applicationName", program, MAX_IDENTIFIER_UNITS),
            ("url", "the host", &address.host, MAX_HOST_UNITS),
        ] {
            if units(text) > limit {
                let problem = format!("{what} is longer than {limit} characters");
                return Err(Error::bad_setting(setting, problem));
            }
        }

        let mut login = tiberius::Config::new();
        login.application_name(program);
        database.into_iter().for_each(|database| login.database(database));
        // The core bounds every call. The driver's limits (15 s and 30 s) would override longer ones.
        login.handshake_timeout(None);
        login.command_timeout(None);
        // A row that somebody else wrote must not cost the session.
        login.lossy_utf16_decoding(true);
        let connect_timeout =
            limit.map_or(DEFAULT_CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
        Ok(Self { address, login, user, password, tls, dials_all_at_once, connect_timeout })
    }

    /// For one login.
    pub async fn account(&self) -> Result<AuthMethod, Fault> {
        let password = self.password.read().await?;
        let password = password.as_ref().map_or("", ExposeSecret::expose_secret);
        if units(password) > MAX_IDENTIFIER_UNITS {
            let problem = format!("the password is longer than {MAX_IDENTIFIER_UNITS} characters");
            return Err(Fault::new(FaultKind::Settings, problem)
                .with_remedy("dblock cannot log in with a token here"));
        }
        Ok(AuthMethod::sql_server(&self.user, password))
    }
}

fn refuse_the_rest(mut parameters: Parameters) -> Result<()> {
    for (name, allowed) in ONLY_AS {
        if let Some(value) = parameters.take(&[name])
            && !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(&value))
        {
            return Err(Parameters::cannot_honour(name));
        }
    }
    parameters.ignore_tuning(HARMLESS)
}
