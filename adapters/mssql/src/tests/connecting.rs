use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use dblock_core::adapter::Adapter;
use dblock_core::adapter::FaultKind::{
    Denied, Disconnected, Incompatible, Other, Settings, Unsafe,
};
use dblock_core::{Config, ErrorKind, Guard, Locker, PasswordCallback};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Notify;

use super::listener::{Listener, Reply, logged_in};
use super::script::{BABELFISH, SQL_SERVER};
use super::{assert_fault, exclusive, limits};
use crate::MsSqlAdapter;
use crate::connect::dial;
use crate::target::Target;

const PLAIN: &str = "encrypt=disable";

fn url(port: u16, query: &str) -> Config {
    Config::new(format!("mssql://app:hunter2@127.0.0.1:{port}/shop?{query}"))
}

async fn acquire(mut config: Config) -> dblock_core::Result<Guard> {
    config.no_report = true;
    let locker = Locker::with_adapter(&config, || Ok(Box::new(MsSqlAdapter::new(&config)?)))?;
    locker.named("reindex").acquire().await
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    // Bound, so that nobody else gets the port, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port();
    // There a bound port does not refuse a connection, but ignores it.
    #[cfg(target_os = "macos")]
    drop(socket);
    let error = acquire(url(port, "")).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains(&format!("127.0.0.1 port {port}: ")), "{error}");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_server_that_accepts_and_says_nothing_runs_out_the_limit() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for query in ["encrypt=true", "encrypt=strict", "encrypt=false", PLAIN] {
        let mut config = url(listener.local_addr().unwrap().port(), query);
        config.connect_timeout = Some(Duration::from_millis(50));
        let error = acquire(config).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("did not answer within 50ms"), "{error}");
    }
}

#[tokio::test]
async fn the_socket_has_a_keepalive_and_the_driver_no_limits_of_its_own() {
    let target = Target::new(&Listener::plain(vec![]).await.config("")).unwrap();
    let stream = dial(&target, &target.address).await.unwrap();
    assert!(SockRef::from(&stream).keepalive().unwrap());
    assert_eq!(SockRef::from(&stream).tcp_keepalive_time().unwrap(), Duration::from_secs(30));
    assert_eq!(target.login.get_command_timeout(), None);
    assert_eq!(target.login.get_handshake_timeout(), None);
}

#[tokio::test]
async fn a_redirect_is_followed_under_the_name_that_it_gives() {
    let node = Listener::plain(logged_in(&[])).await;
    let gateway = Listener::plain(vec![Reply::Redirect(r"127.0.0.1\worker", node.port)]).await;
    assert_eq!(gateway.connect(PLAIN).await.unwrap().server().session.clone(), "57");
    let login = node.seen.borrow().requests[0].clone();
    assert!([r"127.0.0.1\worker", "dblock", "shop"].iter().all(|part| login.contains(part)));
}

#[tokio::test]
async fn endless_redirects_are_given_up() {
    let mut listener = Listener::plain(logged_in(&[])).await;
    for _ in 0..6 {
        listener = Listener::plain(vec![Reply::Redirect("127.0.0.1", listener.port)]).await;
    }
    assert_fault(listener.connect(PLAIN).await, Incompatible, "redirected more than 5 times");
}

#[tokio::test]
async fn a_refused_login_says_why() {
    for (reply, kind) in [
        (Reply::Error(18456), Denied),
        (Reply::Error(4060), Settings),
        (Reply::HangUp, Disconnected),
    ] {
        assert_fault(
            Listener::plain(vec![reply]).await.connect(PLAIN).await,
            kind,
            "127.0.0.1 port",
        );
    }
}

#[tokio::test]
async fn a_database_that_opened_before_is_taken_to_be_recovering() {
    let listener = Listener::plain(logged_in(&[Reply::Error(4060), Reply::Error(4064)])).await;
    let adapter = MsSqlAdapter::new(&listener.config(PLAIN)).unwrap();
    adapter.connect(limits()).await.unwrap();
    assert_fault(adapter.connect(limits()).await, Disconnected, "error 4060");
    assert_fault(adapter.connect(limits()).await, Disconnected, "error 4064");
}

