//! Bounds a write in the server. The client's call timeout only sends a break, which a session that
//! waits for a row may not see: it would keep its locks meanwhile, and commit long after.

use dblock_core::adapter::{Kind, Statement};

use crate::dialect::DIALECT;

/// A waiter stays for three seconds past its limit, to take back what it has written. A write that
/// committed later than that could leave a row for good.
const MOST_SECONDS: u64 = 2;

/// A block that runs one of the core's `INSERT`s, `UPDATE`s or `DELETE`s within `seconds` or not at
/// all, and gives the count of rows in one more parameter. `None` for any other statement.
///
/// Only `LOCK TABLE` and `FOR UPDATE` take a limit, so they do the waiting. An `INSERT` can still wait
/// for a key that another has not committed, and is then rolled back if it is late. The write comes
/// first in the text, since a block's parameters are numbered as they first appear. The commit waits for
/// the disk, whatever the instance's `COMMIT_WAIT`, since the row may be a fencing token.
pub(crate) fn bounded(statement: &Statement, seconds: u64) -> Option<String> {
    let (sql, seconds) = (&statement.sql, seconds.min(MOST_SECONDS));
    let (table, filter) = match &statement.kind {
        Kind::Insert(table) => (DIALECT.qualify(table), None),
        Kind::Change { table, filter } => (DIALECT.qualify(table), Some(filter)),
        _ => return None,
    };
    let lock_rows = filter.map_or(String::new(), |filter| {
        format!(
            "\n  FOR wanted IN (SELECT 1 FROM {table} WHERE {filter} FOR UPDATE WAIT {seconds}) \
             LOOP NULL; END LOOP;"
        )
    });
    // The right to write any table is not one to lock it, and the block must compile without that.
    let in_quotes = table.replace('\'', "''");
    let answer = statement.parameters.len() + 1;
    Some(format!(
        "DECLARE
  deadline TIMESTAMP WITH TIME ZONE := SYSTIMESTAMP + NUMTODSINTERVAL({seconds}, 'SECOND');
  written INTEGER;
  PROCEDURE write_rows IS BEGIN
    {sql};
    written := SQL%ROWCOUNT;
  END;
BEGIN
  BEGIN EXECUTE IMMEDIATE 'LOCK TABLE {in_quotes} IN ROW EXCLUSIVE MODE WAIT {seconds}';
  EXCEPTION WHEN OTHERS THEN IF SQLCODE NOT IN (-1031, -41900) THEN RAISE; END IF; END;{lock_rows}
  write_rows;
  IF SYSTIMESTAMP > deadline THEN RAISE TIMEOUT_ON_RESOURCE; END IF;
  COMMIT WRITE WAIT;
  :{answer} := TO_CHAR(written);
EXCEPTION WHEN OTHERS THEN ROLLBACK; RAISE;
END;"
    ))
}
