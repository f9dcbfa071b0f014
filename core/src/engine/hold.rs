//! The one loop that keeps a granted lock, on every strategy, and then releases it.
//!
//! It has two halves that run side by side. One talks to the server, and may be kept waiting. The
//! other watches the clock and answers the guard, and never is.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tracing::Level;

use super::journal::{self, Closing};
use super::reporter::Reporter;
use super::tenure::Tenure;
use super::verdict::{self, Progress, Verdict};
use crate::adapter::{Fault, log};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::plan::Plan;
use crate::model::remedy::{Remedy, RemedyPart};
use crate::model::run::Outcome;
use crate::rows::orphans;
use crate::rows::stamp::Stamp;
use crate::session::calls::{bounded, no_answer};
use crate::strategy::contract::{Acquisition, Grant, Proof, Renewal, Strategy, Work};

/// The guard's end of a hold.
pub(crate) struct Handle {
    pub tenure: Arc<Tenure>,
    pub stamp: Box<Stamp>,
    pub token: Option<u64>,
    pub previous: Option<Outcome>,
    pub closing: Closing,
    pub if_dropped: Work,
    extensions: mpsc::UnboundedSender<Extension>,
    release: Option<oneshot::Sender<Release>>,
}

type Extension = oneshot::Sender<Result<()>>;

struct Release {
    work: Work,
    closing: Closing,
    reply: oneshot::Sender<Verdict>,
}

impl Handle {
    pub fn extend(&self) -> oneshot::Receiver<Result<()>> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.extensions.send(reply);
        outcome
    }

    /// Only the first call counts.
    pub fn release(&mut self, work: Work) -> oneshot::Receiver<Verdict> {
        let (reply, verdict) = oneshot::channel();
        if let Some(release) = self.release.take() {
            self.tenure.let_go();
            // The work may have stopped early because `check` failed.
            let work = if self.tenure.overdue().is_some() { Work::Failed } else { work };
            let _ = release.send(Release { work, closing: self.closing, reply });
        }
        verdict
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Without any work, there are no tagged sessions to look for.
        let has_worked = self.closing != Closing::Withdraw;
        self.release(if has_worked { self.if_dropped } else { Work::Succeeded });
    }
}

/// Whatever stops the task, a panic included, the guard must not go on believing in the lock.
struct EndOnDrop(Arc<Tenure>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        if self.0.loss().is_none() && !self.0.is_let_go() {
            self.0.end("the task that kept it has stopped");
        }
    }
}

pub(super) async fn hold(
    strategy: Arc<dyn Strategy>,
    mut acquisition: Acquisition,
    grant: Grant,
    hand_over: impl FnOnce(Handle),
) {
    let Grant { confirmed, term, stamp, token, previous } = grant;
    let (pool, plan) = (acquisition.loan.pool.clone(), acquisition.plan.clone());
    let tenure = Arc::new(Tenure::new(plan.label(), term, confirmed, plan.max_hold));
    let _end_on_drop = EndOnDrop(tenure.clone());
    let (extension_sender, extensions) = mpsc::unbounded_channel();
    let (release_sender, release) = oneshot::channel::<Release>();
    log_in_hold(&stamp, || tracing::debug!("acquired"), Level::DEBUG);
    // If the caller has left, this drops the handle, which releases the lock.
    hand_over(Handle {
        tenure: tenure.clone(),
        stamp: stamp.clone(),
        token,
        previous,
        closing: Closing::Withdraw,
        if_dropped: Work::Dropped,
        extensions: extension_sender,
        release: Some(release_sender),
    });

    let (work_sender, work) = oneshot::channel();
    let (proved_sender, proved) = oneshot::channel();
    let (released_sender, released) = oneshot::channel();
    let (recorded_sender, recorded) = oneshot::channel();
    let progress = Progress {
        proved,
        recorded: acquisition.entry.is_some().then_some(recorded),
        released,
        last_answer: acquisition.loan.last_answer.clone(),
        statement_limit: pool.settings.timing.statement_limit(),
        if_row_sticks: term.is_none().then(|| remedy_for_stuck_row(&plan)),
    };
    let reporter = Reporter::new(&mut acquisition, &stamp);
    let mut holder =
        Holder { strategy, acquisition, tenure: &tenure, stamp: stamp.clone(), extensions };
    let talk_to_server = async {
        let ((), (late, notes)) =
            tokio::join!(biased; holder.keep(confirmed.elapsed()), reporter.run(&tenure));
        holder.acquisition.claim.rows.0.extend(late);
        if let Some(entry) = &mut holder.acquisition.entry {
            entry.stamp.notes.clone_from(&notes);
        }
        holder.stamp.notes = notes;
        let (work, closing) = work.await.unwrap_or((Work::Failed, Closing::Abandon));
        let outcome = holder.finish(work, closing, proved_sender, recorded_sender).await;
        let _ = released_sender.send(outcome);
    };
    let answer_guard = async {
        tenure.watch_clock().await;
        if let Some(loss) = tenure.loss() {
            log_in_hold(&stamp, move || tracing::info!("{loss}"), Level::INFO);
        }
        let Ok(Release { work, closing, reply }) = release.await else { return };
        let _ = work_sender.send((work, closing));
        if let Err(unheard) = reply.send(verdict::judge(&tenure, progress).await)
            && let Verdict::Held { leftover: Some(error) } | Verdict::Unconfirmed(error) = unheard
        {
            log_in_hold(&stamp, move || tracing::warn!("{error}"), Level::WARN);
        }
    };
    tokio::join!(biased; talk_to_server, answer_guard);
}

