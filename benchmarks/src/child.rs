//! This program run again, for what needs a process of its own.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::contestant::Kind;
use crate::measures::{crowd, scale};
use crate::peers;

pub const TASK: &str = "BENCHMARK_CHILD";
pub const LONG_STATEMENT: &str = "long statement";

pub fn command(task: &str, url: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env(TASK, task).env("DBLOCK_URL", url);
    Ok(command)
}

pub fn start(command: &mut Command) -> Result<Child> {
    Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?)
}

pub async fn first_line(child: &mut Child) -> Result<String> {
    let output = BufReader::new(child.stdout.as_mut().context("no output")?);
    output.lines().next_line().await?.context("the child ended without a word")
}

/// `None` in the program that the user started.
pub async fn serve() -> Option<Result<()>> {
    let (task, url) = (env::var(TASK).ok()?, env::var("DBLOCK_URL").ok()?);
    Some(match Kind::ALL.into_iter().find(|kind| kind.name() == task) {
        Some(kind) => take_part(kind, &url).await,
        None if task == crowd::TASK => crowd::in_child(&url).await,
        None if task == LONG_STATEMENT => {
            println!("started");
            peers::long_statement(&url).await
        }
        None => scale::in_child(&task, &url).await,
    })
}

/// Holds the lock until it is killed.
async fn take_part(kind: Kind, url: &str) -> Result<()> {
    let mut holder = kind.connect(url).await?;
    holder.lock().await?;
    println!("held");
    std::future::pending().await
}
