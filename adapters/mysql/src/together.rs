//! Several statements in one query. The server answers each as it ends, and stops at an error.

use dblock_core::adapter::{Answer, Call, Fault, NativeLock, OnAnswer};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, QueryResult, TextProtocol};

use crate::dialect::inline;
use crate::fault::fault;
use crate::user_lock::{
    UserLocks, is_same_session, to_text, unless_read_only, unlock_all, were_held,
};

type Results<'a> = QueryResult<'a, 'static, TextProtocol>;

pub(crate) struct Sender<'a> {
    pub locks: UserLocks,
    pub id: &'a str,
    pub held: &'a mut Vec<NativeLock>,
}

impl Sender<'_> {
    pub async fn send(mut self, conn: &mut Conn, calls: &[Call], on_answer: OnAnswer<'_>) {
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
            Call::Ping => self.locks.ping_question(self.held.first()),
            Call::Unlock(locks) => unlock_all(locks),
            _ => return None,
        };
        Some(self.locks.question(&select.ok()?))
    }

    /// The driver does not report the end of one result until the next has begun, which may be much
    /// later. So an answer is passed on before that, where it can be. An error ends the query.
    async fn read(
        &mut self,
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
            Call::Execute(_) => on_answer(Ok(Answer::Matched(results.affected_rows()))),
            _ => {
                let row = results.next().await.map_err(fault)?.map(to_text).unwrap_or_default();
                on_answer(self.judge(call, row).map(|()| Answer::Done));
            }
        }
        results.next().await.map(drop).map_err(fault)
    }

    fn judge(&mut self, call: &Call, row: Vec<Option<String>>) -> Result<(), Fault> {
        let answers = unless_read_only(row)?;
        let Call::Unlock(locks) = call else { return is_same_session(&answers, self.id) };
        self.held.truncate(self.held.len().saturating_sub(locks.len()));
        were_held(&answers, locks)
    }
}
