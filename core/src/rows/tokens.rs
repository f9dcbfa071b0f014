//! `dblock_tokens`: the last fencing token of each name. Its rows are never deleted.

use super::creation::create_own;
use super::sql::{Sql, changed_one, create, in_other_schema};
use crate::adapter::{Fault, FaultKind, Table};
use crate::model::name::Name;
use crate::session::bounded::BoundedSession;
use crate::session::home::TOKENS;

/// Commits and returns the next token. The caller must confirm its lock afterwards: only then is
/// it known that no later holder has drawn a lower one.
pub(crate) async fn draw(session: &mut BoundedSession, name: &Name) -> Result<u64, Fault> {
    let table = session.own_table(TOKENS);
    let last = match last_drawn(session, &table, name).await {
        Err(fault) if fault.kind == FaultKind::MissingTable => {
            let (id, token) = ((session.dialect.ascii_type)(64), session.dialect.bigint_type);
            let columns =
                format!("lock_id {id} NOT NULL, token {token} NOT NULL, PRIMARY KEY (lock_id)");
            let purpose = "keeps each lock's last fencing token, and must not be dropped";
            create_own(session, &table, &columns, purpose).await?;
            None
        }
        last => last?,
    };
    let highest = last.max(highest_in_other_schemas(session, &table, name).await?).unwrap_or(0);
    // Past the column's range, some servers would store the same token again.
    let next = highest.checked_add(1).and_then(|next| u64::try_from(next).ok());
    let next = next.ok_or_else(|| Fault::unexpected(TOKENS, highest))?;

    let mut sql = Sql::on(session, &table);
    let id = sql.bind(&name.row_id());
    let is_ours = if let Some(last) = last {
        let filter = format!("lock_id = {id} AND token = {last}");
        changed_one(session, sql.update(&format!("token = {next}"), &filter)).await?
    } else {
        create(session, sql.insert("lock_id, token", &format!("VALUES ({id}, {next})"))).await?
    };
    if !is_ours {
        return Err(Fault::new(FaultKind::Contended, "another session drew the same token"));
    }
    Ok(next)
}

async fn last_drawn(
    session: &mut BoundedSession,
    table: &Table,
    name: &Name,
) -> Result<Option<i64>, Fault> {
    let mut sql = Sql::on(session, table);
    let filter = format!("WHERE lock_id = {}", sql.bind(&name.row_id()));
    let select = sql.select("token", &filter);
    let last = session.query(&select).await?.into_iter().flatten().flatten().next();
    last.map(|last| last.parse().map_err(|_| Fault::unexpected(TOKENS, last))).transpose()
}

/// Tokens must go on rising when the default schema moves.
async fn highest_in_other_schemas(
    session: &mut BoundedSession,
    own: &Table,
    name: &Name,
) -> Result<Option<i64>, Fault> {
    let mut highest = None;
    for table in session.tables_like(own) {
        match last_drawn(session, &table, name).await {
            // Then it was never this account's counter.
            Err(fault) if fault.kind == FaultKind::Denied => {}
            Err(fault) => return Err(in_other_schema(session, &table, fault)),
            Ok(last) => highest = highest.max(last),
        }
    }
    Ok(highest)
}
