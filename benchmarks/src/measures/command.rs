//! What the command costs: its start, its hand-over after a kill, and its size while it holds.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::handover::queueing;
use crate::contestant::is_postgres;
use crate::figures::{heading, median, median_millis, megabytes};
use crate::network::Network;
use crate::usage::{cpu_time, resident_bytes};
use crate::{child, peers};

const STARTS: usize = 51;
const COUNTS: usize = 7;
const KILLS: u64 = 21;
const HOLD: Duration = Duration::from_secs(10);

pub async fn run(url: &str) -> Result<()> {
    heading(&["The command", ""]);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..STARTS {
        ours.push(time(dblock(url).arg("true")).await?);
        if is_postgres(url) {
            theirs.push(time(Command::new("psql").args(["-X", "-c", "select 1", url])).await?);
        }
    }
    let ours = median_millis(&ours);
    println!("| `dblock run -- true` | {ours:.1} ms |");
    if is_postgres(url) {
        let theirs = median_millis(&theirs);
        println!("| `psql -c 'select 1'` | {theirs:.1} ms; ratio {:.2} |", ours / theirs);
    }
    round_trips(url).await?;
    after_kill(url).await?;
    while_holding(url).await
}

fn dblock(url: &str) -> Command {
    let mut command = Command::new("dblock");
    command.env("DBLOCK_URL", url).args(["run", "-q", "--"]);
    command
}

fn holder(url: &str) -> Result<Child> {
    child::start(dblock(url).args(["sh", "-c", "echo started; exec sleep 600"]))
}

async fn time(command: &mut Command) -> Result<Duration> {
    let started = Instant::now();
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).status().await?;
    ensure!(status.success(), "{} failed", command.as_std().get_program().display());
    Ok(started.elapsed())
}

/// The test servers want a password, so its exchanges are taken off: a login counts as one.
async fn round_trips(url: &str) -> Result<()> {
    let url = if is_postgres(url) { &format!("{url}?sslmode=disable") } else { url };
    let network = Network::to(url)?;
    let for_password = peers::after_login(&network.url, || network.round_trips()).await? - 1;
    for names in [0, 100] {
        let mut trips = Vec::new();
        for _ in 0..COUNTS {
            let network = Network::to(url)?;
            let mut command = Command::new("dblock");
            command.env("DBLOCK_URL", &network.url).args(["run", "-q"]);
            command.args((0..names).map(|number| format!("--lock=name {number}")));
            time(command.args(["--", "true"])).await?;
            trips.push((network.round_trips() - for_password) as f64);
        }
        let lock = if names == 0 { "the changelog lock" } else { "100 names" };
        println!("| round trips of a cold run, with {lock} | {} |", median(trips));
    }
    Ok(())
}

async fn after_kill(url: &str) -> Result<()> {
    let (mut current, mut samples) = (holder(url)?, Vec::new());
    child::first_line(&mut current).await?;
    for sample in 0..KILLS {
        let mut next = holder(url)?;
        sleep(queueing(sample)).await;
        let killed = Instant::now();
        current.kill().await?;
        child::first_line(&mut next).await?;
        samples.push(killed.elapsed());
        current = next;
    }
    println!("| kill -9 to the successor's command | {:.1} ms |", median_millis(&samples));
    Ok(())
}

async fn while_holding(url: &str) -> Result<()> {
    let mut holder = holder(url)?;
    child::first_line(&mut holder).await?;
    let first = Process::new(holder.id().context("it has ended")?.try_into()?)?;
    let (program, parent) = (first.exe()?, first.pid);
    let is_helper = |process: &Process| {
        process.stat().is_ok_and(|stat| stat.ppid == parent)
            && process.exe().is_ok_and(|exe| exe == program)
    };
    let helpers = procfs::process::all_processes()?.flatten().filter(is_helper);
    let processes = helpers.chain([first]).collect::<Vec<_>>();

    let before = cpu_time(&processes)?;
    sleep(HOLD).await;
    let share = (cpu_time(&processes)? - before).div_duration_f64(HOLD);
    let resident = processes.iter().map(resident_bytes).sum::<Result<u64>>()?;
    println!(
        "| resident, its {} processes summed | {:.1} MB |",
        processes.len(),
        megabytes(resident)
    );
    println!("| CPU while holding | {:.3}% of a core |", share * 100.0);
    Ok(())
}
