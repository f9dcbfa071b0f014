//! Waiters: limits, reconnecting, and who may pass whom.

use std::sync::{Arc, Mutex};

use super::fake::{Act, FakeServer};
use super::*;
use crate::adapter::FaultKind;
use crate::{Holder, Wait};

const DOWN: Act = Act::Fail(FaultKind::Disconnected);

#[tokio::test(start_paused = true)]
async fn a_first_connection_that_fails_is_final() {
    for (act, after) in [(DOWN, Duration::ZERO), (Act::Hang, 10 * SECOND)] {
        let (client, started) = (FakeServer::new().client(session()), Instant::now());
        client.next(&[("connect", act)]);
        failure(client.job().wait(Wait::Forever).acquire().await, ErrorKind::Unavailable);
        assert_elapsed(started, after, MILLI);
        assert_eq!(client.count("connect"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_connected_once_outlasts_a_restart() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    let client = server.client(session());
    let waiter = acquire_in_background(client.job());
    settle().await;
    client.always("connect", DOWN);
    server.restart();
    sleep(60 * SECOND).await;
    assert!((2..300).contains(&client.count("connect")), "it must retry, but not in a storm");
    client.heal();
    waiter.await.unwrap().unwrap().check().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_to_its_limit_when_the_server_goes_away() {
    for act in [DOWN, Act::Hang] {
        let (server, started) = (FakeServer::new(), Instant::now());
        let _guard = server.client(session()).job().acquire().await.unwrap();
        let client = server.client(session());
        let waiter = acquire_in_background(client.job().wait(5 * SECOND));
        settle().await;
        client.always("", act);
        failure(waiter.await.unwrap(), ErrorKind::Unavailable);
        assert_elapsed(started, 5 * SECOND, 3 * SECOND + MILLI);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_is_neither_granted_nor_busy() {
    for (fault, kind) in [
        (FaultKind::Other, ErrorKind::Database),
        (FaultKind::Denied, ErrorKind::PermissionDenied),
        (FaultKind::Disconnected, ErrorKind::Unavailable),
    ] {
        let client = FakeServer::new().client(session());
        client.always("lock", Act::Fail(fault));
        failure(client.job().try_acquire().await, kind);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_or_timed_out_error_names_the_holder() {
    for config in every_strategy() {
        let client = FakeServer::new().client(config);
        let (guard, started) = (client.job().acquire().await.unwrap(), Instant::now());
        for (wait, kind) in [(Duration::ZERO, ErrorKind::Busy), (2500 * MILLI, ErrorKind::TimedOut)]
        {
            let error = failure(client.job().wait(wait).acquire().await, kind);
            assert_elapsed(started, wait, 2 * MILLI);
            let [holder] = error.holders() else { panic!("{error}") };
            assert_eq!(holder.tag, guard.tag());
            assert!(error.to_string().contains("held by tester (pid "), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_too_long_for_the_clock_means_forever() {
    let client = FakeServer::new().client(session());
    for limit in [Duration::MAX, Duration::from_secs(u64::MAX / 4)] {
        let guard = client.job().acquire().await.unwrap();
        let waiter = acquire_in_background(client.job().wait(limit));
        sleep(5 * SECOND).await;
        drop(guard);
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_observer_hears_of_the_holder_about_once_a_second() {
    let client = FakeServer::new().client(session());
    let guard = client.job().acquire().await.unwrap();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let tags = heard.clone();
    let observer = move |holders: &[Holder]| tags.lock().unwrap().push(holders[0].tag.clone());
    let waiter = client.job().wait(3500 * MILLI).on_wait(observer);
    failure(waiter.acquire().await, ErrorKind::TimedOut);
    assert_eq!(*heard.lock().unwrap(), vec![guard.tag(); 4]);
}

#[tokio::test(start_paused = true)]
async fn an_unsafe_server_is_refused_unless_allowed() {
    let server = FakeServer::new();
    let [refusing, allowing] = [false, true].map(|allow_unsafe_server| {
        let client = server.client(Config { allow_unsafe_server, ..session() });
        client.learn(|server| server.unsafe_because = Some("it is a replica".into()));
        client
    });
    let error = failure(refusing.job().acquire().await, ErrorKind::UnsafeServer);
    assert!(error.to_string().contains("it is a replica"), "{error}");
    assert!(!is_busy(allowing.job()).await);
}

#[tokio::test(start_paused = true)]
async fn overlapping_readers_cannot_starve_a_writer() {
    let client = FakeServer::new().client(session());
    let reader = client.job().shared().acquire().await.unwrap();
    assert!(!is_busy(client.job().shared()).await);
    let writer = acquire_in_background(client.job());
    sleep(2 * SECOND).await;
    assert!(is_busy(client.job().shared()).await);
    assert!(!writer.is_finished());
    drop(reader);
    writer.await.unwrap().unwrap().release().await.unwrap();
    assert!(!is_busy(client.job().shared()).await);
}

#[tokio::test(start_paused = true)]
async fn behind_a_pooler_a_waiter_holds_nothing_unless_readers_are_in_its_way() {
    for has_reader in [false, true] {
        let server = FakeServer::new();
        let client = server.client(session());
        client.learn(|server| server.pooled = true);
        let held = if has_reader { client.job().shared() } else { client.job() };
        let _guard = held.acquire().await.unwrap();
        let _writer = acquire_in_background(client.job());
        sleep(5 * SECOND).await;
        assert_eq!(server.holders(), 1 + usize::from(has_reader));
    }
}

#[tokio::test(start_paused = true)]
async fn a_semaphore_lets_in_no_more_than_its_slots() {
    let semaphore = FakeServer::new().client(session()).job().slots(3);
    let mut guards = Vec::new();
    for _ in 0..3 {
        guards.push(semaphore.try_acquire().await.unwrap().unwrap());
    }
    for _ in 0..3 {
        let waiter = acquire_in_background(semaphore.clone());
        sleep(SECOND).await;
        assert!(!waiter.is_finished());
        guards.remove(0).release().await.unwrap();
        guards.push(waiter.await.unwrap().unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_times_out_keeps_none_of_its_names() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let locker = server.client(config).locker;
        let guard = locker.named("b").acquire().await.unwrap();
        failure(locker.all(["b", "a"]).wait(3 * SECOND).acquire().await, ErrorKind::TimedOut);
        guard.release().await.unwrap();
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_loses_its_session_takes_the_whole_set_again() {
    let server = FakeServer::new();
    let locker = server.client(Config { no_report: true, ..session() }).locker;
    let _guard = locker.named("b").acquire().await.unwrap();
    let waiter = acquire_in_background(locker.all(["a", "b"]));
    settle().await;
    server.restart();
    let _set = waiter.await.unwrap().unwrap();
    assert!(is_busy(locker.named("a")).await);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_the_lock_starts_once_the_server_is_up() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    let (wait, wait_for_server) =
        (Duration::from_secs(2).into(), Some(Duration::from_secs(60).into()));
    let client = server.client(Config { wait, wait_for_server, ..session() });
    // The pauses after these come to 5.55 seconds.
    client.next(&[("connect", Act::Fail(FaultKind::Disconnected)); 9]);
    let started = tokio::time::Instant::now();
    failure(client.job().acquire().await, ErrorKind::TimedOut);
    assert!((7..9).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
}
