//! A driver's own connection, as a program that uses `CallerLock` has one.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context as _, Result, bail};
use dblock::mssql::tiberius::{self, AuthMethod};
use dblock::oracle::oracle::{self as oci, sql_type::ToSql};
use dblock::{Config, Error, mssql, mysql, oracle, postgres};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder};
use tokio::net::TcpStream;
use tokio_postgres::{Client, NoTls};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::Contender;
use crate::servers::{Database, Family};

type Tds = tiberius::Client<Compat<TcpStream>>;
pub(super) type Oci = Arc<Mutex<oci::Connection>>;

#[derive(Debug)]
pub enum OwnConnection {
    Postgres(Client),
    MySql(Conn),
    SqlServer(Box<Tds>),
    Oracle(Oci),
}

#[derive(Debug)]
pub enum OwnLock {
    Postgres(postgres::CallerLock),
    MySql(mysql::CallerLock),
    SqlServer(Box<mssql::CallerLock>),
    Oracle(oracle::CallerLock),
}

/// The error, and the connection if it was given back.
pub type Refusal = (Error, Option<OwnConnection>);

impl OwnConnection {
    pub async fn open(url: &str) -> Result<Self> {
        Ok(match Family::of(url) {
            Family::Postgres => {
                let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
                tokio::spawn(connection);
                Self::Postgres(client)
            }
            Family::MySql | Family::MariaDb => Self::MySql(Conn::new(mysql_options(url)?).await?),
            Family::SqlServer => Self::SqlServer(Box::new(open_sql_server(url).await?)),
            Family::Oracle => Self::Oracle(open_oracle(url).await?),
            Family::Sqlite | Family::Other => bail!("the suite has no driver for this server"),
        })
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Postgres(client) => Ok(client.batch_execute(sql).await?),
            Self::MySql(conn) => Ok(conn.query_drop(sql).await?),
            Self::SqlServer(client) => on_sql_server(client, sql).await,
            Self::Oracle(connection) => on_oracle(connection, sql, &[]).await.map(drop),
        }
    }

    pub async fn lock(self, name: &str, config: &Config) -> Result<OwnLock, Refusal> {
        match self {
            Self::Postgres(client) => postgres::CallerLock::acquire(client, name, config)
                .await
                .map(OwnLock::Postgres)
                .map_err(|no| (no.error().clone(), no.into_connection().map(Self::Postgres))),
            Self::MySql(conn) => mysql::CallerLock::acquire(conn, name, config)
                .await
                .map(OwnLock::MySql)
                .map_err(|no| (no.error().clone(), no.into_connection().map(Self::MySql))),
            Self::SqlServer(client) => mssql::CallerLock::acquire(*client, name, config)
                .await
                .map(|lock| OwnLock::SqlServer(Box::new(lock)))
                .map_err(|no| (no.error().clone(), no.into_connection().map(Self::sql_server))),
            Self::Oracle(connection) => oracle::CallerLock::acquire(connection, name, config)
                .await
                .map(OwnLock::Oracle)
                .map_err(|no| (no.error().clone(), no.into_connection().map(Self::Oracle))),
        }
    }

    fn sql_server(client: Tds) -> Self {
        Self::SqlServer(Box::new(client))
    }
}

impl OwnLock {
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Postgres(lock) => Ok(lock.connection().batch_execute(sql).await?),
            Self::MySql(lock) => Ok(lock.connection().query_drop(sql).await?),
            Self::SqlServer(lock) => on_sql_server(lock.connection(), sql).await,
            Self::Oracle(lock) => on_oracle(lock.connection(), sql, &[]).await.map(drop),
        }
    }

    pub async fn release(self) -> dblock::Result<OwnConnection> {
        match self {
            Self::Postgres(lock) => lock.release().await.map(OwnConnection::Postgres),
            Self::MySql(lock) => lock.release().await.map(OwnConnection::MySql),
            Self::SqlServer(lock) => lock.release().await.map(OwnConnection::sql_server),
            Self::Oracle(lock) => lock.release().await.map(OwnConnection::Oracle),
        }
    }
}

pub fn mysql_options(url: &str) -> Result<OptsBuilder> {
    let options = Opts::from_url(&url.replacen("mariadb:", "mysql:", 1))?;
    Ok(OptsBuilder::from_opts(options).prefer_socket(false))
}

async fn open_sql_server(url: &str) -> Result<Tds> {
    let (database, mut config) = (Database::named_by(url), tiberius::Config::new());
    config.authentication(AuthMethod::sql_server(database.user(), database.password()));
    config.database(database.name());
    config.trust_cert();
    config.command_timeout(None);
    let stream = TcpStream::connect(database.address().context("the URL has no address")?).await?;
    Ok(tiberius::Client::connect(config, stream.compat_write()).await?)
}

async fn on_sql_server(client: &mut Tds, sql: &str) -> Result<()> {
    client.simple_query(sql).await?.into_results().await?;
    Ok(())
}

/// It commits only when it is told to.
pub(super) async fn open_oracle(url: &str) -> Result<Oci> {
    let database = Database::named_by(url);
    let address = database.address().context("the URL has no address")?;
    let connect = move || {
        let place = format!("//{address}/{}", database.name());
        oci::Connection::connect(database.user(), database.password(), place)
    };
    Ok(Arc::new(Mutex::new(tokio::task::spawn_blocking(connect).await??)))
}

/// Counts the rows that the statement matched.
pub(super) async fn on_oracle(connection: &Oci, sql: &str, parameters: &[&str]) -> Result<u64> {
    let (connection, statement) =
        (connection.clone(), dblock::adapter::Statement::inquiry(sql, parameters));
    let execute = move || {
        let parameters = Vec::from_iter(statement.parameters.iter().map(|it| it as &dyn ToSql));
        let connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
        connection.execute(&statement.sql, &parameters)?.row_count()
    };
    Ok(tokio::task::spawn_blocking(execute).await??)
}

impl Contender {
    pub async fn connect(&self) -> Result<OwnConnection> {
        OwnConnection::open(self.wish.url()).await
    }

    pub async fn lock_on(&self, connection: OwnConnection) -> Result<Result<OwnLock, Refusal>> {
        Ok(connection.lock(&self.wish.names.concat(), &self.config()?).await)
    }

    /// Takes the lock on a new connection of its own.
    pub async fn own_lock(&self) -> Result<OwnLock> {
        Ok(self.lock_on(self.connect().await?).await?.map_err(|(error, _)| error)?)
    }
}
