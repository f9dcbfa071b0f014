//! Finding and ending other sessions.

use dblock_core::adapter::{Fault, FaultKind, Peer};

use crate::fault::Failure;
use crate::grants::Right;
use crate::probe::{Edition, Probe};
use crate::sql::LOGIN_TIME;
use crate::wire::Wire;

/// No session has the id any more, or the server has taken the id for a task of its own.
const ALREADY_GONE: [Option<u32>; 2] = [Some(6106), Some(6107)];

pub(crate) async fn tagged(
    wire: &mut dyn Wire,
    probe: &Probe,
    tags: &[String],
) -> Result<Vec<Vec<Peer>>, Fault> {
    // Without the right the view raises no error. It shows only this session, as if the run's had ended.
    Right::SeeSessions.require(wire, probe).await?;
    // A database that the account may not see has no name, and is surely not this one.
    let sql = format!(
        "SELECT LOWER(s.program_name), s.session_id, {LOGIN_TIME}, COALESCE(DB_NAME(s.database_id), N'') \
         FROM sys.dm_exec_sessions s WHERE CHARINDEX(N'dblock-', s.program_name) > 0 AND s.session_id <> @@SPID"
    );
    let mut labelled = Vec::new();
    for row in wire.run(&sql, &[]).await? {
        let [label, id, login_time, database] = row.try_into().map_err(|_| Failure::Shape)?;
        labelled.push((
            label.unwrap_or_default(),
            Peer::new(id, login_time, false).in_database(database),
        ));
    }
    Ok(Peer::by_tag(tags, &labelled))
}

pub(crate) async fn end(wire: &mut dyn Wire, probe: &Probe, peer: &Peer) -> Result<(), Fault> {
    let Some(id) = &peer.id else {
        Right::SeeLocks.require(wire, probe).await?;
        return Err(unnamed_holder(probe));
    };
    // KILL takes only a literal.
    let id: u32 = id.parse().map_err(|_| Fault::unexpected("the list of sessions", id))?;
    let sql = format!(
        "IF EXISTS (SELECT 1 FROM sys.dm_exec_sessions s WHERE s.session_id = {id} AND {LOGIN_TIME} = CAST(@P1 AS bigint)) \
         KILL {id}"
    );
    match wire.run(&sql, &[peer.incarnation.as_deref().unwrap_or("0")]).await {
        Err(failure) if ALREADY_GONE.contains(&failure.number()) => Ok(()),
        outcome => outcome.map(drop).map_err(Fault::from).map_err(|fault| match fault.kind() {
            FaultKind::Denied => fault.with_remedy(Right::End.grant(probe)),
            _ => fault,
        }),
    }
}

fn unnamed_holder(probe: &Probe) -> Fault {
    let cause = match probe.edition {
        Edition::Babelfish => "Babelfish has no sys.dm_tran_locks",
        _ => "sys.dm_tran_locks does not tell its key from others that start the same way",
    };
    Fault::new(FaultKind::Unsupported, format!("cannot tell which session holds the lock: {cause}"))
        .with_remedy("stop the holder's process, or KILL the session that the lock's status names")
}
