//! When a run reads and writes the journal: before it queues, once it has the lock, and at its end.

use std::time::Duration;

use humantime::{format_duration, format_rfc3339_seconds};

use crate::adapter::{Fault, FaultKind, log};
use crate::model::clock::Moment;
use crate::model::holder::rounded;
use crate::model::plan::{Plan, SkipRule};
use crate::model::run::Outcome;
use crate::rows::creation::{self, lock_home, must_wait};
use crate::rows::entry::OwnEntry;
use crate::rows::orphans::{self, Reach};
use crate::rows::page::Page;
use crate::rows::runs::{self, Entry};
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;
use crate::session::home::{RUNS, Subject};
use crate::strategy::attempt;
use crate::strategy::contract::{Acquisition, Grant, Proof, Renewal, Strategy};
use crate::strategy::row::Retries;

/// What becomes of a run's entry at the release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closing {
    /// It gets the outcome of the work, and this exit code.
    End(Option<i32>),
    /// No work was done, so it is removed.
    Withdraw,
    /// The work's process was killed, so it is left to count as died.
    Abandon,
}

/// The success that makes a run needless.
pub(super) struct Skip(Entry);

impl Skip {
    pub fn announce(&self, acquisition: &Acquisition) {
        let Entry { run, age_millis, .. } = &self.0;
        let age = rounded(Duration::from_millis((*age_millis).try_into().unwrap_or(0)));
        let plan = &acquisition.plan;
        let once = plan.journal.as_ref().and_then(|rule| rule.once.as_ref());
        let what = match once.filter(|&id| run.once.as_ref() == Some(id)) {
            Some(id) => format!("with the id {id:?} has succeeded"),
            None => "has succeeded within the minimum interval".to_owned(),
        };
        let program = run.program.as_ref().map(|name| format!("{name:?} ")).unwrap_or_default();
        let owner = run.owner.as_deref().unwrap_or_default().escape_debug();
        let start = run.started.map(|at| format!(" at {}", format_rfc3339_seconds(at)));
        let (label, start, age) = (plan.label(), start.unwrap_or_default(), format_duration(age));
        let which = format!("{program}started by {owner}{start}, {age} ago");
        log::event("skipped", format!("skipped: a run of {label} {what} ({which})"));
    }
}

/// A look without the lock. It can only find a reason to skip sooner.
pub(super) async fn look(acquisition: &mut Acquisition) -> Result<Option<Skip>, Fault> {
    let Acquisition { plan, loan, .. } = acquisition;
    let session = loan.current()?;
    let Some(rule) = &plan.journal else { return Ok(None) };
    if session.server().is_file {
        session.only_glances = true;
        let glance = look_up(session, plan, rule).await;
        session.only_glances = false;
        if glance?.is_none() {
            return Ok(None);
        }
    }
    look_up(session, plan, rule).await
}

async fn look_up(
    session: &mut BoundedSession,
    plan: &Plan,
    rule: &SkipRule,
) -> Result<Option<Skip>, Fault> {
    session.find_home(Subject::of(plan)).await?;
    let pages = Page::all(session, &plan.names[0]).await?;
    reason_to_skip(session, &pages, rule).await
}

async fn reason_to_skip(
    session: &mut BoundedSession,
    pages: &[Page],
    rule: &SkipRule,
) -> Result<Option<Skip>, Fault> {
    for page in pages {
        if let Some(success) = page.reason_to_skip(session, rule).await? {
            return Ok(Some(Skip(success)));
        }
    }
    Ok(None)
}

/// Records the start of a run that has the lock, unless it is to be skipped.
pub(super) async fn begin(
    strategy: &dyn Strategy,
    acquisition: &mut Acquisition,
    grant: &mut Grant,
) -> Result<Option<Skip>, Fault> {
    let Some(rule) = acquisition.plan.journal.clone() else { return Ok(None) };
    let mut writer = Writer { strategy, acquisition };
    let start = writer.begin(&grant.stamp, &rule).await.map_err(|fault| writer.explain(fault))?;
    match start {
        Start::Skipped(skip) => return Ok(Some(*skip)),
        Start::After(previous) => grant.previous = previous,
    }
    // The lock must have outlasted the entry.
    if let Proof::Renewed(sent) = writer.require_lock().await? {
        grant.confirmed = sent;
    }
    Ok(None)
}

/// Takes back the entry of an attempt that did not become a run. One that stays counts as died.
pub(super) async fn withdraw(acquisition: &mut Acquisition) -> Result<(), Fault> {
    if let Some(entry) = &acquisition.entry {
        entry.withdraw(acquisition.loan.current()?).await?;
        acquisition.entry = None;
    }
    Ok(())
}

