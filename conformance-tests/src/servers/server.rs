use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail};

use super::folder::Folder;
use super::local::{Kind, Local};
use super::outside::Outside;
use super::sql::Client;
use super::{Database, Family, Options, Stop};

/// A database server for tests. Dropping a throwaway one stops it and removes its folder, and it
/// dies with this process.
pub struct Server {
    name: String,
    family: Family,
    is_pooled: bool,
    place: Place,
    client: Client,
    databases: AtomicU32,
}

enum Place {
    Local(Arc<Local>),
    Files(Folder),
    Outside(Outside),
}

impl Server {
    /// Starts one of the [`REQUIRED`](super::REQUIRED) servers, or one of the two that dblock must
    /// refuse: `pgbouncer-statement` and `galera`.
    pub async fn start(name: &str) -> Result<Self> {
        Self::start_with(name, Options::default()).await
    }

    /// Starts a server that is set up in its own way.
    pub async fn start_with(name: &str, options: Options) -> Result<Self> {
        if name == "sqlite" {
            return Ok(Self::new(name, Family::Sqlite, Place::Files(Folder::new()?)));
        }
        let local = Local::start(Kind::named(name)?, options).await;
        Ok(Self::running(name, local.with_context(|| format!("cannot start {name}"))?))
    }

    /// Starts a hot standby of this PostgreSQL server, with the databases that it has by now.
    pub async fn standby(&self) -> Result<Self> {
        let standby = self.local().context("only a throwaway server has a standby")?.standby();
        Ok(Self::running(&format!("{}-standby", self.name), standby.await?))
    }

    /// Starts a PgBouncer in transaction mode for this PostgreSQL server, which it reaches on `port`.
    pub async fn pooler_for(&self, port: u16) -> Result<Self> {
        let pooler = self.local().context("only a throwaway server has a pooler")?.pooler_for(port);
        Ok(Self::running(&format!("{}-pooler", self.name), pooler.await?))
    }

    /// Starts a Pgpool-II for this PostgreSQL server and `standby`, which gets all the reads.
    pub async fn pgpool(&self, standby: &Self, options: Options) -> Result<Self> {
        let (local, port) =
            self.local().zip(standby.port()).context("only throwaway servers have one")?;
        Ok(Self::running(&format!("{}-pgpool", self.name), local.pgpool(port, options).await?))
    }

    /// Asks it what its URL does not say: whether it is MariaDB, or pooled.
    pub(super) async fn outside(name: &str, outside: Outside, client: Client) -> Result<Self> {
        let session = client.connect(&outside.url).await;
        let session = session.with_context(|| format!("cannot reach {name}"))?;
        let family = match Family::of(&outside.url) {
            Family::MySql | Family::MariaDb if session.server().product.contains("MariaDB") => {
                Family::MariaDb
            }
            Family::MariaDb => Family::MySql,
            family => family,
        };
        let is_pooled = session.server().pooled;
        session.close(None).await;
        Ok(Self { client, is_pooled, ..Self::new(name, family, Place::Outside(outside)) })
    }

    fn new(name: &str, family: Family, place: Place) -> Self {
        Self {
            name: name.into(),
            family,
            is_pooled: false,
            place,
            client: Client::BUILT_IN,
            databases: AtomicU32::new(0),
        }
    }

    fn running(name: &str, local: Arc<Local>) -> Self {
        let is_pooled = local.is_pooled();
        Self { is_pooled, ..Self::new(name, local.kind.family(), Place::Local(local)) }
    }

    fn local(&self) -> Option<&Arc<Local>> {
        if let Place::Local(local) = &self.place { Some(local) } else { None }
    }

    /// Its name in test names and reports.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which SQL it speaks.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Whether clients reach it through a connection pooler.
    pub fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    /// Whether each [`empty_database`](Self::empty_database) is a new one, so that tests can run
    /// side by side.
    pub fn has_separate_databases(&self) -> bool {
        !matches!(self.place, Place::Outside(_))
    }

    /// A new database, owned by a new ordinary account. On an outside server it is always the same
    /// database, without `DATABASECHANGELOGLOCK` and the tables whose names start with `dblock_`.
    pub async fn empty_database(&self) -> Result<Database> {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        match &self.place {
            Place::Local(local) => Database::create(local, &name).await,
            Place::Files(folder) => {
                let path = folder.join(&format!("{name}.db"));
                std::fs::File::create(&path)?;
                Ok(Database::at(self.client, format!("sqlite:{}", path.display())))
            }
            Place::Outside(outside) => outside.emptied(self.client, &outside.url).await,
        }
    }

    /// An empty database beside the last one, where there can be one.
    pub async fn other_database(&self) -> Result<Option<Database>> {
        match &self.place {
            Place::Outside(Outside { other_url: None, .. }) => Ok(None),
            Place::Outside(outside @ Outside { other_url: Some(url), .. }) => {
                outside.emptied(self.client, url).await.map(Some)
            }
            _ => self.empty_database().await.map(Some),
        }
    }

    pub(super) async fn admin_sql(&self, statements: &[String]) -> Result<()> {
        let local = self.local().context("only a throwaway server has its own superuser")?;
        self.client.run(&local.admin_url(None), statements).await.map(drop)
    }

    /// Whether [`restart`](Self::restart) works.
    pub fn can_restart(&self) -> bool {
        matches!(self.place, Place::Local(_) | Place::Outside(Outside { control: Some(_), .. }))
    }

    /// Stops it and starts it on the same port. Returns when it accepts logins.
    pub async fn restart(&self, stop: Stop) -> Result<()> {
        match &self.place {
            Place::Local(local) => local.restart(stop).await,
            Place::Outside(outside) => outside.restart(stop).await,
            Place::Files(_) => bail!("{} cannot restart", self.name),
        }
    }

    /// All that it has logged, where it [can be restarted](Self::can_restart).
    pub fn log(&self) -> Option<String> {
        match &self.place {
            Place::Local(local) => Some(local.log()),
            Place::Outside(outside) => outside.order("log").ok(),
            Place::Files(_) => None,
        }
    }

    /// The loopback port where a throwaway network server takes clients.
    pub fn port(&self) -> Option<u16> {
        self.local().map(|local| local.client_port())
    }

    /// Its Unix socket as clients name it: the folder on PostgreSQL, and the file on MySQL.
    pub fn socket(&self) -> Option<PathBuf> {
        self.local().map(|local| local.socket())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
