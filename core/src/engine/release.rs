//! A release: prove the lock, make the guard's last write, and give everything back.

use tokio::sync::Notify;
use tracing::Level;

use super::handle::LastWrite;
use super::holder::{Holder, log_in_hold, record};
use super::verdict::{self, Steps};
use crate::adapter::Fault;
use crate::session::calls::no_answer;
use crate::strategy::aftermath::judge_by_sessions;
use crate::strategy::contract::{OnProof, Proof, Work};

/// After a loss too, since clearing what is still ours spares the next holder the wait. It tells
/// `steps` how each has turned out: the proof, any last write, and the rest.
pub(super) async fn release(
    mut holder: Holder,
    work: Work,
    last_write: Option<LastWrite>,
    steps: Steps,
) {
    let (tenure, loan) = (holder.tenure.clone(), &holder.acquisition.loan);
    let limit = verdict::silence_while_clearing(loan.pool.settings.timing.statement_limit());
    let (last_answer, is_clearing) = (loan.last_answer.clone(), Notify::new());
    let mut is_proved = false;
    let mut on_proof = |proof| {
        if !std::mem::replace(&mut is_proved, true) {
            let _ = steps.send(record(&tenure, proof));
            is_clearing.notify_one();
        }
    };
    // A hung commit keeps its session's locks until it is cancelled, and the process may soon exit.
    let may_cut_short = holder.strategy.policy().ends_with_session;
    let is_left_hanging = async {
        is_clearing.notified().await;
        last_answer.silent_for(limit).await;
    };
    let outcome = tokio::select! {
        biased;
        outcome = give_back(&mut holder, work, last_write, &mut on_proof, &steps) => outcome,
        () = is_left_hanging, if may_cut_short => Err(no_answer(limit)),
    };
    log_in_hold(&holder.stamp, || tracing::debug!("released"), Level::DEBUG);
    // First, so that the guard's next acquire finds the session idle.
    drop(holder);
    let _ = steps.send(outcome);
}

async fn give_back(
    holder: &mut Holder,
    mut work: Work,
    last_write: Option<LastWrite>,
    on_proof: OnProof<'_>,
    steps: &Steps,
) -> Result<(), Fault> {
    let strategy = holder.strategy.clone();
    let commits_last = holder.acquisition.loan.current().is_ok_and(|it| it.begin_release());
    if holder.tenure.loss().is_some() {
        work = Work::Lost;
        // The verdict is known, and this only lets it out.
        on_proof(Proof::Held);
    } else if work == Work::Returned {
        work = judge_by_sessions(&mut holder.acquisition, &holder.stamp).await;
    }

    let mut is_uncommitted = false;
    if let Some(LastWrite { write, .. }) = last_write.filter(|_| work != Work::Lost) {
        let proof = strategy.prove(&mut holder.acquisition).await;
        let is_held = matches!(proof, Proof::Held | Proof::Renewed(_));
        on_proof(proof);
        if holder.tenure.loss().is_some() {
            work = Work::Lost;
        } else if is_held {
            match write(holder, work).await {
                Ok(()) if commits_last => is_uncommitted = true,
                written => drop(steps.send(written)),
            }
        }
    }

    // Without a last write, this is what proves the lock.
    let released = strategy.finish(&mut holder.acquisition, &holder.stamp, work, on_proof).await;
    if is_uncommitted {
        let _ = steps.send(holder.acquisition.loan.current().and_then(|it| it.require_sound()));
    }
    released
}
