//! Who may replace whose row.

use super::fake::{Act, Client, FakeServer};
use super::*;
use crate::State;
use crate::adapter::FaultKind;

const DENIED: Act = Act::Fail(FaultKind::Denied);

async fn write_changelog_row(server: &FakeServer, text: &str) {
    server.client(table()).locker.changelog().run(async {}).await.unwrap();
    server.sql(&format!("UPDATE DATABASECHANGELOGLOCK SET LOCKED = 1, LOCKEDBY = '{text}'"));
}

async fn states(client: &Client) -> Vec<State> {
    client.locker.status().await.unwrap().iter().map(|holder| holder.state).collect()
}

#[tokio::test(start_paused = true)]
async fn every_strategy_excludes_every_other() {
    for holder in every_strategy() {
        for claimant in every_strategy() {
            let server = FakeServer::new();
            let guard = server.client(holder.clone()).job().acquire().await.unwrap();
            let waiter = acquire_in_background(server.client(claimant).job());
            sleep(TIMEOUT * 3 / 2).await;
            assert!(!waiter.is_finished());
            guard.release().await.unwrap();
            waiter.await.unwrap().unwrap().release().await.unwrap();
            server.assert_nothing_held();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_strategy_replaces_a_dead_sessions_row_at_once() {
    for claimant in every_strategy() {
        for dead in [Client::job, |client: &Client| client.job().shared()] {
            let server = FakeServer::new();
            let _guard = dead(&server.client(session())).acquire().await.unwrap();
            server.restart();
            let guard = server.client(claimant.clone()).job().try_acquire().await.unwrap();
            guard.unwrap().release().await.unwrap();
            server.assert_nothing_held();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_is_judged_by_the_key_that_it_names_not_the_claimants() {
    let server = FakeServer::new();
    let [one, other] = ["one", "other"].map(|schema| {
        let (schema, table_schema) = (Some(schema.into()), Some("main".into()));
        server.client(Config { schema, table_schema, ..as_liquibase() }).locker.changelog()
    });
    let _guard = one.acquire().await.unwrap();
    assert!(is_busy(other.clone()).await);
    server.restart();
    assert!(!is_busy(other).await);
}

#[tokio::test(start_paused = true)]
async fn a_free_key_on_an_unsafe_server_proves_nothing() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    server.restart();
    let client = server.client(table());
    client.learn(|server| server.unsafe_because = Some("it is a Galera node".into()));
    assert!(is_busy(client.job()).await);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_row_is_never_replaced_and_the_error_names_both_ways_out() {
    for text in [
        "web-3 (10.0.0.3)",
        "me#dblock:1:0123456789abcdef:1:1:-:table",
        "me#dblock:1:0123456789abcdef:1:1:-:table:1000",
        "me#dblock:2:0123456789abcdef:1:1:-:session:x:9:main.DATABASECHANGELOGLOCK",
    ] {
        let server = FakeServer::new();
        write_changelog_row(&server, text).await;
        let lock = server.client(session()).locker.changelog().wait(2 * TIMEOUT);
        let error = failure(lock.acquire().await, ErrorKind::TimedOut).to_string();
        assert!(
            error.contains("`Lock::force_clear_holder`") && error.contains("`ignore-table-lock`"),
            "{error}"
        );

        let ignoring = server.client(Config { ignore_table_lock: true, ..session() });
        ignoring.locker.changelog().run(async {}).await.unwrap();
        lock.clear().await.unwrap();
        assert_eq!(server.rows(), [text]);
        lock.force_clear().await.unwrap();
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_and_a_row_lock_that_race_never_both_win() {
    for reader_is_slow in [true, false] {
        let server = FakeServer::new();
        let (reader, writer) = (server.client(session()), server.client(table()));
        writer.job().run(async {}).await.unwrap();
        let mut racers = [(&reader, reader.job().shared()), (&writer, writer.job())];
        if !reader_is_slow {
            racers.reverse();
        }
        let [(slow_client, slow), (_, quick)] = racers;
        slow_client.next(&[("SELECT", Act::AnswerLate(SECOND / 2))]);
        let slow = acquire_in_background(slow.wait(Duration::ZERO));
        settle().await;
        // A reader writes before it reads, so the slow one is ahead if it is the reader.
        let guard = match (quick.try_acquire().await.unwrap(), slow.await.unwrap()) {
            (None, Ok(guard)) if reader_is_slow => guard,
            (Some(guard), refused) if !reader_is_slow => {
                failure(refused, ErrorKind::Busy);
                guard
            }
            outcomes => panic!("{outcomes:?}"),
        };
        guard.release().await.unwrap();
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn the_row_of_a_wrapped_liquibase_is_a_report() {
    let server = FakeServer::new();
    let client = server.client(session());
    let guard = client.locker.changelog().for_liquibase().acquire().await.unwrap();
    assert_eq!(server.rows(), [""; 0]);
    let text = format!("vm#{} (10.0.0.3)", guard.host_description().unwrap());
    server.sql(&format!("UPDATE DATABASECHANGELOGLOCK SET LOCKED = 1, LOCKEDBY = '{text}'"));
    assert_eq!(states(&client).await, [State::Held]);
    guard.abort().await.unwrap();
    server.assert_nothing_held();
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_write_only_a_named_session_lock_goes_on() {
    let server = FakeServer::new();
    let [client, row_locker] = [as_liquibase(), table()].map(|config| server.client(config));
    client.always("CREATE", DENIED);
    for _ in 0..2 {
        client.job().run(async {}).await.unwrap();
    }
    assert_eq!(log::count("cannot be reported"), 1);
    failure(client.locker.changelog().acquire().await, ErrorKind::PermissionDenied);

    row_locker.always("INSERT", DENIED);
    failure(row_locker.job().acquire().await, ErrorKind::PermissionDenied);
    assert_eq!(row_locker.count("DELETE"), 0, "a refused claim leaves nothing to clear");
    server.assert_nothing_held();
}

#[tokio::test(start_paused = true)]
async fn no_report_touches_no_table() {
    let client = FakeServer::new().client(Config { no_report: true, ..session() });
    let guard = client.locker.changelog().acquire().await.unwrap();
    assert!(is_busy(client.locker.changelog()).await);
    assert_eq!(states(&client).await, [State::Held]);
    guard.release().await.unwrap();
    assert!(client.calls("").iter().all(|call| !call.what.contains(' ')), "it sent SQL");
}

#[tokio::test(start_paused = true)]
async fn clear_spares_a_live_holder_unless_forced() {
    let server = FakeServer::new();
    let (holder, operator) = (server.client(session()), server.client(session()));
    let _dead = holder.locker.named("dead").acquire().await.unwrap();
    server.restart();
    let guard = holder.job().acquire().await.unwrap();
    assert_eq!(states(&operator).await, [State::Stale, State::Held]);
    assert_eq!(operator.count("lock"), 0, "status must take no lock");

    let cleared = operator.locker.clear().await.unwrap();
    assert_eq!((&*cleared.removed[0].lock, &*cleared.remaining[0].lock), ("dead", "job"));
    sleep(2 * SECOND).await;
    guard.check().unwrap();
    operator.job().force_clear().await.unwrap();
    server.assert_nothing_held();
    guard.lost().await;
}

#[tokio::test(start_paused = true)]
async fn a_look_at_a_blocked_table_says_how_to_do_without_it() {
    let server = FakeServer::new();
    let client = server.client(as_liquibase());
    let _guards = (client.job().acquire().await, client.locker.changelog().acquire().await);
    for query in ["SELECT lock_id", "SELECT CASE"] {
        client.always(query, Act::Fail(FaultKind::Contended));
        let lock = if query == "SELECT CASE" { client.locker.changelog() } else { client.job() };
        let errors = [
            client.locker.status().await.unwrap_err(),
            lock.status().await.unwrap_err(),
            lock.force_clear().await.unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.to_string().contains("`no-report`")), "{errors:?}");
    }
    let rowless = server.client(Config { no_report: true, ..session() });
    assert_eq!(rowless.job().force_clear().await.unwrap().removed.len(), 1);
}
