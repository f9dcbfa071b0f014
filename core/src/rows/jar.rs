//! The jar's two signs of life that no other holder has. Both are in `docs/formats.md`.

use std::time::Duration;

use super::orphans::{self, Orphans, Reach};
use super::stamp::{RunId, Stamp};
use super::store::{self, Store};
use crate::adapter::{Fault, Key, log};
use crate::session::bounded::BoundedSession;

const CANARY: &str = "canary";
const BEAT: &str = "beat=";

/// What the writer of a row behind a pooler may be doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    None,
    /// It has beaten lately, or a statement may be its.
    Busy,
    /// It is silent, but a transaction that may be its could still commit.
    Open,
    /// This server cannot have such a writer.
    Unknown,
}

pub(super) async fn pooled_work(
    session: &mut BoundedSession,
    text: &str,
    stamp: &Stamp,
    timeout: Duration,
    role: u32,
) -> Result<Work, Fault> {
    let Some(find) = session.dialect.liquibase.find_pooled_work else { return Ok(Work::Unknown) };
    let beat =
        Stamp::word_in(text, BEAT).filter(|it| it.len() <= 15).and_then(|it| it.parse().ok());
    let numbers = [beat.unwrap_or(0), timeout.as_millis(), role.into()].map(|it| it.to_string());
    let query = find([&numbers[0], &numbers[1], &numbers[2], &stamp.run.tag()]);
    Ok(match session.query(&query).await?.concat().pop().flatten().as_deref() {
        None => Work::None,
        Some("open") => Work::Open,
        Some(_) => Work::Busy,
    })
}

/// The jar's key is on the session that works, which a dead client's statement keeps alive. So a waiter
/// ends that session once its canary has gone.
#[derive(Default)]
pub(crate) struct Canaries {
    /// Asked again at each attempt, the server would log a refusal each time.
    asked_to_end: Option<RunId>,
}

impl Canaries {
    /// True if it has ended the changelog lock's holder.
    pub async fn end_deserted(&mut self, session: &mut BoundedSession) -> Result<bool, Fault> {
        if !session.dialect.liquibase.has_canary {
            return Ok(false);
        }
        let stamp = match find_deserted(session).await {
            Ok(Some(stamp)) if self.asked_to_end.as_ref() != Some(&stamp.run) => stamp,
            // The holder's work may have blocked the table.
            _ => return session.require_sound().map(|()| false),
        };
        self.asked_to_end = Some(stamp.run.clone());
        // A holder that releases drops its tag before its canary.
        match orphans::end(session, &stamp, Reach::WholeServer).await? {
            Orphans::Gone(ids) => Ok(!ids.is_empty()),
            Orphans::Left(reason) => {
                log::warn(reason.to_string());
                Ok(false)
            }
        }
    }
}

async fn find_deserted(session: &mut BoundedSession) -> Result<Option<Stamp>, Fault> {
    let store = Store::liquibases(session.scope.table.clone());
    let row = store::read_all(session, &[store]).await?.concat().pop();
    let has_canary = |text: &String| Stamp::word_in(text, CANARY).is_some();
    let Some(stamp) =
        row.filter(|row| row.text.as_ref().is_some_and(has_canary)).and_then(|row| row.stamp())
    else {
        return Ok(None);
    };
    let canary = Key::new(format!("{}.{CANARY}", stamp.run.tag()));
    Ok(session.holders(&canary).await?.sessions.is_empty().then_some(stamp))
}
