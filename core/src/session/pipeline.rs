//! Several calls of a bounded session in one round trip.

use std::time::Duration;

use super::bounded::BoundedSession;
use super::calls::no_answer;
use crate::adapter::{Answer, Call, Fault, FaultKind, Rows, Statement};
use crate::model::clock::Moment;

type Outcome = Result<Answer, Fault>;
type Listener<'a> = &'a mut (dyn FnMut(&Call, &Outcome) + Send);

impl Answer {
    pub(crate) fn into_rows(self) -> Rows {
        if let Self::Rows(rows) = self { rows } else { Rows::new() }
    }

    pub(crate) fn count(&self) -> u64 {
        if let Self::Count(count) = self { *count } else { 0 }
    }
}

impl BoundedSession {
    /// Makes these calls in order, and gives the outcome of each. One that fails does not stop the
    /// others, unless it leaves the session in doubt.
    pub async fn pipeline(&mut self, calls: &[Call]) -> Vec<Outcome> {
        self.pipeline_with(calls, &mut |_, _| {}).await
    }

    /// The same, for a `listener` that must hear each outcome as it comes.
    pub async fn pipeline_with(&mut self, calls: &[Call], listener: Listener<'_>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        if calls.len() > 1 && !self.only_glances {
            self.in_one_round_trip(calls, listener, &mut outcomes).await;
        }
        for call in &calls[outcomes.len()..] {
            let outcome = self.alone(call).await;
            listener(call, &outcome);
            outcomes.push(outcome);
        }
        outcomes
    }

    async fn alone(&mut self, call: &Call) -> Outcome {
        Ok(match call {
            Call::Lock(lock) => {
                Answer::Count(self.lock(lock.clone(), Duration::ZERO).await?.into())
            }
            Call::Unlock(locks) => {
                self.unlock_to(self.held.len() - locks.len()).await?;
                Answer::Done
            }
            Call::Ping(_) => self.ping().await.map(|()| Answer::Done)?,
            Call::Execute(statement) => Answer::Count(self.execute(statement).await?),
            Call::Query(statement) => Answer::Rows(self.query(statement).await?),
        })
    }

    async fn in_one_round_trip(
        &mut self,
        calls: &[Call],
        listener: Listener<'_>,
        outcomes: &mut Vec<Outcome>,
    ) {
        if self.calls.begin().is_err() {
            return;
        }
        let (sent, limit) = (Moment::now(), self.timing.patience());
        let last_answer = self.calls.last_answer.clone();
        let mut doubt = None;
        self.unanswered = first_write(calls);
        let mut on_answer = |outcome: Outcome| {
            let Some((call, later)) = calls[outcomes.len()..].split_first() else { return };
            match (call, &outcome) {
                (_, Err(fault)) if puts_in_doubt(call, fault) => {
                    doubt.get_or_insert_with(|| fault.clone());
                }
                (Call::Ping(_), Ok(_)) => self.confirmed = sent,
                (Call::Lock(lock), Ok(granted)) => {
                    self.held.extend((granted.count() > 0).then(|| lock.clone()));
                    self.confirmed = sent;
                }
                (Call::Unlock(locks), Ok(_)) => self.held.truncate(self.held.len() - locks.len()),
                _ => {}
            }
            self.is_confirmed = matches!(call, Call::Ping(_) | Call::Lock(_)) && outcome.is_ok();
            if doubt.is_none() {
                last_answer.set_to_now();
            }
            self.unanswered = first_write(later);
            listener(call, &outcome);
            outcomes.push(outcome);
        };
        let is_silent = tokio::select! {
            biased;
            () = self.session.pipeline(calls, &mut on_answer) => false,
            () = last_answer.silent_for(limit) => true,
        };
        if is_silent {
            let silence = no_answer(limit);
            if let Some(call) = calls.get(outcomes.len()) {
                listener(call, &Err(silence.clone()));
                outcomes.push(Err(silence.clone()));
            }
            doubt.get_or_insert(silence);
        } else {
            self.unanswered = None;
        }
        self.calls.end(doubt);
    }
}

fn first_write(calls: &[Call]) -> Option<Statement> {
    calls.iter().find_map(|call| match call {
        Call::Execute(statement) => Some(statement.clone()),
        _ => None,
    })
}

fn puts_in_doubt(call: &Call, fault: &Fault) -> bool {
    match call {
        Call::Execute(_) | Call::Query(_) => fault.is_disconnection(),
        Call::Ping(_) => fault.kind != FaultKind::Contended,
        Call::Lock(_) | Call::Unlock(_) => true,
    }
}
