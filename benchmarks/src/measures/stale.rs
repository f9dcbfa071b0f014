//! `status` and `clear` over many stale rows, each of a run of its own.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dblock::Config;
use dblock::adapter::{Limits, Scope, Statement, Table, digest};
use tokio::process::Command;

use crate::figures::heading;
use crate::tables;

const ROWS: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(url: &str) -> Result<()> {
    let locker = dblock::connect(url).await?;
    locker.named("creates the table").run(async {}).await?;
    leave_rows(url).await?;
    ensure!(locker.status().await?.len() == ROWS, "the rows do not show");
    heading(&["10,000 stale rows", ""]);
    for subcommand in ["status", "clear"] {
        let mut command = Command::new("dblock");
        command.env("DBLOCK_URL", url).arg(subcommand).stdout(Stdio::null());
        let started = Instant::now();
        ensure!(command.status().await?.success(), "{subcommand} failed");
        println!("| `dblock {subcommand}` | {:.2} s |", started.elapsed().as_secs_f64());
    }
    ensure!(locker.status().await?.is_empty(), "rows are left");
    Ok(())
}

/// As killed runs of the command leave them.
async fn leave_rows(url: &str) -> Result<()> {
    let adapter = dblock::adapter_for(&Config::new(url))?;
    let mut session = adapter.connect(Limits::new(PATIENCE, PATIENCE)).await?;
    let server = session.server();
    let (database, schema) =
        server.database.clone().zip(server.schema.clone()).context("no schema")?;
    let scope = Scope::new(&database, &schema, Table::new(&schema, "unused"));
    let row = |number: usize| {
        let name = format!("stale {number}");
        let id = String::from_iter(digest(&name).map(|byte| format!("{byte:02x}")));
        let key = (adapter.dialect().named_key)(&scope, &name);
        format!(
            "('{id}', '1', '{name}', 'bench#dblock:1:{number:016x}:1700000000:1:t:session:x:1:{key}')"
        )
    };
    let rows = Vec::from_iter((0..ROWS).map(row)).join(", ");
    let table = tables::own(url, "dblock_locks");
    let insert = format!("INSERT INTO {table} (lock_id, slot, lock_name, lockedby) VALUES {rows}");
    session.execute(&Statement::new(dblock::adapter::Kind::Other, insert, &[])).await?;
    session.close(None).await;
    Ok(())
}
