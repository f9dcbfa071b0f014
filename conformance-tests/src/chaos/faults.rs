//! Strikes a team.

use std::cell::Cell;

use anyhow::{Context as _, Result};
use dblock::adapter::{Capabilities, Peer};
use tokio::time::sleep;

use super::check::{Promises, SLACK};
use super::crew::{Crew, STUCK};
use super::history::{Event, Fault, Seconds, Target, What, now};
use super::plan::{TIMEOUT, WORKERS};
use super::worker::{GO_ON, LINGER};
use crate::harness::{Transaction, within};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Holder,
    /// Any worker, at whatever it is doing.
    Anyone,
}

impl Crew {
    /// Spreads the plan's faults over its turns, and counts each in `struck`.
    pub async fn endure(&mut self, can: Capabilities, struck: &Cell<usize>) -> Result<()> {
        let (deck, mut turns) = (self.deck(can), 0);
        for (number, (fault, aim)) in (1..).zip(deck) {
            self.until_turns(turns.max(self.plan.turns * number / (self.plan.faults + 1))).await?;
            sleep(self.plan.longest_stay.mul_f64(self.rng.f64())).await;
            match aim {
                Aim::Holder => self.strike_holder(fault, can).await?,
                Aim::Anyone => {
                    let seat = self.rng.usize(..WORKERS);
                    self.strike(fault, seat, None).await?;
                }
            }
            struck.set(struck.get() + 1);
            self.history.catch_up()?;
            turns = self.history.grants + 1;
        }
        self.until_turns(turns.max(self.plan.turns)).await
    }

    /// Each fault that is possible here hits a holder at least once.
    fn deck(&mut self, can: Capabilities) -> Vec<(Fault, Aim)> {
        let mut faults = vec![Fault::Kill, Fault::Freeze, Fault::BlockedLog];
        if self.cx.server.has_separate_databases() {
            faults.push(Fault::BlockedTable);
        }
        if !self.relays.is_empty() {
            faults.extend([Fault::Silence, Fault::Cut]);
        }
        if can.end_sessions && (!self.team.has_row_locks() || self.owns_its_database()) {
            faults.push(Fault::Terminate);
        }
        let mut deck = faults.iter().map(|&fault| (fault, Aim::Holder)).collect::<Vec<_>>();
        while deck.len() < self.plan.faults {
            let aim = if self.rng.u8(..4) == 0 { Aim::Holder } else { Aim::Anyone };
            deck.push((faults[self.rng.usize(..faults.len())], aim));
        }
        self.rng.shuffle(&mut deck);
        deck
    }

    async fn strike_holder(&mut self, fault: Fault, can: Capabilities) -> Result<()> {
        let since = now()?;
        self.tell_all(LINGER).await?;
        let pid = self.watch_for(since, STUCK, |event| event.what == What::Lingers).await?;
        let seat = self.processes.iter().position(|process| Some(process.pid) == pid);
        let seat = seat.with_context(|| format!("nobody has had the lock for {STUCK:?}"))?;
        for other in (0..WORKERS).filter(|&other| other != seat) {
            self.processes[other].tell(GO_ON).await?;
        }
        // A blocked log shows its worst when the holder then has a loss to report.
        let is_also_cut = fault == Fault::BlockedLog && !self.relays.is_empty();
        let (blocked, blow) = (now()?, if is_also_cut { Fault::Cut } else { fault });
        if is_also_cut {
            self.drains[seat].block()?;
        }
        self.strike(blow, seat, Some(Promises::of(self, can))).await?;
        if matches!(blow, Fault::Cut | Fault::Terminate) {
            // It stays for longer than it may take to be told.
            let is_told = |event: &Event| Some(event.pid) == pid && event.what == What::Lost;
            self.watch_for(since, TIMEOUT * 2 / 3, is_told).await?;
        }
        if is_also_cut {
            self.drains[seat].unblock();
            let target = Target::Process(self.processes[seat].pid);
            self.recorder.note(What::Struck { fault, target, since: blocked })?;
        }
        self.processes[seat].tell(GO_ON).await
    }

    /// `to_holder` is what is promised, if the worker in `seat` is known to hold the lock.
    async fn strike(
        &mut self,
        fault: Fault,
        seat: usize,
        to_holder: Option<Promises>,
    ) -> Result<()> {
        let (mut since, mut target) = (now()?, Target::Process(self.processes[seat].pid));
        match fault {
            Fault::Kill => {
                self.processes[seat].kill().await?;
                self.processes[seat] = self.hire(seat).await?;
            }
            Fault::Freeze => {
                self.processes[seat].freeze().await?;
                self.let_it_last(since, seat, to_holder).await?;
                self.processes[seat].thaw()?;
            }
            Fault::Silence => {
                self.relays[seat].silence();
                self.let_it_last(since, seat, to_holder).await?;
                self.relays[seat].restore();
            }
            Fault::Cut => self.relays[seat].cut(),
            Fault::BlockedLog => {
                self.drains[seat].block()?;
                self.let_it_last(since, seat, to_holder.map(Promises::without_hand_over)).await?;
                self.drains[seat].unblock();
            }
            Fault::BlockedTable => {
                target = Target::Everyone;
                let blocker = within(STUCK, "the table to be locked", self.block_table()).await?;
                self.let_it_last(since, seat, None).await?;
                blocker.end().await;
            }
            _ => (since, target) = within(STUCK, "a session to end", self.terminate()).await??,
        }
        self.recorder.note(What::Struck { fault, target, since })
    }

    /// Where the lock must move on without its holder, the fault lasts until it has, or is overdue.
    async fn let_it_last(
        &mut self,
        since: Seconds,
        seat: usize,
        to_holder: Option<Promises>,
    ) -> Result<()> {
        let pid = self.processes[seat].pid;
        let moves_on =
            |event: &Event| event.pid != pid && matches!(event.what, What::Granted { .. });
        match to_holder {
            Some(promises) if promises.outlasts_silence => {
                self.watch_for(since, 2 * (TIMEOUT + SLACK), moves_on).await?;
            }
            Some(_) => sleep(TIMEOUT * 4 / 3).await,
            None => sleep((TIMEOUT * 4 / 3).mul_f64(self.rng.f64())).await,
        }
        Ok(())
    }

    /// Tries until it has: the server may be restarting.
    async fn block_table(&self) -> Transaction {
        loop {
            match self.cx.block(self.team.table()).await {
                Ok(blocker) => return blocker,
                Err(_) => sleep(TIMEOUT / 100).await,
            }
        }
    }

    /// Tries until it has ended a session: the server may be restarting, or the lock between holders.
    async fn terminate(&mut self) -> Result<(Seconds, Target)> {
        loop {
            let (since, mut target) = (now()?, None);
            let attempt = async {
                let mut sql = self.cx.direct().await?;
                let peers: Vec<Peer> = if self.team.has_row_locks() {
                    self.sessions(&mut sql, true).await?
                } else {
                    let key = sql.key(&self.team.lock());
                    sql.session.holders(&key).await?.sessions.into_iter().take(1).collect()
                };
                for peer in &peers {
                    let id = peer.id.clone().filter(|_| !self.team.has_row_locks());
                    target = Some(id.map_or(Target::Everyone, Target::Session));
                    sql.session.end_session(peer).await?;
                }
                sql.session.close(None).await;
                anyhow::Ok(())
            };
            // A call that failed may still have ended its session.
            let _ = attempt.await;
            match target {
                Some(target) => return Ok((since, target)),
                None => sleep(TIMEOUT / 100).await,
            }
        }
    }
}
