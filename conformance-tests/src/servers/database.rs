use std::fmt;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use dblock::adapter::Rows;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Family;
use super::accounts::{self, Rights};
use super::family::scheme;
use super::local::{Local, password};
use super::sql::Client;

/// One database on a [`Server`](super::Server), and the account that owns it.
#[derive(Clone)]
pub struct Database {
    client: Client,
    url: String,
    direct_url: String,
    admin_url: Option<String>,
    /// `url`, where it has the usual form with one host.
    parts: Option<Url>,
    user: String,
    password: String,
}

impl Database {
    pub(super) fn at(client: Client, url: String) -> Self {
        let parts = Url::parse(&url).ok().filter(Url::has_host);
        let decode = |text: Option<&str>| {
            percent_decode_str(text.unwrap_or_default()).decode_utf8_lossy().into_owned()
        };
        let user = decode(parts.as_ref().map(Url::username));
        let password = decode(parts.as_ref().and_then(Url::password));
        Self { client, direct_url: url.clone(), url, admin_url: None, parts, user, password }
    }

    /// For the parts of `url`.
    pub(crate) fn named_by(url: &str) -> Self {
        Self::at(Client::BUILT_IN, url.to_owned())
    }

    /// With the superuser of `admin_url`, whose address leads past any pooler.
    pub(super) fn run_by(self, admin_url: Option<&str>) -> Self {
        let admin = admin_url.and_then(|url| Url::parse(url).ok());
        let Some((mut admin, own)) = admin.zip(self.parts.as_ref()) else { return self };
        admin.set_path(own.path());
        let direct_url = with_account(&admin, own.username(), own.password().unwrap_or_default());
        Self { direct_url, admin_url: Some(admin.into()), ..self }
    }

    /// Creates the database `name`, and an owner of the same name.
    pub(super) async fn create(server: &Local, name: &str) -> Result<Self> {
        let password = password();
        let statements = match server.kind.family() {
            Family::Postgres => vec![
                format!("CREATE USER {name} PASSWORD '{password}'"),
                format!("CREATE DATABASE {name} OWNER {name}"),
            ],
            _ => vec![
                format!("CREATE USER {name} IDENTIFIED BY '{password}'"),
                format!("CREATE DATABASE {name}"),
                format!("GRANT ALL ON {name}.* TO {name}"),
            ],
        };
        Client::BUILT_IN.run(&server.admin_url(None), &statements).await?;
        Ok(Self {
            direct_url: server.url(name, &password, server.port.number, name),
            admin_url: Some(server.admin_url(Some(name))),
            ..Self::at(Client::BUILT_IN, server.url(name, &password, server.client_port(), name))
        })
    }

    /// The owner's URL, with its password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The owner's URL, past any pooler if the way is known.
    pub fn direct_url(&self) -> &str {
        &self.direct_url
    }

    /// A superuser's URL for this database, past any pooler, where there is one.
    pub fn admin_url(&self) -> Option<&str> {
        self.admin_url.as_deref()
    }

    /// The database's name. Empty on SQLite.
    pub fn name(&self) -> &str {
        self.parts.as_ref().map_or("", |url| url.path().trim_start_matches('/'))
    }

    /// The owner's account. Empty on SQLite.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The owner's password. Empty on SQLite.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// Where [`url`](Self::url) leads, if that is one TCP address.
    pub fn address(&self) -> Option<SocketAddr> {
        let addresses = self.parts.as_ref()?.socket_addrs(|| self.default_port()).ok()?;
        addresses.into_iter().min_by_key(SocketAddr::is_ipv6)
    }

    fn default_port(&self) -> Option<u16> {
        match Family::of(&self.url) {
            Family::Postgres => Some(5432),
            Family::MySql | Family::MariaDb => Some(3306),
            Family::SqlServer => Some(1433),
            Family::Oracle => Some(1521),
            Family::Sqlite | Family::Other => None,
        }
    }

    /// The owner's URL, with this loopback port in place of the [`address`](Self::address).
    ///
    /// # Panics
    ///
    /// If there is no address.
    pub fn url_through(&self, port: u16) -> String {
        moved(&self.url, port).expect("only a database with an address has a port")
    }

