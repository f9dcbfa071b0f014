//! `dblock_runs`, the journal: its table, and the reading of it.

use std::time::Duration;

use super::holders::time_at;
use super::sql::{Parameters, columns, create_schema, create_table, exists, own_table};
use crate::adapter::{Fault, FaultKind, Table, digest};
use crate::model::name::{Name, unescaped};
use crate::model::run::{Outcome, Run};
use crate::session::bounded::BoundedSession;

pub(crate) const TABLE: &str = "dblock_runs";
pub(crate) const COLUMNS: &str = "lock_id, run_number, run_id, lock_name, outcome, run_by, program, \
    once_id, once_hash, session_id, started_ms, ended_ms, exit_code, path_id";

/// A row of the journal.
pub(crate) struct Entry {
    pub lock_id: String,
    /// Counts each lock's runs from 1.
    pub number: i64,
    pub session: Option<String>,
    /// Since its start, on the server's clock. Negative if that has been set back.
    pub age_millis: i64,
    pub run: Run,
}

/// Where the journal is, if it has been created.
///
/// Work that creates a schema can move the default one along the search path. So a journal in
/// another schema of the path is used, if runs with the same path have written it. Any other is a
/// different application's, whose ids say nothing of this one's work.
pub(crate) async fn find(session: &mut BoundedSession) -> Result<Option<Table>, Fault> {
    let own = own_table(session, TABLE);
    if exists(session, &own).await? {
        return Ok(Some(own));
    }
    let Some(path) = path_id(session) else { return Ok(None) };
    for schema in session.search_path.other_table_schemas() {
        let table = Table::new(&schema, &own.name);
        if !exists(session, &table).await? {
            continue;
        }
        let mut parameters = Parameters::new(session);
        let first = session.dialect.first_rows(1);
        let filter = format!("path_id = {} ORDER BY started_ms {first}", parameters.bind(&path));
        match select(session, &table, parameters, &filter).await {
            Ok(entries) if !entries.is_empty() => return Ok(Some(table)),
            Err(fault) if fault.kind != FaultKind::Denied => return Err(fault),
            _ => {}
        }
    }
    Ok(None)
}

pub(crate) async fn find_or_create(session: &mut BoundedSession) -> Result<Table, Fault> {
    if let Some(table) = find(session).await? {
        return Ok(table);
    }
    let (table, dialect) = (own_table(session, TABLE), session.dialect);
    let (hash, word, number) =
        (dialect.ascii_type(64), dialect.ascii_type(16), dialect.bigint_type());
    let text = dialect.unicode_type(200);
    // Each UNIQUE has the primary key in it, and is there for its index. Unlike CREATE INDEX, it
    // comes with the table or not at all.
    let columns = format!(
        "lock_id {hash} NOT NULL, run_number {number} NOT NULL, run_id {word} NOT NULL, \
         lock_name {text} NOT NULL, outcome {word} NOT NULL, run_by {text}, program {text}, \
         once_id {text}, once_hash {hash}, session_id {hash}, started_ms {number} NOT NULL, \
         ended_ms {number}, exit_code {number}, path_id {hash}, PRIMARY KEY (lock_id, run_number), \
         UNIQUE (lock_id, once_hash, outcome, run_number), UNIQUE (lock_id, outcome, run_number), \
         UNIQUE (started_ms, run_number, lock_id)"
    );
    create_schema(session, &table, true).await?;
    create_table(session, &table, &columns, "records each run, and must not be dropped").await?;
    Ok(table)
}

/// Locks of one name can share the table and yet be different locks: the changelog locks of two
/// schemas or lock tables, and on MySQL the named locks of two databases.
pub(crate) fn lock_id(session: &BoundedSession, name: &Name) -> String {
    let scope = &session.scope;
    let unless_here = |home: &str| if home == scope.table.schema { "" } else { home }.to_owned();
    let (home, table) = if name.is_changelog() {
        (unless_here(&scope.schema), session.dialect.cut_short(&scope.table.name).to_uppercase())
    } else if session.dialect.schemas_are_databases() {
        (unless_here(&scope.database), String::new())
    } else {
        Default::default()
    };
    hash(&format!("{}\0{home}\0{table}", name.as_str()))
}

/// `None` where the tables cannot move.
pub(super) fn path_id(session: &BoundedSession) -> Option<String> {
    let can_move = !session.search_path.other_table_schemas().is_empty();
    can_move.then(|| hash(&session.server().search_path.join("\0")))
}

pub(super) fn hash(text: &str) -> String {
    hex::encode(digest(text))
}

/// The newest entries of these locks, or of all.
pub(crate) async fn newest(
    session: &mut BoundedSession,
    table: &Table,
    names: Option<&[Name]>,
    limit: usize,
) -> Result<Vec<Entry>, Fault> {
    let mut parameters = Parameters::new(session);
    let ids = names.into_iter().flatten().map(|name| parameters.bind(&lock_id(session, name)));
    let by_time = "ORDER BY started_ms DESC, run_number DESC";
    let filter = match ids.collect::<Vec<_>>().as_slice() {
        [] => format!("1 = 1 {by_time}"),
        [id] => format!("lock_id = {id} ORDER BY run_number DESC"),
        ids => format!("lock_id IN ({}) {by_time}", ids.join(", ")),
    };
    let first = session.dialect.first_rows(limit.min(i32::MAX as usize));
    select(session, table, parameters, &format!("{filter} {first}")).await
}

pub(super) async fn select(
    session: &mut BoundedSession,
    table: &Table,
    parameters: Parameters,
    filter: &str,
) -> Result<Vec<Entry>, Fault> {
    let (table, now) = (session.dialect.qualify(table), session.dialect.now_millis());
    let sql = format!("SELECT {COLUMNS}, {now} - started_ms FROM {table} WHERE {filter}");
    let rows = session.query(&parameters.finish(sql)).await?;
    rows.into_iter().map(|row| entry(session, row)).collect()
}

fn entry(session: &BoundedSession, row: Vec<Option<String>>) -> Result<Entry, Fault> {
    #[rustfmt::skip]
    let [
        id, number, run_id, lock, outcome, owner, program, once, once_hash, session_id, started,
        ended, exit_code, _, age,
    ] = columns(row)?;
    let integer = |text: Option<String>| {
        let number = text.as_deref().and_then(|text| text.parse::<i64>().ok());
        number.ok_or_else(|| Fault::unexpected(TABLE, text))
    };
    let time = |millis: Option<String>| time_at(Duration::from_millis(millis?.parse().ok()?));
    let id = id.unwrap_or_default();
    let is_the_lock = |text: &str| Name::new(text).is_ok_and(|name| lock_id(session, &name) == id);
    let run = Run {
        lock: unescaped(lock.unwrap_or_default(), is_the_lock),
        outcome: Outcome::from_stored(&outcome.unwrap_or_default()),
        owner,
        program,
        started: time(started),
        ended: time(ended),
        exit_code: exit_code.and_then(|code| code.parse().ok()),
        once: once.map(|once| unescaped(once, |text| Some(hash(text)) == once_hash)),
        tag: format!("dblock-{}", run_id.unwrap_or_default()),
    };
    let (number, age_millis) = (integer(number)?, integer(age)?);
    Ok(Entry { lock_id: id, number, session: session_id, age_millis, run })
}
