//! Where and as whom to connect, from a MySQL or JDBC URL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dblock_core::adapter::{DEFAULT_CONNECT_TIMEOUT, Fault, Host, Login, Url, bad_url};
use dblock_core::{Config, Remedy, Result};
use mysql_async::{Conn, DriverError, Error, OptsBuilder};
use secrecy::ExposeSecret;

use crate::fault::fault;
use crate::tls::{Mode, Tls};

const DEFAULT_PORT: u16 = 3306;

const HARMLESS: &[&str] = &[
    "allowPublicKeyRetrieval",
    "serverTimezone",
    "useServerPrepStmts",
    "cacheServerConfiguration",
    "failOverReadOnly",
    "disconnectOnExpiredPasswords",
];

pub(crate) struct Target {
    options: OptsBuilder,
    /// For messages.
    pub place: String,
    tls: Tls,
    /// The server logs each connection that leaves on finding no TLS, so it is asked only once.
    offers_no_tls: AtomicBool,
    pub connect_timeout: Duration,
    pub allows_unsafe: bool,
}

impl Target {
    pub fn new(config: &Config) -> Result<Self> {
        let login = Login::new(config)?;
        let mut url = Url::parse(&login)?;
        let has_mode = login.url().split_once("://").is_some_and(|(start, _)| start.contains(':'));
        if has_mode || url.hosts.len() > 1 {
            return Err(bad_url(
                "it lets the driver choose among servers, and each has its own locks",
            )
            .with_remedy(Remedy::new("give dblock the primary's URL with ").setting("url")));
        }
        let (host, parameters) = (url.hosts.pop(), &mut url.parameters);
        let port = host.as_ref().and_then(|host| host.port).unwrap_or(DEFAULT_PORT);
        let given = parameters.take(&["port"]).as_deref().map(Host::parse_port).transpose()?;
        let port = given.unwrap_or(port);
        let database = parameters.take(&["database", "dbname", "db"]).or(url.database);
        let host = host.map(|host| host.name).filter(|name| !name.is_empty());
        let host = host.unwrap_or_else(|| "localhost".to_owned());
        let socket = parameters.take(&["socket", "unix_socket", "localSocket"]);
        let socket = socket.or_else(|| host.starts_with('/').then(|| host.clone()));

        let mut tls = Tls::new(parameters, &login)?;
        // The driver cannot encrypt a socket.
        if socket.is_some() && tls.mode > Mode::Preferred {
            return Err(bad_url("this ssl-mode cannot be used with a socket"));
        }
        tls.options = tls.options.filter(|_| socket.is_none());
        let limit = parameters.take_number(&["connect_timeout"])?.map(u64::from);
        let unit = if login.is_jdbc() { Duration::from_millis } else { Duration::from_secs };
        let options = OptsBuilder::default()
            .ip_or_hostname(&host)
            .tcp_port(port)
            .socket(socket.clone())
            // Left on, the driver may switch to whatever server has that socket on this machine.
            .prefer_socket(false)
            .user(url.user)
            .pass(url.password.as_ref().map(ExposeSecret::expose_secret))
            .db_name(database)
            .client_found_rows(true)
            // Given here, they spare a query for the server's values.
            .max_allowed_packet(Some(16 << 20))
            .wait_timeout(Some(28_800))
            .connect_attribute("program_name", "dblock");
        url.parameters.ignore_tuning(HARMLESS)?;
        Ok(Self {
            options,
            place: socket.unwrap_or_else(|| format!("{host} port {port}")),
            tls,
            offers_no_tls: AtomicBool::new(false),
            allows_unsafe: config.allow_unsafe_server,
            connect_timeout: limit.map_or(DEFAULT_CONNECT_TIMEOUT, unit),
        })
    }

    /// Also says whether the connection is encrypted.
    pub async fn connect(&self) -> Result<(Conn, bool), Fault> {
        if !self.offers_no_tls.load(Ordering::Relaxed) {
            match Conn::new(self.options.clone().ssl_opts(self.tls.options.clone())).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.tls.mode == Mode::Preferred => {}
                outcome => return Ok((outcome.map_err(fault)?, self.tls.options.is_some())),
            }
        }
        let outcome = Conn::new(self.options.clone()).await;
        // After a failure it is asked again, since it may have come back with TLS.
        self.offers_no_tls.store(outcome.is_ok(), Ordering::Relaxed);
        Ok((outcome.map_err(fault)?, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_of_servers_is_refused() {
        for url in
            ["mysql://a,b/d", "jdbc:mariadb:sequential://a/d", "jdbc:mysql:loadbalance://a/d"]
        {
            let error = Target::new(&Config::new(url)).err().unwrap();
            assert!(error.to_string().contains("choose among servers"), "{error}");
        }
    }

    #[test]
    fn parameters_can_choose_the_port_and_the_database() {
        let target = Target::new(&Config::new("mysql://a/?port=3307&dbname=shop")).unwrap();
        let options = mysql_async::Opts::from(target.options);
        assert_eq!((options.tcp_port(), options.db_name()), (3307, Some("shop")));
    }

    #[test]
    fn jdbc_counts_the_connect_timeout_in_milliseconds() {
        let limit = |url| Target::new(&Config::new(url)).unwrap().connect_timeout;
        assert_eq!(limit("jdbc:mysql://a/d?connectTimeout=2000"), Duration::from_secs(2));
        assert_eq!(limit("mysql://a/d?connect_timeout=2"), Duration::from_secs(2));
    }
}
