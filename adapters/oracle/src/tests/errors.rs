use std::time::Duration;

use dblock_core::adapter::{FaultKind, Kind, Statement, Table};
use dblock_core::{Config, Locker};

use super::fake::{Fake, IDLE, Reply};
use super::{NOW, exclusive};

#[tokio::test]
async fn statement_errors_are_told_apart() {
    use FaultKind::*;
    let fake = Fake::default();
    let mut session = fake.session().await;
    for (message, kind) in [
        ("ORA-00942: table or view does not exist", MissingTable),
        ("ORA-00942: Tabelle oder View nicht vorhanden", MissingTable),
        ("ORA-00904: \"HEARTBEAT\": invalid identifier", MissingColumn),
        (
            "ORA-00001: unique constraint (APP.SYS_C1) violated\nORA-03301: (ORA-00001 details)",
            Exists,
        ),
        ("ORA-00955: name is already used by an existing object", Exists),
        ("ORA-01430: column being added already exists in table", Exists),
        (
            "ORA-06550: line 5, column 17:\nPL/SQL: ORA-00942: table or view does not exist",
            MissingTable,
        ),
        ("ORA-06550: line 5, column 9:\nPL/SQL: ORA-00904: \"HEARTBEAT\": invalid", MissingColumn),
        ("ORA-06550: line 5, column 9:\nPL/SQL: ORA-01031: insufficient privileges", Denied),
        (
            "ORA-00051: timeout occurred while waiting for a resource\nORA-06512: at line 14",
            Contended,
        ),
        ("ORA-30006: resource busy; acquire with WAIT timeout expired", Contended),
        ("ORA-00054: resource busy", Contended),
        ("ORA-00060: deadlock detected while waiting for resource", Contended),
        (
            "DPI-1067: call timeout of 2000 ms exceeded with ORA-03156\nORA-03156: timed out",
            Contended,
        ),
        ("ORA-01031: insufficient privileges", Denied),
        ("ORA-41900: missing UPDATE privilege on \"A\".\"T\"", Denied),
        ("ORA-01918: user 'NOPE' does not exist", Settings),
        ("ORA-00604: error occurred at recursive SQL level 1\nORA-16000: read-only access", Unsafe),
        ("ORA-25408: can not safely replay call", Disconnected),
        ("ORA-03113: end-of-file on communication channel", Disconnected),
        ("ORA-12899: value too large for column \"ORA-00001: x\"", Other),
        ("NULL value found", Other),
    ] {
        fake.next("UPDATE", Reply::Error(message));
        let fault =
            session.execute(&Statement::new(Kind::Other, "UPDATE t", &[])).await.unwrap_err();
        assert_eq!(fault.kind(), kind, "{message}");
        assert!(!fault.to_string().contains('\n'), "{fault}");
    }
}

#[tokio::test]
async fn a_dead_session_is_disconnected_on_every_call_whatever_killed_it() {
    let fake = Fake::default();
    let (mut session, lock) = (fake.session().await, exclusive("a"));
    let statement = Statement::inquiry("SELECT 1", &[]);
    let peer = dblock_core::adapter::Peer::new(Some("7.1".into()), Some("9".into()), false);
    for message in [
        "DPI-1080: connection was closed by ORA-00028\nORA-00028: your session has been killed",
        "DPI-1080: connection was closed by ORA-03156\nORA-03156: OCI call timed out",
        "DPI-1080: connection was closed by ORA-00942\nORA-00942: table or view does not exist",
        "DPI-1010: not connected",
    ] {
        for _ in 0..9 {
            fake.next("", Reply::Error(message));
        }
        for outcome in [
            session.lock(std::slice::from_ref(&lock), NOW).await.map(drop),
            session.unlock(std::slice::from_ref(&lock)).await,
            session.ping(None).await,
            session.holders(&lock.key).await.map(drop),
            session.tagged_sessions(&["dblock-1".into()]).await.map(drop),
            session.end_session(&peer).await,
            session.execute(&statement).await.map(drop),
            session.query(&statement).await.map(drop),
            session.advice().await.map(drop),
        ] {
            assert_eq!(outcome.unwrap_err().kind(), FaultKind::Disconnected, "{message}");
        }
    }
}

