//! A look at the tables during a hold, on a session of its own, so that a blocked table cannot hold up
//! a ping. A locker's holders take turns, so all of them need one more connection.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::bounded::BoundedSession;
use super::pool::Pool;
use crate::adapter::Fault;

/// How long a release waits for a look that is under way. A row that came after it would be stale.
const TIME_TO_FINISH: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The longer the work has run, the less often it is looked after.
pub(crate) fn pause_after(held_for: Duration) -> Duration {
    (held_for / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// `None` if the hold has ended meanwhile.
pub(crate) async fn visit<T>(
    pool: &Pool,
    end_of_hold: impl Future,
    state: &mut T,
    look: for<'a> fn(&'a mut T, &'a mut BoundedSession) -> BoxFuture<'a, Result<(), Fault>>,
) -> Option<Result<(), Fault>> {
    let mut end_of_hold = pin!(end_of_hold);
    let connect = async { (pool.turn_to_report.lock().await, pool.open().await) };
    let (_turn, mut session) = tokio::select! {
        biased;
        _ = &mut end_of_hold => return None,
        (turn, session) = connect => match session {
            Ok(session) => (turn, session),
            Err(fault) => return Some(Err(fault)),
        },
    };
    let mut look = look(state, &mut session);
    let outcome = tokio::select! {
        biased;
        outcome = &mut look => Some(outcome),
        _ = end_of_hold => timeout(TIME_TO_FINISH, &mut look).await.ok().and(None),
    };
    drop(look);
    pool.discard(session);
    outcome
}
