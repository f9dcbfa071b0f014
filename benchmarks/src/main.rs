//! dblock beside the bare drivers and other lock crates. `docs/benchmarks.md` has the method.

mod child;
mod contestant;
mod figures;
mod measures;
mod network;
mod peers;
mod tables;
mod usage;

use std::env;

use anyhow::{Result, ensure};

use crate::measures::{command, crowd, cycle, handover, journal, liquibase, python, scale, stale};

const USAGE: &str = "usage: dblock-benchmarks URL... [MEASURE]...
MEASURE is cycle, handover, crowd, pooler, command, stale, journal, scale, liquibase or python. The default is all.
A URL that leads through a pooler is for `pooler` and `liquibase` alone.
`dblock`, `psql`, `java` and `python3` are taken from the PATH.";

// One thread is the bare driver's best case: its connection task runs where its caller does.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Some(outcome) = child::serve().await {
        return outcome;
    }
    let (urls, chosen): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|arg| arg.contains("://"));
    let all = [
        "cycle",
        "handover",
        "crowd",
        "pooler",
        "command",
        "stale",
        "journal",
        "scale",
        "liquibase",
        "python",
    ];
    ensure!(!urls.is_empty() && chosen.iter().all(|name| all.contains(&name.as_str())), USAGE);
    for url in &urls {
        tables::put_in_use(url).await?;
        let checks = dblock::connect(url).await?.changelog().diagnose().await?;
        let server = checks.iter().find(|check| check.subject == "server");
        let is_pooled = checks
            .iter()
            .any(|check| check.subject == "pooler" && check.detail.starts_with("found"));
        let is_wanted = |name: &&str| {
            (chosen.is_empty() || chosen.iter().any(|c| c == name))
                && (*name == "liquibase" || (*name == "pooler") == is_pooled)
        };
        let through = if is_pooled { ", through a pooler" } else { "" };
        println!("\n# {}{through}", server.map_or("server", |check| &check.detail));
        for name in all.into_iter().filter(is_wanted) {
            match name {
                "crowd" => crowd::run(url).await?,
                "pooler" => crowd::behind_pooler(url).await?,
                "stale" => stale::run(url).await?,
                "journal" => journal::run(url).await?,
                "cycle" => cycle::run(url).await?,
                "handover" => handover::run(url).await?,
                "command" => command::run(url).await?,
                "liquibase" => liquibase::run(url, is_pooled).await?,
                "python" => python::run(url)?,
                _ => scale::run(url).await?,
            }
        }
    }
    Ok(())
}
