//! Proxies and managed servers. Pgpool-II is real. For the others, a relay in front of a real server
//! imitates the behaviour that their source or manual gives.

mod imitation;
mod mysql;
mod pgpool;
mod postgres;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dblock::{Check, Config, Locker, Strategy, Verdict};

fn brisk(url: &str) -> Config {
    let mut config = Config::new(url);
    config.heartbeat_timeout = Some(Duration::from_secs(6));
    config
}

/// Each kind of lock taken through `proxied` keeps out a client of `direct`, and the other way round.
async fn assert_locks_work(proxied: &str, direct: &str) -> Result<()> {
    for strategy in [Strategy::Session, Strategy::Table] {
        let locker = |url| {
            let mut config = brisk(url);
            config.strategy = strategy;
            dblock::locker(&config)
        };
        let (proxied, direct) = (locker(proxied)?, locker(direct)?);
        for names in [&["changelog"][..], &["job"], &["a", "b"]] {
            let context = || format!("{strategy} {names:?}");
            assert_keeps_out(&proxied, &direct, names).await.with_context(context)?;
            assert_keeps_out(&direct, &proxied, names).await.with_context(context)?;
        }
        let checks = proxied.changelog().diagnose().await?;
        let is_sound = |check: &Check| matches!(check.verdict, Verdict::Ok | Verdict::Warning);
        ensure!(checks.iter().all(is_sound), "{checks:?}");
        proxied.close().await;
    }
    Ok(())
}

async fn assert_keeps_out(holder: &Locker, rival: &Locker, names: &[&str]) -> Result<()> {
    let names = names.iter().copied();
    let guard = holder.all(names.clone()).acquire().await?;
    let waited = rival.all(names.clone()).wait(Duration::from_millis(100)).acquire().await;
    ensure!(waited.is_err_and(|error| error.kind() == dblock::ErrorKind::TimedOut), "no timeout");
    let seen = rival.all(names).status().await?;
    ensure!(!seen.is_empty() && seen.iter().all(|holder| holder.tag == guard.tag()), "{seen:?}");
    Ok(guard.release().await?)
}

async fn warnings(url: &str) -> Result<String> {
    let checks = dblock::locker(&Config::new(url))?.changelog().diagnose().await?;
    let warnings = checks.into_iter().filter(|check| check.verdict == Verdict::Warning);
    Ok(warnings.map(|check| check.detail + "\n").collect())
}