/// The half that talks to the server.
struct Holder<'a> {
    strategy: Arc<dyn Strategy>,
    acquisition: Acquisition,
    tenure: &'a Tenure,
    stamp: Box<Stamp>,
    extensions: mpsc::UnboundedReceiver<Extension>,
}

impl Holder<'_> {
    /// Returns when the guard lets go. Even a lost session stays open until then: if it was only
    /// slow, closing it would hand the lock on while the work is being stopped.
    async fn keep(&mut self, since_confirmed: Duration) {
        let mut due = Instant::now() + self.strategy.interval().saturating_sub(since_confirmed);
        loop {
            // After the term, the end of the session or row still matters: it leaves the work no time.
            let is_watching = self.tenure.safe_for() != Some(Duration::ZERO);
            tokio::select! {
                biased;
                fault = self.strategy.ended(&mut self.acquisition), if is_watching => {
                    self.tenure.end(&fault.message);
                }
                () = self.tenure.until_let_go() => return,
                () = sleep_until(due), if is_watching => due = self.renew_routinely().await,
                Some(reply) = self.extensions.recv() => {
                    let _ = reply.send(self.extend().await);
                }
            }
        }
    }

    /// Gives the time of the next renewal.
    async fn renew_routinely(&mut self) -> Instant {
        let started = Instant::now();
        let renewal =
            if self.tenure.loss().is_none() { Renewal::Routine } else { Renewal::LookOnly };
        let Err(fault) = self.renew(renewal).await else {
            return started + self.strategy.interval();
        };
        log_in_hold(
            &self.stamp,
            move || tracing::info!("cannot renew the lock: {fault}"),
            Level::INFO,
        );
        Instant::now() + self.strategy.retry_interval()
    }

    async fn extend(&mut self) -> Result<()> {
        self.tenure.check()?;
        if !self.strategy.can_extend() {
            return Err(not_a_lease());
        }
        let outcome = self.renew(Renewal::Extension).await;
        self.tenure.check()?;
        Ok(outcome?)
    }

    async fn renew(&mut self, renewal: Renewal) -> Result<(), Fault> {
        let mut call = self.strategy.renew(&mut self.acquisition, renewal);
        let proof = tokio::select! {
            biased;
            proof = &mut call => proof,
            // Dropping the call would cost the session that the release needs.
            () = self.tenure.until_let_go() => {
                bounded(self.tenure.term_left(), async { Ok(call.await) }).await?
            }
        };
        record(self.tenure, proof)
    }

    /// After a loss too, since clearing what is still ours spares the next holder the wait.
    async fn finish(
        mut self,
        work: Work,
        closing: Closing,
        proved: oneshot::Sender<Result<(), Fault>>,
        recorded: oneshot::Sender<Result<(), Fault>>,
    ) -> Result<(), Fault> {
        let (tenure, loan) = (self.tenure, &self.acquisition.loan);
        let limit = verdict::silence_while_clearing(loan.pool.settings.timing.statement_limit());
        let (last_answer, is_clearing) = (loan.last_answer.clone(), Notify::new());
        let mut proved = Some(proved);
        let mut on_proof = |proof| {
            if let Some(proved) = proved.take() {
                let _ = proved.send(record(tenure, proof));
                is_clearing.notify_one();
            }
        };
        let mut work = if tenure.loss().is_some() { Work::Lost } else { work };
        if work == Work::Lost {
            // The verdict is known, and this only lets it out.
            on_proof(Proof::Held);
        }
        let is_left_hanging = async {
            is_clearing.notified().await;
            last_answer.silent_for(limit).await;
        };
        let (strategy, acquisition) = (&*self.strategy, &mut self.acquisition);
        let finish = async {
            let commits_last = acquisition.loan.current().is_ok_and(|it| it.commit_with_release());
            if work == Work::Returned {
                work = judge_by_sessions(acquisition, &self.stamp).await;
            }
            let mut uncommitted = None;
            if acquisition.entry.is_some() && work != Work::Lost {
                let proof = strategy.prove(acquisition).await;
                let is_held = matches!(proof, Proof::Held | Proof::Renewed(_));
                on_proof(proof);
                if tenure.loss().is_some() {
                    work = Work::Lost;
                } else if is_held {
                    let has_succeeded = work == Work::Succeeded;
                    let outcome = if has_succeeded { Outcome::Succeeded } else { Outcome::Failed };
                    match journal::end(strategy, acquisition, outcome, closing).await {
                        Ok(()) if commits_last => uncommitted = Some(recorded),
                        written => drop(recorded.send(written)),
                    }
                }
            }
            let released = strategy.finish(acquisition, &self.stamp, work, &mut on_proof).await;
            if let Some(recorded) = uncommitted {
                let _ = recorded.send(acquisition.loan.current().and_then(|it| it.require_sound()));
            }
            released
        };
        let outcome = tokio::select! {
            biased;
            outcome = finish => outcome,
            // A hung commit keeps its session's locks until it is cancelled, and the process may soon exit.
            () = is_left_hanging, if strategy.rests_on_native_lock() => Err(no_answer(limit)),
        };
        log_in_hold(&self.stamp, || tracing::debug!("released"), Level::DEBUG);
        outcome
    }
}

/// For work that has not said how it ended. It may have given up on a statement that runs on.
async fn judge_by_sessions(acquisition: &mut Acquisition, stamp: &Stamp) -> Work {
    let look = async { orphans::are_busy(acquisition.loan.current()?, stamp).await };
    let may_be_busy = stamp.tagged && look.await.unwrap_or_else(|fault| fault.is_retryable());
    if may_be_busy { Work::Failed } else { Work::Succeeded }
}

/// An error says why nothing was learned.
fn record(tenure: &Tenure, proof: Proof) -> Result<(), Fault> {
    match proof {
        Proof::Renewed(sent) => tenure.confirm(sent),
        Proof::Held => {}
        Proof::Gone(reason) => tenure.end(&reason),
        Proof::Unknown(fault) => return Err(fault),
    }
    Ok(())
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

fn log_in_hold(stamp: &Stamp, event: impl FnOnce() + Send + 'static, level: Level) {
    let stamp = stamp.clone();
    log::defer(level, move || {
        let session = stamp.session().map(|session| session.id.as_str());
        tracing::info_span!("hold", run = %stamp.run, session).in_scope(event);
    });
}

pub(crate) fn not_a_lease() -> Error {
    Error::new(ErrorKind::Unsupported, "only a lease can be extended")
}
