//! Several calls of a bounded session in one round trip.

use super::bounded::BoundedSession;
use super::calls::no_answer;
use crate::adapter::{Answer, Call, Fault, FaultKind, Statement};
use crate::model::clock::Moment;

type Outcome = Result<Answer, Fault>;
type Listener<'a> = &'a mut (dyn FnMut(&Call, &Outcome) + Send);

impl BoundedSession {
    /// Makes these calls in order, and gives the outcomes of those that were made, which `listener`
    /// hears as they come. The calls after a fault may or may not be made.
    pub async fn send_together(&mut self, calls: &[Call], listener: Listener<'_>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        if calls.len() > 1 {
            self.in_one_round_trip(calls, listener, &mut outcomes).await;
        }
        while outcomes.iter().all(Result::is_ok)
            && let Some(call) = calls.get(outcomes.len())
        {
            let outcome = self.alone(call).await;
            listener(call, &outcome);
            outcomes.push(outcome);
        }
        outcomes
    }

    async fn alone(&mut self, call: &Call) -> Outcome {
        match call {
            Call::Ping => self.ping().await.map(|()| Answer::Done),
            Call::Execute(statement) => self.execute(statement).await.map(Answer::Matched),
            Call::Query(statement) => self.query(statement).await.map(Answer::Rows),
            Call::Unlock(locks) => {
                self.unlock_to(self.held.len() - locks.len()).await.map(|()| Answer::Done)
            }
        }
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
                (Call::Ping, Ok(_)) => self.confirmed = sent,
                (Call::Unlock(locks), Ok(_)) => self.held.truncate(self.held.len() - locks.len()),
                _ => {}
            }
            if doubt.is_none() {
                last_answer.set_to_now();
            }
            self.unanswered = first_write(later);
            listener(call, &outcome);
            outcomes.push(outcome);
        };
        let is_silent = tokio::select! {
            biased;
            () = self.session.send_together(calls, &mut on_answer) => false,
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
        Call::Ping => fault.kind != FaultKind::Contended,
        Call::Unlock(_) => true,
    }
}
