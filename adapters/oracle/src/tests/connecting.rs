use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use dblock_core::adapter::Adapter;
use dblock_core::{Config, Error, ErrorKind, Locker, PasswordCallback};

use super::fake::{CONNECT, DROP, Fake, IDENTITY, Reply, limits};
use crate::OracleAdapter;

async fn acquire(fake: &Fake) -> Error {
    let locker = Locker::with_adapter(&Config::default(), || Ok(Box::new(fake.adapter()))).unwrap();
    locker.named("reindex").try_acquire().await.unwrap_err()
}

#[tokio::test]
async fn the_server_is_described() {
    let fake = Fake::default();
    let facts =
        Reply::Rows(&[&[IDENTITY, "42", "2", "SHOP", "APP", "app user", "PRIMARY", "tcps"]]);
    let session = fake.next("DATABASE_ROLE", facts).session().await;
    let server = session.server();
    assert_eq!(
        (session.server().session.as_str(), server.product.as_str()),
        ("42.2", "Oracle Database 23.9")
    );
    assert_eq!(session.server().incarnation.clone().unwrap(), "5501");
    assert_eq!((server.database.as_deref(), server.schema.as_deref()), (Some("SHOP"), Some("APP")));
    assert_eq!((server.grantee.as_str(), server.tls), ("\"app user\"", Some(true)));
    assert_eq!((&server.unsafe_because, &server.volatile_because), (&None, &None));
    assert!(fake.calls("DATABASE_ROLE")[0].limit.is_some());
}

#[tokio::test]
async fn a_standby_or_read_only_database_is_refused() {
    let standby = Fake::default();
    let facts =
        Reply::Rows(&[&[IDENTITY, "42", "1", "SHOP", "APP", "APP", "SNAPSHOT STANDBY", "tcp"]]);
    let error = acquire(standby.next("DATABASE_ROLE", facts)).await;
    assert!(
        error.kind() == ErrorKind::UnsafeServer && error.to_string().contains("snapshot standby"),
        "{error}"
    );

    let read_only = Fake::default();
    let refusal = Reply::Error(
        "ORA-16000: database open for read-only access\nORA-06512: at \"SYS.DBMS_LOCK\"",
    );
    let error = acquire(read_only.next("allocate_unique", refusal)).await;
    assert!(
        error.kind() == ErrorKind::UnsafeServer && error.to_string().contains("primary"),
        "{error}"
    );
    assert!(standby.calls("request").is_empty() && read_only.calls("request").is_empty());
}

#[tokio::test]
async fn a_connection_that_fails_while_it_is_set_up_is_closed() {
    for (part, reply) in [
        ("DATABASE_ROLE", Reply::Rows(&[&[IDENTITY, "42", "1", "SHOP", "APP", "APP", "", "tcp"]])),
        ("DATABASE_ROLE", Reply::Error("ORA-02003: invalid USERENV parameter")),
        ("ISOLATION_LEVEL", Reply::Error("DPI-1080: connection was closed by ORA-03113")),
    ] {
        let fake = Fake::default();
        assert!(fake.next(part, reply).adapter().connect(limits()).await.is_err());
        fake.sees(DROP).await;
    }
}

#[tokio::test]
async fn refused_connections_are_told_apart() {
    use ErrorKind::*;
    for (message, kind, part) in [
        ("ORA-12541: TNS:no listener", Unavailable, "db port 1521"),
        ("ORA-12170: TNS:Connect timeout occurred", Unavailable, "12170"),
        ("ORA-12514: TNS:listener does not currently know of service", Unavailable, "12514"),
        ("ORA-01033: ORACLE initialization or shutdown in progress", Unavailable, "01033"),
        ("ORA-29024: Certificate validation failure", Unavailable, "29024"),
        ("DPI-1050: Oracle Client library is at version 11.2", Unavailable, "Instant Client 19"),
        ("ORA-01017: invalid username/password; logon denied", PermissionDenied, "01017"),
        ("ORA-28000: The account is locked.", PermissionDenied, "28000"),
        (
            "ORA-01045: user APP lacks CREATE SESSION privilege",
            PermissionDenied,
            "GRANT CREATE SESSION TO app",
        ),
        ("ORA-12154: TNS:could not resolve the connect identifier", Config, "TNS_ADMIN"),
    ] {
        let error = acquire(Fake::default().next(CONNECT, Reply::Error(message))).await;
        assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

/// With Oracle Client installed, this is a server that accepts and then says nothing.
#[tokio::test]
async fn the_real_driver_says_what_to_install_or_gives_up_in_time() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config =
        Config::new(format!("oracle://app:hunter2@{}/shop", silent.local_addr().unwrap()));
    config.connect_timeout = Some(Duration::from_secs(5));
    let locker =
        Locker::with_adapter(&config, || Ok(Box::new(OracleAdapter::new(&config)?))).unwrap();
    let error = locker.changelog().try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(!format!("{error:?}").contains("hunter2"));
    let has_client = oracle::Version::client().is_ok();
    assert_eq!(error.to_string().contains("install Oracle Instant Client"), !has_client, "{error}");
}

#[test]
fn a_name_with_a_double_quote_is_refused() {
    let mut config = Config::new("oracle://db/shop");
    config.table = Some("a\"b".into());
    assert_eq!(OracleAdapter::new(&config).err().unwrap().setting(), Some("table"));
}

#[tokio::test]
async fn a_full_listener_or_account_is_waited_for_with_the_callbacks_password() {
    let fake = Fake::default();
    fake.next(CONNECT, Reply::Error("ORA-12516: TNS:listener could not find available handler"));
    fake.next(CONNECT, Reply::Error("ORA-02391: exceeded simultaneous SESSIONS_PER_USER limit"));
    let mut config = Config::new("oracle://app@db/shop");
    config.password_callback = Some(PasswordCallback::new(async || std::io::Result::Ok("token")));
    let adapter =
        OracleAdapter { driver: Arc::new(fake.clone()), ..OracleAdapter::new(&config).unwrap() };
    Locker::with_adapter(&config, || Ok(Box::new(adapter))).unwrap().capabilities().await.unwrap();
    let logins = fake.calls(CONNECT);
    assert!(logins.len() == 3 && logins.iter().all(|login| login.parameters == ["token"]));
}
