//! The ways in which MySQL and MariaDB ask for a password.

use anyhow::{Context, Result, ensure};
use dblock::{Config, Error, ErrorKind};
use dblock_conformance::Relay;
use dblock_conformance::servers::{Authority, Database, Options, Server, mariadb_plugins};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::{assert_reaches, escape, refusal};

/// An account that logs in as `how` says. Gives its URL, with `PASSWORD` for the password.
async fn account(database: &Database, name: &str, how: &str) -> Result<String> {
    database.admin_sql(&format!("CREATE USER {name} IDENTIFIED {how}")).await?;
    database.admin_sql(&format!("GRANT ALL ON {}.* TO {name}", database.name())).await?;
    let port = database.address().context("no address")?.port();
    Ok(format!("mysql://{name}:PASSWORD@localhost:{port}/{}", database.name()))
}

async fn assert_needs(password: &str, url: &str, database: &Database) -> Result<()> {
    for wrong in ["wrong", ""] {
        let error = refusal(&Config::new(url.replace("PASSWORD", wrong))).await?;
        ensure!(error.kind() == ErrorKind::PermissionDenied, "{url}: {error}");
    }
    let config = Config::new(url.replace("PASSWORD", password));
    assert_reaches(&config, database).await.with_context(|| url.to_owned())
}

#[tokio::test]
async fn each_plugin_of_mysql() -> Result<()> {
    let server = Server::start("mysql8").await?;
    let database = server.empty_database().await?;
    let socket = format!("socket={}", server.socket().context("no socket")?.display());
    // Longer than the challenge that masks it.
    let password = "a-password-of-more-than-twenty-bytes";
    for plugin in ["sha256_password", "caching_sha2_password", "mysql_native_password"] {
        let url = account(&database, plugin, &format!("WITH {plugin} BY '{password}'")).await?;
        for way in [
            "ssl-mode=DISABLED",
            "ssl-mode=REQUIRED",
            &socket,
            &format!("{socket}&ssl-mode=REQUIRED"),
        ] {
            // This empties the cache, so that the first login has to send the password.
            database.admin_sql("FLUSH PRIVILEGES").await?;
            assert_needs(password, &format!("{url}?{way}"), &database).await?;
        }
    }
    let url = account(&database, "wary", "WITH caching_sha2_password BY 'secret'").await?;
    let url = format!("{url}?ssl-mode=DISABLED&allowPublicKeyRetrieval=false");
    let error = refusal(&Config::new(url.replace("PASSWORD", "secret"))).await?;
    ensure!(error.to_string().contains("serverRSAPublicKeyFile"), "{error}");
    let key = database.admin_sql("SHOW STATUS LIKE 'Caching_sha2_password_rsa_public_key'").await?;
    let key = escape(key[0][1].as_deref().context("no key")?);
    assert_needs("secret", &format!("{url}&serverRSAPublicKeyFile={key}"), &database).await?;

    let url = account(&database, "expired", "BY 'secret' PASSWORD EXPIRE").await?;
    let error = refusal(&Config::new(url.replace("PASSWORD", "secret"))).await?;
    ensure!(error.kind() == ErrorKind::PermissionDenied, "{error}");
    let url = account(&database, "token", "WITH sha256_password BY 'short'").await?;
    let error =
        refusal(&Config::new(url.replace("PASSWORD", &"x".repeat(900)) + "?ssl-mode=DISABLED"))
            .await?;
    ensure!(error.to_string().contains("connect with TLS"), "{error}");
    Ok(())
}

