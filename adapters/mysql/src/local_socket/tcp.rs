//! A loopback port, since on Windows the driver has only TCP.

use std::io;
use std::net::Ipv4Addr;

use dblock_core::adapter::{Fault, FaultKind};
use mysql_async::OptsBuilder;
use tokio::net::TcpListener;

use crate::fault::of_io;
use crate::handshake::Stream;

pub(crate) struct LocalSocket {
    listener: TcpListener,
    port: u16,
}

impl LocalSocket {
    pub fn open() -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        Ok(Self { listener: TcpListener::from_std(listener)?, port })
    }

    /// Those that lead the driver here.
    pub fn options(&self) -> OptsBuilder {
        OptsBuilder::default().ip_or_hostname(Ipv4Addr::LOCALHOST.to_string()).tcp_port(self.port)
    }

    /// Runs `log_in` on the driver's connection. Nothing says who has connected. But the driver does
    /// so before the server is dialled, so a stranger shows as a second connection.
    pub async fn serve<T, F>(self, log_in: impl FnOnce(Stream) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (driver, _) = self.listener.accept().await.map_err(of_io)?;
        driver.set_nodelay(true).map_err(of_io)?;
        tokio::select! {
            biased;
            _ = self.listener.accept() => {
                Err(Fault::new(FaultKind::Other, "another program connected to dblock's local port"))
            }
            outcome = log_in(Box::new(driver)) => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use mysql_async::Opts;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    async fn connect(socket: &LocalSocket) -> TcpStream {
        let options = Opts::from(socket.options());
        TcpStream::connect((options.ip_or_hostname(), options.tcp_port())).await.unwrap()
    }

    async fn first_byte(mut stream: Stream) -> Result<u8, Fault> {
        stream.read_u8().await.map_err(of_io)
    }

    #[tokio::test]
    async fn the_only_connection_is_served() {
        let socket = LocalSocket::open().unwrap();
        let mut driver = connect(&socket).await;
        driver.write_u8(7).await.unwrap();
        assert_eq!(socket.serve(first_byte).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_stranger_that_comes_first_is_not_logged_in() {
        let socket = LocalSocket::open().unwrap();
        let (_stranger, _driver) = (connect(&socket).await, connect(&socket).await);
        let refusal = socket.serve(first_byte).await.unwrap_err();
        assert!(refusal.to_string().contains("another program"), "{refusal}");
    }
}
