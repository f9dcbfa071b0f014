//! A release: prove the lock, make the guard's last write, and give everything back.

use tokio::sync::Notify;
use tracing::Level;

use super::handle::LastWrite;
use super::holding::{Holding, log_in_hold, record};
use super::verdict::{self, Step, Steps};
use crate::adapter::Fault;
use crate::session::calls::no_answer;
use crate::strategy::aftermath::judge_by_sessions;
use crate::strategy::contract::{OnProof, Proof, Work};

/// After a loss too, since clearing what is still ours spares the next holder the wait. It tells
/// `steps` how each has turned out, for the verdict.
pub(super) async fn release(
    mut holding: Holding,
    work: Work,
    last_write: Option<LastWrite>,
    steps: Steps,
) {
    let (tenure, loan) = (holding.tenure.clone(), &holding.acquisition.loan);
    let limit = verdict::silence_while_clearing(loan.pool.settings.timing.statement_limit());
    let (last_answer, is_clearing) = (loan.last_answer.clone(), Notify::new());
    let mut is_proved = false;
    let mut on_proof = |proof| {
        if !std::mem::replace(&mut is_proved, true) {
            let _ = steps.send((Step::Proof, record(&tenure, proof)));
            is_clearing.notify_one();
        }
    };
    // A hung commit keeps its session's locks until it is cancelled, and the process may soon exit.
    let may_cut_short = holding.strategy.policy().ends_with_session;
    let is_left_hanging = async {
        is_clearing.notified().await;
        last_answer.silent_for(limit).await;
    };
    let outcome = tokio::select! {
        biased;
        outcome = give_back(&mut holding, work, last_write, &mut on_proof, &steps) => outcome,
        () = is_left_hanging, if may_cut_short => Err(no_answer(limit)),
    };
    log_in_hold(&holding.stamp, || tracing::debug!("released"), Level::DEBUG);
    // First, so that the guard's next acquire finds the session idle.
    drop(holding);
    let _ = steps.send((Step::CleanUp, outcome));
}

async fn give_back(
    holding: &mut Holding,
    mut work: Work,
    last_write: Option<LastWrite>,
    on_proof: OnProof<'_>,
    steps: &Steps,
) -> Result<(), Fault> {
    let strategy = holding.strategy.clone();
    let commits_last = holding.acquisition.loan.current().is_ok_and(|it| it.begin_release());
    if holding.tenure.loss().is_some() {
        work = Work::Lost;
        // The verdict is known, and this only lets it out.
        on_proof(Proof::Held);
    } else if work == Work::Returned {
        work = judge_by_sessions(&mut holding.acquisition, &holding.stamp).await;
    }

    let mut is_uncommitted = false;
    if let Some(LastWrite { write, .. }) = last_write.filter(|_| work != Work::Lost) {
        let proof = strategy.prove(&mut holding.acquisition).await;
        let is_held = matches!(proof, Proof::Held | Proof::Renewed(_));
        on_proof(proof);
        if holding.tenure.loss().is_some() {
            work = Work::Lost;
        } else if is_held {
            match write(holding, work).await {
                Ok(()) if commits_last => is_uncommitted = true,
                written => drop(steps.send((Step::LastWrite, written))),
            }
        }
    }

    // Without a last write, this is what proves the lock.
    let released = strategy.finish(&mut holding.acquisition, &holding.stamp, work, on_proof).await;
    if is_uncommitted {
        let committed = holding.acquisition.loan.current().and_then(|it| it.require_sound());
        let _ = steps.send((Step::LastWrite, committed));
    }
    released
}
