//! Each test's runtime has one thread, so a call that blocked it would hang the test.

use std::time::Duration;

use dblock_core::adapter::Adapter;
use dblock_core::{Config, ErrorKind, Locker};

use super::fake::{CLOSE, CONNECT, DROP, Fake, Reply, THREAD_END, limits};
use super::{NOW, exclusive};

fn locker(fake: &Fake, configure: impl FnOnce(&mut Config)) -> Locker {
    let mut config = Config::default();
    config.no_report = true;
    configure(&mut config);
    Locker::with_adapter(&config, || Ok(Box::new(fake.adapter()))).unwrap()
}

#[tokio::test]
async fn everything_happens_on_the_connections_thread_which_ends_with_it() {
    let fake = Fake::default();
    let mut session = fake.session().await;
    session.lock(&[exclusive("a")], NOW).await.unwrap();
    session.close(None).await;
    assert_eq!(fake.calls(CLOSE).len(), 1);
    fake.sees(THREAD_END).await;
    assert_eq!(fake.calls(DROP).len(), 1);
    for call in fake.calls("").iter().filter(|call| call.sql != THREAD_END) {
        assert_eq!(call.thread.as_deref(), Some("dblock-oracle"), "{call:?}");
    }
}

#[tokio::test]
async fn dropping_a_session_does_not_wait_for_the_log_off() {
    let fake = Fake::default();
    let gate = fake.stall(DROP);
    drop(fake.session().await);
    fake.sees(DROP).await;
    assert!(fake.calls(THREAD_END).is_empty());
    drop(gate);
    fake.sees(THREAD_END).await;
}

#[tokio::test]
async fn a_grant_that_comes_after_its_call_was_cancelled_goes_with_the_session() {
    let (fake, lock) = (Fake::default(), exclusive("a"));
    let (gate, mut session) = (fake.stall("request"), fake.session().await);
    tokio::select! {
        outcome = session.lock(std::slice::from_ref(&lock), NOW) => panic!("{outcome:?}"),
        () = fake.sees("request") => drop(session),
    }
    assert!(fake.calls(DROP).is_empty());
    drop(gate);
    fake.sees(DROP).await;
    fake.sees(THREAD_END).await;
}

#[tokio::test]
async fn a_connection_that_opens_after_it_was_cancelled_is_closed() {
    let fake = Fake::default();
    let (gate, adapter) = (fake.stall(CONNECT), fake.adapter());
    tokio::select! {
        _ = adapter.connect(limits()) => panic!("connected"),
        () = fake.sees(CONNECT) => {}
    }
    drop(gate);
    fake.sees(DROP).await;
    fake.sees(THREAD_END).await;
}

#[tokio::test]
async fn a_refused_connection_leaves_no_thread() {
    let fake = Fake::default();
    fake.next(CONNECT, Reply::Error("ORA-12541: TNS:no listener"));
    assert!(fake.adapter().connect(limits()).await.is_err());
    fake.sees(THREAD_END).await;
}

#[tokio::test]
async fn a_server_that_never_answers_a_login_is_unavailable() {
    let fake = Fake::default();
    let _gate = fake.stall(CONNECT);
    let locker = locker(&fake, |config| config.connect_timeout = Some(Duration::from_millis(50)));
    let error = locker.changelog().acquire().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unavailable && error.to_string().contains("50ms"),
        "{error}"
    );
}

#[tokio::test]
async fn a_holder_is_told_of_a_silent_server_and_of_a_killed_session() {
    let killed = "DPI-1080: connection was closed by ORA-00028";
    for is_silent in [true, false] {
        let fake = Fake::default();
        let locker = locker(&fake, |config| {
            config.heartbeat_timeout = is_silent.then_some(Duration::from_secs(3))
        });
        let guard = locker.changelog().acquire().await.unwrap();
        assert_eq!(fake.calls("allocate_unique")[0].parameters, ["APP.DATABASECHANGELOGLOCK"]);
        let _gate = is_silent.then(|| fake.stall("DECLARE"));
        fake.next("DECLARE", Reply::Error(killed));
        let reason = guard.lost().await;
        assert_eq!(reason.kind(), ErrorKind::Lost);
        assert_eq!(reason.to_string().contains("ORA-00028"), !is_silent, "{reason}");
        assert_eq!(fake.calls(CONNECT).len(), 1);
    }
}

#[tokio::test]
async fn a_holder_counts_on_no_more_time_than_the_shortest_expire_time() {
    let session = Fake::default().session().await;
    assert_eq!(session.server().capabilities.longest_silence, Some(Duration::from_secs(60)));
}

#[tokio::test]
async fn a_signal_that_the_program_has_blocked_stays_blocked() {
    nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGINT).thread_block().unwrap();
    let fake = Fake::default();
    fake.session().await.ping(None).await.unwrap();
    assert!(fake.calls("DECLARE")[0].blocks_sigint);
}
