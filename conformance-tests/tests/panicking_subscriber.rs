//! A subscriber is global, so one that panics has a process to itself.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};
use tracing_subscriber::fmt::format::FmtSpan;

static PANICS: AtomicUsize = AtomicUsize::new(0);

fn writer() -> std::io::Sink {
    if std::thread::current().name() == Some("dblock-log") {
        PANICS.fetch_add(1, Ordering::Relaxed);
        panic!("the subscriber is broken");
    }
    std::io::sink()
}

#[tokio::test]
async fn it_costs_neither_the_process_nor_later_events() -> Result<()> {
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let subscriber = subscriber.with_span_events(FmtSpan::CLOSE | FmtSpan::NEW).with_writer(writer);
    tracing::subscriber::set_global_default(subscriber.finish())?;
    let folder = tempfile::tempdir()?;
    let locker = dblock::connect(format!("sqlite:{}/app.db", folder.path().display())).await?;
    for _ in 0..2 {
        let before = PANICS.load(Ordering::Relaxed);
        locker.named("job").run(async {}).await?;
        let event = async {
            while PANICS.load(Ordering::Relaxed) == before {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(30), event).await.context("no event reached the subscriber")?;
    }
    Ok(())
}
