//! The edges of a hold: a release that meets silence, and a server that changes under a client.

use super::fake::{Act, FakeServer};
use super::*;
use crate::RemedyPart;
use crate::adapter::FaultKind;

const SILENCE: Duration = Duration::from_secs(3);

#[tokio::test(start_paused = true)]
async fn a_release_into_silence_is_unconfirmed_and_soon() {
    for config in every_strategy() {
        for wait_for_a_renewal in [Duration::ZERO, 11 * SECOND] {
            let client = FakeServer::new().client(config.clone());
            let guard = client.job().acquire().await.unwrap();
            client.unplug();
            sleep(wait_for_a_renewal).await;
            let called = Instant::now();
            failure(guard.release().await, ErrorKind::Unavailable);
            assert_elapsed(called, SILENCE, MILLI);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_term_that_runs_out_after_the_call_is_no_loss() {
    let client = FakeServer::new().client(session());
    let guard = client.job().acquire().await.unwrap();
    client.unplug();
    sleep(PATIENCE - SECOND).await;
    failure(guard.release().await, ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_stolen_row_is_a_loss_even_if_the_release_has_to_reconnect() {
    for config in [table(), heartbeat(), lease()] {
        let server = FakeServer::new();
        let guard = server.client(config).job().acquire().await.unwrap();
        server.restart();
        server.sql("DELETE FROM dblock_locks");
        failure(guard.release().await, ErrorKind::Lost);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_cannot_be_cleared_does_not_change_the_verdict() {
    for config in every_strategy() {
        let client = FakeServer::new().client(config);
        let guard = client.job().acquire().await.unwrap();
        client.always("DELETE", Act::Fail(FaultKind::Other));
        guard.release().await.unwrap();
    }
    assert_eq!(log::count("its row may be left"), 4);
}

#[tokio::test(start_paused = true)]
async fn the_release_of_a_lost_set_waits_for_its_other_rows() {
    let server = FakeServer::new();
    let client = server.client(table());
    let guard =
        client.locker.all((0..50).map(|number| number.to_string())).acquire().await.unwrap();
    server.sql("DELETE FROM dblock_locks WHERE lock_name = '7'");
    guard.lost().await;
    client.always("DELETE", Act::AnswerLate(SECOND));
    failure(guard.abort().await, ErrorKind::Lost);
    server.assert_nothing_held();
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_session_is_still_watched_for_after_the_term() {
    for is_ping_in_flight in [true, false] {
        let server = FakeServer::new();
        let client = server.client(session());
        let guard = client.job().acquire().await.unwrap();
        if is_ping_in_flight {
            client.next(&[("ping", Act::AnswerLate(PATIENCE))]);
        } else {
            suspend(PATIENCE);
        }
        guard.lost().await;
        assert!(guard.safe_for() > Some(TIMEOUT / 4));
        server.restart();
        sleep(2 * SECOND).await;
        assert_eq!(guard.safe_for(), Some(Duration::ZERO));
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_fault_that_puts_a_session_in_doubt_is_the_one_reported() {
    let server = FakeServer::new();
    let _holder = server.client(session()).job().acquire().await.unwrap();
    let client = server.client(table());
    client.always("holders", Act::FailAfter);
    let error = failure(client.job().try_acquire().await, ErrorKind::Unavailable);
    assert!(error.message().ends_with("connection reset"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_short_lease_tries_another_connection_in_time() {
    let config = Config { ttl: Some(6 * SECOND), heartbeat: true, ..lease() };
    let client = FakeServer::new().client(config);
    let guard = client.job().acquire().await.unwrap();
    client.next(&[("UPDATE", Act::Hang), ("connect", Act::AnswerLate(SECOND / 2))]);
    sleep(TIMEOUT).await;
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_servers_clock_is_heard_of_at_the_next_look() {
    for heartbeat in [false, true] {
        let server = FakeServer::new();
        let guard = server.client(Config { heartbeat, ..lease() }).job().acquire().await.unwrap();
        let started = Instant::now();
        server.sql("UPDATE dblock_locks SET expires_ms = -1");
        guard.lost().await;
        assert_elapsed(started, 10 * SECOND, MILLI);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_outlasts_a_standby_that_is_then_promoted() {
    for config in [session(), heartbeat()] {
        let server = FakeServer::new();
        let guard = server.client(config.clone()).job().acquire().await.unwrap();
        let client = server.client(config);
        let waiter = acquire_in_background(client.job());
        settle().await;
        client.learn(|server| server.unsafe_because = Some("it is a standby".into()));
        client.always("INSERT", Act::Fail(FaultKind::ReadOnly));
        server.restart();
        drop(guard);
        sleep(2 * TIMEOUT).await;
        assert!(!waiter.is_finished());
        client.learn(|server| server.unsafe_because = None);
        client.heal();
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_abandoned_is_cancelled() {
    let client = FakeServer::new().client(session());
    client.next(&[("INSERT INTO \"main\".\"dblock_tokens\"", Act::HangAfter)]);
    failure(client.job().with_token().try_acquire().await, ErrorKind::Unavailable);
    client.locker.close().await;
    assert_eq!(client.count("cancel"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_second_close_waits_as_long_as_the_first() {
    let server = FakeServer::new();
    let client = server.client(session());
    let guard = client.job().acquire().await.unwrap();
    client.next(&[("DELETE", Act::AnswerLate(SECOND))]);
    drop(guard);
    assert!(tokio::time::timeout(MILLI, client.locker.close()).await.is_err());
    client.locker.close().await;
    server.assert_nothing_held();
}

#[tokio::test(start_paused = true)]
async fn the_work_can_reach_its_token_its_tag_and_the_loss() {
    let server = FakeServer::new();
    let lock = server.client(session()).job().with_token();
    let rows = server.clone();
    let work = |held: crate::Held| async move {
        held.check().unwrap();
        assert!(rows.rows()[0].contains(held.tag().unwrap().trim_start_matches("dblock-")));
        Ok::<_, Error>(held)
    };
    let held = lock.run_unless_with(async || Ok(false), work).await.unwrap().unwrap();
    assert_eq!((held.token(), held.safe_for()), (Some(1), Some(Duration::ZERO)));
    assert!(failure(held.check(), ErrorKind::Lost).message().contains("released"));

    let guard = lock.acquire().await.unwrap();
    let watchers = [guard.held(), guard.held().clone()];
    let watchers = watchers.map(|held| tokio::spawn(async move { held.lost().await }));
    server.restart();
    for watcher in watchers {
        assert!(watcher.await.unwrap().message().contains("was lost"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_keeps_its_message_and_its_remedy_apart() {
    let client = FakeServer::new().client(session());
    let _guard = client.job().acquire().await.unwrap();
    let error = failure(client.job().wait(Duration::ZERO).acquire().await, ErrorKind::Busy);
    let remedy = error.remedy().unwrap();
    assert_eq!(error.message(), "lock \"job\" is busy");
    assert!(remedy.parts().contains(&RemedyPart::Status("job".into())));
    assert!(error.to_string().ends_with(&format!("help: {remedy}")));
}
