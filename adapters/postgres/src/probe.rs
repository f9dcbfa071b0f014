//! What a new connection finds out about its server.

use std::time::Duration;

use dblock_core::adapter::{Capabilities, Fault, FaultKind, Key, NativeLock, Server};
use tokio_postgres::Client;

use crate::dialect::DIALECT;
use crate::key::{Advisory, call};
use crate::pooler::announced_pid;
use crate::search_path;
use crate::sql::literal;
use crate::target::{Locks, Wanted};
use crate::wire::{last_row, run};

/// Servers that speak the protocol, and whose advisory locks are missing or stubs.
const LOOK_ALIKES: &[&str] =
    &["CockroachDB", "Redshift", "Materialize", "CrateDB", "QuestDB", "RisingWave", "Spanner"];

/// Well under `deadlock_timeout`, so that a waiter is gone before it is taken for part of a deadlock.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub(crate) const STANDBY: &str = "it is a standby, whose locks the primary does not see";
pub(crate) const STUBS: &str = "its advisory lock functions take no lock";

const YUGABYTE: &str = "it is YugabyteDB, whose pg_locks hides young locks, so dblock cannot see \
                        whether it still holds one";

const WITHOUT_IDLE_LIMIT: &str = "an unplugged one soon after the heartbeat timeout; a frozen one \
                                  never, since this version has no idle_session_timeout";

const STATE: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only'), \
    current_setting('fsync'), current_setting('search_path')";

/// What tells this database from any other. The jar asks the same, and the next too.
const KEY_SPACE: &str = "SELECT floor(extract(epoch FROM pg_postmaster_start_time()))::int8 || ' ' || current_database()";

/// The view is slow, so this is asked only where a client or a pooler may have set the path.
const IS_SERVERS_PATH: &str = "SELECT source NOT IN ('client', 'session') \
    FROM pg_catalog.pg_settings WHERE name = 'search_path'";

/// Neon's servers run without fsync, since a quorum of other machines keeps each commit.
const IS_NEON: &str = "SELECT coalesce(current_setting('neon.tenant_id', true), '') <> ''";

pub(crate) struct Probe {
    pub server: Server,
    pub is_look_alike: bool,
    state: State,
}

impl Probe {
    /// Changes no setting, since it cannot know yet whether the session is its own.
    pub async fn run(
        client: &Client,
        own_path: Option<&str>,
        may_have_set_path: bool,
    ) -> Result<Self, Fault> {
        // PgDog would take the call alone for a `SET`.
        let set_path = own_path.map(|path| {
            format!("SELECT pg_catalog.set_config('search_path', {}, true), 1; ", literal(path))
        });
        let set_path = set_path.unwrap_or_default();
        let who = format!(
            "{set_path}SELECT version(), current_database(), current_schema(), current_user, \
             pg_backend_pid()"
        );
        // A look-alike may not know the later queries, and then their answers are not needed.
        let (row, state, key_space) = tokio::join!(
            biased;
            last_row(client, &who),
            last_row(client, STATE),
            last_row(client, KEY_SPACE),
        );
        let Ok([Some(version), database, schema, Some(user), Some(pid)]) = <[_; 5]>::try_from(row?)
        else {
            return Err(Fault::new(FaultKind::Other, "the server did not describe the session"));
        };
        let schema = match schema {
            // Each session has its own, so it would give each a key and tables of its own.
            Some(schema) if schema.starts_with("pg_temp") => {
                let lasting = format!("{set_path}{}", search_path::FIRST_LASTING_SCHEMA);
                last_row(client, &lasting).await?.pop().flatten()
            }
            schema => schema,
        };
        let look_alike = LOOK_ALIKES.iter().find(|name| version.contains(*name));
        // In doubt, take the way that is safe on both.
        let pooled =
            announced_pid(client).await.is_none_or(|announced| announced.to_string() != pid);
        let state = match look_alike {
            Some(_) => State::default(),
            None => State::of_primary(client, State::from(state?), pooled).await?,
        };
        let mut search_path = search_path::parse(own_path.unwrap_or(&state.search_path), &user);
        search_path::cut_long_names(client, &mut search_path).await?;
        let key_space = key_space.unwrap_or_default().pop().flatten();
        let mut is_servers_path = own_path.is_none() && look_alike.is_none();
        if is_servers_path && (may_have_set_path || pooled) {
            let answer = last_row(client, IS_SERVERS_PATH).await;
            is_servers_path = answer.is_ok_and(|row| row == [Some("t".to_owned())]);
        }
        let is_volatile =
            state.lacks_fsync && last_row(client, IS_NEON).await? != [Some("t".to_owned())];
        let mut capabilities = Capabilities::default();
        capabilities.shared = true;
        capabilities.end_sessions = true;
        capabilities.reports_end = true;
        capabilities.longest_wait = Some(LONGEST_WAIT);
        let server = Server {
            session: pid,
            incarnation: None,
            product: version.split(' ').take(2).collect::<Vec<_>>().join(" "),
            database,
            lacks_schema: schema.is_none(),
            schema: schema.or_else(|| search_path::schema_to_be(&search_path, &user)),
            creates_schema: false,
            search_path,
            path_of_role: is_servers_path.then(|| user.clone()),
            key_space,
            grantee: DIALECT.quote(&user),
            tls: None,
            pooled,
            proxy_limits: Vec::new(),
            unsafe_because: match look_alike {
                Some(name) => Some(format!("it is {name}, whose advisory locks exclude nobody")),
                None if version.contains("-YB-") => Some(YUGABYTE.into()),
                None => state.is_standby.then(|| STANDBY.into()),
            },
            volatile_because: is_volatile.then(|| "fsync is off".into()),
            without_idle_limit: WITHOUT_IDLE_LIMIT,
            capabilities,
        };
        Ok(Self { server, is_look_alike: look_alike.is_some(), state })
    }

