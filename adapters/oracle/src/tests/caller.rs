use std::sync::{Arc, Mutex};
use std::time::Duration;

use dblock_core::{Config, ErrorKind};

use super::fake::{CLOSE, Fake, FakeWire, Reply};
use crate::caller::Blocking;

type CallerLock = dblock_core::CallerLock<Blocking<FakeWire>>;

fn connection(fake: &Fake) -> Arc<Mutex<FakeWire>> {
    Arc::new(Mutex::new(fake.wire()))
}

#[tokio::test]
async fn it_locks_the_same_key_and_gives_the_connection_back_as_it_was() {
    let fake = Fake::default();
    let lock =
        CallerLock::acquire(connection(&fake), "changelog", &Config::default()).await.unwrap();
    let _connection = lock.release().await.unwrap();
    assert_eq!(
        fake.calls("allocate_unique_autonomous")[0].parameters,
        ["APP.DATABASECHANGELOGLOCK"]
    );
    // The lock and its presence.
    assert_eq!((fake.calls("request").len(), fake.calls("release(").len()), (2, 2));
    assert!(fake.calls(CLOSE).is_empty() && fake.calls("ALTER SESSION").is_empty());
    for call in fake.calls("") {
        assert_eq!((call.thread.as_deref(), call.limit), (Some("dblock-oracle"), None));
    }
}

#[tokio::test]
async fn a_busy_lock_or_an_open_transaction_gives_the_connection_back() {
    let mut config = Config::default();
    config.wait = Duration::ZERO.into();
    for (part, reply, kind) in [
        ("request", Reply::Answer("1"), ErrorKind::Busy),
        ("local_transaction_id", Reply::Raw(Some("3.12.877")), ErrorKind::Config),
    ] {
        let fake = Fake::default();
        let refused = CallerLock::acquire(connection(fake.next(part, reply)), "a", &config)
            .await
            .unwrap_err();
        assert_eq!(refused.error().kind(), kind);
        assert!(refused.into_connection().is_some());
    }
}

#[tokio::test]
async fn dropping_it_closes_the_connection_although_a_clone_is_kept() {
    let fake = Fake::default();
    let (kept, _gate) = (connection(&fake), fake.stall(CLOSE));
    drop(CallerLock::acquire(kept.clone(), "a", &Config::default()).await.unwrap());
    fake.sees(CLOSE).await;
}

#[tokio::test]
async fn a_cancelled_acquire_closes_the_connection_after_the_call_in_flight() {
    let (fake, config) = (Fake::default(), Config::default());
    let gate = fake.stall("request");
    tokio::select! {
        _ = CallerLock::acquire(connection(&fake), "a", &config) => panic!("the call returned"),
        () = fake.sees("request") => {}
    }
    assert!(fake.calls(CLOSE).is_empty());
    drop(gate);
    fake.sees(CLOSE).await;
}

#[tokio::test]
async fn a_lock_that_failover_took_away_fails_the_release() {
    let fake = Fake::default();
    let lock = CallerLock::acquire(connection(&fake), "a", &Config::default()).await.unwrap();
    fake.next("release(", Reply::Answer("4"));
    assert!(lock.release().await.err().unwrap().to_string().contains("does not hold"));
    fake.sees(CLOSE).await;
}
