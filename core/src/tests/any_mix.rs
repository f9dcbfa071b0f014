//! Every mix of grant, refusal, fault and hang, with the caller leaving at each call. Each release's
//! verdict is held against what the server knows.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::fake::{Act, Client, FakeServer};
use super::*;
use crate::adapter::FaultKind;

const MISHAPS: [Act; 7] = [
    Act::Refuse,
    Act::Fail(FaultKind::Disconnected),
    Act::Fail(FaultKind::Contended),
    Act::Fail(FaultKind::Other),
    Act::FailAfter,
    Act::Hang,
    Act::HangAfter,
];

#[derive(Clone, Copy)]
struct Shape {
    /// A name that the lock must keep a rival from taking.
    name: &'static str,
    lock: fn(&Client) -> Lock,
    ending: Ending,
    /// The tables are there already, and calls are sent together.
    is_usual: bool,
}

fn shape(name: &'static str, lock: fn(&Client) -> Lock) -> Shape {
    Shape { name, lock, ending: Ending::Calm, is_usual: false }
}

#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    /// Each with the number of the call that it befalls.
    mishaps: &'a [(usize, Act)],
    leaves_at: Option<usize>,
}

/// What is so when the guard is released.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Calm,
    RenewalInFlight,
    /// The server has just ended every session, and the rows have been removed.
    Robbed,
}

fn is_held(server: &FakeServer, guard: &Guard) -> bool {
    match guard.session() {
        Some(id) => server
            .state()
            .sessions
            .get(&id.parse().unwrap())
            .is_some_and(|backend| !backend.locks.is_empty()),
        None => {
            let run = guard.tag().unwrap().replace("dblock-", "");
            server.rows().iter().any(|row| row.contains(&run))
        }
    }
}

/// Releases, and checks the verdict. `mishaps` has all that befell a call since the grant.
async fn release(
    server: &FakeServer,
    guard: Guard,
    mishaps: &Mutex<Vec<Act>>,
    case: Case<'_>,
) -> bool {
    let (was_held, is_session, called) =
        (is_held(server, &guard), guard.session().is_some(), Instant::now());
    let verdict = guard.release().await.map_err(|error| error.kind());
    let mishaps = mishaps.lock().unwrap().clone();
    let was_answered = mishaps.iter().all(|act| *act == Act::Refuse);
    let had_an_error = mishaps.iter().any(|act| matches!(act, Act::Fail(_) | Act::FailAfter));
    let had_silence = mishaps.iter().any(|act| matches!(act, Act::Hang | Act::HangAfter));
    let is_true = match verdict {
        Ok(()) => was_held,
        // A session that answers with an error is given up. A row can be asked about again.
        Err(ErrorKind::Lost) => !was_held || (is_session && had_an_error),
        Err(ErrorKind::Unavailable) => had_silence || (!is_session && !was_answered),
        Err(_) => false,
    };
    assert!(is_true, "{verdict:?}, and held is {was_held}: {case:?}");
    assert!(called.elapsed() < TIMEOUT / 3, "the verdict was slow: {case:?}");
    verdict.is_ok()
}