    pub fn check(&self, wanted: Wanted) -> Result<(), Fault> {
        let problem = match wanted {
            Wanted::Writable if self.state.is_read_only => "it is read-only",
            Wanted::Primary if self.state.is_standby => "it is a standby",
            Wanted::ReadOnly if !self.state.is_read_only => "it is not read-only",
            Wanted::Standby if !self.state.is_standby => "it is not a standby",
            _ => return Ok(()),
        };
        Err(Fault::new(
            FaultKind::Disconnected,
            format!("{problem}, which is not the kind of server that is asked for"),
        ))
    }

    /// Takes a scratch lock of the kind that this connection would use, and looks for it. That finds
    /// stubs on a server of any name.
    pub async fn try_locks(&self, client: &Client) -> Result<Locks, Fault> {
        let key = (0x6462_6c6b << 32) | self.server.session.parse::<u32>().map_or(0, i64::from);
        let look = |take| {
            let filter = Advisory::One(key).filter();
            format!("SELECT {take}; SELECT count(*) > 0 FROM pg_catalog.pg_locks WHERE {filter}")
        };
        let seen = if self.server.pooled {
            // Shared, since another client may have been told the same process id.
            let lock = NativeLock::shared(Key::new(key.to_string()));
            last_row(client, &look(call("try_advisory_xact_lock", &lock)?)).await
        } else {
            let lock = NativeLock::exclusive(Key::new(key.to_string()));
            let look = look(call("try_advisory_lock", &lock)?);
            let free = format!("SELECT {}", call("advisory_unlock", &lock)?);
            let (seen, freed) =
                tokio::join!(biased; last_row(client, &look), last_row(client, &free));
            freed.and(seen)
        };
        match seen {
            Ok(row) if row == [Some("t".to_owned())] => Ok(Locks::Real),
            Ok(_) => Ok(Locks::Stubs),
            Err(fault) if fault.kind() == FaultKind::Denied => Ok(Locks::Hidden),
            Err(fault) if matches!(fault.kind(), FaultKind::Other | FaultKind::MissingTable) => {
                Ok(Locks::Stubs)
            }
            Err(fault) => Err(fault),
        }
    }
}

/// The answer to [`STATE`].
#[derive(Default)]
struct State {
    is_standby: bool,
    is_read_only: bool,
    lacks_fsync: bool,
    search_path: String,
}

impl State {
    fn from(row: Vec<Option<String>>) -> Self {
        let row: [_; 4] = row.try_into().unwrap_or_default();
        let [in_recovery, read_only, fsync, search_path] = row.map(Option::unwrap_or_default);
        Self {
            is_standby: in_recovery == "t",
            is_read_only: read_only == "on",
            lacks_fsync: fsync == "off",
            search_path,
        }
    }

    /// A pooler that sends lone queries to a standby may still send a transaction to the primary.
    async fn of_primary(client: &Client, seen: Self, pooled: bool) -> Result<Self, Fault> {
        if !pooled || !seen.is_standby {
            return Ok(seen);
        }
        let (begun, state, ended) = tokio::join!(
            biased;
            run(client, "BEGIN"),
            last_row(client, STATE),
            run(client, "ROLLBACK"),
        );
        begun.and(ended).and(state).map(Self::from)
    }
}