#[tokio::test]
async fn a_missing_right_comes_with_its_statement() {
    let fake = Fake::default();
    let mut session = fake.session().await;
    fake.next(
        "dbms_lock",
        Reply::Error(
            "ORA-06550: line 1, column 36:\nPLS-00201: identifier 'SYS.DBMS_LOCK' must be declared",
        ),
    )
    .next("CREATE", Reply::Error("ORA-01031: insufficient privileges"))
    .next("INSERT", Reply::Error("ORA-01950: no privileges on tablespace 'USERS'"));
    for (outcome, help) in [
        (
            session.lock(&[exclusive("a")], NOW).await.map(drop),
            "GRANT EXECUTE ON SYS.DBMS_LOCK TO APP",
        ),
        (
            session
                .execute(&Statement::new(Kind::Create(Table::new("A", "T")), "CREATE TABLE t", &[]))
                .await
                .map(drop),
            "GRANT CREATE TABLE TO APP",
        ),
        (
            session
                .execute(&Statement::new(Kind::Insert(Table::new("A", "T")), "INSERT INTO t", &[]))
                .await
                .map(drop),
            "ALTER USER APP QUOTA",
        ),
    ] {
        let fault = outcome.unwrap_err();
        assert!(fault.kind() == FaultKind::Denied && fault.to_string().contains(help), "{fault}");
    }
}

#[tokio::test]
async fn the_server_gives_up_on_a_write_before_the_client_does() {
    let fake = Fake::default();
    let mut session = fake.next("UPDATE", Reply::Raw(Some("0"))).session().await;
    let kind = Kind::Change { table: Table::new("A", "T WHERE x"), filter: "b = :2".to_owned() };
    // The wording is not that of any of the core's statements.
    let update = Statement::new(
        kind,
        r#"UPDATE /* x */ "A"."T WHERE x" SET a = :1 where b = :2"#,
        &["é", "x"],
    );
    assert_eq!(session.execute(&update).await.unwrap(), 0);
    let call = &fake.calls("UPDATE")[0];
    assert!(
        call.sql.contains(r#"FROM "A"."T WHERE x" WHERE b = :2 FOR UPDATE WAIT 2"#),
        "{call:?}"
    );
    assert_eq!((call.limit, &call.parameters), (Some(Duration::from_secs(11)), &update.parameters));
    session.ping(None).await.unwrap();
    assert_eq!(fake.calls("alive")[0].limit, Some(IDLE));
    fake.next("UPDATE", Reply::Raw(None));
    assert_eq!(session.execute(&update).await.unwrap_err().kind(), FaultKind::Other);
}

#[tokio::test]
async fn any_other_statement_goes_as_it_is() {
    let fake = Fake::default();
    let mut session = fake.next("ALTER TABLE", Reply::Count(0)).session().await;
    let alter = Statement::new(
        Kind::Alter(Table::new("A", "T")),
        r#"ALTER TABLE "A"."T" ADD heartbeat VARCHAR2(255)"#,
        &[],
    );
    assert_eq!(session.execute(&alter).await.unwrap(), 0);
    assert_eq!(fake.calls("ALTER TABLE")[0].sql, alter.sql);
}

#[tokio::test]
async fn the_grant_for_the_changelog_table_comes_with_the_way_around_it() {
    let fake = Fake::default();
    let missing = || Reply::Error("ORA-00942: table or view does not exist");
    fake.next("SELECT CASE", missing());
    fake.next("CREATE TABLE", Reply::Error("ORA-01031: insufficient privileges"));
    let mut config = Config::default();
    config.table = Some("DATABASECHANGELOGLOCK".to_owned());
    let locker = Locker::with_adapter(&config, || Ok(Box::new(fake.adapter()))).unwrap();
    let error = locker.changelog().try_acquire().await.unwrap_err().to_string();
    assert!(error.contains("GRANT CREATE TABLE") && error.contains("ignore-table-lock"), "{error}");
}
