//! A relay that adds a millisecond to each round trip, and counts them.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

const DELAY: Duration = Duration::from_millis(1);

pub struct Network {
    pub url: String,
    requests: Arc<AtomicU64>,
}

impl Network {
    pub fn to(url: &str) -> Result<Self> {
        let mut url = Url::parse(url)?;
        let server = *url.socket_addrs(|| None)?.first().context("the host has no address")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port())).ok().context("the URL takes no port")?;
        let requests = Arc::<AtomicU64>::default();
        let count = requests.clone();
        thread::spawn(move || {
            listener.incoming().try_for_each(|client| join(client?, server, count.clone()))
        });
        Ok(Self { url: url.into(), requests })
    }

    pub fn round_trips(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }
}

fn join(client: TcpStream, server: SocketAddr, requests: Arc<AtomicU64>) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    let (to_client, from_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || pass(from_server, to_client, || {}));
    thread::spawn(move || {
        pass(client, server, || {
            requests.fetch_add(1, Ordering::Relaxed);
            thread::sleep(DELAY);
        })
    });
    Ok(())
}

fn pass(mut from: TcpStream, mut to: TcpStream, on_data: impl Fn()) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 1024 * 1024];
    while let Ok(1..) = from.peek(&mut [0]) {
        // Whatever arrives during the delay travels in the same trip.
        on_data();
        let length = from.read(&mut buffer)?;
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Both)
}
