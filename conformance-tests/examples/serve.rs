//! Runs test servers for trying things by hand, until standard input closes:
//!
//! ```text
//! cargo run -p dblock-conformance --example serve postgres18 mysql9
//! ```
//!
//! `pgpool` is Pgpool-II, in front of a PostgreSQL 15 and its standby. Settings follow a name after commas:
//! `postgres18,max_connections=100`.

use anyhow::{Context, Result, ensure};
use dblock_conformance::servers::{Options, REQUIRED, Server};

#[tokio::main]
async fn main() -> Result<()> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    ensure!(!names.is_empty(), "name the servers to run: {}", REQUIRED.join(" "));
    let mut servers = Vec::new();
    for name in names {
        let mut words = name.split(',');
        let product = words.next().filter(|&word| word != "pgpool").unwrap_or("postgres15");
        let mut options = Options::default();
        options.settings.extend(words.map(str::to_owned));
        let server = Server::start_with(product, options).await?;
        let database = server.empty_database().await?;
        let mut url = database.url().to_owned();
        if name == "pgpool" {
            let standby = server.standby().await?;
            let pgpool = server.pgpool(&standby, Options::default()).await?;
            url = database.url_through(pgpool.port().context("no port")?);
            servers.extend([pgpool, standby]);
        }
        println!("{name} {url}");
        if let Some(url) = database.admin_url() {
            println!("{name}-admin {url}");
        }
        servers.push(server);
    }
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    Ok(())
}
