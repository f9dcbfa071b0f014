//! A server that somebody else runs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::sql::Client;
use super::{Database, Family, Stop};

/// What the variables say of it.
#[derive(Clone, Default)]
pub(super) struct Outside {
    pub url: String,
    pub admin_url: Option<String>,
    /// A second database, with the same accounts.
    pub other_url: Option<String>,
    /// A shell command that takes one more word: `restart`, `crash` or `log`.
    pub control: Option<String>,
}

impl Outside {
    /// The database at `url`, without the changelog lock's table and those whose names start with
    /// `dblock_`, in the default schema, and on PostgreSQL without the schema `dblock`. Any other table may be somebody's.
    pub async fn emptied(&self, client: Client, url: &str) -> Result<Database> {
        let database = Database::at(client, url.to_owned()).run_by(self.admin_url.as_deref());
        // Another account may have made a table.
        let (url, family) = (database.admin_url().unwrap_or(url), Family::of(url));
        let in_schema = |schema| {
            format!(
                "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = {schema}"
            )
        };
        let listing = match family {
            Family::Sqlite => "SELECT name FROM sqlite_master WHERE type = 'table'".to_owned(),
            Family::MySql | Family::MariaDb => in_schema("DATABASE()"),
            Family::SqlServer => in_schema("SCHEMA_NAME()"),
            Family::Oracle => "SELECT table_name FROM all_tables \
                WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"
                .to_owned(),
            Family::Postgres | Family::Other => in_schema("CURRENT_SCHEMA"),
        };
        let dialect = client.adapter(url)?.dialect();
        let mut drops = Vec::new();
        for table in client.run(url, &[listing]).await?.into_iter().flatten().flatten() {
            let name = table.to_lowercase();
            if name.starts_with("dblock_") || name == "databasechangeloglock" {
                let purge = if family == Family::Oracle { " PURGE" } else { "" };
                drops.push(format!("DROP TABLE {}{purge}", dialect.quote(&table)));
            }
        }
        if family == Family::Postgres {
            drops.push("DROP SCHEMA IF EXISTS dblock CASCADE".to_owned());
        }
        client.run(url, &drops).await?;
        Ok(database)
    }

    pub async fn restart(&self, stop: Stop) -> Result<()> {
        let (server, word) = (self.clone(), if stop == Stop::Clean { "restart" } else { "crash" });
        tokio::task::spawn_blocking(move || server.order(word)).await?.map(drop)
    }

    /// What the control command prints.
    pub fn order(&self, word: &str) -> Result<String> {
        let command = format!("{} {word}", self.control.as_ref().context("it has no control")?);
        let output = Command::new("sh").args(["-c", &command]).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{command}` failed: {complaint}");
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
