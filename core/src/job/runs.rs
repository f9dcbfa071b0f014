//! `dblock_runs`, the journal: its table, and the reading of it.

use std::time::Duration;

use crate::adapter::{Fault, Statement, Table};
use crate::model::name::{Name, hash, unescaped};
use crate::model::run::{Outcome, Run};
use crate::model::session_id::SessionId;
use crate::rows::creation::create_own;
use crate::rows::holders::time_at;
use crate::rows::sql::{Sql, columns};
use crate::session::bounded::BoundedSession;
use crate::session::home::{RUNS, SPARE_SCHEMA};
use crate::session::scope::STOCK_SCHEMA;

pub(crate) const COLUMNS: &str = "lock_id, run_number, run_id, lock_name, outcome, run_by, program, \
    once_id, once_hash, session_id, started_ms, ended_ms, exit_code, path_id";

/// A row of the journal.
pub(crate) struct Entry {
    pub lock_id: String,
    pub table: Table,
    /// Counts each lock's runs from 1.
    pub number: i64,
    pub run_id: String,
    pub session: Option<SessionId>,
    /// Since its start, on the server's clock. Negative if that has been set back.
    pub age_millis: i64,
    pub run: Run,
}

pub(crate) async fn create(session: &mut BoundedSession, table: &Table) -> Result<(), Fault> {
    let dialect = session.dialect;
    let (hash, word, number) =
        ((dialect.ascii_type)(64), (dialect.ascii_type)(16), dialect.bigint_type);
    let text = (dialect.unicode_type)(200);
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
    create_own(session, table, &columns, "records each run, and must not be dropped").await
}

/// Locks of one name can share a table and yet be different locks: the changelog locks of two
/// schemas or lock tables, and on MySQL the named locks of two databases. Nor do tenants share their
/// ids because they share dblock's schema. `schema` is the default one.
/// A lock that is at home in the table's schema stays the same when that is restored under another name.
pub(crate) fn lock_id(
    session: &BoundedSession,
    table: &Table,
    schema: &str,
    name: &Name,
) -> String {
    let (scope, dialect) = (&session.scope, session.dialect);
    let table = &if session.is_beside(table) { session.own_table(RUNS) } else { table.clone() };
    let is_at_home =
        schema == table.schema || (schema == STOCK_SCHEMA && is_shared(session, table));
    let (mut home, mut lock_table) = (String::new(), String::new());
    if name.is_changelog() {
        lock_table = dialect.cut_short(&scope.table.name).to_uppercase();
        // The key knows whether letter case matters, but two schemas can have one key.
        let home_of = |schema| {
            format!(
                "{} {}",
                session.changelog_key_in(schema),
                dialect.cut_short(schema).to_uppercase()
            )
        };
        let has_schemas =
            dialect.qualify(&Table::new(schema, &table.name)) != dialect.qualify(table);
        if has_schemas && home_of(schema) != home_of(&table.schema) {
            home = home_of(schema);
        }
    } else if dialect.schemas_are_databases && scope.database != table.schema {
        home = scope.database.clone();
    } else if dialect.schemas.is_some() && !session.home.is_fixed && !is_at_home {
        home = dialect.cut_short(schema).to_owned();
    }
    hash(&format!("{}\0{home}\0{lock_table}", name.as_str()))
}

/// Whether the table stands apart from the default schema, and says nothing of whose its runs are.
pub(crate) fn is_shared(session: &BoundedSession, table: &Table) -> bool {
    let is_spare = session.dialect.schemas.is_some() && table.schema == SPARE_SCHEMA;
    (is_spare && !session.home.is_fixed) || session.is_beside(table)
}

/// The schema whose ids a run has. A path that starts with a missing one is a tenant's, whose work
/// is about to create it. The account's own name says no such thing: it starts every stock path.
pub(crate) fn schema_of_ids(session: &BoundedSession) -> &str {
    let is_named = |schema: &&String| {
        session.dialect.quote(schema) != session.server().grantee && !schema.starts_with("pg_temp")
    };
    session.search_path.earlier.iter().find(is_named).unwrap_or(&session.scope.schema)
}

