//! The task that keeps a granted lock until its guard lets go.

use crate::strategy::{row, session};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use crate::api::guard::Guard;
use crate::engine::tenure::Tenure;
use crate::engine::waiter::{Claim, Grant};
use crate::model::config::Strategy;
use crate::model::error::{Error, ErrorKind, Result};
use crate::session::bounded::BoundedSession;
pub(crate) use crate::strategy::row::vacate_on_any_session;

type Reply = oneshot::Sender<Result<()>>;

pub(crate) enum Order {
    Release { succeeded: bool, reply: Reply },
    Extend { reply: Reply },
}

/// The guard's side of the lock, as the task sees it.
pub(crate) struct Owner {
    pub tenure: Arc<Tenure>,
    orders: mpsc::UnboundedReceiver<Order>,
}

impl Owner {
    /// A dropped guard is a release by a run that did not succeed.
    pub async fn next_order(&mut self) -> Order {
        let dropped = || Order::Release { succeeded: false, reply: oneshot::channel().0 };
        let order = self.orders.recv().await.unwrap_or_else(dropped);
        if matches!(order, Order::Release { .. }) {
            // The guard outlives the reply by a moment, which must not pass for a loss.
            self.orders.close();
        }
        order
    }

    /// Answers with the loss until the guard lets go.
    pub async fn outlive(&mut self, loss: Error) {
        loop {
            let (Order::Extend { reply } | Order::Release { reply, .. }) =
                match self.orders.recv().await {
                    Some(order) => order,
                    None => return,
                };
            let _ = reply.send(Err(loss.clone()));
        }
    }
}

/// Whatever stops the task, a panic included, the guard must not go on believing in the lock.
impl Drop for Owner {
    fn drop(&mut self) {
        if !self.orders.is_closed() {
            self.tenure.end("the task that kept it has stopped");
        }
    }
}

pub(crate) async fn start(
    claim: Claim,
    session: BoundedSession,
    grant: Grant,
    caller: oneshot::Sender<Result<Guard>>,
) {
    let tenure = Arc::new(Tenure::new(
        claim.plan.label(),
        &claim.pool.settings,
        session.server(),
        grant.confirmed,
    ));
    let (sender, orders) = mpsc::unbounded_channel();
    let id = (claim.strategy() == Strategy::Session).then(|| session.session_id());
    let span = tracing::info_span!("hold", run = %grant.stamp.run, session = id);
    span.in_scope(|| tracing::debug!("acquired"));
    // If the caller has left, this drops the guard, which releases the lock.
    let _ = caller.send(Ok(Guard::new(tenure.clone(), sender, &grant, id)));
    let owner = Owner { tenure, orders };
    match claim.strategy() {
        Strategy::Session => {
            session::hold(claim, session, grant.stamp, owner).instrument(span).await
        }
        _ => row::hold(claim, session, grant.stamp, owner).instrument(span).await,
    }
}

pub(crate) fn not_a_lease() -> Error {
    Error::new(ErrorKind::Unsupported, "only a lease can be extended")
}
