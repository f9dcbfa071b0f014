//! The database that the measures run on.

use std::time::Duration;

use anyhow::Result;
use dblock::Config;
use dblock::adapter::{Limits, Statement};

const PATIENCE: Duration = Duration::from_secs(60);

/// Gives it a table of an application's, so that dblock's own need not wait for one.
pub async fn put_in_use(url: &str) -> Result<()> {
    let adapter = dblock::adapter_for(&Config::new(url))?;
    let mut session = adapter.connect(Limits::new(PATIENCE, PATIENCE)).await?;
    session
        .execute(&Statement::new(
            dblock::adapter::Kind::Other,
            "CREATE TABLE IF NOT EXISTS orders (n INT)",
            &[],
        ))
        .await?;
    session.close(None).await;
    Ok(())
}

/// One of dblock's tables, where it goes by default.
pub fn own(url: &str, name: &str) -> String {
    if url.starts_with("postgres") { format!("dblock.{name}") } else { name.to_owned() }
}
