//! The line of waiters across processes. A few of them have a *seat*, a native key, and keep their
//! connection. The others close it, and look again later. The longer a waiter has waited, the higher
//! the seat that it may take, and only the highest waits for the lock itself.
//!
//! It is all advice. Whoever finds the lock free takes it, so no seat can keep anyone out.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::adapter::{Fault, Key, NativeLock};
use crate::model::clock::jittered;
use crate::model::name::Name;
use crate::session::bounded::BoundedSession;
use crate::session::seat::SEATS;

/// How many waiters keep a connection.
const LENGTH: usize = 3;
/// The same behind a pooler, where each takes a server connection from the application.
const POOLED_LENGTH: usize = 1;
/// A wait this long earns a whole line of higher seats, and so does each doubling of it.
const FIRST_PROMOTION: Duration = Duration::from_millis(250);

const SHORTEST_ABSENCE: Duration = Duration::from_millis(500);
const LONGEST_ABSENCE: Duration = Duration::from_secs(5);
/// A crowd cannot be counted, but it makes logins slow. So an absence lasts many logins.
const LOGINS_PER_ABSENCE: u32 = 50;
/// For waiters that can all leave as soon as the holder has finished.
const EAGER_ABSENCE: Duration = Duration::from_millis(1500);
const LOGINS_PER_EAGER_ABSENCE: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    First,
    /// With the number of the next seat ahead.
    Behind(usize),
    Outside,
}

pub(super) struct Line {
    arrived: Instant,
    /// The lock's key, and its seats from the lowest.
    seats: Option<(Key, Vec<Key>)>,
    /// The server or the adapter cannot keep a line.
    pub is_off: bool,
    /// How long the last login took, with any look that found no seat.
    pub login_time: Duration,
    is_eager: bool,
}

impl Line {
    pub fn new(is_eager: bool) -> Self {
        Self {
            arrived: Instant::now(),
            seats: None,
            is_off: false,
            login_time: Duration::ZERO,
            is_eager,
        }
    }

    pub fn works_on(&self, session: &BoundedSession) -> bool {
        !self.is_off && session.server().unsafe_because.is_none()
    }

    fn seats(&mut self, session: &BoundedSession, name: &Name) -> &[Key] {
        let key = session.key(name, 1);
        self.seats.take_if(|(known, _)| *known != key);
        &self.seats.get_or_insert_with(|| (key.clone(), session.seats_for(&key))).1
    }

    pub async fn is_empty(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
    ) -> Result<bool, Fault> {
        let seats = self.seats(session, name);
        Ok(!session.keys_in_use(seats).await?.contains(&true))
    }

    /// Takes the best seat that is free, if few enough are ahead of it.
    pub async fn move_up(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
    ) -> Result<Place, Fault> {
        let length = if session.server().pooled { POOLED_LENGTH } else { LENGTH };
        let best = best_seat(self.arrived.elapsed());
        let worst = best + 1 - length;
        let seats = self.seats(session, name);
        let is_taken = session.keys_in_use(&seats[worst..]).await?;
        let mut ahead = Vec::new();
        for number in (worst..SEATS).rev() {
            let seat = &seats[number];
            if is_taken[number - worst] {
                ahead.push(number);
            } else if number <= best {
                if session.seat() == Some(seat)
                    || session.move_to_seat(seat, Duration::ZERO).await?
                {
                    return Ok(ahead.pop().map_or(Place::First, Place::Behind));
                }
                ahead.push(number);
            }
            if ahead.len() >= length {
                break;
            }
        }
        Ok(Place::Outside)
    }

    /// Waits for one slice for the seat ahead to be left, and moves into it if it may.
    pub async fn wait_behind(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        ahead: usize,
        wait: Duration,
    ) -> Result<(), Fault> {
        let may_move = ahead <= best_seat(self.arrived.elapsed());
        let seat = &self.seats(session, name)[ahead];
        if may_move {
            session.move_to_seat(seat, wait).await.map(drop)
        } else {
            session.wait_behind(seat, wait).await
        }
    }

    pub fn waited(&self) -> Duration {
        self.arrived.elapsed()
    }

    /// How long a waiter with no seat stays away.
    pub fn absence(&self) -> Duration {
        let by_age = self.arrived.elapsed() / 2;
        let by_load = self.login_time * LOGINS_PER_ABSENCE;
        let mut absence = by_age.max(by_load);
        if self.is_eager {
            absence = absence.min(EAGER_ABSENCE.max(self.login_time * LOGINS_PER_EAGER_ABSENCE));
        }
        jittered(absence.clamp(SHORTEST_ABSENCE, LONGEST_ABSENCE))
    }
}

/// Sleeps where the others can see it. Behind a pooler a seat shows only while the server has
/// something to wait for, so there it is held as a plain lock.
pub(super) async fn pause_in_seat(
    session: &mut BoundedSession,
    pause: Duration,
) -> Result<(), Fault> {
    let held_before = session.held().len();
    if let Some(seat) = session.seat().filter(|_| session.server().pooled) {
        session.lock(NativeLock::exclusive(seat.clone()), Duration::ZERO).await?;
    }
    sleep(pause).await;
    session.unlock_to(held_before).await
}

fn best_seat(waited: Duration) -> usize {
    let periods = waited.as_millis() / FIRST_PROMOTION.as_millis();
    let promotions = periods.checked_ilog2().map_or(0, |doublings| doublings as usize + 1);
    (LENGTH * (promotions + 1)).min(SEATS) - 1
}
