//! The command over a short journal and a long one. Every run in them is a success with an id, of one
//! lock, so none is ever removed.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dblock::Config;
use dblock::adapter::{Limits, Statement, digest};
use tokio::process::Command;

use crate::figures::{heading, median_millis};
use crate::tables;

const SIZES: [usize; 2] = [100, 100_000];
const ROWS_PER_INSERT: usize = 5000;
const SAMPLES: usize = 11;
const PATIENCE: Duration = Duration::from_secs(60);

/// `NEW` is an id that no run has had.
const CALLS: [&str; 6] = [
    "history",
    "history --lock job",
    "run --lock job --once 7 -- false",
    "run --lock job --min-interval 1h -- false",
    "run --lock job --once NEW -- true",
    "history --json",
];

pub async fn run(url: &str) -> Result<()> {
    let mut times = Vec::new();
    for size in SIZES {
        fill(url, size).await?;
        let mut medians = Vec::new();
        for words in CALLS {
            medians.push(time(url, words).await?);
        }
        times.push(medians);
    }
    heading(&["Runs in the journal", "100", "100,000", "Ratio"]);
    for ((words, short), long) in CALLS.iter().zip(&times[0]).zip(&times[1]) {
        println!("| `{words}` | {short:.0} ms | {long:.0} ms | {:.1} |", long / short);
    }
    Ok(())
}

async fn time(url: &str, words: &str) -> Result<f64> {
    let mut samples = Vec::new();
    for sample in 0..SAMPLES {
        let mut command = Command::new("dblock");
        command.args(words.replace("NEW", &format!("new-{sample}")).split(' '));
        command.env("DBLOCK_URL", url).env("DBLOCK_QUIET", "1").stdout(Stdio::null());
        let started = Instant::now();
        ensure!(command.status().await?.success(), "{words} failed");
        samples.push(started.elapsed());
    }
    Ok(median_millis(&samples))
}

/// One real run, and copies of its entry.
async fn fill(url: &str, size: usize) -> Result<()> {
    let adapter = dblock::adapter_for(&Config::new(url))?;
    let mut session = adapter.connect(Limits::new(PATIENCE, PATIENCE)).await?;
    let table = tables::own(url, "dblock_runs");
    session
        .execute(&Statement::new(
            dblock::adapter::Kind::Other,
            format!("DROP TABLE IF EXISTS {table}"),
            &[],
        ))
        .await?;
    dblock::connect(url).await?.named("job").recorded().run(async |_| anyhow::Ok(())).await?;
    let first = Statement::inquiry(format!("SELECT lock_id, started_ms FROM {table}"), &[]);
    let first = Vec::from_iter(session.query(&first).await?.into_iter().flatten().flatten());
    let (lock, started) = (&first[0], &first[1]);
    let row = |number: &usize| {
        let hash = String::from_iter(digest(&number.to_string()).map(|byte| format!("{byte:02x}")));
        format!(
            "('{lock}', {number}, '{number:016x}', 'job', 'succeeded', 'bench', '{number}', '{hash}', \
             {started} - {size} + {number})"
        )
    };
    for numbers in Vec::from_iter(2..=size).chunks(ROWS_PER_INSERT) {
        let insert = format!(
            "INSERT INTO {table} (lock_id, run_number, run_id, lock_name, outcome, run_by, once_id, \
             once_hash, started_ms) VALUES {}",
            Vec::from_iter(numbers.iter().map(row)).join(", ")
        );
        session.execute(&Statement::new(dblock::adapter::Kind::Other, insert, &[])).await?;
    }
    session.close(None).await;
    Ok(())
}
