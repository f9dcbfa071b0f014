//! Letting go: by release, drop or panic, and what becomes of a failed run's sessions.

use super::fake::{Act, FakeServer};
use super::*;
use crate::adapter::FaultKind;

#[tokio::test(start_paused = true)]
async fn dropping_the_guard_releases() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let client = server.client(config);
        let guard = client.job().acquire().await.unwrap();
        assert_eq!(server.rows().len(), 1);
        drop(guard);
        settle().await;
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn closing_waits_for_a_dropped_guard_and_a_cancelled_acquire() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let client = server.client(config);
        let guard = client.job().acquire().await.unwrap();
        client.next(&[("DELETE", Act::AnswerLate(SECOND))]);
        drop(guard);
        client.locker.close().await;
        server.assert_nothing_held();

        client.next(&[("INSERT", Act::AnswerLate(SECOND))]);
        assert!(tokio::time::timeout(MILLI, client.job().acquire()).await.is_err());
        let cancelled = Instant::now();
        client.locker.close().await;
        assert_elapsed(cancelled, SECOND - MILLI, SECOND / 10);
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_work_releases() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let client = server.client(config);
        let lock = client.job();
        let task = tokio::spawn(async move { lock.run(async { panic!("the work failed") }).await });
        assert!(task.await.is_err_and(|error| error.is_panic()));
        settle().await;
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_adapter_fails_the_acquire_and_frees_the_key() {
    let server = FakeServer::new();
    let client = server.client(session());
    client.next(&[("SELECT", Act::Panic)]);
    failure(client.job().acquire().await, ErrorKind::Unavailable);
    server.assert_nothing_held();
}

#[tokio::test(start_paused = true)]
async fn a_release_is_not_logged_as_a_loss() {
    for config in every_strategy() {
        FakeServer::new().client(config).job().run(async {}).await.unwrap();
    }
    assert_eq!((log::count("acquired"), log::count("was lost")), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn the_row_is_cleared_before_the_key_is_unlocked() {
    let server = FakeServer::new();
    let client = server.client(session());
    let guard = client.job().acquire().await.unwrap();
    client.next(&[("unlock", Act::Hang)]);
    drop(guard);
    settle().await;
    assert_eq!((server.rows().len(), server.holders()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn only_a_failed_run_has_its_sessions_ended() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let lock = server.client(config).job().with_tagged_sessions();
        for succeeded in [true, false] {
            let guard = lock.acquire().await.unwrap();
            let work = server.open_tagged(guard.tag());
            if succeeded { guard.release().await } else { guard.abort().await }.unwrap();
            assert_eq!(server.is_open(work), succeeded);
            server.assert_nothing_held();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_row_lock_ends_its_sessions_before_it_clears_its_row() {
    for config in [heartbeat(), lease()] {
        let server = FakeServer::new();
        let guard = server.client(config).job().with_tagged_sessions().acquire().await.unwrap();
        let work = server.open_tagged(guard.tag());
        suspend(2 * TIMEOUT);
        sleep(SECOND).await;
        failure(guard.abort().await, ErrorKind::Lost);
        sleep(SECOND).await;
        assert!(!server.is_open(work));
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_ends_the_sessions_of_a_dead_run() {
    for config in [session(), heartbeat(), lease()] {
        let server = FakeServer::new();
        let client = server.client(config);
        let guard = client.job().with_tagged_sessions().acquire().await.unwrap();
        let (work, bystander) = (server.open_tagged(guard.tag()), server.open_tagged(None));
        client.unplug();
        let _successor = server.client(session()).job().acquire().await.unwrap();
        assert!(!server.is_open(work) && server.is_open(bystander));
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_has_lapsed_stays_while_its_runs_sessions_do() {
    for config in [heartbeat(), lease()] {
        let server = FakeServer::new();
        let [failed, next] = [(); 2].map(|()| server.client(config.clone()));
        for client in [&failed, &next] {
            client.always("end_session", Act::Fail(FaultKind::Denied));
        }
        let guard = failed.job().with_tagged_sessions().acquire().await.unwrap();
        let work = server.open_tagged(guard.tag());
        failure(guard.abort().await, ErrorKind::PermissionDenied);
        failure(next.job().acquire().await, ErrorKind::TimedOut);
        assert_eq!((server.rows().len(), next.count("end_session")), (1, 1));

        next.heal();
        let _successor = next.job().acquire().await.unwrap();
        assert!(!server.is_open(work));
    }
}

#[tokio::test(start_paused = true)]
async fn sessions_that_cannot_be_ended_keep_the_row_and_the_waiter_asks_only_once() {
    let server = FakeServer::new();
    let [failed, next] = [(); 2].map(|()| server.client(session()));
    for client in [&failed, &next] {
        client.always("end_session", Act::Fail(FaultKind::Denied));
    }
    let guard = failed.job().with_tagged_sessions().acquire().await.unwrap();
    let work = server.open_tagged(guard.tag());
    failure(guard.abort().await, ErrorKind::PermissionDenied);
    assert_eq!((server.rows().len(), server.locks_held()), (1, 0));

    let waiter = acquire_in_background(next.job());
    sleep(TIMEOUT).await;
    assert!(!waiter.is_finished());
    assert_eq!(next.count("end_session"), 1, "each refusal is a line in the server's log");
    server.state().sessions.remove(&work);
    waiter.await.unwrap().unwrap().release().await.unwrap();
    server.assert_nothing_held();
}
