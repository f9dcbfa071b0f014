//! What a release reports.

use std::time::Duration;

use tokio::sync::oneshot;

use super::tenure::Tenure;
use crate::adapter::{Fault, FaultKind};
use crate::model::error::{Error, ErrorKind};
use crate::model::remedy::Remedy;
use crate::session::calls::{LastAnswer, no_answer};

/// How long a release waits on a server that says nothing. It then goes on in the background.
const SILENCE: Duration = Duration::from_secs(3);
const UNRECORDED: &str = "the journal may lack the run's end, and then counts the run as died";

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
    /// The term had not run out, and the server has said nothing either way. Or the journal lacks the
    /// run's end.
    Unconfirmed(Error),
}

/// How far a release has got.
pub(super) struct Progress {
    /// An error says why the server has not confirmed the lock.
    pub proved: oneshot::Receiver<Result<(), Fault>>,
    /// `None` for a run that is not recorded.
    pub recorded: Option<oneshot::Receiver<Result<(), Fault>>>,
    pub released: oneshot::Receiver<Result<(), Fault>>,
    pub last_answer: LastAnswer,
    /// How long the server lets a row statement be held up before it answers with an error.
    pub statement_limit: Duration,
    /// For a lock that does not free itself.
    pub if_row_sticks: Option<Remedy>,
}

/// Follows a release for as long as the server keeps answering.
pub(super) async fn judge(tenure: &Tenure, progress: Progress) -> Verdict {
    let Progress { proved, recorded, released, last_answer, statement_limit, if_row_sticks } =
        progress;
    let proof = unless_silent(proved, &last_answer, SILENCE).await;
    if let Some(loss) = tenure.loss() {
        let _ = unless_silent(released, &last_answer, SILENCE).await;
        return Verdict::Lost(loss);
    }
    let label = &tenure.label;
    if let Err(fault) = proof {
        let risk = if recorded.is_some() { format!("; {UNRECORDED}") } else { String::new() };
        let message = format!("the release of {label} was not confirmed: {fault}{risk}");
        let error = Error::new(ErrorKind::Unavailable, message);
        return Verdict::Unconfirmed(match if_row_sticks {
            Some(remedy) => error.with_remedy(remedy),
            None => error,
        });
    }
    let limit = silence_while_clearing(statement_limit);
    let recorded = match recorded {
        Some(recorded) => unless_silent(recorded, &last_answer, limit).await,
        None => Ok(()),
    };
    let released = match &recorded {
        Err(silence) if silence.kind == FaultKind::NoAnswer => Ok(()),
        _ => unless_silent(released, &last_answer, limit).await,
    };
    if let Err(fault) = recorded {
        let may_leave_row = fault.kind == FaultKind::NoAnswer || released.is_err();
        let error = Error::from(fault).context(format!("{label} was held, but {UNRECORDED}"));
        let error = error.with_kind(ErrorKind::Unavailable);
        return Verdict::Unconfirmed(match if_row_sticks.filter(|_| may_leave_row) {
            Some(remedy) => error.with_remedy(remedy),
            None => error,
        });
    }
    let explain = |fault| {
        Error::from(fault)
            .context(format!("cannot release {label} cleanly, and its row may be left"))
    };
    Verdict::Held { leftover: released.err().map(explain) }
}

async fn unless_silent(
    step: oneshot::Receiver<Result<(), Fault>>,
    last_answer: &LastAnswer,
    limit: Duration,
) -> Result<(), Fault> {
    tokio::select! {
        biased;
        Ok(outcome) = step => outcome,
        () = last_answer.silent_for(limit) => Err(no_answer(limit)),
    }
}