/// What marks the runs that count as one application's, whatever their default schema. A run is
/// written with the first. There is none where the default schema cannot move.
pub(super) fn path_ids(session: &BoundedSession) -> Vec<String> {
    let path = &session.search_path;
    // The account's stock path stands for every other that the server may give it.
    let of_role = path.role.as_ref().map(|role| hash(&format!("{role}\0{STOCK_SCHEMA}")));
    let can_move = !path.other_schemas().is_empty();
    let of_path = can_move.then(|| hash(&session.server().search_path.join("\0")));
    let mut ids = Vec::from_iter(of_role.into_iter().chain(of_path));
    ids.dedup();
    ids
}

/// The default schemas that the application may have, or have had.
pub(crate) async fn other_defaults(session: &mut BoundedSession) -> Result<Vec<String>, Fault> {
    let mut schemas = session.search_path.other_defaults(&session.scope.schema);
    schemas.push(session.scope.schema.clone());
    if let Some(server) =
        session.dialect.schemas.as_ref().filter(|_| session.search_path.role.is_some())
    {
        schemas.extend(
            session
                .query(&Statement::inquiry(server.list, &[]))
                .await?
                .into_iter()
                .flatten()
                .flatten(),
        );
    }
    Ok(schemas)
}

/// The newest entries of one journal, of every lock or of those with these ids.
pub(crate) async fn newest(
    session: &mut BoundedSession,
    table: &Table,
    lock_ids: Option<&[String]>,
    limit: usize,
) -> Result<Vec<Entry>, Fault> {
    let mut sql = Sql::on(session, table);
    let filter = match lock_ids {
        Some([]) => return Ok(Vec::new()),
        Some(ids) => format!("lock_id IN ({})", sql.bind_all(ids)),
        None => "1 = 1".to_owned(),
    };
    let first = (session.dialect.first_rows)(limit);
    let filter = format!("{filter} ORDER BY started_ms DESC, run_number DESC {first}");
    select(session, table, sql, &filter).await
}

/// The id and the name of each lock in a journal.
pub(crate) async fn locks_in(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<Vec<(String, String)>, Fault> {
    let select = Sql::on(session, table).select("lock_id, MAX(lock_name)", "GROUP BY lock_id");
    let rows = session.query(&select).await?;
    let lock =
        |row| columns(row).map(|[id, name]| (id.unwrap_or_default(), name.unwrap_or_default()));
    rows.into_iter().map(lock).collect()
}

pub(super) async fn select(
    session: &mut BoundedSession,
    table: &Table,
    sql: Sql,
    filter: &str,
) -> Result<Vec<Entry>, Fault> {
    let columns = format!("{COLUMNS}, {} - started_ms", session.dialect.now_millis);
    let rows = session.query(&sql.select(&columns, &format!("WHERE {filter}"))).await?;
    rows.into_iter().map(|row| entry(session, table, row)).collect()
}

fn entry(
    session: &BoundedSession,
    table: &Table,
    row: Vec<Option<String>>,
) -> Result<Entry, Fault> {
    #[rustfmt::skip]
    let [
        id, number, run_id, lock, outcome, owner, program, once, once_hash, session_id, started,
        ended, exit_code, _, age,
    ] = columns(row)?;
    let integer = |text: Option<String>| {
        let number = text.as_deref().and_then(|text| text.parse::<i64>().ok());
        number.ok_or_else(|| Fault::unexpected(RUNS, text))
    };
    let time = |millis: Option<String>| time_at(Duration::from_millis(millis?.parse().ok()?));
    let (id, run_id) = (id.unwrap_or_default(), run_id.unwrap_or_default());
    let is_the_lock = |text: &str| {
        Name::new(text)
            .is_ok_and(|name| lock_id(session, table, &session.scope.schema, &name) == id)
    };
    let run = Run {
        lock: unescaped(lock.unwrap_or_default(), is_the_lock),
        schema: None,
        // A word from a later version is no success.
        outcome: outcome.and_then(|word| word.parse().ok()).unwrap_or(Outcome::Failed),
        owner,
        program,
        started: time(started),
        ended: time(ended),
        exit_code: exit_code.and_then(|code| code.parse().ok()),
        once: once.map(|once| unescaped(once, |text| Some(hash(text)) == once_hash)),
        tag: format!("dblock-{run_id}"),
    };
    let (number, age_millis) = (integer(number)?, integer(age)?);
    Ok(Entry {
        lock_id: id,
        table: table.clone(),
        number,
        run_id,
        session: session_id.as_deref().and_then(SessionId::parse),
        age_millis,
        run,
    })
}
