//! What a case is given: a server, a database on it with one table, and the adapter under test.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use dblock::adapter::Capabilities;

use super::sql::allows_unsafe;
use super::{Contender, Flaw, Sql, Way};
use crate::servers::{Database, Family, Server};
use crate::{AdapterFor, Relay};

const ONE_ACCOUNT: &str = "there is no superuser to make a second account";
pub const UNKNOWN_FAMILY: &str = "the suite does not know this kind of server";

#[derive(Clone)]
pub struct Context {
    pub server: Arc<Server>,
    pub database: Database,
    pub adapter: AdapterFor,
    pub flaw: Option<Flaw>,
}

impl Context {
    pub fn all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Contender {
        let names = names.into_iter().map(Into::into).collect();
        Contender::new(self.adapter, self.flaw, names)
            .url(self.database.url())
            .set("allow-unsafe-server", allows_unsafe())
    }

    pub fn named(&self, name: &str) -> Contender {
        self.all([name])
    }

    pub fn changelog(&self) -> Contender {
        self.named("changelog")
    }

    /// Creates Liquibase's table, where the changelog lock is reported from then on.
    pub async fn create_liquibases_table(&self) -> Result<()> {
        self.changelog().set("table", "DATABASECHANGELOGLOCK").finds_it_free().await
    }

    /// A changelog lock of its own, in a table that an outside server is cleaned of.
    pub fn changelog_in(&self, table: &str) -> Contender {
        self.changelog().set("table", format!("dblock_suite_{table}"))
    }

    /// The changelog lock and a named one, whose rows are kept in different ways.
    pub fn both_kinds(&self) -> [Contender; 2] {
        [self.changelog(), self.named("job")]
    }

    /// Both kinds of lock, on each strategy that has them.
    pub fn every_way(&self) -> Vec<Contender> {
        let named = Way::ALL.map(|way| self.named("job").by(way));
        let changelog =
            [Way::Session, Way::Table, Way::Heartbeat].map(|way| self.changelog().by(way));
        named.into_iter().chain(changelog).collect()
    }

    pub fn family(&self) -> Family {
        self.server.family()
    }

    pub fn is_mysql_or_mariadb(&self) -> bool {
        matches!(self.family(), Family::MySql | Family::MariaDb)
    }

    pub async fn capabilities(&self) -> Result<Capabilities> {
        Ok(self.changelog().locker()?.capabilities().await?)
    }

    /// A plain session of the account that takes the locks.
    pub async fn sql(&self) -> Result<Sql> {
        Sql::open(self.adapter, self.database.url()).await
    }

    /// The same, past any pooler.
    pub async fn direct(&self) -> Result<Sql> {
        let sql = Sql::open(self.adapter, self.database.direct_url()).await?;
        require(!sql.session.server().pooled, "there is no way past the pooler")?;
        Ok(sql)
    }

    pub fn admin_url(&self) -> Result<&str> {
        self.database.admin_url().map_or_else(|| unsupported(ONE_ACCOUNT), Ok)
    }

    /// A plain session of the superuser.
    pub async fn admin(&self) -> Result<Sql> {
        Sql::open(self.adapter, self.admin_url()?).await
    }

    /// The URL of a new account that has no rights on tables.
    pub async fn stranger_url(&self) -> Result<String> {
        self.database.stranger_url().await?.map_or_else(|| unsupported(ONE_ACCOUNT), Ok)
    }

    /// The same for an account that may use the tables and see sessions, but not end a superuser's.
    pub async fn unable_to_end(&self) -> Result<Self> {
        self.admin_url()?;
        if !self.ends_all_or_none() {
            return Ok(self.clone());
        }
        let database = self.database.for_a_colleague().await?;
        Ok(Self {
            database: database.map_or_else(|| unsupported(ONE_ACCOUNT), Ok)?,
            ..self.clone()
        })
    }

    /// Whether one right lets an account end every session, and it cannot even end its own without.
    pub fn ends_all_or_none(&self) -> bool {
        matches!(self.family(), Family::SqlServer | Family::Oracle)
    }

    /// The same in another database.
    pub async fn next_door(&self) -> Result<Self> {
        match self.server.other_database().await? {
            Some(database) => {
                database.put_in_use().await.map(|()| Self { database, ..self.clone() })
            }
            None => unsupported("there is no second database"),
        }
    }

    /// Has the superuser give the account of `url` these rights on a table, written as for [`Sql`].
    pub async fn grant(&self, rights: &str, table: &str, url: &str) -> Result<()> {
        let grantee = Sql::open(self.adapter, url).await?.session.server().grantee.clone();
        let mut admin = self.admin().await?;
        admin.find_tables_of(table).await?;
        if admin.statement(table, &[]).sql.starts_with("\"dblock\".") {
            admin.execute(&format!("GRANT USAGE ON SCHEMA dblock TO {grantee}"), &[]).await?;
        }
        admin.execute(&format!("GRANT {rights} ON {table} TO {grantee}"), &[]).await.map(drop)
    }

    /// A relay to the server, and the URL that leads through it.
    pub fn relay(&self) -> Result<(Relay, String)> {
        let Some(address) = self.database.address() else {
            return unsupported("there is no network connection to relay");
        };
        let relay = Relay::start(address)?;
        let url = self.database.url_through(relay.port());
        Ok((relay, url))
    }
}

/// Ends a case that cannot be run on this server. It is shown as such, and is no pass.
#[derive(Debug)]
pub struct Unsupported(pub &'static str);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Unsupported {}

pub fn unsupported<T>(reason: &'static str) -> Result<T> {
    Err(Unsupported(reason).into())
}

pub fn require(is_supported: bool, otherwise: &'static str) -> Result<()> {
    if is_supported { Ok(()) } else { unsupported(otherwise) }
}
