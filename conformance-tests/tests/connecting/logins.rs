//! The ways in which MySQL and MariaDB ask for a password.

use anyhow::{Context, Result, ensure};
use dblock::{Config, ErrorKind};
use dblock_conformance::Relay;
use dblock_conformance::servers::{Authority, Database, Options, Server, mariadb_plugins};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::{assert_reaches, refusal};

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

/// No server here has `parsec`, whose malformed challenges are what the driver panics at.
#[tokio::test]
async fn a_challenge_that_the_driver_cannot_answer_is_an_error() -> Result<()> {
    let packet =
        |sequence, payload: &[u8]| [&[payload.len() as u8, 0, 0, sequence], payload].concat();
    let greeting = [
        &b"\x0a11.8.0-MariaDB\0\x01\0\0\0abcdefgh\0\xff\xf7\x2d\x02\0\xff\x81\x15"[..],
        &[0; 10],
        b"ijklmnopqrst\0mysql_native_password\0",
    ];
    let replies = [
        packet(0, &greeting.concat()),
        packet(2, b"\xfeparsec\0short"),
        packet(4, b"\x01P\0eighteen-byte-salt"),
    ];
    for (password, problem) in [("", "asks for a password"), ("secret", "cannot read")] {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let config = Config::new(format!("mysql://app:{password}@{}/shop", listener.local_addr()?));
        let serve = async {
            let (mut client, _) = listener.accept().await?;
            client.write_all(&replies.concat()).await?;
            anyhow::Ok(client)
        };
        let (error, _client) = tokio::try_join!(refusal(&config), serve)?;
        ensure!(error.message().contains(problem), "{error}");
    }
    Ok(())
}
