//! Where and as whom to connect, from a libpq or JDBC URL.

use std::net::IpAddr;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use dblock_core::adapter::{DEFAULT_CONNECT_TIMEOUT, Host, Login, Parameters, Url, bad_url};
use dblock_core::{Config, Result};
use secrecy::ExposeSecret;

use crate::probe::Locks;
use crate::tls::Tls;

const DEFAULT_PORT: u16 = 5432;

/// The variables that fill in what a libpq URL leaves out.
const VARIABLES: &[(&str, &str)] = &[
    ("PGSERVICE", "service"),
    ("PGOPTIONS", "options"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
];

const HARMLESS: &[&str] = &[
    "loadBalanceHosts",
    "hostRecheckSeconds",
    "assumeMinServerVersion",
    "logServerErrorDetail",
    "sslResponseTimeout",
    "sslcompression",
    "krbsrvname",
];

pub(crate) struct Target {
    pub endpoints: Vec<Endpoint>,
    /// The account, database and options, without a host.
    pub login: tokio_postgres::Config,
    pub search_path: Option<String>,
    pub wanted: Wanted,
    pub allows_unsafe: bool,
    pub tls: Tls,
    /// For all the endpoints together.
    pub connect_timeout: Duration,
    /// Set once the server's lock functions have been seen to work.
    pub locks: OnceLock<Locks>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// Which of several servers to settle on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Any,
    Writable,
    Primary,
    ReadOnly,
    Standby,
}

impl Target {
    pub fn new(config: &Config, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let source = Login::new(config)?;
        let (is_jdbc, mut url) = (source.is_jdbc(), Url::parse(&source)?);
        let libpq = |name: &str| variable(name).filter(|value| !is_jdbc && !value.is_empty());
        let parameters = &mut url.parameters;
        for (name, parameter) in VARIABLES {
            if let Some(value) = parameters.take(&[parameter]).or_else(|| libpq(name)) {
                parameters.push(parameter, value);
            }
        }
        if parameters.take(&["passfile"]).is_some() {
            return Err(Parameters::cannot_honour("passfile"));
        }
        let without_gss = [("disable", ()), ("allow", ()), ("prefer", ())];
        parameters
            .take_choice(&["gssencmode"], &without_gss)
            .map_err(|_| Parameters::cannot_honour("gssencmode"))?;

        let mut login = tokio_postgres::Config::new();
        login.application_name("dblock");
        if let Some(user) = url.user.or_else(|| libpq("PGUSER")) {
            login.user(user);
        }
        let password = url.password.map(|password| password.expose_secret().to_owned());
        if let Some(password) = password.or_else(|| variable("PGPASSWORD")) {
            login.password(password);
        }
        let database = parameters.take(&["dbname", "database", "PGDBNAME"]).or(url.database);
        if let Some(database) = database.or_else(|| libpq("PGDATABASE")) {
            login.dbname(database);
        }
        if let Some(options) = parameters.take(&["options"]) {
            login.options(options);
        }

        let endpoints = endpoints(url.hosts, parameters, is_jdbc, libpq)?;
        let each = parameters.take_number(&["connect_timeout", "loginTimeout"])?;
        let each =
            each.map_or(DEFAULT_CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
        let count = u32::try_from(endpoints.len()).unwrap_or(u32::MAX);
        let target = Self {
            login,
            search_path: parameters.take(&["currentSchema", "search_path"]),
            wanted: wanted(parameters)?,
            allows_unsafe: config.allow_unsafe_server,
            tls: Tls::new(parameters, is_jdbc, variable("HOME").as_deref())?,
            connect_timeout: config.connect_timeout.unwrap_or(each.saturating_mul(count)),
            endpoints,
            locks: OnceLock::new(),
        };
        url.parameters.ignore_tuning(HARMLESS).map(|()| target)
    }
}

fn wanted(parameters: &mut Parameters) -> Result<Wanted> {
    // A lock is of use only on the primary, so a mere preference for a standby is not followed.
    let choices = [
        ("any", Wanted::Any),
        ("read-write", Wanted::Writable),
        ("read-only", Wanted::ReadOnly),
        ("primary", Wanted::Primary),
        ("master", Wanted::Primary),
        ("standby", Wanted::Standby),
        ("secondary", Wanted::Standby),
        ("prefer-primary", Wanted::Primary),
        ("prefer-standby", Wanted::Primary),
        ("prefer-secondary", Wanted::Primary),
    ];
    let names = ["target_session_attrs", "targetServerType"];
    Ok(parameters.take_choice(&names, &choices)?.unwrap_or(Wanted::Any))
}

fn endpoints(
    hosts: Vec<Host>,
    parameters: &mut Parameters,
    is_jdbc: bool,
    libpq: impl Fn(&str) -> Option<String>,
) -> Result<Vec<Endpoint>> {
    let list =
        |text: String| text.split(',').map(|item| item.trim().to_owned()).collect::<Vec<_>>();
    let has_name = hosts.iter().any(|host| !host.name.is_empty());
    let names = match parameters.take(&["host"]).or(libpq("PGHOST").filter(|_| !has_name)) {
        Some(names) => list(names),
        None => hosts.iter().map(|host| host.name.clone()).collect(),
    };
    let has_port = hosts.iter().any(|host| host.port.is_some());
    let ports = match parameters.take(&["port"]).or(libpq("PGPORT").filter(|_| !has_port)) {
        Some(ports) => {
            list(ports).iter().map(|port| Host::parse_port(port)).collect::<Result<_>>()?
        }
        None => hosts.iter().map(|host| host.port.unwrap_or(DEFAULT_PORT)).collect::<Vec<_>>(),
    };
    let addresses = parameters.take(&["hostaddr"]).or_else(|| libpq("PGHOSTADDR")).map(list);
    let addresses = (addresses.iter().flatten().map(|address| address.parse()))
        .collect::<Result<Vec<IpAddr>, _>>()
        .map_err(|_| bad_url("hostaddr is not a list of IP addresses"))?;
    let count = names.len().max(addresses.len()).max(1);
    let fits = |length: usize| length == 0 || length == count;
    if !fits(names.len()) || !fits(addresses.len()) || !(fits(ports.len()) || ports.len() == 1) {
        return Err(bad_url("the numbers of hosts, addresses and ports differ"));
    }
    let endpoint = |index: usize| {
        let address = addresses.get(index).copied();
        let name = names.get(index).filter(|name| !name.is_empty()).cloned();
        let host = name.or(address.map(|address| address.to_string()));
        Endpoint {
            host: host.unwrap_or_else(|| default_host(is_jdbc).to_owned()),
            address,
            port: ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT),
        }
    };
    Ok((0..count).map(endpoint).collect())
}

fn default_host(is_jdbc: bool) -> &'static str {
    match "/var/run/postgresql" {
        _ if is_jdbc => "localhost",
        packaged if Path::new(packaged).is_dir() => packaged,
        _ => "/tmp",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::Mode;

    fn read(url: &str, variables: &[(&str, &str)]) -> Result<Target> {
        let variable = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
        Target::new(&Config::new(url), variable)
    }

    fn places(url: &str) -> Vec<(String, u16)> {
        read(url, &[]).unwrap().endpoints.into_iter().map(|e| (e.host, e.port)).collect()
    }

    #[test]
    fn hosts_come_in_every_libpq_form() {
        assert_eq!(places("postgres://a:1,[::1]/db"), [("a".into(), 1), ("::1".into(), 5432)]);
        assert_eq!(places("postgres:///db?host=/run/pg&port=7"), [("/run/pg".into(), 7)]);
        assert_eq!(places("postgres://%2Frun%2Fpg:7/db"), [("/run/pg".into(), 7)]);
        assert_eq!(places("postgres:///db?host=a,b&port=7"), [("a".into(), 7), ("b".into(), 7)]);
    }

    #[test]
    fn variables_fill_in_a_libpq_url_but_never_override_it() {
        let variables = [("PGSSLMODE", "require"), ("PGHOST", "other"), ("PGPASSWORD", "pw")];
        let target = read("postgres://a/db", &variables).unwrap();
        assert_eq!((target.tls.mode, target.endpoints[0].host.as_str()), (Mode::Require, "a"));
        assert_eq!(target.login.get_password(), Some(&b"pw"[..]));
        let target = read("postgres://a/db?sslmode=disable", &variables).unwrap();
        assert_eq!(target.tls.mode, Mode::Disable);
        assert_eq!(read("jdbc:postgresql://a/db", &variables).unwrap().tls.mode, Mode::Prefer);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (query, name) in [
            ("gssencmode=require", "gssencmode"),
            ("sslcrl=x", "sslcrl"),
            ("service=x", "service"),
            ("sslfactory=my.Factory", "sslfactory"),
            ("ssl=true", "sslrootcert"),
        ] {
            let error = read(&format!("jdbc:postgresql://a/db?{query}"), &[]).err().unwrap();
            assert!(error.to_string().contains(name), "{error}");
        }
        assert!(
            read("jdbc:postgresql://a/db?prepareThreshold=0&loadBalanceHosts=true", &[]).is_ok()
        );
    }
}
