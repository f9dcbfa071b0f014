//! Tables and rows, pinned on the real server: other programs, and other versions, rely on them.

use anyhow::{Context as _, Result, ensure};

use crate::harness::{Context, UNKNOWN_FAMILY, Way, unsupported};
use crate::servers::Family;

cases![
    the_changelog_table_is_that_of_liquibase,
    a_table_with_liquibases_other_types_works,
    a_table_that_liquibase_left_without_row_1_is_mended,
    stock_liquibase_is_kept_out_and_can_see_why,
    a_named_row_has_the_documented_text,
    the_row_of_a_wrapped_liquibase_is_a_report,
];

async fn the_changelog_table_is_that_of_liquibase(cx: &Context) -> Result<()> {
    let (query, expected) = match cx.family() {
        Family::Postgres => (
            "SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), \
               CASE WHEN attnotnull THEN 'NOT NULL' END, conname) \
             FROM pg_attribute LEFT JOIN pg_constraint \
               ON conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey) \
             WHERE attrelid = 'databasechangeloglock'::regclass AND attnum > 0 ORDER BY attnum",
            [
                "id integer NOT NULL databasechangeloglock_pkey",
                "locked boolean NOT NULL",
                "lockgranted timestamp without time zone",
                "lockedby character varying(255)",
            ],
        ),
        Family::MySql | Family::MariaDb => (
            "SELECT CONCAT_WS(' ', column_name, data_type, character_maximum_length, \
               IF(is_nullable = 'NO', 'NOT NULL', NULL), NULLIF(column_key, '')) \
             FROM information_schema.columns WHERE table_schema = DATABASE() \
               AND table_name = 'DATABASECHANGELOGLOCK' ORDER BY ordinal_position",
            [
                "ID int NOT NULL PRI",
                "LOCKED tinyint NOT NULL",
                "LOCKGRANTED datetime",
                "LOCKEDBY varchar 255",
            ],
        ),
        Family::Sqlite => (
            "SELECT name || ' ' || type || iif(\"notnull\", ' NOT NULL', '') || iif(pk, ' KEY', '') \
             FROM pragma_table_info('DATABASECHANGELOGLOCK')",
            [
                "ID INTEGER NOT NULL KEY",
                "LOCKED BOOLEAN NOT NULL",
                "LOCKGRANTED TEXT",
                "LOCKEDBY VARCHAR(255)",
            ],
        ),
        Family::SqlServer => (
            "SELECT CAST(CONCAT(c.COLUMN_NAME, ' ', c.DATA_TYPE, \
               ' ' + CAST(COALESCE(c.CHARACTER_MAXIMUM_LENGTH, c.DATETIME_PRECISION) AS nvarchar(9)), \
               CASE c.IS_NULLABLE WHEN 'NO' THEN ' NOT NULL' END, ' ' + k.CONSTRAINT_NAME) AS nvarchar(200)) \
             FROM INFORMATION_SCHEMA.COLUMNS c LEFT JOIN INFORMATION_SCHEMA.KEY_COLUMN_USAGE k \
               ON k.TABLE_NAME = c.TABLE_NAME AND k.COLUMN_NAME = c.COLUMN_NAME \
             WHERE c.TABLE_NAME = 'DATABASECHANGELOGLOCK' ORDER BY c.ORDINAL_POSITION",
            [
                "ID int NOT NULL PK_DATABASECHANGELOGLOCK",
                "LOCKED bit NOT NULL",
                "LOCKGRANTED datetime2 3",
                "LOCKEDBY nvarchar 255",
            ],
        ),
        Family::Oracle => (
            "SELECT c.column_name || ' ' || c.data_type \
               || RTRIM(' ' || NULLIF(c.char_length, 0) || c.data_precision) \
               || DECODE(c.nullable, 'N', ' NOT NULL') || (SELECT ' ' || k.constraint_name \
               FROM user_cons_columns k WHERE k.table_name = c.table_name \
               AND k.column_name = c.column_name AND k.position = 1) \
             FROM user_tab_columns c WHERE c.table_name = 'DATABASECHANGELOGLOCK' ORDER BY c.column_id",
            [
                "ID NUMBER NOT NULL PK_DATABASECHANGELOGLOCK",
                "LOCKED NUMBER 1 NOT NULL",
                "LOCKGRANTED TIMESTAMP(6)",
                "LOCKEDBY VARCHAR2 255",
            ],
        ),
        Family::Other => return unsupported(UNKNOWN_FAMILY),
    };
    cx.create_liquibases_table().await?;
    ensure!(cx.sql().await?.values(query).await? == expected);
    Ok(())
}

