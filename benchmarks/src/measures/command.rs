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
const DESCENDANTS: usize = 100;
/// For a statement to begin, and for its session to be noted.
const SETTLING: Duration = Duration::from_secs(1);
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
    after_kill_in_statement(url).await?;
    while_holding(url, 1).await?;
    while_holding(url, DESCENDANTS).await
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

/// Every process of the run is killed at once, as a pod's are.
async fn after_kill_in_statement(url: &str) -> Result<()> {
    let start = || {
        let program = std::env::current_exe()?;
        child::start(dblock(url).env(child::TASK, child::LONG_STATEMENT).arg(program))
    };
    let (mut current, mut samples) = (start()?, Vec::new());
    child::first_line(&mut current).await?;
    for sample in 0..=KILLS {
        let mut next = if sample < KILLS { start()? } else { holder(url)? };
        sleep(SETTLING + queueing(sample)).await;
        let pids = family_of(&current)?.into_iter().map(|process| process.pid.to_string());
        let killed = Instant::now();
        time(Command::new("sh").args(["-c", "kill -STOP $@; kill -KILL $@", "sh"]).args(pids))
            .await?;
        child::first_line(&mut next).await?;
        samples.push(killed.elapsed());
        current = next;
    }
    println!(
        "| the same, all killed in an untagged statement | {:.1} ms |",
        median_millis(&samples)
    );
    Ok(())
}

/// The process and its descendants.
fn family_of(child: &Child) -> Result<Vec<Process>> {
    let mut pids = vec![i32::try_from(child.id().context("it has ended")?)?];
    let all = procfs::process::all_processes()?.flatten();
    let all = Vec::from_iter(all.filter_map(|process| process.stat().ok()));
    let mut searched = 0;
    while let Some(&parent) = pids.get(searched) {
        pids.extend(all.iter().filter(|stat| stat.ppid == parent).map(|stat| stat.pid));
        searched += 1;
    }
    Ok(pids.into_iter().map(Process::new).collect::<Result<_, _>>()?)
}

async fn while_holding(url: &str, descendants: usize) -> Result<()> {
    let script = format!(
        "for i in $(seq 2 {descendants}); do sleep 600 & done; echo started; exec sleep 600"
    );
    let mut holder = child::start(dblock(url).args(["sh", "-c", &script]))?;
    child::first_line(&mut holder).await?;
    sleep(SETTLING).await;
    let mut processes = family_of(&holder)?;
    let program = processes[0].exe()?;
    processes.retain(|process| process.exe().is_ok_and(|exe| exe == program));

    let before = cpu_time(&processes)?;
    sleep(HOLD).await;
    let share = (cpu_time(&processes)? - before).div_duration_f64(HOLD);
    let resident = processes.iter().map(resident_bytes).sum::<Result<u64>>()?;
    println!(
        "| resident, its {} processes summed | {:.1} MB |",
        processes.len(),
        megabytes(resident)
    );
    println!(
        "| CPU while holding, with {descendants} descendants | {:.3}% of a core |",
        share * 100.0
    );
    Ok(())
}
