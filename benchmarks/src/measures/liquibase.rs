//! From the end of one Liquibase's hold to the grant of another, for each of its lock services.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::sleep;
use url::Url;

use crate::contestant::is_postgres;
use crate::figures::{heading, median_millis, millis};

const BUILT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../liquibase/target");
const SAMPLES: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    Jar,
    Own,
    Plugin,
    Stock,
}

#[derive(Clone, Copy)]
enum End {
    Release,
    Kill,
}

pub async fn run(url: &str, is_pooled: bool) -> Result<()> {
    heading(&[
        "Next Liquibase after",
        "Release",
        "Longest",
        "Ratio",
        "kill -9",
        "Longest",
        "Ratio",
    ]);
    let (mut jar_released, mut jar_killed) = (None, None);
    for (name, lock, applies) in [
        ("the jar", Lock::Jar, true),
        // Behind a pooler that shares its sessions, these two exclude nobody.
        ("Liquibase's own session lock", Lock::Own, is_postgres(url) && !is_pooled),
        ("liquibase-sessionlock", Lock::Plugin, !is_pooled),
        ("stock Liquibase", Lock::Stock, true),
    ] {
        if !applies {
            continue;
        }
        let released = cells(&samples(url, lock, End::Release).await?, &mut jar_released);
        let killed = match lock {
            // Its row would stay for ever.
            Lock::Stock => "never | | ".to_owned(),
            _ => cells(&samples(url, lock, End::Kill).await?, &mut jar_killed),
        };
        println!("| {name} | {released} | {killed} |");
    }
    Ok(())
}

/// The ratio is to the first median that this is given.
fn cells(samples: &[Duration], first: &mut Option<f64>) -> String {
    let median = median_millis(samples);
    let longest = millis(samples.iter().copied().max().unwrap_or_default());
    format!("{median:.0} ms | {longest:.0} ms | {:.1}", median / *first.get_or_insert(median))
}

/// A service migrates once, so each sample has new JVMs.
async fn samples(url: &str, lock: Lock, end: End) -> Result<Vec<Duration>> {
    let mut samples = Vec::new();
    for sample in 0..SAMPLES {
        let (mut holder, mut waiter) = (Service::start(url, lock)?, Service::start(url, lock)?);
        holder.tell("lock").await?;
        holder.has_obeyed().await?;
        waiter.tell("lock").await?;
        waiter.says_that_it_waits().await?;
        // The ends are spread evenly over the 10 s for which Liquibase sleeps between its tries.
        sleep(Duration::from_secs(5) * (2 * sample + 1) / SAMPLES).await;

        let ended = Instant::now();
        match end {
            End::Release => holder.tell("unlock").await?,
            End::Kill => holder.child.start_kill()?,
        }
        waiter.has_obeyed().await?;
        samples.push(ended.elapsed());
        waiter.tell("unlock").await?;
        waiter.has_obeyed().await?;
    }
    Ok(samples)
}

/// `Service.java`, on Liquibase 5.
struct Service {
    child: Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    log: Lines<BufReader<ChildStderr>>,
}

impl Service {
    fn start(url: &str, lock: Lock) -> Result<Self> {
        let mut path = format!("{BUILT}/test-classes:{BUILT}/rig/shared/*:{BUILT}/rig/newest.jar");
        let mut java = Command::new("java");
        match lock {
            Lock::Jar => path += &format!(":{BUILT}/rig/dblock-liquibase.jar"),
            Lock::Plugin => path += &format!(":{BUILT}/rig/liquibase-sessionlock.jar"),
            Lock::Own => _ = java.arg("-Dliquibase.useSessionLock=true"),
            Lock::Stock => {}
        }
        java.args(["-Dliquibase.analytics.enabled=false", "-cp", &path]);
        java.arg("dblock.liquibase.rig.Service").args(jdbc_login(url)?).kill_on_drop(true);
        let mut child =
            java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        Ok(Self {
            orders: child.stdin.take().context("no input")?,
            answers: BufReader::new(child.stdout.take().context("no output")?).lines(),
            log: BufReader::new(child.stderr.take().context("no log")?).lines(),
            child,
        })
    }

    async fn tell(&mut self, order: &str) -> Result<()> {
        Ok(self.orders.write_all(format!("0 {order}\n").as_bytes()).await?)
    }

    async fn has_obeyed(&mut self) -> Result<()> {
        let answer = self.answers.next_line().await?.context("the service has ended")?;
        ensure!(answer.starts_with("0 ok"), "{answer}");
        Ok(())
    }

    async fn says_that_it_waits(&mut self) -> Result<()> {
        loop {
            let line = self.log.next_line().await?.context("the service has ended")?;
            if line.to_lowercase().contains("waiting for") {
                return Ok(());
            }
        }
    }
}

fn jdbc_login(url: &str) -> Result<[String; 3]> {
    let parts = Url::parse(url)?;
    let host = parts.host_str().context("the URL has no host")?;
    let place = format!("{host}:{}{}", parts.port().context("the URL has no port")?, parts.path());
    let jdbc_url = if is_postgres(url) {
        // A pooler may not follow prepared statements.
        format!("jdbc:postgresql://{place}?prepareThreshold=0")
    } else {
        format!("jdbc:mysql://{place}?sslMode=DISABLED&allowPublicKeyRetrieval=true")
    };
    Ok([jdbc_url, parts.username().to_owned(), parts.password().unwrap_or_default().to_owned()])
}