/// The types depend on Liquibase's version, and on the server's.
async fn a_table_with_liquibases_other_types_works(cx: &Context) -> Result<()> {
    let (locked, granted, text) = match cx.family() {
        Family::MySql | Family::MariaDb => ("BIT(1)", "datetime", "VARCHAR(255)"),
        // The driver cannot decode this code page.
        Family::SqlServer => {
            ("bit", "datetime", "varchar(255) COLLATE SQL_Latin1_General_CP850_CI_AS")
        }
        // From Oracle 23 on.
        Family::Oracle => ("BOOLEAN", "TIMESTAMP", "VARCHAR2(255)"),
        Family::Postgres | Family::Sqlite => {
            return unsupported("Liquibase has one form of it here");
        }
        Family::Other => return unsupported(UNKNOWN_FAMILY),
    };
    let mut sql = cx.sql().await?;
    let columns = format!(
        "ID INT PRIMARY KEY, LOCKED {locked} NOT NULL, LOCKGRANTED {granted}, LOCKEDBY {text}"
    );
    sql.execute(&format!("CREATE TABLE {{changelog}} ({columns})"), &[]).await?;
    for way in [Way::Session, Way::Table, Way::Heartbeat] {
        let guard = cx.changelog().by(way).set("owner", "Jörg").acquire().await?;
        ensure!(cx.changelog().sole_holder().await?.owner.as_deref() == Some("Jörg"));
        ensure!(!sql.liquibase_locks("stock").await?);
        guard.release().await?;
    }
    ensure!(sql.liquibase_locks("stock").await?);
    cx.changelog().finds_it_busy().await.map(drop)
}

async fn a_table_that_liquibase_left_without_row_1_is_mended(cx: &Context) -> Result<()> {
    let mut sql = cx.sql().await?;
    let (table, dialect) = (&sql.scope.table, sql.dialect);
    sql.execute(
        &format!(
            "CREATE TABLE {} ({})",
            dialect.qualify(table),
            (dialect.changelog_columns)(table)
        ),
        &[],
    )
    .await?;
    cx.changelog().finds_it_free().await?;
    let rows = "SELECT ID, LOCKED, LOCKEDBY FROM {changelog} WHERE LOCKGRANTED IS NULL";
    ensure!(sql.values(rows).await? == ["1", "0", "NULL"]);
    Ok(())
}

async fn stock_liquibase_is_kept_out_and_can_see_why(cx: &Context) -> Result<()> {
    cx.create_liquibases_table().await?;
    let mut sql = cx.sql().await?;
    let _named = cx.named("job").acquire().await?;
    for way in [Way::Session, Way::Table, Way::Heartbeat] {
        let guard = cx.changelog().by(way).set("owner", "o".repeat(100)).acquire().await?;
        ensure!(!sql.liquibase_locks("stock").await?);
        // Its `list-locks` crashes on a locked row without a time.
        let rows =
            sql.values("SELECT LOCKEDBY FROM {changelog} WHERE LOCKGRANTED IS NOT NULL").await?;
        let run = guard.tag().context("no tag")?.replace("dblock-", "");
        let start = format!("{}#dblock:1:{run}:", "o".repeat(100));
        ensure!(rows.len() == 1 && rows[0].starts_with(&start), "{rows:?}");
        ensure!(!without_notes(&rows[0]).contains(' '), "{rows:?}");
        guard.release().await?;
    }
    ensure!(sql.values("SELECT COUNT(*) FROM {changelog}").await? == ["1"]);
    ensure!(sql.liquibase_locks("stock").await?);
    Ok(())
}

async fn a_named_row_has_the_documented_text(cx: &Context) -> Result<()> {
    let (abc, mut sql) = (cx.named("abc").set("owner", "ana"), cx.sql().await?);
    let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    for way in Way::ALL {
        let guard = abc.by(way).set("heartbeat-timeout", "45s").acquire().await?;
        let holder = abc.sole_holder().await?;
        let since =
            holder.since.context("no time")?.duration_since(std::time::UNIX_EPOCH)?.as_secs();
        let run = guard.tag().context("no tag")?.replace("dblock-", "");
        let writer = match way {
            Way::Session => {
                let after_id =
                    if sql.session.server().incarnation.clone().is_some() { '+' } else { ':' };
                format!("session:x:{}{after_id}", guard.session().context("no session")?)
            }
            Way::Table => "table".to_owned(),
            Way::Heartbeat => "table:45000".to_owned(),
            Way::Lease => "lease".to_owned(),
        };
        let text = format!("ana#dblock:1:{run}:{since}:{}:-:{writer}", std::process::id());
        let row = sql.values("SELECT lock_id, slot, lock_name, lockedby FROM {locks}").await?;
        ensure!(row.len() == 4 && row[..3] == [digest, "1", "abc"], "{row:?}");
        let stamp = without_notes(&row[3]);
        ensure!(stamp == text || (way == Way::Session && stamp.starts_with(&text)), "{row:?}");
        guard.release().await?;
    }
    Ok(())
}

async fn the_row_of_a_wrapped_liquibase_is_a_report(cx: &Context) -> Result<()> {
    let (changelog, mut sql) = (cx.changelog(), cx.sql().await?);
    let guard = changelog.lock()?.for_liquibase().acquire().await?;
    let locked_by = format!("web-1#{} (10.0.0.7)", guard.host_description().context("no stamp")?);
    ensure!(sql.liquibase_locks(&locked_by).await?, "the row should be left to Liquibase");
    ensure!(changelog.sole_holder().await?.tag == guard.tag());
    guard.abort().await?;
    ensure!(sql.rows().await? == [""; 0], "a failed run's row should go");
    // As if the wrapper had been killed too.
    ensure!(sql.liquibase_locks(&locked_by).await?);
    changelog.finds_it_free().await
}

fn without_notes(text: &str) -> &str {
    text.split_once(" w=").map_or(text, |(stamp, _)| stamp)
}
