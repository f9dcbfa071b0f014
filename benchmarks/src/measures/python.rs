//! The Python package beside its peers, which are all for PostgreSQL. `python.py` does the timing.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::network::Network;

pub fn run(url: &str) -> Result<()> {
    if !url.starts_with("postgres") {
        return Ok(());
    }
    let (network, script) = (Network::to(url)?, concat!(env!("CARGO_MANIFEST_DIR"), "/python.py"));
    let status = Command::new("python3").args([script, url, &network.url]).status()?;
    ensure!(status.success(), "python.py failed ({status})");
    Ok(())
}