#[tokio::test]
async fn each_plugin_of_mariadb() -> Result<()> {
    let authority = Authority::new()?;
    let options = Options::default()
        .tls(authority.server("localhost")?)
        .set("plugin-dir", mariadb_plugins()?.display())
        .set("plugin-maturity", "unknown")
        .set("plugin-load", "auth_ed25519.so;auth_test_plugin.so;dialog_examples.so");
    let server = Server::start_with("mariadb", options).await?;
    let database = server.empty_database().await?;

    let url = account(&database, "edwards", "VIA ed25519 USING PASSWORD('secret')").await?;
    assert_needs("secret", &url, &database).await?;

    let url = account(&database, "asked", "VIA three_attempts USING 'secret'").await?;
    let error = refusal(&Config::new(url)).await?;
    ensure!(
        error.kind() == ErrorKind::Unsupported && error.message().contains("dialog"),
        "{error}"
    );

    let url = account(&database, "clear", "VIA cleartext_plugin_server USING 'secret'").await?;
    for way in [
        format!("ssl-ca={}", authority.path()),
        "ssl-mode=DISABLED&allowCleartextPasswords=true".to_owned(),
        "enable-cleartext-plugin".to_owned(),
    ] {
        assert_needs("secret", &format!("{url}?{way}"), &database).await?;
    }
    for way in ["", "ssl-mode=DISABLED", "ssl-mode=REQUIRED", "allowCleartextPasswords=false"] {
        let error =
            refusal(&Config::new(format!("{}?{way}", url.replace("PASSWORD", "secret")))).await?;
        ensure!(error.to_string().contains("allowCleartextPasswords"), "{way}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_server_without_tls_sees_one_handshake_and_no_error() -> Result<()> {
    let server = Server::start("mariadb").await?;
    let database = server.empty_database().await?;
    let aborted = async || database.admin_sql("SHOW GLOBAL STATUS LIKE 'Aborted_c%'").await;
    let before = aborted().await?;
    let relay = Relay::start(database.address().context("no address")?)?;
    dblock::connect(database.url_through(relay.port())).await?.close().await;
    ensure!(relay.connections() == 1, "{} connections", relay.connections());
    ensure!(aborted().await? == before, "{:?}", server.log());
    Ok(())
}

fn greeting(plugin: &str) -> Vec<u8> {
    let start = b"\x0a11.8.0-MariaDB\0\x01\0\0\0abcdefgh\0\xff\xf7\x2d\x02\0\xff\x81\x15";
    [&start[..], &[0; 10], b"ijklmnopqrst\0", plugin.as_bytes(), b"\0"].concat()
}

/// Logs in to a stand-in without TLS that sends these numbered packets. Gives what it was sent.
async fn refusal_by(packets: &[(u8, &[u8])], password: &str) -> Result<(Error, String)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let config = Config::new(format!("mysql://app:{password}@{}/shop", listener.local_addr()?));
    let serve = async {
        let (mut client, _) = listener.accept().await?;
        let framed = |&(number, payload): &(u8, &[u8])| {
            [&[payload.len() as u8, 0, 0, number], payload].concat()
        };
        client.write_all(&packets.iter().flat_map(framed).collect::<Vec<_>>()).await?;
        let mut heard = Vec::new();
        // A client that leaves packets unread resets the connection.
        let _ = client.read_to_end(&mut heard).await;
        anyhow::Ok(String::from_utf8_lossy(&heard).into_owned())
    };
    tokio::try_join!(refusal(&config), serve)
}

#[tokio::test]
async fn no_form_of_request_gets_the_password_in_clear() -> Result<()> {
    let (sha2, native) = (greeting("caching_sha2_password"), greeting("mysql_native_password"));
    let switch = b"\xfecaching_sha2_password\0abcdefghijklmnopqrst\0";
    let denied = b"\xff\x15\x04#28000Access denied";
    let scripts: [&[(u8, &[u8])]; 4] = [
        &[(0, &sha2), (2, b"\x01\x04"), (4, denied)],
        &[(0, &sha2), (2, b"\x01\x04\0"), (4, denied)],
        &[(0, &native), (2, switch), (4, b"\x01\x04more"), (6, denied)],
        &[(0, &sha2), (2, b"\x01\x04"), (4, b"\xfemysql_clear_password\0"), (6, denied)],
    ];
    for script in scripts {
        let (error, heard) = refusal_by(script, "hunter2").await?;
        ensure!(heard.contains("app") && !heard.contains("hunter2"), "{script:?}: {heard:?}");
        ensure!(error.kind() == ErrorKind::PermissionDenied, "{script:?}: {error}");
    }
    Ok(())
}

/// No server here has `parsec`, whose malformed challenges are what the driver panics at.
#[tokio::test]
async fn a_challenge_that_the_driver_cannot_answer_is_an_error() -> Result<()> {
    let script: [(u8, &[u8]); 3] = [
        (0, &greeting("mysql_native_password")),
        (2, b"\xfeparsec\0short"),
        (4, b"\x01P\0eighteen-byte-salt"),
    ];
    for (password, problem) in [("", "asks for a password"), ("secret", "cannot read")] {
        let (error, _) = refusal_by(&script, password).await?;
        ensure!(error.message().contains(problem), "{error}");
    }
    Ok(())
}