/// Records the end of a run, whose lock has been shown to have outlasted its work.
pub(super) async fn end(
    strategy: &dyn Strategy,
    acquisition: &mut Acquisition,
    outcome: Outcome,
    closing: Closing,
) -> Result<(), Fault> {
    let mut retries = Retries::new(&acquisition.loan.pool.settings);
    let mut writer = Writer { strategy, acquisition };
    loop {
        let Err(fault) = writer.close(outcome, closing).await else { return Ok(()) };
        let is_sound = writer.acquisition.loan.current().is_ok_and(|session| !session.in_doubt());
        let can_go_on = is_sound || !strategy.rests_on_native_lock();
        if !can_go_on || !retries.pause_after(&fault).await {
            return Err(writer.explain(fault));
        }
    }
}

enum Start {
    Skipped(Box<Skip>),
    /// With the outcome of the lock's last run.
    After(Option<Outcome>),
}

struct Writer<'a> {
    strategy: &'a dyn Strategy,
    acquisition: &'a mut Acquisition,
}

impl Writer<'_> {
    async fn begin(&mut self, stamp: &Stamp, rule: &SkipRule) -> Result<Start, Fault> {
        let session = self.acquisition.loan.current()?;
        let table = session.own_table(RUNS);
        if !stamp.is_report() || !must_wait(session, &table).await? {
            return self.start(stamp, rule, Moment::now(), false).await;
        }
        let held_before = lock_home(session).await?;
        let start = self.start(stamp, rule, Moment::now(), true).await?;
        self.acquisition.loan.current()?.unlock_to(held_before).await?;
        Ok(start)
    }

    /// `is_empty`: the work has made no table yet. The entry then goes beside the database or else
    /// waits, unless the journal has to be there anyway.
    async fn start(
        &mut self,
        stamp: &Stamp,
        rule: &SkipRule,
        began: Moment,
        is_empty: bool,
    ) -> Result<Start, Fault> {
        match withdraw(self.acquisition).await {
            Err(fault) if fault.is_retryable() => return Err(fault),
            _ => self.acquisition.entry = None,
        }
        let plan = self.acquisition.plan.clone();
        let session = self.acquisition.loan.current()?;
        let mut pages = Page::all(session, &plan.names[0]).await?;
        let beside = Page::beside(session, &plan.names[0]).filter(|_| is_empty);
        let waits = is_empty && beside.is_none();
        let own_page = beside.unwrap_or_else(|| Page::own(session, &plan.names[0]));
        let had_table = pages.iter().any(|page| page.is_same(&own_page));
        if !had_table && waits {
            creation::rehearse(session, &own_page.table, true).await?;
        } else if !had_table {
            runs::create(session, &own_page.table).await?;
            pages = Page::all(session, &plan.names[0]).await?;
        }
        let (mut number, mut last_entries) = (1, Vec::new());
        for page in &pages {
            let Some(mut last) = page.last(self.acquisition.loan.current()?).await? else {
                continue;
            };
            if last.run.outcome == Outcome::Running {
                self.mark_as_died(page, &mut last).await?;
            }
            if page.is_same(&own_page) {
                number = last.number.saturating_add(1);
            }
            last_entries.push(last);
        }

        let Acquisition { loan, entry, .. } = self.acquisition;
        let owner = loan.pool.settings.owner.clone();
        let session = loan.current()?;
        if let Some(skip) = reason_to_skip(session, &pages, rule).await? {
            return Ok(Start::Skipped(Box::new(skip)));
        }
        let last = last_entries.into_iter().max_by_key(|entry| entry.run.started);
        let previous = last.map(|last| last.run.outcome);
        if let Err(fault) = own_page.prune(session, number).await {
            session.require_sound()?;
            log::warn(format!("cannot remove the old runs of {}: {fault}", plan.label()));
        }
        let mut own =
            OwnEntry { page: own_page, number, stamp: stamp.clone(), began, waits_with: None };
        if waits {
            own.waits_with =
                if had_table { own.set_journal_aside(session).await? } else { Some(Vec::new()) };
        }
        let own = entry.insert(own);
        if own.waits_with.is_some() {
            return Ok(Start::After(previous));
        }
        let is_written = own.start(session, &plan, &owner).await;
        if !matches!(is_written, Ok(true)) {
            // Whatever held up this write would hold up the one that takes it back.
            if !session.in_doubt() && own.outcome(session).await.is_ok_and(|found| found.is_none())
            {
                *entry = None;
            }
            return Err(is_written.err().unwrap_or_else(written_meanwhile));
        }
        Ok(Start::After(previous))
    }

    async fn mark_as_died(&mut self, page: &Page, entry: &mut Entry) -> Result<(), Fault> {
        // The entry was read before this, so its writer had the lock before we did.
        self.require_lock().await?;
        let Acquisition { loan, claim, plan, .. } = self.acquisition;
        if !page.mark_as_died(loan.current()?, entry).await? {
            return Err(written_meanwhile());
        }
        entry.run.outcome = Outcome::Died;
        if !claim.has_taken_over_from(&entry.run.tag) {
            let owner = entry.run.owner.as_deref().unwrap_or_default().escape_debug();
            log::event("took-over", format!("took over {} from a dead run: {owner}", plan.label()));
        }
        Ok(())
    }

    async fn require_lock(&mut self) -> Result<Proof, Fault> {
        match self.strategy.renew(self.acquisition, Renewal::Routine).await {
            Proof::Gone(reason) => Err(Fault::new(FaultKind::Disconnected, reason)),
            Proof::Unknown(fault) => Err(fault),
            proof => Ok(proof),
        }
    }

    async fn close(&mut self, outcome: Outcome, closing: Closing) -> Result<(), Fault> {
        if !self.strategy.rests_on_native_lock() {
            // Nothing else renews the row while a blocked journal is tried again.
            self.strategy.renew(self.acquisition, Renewal::Routine).await;
            self.acquisition.loan.connected().await?;
        }
        // A statement that the work has left may be what blocks the journal.
        if let Some(entry) = self.acquisition.entry.as_ref().filter(|_| outcome == Outcome::Failed)
        {
            orphans::end(self.acquisition.loan.current()?, &entry.stamp, Reach::WholeServer)
                .await?;
        }
        self.start_if_waiting(closing).await?;
        match closing {
            Closing::End(exit_code) => self.write_end(outcome, exit_code).await,
            Closing::Withdraw => withdraw(self.acquisition).await,
            Closing::Abandon => Ok(()),
        }
    }

    /// An entry waits no longer than its run.
    async fn start_if_waiting(&mut self, closing: Closing) -> Result<(), Fault> {
        let Acquisition { loan, entry: Some(entry), plan, .. } = self.acquisition else {
            return Ok(());
        };
        let is_needed = |earlier: &Vec<_>| closing != Closing::Withdraw || !earlier.is_empty();
        if !entry.waits_with.as_ref().is_some_and(is_needed) {
            return Ok(());
        }
        let owner = loan.pool.settings.owner.clone();
        entry.start_late(loan.current()?, plan, &owner).await?;
        // A later holder would have found no entry to mark.
        self.require_lock().await.map(drop)
    }

    async fn write_end(&mut self, outcome: Outcome, exit_code: Option<i32>) -> Result<(), Fault> {
        let Some(entry) = self.acquisition.entry.clone() else { return Ok(()) };
        let session = self.acquisition.loan.current()?;
        // A success belongs with the tables that it has made, and goes when their file does.
        let is_misplaced = session.is_beside(&entry.page.table) && outcome == Outcome::Succeeded;
        if is_misplaced && !is_empty_file(session, &entry.stamp).await? {
            return self.write_anew(entry, outcome, exit_code).await;
        }
        if entry.end(session, outcome, exit_code).await? {
            return Ok(());
        }
        match entry.outcome(session).await? {
            // By an earlier try, whose answer was lost.
            Some(found) if found == outcome => Ok(()),
            Some(_) => Err(cannot_end()),
            // Work that resets the database drops the journal too.
            None => self.write_anew(entry, outcome, exit_code).await,
        }
    }

    async fn write_anew(
        &mut self,
        entry: OwnEntry,
        outcome: Outcome,
        exit_code: Option<i32>,
    ) -> Result<(), Fault> {
        let Acquisition { loan, plan, .. } = self.acquisition;
        let session = loan.current()?;
        session.find_home(Subject::of(plan)).await?;
        let is_empty = is_empty_file(session, &entry.stamp).await?;
        let restarted = self.start(&entry.stamp, &SkipRule::default(), entry.began, is_empty).await;
        let entry = self.acquisition.entry.get_or_insert(entry).clone();
        // Another try would find the new entry, and end it without this proof.
        let proved = match restarted {
            Ok(_) => self.require_lock().await,
            Err(fault) => Err(fault),
        };
        proved.map_err(|fault| Fault::new(FaultKind::Other, fault.message))?;
        let is_ended = entry.end(self.acquisition.loan.current()?, outcome, exit_code).await?;
        if is_ended { Ok(()) } else { Err(cannot_end()) }
    }

    fn explain(&mut self, fault: Fault) -> Fault {
        let Ok(session) = self.acquisition.loan.current() else { return fault };
        attempt::explain(session, &session.own_table(RUNS), fault, |remedy| remedy)
    }
}

/// The next attempt reads the journal again.
fn written_meanwhile() -> Fault {
    Fault::new(FaultKind::Contended, "another run has written the journal meanwhile")
        .with_remedy("let all clients of the lock use one schema, and one table-schema")
}

async fn is_empty_file(session: &mut BoundedSession, stamp: &Stamp) -> Result<bool, Fault> {
    let is_file = session.dialect.schema_beside().is_some() && stamp.is_report();
    Ok(is_file && must_wait(session, &session.own_table(RUNS)).await?)
}

fn cannot_end() -> Fault {
    Fault::new(FaultKind::Other, "its entry cannot be ended, or a later holder has marked it")
}
