//! `dblock_tokens`: the last fencing token of each name. Its rows are never deleted.

use super::store::{Sql, changed_one, create, create_table, own_table};
use crate::adapter::{Fault, FaultKind};
use crate::model::name::Name;
use crate::session::bounded::BoundedSession;

pub(super) const TABLE: &str = "dblock_tokens";

/// Commits and returns the next token. The caller must confirm its lock afterwards: only then is
/// it known that no later holder has drawn a lower one.
pub(crate) async fn draw(session: &mut BoundedSession, name: &Name) -> Result<u64, Fault> {
    if let Some(reason) = &session.server().volatile_because {
        return Err(Fault::new(
            FaultKind::Unsafe,
            format!("a fencing token would not survive a crash: {reason}"),
        ));
    }
    let table = own_table(session, TABLE);
    let mut sql = Sql::new(session);
    let (qualified, id) = (session.dialect.qualify(&table), sql.bind(&name.row_id()));
    let mut statement = sql.finish(format!("SELECT token FROM {qualified} WHERE lock_id = {id}"));
    let last = match session.query(&statement).await {
        Err(fault) if fault.kind == FaultKind::MissingTable => {
            let (id_type, token_type) =
                (session.dialect.ascii_type(64), session.dialect.bigint_type());
            let columns = format!(
                "lock_id {id_type} NOT NULL, token {token_type} NOT NULL, PRIMARY KEY (lock_id)"
            );
            create_table(session, &table, &columns).await?;
            None
        }
        rows => rows?.into_iter().flatten().flatten().next(),
    };
    let (token, is_ours) = match last {
        Some(last) => {
            // Past the column's range, some servers would store the same token again.
            let next = last.parse::<i64>().ok().and_then(|last| last.checked_add(1));
            let next = next.and_then(|next| u64::try_from(next).ok());
            let next = next.ok_or_else(|| Fault::unexpected(TABLE, &last))?;
            statement.sql = format!(
                "UPDATE {qualified} SET token = {next} WHERE lock_id = {id} AND token = {}",
                next - 1
            );
            (next, changed_one(session, statement).await?)
        }
        None => {
            statement.sql = format!("INSERT INTO {qualified} (lock_id, token) VALUES ({id}, 1)");
            (1, create(session, statement).await?)
        }
    };
    if is_ours {
        Ok(token)
    } else {
        Err(Fault::new(FaultKind::Contended, "another session drew the same token"))
    }
}
