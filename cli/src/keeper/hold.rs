//! The keeper with the lock in hand: it lets programs through the gate, and stops them in time.

use std::time::{Duration, Instant};

use dblock::{ErrorKind, Guard};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nix::unistd::Pid;
use tempfile::TempPath;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::driver::Channel;
use super::protocol::{Granted, Order, Report};
use crate::output::failure::{Failure, LOST};
use crate::process::group::{Group, pause_after};
use crate::settings::Settings;
use crate::supervise::job::GO;

/// What a failed COMMAND's leftover processes get between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often in one heartbeat timeout the keeper checks that COMMAND is there.
const IDLE_LOOKS: u32 = 4;

pub async fn hold(
    settings: &Settings,
    guard: Guard,
    channel: &mut Channel,
    mut gate: UnixStream,
) -> Result<(), Failure> {
    let grant = Granted {
        tag: guard.tag(),
        session: guard.session().map(str::to_owned),
        host_description: guard.host_description(),
        token: guard.token(),
    };
    channel.send(Report::Granted(grant)).await;
    let (mut group, mut files, mut pid) = (None, Vec::new(), [0; 4]);
    let patience = settings.config.heartbeat_timeout.unwrap_or(DEFAULT_TIMEOUT);
    let (mut looks, mut idle_looks) = (interval(patience / IDLE_LOOKS), 0);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    looks.reset();
    let (succeeded, grace) = loop {
        tokio::select! {
            biased;
            loss = guard.lost() => {
                let left = guard.safe_for().unwrap_or_default();
                channel.send(Report::Lost(left, settings.blame(&loss))).await;
                break (false, Duration::MAX);
            }
            request = channel.next() => match request {
                Some(Order::Check) => channel.send(Report::SafeFor(guard.safe_for())).await,
                Some(Order::Remove(path)) => files.extend(TempPath::try_from_path(path)),
                // The supervisor's watchdog is still running.
                Some(Order::Release { succeeded }) => {
                    break (succeeded, guard.safe_for().map_or(GRACE, |left| GRACE.min(left / 4)));
                }
                Some(Order::Acquire | Order::Pause) => {}
                None => break (false, Duration::ZERO),
            },
            // Four bytes that are written together arrive together.
            Ok(4) = gate.read(&mut pid) => {
                group = Some(Group(Pid::from_raw(i32::from_be_bytes(pid))));
                let _ = gate.write_u8(if guard.check().is_ok() { GO } else { 0 }).await;
                idle_looks = 0;
            }
            // A stopped supervisor starts nothing and reports no end, so the lock would stick.
            _ = looks.tick() => {
                idle_looks += u32::from(group.is_none_or(Group::has_lost_its_leader));
                if idle_looks == IDLE_LOOKS {
                    let why = "the lock was given up: dblock was stopped, and COMMAND was not running";
                    channel.send(Report::Failed(Failure::new(LOST, why))).await;
                    break (false, Duration::ZERO);
                }
            }
        }
    };
    drop(gate);
    if let Some(group) = group.filter(|_| !succeeded) {
        stop(group, &guard, grace).await;
    }
    match if succeeded { guard.release().await } else { guard.abort().await } {
        Err(error) if error.kind() == ErrorKind::Lost => return Err(settings.blame(&error)),
        Err(error) => tracing::warn!("{error}"),
        Ok(()) => {}
    }
    Ok(())
}

/// TERM, then KILL when `grace` is over or the next holder could be near. Returns when none is left.
async fn stop(group: Group, guard: &Guard, grace: Duration) {
    let (started, mut reserve, mut has_asked) = (Instant::now(), None, false);
    loop {
        let left = guard.safe_for().unwrap_or_default();
        let is_urgent = guard.check().is_err() && left <= *reserve.get_or_insert(left / 2);
        if is_urgent || started.elapsed() >= grace {
            group.signal(SIGKILL);
        } else if !std::mem::replace(&mut has_asked, true) {
            group.signal_and_wake(SIGTERM);
        }
        if group.is_gone() {
            // For a process that was forked behind the back of that look.
            return group.signal(SIGKILL);
        }
        sleep(pause_after(started.elapsed())).await;
    }
}
