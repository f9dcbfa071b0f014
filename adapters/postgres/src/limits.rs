//! The server settings that enforce a session's limits, in place of any that the role has.

use dblock_core::adapter::{Limits, whole_seconds};

/// The first version with `idle_session_timeout`.
pub(crate) const IDLE_LIMIT_VERSION: u32 = 14;

/// Frees a dead waiter's place in the queue. Servers on some systems refuse it.
pub(crate) const CHECK_CLIENT: &str = "SET client_connection_check_interval = 500";

/// Fencing tokens and row locks must survive a crash, whatever the role prefers.
const DURABLE: &str = "SELECT pg_catalog.set_config('synchronous_commit', 'on', {local}) \
                       WHERE pg_catalog.current_setting('synchronous_commit') = 'off'; ";

/// Lets the one statement that ends with it commit without waiting for the disk.
pub(crate) const WITHOUT_FLUSH: &str =
    " RETURNING pg_catalog.set_config('synchronous_commit', 'off', true)";

/// Takes back what [`WITHOUT_FLUSH`] has done to a transaction.
pub(crate) fn flush_after_all() -> String {
    DURABLE.replace("{local}", "true")
}

/// For a connection that is ours alone.
pub(crate) fn of_session(limits: Limits, version: u32) -> String {
    let (idle, seconds) = (idle_millis(limits), whole_seconds(limits.idle));
    let set = |(name, value): (&str, u128)| format!("SET {name} = {value}; ");
    let mut sql = timeouts(limits, version).into_iter().map(set).collect::<String>();
    // Keepalives never end a session before the idle limit would.
    sql += &format!(
        "SET default_transaction_isolation = 'read committed'; SET tcp_keepalives_idle = {}; \
         SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3; ",
        seconds.min(7200)
    );
    if version >= 12 {
        sql += &format!("SET tcp_user_timeout = {idle}; ");
    }
    if version >= IDLE_LIMIT_VERSION {
        sql += &format!("SET idle_session_timeout = {idle}; ");
    }
    sql + &DURABLE.replace("{local}", "false")
}

/// Opens a transaction behind a pooler. It is sent alone: PgDog answers a query that starts with
/// `BEGIN` itself, and runs the rest later and unseen.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// For such a transaction, which no setting may outlast.
pub(crate) fn of_transaction(limits: Limits, version: u32) -> String {
    set_locally(&timeouts(limits, version))
}

/// As [`of_transaction`], for one that may write.
pub(crate) fn of_durable_transaction(limits: Limits, version: u32) -> String {
    of_transaction(limits, version) + &flush_after_all()
}

/// PgDog refuses a `SET` beside other statements, and takes one lone `set_config` for a `SET`.
pub(crate) fn set_locally(settings: &[(&str, u128)]) -> String {
    let call =
        |(name, value): &(&str, u128)| format!("pg_catalog.set_config('{name}', '{value}', true)");
    format!("SELECT {}; ", settings.iter().map(call).collect::<Vec<_>>().join(", "))
}

fn timeouts(limits: Limits, version: u32) -> Vec<(&'static str, u128)> {
    let mut timeouts = vec![
        ("statement_timeout", limits.statement.as_millis().max(1)),
        ("lock_timeout", 0),
        ("idle_in_transaction_session_timeout", idle_millis(limits)),
    ];
    if version >= 17 {
        timeouts.push(("transaction_timeout", 0));
    }
    timeouts
}

fn idle_millis(limits: Limits) -> u128 {
    limits.idle.as_micros().div_ceil(1000)
}
