//! One of the library's futures, which Python polls.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use dblock::adapter::fork::OfProcess;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use serde::Serialize;

use crate::bell::Bell;
use crate::error::Failure;

type Answer = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Pending = Pin<Box<dyn Future<Output = Answer> + Send>>;

#[pyclass(frozen, generic, module = "dblock._native")]
pub struct Call(Mutex<Option<OfProcess<Pending>>>);

impl Call {
    pub fn new<T>(future: impl Future<Output = Result<T, Failure>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let answer = async {
            let outcome = future.await;
            Box::new(move |py: Python<'_>| outcome?.into_py_any(py)) as Answer
        };
        Self(Mutex::new(Some(OfProcess::new(Box::pin(answer)))))
    }

    /// Its answer is JSON.
    pub fn of_data<T: Serialize>(
        future: impl Future<Output = dblock::Result<T>> + Send + 'static,
    ) -> Self {
        Self::new(async { Ok(serde_json::json!(future.await?).to_string()) })
    }

    fn slot(&self) -> MutexGuard<'_, Option<OfProcess<Pending>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Call {
    /// Gives the answer in a tuple, or `None`: `bell` then rings once the call can go on.
    fn poll(&self, py: Python<'_>, bell: &Bell, ticket: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let waker = bell.waker(ticket);
        let polled = (self.slot().as_mut().and_then(OfProcess::get_mut))
            .map(|future| future.as_mut().poll(&mut Context::from_waker(&waker)));
        match polled {
            Some(Poll::Pending) => Ok(None),
            Some(Poll::Ready(answer)) => {
                self.close();
                Ok(Some((answer(py)?,)))
            }
            None => Err(PyRuntimeError::new_err("the call is over, or began before a fork")),
        }
    }

    /// Cancels it, unless it is over.
    fn close(&self) {
        self.slot().take();
    }
}
