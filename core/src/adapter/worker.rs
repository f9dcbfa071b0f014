use std::sync::mpsc;

use tokio::sync::oneshot;

use super::fault::{Fault, FaultKind};

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

/// A thread that owns a blocking driver's connection. Opening, every call and the drop all happen
/// there, so none of them blocks a runtime. The thread ends when the worker is dropped and the call
/// in progress has returned.
pub struct Worker<T>(mpsc::Sender<Job<T>>);

impl<T: 'static> Worker<T> {
    /// Starts a thread, and opens the connection on it.
    pub async fn start(
        name: &str,
        open: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<Self, Fault> {
        let (jobs, queue) = mpsc::channel::<Job<T>>();
        let (opened, outcome) = oneshot::channel();
        let serve = move || match open() {
            Ok(mut connection) => {
                let _ = opened.send(Ok(()));
                queue.iter().for_each(|job| job(&mut connection));
            }
            Err(fault) => drop(opened.send(Err(fault))),
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(serve).map_err(|error| {
            Fault::new(FaultKind::System, format!("cannot start a thread: {error}"))
        })?;
        outcome.await.map_err(|_| stopped())??;
        Ok(Self(jobs))
    }

    /// Runs `job` on the thread. If the future is dropped, a job that has begun still finishes.
    pub async fn call<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> Result<R, Fault> + Send + 'static,
    ) -> Result<R, Fault> {
        let (done, outcome) = oneshot::channel();
        self.0
            .send(Box::new(move |connection| drop(done.send(job(connection)))))
            .map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

fn stopped() -> Fault {
    Fault::new(FaultKind::Disconnected, "the connection's thread has stopped")
}
