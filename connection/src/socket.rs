//! A connection to a server, which a forked child does not keep open.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use dblock_core::adapter::fork::Private;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A TCP connection or a Unix socket.
pub struct Socket {
    _private: Private,
    stream: Box<dyn Io>,
}

impl Socket {
    /// Connects to one address.
    pub async fn tcp(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let private = Private::new(&socket);
        let stream = socket.connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { _private: private, stream: Box::new(stream) })
    }

    /// Connects to the first of a host's addresses that answers.
    pub async fn to_host(host: &str, port: u16) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the host has no address"));
        for address in lookup_host((host, port)).await? {
            outcome = Self::tcp(address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Connects to the socket with this file.
    #[cfg(unix)]
    pub async fn unix(path: &Path) -> io::Result<Self> {
        let socket = tokio::net::UnixSocket::new_stream()?;
        let private = Private::new(&socket);
        Ok(Self { _private: private, stream: Box::new(socket.connect(path).await?) })
    }

    /// Fails, since this system has no such sockets.
    #[cfg(not(unix))]
    pub async fn unix(_: &Path) -> io::Result<Self> {
        Err(io::Error::other("this system has no Unix sockets: name a host"))
    }
}

/// For a driver that dials by itself. A child that was forked meanwhile has a copy.
impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self { _private: Private::new(&stream), stream: Box::new(stream) }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
