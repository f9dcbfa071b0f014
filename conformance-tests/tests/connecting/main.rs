//! The URLs that people already have lead to the right database.

mod accounts;
mod addresses;
mod forms;
mod logins;
mod renewal;
mod schemas;
mod silence;

use anyhow::{Context, Result, bail, ensure};
use dblock::{Config, Error};
use dblock_conformance::servers::Database;

/// One server for each driver and each way of logging in.
const SERVERS: [&str; 3] = ["postgres18", "mariadb", "mysql9"];

/// Proves that `config` leads to `database`: a lock taken through it keeps the owner out.
async fn assert_reaches(config: &Config, database: &Database) -> Result<()> {
    let locker = dblock::connect_with(config).await?;
    let guard = locker.named("proof").try_acquire().await?.context("a free lock was busy")?;
    let owner = dblock::connect(database.url()).await?;
    ensure!(owner.named("proof").try_acquire().await?.is_none(), "it leads somewhere else");
    Ok(guard.release().await?)
}

async fn assert_all_reach(urls: &[String], database: &Database) -> Result<()> {
    for url in urls {
        assert_reaches(&Config::new(url), database).await.with_context(|| url.clone())?;
    }
    Ok(())
}

async fn refusal(config: &Config) -> Result<Error> {
    match dblock::connect_with(config).await {
        Ok(_) => bail!("it connected"),
        Err(error) => Ok(error),
    }
}

fn scheme(database: &Database) -> &str {
    database.url().split(':').next().unwrap_or_default()
}

fn account(database: &Database) -> String {
    format!("{}:{}", database.user(), database.password())
}

fn address(database: &Database) -> Result<String> {
    Ok(database.address().context("the server has no address")?.to_string())
}

fn escape(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
