//! A password that changes while a locker lives, as a cloud's token does.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dblock::{Config, ErrorKind, Locker, PasswordCallback};
use dblock_conformance::servers::{Database, Family, Server};

use crate::{SERVERS, address, refusal, scheme};

fn without_password(database: &Database) -> Result<Config> {
    let (user, name) = (database.user(), database.name());
    Ok(Config::new(format!("{}://{user}@{}/{name}", scheme(database), address(database)?)))
}

async fn log_in_anew(locker: &Locker) -> Result<()> {
    locker.close().await;
    Ok(locker.named("job").run(async {}).await?)
}

#[tokio::test]
async fn a_callback_and_a_file_are_asked_at_each_login() -> Result<()> {
    for name in SERVERS.into_iter().chain(["pgbouncer-transaction"]) {
        let server = Server::start(name).await?;
        let database = server.empty_database().await?;
        let (token, file) = (Arc::new(Mutex::new(String::new())), tempfile::NamedTempFile::new()?);
        let rotate = async |password: &str| {
            let verb =
                if server.family() == Family::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
            database
                .admin_sql(&format!("ALTER USER {} {verb} '{password}'", database.user()))
                .await?;
            password.clone_into(&mut token.lock().expect("not poisoned"));
            anyhow::Ok(std::fs::write(&file, password)?)
        };
        rotate("first").await?;
        let (mut by_callback, mut by_file) =
            (without_password(&database)?, without_password(&database)?);
        let current = token.clone();
        by_callback.password_callback = Some(PasswordCallback::new(move || {
            let token = current.lock().expect("not poisoned").clone();
            async { anyhow::Ok(token) }
        }));
        by_file.password_file = Some(file.path().into());
        let lockers =
            [dblock::connect_with(&by_callback).await?, dblock::connect_with(&by_file).await?];
        rotate("second").await?;
        for locker in &lockers {
            log_in_anew(locker).await.context(name)?;
        }
        drop(file);
        log_in_anew(&lockers[1]).await.context("a removed file leaves its last password")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_callback_that_blocks_holds_up_no_lock() -> Result<()> {
    let server = Server::start("postgres18").await?;
    let database = server.empty_database().await?;
    let mut config = Config::new(database.url());
    config.heartbeat_timeout = Some(Duration::from_secs(3));
    let guard = dblock::locker(&config)?.named("job").acquire().await?;

    let (_never, blocked) = mpsc::channel::<String>();
    let blocked = Mutex::new(blocked);
    let mut config = without_password(&database)?;
    config.connect_timeout = Some(Duration::from_secs(4));
    config.password_callback = Some(PasswordCallback::new(move || {
        std::future::ready(blocked.lock().expect("not poisoned").recv())
    }));
    let error = refusal(&config).await?;
    ensure!(error.kind() == ErrorKind::Config, "{error:?}");
    ensure!(error.message().contains("the password callback did not finish within 4s"), "{error}");
    Ok(guard.release().await?)
}
