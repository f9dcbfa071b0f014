//! One connection. Dropping it closes the socket at once, even with a statement under way.

use std::io;
use std::time::Duration;

use dblock_core::adapter::{Fault, FaultKind, Kind, Rows, Statement};
use secrecy::ExposeSecret;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error, Row, SimpleQueryMessage};

use crate::endpoint::{Endpoint, Place};
use crate::fault::{of_dialling, of_login, of_statement};
use crate::limits;
use crate::noted_tls::NotedTls;
use crate::target::Target;

pub(crate) struct Wire {
    pub client: Client,
    /// The server's major version.
    pub version: u32,
    pub tls: bool,
    /// Where it leads, and the host's name.
    way: (Place, String),
    task: Task,
}

struct Task(Option<JoinHandle<Result<(), Error>>>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

impl Wire {
    /// `limit` starts once the password is at hand. Also gives the moment at which it ends.
    pub async fn open(
        target: &Target,
        endpoint: &Endpoint,
        limit: Duration,
    ) -> Result<(Self, Instant), Fault> {
        let (source, passed_over) = target.password_at(endpoint).await;
        let mut login = target.login.clone();
        if let Some(password) = source.read().await? {
            login.password(password.expose_secret());
        }
        let silent = "the server did not answer within the connect timeout";
        let deadline = Instant::now() + limit;
        let outcome = timeout_at(deadline, Self::open_each_way(target, endpoint, &login)).await;
        match (outcome, passed_over) {
            (Err(_), _) => Err(Fault::new(FaultKind::Disconnected, silent)),
            (Ok(Err(fault)), Some(why)) if fault.kind() == FaultKind::Denied => {
                Err(fault.with_remedy(why))
            }
            (Ok(Err(fault)), _) => Err(source.explain(fault)),
            (Ok(Ok(wire)), _) => Ok((wire, deadline)),
        }
    }

    async fn open_each_way(
        target: &Target,
        endpoint: &Endpoint,
        login: &Config,
    ) -> Result<Self, Fault> {
        let modes = if endpoint.is_socket() { &[SslMode::Disable] } else { target.tls.attempts };
        let mut faults = Vec::new();
        for &mode in modes {
            let noted = NotedTls::new(target.tls.connector.clone());
            let fault =
                match Self::open_with(target, endpoint, login.clone(), mode, noted.clone()).await {
                    Ok(wire) => return Ok(wire),
                    Err(fault) => fault,
                };
            // The other way can only help if the server was reached, and TLS made a difference.
            let is_worth_retrying = match mode {
                SslMode::Disable => fault.kind() == FaultKind::Denied,
                _ => noted.was_used(),
            };
            faults.push(fault);
            if !is_worth_retrying {
                break;
            }
        }
        let first = faults.into_iter().next();
        Err(first.unwrap_or_else(|| Fault::new(FaultKind::Other, "no way to connect")))
    }

    async fn open_with(
        target: &Target,
        endpoint: &Endpoint,
        mut config: Config,
        mode: SslMode,
        tls: NotedTls,
    ) -> Result<Self, Fault> {
        config.ssl_mode(mode).ssl_negotiation(target.tls.negotiation);
        config.channel_binding(target.tls.binding);
        let mut outcome = Err(of_dialling(io::Error::other("the host has no address")));
        for place in endpoint.places().await.map_err(of_dialling)? {
            outcome = Self::open_at(place, &endpoint.host, &config, tls.clone()).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// dblock dials, since the driver's own socket would stay open in a forked child.
    async fn open_at(
        place: Place,
        host: &str,
        config: &Config,
        tls: NotedTls,
    ) -> Result<Self, Fault> {
        let socket = place.dial().await.map_err(of_dialling)?;
        let Ok(for_host) = tls.clone().make_tls_connect(host);
        let (client, connection) = config.connect_raw(socket, for_host).await.map_err(of_login)?;
        let version = connection.parameter("server_version").unwrap_or_default();
        let version = version.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        Ok(Self {
            client,
            version: version.parse().unwrap_or_default(),
            tls: tls.was_used(),
            way: (place, host.to_owned()),
            task: Task(Some(tokio::spawn(connection))),
        })
    }

    /// Resolves when the connection closes.
    pub async fn ended(&mut self) -> Fault {
        let outcome = match &mut self.task.0 {
            Some(task) => task.await.ok(),
            None => None,
        };
        self.task.0 = None;
        match outcome {
            Some(Err(error)) => of_statement(error),
            _ => Fault::new(FaultKind::Disconnected, "the server closed the connection"),
        }
    }

    /// Asks the server, on a connection of its own, to stop the statement that is under way.
    pub async fn cancel(&self, target: &Target) {
        let (place, host) = &self.way;
        let Ok(tls) = NotedTls::new(target.tls.connector.clone()).make_tls_connect(host);
        if let Ok(socket) = place.dial().await {
            let _ = self.client.cancel_token().cancel_query_raw(socket, tls).await;
        }
    }

    pub async fn close(self) {
        let Self { client, mut task, .. } = self;
        drop(client);
        if let Some(task) = &mut task.0 {
            let _ = timeout(Duration::from_secs(1), task).await;
        }
    }
}

/// Pgpool-II may send a lone `SELECT` to a standby, unless it names a catalog. There a lock would
/// exclude nobody, and a row could be out of date.
fn on_primary(query: &Statement) -> String {
    match query.kind {
        Kind::Inquire | Kind::Read(_) => {
            format!("WITH on_primary AS (SELECT 1 FROM pg_catalog.pg_namespace) {}", query.sql)
        }
        _ => query.sql.clone(),
    }
}

/// Runs statements in the simple protocol, and gives the last row that any of them returned.
pub(crate) async fn last_row(client: &Client, sql: &str) -> Result<Vec<Option<String>>, Fault> {
    // Pgpool-II sends several statements to the primary too. Unlike a catalog's name, that leaves no
    // lock in a transaction that may last for hours.
    let second = if sql.starts_with("SELECT ") && !sql.contains("; ") {
        "; SELECT 1 WHERE false"
    } else {
        ""
    };
    let messages = client.simple_query(&format!("{sql}{second}")).await.map_err(of_statement)?;
    let row = messages.iter().rev().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    let text = |row: &tokio_postgres::SimpleQueryRow| {
        (0..row.len()).map(|index| row.try_get(index).ok().flatten().map(str::to_owned)).collect()
    };
    Ok(row.map(text).unwrap_or_default())
}

pub(crate) async fn run(client: &Client, sql: &str) -> Result<(), Fault> {
    client.batch_execute(sql).await.map_err(of_statement)
}

/// For a question that is safe to repeat. That an administrator cancelled it says nothing.
pub(crate) async fn ask_until_answered(
    client: &Client,
    sql: &str,
) -> Result<Vec<Option<String>>, Fault> {
    loop {
        match last_row(client, sql).await {
            Err(fault) if fault.kind() == FaultKind::Contended => {}
            outcome => return outcome,
        }
    }
}

/// Only an explicit yes or no counts.
pub(crate) fn verdict(answer: Option<&Option<String>>) -> Result<bool, Fault> {
    match answer.and_then(Option::as_deref) {
        Some("t") => Ok(true),
        Some("f") => Ok(false),
        other => Err(Fault::unexpected("an advisory lock function", other)),
    }
}

pub(crate) async fn execute(client: &Client, statement: &Statement) -> Result<u64, Fault> {
    let tail = if statement.is_report { limits::WITHOUT_FLUSH } else { "" };
    let sql = format!("{}{tail}", statement.sql);
    client.execute_typed(&sql, &parameters(statement)).await.map_err(of_statement)
}

pub(crate) async fn query(client: &Client, statement: &Statement) -> Result<Rows, Fault> {
    let rows = client.query_typed(&on_primary(statement), &parameters(statement)).await;
    let to_text = |row: &Row| (0..row.len()).map(|index| cell(row, index)).collect();
    let rows = rows.map_err(of_statement)?.iter().map(to_text).collect::<Result<_, Error>>();
    rows.map_err(|error| Fault::unexpected("a query", error))
}

fn parameters(statement: &Statement) -> Vec<(&(dyn ToSql + Sync), Type)> {
    statement.parameters.iter().map(|value| (value as _, Type::TEXT)).collect()
}

fn cell(row: &Row, index: usize) -> Result<Option<String>, Error> {
    let number: Option<i64> = match *row.columns()[index].type_() {
        Type::BOOL => row.try_get::<_, Option<bool>>(index)?.map(Into::into),
        Type::INT2 => row.try_get::<_, Option<i16>>(index)?.map(Into::into),
        Type::INT4 => row.try_get::<_, Option<i32>>(index)?.map(Into::into),
        Type::OID => row.try_get::<_, Option<u32>>(index)?.map(Into::into),
        Type::INT8 => row.try_get(index)?,
        Type::VOID => None,
        _ => return row.try_get(index),
    };
    Ok(number.map(|number| number.to_string()))
}
