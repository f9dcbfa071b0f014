use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use dblock_conformance::Relay;
use dblock_conformance::servers::{Database, Family, Server};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Call, Run, Unsupported, until};

pub const DBLOCK: &str = env!("CARGO_BIN_EXE_dblock");

/// A script that prints its process id, and lasts until its standard input is closed.
pub const HOLD: &str = "echo $$; cat > /dev/null";

/// An empty folder, where programs start, and a database with one table.
pub struct Scene<'a> {
    pub runtime: &'a Runtime,
    pub server: &'a Server,
    pub database: Database,
    pub family: Family,
    folder: TempDir,
}

impl<'a> Scene<'a> {
    pub fn new(runtime: &'a Runtime, server: &'a Server) -> Result<Self> {
        let database = runtime.block_on(server.empty_database())?;
        runtime.block_on(database.put_in_use())?;
        Ok(Self { runtime, server, database, family: server.family(), folder: TempDir::new()? })
    }

    /// A program with no settings in its environment.
    pub fn call(&self, program: impl AsRef<OsStr>) -> Call {
        Call::new(self.folder.path(), program)
    }

    /// The same, with `DBLOCK_URL`, and with dblock on the path.
    pub fn shell(&self, script: &str) -> Call {
        self.call("sh").args(["-c", script]).env("DBLOCK_URL", self.database.url())
    }

    /// `unshare FLAGS sh -c SCRIPT`
    pub fn unshare(&self, flags: &str, script: &str) -> Call {
        self.call("unshare").args(flags.split_whitespace()).args(["sh", "-c", script])
    }

    /// Leaves the case out unless this account may run that.
    pub fn require_unshare(&self, flags: &str, script: &str) -> Result<()> {
        if self.unshare(flags, script).exits(0).is_err() {
            bail!(Unsupported("this account cannot make the namespaces that the case needs"));
        }
        Ok(())
    }

    /// dblock with no settings. `words` is split at spaces.
    pub fn bare(&self, words: &str) -> Call {
        self.call(DBLOCK).args(words.split_whitespace())
    }

    /// dblock on this scene's database.
    pub fn dblock(&self, words: &str) -> Call {
        self.bare(words).env("DBLOCK_URL", self.database.url())
    }

    /// `dblock run OPTIONS -- sh -c SCRIPT`
    pub fn run(&self, options: &str, script: &str) -> Call {
        self.dblock(&format!("run {options}")).args(["--", "sh", "-c", script])
    }

    /// A run that has the lock, and keeps it until it is told to [`end`](Run::end).
    pub fn holder(&self, options: &str) -> Result<Run> {
        self.run(options, HOLD).holding()
    }

    /// A run that has said that it waits.
    pub fn waiter(&self, options: &str, script: &str) -> Result<Run> {
        let mut waiter = self.run(options, script).start()?;
        waiter.has_said("waiting for")?;
        Ok(waiter)
    }

    /// Leaves the row of a run that was killed outright.
    pub fn leave_stale_row(&self, options: &str) -> Result<()> {
        self.holder(options)?.kill_everything()?;
        let is_stale = |holder: &Value| holder["state"] == "stale";
        until("the session to end", || Ok(self.holders()?.iter().all(is_stale)))
    }

    pub fn holders(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.dblock("status --json").exits(0)?.output)?)
    }

    /// A relay, and the URL that leads through it.
    pub fn relay(&self) -> Result<(Relay, String)> {
        let relay = Relay::start(self.database.address().context("the server has no address")?)?;
        let url = self.database.url_through(relay.port());
        Ok((relay, url))
    }

    /// The first value that the statement gives, or an empty text.
    pub fn sql(&self, statement: &str) -> Result<String> {
        let rows = self.runtime.block_on(self.database.sql(statement))?;
        Ok(rows.into_iter().flatten().next().flatten().unwrap_or_default())
    }

    pub fn admin_sql(&self, statement: &str) -> Result<()> {
        self.runtime.block_on(self.database.admin_sql(statement)).map(drop)
    }

    /// The URL and the name of a new account with no rights on tables.
    pub fn stranger(&self) -> Result<(String, String)> {
        let url = self.runtime.block_on(self.database.stranger_url())?.context("no account")?;
        let name = url.split([':', '/']).nth(3).context("no user")?.to_owned();
        Ok((url, name))
    }

    pub fn url_without_password(&self) -> String {
        self.database.url().replace(&format!(":{}@", self.database.password()), "@")
    }

    pub fn url_without_account(&self) -> String {
        let database = &self.database;
        database.url().replace(&format!("{}:{}@", database.user(), database.password()), "")
    }

    /// Writes a file that only its owner can read.
    pub fn write_secret(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        self.write(name, contents)?;
        Ok(fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600))?)
    }

    /// Leaves the database without any table.
    pub fn make_new(&self) -> Result<()> {
        self.runtime.block_on(self.database.make_new())
    }

    /// The changelog lock is reported there from then on.
    pub fn create_liquibases_table(&self) -> Result<()> {
        self.run("--table DATABASECHANGELOGLOCK", "true").exits(0).map(drop)
    }

    /// One of dblock's tables, where a run with no option puts it.
    pub fn own_table(&self, name: &str) -> String {
        if self.family == Family::Postgres { format!("dblock.{name}") } else { name.to_owned() }
    }

    /// Takes row 1 as stock Liquibase does.
    pub fn leave_foreign_row(&self, text: &str) -> Result<()> {
        self.create_liquibases_table()?;
        let update = "UPDATE DATABASECHANGELOGLOCK SET LOCKED = TRUE, LOCKEDBY =";
        self.sql(&format!("{update} '{text}'")).map(drop)
    }

    pub fn has_lock_table(&self) -> bool {
        let has = |table: &str| self.sql(&format!("SELECT 1 FROM {table}")).is_ok();
        let beside = self.family == Family::Sqlite && has("\"dblock-rows\".dblock_locks");
        has("DATABASECHANGELOGLOCK") || has(&self.own_table("dblock_locks")) || beside
    }

    pub fn locked_by(&self) -> Result<String> {
        self.sql("SELECT LOCKEDBY FROM DATABASECHANGELOGLOCK")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        Ok(fs::write(path, contents)?)
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}
