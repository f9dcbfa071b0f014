//! Where and as whom to connect, from a URL and from the MySQL client's variables and files.

use std::fmt;
use std::time::Duration;

use dblock_connection::synonyms::{NOT_JDBC, warn_that_jdbc_ignores};
use dblock_connection::tls::Pem;
use dblock_connection::{Host, Login, Parameters, Password, Url, bad_url};
use dblock_core::adapter::DEFAULT_CONNECT_TIMEOUT;
use dblock_core::{Config, Remedy, Result};

use crate::account::Account;
use crate::synonyms::{CONNECTOR_J, MARIADB_J, SYNONYMS};
use crate::tls::{Mode, Tls};

const DEFAULT_PORT: u16 = 3306;

pub(crate) struct Target {
    pub place: Place,
    pub user: Option<String>,
    pub password: Password,
    /// Where the account was found outside the URL and the settings: these alone, which may well work.
    pub fallback: Option<Box<Target>>,
    /// Why `~/.my.cnf` was passed over.
    pub passed_over: Option<String>,
    pub database: Option<String>,
    pub creates_database: bool,
    pub tls: Tls,
    /// Whether the password may be sent as it is, to a server that asks for that.
    pub allows_cleartext: bool,
    pub server_key: ServerKey,
    pub connect_timeout: Duration,
    pub allows_unsafe: bool,
    /// For errors: the files that filled in the URL.
    pub origins: String,
}

/// The RSA key under which the password travels without TLS.
pub(crate) enum ServerKey {
    /// The server is asked for it.
    OnTrust,
    NotOnTrust,
    /// In PEM form.
    Known(Vec<u8>),
}

#[derive(PartialEq, Eq)]
pub(crate) enum Place {
    Tcp(String, u16),
    Socket(String),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{host} port {port}"),
            Self::Socket(path) => f.write_str(path),
        }
    }
}

impl Target {
    pub fn new(config: &Config) -> Result<Self> {
        let login = Login::new(config)?;
        let url = Url::parse(&login)?;
        let start = login.url().split_once("://").map_or("", |(start, _)| start);
        if start.contains(':') || start.ends_with("+srv") || url.hosts.len() > 1 {
            return Err(bad_url(
                "it lets the driver choose among servers, and each has its own locks",
            )
            .with_remedy(Remedy::new("give dblock the primary's URL with ").setting("url")));
        }
        let client = match login.jdbc_driver().as_deref() {
            None => NOT_JDBC,
            Some("mariadb") if login.scheme() == "mariadb" => MARIADB_J,
            // It lets MariaDB's driver in, and either may be the one that reads it.
            Some("mariadb") => MARIADB_J | CONNECTOR_J,
            Some(_) => CONNECTOR_J,
        };
        let mut parameters = url.parameters.translate(SYNONYMS, client)?;
        add_host(&mut parameters, url.hosts.first(), &login)?;
        parameters.add_start("database", url.database.unwrap_or_default(), &login);
        let password = url.password.overridden_by(parameters.take(&["password"]));
        let mut account = Account { user: url.user, password, parameters };
        account.add_named_file()?;

        let of = |account| Self::of_account(account, &login, config);
        let guess = account.guess(&login);
        let plain = of(account)?;
        let guessed = guess.and_then(|guess| {
            guess.map(of).transpose().map_err(|error| error.message().to_owned())
        });
        Ok(match guessed {
            Ok(None) => plain,
            Ok(Some(guessed)) => {
                let is_same =
                    (&plain.place, &plain.database) == (&guessed.place, &guessed.database);
                Self { fallback: is_same.then(|| Box::new(plain)), ..guessed }
            }
            Err(why) => Self { passed_over: Some(why), ..plain },
        })
    }