/// Acquires and releases, checks what is held at each point, and says how many calls it took.
async fn play(config: &Config, shape: Shape, case: Case<'_>) -> usize {
    let server = FakeServer::new();
    let (client, rival) = (server.client(config.clone()), server.client(config.clone()));
    let rival_lock = rival.locker.named(shape.name);
    if shape.is_usual {
        rival_lock.run(async {}).await.unwrap();
        client.pipeline();
    }
    let (leave, mishaps, leaves_at) =
        (Arc::new(Notify::new()), case.mishaps.to_vec(), case.leaves_at);
    let (signal, mut calls) = (leave.clone(), 0..);
    let (befallen, called) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Notify::new()));
    let (record, announce) = (befallen.clone(), called.clone());
    client.script(move |_| {
        let call = calls.next();
        let act = mishaps.iter().find(|(at, _)| Some(*at) == call).map(|(_, act)| *act);
        record.lock().unwrap().extend(act);
        announce.notify_waiters();
        if call == leaves_at {
            signal.notify_one();
        }
        // An answer that takes time lets the caller leave while the call is in flight.
        act.unwrap_or(Act::AnswerLate(MILLI))
    });
    let work = async {
        let guard = (shape.lock)(&client).acquire().await.ok()?;
        assert!(is_busy(rival_lock.clone()).await, "two holders: {case:?}");
        befallen.lock().unwrap().clear();
        match shape.ending {
            Ending::Calm => {}
            Ending::RenewalInFlight => called.notified().await,
            Ending::Robbed => {
                server.restart();
                server.sql("DELETE FROM dblock_locks");
            }
        }
        Some(release(&server, guard, &befallen, case).await)
    };
    let went_as_planned = tokio::select! {
        biased;
        () = leave.notified() => false,
        verdict = work => verdict == Some(shape.ending != Ending::Robbed),
    };
    let calls = client.count("");
    assert!(went_as_planned || !case.mishaps.is_empty() || case.leaves_at.is_some());

    sleep(4 * TIMEOUT).await;
    let (sessions, expired, misuses) = {
        let state = server.state();
        (state.sessions.len(), state.expired, state.misuses.clone())
    };
    assert_eq!((sessions, misuses), (0, Vec::new()), "{case:?}");
    assert_eq!(expired, 0, "a session was left to the idle limit: {case:?}");
    // A `session` row is only a report. A row lock stays if the server refuses to clear it, or
    // stays silent for longer than a release goes on trying.
    let may_leave_row = match case.mishaps {
        [] => false,
        _ if config.strategy == Strategy::Session => true,
        [(_, act)] => *act == Act::Fail(FaultKind::Other),
        _ => true,
    };
    assert!(may_leave_row || server.rows().is_empty(), "a row was left: {case:?}");
    let successor = rival_lock.acquire().await;
    assert!(successor.is_ok() || (may_leave_row && is_plain_table(config)), "stuck: {case:?}");
    calls
}

fn is_plain_table(config: &Config) -> bool {
    config.strategy == Strategy::Table && !config.heartbeat
}

async fn play_every_mix(config: Config, shape: Shape) {
    let calls = play(&config, shape, Case { mishaps: &[], leaves_at: None }).await;
    for at in 0..calls {
        play(&config, shape, Case { mishaps: &[], leaves_at: Some(at) }).await;
        for act in MISHAPS {
            let mishaps = &[(at, act)];
            let calls = play(&config, shape, Case { mishaps, leaves_at: None }).await;
            for leaves_at in (at..calls).map(Some) {
                play(&config, shape, Case { mishaps, leaves_at }).await;
            }
        }
    }
}

async fn play_every_pair(config: Config, shape: Shape) {
    let calls = play(&config, shape, Case { mishaps: &[], leaves_at: None }).await;
    for first in (0..calls).flat_map(|at| MISHAPS.map(|act| (at, act))) {
        let calls = play(&config, shape, Case { mishaps: &[first], leaves_at: None }).await;
        for second in (first.0 + 1..calls).flat_map(|at| MISHAPS.map(|act| (at, act))) {
            play(&config, shape, Case { mishaps: &[first, second], leaves_at: None }).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_lock_never_leaks() {
    play_every_mix(
        session(),
        shape("job", |client| client.job().with_token().with_tagged_sessions()),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_changelog_lock_never_leaks() {
    for config in [session(), heartbeat()] {
        play_every_mix(config, shape("changelog", |client| client.locker.changelog())).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_never_leaks() {
    for config in [session(), table()] {
        play_every_mix(config, shape("b", |client| client.locker.all(["a", "b"]))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_never_leaks() {
    play_every_mix(session(), shape("job", |client| client.job().shared())).await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_never_leaks() {
    play_every_mix(lease(), shape("job", |client| client.job().with_token())).await;
}

#[tokio::test(start_paused = true)]
async fn a_mishap_in_recovering_from_another_leaks_nothing() {
    for config in [session(), heartbeat()] {
        play_every_pair(config, shape("job", Client::job)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_verdict_is_true_whatever_is_in_flight_or_gone() {
    for config in every_strategy() {
        for ending in [Ending::RenewalInFlight, Ending::Robbed] {
            play_every_mix(config.clone(), Shape { ending, ..shape("job", Client::job) }).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_sent_together_leak_nothing_and_give_a_true_verdict() {
    let shapes = [
        shape("changelog", |client| client.locker.changelog()),
        shape("b", |client| client.locker.all(["a", "b"])),
        shape("job", |client| client.job().shared()),
        Shape { ending: Ending::RenewalInFlight, ..shape("job", Client::job) },
        Shape { ending: Ending::Robbed, ..shape("job", Client::job) },
    ];
    for shape in shapes {
        play_every_mix(session(), Shape { is_usual: true, ..shape }).await;
    }
    play_every_pair(session(), Shape { is_usual: true, ..shape("job", Client::job) }).await;
}
