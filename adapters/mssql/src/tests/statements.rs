//! Records every batch that reaches the driver.

use std::time::Duration;

use dblock_core::Config;
use dblock_core::adapter::{Key, NativeLock, Peer, Session, Table};
use dblock_statements::{Record, Sent, table_statements};

use super::script::{AZURE, Answer, BABELFISH, SQL_SERVER, error, rows, session, session_after};
use super::{caller, exclusive};
use crate::CallerLock;
use crate::dialect::DIALECT;
use crate::session::MsSqlSession;

const SECOND: Duration = Duration::from_secs(1);

/// What `calls` sends to a server that gives these answers, with a `|` between them.
async fn sent(
    server: &str,
    answers: &str,
    calls: impl AsyncFnOnce(&mut MsSqlSession),
) -> Vec<String> {
    let answer =
        |text: &str| text.strip_prefix("error ").map_or(rows(text), |n| error(n.parse().unwrap()));
    let answers: Vec<Answer> = answers.split('|').map(answer).collect();
    let (mut session, script) = session(server, answers).await;
    tokio::time::timeout(60 * SECOND, calls(&mut session)).await.expect("an answer is missing");
    script.batches()
}

async fn locks(session: &mut MsSqlSession) {
    let (writer, reader, seat) = (exclusive("a"), NativeLock::shared(Key::new("b")), Key::new("s"));
    session.ping(None).await.unwrap();
    for wait in [Duration::ZERO, SECOND] {
        session.lock(std::slice::from_ref(&writer), wait).await.unwrap();
        session.lock(std::slice::from_ref(&reader), wait).await.unwrap();
    }
    session.ping(Some(&writer)).await.unwrap();
    session.unlock(&[reader]).await.unwrap();
    session.lock(&[NativeLock::seat(seat.clone())], SECOND).await.unwrap();
    session.unlock(&[NativeLock::seat(seat.clone())]).await.unwrap();
    session.keys_in_use(&[seat.clone(), seat]).await.unwrap();
    let set = [exclusive("c"), exclusive("d")];
    session.lock(&set, Duration::ZERO).await.unwrap();
    session.unlock(&set).await.unwrap();
}

async fn others(session: &mut MsSqlSession) {
    session.holders(&Key::new("a")).await.unwrap();
    session.tagged_sessions(&["dblock-1".into()]).await.unwrap();
    session.end_session(&Peer::new(Some("61".into()), Some("1".into()), false)).await.unwrap();
}

async fn grants(session: &mut MsSqlSession) {
    session.advice().await.unwrap();
    session.tagged_sessions(&["dblock-1".into()]).await.unwrap();
}

async fn doctor(session: &mut MsSqlSession) {
    for _ in ["a schema", "none"] {
        session.creation_obstacle(&Table::new("locks", "t")).await.unwrap();
    }
    grants(session).await;
}

async fn callers_lock(options: &'static str) -> Vec<String> {
    let answers = ["0", options, "", SQL_SERVER, "0,1", "0,1", "0", "2,READ_WRITE"];
    let (client, listener) = caller::client(&answers).await;
    let mut config = Config::default();
    config.wait = Duration::ZERO.into();
    CallerLock::acquire(client, "a", &config).await.unwrap().release().await.unwrap();
    listener.seen.borrow().batches.clone()
}

#[tokio::test]
async fn the_record_is_up_to_date() {
    let mut record = Record::new("What the library and the command send to SQL Server", "GO");
    let (plain, script) = session(SQL_SERVER, []).await;
    record.add("On logging in", script.batches());
    let (_, script) = session_after([error(229), rows(""), rows(SQL_SERVER)]).await;
    record.add("The same, where the account may not see its own session", script.batches());

    let answers = "57|-1,1|-1,1|0,1|0,1|Exclusive,READ_WRITE|1,READ_WRITE|0,1|1,READ_WRITE|1,1|0,2|2,READ_WRITE";
    record.add("Locks, pings and the line of waiters", sent(SQL_SERVER, answers, locks).await);
    let heading = "Other sessions: status, clear, and what a dead run has left";
    record.add(heading, sent(SQL_SERVER, "|1,1|1||", others).await);
    record.add("doctor", sent(SQL_SERVER, "1|0|1|1|1|1|1|1||1|", doctor).await);
    record.add("On Azure SQL Database", sent(AZURE, "1|1||1|", grants).await);
    record.add("On Babelfish", sent(BABELFISH, "1|1||1|", grants).await);
    record.add("CallerLock", [callers_lock("0").await, callers_lock("16384").await].concat());

    for (heading, statements) in table_statements(&DIALECT, plain.server().clone()).await.unwrap() {
        let (mut session, script) = session(SQL_SERVER, vec![rows("1"); statements.len()]).await;
        for statement in statements {
            match statement {
                Sent::Write(statement) => drop(session.execute(&statement).await.unwrap()),
                Sent::Query(statement) => drop(session.query(&statement).await.unwrap()),
            }
        }
        record.add(heading, script.batches());
    }
    record.compare_with("sqlserver.sql").unwrap();
}
