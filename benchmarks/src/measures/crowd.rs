//! Many processes that wait for the changelog lock: how soon one follows another, how long the
//! unluckiest waits, and what they cost an application behind the same pooler.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, NoTls};

use crate::child;
use crate::figures::{heading, median, median_millis, millis};

pub const TASK: &str = "crowd";

const TIME_TO_START: Duration = Duration::from_secs(2);
/// Left out of the hand-overs, since the crowd is still arriving.
const TIME_TO_SETTLE: Duration = Duration::from_secs(5);
const LONG_HOLD: Duration = Duration::from_millis(300);
const QUERIES_PER_ROUND: usize = 200;
const ROUNDS: usize = 3;

/// One wait, in milliseconds on the wall clock. One that the end cut short has no release.
struct Turn {
    asked: f64,
    granted: f64,
    released: Option<f64>,
}

pub async fn run(url: &str) -> Result<()> {
    heading(&["A crowd", ""]);
    let mut turns = crowd(url, 101, Duration::from_millis(100), Duration::from_secs(20)).await?;
    turns.retain(|turn| turn.released.is_some());
    turns.sort_by(|a, b| a.granted.total_cmp(&b.granted));
    let settled = turns.first().context("nobody had a turn")?.granted + millis(TIME_TO_SETTLE);
    turns.retain(|turn| turn.granted > settled);
    let gaps = turns.windows(2).filter_map(|pair| Some(pair[1].granted - pair[0].released?));
    println!("| release to next holder, with 100 waiters | {:.1} ms |", median(gaps));

    for count in [12, 20] {
        let turns = crowd(url, count, LONG_HOLD, Duration::from_secs(45)).await?;
        let longest = turns.iter().map(|turn| turn.granted - turn.asked).fold(0.0, f64::max);
        println!(
            "| the longest wait among {count}, with 300 ms holds | {:.1} s; {:.2} times arrival order |",
            longest / 1000.0,
            longest / millis(LONG_HOLD * (count - 1)),
        );
    }
    Ok(())
}

/// For the URL of a PgBouncer with its default pool.
pub async fn behind_pooler(url: &str) -> Result<()> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let guard = dblock::connect(url).await?.changelog().acquire().await?;
    let (mut alone, mut beside) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        time_queries(&client, &mut alone).await?;
        let mut waiters = std::pin::pin!(crowd(url, 25, Duration::ZERO, 2 * TIME_TO_SETTLE));
        let queries = async {
            sleep(TIME_TO_START + TIME_TO_SETTLE).await;
            time_queries(&client, &mut beside).await
        };
        tokio::select! {
            ended = &mut waiters => ensure!(ended.map(|_| false)?, "the queries outlasted the waiters"),
            timed = queries => timed?,
        }
    }
    guard.release().await?;
    heading(&["An application's `select 1`", "Median", "Mean"]);
    let mean = |times: &[Duration]| millis(times.iter().sum()) / times.len() as f64;
    for (title, times) in [("beside a holder", &alone), ("and 25 waiters", &beside)] {
        println!("| {title} | {:.3} ms | {:.3} ms |", median_millis(times), mean(times));
    }
    let ratios = (median_millis(&beside) / median_millis(&alone), mean(&beside) / mean(&alone));
    println!("| ratio | {:.2} | {:.2} |", ratios.0, ratios.1);
    Ok(())
}

async fn time_queries(client: &Client, times: &mut Vec<Duration>) -> Result<()> {
    for _ in 0..QUERIES_PER_ROUND {
        sleep(Duration::from_millis(10)).await;
        let started = Instant::now();
        client.simple_query("select 1").await?;
        times.push(started.elapsed());
    }
    Ok(())
}

/// Each process asks again as soon as it has released.
async fn crowd(url: &str, count: u32, hold: Duration, length: Duration) -> Result<Vec<Turn>> {
    let start = now()? + TIME_TO_START;
    let times = [start, start + length, hold].map(|time| time.as_millis().to_string());
    let one = async |_| {
        let mut process = child::start(child::command(TASK, url)?.args(&times))?;
        let line = child::first_line(&mut process).await?;
        Ok::<_, anyhow::Error>(line.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?)
    };
    let mut turns = Vec::new();
    for times in try_join_all((0..count).map(one)).await? {
        turns.extend(times.chunks(3).filter_map(|times| {
            let released = times.get(2).copied();
            Some(Turn { asked: times[0], granted: *times.get(1)?, released })
        }));
    }
    Ok(turns)
}

pub async fn in_child(url: &str) -> Result<()> {
    let times = env::args().skip(1).map(|millis| millis.parse().map(Duration::from_millis));
    let times = times.collect::<Result<Vec<_>, _>>()?;
    let [start, end, hold] = *times.first_chunk().context("three times are needed")?;
    let locker = dblock::locker(&dblock::Config::new(url))?;
    let mut noted = Vec::new();
    sleep(start.saturating_sub(now()?)).await;
    while now()? < end {
        noted.push(now()?);
        let granted = timeout(end.saturating_sub(now()?), locker.changelog().acquire()).await;
        noted.push(now()?);
        let Ok(guard) = granted else { break };
        let guard = guard?;
        sleep(hold).await;
        noted.push(now()?);
        guard.release().await?;
    }
    locker.close().await;
    println!("{}", Vec::from_iter(noted.into_iter().map(|at| millis(at).to_string())).join(" "));
    Ok(())
}

/// Processes compare their times.
fn now() -> Result<Duration> {
    Ok(std::time::UNIX_EPOCH.elapsed()?)
}
