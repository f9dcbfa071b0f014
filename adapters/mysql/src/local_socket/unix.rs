//! A Unix socket, where the kernel says which process has connected.

use std::io;

use dblock_core::adapter::Fault;
use mysql_async::OptsBuilder;
use tokio::net::UnixListener;

use crate::fault::of_io;
use crate::handshake::Stream;

/// An abstract name needs no writable folder, but only Linux has them.
const HAS_FILE: bool = !cfg!(target_os = "linux");

pub(crate) struct LocalSocket {
    listener: UnixListener,
    path: String,
}

impl LocalSocket {
    pub fn open() -> io::Result<Self> {
        let name = format!("dblock-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let path = if HAS_FILE { format!("/tmp/{name}") } else { format!("\0{name}") };
        Ok(Self { listener: UnixListener::bind(&path)?, path })
    }

    /// Those that lead the driver here.
    pub fn options(&self) -> OptsBuilder {
        OptsBuilder::default().socket(Some(&self.path))
    }

    /// Runs `log_in` on the driver's connection.
    pub async fn serve<T, F>(self, log_in: impl FnOnce(Stream) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let driver = self.accept_own().await.map_err(of_io)?;
        drop(self);
        log_in(driver).await
    }

    async fn accept_own(&self) -> io::Result<Stream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred()?.pid() == std::process::id().try_into().ok() {
                return Ok(Box::new(stream));
            }
        }
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        if HAS_FILE {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
