use std::time::Duration;

use dblock_core::{Config, ErrorKind, Wait};
use tiberius::{Client, EncryptionLevel};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::listener::{Listener, Reply};
use super::script::SQL_SERVER;
use crate::CallerLock;

/// A client that gets these rows. `acquire` asks for the open transactions and the options, sets one
/// as it is, and asks for the probe, the lock and its presence.
pub async fn client(rows: &[&'static str]) -> (Client<Compat<TcpStream>>, Listener) {
    let reply = |row: &&'static str| if row.is_empty() { Reply::Done } else { Reply::Row(row) };
    let replies = [Reply::Done].into_iter().chain(rows.iter().map(reply));
    let listener = Listener::plain(replies.collect()).await;
    let mut config = tiberius::Config::new();
    config.encryption(EncryptionLevel::NotSupported);
    let stream = TcpStream::connect(("127.0.0.1", listener.port)).await.unwrap();
    (Client::connect(config, stream.compat_write()).await.unwrap(), listener)
}

#[tokio::test]
async fn it_uses_the_lockers_key_and_pins_the_session_with_a_setting_that_it_has() {
    for (options, pin) in [("5496", "SET XACT_ABORT OFF"), ("21880", "SET XACT_ABORT ON")] {
        let answers = ["0", options, "", SQL_SERVER, "0,1", "0,1", "0", "2,READ_WRITE"];
        let (client, listener) = client(&answers).await;
        let lock = CallerLock::acquire(client, "changelog", &Config::default()).await.unwrap();
        let _client = lock.release().await.unwrap();
        let seen = listener.seen.borrow();
        let with_key = seen.requests.iter().filter(|it| it.contains("DBO.DATABASECHANGELOGLOCK"));
        assert_eq!(with_key.count(), 2);
        assert_eq!(Vec::from_iter(seen.batches.iter().filter(|it| it.starts_with("SET "))), [pin]);
    }
}

#[tokio::test]
async fn a_refused_client_is_given_back() {
    let mut config = Config::default();
    config.wait = Wait::For(Duration::ZERO);
    for (rows, kind, text) in [
        (&["1"][..], ErrorKind::Config, "in a transaction"),
        (&["0", "2"], ErrorKind::Config, "IMPLICIT_TRANSACTIONS"),
        (&["0", "0", "", SQL_SERVER, "-1,1"], ErrorKind::Busy, "busy"),
    ] {
        let refused = CallerLock::acquire(client(rows).await.0, "a", &config).await.unwrap_err();
        assert_eq!(refused.error().kind(), kind);
        assert!(refused.to_string().contains(text), "{refused}");
        assert!(refused.into_connection().is_some());
    }
}

#[tokio::test]
async fn dropping_it_closes_the_connection() {
    let (client, mut listener) = client(&["0", "0", "", SQL_SERVER, "0,1", "0,1"]).await;
    drop(CallerLock::acquire(client, "a", &Config::default()).await.unwrap());
    listener.wait_until(|seen| seen.closed == 1).await;
}
