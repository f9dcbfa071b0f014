//! The two key spaces of advisory locks, and the SQL that takes them.

use std::time::Duration;

use dblock_core::adapter::{Fault, Key, NativeLock};

use crate::limits::set_locally;

/// Picks this database's advisory locks from `pg_locks`.
pub(crate) const IS_ADVISORY: &str = "locktype = 'advisory' AND database = \
    (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advisory {
    One(i64),
    Two(i32, i32),
}

impl Advisory {
    pub fn parse(key: &Key) -> Result<Self, Fault> {
        let parsed = match key.as_str().split_once(',') {
            Some((a, b)) => a.parse().and_then(|a| Ok(Self::Two(a, b.parse()?))),
            None => key.as_str().parse().map(Self::One),
        };
        parsed.map_err(|_| key.malformed())
    }

    /// Its `classid`, `objid` and `objsubid` in `pg_locks`.
    pub fn columns(self) -> [u32; 3] {
        match self {
            Self::One(key) => [(key >> 32) as u32, key as u32, 1],
            Self::Two(a, b) => [a as u32, b as u32, 2],
        }
    }

    /// The condition on `pg_locks` that picks this key.
    pub fn filter(self) -> String {
        let [class, object, space] = self.columns();
        format!(
            "classid = '{class}' AND objid = '{object}' AND objsubid = {space} AND {IS_ADVISORY}"
        )
    }
}

/// A call of one of the advisory lock functions, such as `try_advisory_lock`, on this lock.
pub(crate) fn call(function: &str, lock: &NativeLock) -> Result<String, Fault> {
    let arguments = match Advisory::parse(&lock.key)? {
        Advisory::One(key) => format!("'{key}'::int8"),
        Advisory::Two(a, b) => format!("'{a}'::int4, '{b}'::int4"),
    };
    let mode = if lock.shared { "_shared" } else { "" };
    Ok(format!("pg_catalog.pg_{function}{mode}({arguments})"))
}

/// Waits in the server's queue, and logs nothing when the time is up. A timeout can fire although
/// the lock was granted, so this takes it only for the transaction, and a try-lock must follow.
///
/// A `seat` is held for just as long as the wait, and without it there is none. It is a lock of the
/// session, since one of the transaction could not be freed before `lock`. The block frees it however
/// it ends, so that it is never left in a pool.
pub(crate) fn wait_slice(
    lock: &NativeLock,
    wait: Duration,
    seat: Option<&NativeLock>,
) -> Result<String, Fault> {
    let limits =
        set_locally(&[("statement_timeout", 0), ("lock_timeout", wait.as_millis().max(1))]);
    let take = call("advisory_xact_lock", lock)?;
    let wait = format!("BEGIN PERFORM {take}; EXCEPTION WHEN lock_not_available THEN NULL;");
    let Some(seat) = seat else { return Ok(format!("{limits}DO $$ {wait} END $$; ")) };
    let (sit, leave) = (call("try_advisory_lock", seat)?, call("advisory_unlock", seat)?);
    Ok(format!(
        "{limits}DO $$ DECLARE seated bool := false; BEGIN seated := {sit}; \
         IF seated THEN {wait} END; seated := NOT {leave}; END IF; \
         EXCEPTION WHEN query_canceled OR OTHERS THEN IF seated THEN PERFORM {leave}; END IF; RAISE; \
         END $$; "
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_from_a_row_is_numbers_or_nothing() {
        assert_eq!(Advisory::parse(&Key::new("-7,9")).unwrap(), Advisory::Two(-7, 9));
        for text in ["", "1,2,3", "1); DROP TABLE t; --", "9223372036854775808", "2147483648,1"] {
            assert!(Advisory::parse(&Key::new(text)).is_err(), "{text}");
        }
    }

    #[test]
    fn negative_keys_are_unsigned_in_pg_locks() {
        let filter = Advisory::Two(-1497367772, -977423767).filter();
        assert!(filter.contains("classid = '2797599524' AND objid = '3317543529'"), "{filter}");
    }
}
