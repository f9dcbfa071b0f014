//! How dblock's threads get Python's attention without the GIL.

use std::io::{self, Write};
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

/// A list, and a socket that gets a byte for each new item.
pub struct Mailbox<T> {
    socket: UnixStream,
    items: Mutex<Vec<T>>,
}

impl<T> Mailbox<T> {
    /// Also gives the socket's other end, which the caller is to close.
    pub fn open() -> io::Result<(Arc<Self>, RawFd)> {
        let (socket, reader) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        Ok((Arc::new(Self { socket, items: Mutex::default() }), reader.into_raw_fd()))
    }

    pub fn items(&self) -> MutexGuard<'_, Vec<T>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, item: T) {
        self.items().push(item);
        // A socket that is full is readable already, and one that is closed has no listener.
        let _ = (&self.socket).write(&[0]);
    }
}

/// Says which calls are worth polling again. Python gives each a ticket.
#[pyclass(frozen, module = "dblock._native")]
pub struct Bell(Arc<Mailbox<u64>>);

#[pymethods]
impl Bell {
    #[staticmethod]
    fn open() -> io::Result<(Self, RawFd)> {
        Mailbox::open().map(|(tickets, reader)| (Self(tickets), reader))
    }

    fn take(&self) -> Vec<u64> {
        std::mem::take(&mut self.0.items())
    }
}

impl Bell {
    pub fn waker(&self, ticket: u64) -> Waker {
        Arc::new(Ring(self.0.clone(), ticket)).into()
    }
}

struct Ring(Arc<Mailbox<u64>>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.post(self.1);
    }
}
