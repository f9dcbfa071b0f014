//! What a release reports.

use std::time::Duration;

use tokio::sync::mpsc;

use super::tenure::Tenure;
use crate::adapter::{Fault, FaultKind};
use crate::model::error::{Error, ErrorKind};
use crate::model::plan::Plan;
use crate::model::remedy::{Remedy, RemedyPart};
use crate::session::calls::{LastAnswer, no_answer};
use crate::strategy::contract::Acquisition;

/// How long a release waits on a server that says nothing. It then goes on in the background.
const SILENCE: Duration = Duration::from_secs(3);

/// The same while it clears its rows, which a blocked table holds up for `statement_limit`.
pub(super) fn silence_while_clearing(statement_limit: Duration) -> Duration {
    statement_limit + SILENCE
}

pub(crate) enum Verdict {
    /// The server answered after the work had ended, and the lock was still ours. A row that could
    /// not be cleared does not change that.
    Held { leftover: Option<Error> },
    /// The session, the lock or a row is known to be gone, or the term had run out.
    Lost(Error),
    /// The term had not run out, and the server has said nothing either way. Or the last write
    /// has failed.
    Unconfirmed(Error),
}

/// The steps of a release, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Proof,
    /// Only if the guard has one, and the lock is proved.
    LastWrite,
    CleanUp,
}

/// Takes the outcome of each.
pub(super) type Steps = mpsc::UnboundedSender<(Step, Result<(), Fault>)>;

/// Follows a release for as long as the server keeps answering.
pub(super) struct Judge {
    steps: mpsc::UnboundedReceiver<(Step, Result<(), Fault>)>,
    last_answer: LastAnswer,
    /// How long the server lets a row statement be held up before it answers with an error.
    statement_limit: Duration,
    /// For a lock that does not free itself.
    if_row_sticks: Option<Remedy>,
}

impl Judge {
    pub fn new(acquisition: &Acquisition, may_stick: bool) -> (Self, Steps) {
        let ((sender, steps), loan) = (mpsc::unbounded_channel(), &acquisition.loan);
        let judge = Self {
            steps,
            last_answer: loan.last_answer.clone(),
            statement_limit: loan.pool.settings.timing.statement_limit(),
            if_row_sticks: may_stick.then(|| remedy_for_stuck_row(&acquisition.plan)),
        };
        (judge, sender)
    }

    /// `risk` is that of the last write, if there is one.
    pub async fn verdict(mut self, tenure: &Tenure, risk: Option<&str>) -> Verdict {
        let (label, limit) = (&tenure.label, silence_while_clearing(self.statement_limit));
        let proof = self.outcome_of(Step::Proof, SILENCE).await;
        if let Some(loss) = tenure.loss() {
            let _ = self.outcome_of(Step::CleanUp, SILENCE).await;
            return Verdict::Lost(loss);
        }
        if let Err(fault) = proof {
            let risk = risk.map(|risk| format!("; {risk}")).unwrap_or_default();
            let message = format!("the release of {label} was not confirmed: {fault}{risk}");
            return self.unconfirmed(Error::new(ErrorKind::Unavailable, message), true);
        }
        if let Some(risk) = risk
            && let Err(fault) = self.outcome_of(Step::LastWrite, limit).await
        {
            let may_leave_row = fault.kind == FaultKind::NoAnswer
                || self.outcome_of(Step::CleanUp, limit).await.is_err();
            let error = Error::from(fault).context(format!("{label} was held, but {risk}"));
            return self.unconfirmed(error.with_kind(ErrorKind::Unavailable), may_leave_row);
        }
        let explain = |fault| {
            Error::from(fault)
                .context(format!("cannot release {label} cleanly, and its row may be left"))
        };
        Verdict::Held { leftover: self.outcome_of(Step::CleanUp, limit).await.err().map(explain) }
    }

    async fn outcome_of(&mut self, step: Step, silence: Duration) -> Result<(), Fault> {
        loop {
            tokio::select! {
                biased;
                Some((done, outcome)) = self.steps.recv() => {
                    if done == step {
                        return outcome;
                    }
                }
                () = self.last_answer.silent_for(silence) => return Err(no_answer(silence)),
            }
        }
    }

    fn unconfirmed(self, error: Error, may_leave_row: bool) -> Verdict {
        Verdict::Unconfirmed(match self.if_row_sticks.filter(|_| may_leave_row) {
            Some(remedy) => error.with_remedy(remedy),
            None => error,
        })
    }
}

fn remedy_for_stuck_row(plan: &Plan) -> Remedy {
    let name = plan.names[0].as_str();
    let remedy = Remedy::new("its row may be left, and does not expire: look with ")
        .part(RemedyPart::Status(name.to_owned()))
        .text(", and remove it with ")
        .part(RemedyPart::ForceClear(name.to_owned()));
    match plan.names.len() {
        1 => remedy,
        _ => remedy.text(". Do the same for each other name of the set"),
    }
}