    /// The copy of this database on another loopback port, such as a standby's.
    ///
    /// # Panics
    ///
    /// If there is no address.
    pub fn on_port(&self, port: u16) -> Self {
        let admin_url = self.admin_url().and_then(|url| moved(url, port));
        Self { admin_url, ..Self::at(self.client, self.url_through(port)) }
    }

    /// The URL for the drivers that come with Liquibase, without the account.
    pub fn jdbc_url(&self) -> String {
        let Some(address) = self.address() else {
            return format!("jdbc:{}", self.url.trim_start_matches("jdbc:"));
        };
        let name = self.name();
        match Family::of(&self.url) {
            Family::Postgres => format!("jdbc:postgresql://{address}/{name}"),
            Family::MySql | Family::MariaDb => {
                format!("jdbc:mariadb://{address}/{name}?allowPublicKeyRetrieval=true")
            }
            Family::Oracle => format!("jdbc:oracle:thin:@//{address}/{name}"),
            Family::SqlServer => {
                format!(
                    "jdbc:sqlserver://{address};databaseName={name};trustServerCertificate=true"
                )
            }
            Family::Sqlite | Family::Other => {
                format!("jdbc:{}://{address}/{name}", scheme(&self.url))
            }
        }
    }

    /// The same for the server's own driver, which on MySQL is Connector/J.
    pub fn vendors_jdbc_url(&self, family: Family) -> String {
        match family {
            Family::MySql => {
                self.jdbc_url().replace("jdbc:mariadb:", "jdbc:mysql:") + "&sslMode=DISABLED"
            }
            _ => self.jdbc_url(),
        }
    }

    /// The URL of a new account that may connect, but has no rights on tables and cannot end the
    /// owner's sessions. `None` where no account can be made.
    pub async fn stranger_url(&self) -> Result<Option<String>> {
        self.new_account(Rights::Nothing).await
    }

    /// This database for a new account that may do all that the owner may, but end no session.
    pub(crate) async fn for_a_colleague(&self) -> Result<Option<Self>> {
        let url = self.new_account(Rights::AllButEnding).await?;
        Ok(url.map(|url| Self::at(self.client, url).run_by(self.admin_url())))
    }

    async fn new_account(&self, rights: Rights) -> Result<Option<String>> {
        let (name, password) = (format!("stranger{}", fastrand::u32(..)), password());
        let statements = accounts::create(self, &name, &password, rights);
        let (Some(admin_url), Some(url), Some(statements)) =
            (&self.admin_url, &self.parts, statements)
        else {
            return Ok(None);
        };
        self.client.run(admin_url, &statements).await?;
        Ok(Some(with_account(url, &name, &password)))
    }

    /// Gives it a table of the work's, so that dblock's own need not wait for one.
    pub async fn put_in_use(&self) -> Result<()> {
        self.sql("CREATE TABLE dblock_suite_work (n INT)").await.map(drop)
    }

    /// Drops that table again.
    pub async fn make_new(&self) -> Result<()> {
        // Oracle has no IF EXISTS before 23.
        let if_there = if Family::of(&self.url) == Family::Oracle { "" } else { "IF EXISTS " };
        self.sql(&format!("DROP TABLE {if_there}dblock_suite_work")).await.map(drop)
    }

    /// Runs one statement as the owner, on a new session past any pooler.
    pub async fn sql(&self, statement: &str) -> Result<Rows> {
        self.client.run(&self.direct_url, &[statement]).await
    }

    /// Runs one statement on a new session at [`admin_url`](Self::admin_url).
    pub async fn admin_sql(&self, statement: &str) -> Result<Rows> {
        self.client
            .run(self.admin_url().context("this server has no superuser")?, &[statement])
            .await
    }
}

fn with_account(url: &Url, user: &str, password: &str) -> String {
    let after_account = &url[url::Position::BeforeHost..];
    format!("{}://{user}:{password}@{after_account}", url.scheme())
}

fn moved(url: &str, port: u16) -> Option<String> {
    let mut url = Url::parse(url).ok().filter(Url::has_host)?;
    url.set_host(Some("127.0.0.1")).ok()?;
    url.set_port(Some(port)).ok()?;
    Some(url.into())
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("name", &self.name()).finish_non_exhaustive()
    }
}
