//! Several statements in one query. The server answers each as it ends, and stops at an error.

use std::slice;
use std::time::Duration;

use dblock_core::adapter::{Answer, Call, Fault, OnAnswer};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, QueryResult, TextProtocol};

use crate::fault::fault;
use crate::sql::inline;
use crate::user_lock::{
    UserLocks, count_granted, is_same_session, lock_all, to_text, unless_read_only, unlock_all,
    were_held,
};

type Results<'a> = QueryResult<'a, 'static, TextProtocol>;

pub(crate) struct Sender<'a> {
    pub locks: UserLocks,
    pub id: &'a str,
}

impl Sender<'_> {
    pub async fn send(self, conn: &mut Conn, calls: &[Call], on_answer: OnAnswer<'_>) {
        let statements = calls.iter().map_while(|call| self.sql(call)).collect::<Vec<_>>();
        if statements.len() < calls.len() {
            return;
        }
        let mut results = match conn.query_iter(statements.join("; ")).await {
            Ok(results) => results,
            Err(error) => return on_answer(Err(fault(error))),
        };
        for call in calls {
            if let Err(fault) = self.read(&mut results, call, on_answer).await {
                return on_answer(Err(fault));
            }
        }
    }

    fn sql(&self, call: &Call) -> Option<String> {
        let select = match call {
            Call::Execute(statement) | Call::Query(statement) => return Some(inline(statement)),
            Call::Lock(lock) => lock_all(slice::from_ref(lock), Duration::ZERO),
            Call::Unlock(locks) => unlock_all(locks),
            Call::Ping(oldest) => self.locks.ping_question(oldest.as_ref()),
        };
        Some(self.locks.question(&select.ok()?))
    }

    /// The driver does not report the end of one result until the next has begun, which may be much
    /// later. So an answer is passed on before that, where it can be. An error ends the query.
    async fn read(
        &self,
        results: &mut Results<'_>,
        call: &Call,
        on_answer: OnAnswer<'_>,
    ) -> Result<(), Fault> {
        if results.columns().is_none() {
            results.next().await.map_err(fault)?;
            return Err(Fault::unexpected("a query of several statements", "too few results"));
        }
        match call {
            Call::Query(_) => {
                let rows = results.map(to_text).await.map_err(fault)?;
                on_answer(Ok(Answer::Rows(rows)));
                return Ok(());
            }
            Call::Execute(_) => on_answer(Ok(Answer::Count(results.affected_rows()))),
            _ => {
                let row = results.next().await.map_err(fault)?.map(to_text).unwrap_or_default();
                on_answer(self.judge(call, row));
            }
        }
        results.next().await.map(drop).map_err(fault)
    }

    fn judge(&self, call: &Call, row: Vec<Option<String>>) -> Result<Answer, Fault> {
        let answers = unless_read_only(row)?;
        match call {
            Call::Lock(_) => count_granted(&answers).map(|count| Answer::Count(count as u64)),
            Call::Unlock(locks) => were_held(&answers, locks).map(|()| Answer::Done),
            _ => is_same_session(&answers, self.id).map(|()| Answer::Done),
        }
    }
}
