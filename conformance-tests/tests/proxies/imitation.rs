//! A relay that reads the protocol, and rewrites what passes. It knows no TLS.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use dblock_conformance::servers::Database;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

/// The id that each client is told in its handshake.
pub const OWN_ID: u32 = 1_000_000_007;

/// Gives the query that the server gets. The flag says whether a transaction is open.
pub type Rewrite = fn(&str, bool) -> String;

#[derive(Clone, Copy)]
pub enum Imitation {
    /// With what stands in for the application name, which must be as long as `dblock`.
    Postgres(Rewrite, &'static str),
    MySql(Rewrite),
}

impl Imitation {
    /// Gives the database's URL through it.
    pub async fn start(self, database: &Database) -> Result<String> {
        let server = database.address().context("the server has no address")?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = database.url_through(listener.local_addr()?.port());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(self.join(client, server));
            }
        });
        Ok(format!("{url}?sslmode=disable"))
    }

    async fn join(self, client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) =
            (client.into_split(), server.into_split());
        match self {
            Self::Postgres(rewrite, name) => tokio::select! {
                ended = postgres_requests(from_client, to_server, rewrite, name) => ended,
                ended = postgres_answers(from_server, to_client) => ended,
            },
            Self::MySql(rewrite) => tokio::select! {
                ended = mysql_requests(from_client, to_server, rewrite) => ended,
                ended = mysql_answers(from_server, to_client) => ended,
            },
        }
    }
}

fn rewritten(query: &[u8], rewrite: Rewrite, in_transaction: &mut bool) -> Vec<u8> {
    let query = String::from_utf8_lossy(query);
    let rewritten = rewrite(&query, *in_transaction);
    *in_transaction |= query.starts_with("BEGIN") || query.starts_with("START TRANSACTION");
    *in_transaction &= query != "COMMIT" && query != "ROLLBACK";
    rewritten.into_bytes()
}

async fn postgres_body(from: &mut OwnedReadHalf) -> io::Result<Vec<u8>> {
    let mut body = vec![0; from.read_u32().await? as usize - 4];
    from.read_exact(&mut body).await.map(|_| body)
}

async fn send_postgres(to: &mut OwnedWriteHalf, tag: &[u8], body: &[u8]) -> io::Result<()> {
    to.write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()).await
}

async fn postgres_requests(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    rewrite: Rewrite,
    name: &str,
) -> io::Result<()> {
    let mut startup = postgres_body(&mut from).await?;
    if let Some(place) = startup.windows(6).position(|window| window == b"dblock") {
        startup[place..place + 6].copy_from_slice(name.as_bytes());
    }
    send_postgres(&mut to, b"", &startup).await?;
    let mut in_transaction = false;
    loop {
        let (tag, mut body) = (from.read_u8().await?, postgres_body(&mut from).await?);
        if tag == b'Q' {
            body = rewritten(&body[..body.len() - 1], rewrite, &mut in_transaction);
            body.push(0);
        }
        send_postgres(&mut to, &[tag], &body).await?;
    }
}

async fn postgres_answers(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> io::Result<()> {
    loop {
        let (tag, mut body) = (from.read_u8().await?, postgres_body(&mut from).await?);
        if tag == b'K' {
            body[..4].copy_from_slice(&OWN_ID.to_be_bytes());
        }
        send_postgres(&mut to, &[tag], &body).await?;
    }
}

async fn mysql_packet(from: &mut OwnedReadHalf) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut payload = vec![0; header as usize & 0xff_ffff];
    from.read_exact(&mut payload).await.map(|_| ((header >> 24) as u8, payload))
}

async fn send_mysql(to: &mut OwnedWriteHalf, sequence: u8, payload: &[u8]) -> io::Result<()> {
    let header = payload.len() as u32 | u32::from(sequence) << 24;
    to.write_all(&[&header.to_le_bytes(), payload].concat()).await
}

async fn mysql_requests(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    rewrite: Rewrite,
) -> io::Result<()> {
    const QUERY: u8 = 3;
    let mut in_transaction = false;
    loop {
        let (sequence, mut payload) = mysql_packet(&mut from).await?;
        if let (0, [QUERY, query @ ..]) = (sequence, payload.as_slice()) {
            payload = [vec![QUERY], rewritten(query, rewrite, &mut in_transaction)].concat();
        }
        send_mysql(&mut to, sequence, &payload).await?;
    }
}

async fn mysql_answers(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> io::Result<()> {
    let (sequence, mut greeting) = mysql_packet(&mut from).await?;
    let id = greeting.iter().position(|&byte| byte == 0).unwrap_or_default() + 1;
    greeting[id..id + 4].copy_from_slice(&OWN_ID.to_le_bytes());
    send_mysql(&mut to, sequence, &greeting).await?;
    tokio::io::copy(&mut from, &mut to).await.map(drop)
}
