//! Heartbeats and leases: their timing, and statements that arrive late.

use super::fake::{Act, FakeServer};
use super::*;
use crate::adapter::FaultKind;

/// The longest that a waiter on a row goes between looks.
const POLL: Duration = Duration::from_millis(251);

#[tokio::test(start_paused = true)]
async fn a_diagnosis_of_a_named_lock_alters_no_changelog_table() {
    let server = FakeServer::new();
    server.client(table()).locker.changelog().run(async {}).await.unwrap();
    let client = server.client(heartbeat());
    client.job().diagnose().await.unwrap();
    assert_eq!(client.count("ALTER"), 0);
    client.locker.changelog().diagnose().await.unwrap();
    assert_eq!(client.count("ALTER"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_kept_fresh_is_never_taken_over() {
    for config in [heartbeat(), Config { heartbeat: true, ..lease() }] {
        let client = FakeServer::new().client(config);
        let guard = client.job().acquire().await.unwrap();
        failure(client.job().acquire().await, ErrorKind::TimedOut);
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn loss_is_counted_from_when_the_last_answered_beat_was_sent() {
    let client = FakeServer::new().client(heartbeat());
    let guard = client.job().acquire().await.unwrap();
    client.next(&[("UPDATE", Act::AnswerLate(2 * SECOND))]);
    sleep(13 * SECOND).await;
    let sent = client.last_sent("UPDATE");
    client.unplug();
    guard.lost().await;
    assert_elapsed(sent, PATIENCE, MILLI);
}

#[tokio::test(start_paused = true)]
async fn a_silent_row_is_taken_after_the_longer_of_the_two_timeouts() {
    for name in ["job", "changelog"] {
        for (holders, waiters) in [(3, 9), (9, 3)] {
            let server = FakeServer::new();
            let [holder, waiter] = [holders, waiters].map(|seconds| {
                server.client(Config { heartbeat_timeout: Some(seconds * SECOND), ..heartbeat() })
            });
            let guard = holder.locker.named(name).acquire().await.unwrap();
            holder.unplug();
            let started = Instant::now();
            let _successor = waiter.locker.named(name).acquire().await.unwrap();
            assert_elapsed(started, 9 * SECOND, POLL);
            failure(guard.check(), ErrorKind::Lost);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_holders_set_is_taken_after_one_timeout_not_one_for_each_name() {
    let (server, names) = (FakeServer::new(), ["a", "b", "c", "d"]);
    let holder = server.client(heartbeat());
    let _guard = holder.locker.all(names).acquire().await.unwrap();
    let waiter = acquire_in_background(server.client(heartbeat()).locker.all(names));
    sleep(25 * SECOND).await;
    holder.unplug();
    let last_beat = holder.last_sent("UPDATE");
    let _successor = waiter.await.unwrap().unwrap();
    assert_elapsed(last_beat, TIMEOUT, 2 * POLL);
}

#[tokio::test(start_paused = true)]
async fn a_beat_between_the_waiters_look_and_its_swap_saves_the_row() {
    let server = FakeServer::new();
    let (holder, waiter) = (server.client(heartbeat()), server.client(heartbeat()));
    let _guard = holder.job().acquire().await.unwrap();
    holder.unplug();
    let tables = server.clone();
    waiter.script(move |what| {
        if what.starts_with("DELETE") {
            tables.sql("UPDATE dblock_locks SET heartbeat = heartbeat || '0'");
        }
        Act::Answer
    });
    failure(waiter.job().wait(TIMEOUT * 3 / 2).acquire().await, ErrorKind::TimedOut);
    assert_eq!(waiter.count("DELETE"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_outlasts_a_broken_or_silent_connection_even_at_the_shortest_timeout() {
    for act in [Act::FailAfter, Act::Hang, Act::Fail(FaultKind::Contended)] {
        let config = Config { heartbeat_timeout: Some(SECOND), ..heartbeat() };
        let client = FakeServer::new().client(config);
        let guard = client.job().acquire().await.unwrap();
        client.next(&[("UPDATE", act)]);
        sleep(5 * SECOND).await;
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn refused_extensions_do_not_put_off_the_heartbeat() {
    let guard = FakeServer::new().client(heartbeat()).job().acquire().await.unwrap();
    for _ in 0..60 {
        sleep(SECOND).await;
        failure(guard.extend().await, ErrorKind::Unsupported);
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_whose_row_was_replaced_is_told_and_leaves_the_new_row_alone() {
    for config in [table(), heartbeat(), lease()] {
        for waits_to_be_told in [true, false] {
            let server = FakeServer::new();
            let client = server.client(config.clone());
            let (guard, started) = (client.job().acquire().await.unwrap(), Instant::now());
            assert_eq!(client.job().force_clear().await.unwrap().removed.len(), 1);
            let successor = client.job().acquire().await.unwrap();
            if waits_to_be_told {
                guard.lost().await;
                assert_elapsed(started, 10 * SECOND, MILLI);
            }
            failure(guard.release().await, ErrorKind::Lost);
            settle().await;
            successor.release().await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_given_up_before_it_expires_and_taken_only_after() {
    let client = FakeServer::new().client(lease());
    let guard = client.job().acquire().await.unwrap();
    let waiter = acquire_in_background(client.job());
    sleep(40 * SECOND).await;
    let extended = Instant::now();
    guard.extend().await.unwrap();
    guard.lost().await;
    assert_elapsed(extended, 50 * SECOND, MILLI);
    failure(guard.extend().await, ErrorKind::Lost);
    let _successor = waiter.await.unwrap().unwrap();
    assert_elapsed(extended, 60 * SECOND, POLL);
}

#[tokio::test(start_paused = true)]
async fn a_late_statement_from_an_earlier_attempt_cannot_clear_the_holders_row() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let client = server.client(config);
        client.next(&[("INSERT", Act::FailAfter), ("DELETE", Act::Stray)]);
        let _guard = client.job().acquire().await.unwrap();
        server.deliver_strays();
        assert!(is_busy(server.client(table()).job()).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_not_blocked_by_its_own_claim_that_committed_late() {
    let server = FakeServer::new();
    let client = server.client(table());
    client.next(&[("INSERT", Act::Stray)]);
    let waiter = acquire_in_background(client.job());
    settle().await;
    let _rival = server.client(table()).job().acquire().await.unwrap();
    sleep(TIMEOUT).await;
    server.sql("DELETE FROM dblock_locks");
    server.deliver_strays();
    waiter.await.unwrap().unwrap().release().await.unwrap();
    server.assert_nothing_held();
}

/// A limit: nothing can call back a statement that is on its way.
#[tokio::test(start_paused = true)]
async fn a_claim_that_may_arrive_after_the_release_draws_a_warning() {
    let warnings = || log::count("may yet leave a row");
    for config in [table(), heartbeat(), lease()] {
        let server = FakeServer::new();
        let client = server.client(config);
        let before = warnings();
        client.job().run(async {}).await.unwrap();
        assert_eq!(warnings(), before);
        client.next(&[("INSERT", Act::Stray)]);
        client.job().run(async {}).await.unwrap();
        assert_eq!(warnings(), before + 1);
        server.deliver_strays();
        assert!(is_busy(server.client(table()).job()).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_expired_while_its_grant_travelled_is_not_believed() {
    let server = FakeServer::new();
    let [slow, quick] = [(); 2].map(|()| server.client(Config { ttl: Some(SECOND), ..lease() }));
    slow.next(&[("INSERT", Act::AnswerLate(1500 * MILLI))]);
    let waiter = acquire_in_background(slow.job().with_token());
    settle().await;
    let first = quick.job().with_token().acquire().await.unwrap();
    let second = waiter.await.unwrap().unwrap();
    failure(first.check(), ErrorKind::Lost);
    assert!(second.token() > first.token());
}
