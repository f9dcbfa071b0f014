use std::time::Duration;

use dblock_core::adapter::FaultKind::{
    Contended, Disconnected, NotReady, Other, Unsafe, Unsupported,
};
use dblock_core::adapter::{Key, Kind, Session, Statement, Table};

use super::script::{BABELFISH, SQL_SERVER, error, rows, session};
use super::{assert_fault, exclusive};

const NOW: Duration = Duration::ZERO;

#[tokio::test]
async fn only_a_grant_is_held_and_only_a_timeout_is_busy() {
    for server in [SQL_SERVER, BABELFISH] {
        for (answer, expected) in [
            (rows("0,1"), Ok(1)),
            (rows("1,1"), Ok(1)),
            (rows("-1,1"), Ok(0)),
            (rows("-2,1"), Err(Contended)),
            (rows("-3,1"), Err(Contended)),
            (rows("-999,1"), Err(Other)),
            (rows("2,1"), Err(Other)),
            (rows("NULL,1"), Err(Other)),
            (rows(""), Err(Other)),
            (rows("0,1\n0,1"), Err(Other)),
            (error(1222), Err(Contended)),
            (error(596), Err(NotReady)),
        ] {
            let (mut session, _) = session(server, [answer.clone()]).await;
            let outcome = session.lock(&[exclusive("k")], NOW).await;
            assert_eq!(outcome.map_err(|fault| fault.kind()), expected, "{answer:?}");
        }
    }
}

#[tokio::test]
async fn a_wait_is_rounded_up_and_never_endless() {
    for (server, wait, millis) in [
        (SQL_SERVER, Duration::from_micros(1500), "2"),
        (SQL_SERVER, Duration::MAX, "2147483647"),
        (BABELFISH, NOW, "1"),
    ] {
        let (mut session, script) = session(server, [rows("-1,1")]).await;
        session.lock(&[exclusive("it's")], wait).await.unwrap();
        assert!(script.batches()[2].contains(&format!("@LockTimeout = {millis};")));
        assert_eq!(script.last_parameters(), ["it's"]);
    }
}

#[tokio::test]
async fn of_a_set_only_what_was_granted_is_held() {
    let set = [exclusive("a"), exclusive("b")];
    for (answer, expected) in [
        ("0,2", Ok(2)),
        ("-1,2", Ok(1)),
        ("-1,1", Ok(0)),
        ("-3,2", Err(Contended)),
        ("NULL,2", Err(Other)),
        ("0,3", Err(Other)),
        ("-1,0", Err(Other)),
    ] {
        let (mut session, _) = session(SQL_SERVER, [rows(answer)]).await;
        assert_eq!(session.lock(&set, NOW).await.map_err(|it| it.kind()), expected, "{answer}");
    }
}

#[tokio::test]
async fn a_key_that_the_server_would_cut_is_never_sent() {
    let (mut session, script) = session(SQL_SERVER, [rows("0,1")]).await;
    let before = script.batches();
    for key in ["", "a\0", &"a".repeat(256), &"😀".repeat(128)] {
        let lock = exclusive(key);
        assert_fault(
            session.lock(std::slice::from_ref(&lock), NOW).await,
            Unsupported,
            "not a lock key",
        );
        assert_fault(session.holders(&lock.key).await, Unsupported, "not a lock key");
        assert_fault(session.unlock(&[lock]).await, Unsupported, "not a lock key");
    }
    assert_eq!(script.batches(), before);
    assert_eq!(session.lock(&[exclusive(&"é".repeat(255))], NOW).await.unwrap(), 1);
}

#[tokio::test]
async fn a_release_counts_only_if_every_lock_was_freed() {
    let locks = [exclusive("a"), exclusive("b")];
    let answers = ["2,READ_WRITE", "2,READ_ONLY", "1,READ_WRITE", "NULL,READ_WRITE"].map(rows);
    let (mut session, script) = session(SQL_SERVER, answers.into_iter().chain([error(1223)])).await;
    session.unlock(&locks).await.unwrap();
    assert_eq!(script.last_parameters(), ["a", "b"]);
    assert_fault(session.unlock(&locks).await, Unsafe, "read-only");
    assert_fault(session.unlock(&locks).await, Other, "was not held");
    assert_fault(session.unlock(&locks).await, Other, "was not held");
    assert_fault(session.unlock(&locks).await, Other, "error 1223");
}

#[tokio::test]
async fn a_large_set_is_released_in_several_batches() {
    let locks: Vec<_> = (0..501).map(|n| exclusive(&n.to_string())).collect();
    let (mut session, script) =
        session(SQL_SERVER, ["250,READ_WRITE", "250,READ_WRITE", "1,READ_WRITE"].map(rows)).await;
    session.unlock(&locks).await.unwrap();
    assert_eq!(script.last_parameters(), ["500"]);
}

#[tokio::test]
async fn a_ping_proves_that_the_oldest_lock_is_still_held() {
    for answer in ["NoLock,READ_WRITE", "Shared,READ_WRITE", "NULL,READ_WRITE"] {
        let (mut session, script) =
            session(SQL_SERVER, ["Exclusive,READ_WRITE", answer].map(rows)).await;
        let oldest = exclusive("oldest");
        session.ping(Some(&oldest)).await.unwrap();
        assert_eq!(script.last_parameters(), ["oldest"]);
        assert_fault(session.ping(Some(&oldest)).await, Disconnected, "reset or replaced");
    }
}

#[tokio::test]
async fn a_ping_fails_once_the_database_is_read_only() {
    let (mut session, _) = session(SQL_SERVER, [rows("Exclusive,READ_ONLY")]).await;
    assert_fault(session.ping(Some(&exclusive("k"))).await, Unsafe, "read-only");
}

#[tokio::test]
async fn with_no_lock_a_ping_checks_the_session_id() {
    let (mut session, _) = session(SQL_SERVER, ["57", "58"].map(rows)).await;
    session.ping(None).await.unwrap();
    assert_fault(session.ping(None).await, Disconnected, "reset or replaced");
}

#[tokio::test]
async fn a_holder_counts_on_less_time_than_the_servers_retransmissions_take() {
    let (session, _) = session(SQL_SERVER, []).await;
    let silence = session.server().capabilities.longest_silence;
    assert!(silence.is_some_and(|silence| silence < Duration::from_millis(18_900)), "{silence:?}");
}

#[tokio::test]
async fn row_statements_are_counted_by_the_server() {
    let (mut session, script) = session(SQL_SERVER, [rows("1"), rows("NULL"), error(1222)]).await;
    let kind = Kind::Change { table: Table::new("dbo", "t"), filter: String::new() };
    let update = Statement::new(kind, "UPDATE t SET a = @P1", &["x"]);
    assert_eq!(session.execute(&update).await.unwrap(), 1);
    assert_eq!(script.last_parameters(), ["x"]);
    assert_fault(session.execute(&update).await, Other, "@@ROWCOUNT");
    assert_fault(session.execute(&update).await, Contended, "error 1222");
}

#[tokio::test]
async fn a_key_is_free_only_if_the_server_says_that_it_would_be_granted() {
    let keys = ["a", "b", "c"].map(Key::new);
    let (mut on_sql_server, script) = session(SQL_SERVER, [rows("1,0,NULL")]).await;
    assert_eq!(on_sql_server.keys_in_use(&keys).await.unwrap(), [false, true, true]);
    assert_eq!(script.last_parameters(), ["a", "b", "c"]);
    let (mut on_babelfish, _) = session(BABELFISH, []).await;
    assert_eq!(on_babelfish.keys_in_use(&keys).await.unwrap_err().kind(), Unsupported);
}
