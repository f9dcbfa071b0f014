//! Many contenders, taking one lock as fast as they can.

use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::child;
use crate::contestant::{Contestant, Kind};
use crate::figures::heading;

const CONTENDERS: usize = 64;
const TIME_TO_CONNECT: Duration = Duration::from_secs(3);
const WARM_UP: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(4);

pub async fn run(url: &str) -> Result<()> {
    for (title, are_processes) in [("64 processes", true), ("64 tasks of one process", false)] {
        heading(&[
            title,
            "Acquisitions a second",
            "Ratio",
            "Fewest turns",
            "Most turns",
            "Connections",
        ]);
        let mut bare = None;
        for kind in [Kind::Bare, Kind::Sqlx, Kind::Unreported] {
            if !kind.runs_on(url) {
                continue;
            }
            let start = now()? + TIME_TO_CONNECT;
            let (mut turns, connections) = if are_processes {
                let processes = (0..CONTENDERS).map(|_| in_a_process(kind, url, start));
                (try_join_all(processes).await?, CONTENDERS)
            } else {
                in_tasks(kind, url, start).await?
            };
            turns.sort_unstable();
            let rate = f64::from(turns.iter().sum::<u32>()) / LENGTH.as_secs_f64();
            let (ratio, fewest, most) =
                (rate / *bare.get_or_insert(rate), turns[0], turns[CONTENDERS - 1]);
            let name = kind.name();
            println!("| {name} | {rate:.0} | {ratio:.2} | {fewest} | {most} | {connections} |");
        }
    }
    Ok(())
}

/// Each task's turns, and the number of connections that they were taken on.
async fn in_tasks(kind: Kind, url: &str, start: Duration) -> Result<(Vec<u32>, usize)> {
    let mut tasks = vec![kind.connect(url).await?];
    while tasks.len() < CONTENDERS {
        tasks.push(match tasks[0].sibling() {
            Some(sibling) => sibling,
            None => kind.connect(url).await?,
        });
    }
    let turns = try_join_all(tasks.iter_mut().map(|task| contend(&mut **task, start))).await?;
    let shared = HashSet::<_>::from_iter(tasks.iter().flat_map(|task| task.sessions()));
    Ok((turns, if shared.is_empty() { CONTENDERS } else { shared.len() }))
}

/// The wall clock, which processes share.
pub fn now() -> Result<Duration> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?)
}

async fn in_a_process(kind: Kind, url: &str, start: Duration) -> Result<u32> {
    let mut process =
        child::start(child::command(kind.name(), url)?.arg(start.as_millis().to_string()))?;
    Ok(child::first_line(&mut process).await?.parse()?)
}

/// Counts its turns.
pub async fn contend(contender: &mut dyn Contestant, start: Duration) -> Result<u32> {
    sleep(start.saturating_sub(now()?)).await;
    let (mut turns, counted) = (0, start + WARM_UP..start + WARM_UP + LENGTH);
    while now()? < counted.end {
        contender.lock().await?;
        turns += u32::from(counted.contains(&now()?));
        contender.unlock().await?;
    }
    Ok(turns)
}
