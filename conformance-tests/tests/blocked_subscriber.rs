//! A subscriber that never returns holds up every other test's log, so it has a process to itself.

use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::{Config, ErrorKind};
use dblock_conformance::servers::Server;
use tokio::time::timeout;

struct FullPipe;

impl std::io::Write for FullPipe {
    fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
        loop {
            std::thread::park();
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn it_delays_neither_a_grant_nor_a_ping_nor_a_loss() -> Result<()> {
    let mut places = Vec::new();
    for name in ["postgres18", "mariadb"] {
        let server = Server::start(name).await?;
        places.push((server.empty_database().await?, server));
    }
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    tracing::subscriber::set_global_default(subscriber.with_writer(|| FullPipe).finish())?;
    for (database, _) in &places {
        let mut config = Config::new(database.url());
        config.heartbeat_timeout = Some(Duration::from_secs(3));
        let lock = dblock::locker(&config)?.named("job").wait(Duration::from_secs(4));
        let story = async {
            let guard = lock.acquire().await?;
            // This outlasts the idle limit, so pings must have been sent.
            let rival = lock.acquire().await;
            ensure!(rival.is_err_and(|error| error.kind() == ErrorKind::TimedOut));
            guard.check()?;
            lock.force_clear().await?;
            guard.lost().await;
            Ok(())
        };
        timeout(Duration::from_secs(60), story).await??;
    }
    Ok(())
}
