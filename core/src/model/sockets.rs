//! What the owner of the work's processes can tell of their connections.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The two ends of a TCP connection, with no IPv4 address in IPv6 form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    /// This machine's.
    pub local: SocketAddr,
    /// The server's.
    pub remote: SocketAddr,
}

/// The connections that are open at one moment.
#[derive(Clone, Debug, Default)]
pub struct Sockets {
    /// Those of the work's processes.
    pub of_work: Vec<Socket>,
    /// Those of the process that holds the lock.
    pub own: Vec<Socket>,
    /// How long to leave before the next look.
    pub pause: Duration,
}

#[derive(Clone)]
pub(crate) struct Sampler {
    /// Takes such a look. It may block.
    pub sample: Arc<dyn Fn() -> Sockets + Send + Sync>,
    /// Whether the processes may take the tag to a pooler that the lock does not go through.
    pub tag_may_pass: bool,
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sampler")
    }
}
