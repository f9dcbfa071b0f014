//! One connection of dblock's own. Dropping it closes the socket at once.
//!
//! dblock dials the server itself, and the driver talks to it through a private local socket. Left to
//! dial, the driver has to be told beforehand whether the server has TLS, and a wrong guess counts
//! towards a ban of the whole host. It would also take the process's default rustls provider, and it
//! cannot log in with `sha256_password`.

use std::io;
use std::panic::AssertUnwindSafe;

use dblock_connection::Socket;
use dblock_core::adapter::{Fault, FaultKind};
use futures_util::FutureExt;
use mysql_async::Conn;
use secrecy::ExposeSecret;
use tokio::task::JoinHandle;

use crate::fault::{UNKNOWN_DATABASE, of_io, of_login};
use crate::handshake::{self, Stream};
use crate::local_socket::LocalSocket;
use crate::target::{Place, Target};

pub(crate) struct Wire {
    pub conn: Conn,
    pub is_encrypted: bool,
    relay: Relay,
}

/// The task ends when the connection does.
struct Relay(JoinHandle<()>);

impl Relay {
    async fn until_ended(&mut self) {
        if !self.0.is_finished() {
            let _ = (&mut self.0).await;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.abort();
    }
}

enum Failure {
    NoDatabase(Fault),
    Other(Fault),
}

impl Wire {
    pub async fn open(target: &Target) -> Result<Self, Fault> {
        let fault = match Self::open_database(target).await {
            Ok(wire) => return Ok(wire),
            Err(fault) => fault,
        };
        // After a passing fault, a login with no password would only count towards a lockout.
        let is_refusal = matches!(fault.kind(), FaultKind::Denied | FaultKind::Incompatible);
        if let Some(fallback) = target.fallback.as_deref().filter(|_| is_refusal)
            && let Ok(wire) = Self::open_database(fallback).await
        {
            return Ok(wire);
        }
        let fault = match &target.passed_over {
            Some(why) => fault.with_remedy(why),
            None => target.password.explain(fault),
        };
        Err(fault.context(format!("{}{}", target.place, target.origins)))
    }

    /// A database that is yet to be created is not selected. The statements name it in full.
    async fn open_database(target: &Target) -> Result<Self, Fault> {
        let (password, database) = (target.password.read().await?, target.database.as_deref());
        let password = password.as_ref().map_or("", ExposeSecret::expose_secret);
        let mut outcome = Self::log_in(target, password, database).await;
        if target.creates_database && matches!(outcome, Err(Failure::NoDatabase(_))) {
            outcome = Self::log_in(target, password, None).await;
        }
        outcome.map_err(|failure| match failure {
            Failure::NoDatabase(fault) => fault.with_remedy(
                "if it is yet to be created, add createDatabaseIfNotExist=true to the URL",
            ),
            Failure::Other(fault) => fault,
        })
    }

    async fn log_in(
        target: &Target,
        password: &str,
        database: Option<&str>,
    ) -> Result<Self, Failure> {
        let socket = LocalSocket::open().map_err(|error| {
            Failure::Other(Fault::new(
                FaultKind::System,
                format!("cannot open a local socket: {error}"),
            ))
        })?;
        let options = socket
            .options()
            .prefer_socket(false)
            .user(target.user.as_deref())
            .pass(Some(password))
            .db_name(database)
            // The handshake decides whether the server's request for it gets through.
            .enable_cleartext_plugin(true)
            .client_found_rows(true)
            // Given here, they spare a query for the server's values.
            .max_allowed_packet(Some(16 << 20))
            .wait_timeout(Some(28_800))
            .connect_attribute("program_name", "dblock");
        let server_side = socket.serve(|mut driver| async {
            let server = dial(&target.place).await.map_err(of_io)?;
            let (server, is_encrypted) =
                handshake::pass(&mut driver, server, target, password).await?;
            Ok((Relay(tokio::spawn(relay(driver, server))), is_encrypted))
        });
        let driver_side = async {
            // It panics at some malformed challenges.
            let conn = AssertUnwindSafe(Conn::new(options)).catch_unwind().await;
            let unreadable = |_| {
                Fault::new(FaultKind::Other, "the driver cannot read the server's login challenge")
            };
            conn.map_err(unreadable).map_err(Failure::Other)?.map_err(|error| match &error {
                mysql_async::Error::Server(server) if server.code == UNKNOWN_DATABASE => {
                    Failure::NoDatabase(of_login(error))
                }
                _ => Failure::Other(of_login(error)),
            })
        };
        // When the handshake fails, its fault is the cause, and the driver only finds its socket closed.
        let server_side = async { server_side.await.map_err(Failure::Other) };
        let ((relay, is_encrypted), conn) = tokio::try_join!(biased; server_side, driver_side)?;
        Ok(Self { conn, is_encrypted, relay })
    }

    /// Resolves when the server closes the connection. Cancel safe.
    pub async fn ended(&mut self) -> Fault {
        self.relay.until_ended().await;
        Fault::new(FaultKind::Disconnected, "the server closed the connection")
    }

    pub async fn close(self) {
        let Self { conn, mut relay, .. } = self;
        if conn.disconnect().await.is_ok() {
            relay.until_ended().await;
        }
    }
}

async fn dial(place: &Place) -> io::Result<Stream> {
    Ok(Box::new(match place {
        Place::Socket(path) => Socket::unix(path.as_ref()).await?,
        Place::Tcp(host, port) => Socket::to_host(host, *port).await?,
    }))
}

/// When either side closes, so does the other.
async fn relay(driver: Stream, server: Stream) {
    let (mut from_driver, mut to_driver) = tokio::io::split(driver);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    tokio::select! {
        _ = tokio::io::copy(&mut from_driver, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_driver) => {}
    }
}
