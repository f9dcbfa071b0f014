//! Which sessions are reused, and when they are closed.

use super::fake::{Act, FakeServer};
use super::*;
use crate::adapter::FaultKind;

#[tokio::test(start_paused = true)]
async fn a_clean_session_is_reused() {
    for config in every_strategy() {
        let client = FakeServer::new().client(config);
        for _ in 0..3 {
            client.job().run(sleep(SECOND)).await.unwrap();
        }
        assert_eq!(client.count("connect"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_in_doubt_is_never_reused() {
    for call in ["lock", "ping", "unlock"] {
        for act in [Act::Fail(FaultKind::Other), Act::FailAfter, Act::HangAfter] {
            let server = FakeServer::new();
            let client = server.client(session());
            client.next(&[(call, act)]);
            let _ = client.job().run(async {}).await;
            client.job().run(async {}).await.unwrap();
            sleep(PATIENCE).await;
            assert!(!server.is_open(1), "{call} {act:?}");
            server.assert_nothing_held();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_that_has_died_is_replaced() {
    let server = FakeServer::new();
    let client = server.client(session());
    client.job().run(async {}).await.unwrap();
    server.restart();
    assert_eq!(client.locker.status().await.unwrap(), []);
    server.restart();
    assert!(!is_busy(client.job()).await);
}

#[tokio::test(start_paused = true)]
async fn idle_sessions_are_closed_before_the_idle_limit() {
    let server = FakeServer::new();
    let client = server.client(session());
    let guard = client.locker.named("other").acquire().await.unwrap();
    client.job().run(async {}).await.unwrap();
    sleep(TIMEOUT / 3).await;
    guard.release().await.unwrap();
    sleep(2 * TIMEOUT).await;
    assert_eq!(client.count("close"), 2);
    let expired = server.state().expired;
    assert_eq!(expired, 0);
}

#[tokio::test(start_paused = true)]
async fn acquires_that_are_cancelled_at_once_do_not_keep_an_idle_session_open() {
    let server = FakeServer::new();
    let lock = server.client(session()).job();
    lock.run(async {}).await.unwrap();
    for _ in 0..10 {
        sleep(TIMEOUT / 4).await;
        tokio::select! {
            biased;
            _ = lock.acquire() => panic!("granted before the lock's task ran"),
            () = async {} => {}
        }
    }
    let expired = server.state().expired;
    assert_eq!(expired, 0);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_locker_keeps_its_locks_and_then_closes_its_sessions() {
    let server = FakeServer::new();
    let guard = server.client(session()).job().acquire().await.unwrap();
    sleep(2 * TIMEOUT).await;
    guard.release().await.unwrap();
    settle().await;
    assert!(server.state().sessions.is_empty());
}

#[tokio::test(start_paused = true)]
async fn strategy_none_opens_no_connection_and_warns() {
    let client = FakeServer::new().client(Config { strategy: Strategy::None, ..session() });
    let _guard = client.job().acquire().await.unwrap();
    assert!(!is_busy(client.job()).await);
    assert_eq!((client.count(""), log::count("nothing keeps others out")), (0, 2));
}
