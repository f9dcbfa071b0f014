//! A crowd of waiters: how many keep a session, and in what order they go.

use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;

use super::fake::{Act, Client, FakeServer};
use super::*;
use crate::Wait;
use crate::adapter::FaultKind;

const HOLD: Duration = Duration::from_millis(300);

fn clients(server: &FakeServer, config: &Config, count: usize) -> Vec<Client> {
    (0..count).map(|_| server.client(config.clone())).collect()
}

fn open(server: &FakeServer) -> usize {
    server.state().sessions.len()
}

/// Each asks again as soon as it has released. Gives the longest wait, finished or not.
async fn longest_wait(locks: Vec<Lock>, length: Duration) -> Duration {
    let (end, mut contenders) = (Instant::now() + length, JoinSet::new());
    for lock in locks {
        contenders.spawn(async move {
            let mut longest = Duration::ZERO;
            while Instant::now() < end {
                let asked = Instant::now();
                let guard = lock.clone().wait(Wait::Forever).acquire().await.unwrap();
                longest = longest.max(asked.elapsed());
                sleep(HOLD).await;
                guard.release().await.unwrap();
            }
            longest
        });
    }
    contenders.join_all().await.into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_three_times_as_long_as_in_arrival_order() {
    for (config, slots) in [(session(), 1), (session(), 2), (table(), 1), (lease(), 1)] {
        for count in [3, 12, 20] {
            let server = FakeServer::new();
            let clients = clients(&server, &config, count);
            let lock = |client: &Client| match slots {
                1 => client.job(),
                _ => client.job().slots(slots),
            };
            let longest = longest_wait(clients.iter().map(lock).collect(), 90 * SECOND).await;
            let in_order = HOLD * (count as u32).div_ceil(slots);
            assert!(longest < 3 * in_order, "{longest:?}: {count} by {}", config.strategy);
            server.assert_nothing_held();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn three_waiters_keep_a_session_and_the_rest_look_now_and_then() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let guard = server.client(config.clone()).job().acquire().await.unwrap();
        let clients = clients(&server, &config, 50);
        let waiters = clients
            .iter()
            .map(|client| client.job())
            .map(|lock| tokio::spawn(async move { lock.run(sleep(HOLD)).await }));
        let waiters = waiters.collect::<Vec<_>>();
        for _ in 0..20 {
            sleep(SECOND).await;
            // One that has been pushed out of the line stays until its slice ends.
            assert!(open(&server) <= 1 + 3 * 3);
        }
        assert_eq!(open(&server), 1 + 3);
        assert!(clients.iter().all(|client| client.count("connect") < 60));
        guard.release().await.unwrap();
        for waiter in waiters {
            waiter.await.unwrap().unwrap();
        }
        settle().await;
        assert!(open(&server) <= 1 + 3, "their idle sessions add up");
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_goes_before_all_that_have_waited_less_than_half_as_long() {
    let server = FakeServer::new();
    let guard = server.client(session()).job().acquire().await.unwrap();
    let (order, mut waiters) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for (number, head_start) in [800, 300, 120, 50, 20, 8].into_iter().enumerate() {
        let (lock, order) = (server.client(session()).job().wait(Wait::Forever), order.clone());
        let turn = async move {
            order.lock().unwrap().push(number);
            sleep(3 * SECOND).await;
        };
        waiters.spawn(async move { lock.run(turn).await.unwrap() });
        sleep(head_start * SECOND).await;
    }
    drop(guard);
    waiters.join_all().await;
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_login_is_made_less_often() {
    let logins = async |login: Duration| {
        let server = FakeServer::new();
        let _guard = server.client(session()).job().acquire().await.unwrap();
        let clients = clients(&server, &session(), 10);
        for client in &clients {
            client.always("connect", Act::AnswerLate(login));
            acquire_in_background(client.job());
        }
        sleep(10 * SECOND).await;
        clients.iter().map(|client| client.count("connect")).sum::<usize>()
    };
    assert!(2 * logins(100 * MILLI).await < logins(MILLI).await);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_finds_the_server_full_at_its_last_look_has_timed_out() {
    let server = FakeServer::new();
    let guard = server.client(session()).job().acquire().await.unwrap();
    let ahead = clients(&server, &session(), 3);
    let _ahead = Vec::from_iter(ahead.iter().map(|client| acquire_in_background(client.job())));
    sleep(60 * SECOND).await;
    let (client, end) = (server.client(session()), Instant::now() + 5 * SECOND);
    client.script(move |_| if Instant::now() < end { Act::Answer } else { Act::PutOff });
    let lock = client.job().wait(5 * SECOND).on_wait(|_| {});
    assert_eq!(failure(lock.acquire().await, ErrorKind::TimedOut).holders()[0].tag, guard.tag());
}

#[tokio::test(start_paused = true)]
async fn a_line_that_cannot_be_used_keeps_nobody_from_the_lock() {
    for config in [session(), lease()] {
        for call in ["keys_in_use", "take_seat"] {
            let server = FakeServer::new();
            let guard = server.client(config.clone()).job().acquire().await.unwrap();
            let client = server.client(config.clone());
            client.always(call, Act::Fail(FaultKind::Denied));
            let waiter = acquire_in_background(client.job());
            sleep(10 * SECOND).await;
            guard.release().await.unwrap();
            waiter.await.unwrap().unwrap().release().await.unwrap();
            assert_eq!(client.count(call), 1, "each refusal is a line in the server's log");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_away_or_queued_hears_at_once_that_its_caller_has_left() {
    let server = FakeServer::new();
    let guard = server.client(session()).job().acquire().await.unwrap();
    let clients = clients(&server, &session(), 6);
    let locks = clients.iter().flat_map(|client| [client.job(), client.job()]);
    let waiters = Vec::from_iter(locks.map(acquire_in_background));
    sleep(20 * SECOND).await;
    let left = Instant::now();
    waiters.iter().for_each(JoinHandle::abort);
    settle().await;
    for client in &clients {
        client.locker.close().await;
    }
    assert_elapsed(left, Duration::ZERO, SECOND + 2 * MILLI);
    guard.release().await.unwrap();
    server.assert_nothing_held();
}

#[tokio::test(start_paused = true)]
async fn a_lockers_tasks_go_in_order_on_two_sessions() {
    let direct = every_strategy().map(|config| (config, false));
    for (config, is_pooled) in direct.into_iter().chain([(session(), true)]) {
        let client = FakeServer::new().client(config);
        client.learn(|server| server.pooled = is_pooled);
        let (order, mut tasks) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
        for number in 0..500 {
            let (lock, order) = (client.job(), order.clone());
            let turn = async move {
                order.lock().unwrap().push(number);
                sleep(MILLI * (number % 30)).await;
            };
            tasks.spawn(async move { lock.run(turn).await.unwrap() });
        }
        tasks.join_all().await;
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..500));
        assert_eq!(client.count("connect"), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lockers_tasks_let_another_process_in() {
    for config in [session(), table()] {
        let server = FakeServer::new();
        let client = server.client(config.clone());
        let _tasks = tokio::spawn(longest_wait(vec![client.job(); 50], 60 * SECOND));
        sleep(SECOND).await;
        server.client(config).job().wait(5 * SECOND).run(async {}).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn queued_tasks_keep_to_their_own_limits_and_need_no_session_each() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    let (client, started) = (server.client(session()), Instant::now());
    let _first = acquire_in_background(client.job());
    let tasks = (0..200).map(|_| acquire_in_background(client.job().wait(2 * SECOND)));
    for task in tasks.collect::<Vec<_>>() {
        assert_eq!(failure(task.await.unwrap(), ErrorKind::TimedOut).holders().len(), 1);
    }
    assert_elapsed(started, 2 * SECOND, 2 * MILLI);
    assert_eq!(client.count("connect"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_login_is_not_waited_for_by_each_task_in_turn() {
    for (act, is_granted) in [(Act::AnswerLate(5 * SECOND), true), (Act::Hang, false)] {
        let (client, started) = (FakeServer::new().client(session()), Instant::now());
        client.always("connect", act);
        let readers = (0..20).map(|_| acquire_in_background(client.job().shared()));
        for reader in readers.collect::<Vec<_>>() {
            assert_eq!(reader.await.unwrap().is_ok(), is_granted);
        }
        assert!(started.elapsed() < 21 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn queued_tasks_watch_a_dead_holders_heartbeat_together() {
    let server = FakeServer::new();
    let (holder, client) = (server.client(heartbeat()), server.client(heartbeat()));
    let _guard = holder.job().acquire().await.unwrap();
    let mut tasks = Vec::new();
    for number in 0..40 {
        if number == 15 {
            holder.unplug();
        }
        let lock = client.job().wait(60 * SECOND);
        tasks.push(tokio::spawn(async move { lock.run(async {}).await }));
        sleep(5 * SECOND).await;
    }
    tasks.remove(15).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn queued_tasks_outlast_an_outage_that_the_first_does_not() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    let client = server.client(session());
    let first = acquire_in_background(client.job().wait(10 * SECOND));
    let second = acquire_in_background(client.job().wait(Wait::Forever));
    sleep(5 * SECOND).await;
    client.always("connect", Act::Fail(FaultKind::Disconnected));
    server.restart();
    failure(first.await.unwrap(), ErrorKind::Unavailable);
    sleep(60 * SECOND).await;
    client.heal();
    second.await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_queued_task_keeps_to_its_limit_when_the_server_is_silent_or_full() {
    for (call, act, kind) in
        [("", Act::Hang, ErrorKind::Unavailable), ("connect", Act::PutOff, ErrorKind::TimedOut)]
    {
        let server = FakeServer::new();
        let _guard = server.client(session()).job().acquire().await.unwrap();
        let (client, started) = (server.client(session()), Instant::now());
        let _first = acquire_in_background(client.job());
        let tasks = [(); 3].map(|()| acquire_in_background(client.job().wait(5 * SECOND)));
        sleep(2 * SECOND).await;
        client.always(call, act);
        for task in tasks {
            failure(task.await.unwrap(), kind);
        }
        assert_elapsed(started, 5 * SECOND, 9 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_seat_that_cannot_be_left_does_not_end_the_acquire() {
    for config in [session(), lease()] {
        let server = FakeServer::new();
        let guard = server.client(config.clone()).job().acquire().await.unwrap();
        let client = server.client(config);
        let waiter = acquire_in_background(client.job());
        sleep(10 * SECOND).await;
        client.always("leave_seat", Act::Fail(FaultKind::Other));
        guard.release().await.unwrap();
        waiter.await.unwrap().unwrap().release().await.unwrap();
        server.assert_nothing_held();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_login_is_too_slow_for_a_last_look_has_timed_out() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    let ahead = clients(&server, &session(), 3);
    let _ahead = Vec::from_iter(ahead.iter().map(|client| acquire_in_background(client.job())));
    sleep(200 * SECOND).await;
    for limit in 20..30 {
        let client = server.client(session());
        client.always("connect", Act::AnswerLate(4 * SECOND));
        failure(client.job().wait(limit * SECOND / 3).acquire().await, ErrorKind::TimedOut);
    }
}

#[tokio::test(start_paused = true)]
async fn tasks_whose_time_runs_out_during_a_slow_login_do_not_all_log_in() {
    let server = FakeServer::new();
    let _guard = server.client(session()).job().acquire().await.unwrap();
    let client = server.client(session());
    client.always("connect", Act::AnswerLate(5 * SECOND));
    let tasks = Vec::from_iter((0..100).map(|_| acquire_in_background(client.job().wait(SECOND))));
    for task in tasks {
        failure(task.await.unwrap(), ErrorKind::TimedOut);
    }
    assert!(client.count("connect") <= 3, "{} logins", client.count("connect"));
}

#[tokio::test(start_paused = true)]
async fn tasks_whose_time_is_up_do_not_find_a_table_blocked_one_after_another() {
    let (client, started) = (FakeServer::new().client(table()), Instant::now());
    client.always("SELECT", Act::FailLate(FaultKind::Contended, 5 * SECOND));
    let tasks = Vec::from_iter((0..100).map(|_| acquire_in_background(client.job().wait(SECOND))));
    for task in tasks {
        failure(task.await.unwrap(), ErrorKind::Unavailable);
    }
    assert_elapsed(started, SECOND, 9 * SECOND);
}

/// Three that have waited long fill the line.
async fn fill_the_line(server: &FakeServer) -> Vec<JoinHandle<Result<Guard>>> {
    let wait = |client: &Client| acquire_in_background(client.job().wait(Wait::Forever));
    let ahead = clients(server, &session(), 3).iter().map(wait).collect();
    sleep(200 * SECOND).await;
    ahead
}

#[tokio::test(start_paused = true)]
async fn a_waiter_outside_the_line_outlasts_logins_that_are_refused() {
    for kind in [FaultKind::Denied, FaultKind::Settings] {
        let server = FakeServer::new();
        let guard = server.client(session()).job().acquire().await.unwrap();
        let (ahead, client) = (fill_the_line(&server).await, server.client(session()));
        let waiter = acquire_in_background(client.job());
        sleep(10 * SECOND).await;
        client.always("connect", Act::Fail(kind));
        let before = client.count("connect");
        sleep(30 * SECOND).await;
        assert!((1..30).contains(&(client.count("connect") - before)), "it could lock the account");
        client.heal();
        ahead.iter().for_each(JoinHandle::abort);
        drop(guard);
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_login_is_slow_still_has_a_last_look() {
    for limit in 20..30 {
        let server = FakeServer::new();
        let guard = server.client(session()).job().acquire().await.unwrap();
        let (ahead, client) = (fill_the_line(&server).await, server.client(session()));
        client.always("connect", Act::AnswerLate(2 * SECOND));
        let waiter = acquire_in_background(client.job().wait(limit * SECOND));
        sleep((limit - 3) * SECOND).await;
        ahead.iter().for_each(JoinHandle::abort);
        drop(guard);
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_locker_keeps_to_its_max_connections() {
    for config in every_strategy() {
        let server = FakeServer::new();
        let locker = server.client(Config { max_connections: 2.try_into().ok(), ..config }).locker;
        let _first = locker.named("a").acquire().await.unwrap();
        let second = locker.named("b").acquire().await.unwrap();
        let error =
            failure(locker.named("c").wait(3 * SECOND).acquire().await, ErrorKind::Unavailable);
        assert!(error.to_string().contains("max-connections"), "{error}");
        let third = acquire_in_background(locker.named("c"));
        sleep(5 * SECOND).await;
        assert_eq!(open(&server), 2);
        second.release().await.unwrap();
        let _third = third.await.unwrap().unwrap();
        settle().await;
        assert_eq!(open(&server), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_can_reconnect_while_others_wait_for_room() {
    let server = FakeServer::new();
    let locker = server.client(Config { max_connections: 1.try_into().ok(), ..heartbeat() }).locker;
    let guard = locker.named("a").acquire().await.unwrap();
    let _waiter = acquire_in_background(locker.named("b"));
    server.restart();
    sleep(2 * TIMEOUT).await;
    guard.release().await.unwrap();
}
