use std::fmt;
use std::time::Duration;

use super::borrowed::{Borrowed, Owned};
use super::refused::Refused;
use crate::adapter::{Driver, Fault, FaultKind, NativeLock, Server};
use crate::engine::deadline::Deadline;
use crate::model::config::Config;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::plan::{LockOptions, Plan};
use crate::model::remedy::{Remedy, RemedyPart};
use crate::model::settings::Settings;
use crate::model::strategy::Strategy;
use crate::session::bounded::BoundedSession;
use crate::session::safety;
use crate::strategy::keys::HeldKeys;

/// An exclusive lock on the connection that does the work, with the key that a
/// [`Locker`](crate::Locker) uses for the same name. Work and lock die together, so no statement on
/// this connection can run once the lock has gone: the only perfect fence.
///
/// For that it gives up some of what a [`Guard`](crate::Guard) promises:
///
/// - There are no pings and no idle limit. A frozen or unplugged holder keeps the lock until the
///   server gives up on the connection, and a killed one until its last statement ends.
/// - Nothing reports a loss but the failure of the next statement. The driver must not reconnect.
/// - No row is read or written. The `table` and `lease` strategies and stock Liquibase are not kept
///   out, a dead run's tagged sessions are not ended, and errors do not name the holder.
///
/// Dropping it closes the connection, which frees the lock.
#[must_use = "dropping it closes the connection"]
pub struct CallerLock<D: Driver> {
    connection: Owned<D>,
    held: Vec<NativeLock>,
    label: String,
}

impl<D: Driver> CallerLock<D> {
    /// Waits for the lock of this name, which is `changelog` for the changelog lock. Of `config`,
    /// the wait, the schema, the table and `allow_unsafe_server` apply. The connection must not be in
    /// a transaction, nor behind a pooler.
    ///
    /// Cancel safe: the connection is closed.
    pub async fn acquire(
        connection: D::Connection,
        name: &str,
        config: &Config,
    ) -> Result<Self, Refused<D::Connection>> {
        let mut connection = Owned::<D>::new(connection);
        let (settings, plan) = match prepare(name, config) {
            Ok(prepared) => prepared,
            Err(error) => return Err(Refused::new(error, connection.give_back())),
        };
        let label = plan.label();
        let failure = |fault| Error::from(fault).context(format!("cannot take {label}"));
        let server = match check_connection::<D>(connection.get(), &settings, &plan).await {
            Ok(server) => server,
            Err(fault) => {
                let is_usable = !fault.is_disconnection();
                return Err(Refused::new(failure(fault), connection.give_back_if(is_usable)));
            }
        };
        let deadline = Deadline::after(config.wait, Duration::ZERO);
        let (session, loan) = Borrowed::new(connection, server);
        let outcome = match BoundedSession::new(Box::new(session), D::dialect(), &settings) {
            Ok(session) => wait_for(session, &plan, deadline).await,
            Err(fault) => Err(fault),
        };
        let connection = loan.end().await;
        match outcome {
            Ok(Some(held)) => Ok(Self { connection, held, label }),
            Ok(None) => {
                let status = Remedy::default().part(RemedyPart::Status(name.to_owned()));
                let error = deadline.missed(&label).with_remedy(status.text(" shows the holder"));
                Err(Refused::new(error, connection.give_back()))
            }
            Err(fault) => Err(Refused::new(failure(fault), None)),
        }
    }

    /// The connection, for the work.
    pub fn connection(&mut self) -> &mut D::Connection {
        self.connection.get()
    }

    /// Releases the lock and gives the connection back. On any error it is closed instead. A
    /// transaction that is still open is such an error, since it would commit under the next holder.
    ///
    /// Cancel safe: the connection is closed.
    pub async fn release(mut self) -> Result<D::Connection> {
        let connection = self.connection.get();
        let released = async {
            refuse_transaction::<D>(connection).await?;
            D::unlock(connection, &self.held).await
        };
        released.await.map_err(|fault| match fault.kind {
            _ if fault.is_disconnection() => {
                Error::new(ErrorKind::Lost, format!("{} was lost: {fault}", self.label))
            }
            _ => Error::from(fault)
                .context(format!("closed the connection to release {}", self.label)),
        })?;
        Ok(self.connection.into_inner())
    }
}

fn prepare(name: &str, config: &Config) -> Result<(Settings, Plan)> {
    if config.strategy != Strategy::Session {
        return Err(Error::bad_setting("strategy", "the caller's connection needs session"));
    }
    let settings = Settings::new(config)?;
    let plan =
        LockOptions { names: vec![name.to_owned()], ..LockOptions::default() }.plan(&settings)?;
    Ok((settings, plan))
}

async fn check_connection<D: Driver>(
    connection: &mut D::Connection,
    settings: &Settings,
    plan: &Plan,
) -> Result<Server, Fault> {
    refuse_transaction::<D>(connection).await?;
    let mut server = D::describe(connection).await?;
    if server.pooled {
        let reason = "the connection is through a pooler, which may move it to another session, or through \
                      a proxy that cannot be told from one, such as Neon's";
        server.unsafe_because.get_or_insert_with(|| reason.into());
    }
    safety::check_locks(&server, &settings.config, plan)?;
    Ok(server)
}

async fn refuse_transaction<D: Driver>(connection: &mut D::Connection) -> Result<(), Fault> {
    if D::in_transaction(connection).await? {
        return Err(Fault::new(FaultKind::Settings, "the connection is in a transaction")
            .with_remedy("begin after taking the lock, and commit before releasing it"));
    }
    Ok(())
}

/// The locks that were taken, or `None` if time ran out and nothing is held.
async fn wait_for(
    mut session: BoundedSession,
    plan: &Plan,
    deadline: Deadline,
) -> Result<Option<Vec<NativeLock>>, Fault> {
    let mut keys = HeldKeys::default();
    while !keys.advance(&mut session, plan, deadline.time_left()).await? {
        if deadline.has_passed() {
            return session.unlock_to(0).await.map(|()| None);
        }
    }
    session.show_presence().await?;
    Ok(Some(session.held().to_vec()))
}

impl<D: Driver> fmt::Debug for CallerLock<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallerLock").field("held", &self.held).finish_non_exhaustive()
    }
}
