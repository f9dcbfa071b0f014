//! Where and as whom to connect, from an `oracle://` or JDBC URL.

use std::path::Path;
use std::time::Duration;

use dblock_connection::{Host, Login, Parameters, Password, Url, bad_url};
use dblock_core::adapter::DEFAULT_CONNECT_TIMEOUT;
use dblock_core::{Config, Result};
use secrecy::SecretString;

use crate::address::{Address, Listeners};
use crate::jdbc;
use crate::parts::Parts;

/// These bear on security or on the choice of server, although their names do not show it.
const REFUSED: &[&str] = &[
    "dba privilege",
    "internal_logon",
    "mode",
    "data integrity",
    "oracle.net.crypto_checksum_client",
    "oracle.net.crypto_checksum_types_client",
    "oracle.jdbc.config.file",
    "source_route",
    "connStr",
    "dsn",
    "protocol",
    "sid",
];

const HARMLESS: &[&str] = &["failover", "server", "server_type", "serverVersion"];

#[derive(Clone)]
pub(crate) struct Target {
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub renewed_password: Password,
    /// A connect descriptor or a TNS alias.
    pub connect_string: String,
    /// For messages.
    pub place: String,
    pub connect_timeout: Duration,
}

impl Target {
    pub fn new(config: &Config) -> Result<Self> {
        let login = Login::new(config)?;
        let Parts { user, password, address, mut parameters } =
            if login.is_jdbc() { jdbc::parse(&login)? } else { parse(&login)? };
        check_tns_admin(&mut parameters, std::env::var_os("TNS_ADMIN").as_deref().map(Path::new))?;
        let in_url = take_connect_timeout(&mut parameters)?;
        let connect_timeout = config.connect_timeout.or(in_url).unwrap_or(DEFAULT_CONNECT_TIMEOUT);
        let place = address.place();
        let connect_string = address.connect_string(&mut parameters, connect_timeout)?;
        if let Some(name) = REFUSED.iter().find(|name| parameters.take(&[name]).is_some()) {
            return Err(Parameters::cannot_honour(name));
        }
        parameters.ignore_tuning(HARMLESS)?;
        let (password, renewed_password) = (password.current(), password);
        Ok(Self { user, password, renewed_password, connect_string, place, connect_timeout })
    }
}

fn parse(login: &Login) -> Result<Parts> {
    let Url { user, password, mut hosts, database, mut parameters, .. } = Url::parse(login)?;
    // In SQLAlchemy's `oracle+DRIVER://`, the path is a SID.
    let is_sid = login.url().split(':').next().is_some_and(|scheme| scheme.contains('+'));
    let (path_service, path_sid) = if is_sid { (None, database) } else { (database, None) };
    let service = parameters.take(&["service_name"]).or(path_service);
    let sid = parameters.take(&["sid"]).or(path_sid);
    let address = match (hosts.as_mut_slice(), service.is_some() || sid.is_some()) {
        ([Host { name, port: None, .. }], false) => Address::alias(name)?,
        _ => {
            let protocol =
                parameters.take_choice(&["protocol"], &[("tcp", false), ("tcps", true)])?;
            let tls = parameters.take_flag(&["ssl"])?.max(protocol).unwrap_or(false);
            let instance = parameters.take(&["instance_name"]);
            Address::Listeners(Listeners { hosts, tls, service, sid, instance })
        }
    };
    Ok(Parts { user, password, address, parameters })
}

/// Oracle Client reads its files from one folder for the whole process.
pub(crate) fn check_tns_admin(parameters: &mut Parameters, in_use: Option<&Path>) -> Result<()> {
    match parameters.take(&["TNS_ADMIN", "oracle.net.tns_admin", "config_dir"]) {
        Some(folder) if in_use != Some(Path::new(&folder)) => {
            Err(Parameters::cannot_honour("TNS_ADMIN")
                .with_remedy("set the environment variable TNS_ADMIN to the same folder"))
        }
        _ => Ok(()),
    }
}

fn take_connect_timeout(parameters: &mut Parameters) -> Result<Option<Duration>> {
    let millis = parameters.take_number(&["oracle.net.CONNECT_TIMEOUT"])?;
    let Some(text) = parameters.take(&["connect_timeout"]) else {
        return Ok(millis.map(|millis| Duration::from_millis(millis.into())));
    };
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_ascii_lowercase().as_str() {
        "ms" => Some(Duration::from_millis(1)),
        "" | "sec" => Some(Duration::from_secs(1)),
        "min" => Some(Duration::from_secs(60)),
        _ => None,
    };
    let (unit, number) = unit.zip(number.trim().parse::<u16>().ok()).ok_or_else(|| {
        bad_url(
            "connect_timeout must be a whole number up to 65535, of seconds or with ms, sec or min",
        )
    })?;
    Ok((number != 0).then(|| unit * number.into()))
}
