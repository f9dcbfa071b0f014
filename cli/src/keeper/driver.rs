//! The process that holds the lock. It lets go only when COMMAND's group is gone, or has succeeded.

use std::io;
use std::os::unix::net::UnixStream as StdStream;
use std::time::Duration;

use dblock::{Guard, Lock, Locker};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::hold::hold;
use super::protocol::{Order, Report, line};
use crate::output::failure::{Failure, Outcome};
use crate::settings::Settings;
use crate::supervise::progress::Sighting;
use crate::wrap::{launch, nesting};

const TIME_TO_CLOSE: Duration = Duration::from_secs(5);
/// Reports pile up unread while the supervisor is stopped.
const TIME_TO_SEND: Duration = Duration::from_secs(1);

pub struct Channel(Lines<BufReader<UnixStream>>);

impl Channel {
    /// `None` once the supervisor is gone. Cancel safe.
    pub async fn next(&mut self) -> Option<Order> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }

    pub async fn send(&mut self, report: Report) {
        let _ = timeout(TIME_TO_SEND, self.0.get_mut().write_all(&line(&report))).await;
    }
}

/// Failures go to the supervisor, which prints them and chooses the exit code.
pub async fn keep(
    settings: &Settings,
    supervisor: u32,
    channel: StdStream,
    gate: StdStream,
) -> Outcome {
    let (mut channel, gate) =
        (Channel(BufReader::new(to_async(channel)?).lines()), to_async(gate)?);
    let locker = settings.locker();
    let work = async {
        let locker = locker.as_ref().map_err(Failure::clone)?;
        let lock = lock(settings, locker).reported_pid(supervisor);
        lock.validate().map_err(|error| settings.blame(&error))?;
        channel.send(Report::Ready).await;
        while let Some(Order::Acquire) = channel.next().await {
            match acquire(settings, lock.clone(), &mut channel).await? {
                Waited::Granted(guard) => return hold(settings, guard, &mut channel, gate).await,
                Waited::Paused => {}
                Waited::Unwanted => break,
            }
        }
        Ok(())
    };
    if let Err(failure) = work.await {
        channel.send(Report::Failed(failure)).await;
    }
    // A session lock goes with this process anyway. A row that an abandoned acquire wrote does not.
    if let Ok(locker) = locker {
        let _ = timeout(TIME_TO_CLOSE, locker.close()).await;
    }
    Ok(0)
}

fn to_async(stream: StdStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

fn lock(settings: &Settings, locker: &Locker) -> Lock {
    type Change = fn(Lock) -> Lock;
    let options: [(bool, Change); 4] = [
        (settings.shared, Lock::shared),
        (settings.token, Lock::with_token),
        (settings.liquibase.is_some(), Lock::for_liquibase),
        (launch::tags_sessions(settings), Lock::with_tagged_sessions),
    ];
    let lock = settings.slots.into_iter().fold(settings.lock_on(locker), Lock::slots);
    options.into_iter().filter(|(is_on, _)| *is_on).fold(lock, |lock, (_, change)| change(lock))
}

enum Waited {
    Granted(Guard),
    Paused,
    Unwanted,
}

async fn acquire(
    settings: &Settings,
    lock: Lock,
    channel: &mut Channel,
) -> Result<Waited, Failure> {
    let (news, mut sightings) = mpsc::unbounded_channel();
    let lock = lock.on_wait(move |holders| drop(news.send(holders.to_vec())));
    let mut acquire = std::pin::pin!(lock.acquire());
    loop {
        tokio::select! {
            biased;
            outcome = &mut acquire => {
                return outcome.map(Waited::Granted).map_err(|error| settings.blame(&error));
            }
            request = channel.next() => return Ok(match request {
                Some(Order::Pause) => Waited::Paused,
                _ => Waited::Unwanted,
            }),
            Some(holders) = sightings.recv() => {
                if let Some(outer) = holders.iter().find(|holder| nesting::encloses(holder)) {
                    let message = format!(
                        "lock {:?} is held by an enclosing dblock run, and locks are not re-entrant",
                        outer.lock
                    );
                    return Err(Failure::new(settings.conflict_exit_code, message));
                }
                channel.send(Report::Waiting(Sighting::of(&holders))).await;
            }
        }
    }
}