#[tokio::test]
async fn a_grant_that_is_followed_by_an_error_is_no_grant() {
    for (reply, kind, text) in [
        (Reply::RowThenError("0", 50000), Other, "error 50000"),
        (Reply::HangUp, Disconnected, "closed the connection"),
    ] {
        let mut session = Listener::plain(logged_in(&[reply])).await.connect(PLAIN).await.unwrap();
        assert_fault(session.lock(&[exclusive("k")], Duration::ZERO).await, kind, text);
    }
}

#[tokio::test]
async fn dropping_a_session_in_mid_call_closes_its_connection() {
    let mut listener = Listener::plain(logged_in(&[])).await;
    let (mut session, lock) = (listener.connect(PLAIN).await.unwrap(), exclusive("k"));
    tokio::select! {
        _ = session.lock(std::slice::from_ref(&lock), Duration::from_secs(1)) => panic!("the server gave no answer"),
        () = listener.wait_until(|seen| seen.has("sp_getapplock")) => {}
    }
    drop(session);
    listener.wait_until(|seen| seen.closed == 1).await;
}

#[tokio::test]
async fn a_grant_that_arrives_after_a_cancellation_is_released() {
    let cancelled = Arc::new(Notify::new());
    let (grant, origin, presence) =
        (Reply::LateRow(cancelled.clone(), "1,1"), Reply::Row("0"), Reply::Row("0,1"));
    let mut listener = Listener::plain(logged_in(&[grant, origin, presence])).await;
    tokio::select! {
        _ = acquire(listener.config(PLAIN)) => panic!("the server gave no answer"),
        () = listener.wait_until(|seen| seen.has("sp_getapplock")) => {}
    }
    cancelled.notify_one();
    listener.wait_until(|seen| seen.has("sp_releaseapplock")).await;
}

#[tokio::test]
async fn a_replica_is_refused_before_any_lock_is_asked_for() {
    let replica = SQL_SERVER.replace("READ_WRITE", "READ_ONLY").leak();
    let listener = Listener::plain(vec![Reply::Done, Reply::Done, Reply::Row(replica)]).await;
    assert_eq!(
        acquire(listener.config(PLAIN)).await.err().unwrap().kind(),
        ErrorKind::UnsafeServer
    );
    assert!(!listener.seen.borrow().has("sp_getapplock"));
}

#[tokio::test]
async fn babelfish_is_asked_about_a_lock_only_if_the_risk_is_accepted() {
    let login = [Reply::Done, Reply::Done, Reply::Row(BABELFISH)];
    let no_view_and_held = [Reply::Error(208), Reply::Row("0,0")];
    let listener = Listener::plain([&login[..], &login, &no_view_and_held].concat()).await;
    let (mut config, key) = (listener.config(PLAIN), exclusive("k").key);
    assert_fault(listener.connect(PLAIN).await.unwrap().holders(&key).await, Unsafe, "crash");
    config.allow_unsafe_server = true;
    let mut session = MsSqlAdapter::new(&config).unwrap().connect(limits()).await.unwrap();
    assert_eq!(session.holders(&key).await.unwrap().sessions.len(), 1);
}

#[tokio::test]
async fn a_paused_database_is_waited_for_with_a_new_password_each_time() {
    let listener = Listener::plain([vec![Reply::Error(40613)], logged_in(&[])].concat()).await;
    let mut config = Config::new(format!("mssql://app@127.0.0.1:{}/shop?{PLAIN}", listener.port));
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    config.password_callback = Some(PasswordCallback::new(move || {
        std::future::ready(std::io::Result::Ok(counter.fetch_add(1, SeqCst).to_string()))
    }));
    let locker =
        Locker::with_adapter(&config, || Ok(Box::new(MsSqlAdapter::new(&config)?))).unwrap();
    locker.capabilities().await.unwrap();
    assert_eq!(calls.load(SeqCst), 2);
}