    fn of_account(account: Account, login: &Login, config: &Config) -> Result<Self> {
        let Account { user, password, mut parameters } = account;
        let parameters = &mut parameters;
        let statements = parameters.take(&["init-sql"]).unwrap_or_default().to_lowercase();
        if config.schema.is_none()
            && statements.split(';').any(|it| it.trim_start().starts_with("use "))
        {
            let remedy =
                Remedy::new("name that database in the URL's path, or with ").setting("schema");
            return Err(
                bad_url("its first statement moves to another database").with_remedy(remedy)
            );
        }
        let place = place(parameters)?;
        let mut tls = Tls::new(parameters, login)?;
        if matches!(place, Place::Socket(_)) && tls.mode == Mode::Preferred {
            tls.mode = Mode::Disabled;
        }
        let is_requested = parameters.take_flag(&["cleartext"])? == Some(true)
            || login
                .variable("LIBMYSQL_ENABLE_CLEARTEXT_PLUGIN")?
                .is_some_and(|it| it.starts_with(['1', 'Y', 'y']));
        Ok(Self {
            place,
            user,
            password,
            fallback: None,
            passed_over: None,
            database: parameters.take(&["database"]),
            creates_database: parameters.take_flag(&["create-database"])? == Some(true),
            allows_cleartext: is_requested || tls.mode >= Mode::VerifyCa,
            server_key: server_key(parameters)?,
            tls,
            connect_timeout: connect_timeout(parameters, login.is_jdbc())?,
            allows_unsafe: config.allow_unsafe_server,
            origins: parameters.origins(),
        })
    }
}

fn add_host(parameters: &mut Parameters, host: Option<&Host>, login: &Login) -> Result<()> {
    let name = host.map(|host| host.name.clone()).filter(|name| !name.is_empty());
    let given = parameters.take(&["host"]);
    if name.is_some() && given.is_some() && name != given {
        let problem =
            "it has a host and a different host parameter, and clients disagree on which counts";
        return Err(bad_url(problem).with_remedy("keep one of them"));
    }
    let name = or_spare("host", given.or(name), parameters).unwrap_or_default();
    if !matches!(name.as_str(), "" | "localhost") && parameters.has("socket") {
        // To these clients, a socket is the way to localhost only.
        if ["mysql2", "mysqli", "pdo-mysql", "pdo_mysql"].contains(&login.scheme().as_str()) {
            parameters.take(&["socket"]);
        } else {
            parameters.add_start("socket", name.clone(), login);
        }
    }
    parameters.push("host", name);
    let port = host.and_then(|host| host.port).map(|port| port.to_string());
    let port = or_spare("port", port, parameters);
    parameters.add_start("port", port.unwrap_or_default(), login);
    Ok(())
}

/// Connector/J reads these parameters only where the URL's start has no such part.
fn or_spare(name: &str, start: Option<String>, parameters: &mut Parameters) -> Option<String> {
    let spare = parameters.take(&[&format!("spare-{name}")]);
    if start.is_some() && spare.is_some() && start != spare {
        warn_that_jdbc_ignores(name);
    }
    start.or(spare)
}

fn place(parameters: &mut Parameters) -> Result<Place> {
    let port = parameters.take(&["port"]).as_deref().map(Host::parse_port).transpose();
    let port =
        port.map_err(|_| parameters.error_in("port", "the port is not a number from 1 to 65535"))?;
    let host = parameters.take(&["host"]).unwrap_or_else(|| "localhost".to_owned());
    Ok(match parameters.take(&["socket"]) {
        // Prisma's manual puts it in parentheses.
        Some(path) => Place::Socket(path.trim_start_matches('(').trim_end_matches(')').to_owned()),
        None if host.starts_with('/') => Place::Socket(host),
        None => Place::Tcp(host, port.unwrap_or(DEFAULT_PORT)),
    })
}

fn server_key(parameters: &mut Parameters) -> Result<ServerKey> {
    if let Some(file) = Pem::take(parameters, "server-public-key-path") {
        return file.bytes(parameters).map(ServerKey::Known);
    }
    Ok(match parameters.take_flag(&["get-server-public-key"])? {
        Some(false) => ServerKey::NotOnTrust,
        _ => ServerKey::OnTrust,
    })
}

fn connect_timeout(parameters: &mut Parameters, is_jdbc: bool) -> Result<Duration> {
    let unit = if is_jdbc { Duration::from_millis } else { Duration::from_secs };
    let number = parameters.take_number(&["connect-timeout"])?.map(|number| unit(number.into()));
    // Without a unit, `timeout` is Rails's, and means something else.
    let go =
        parameters.take(&["go-timeout"]).and_then(|text| humantime::parse_duration(&text).ok());
    Ok(number.or(go).filter(|limit| !limit.is_zero()).unwrap_or(DEFAULT_CONNECT_TIMEOUT))
}
