//! A network that can be made to fail.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use socket2::{SockFilter, SockRef, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Forwards a loopback port to a server. It runs on a thread of its own, so it needs no runtime,
/// and dropping it closes every connection.
#[derive(Debug)]
pub struct Relay {
    port: u16,
    line: watch::Sender<Line>,
    connections: Arc<AtomicUsize>,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    is_silent: bool,
    is_unplugged: bool,
    cuts: u32,
    /// The connections after the first, up to this many in all, are silent for good.
    forgotten: usize,
    target: SocketAddr,
}

impl Relay {
    /// Starts forwarding a free port of 127.0.0.1 to `target`.
    pub fn start(target: SocketAddr) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let (line, watched) = watch::channel(Line {
            is_silent: false,
            is_unplugged: false,
            cuts: 0,
            forgotten: 0,
            target,
        });
        let connections = Arc::<AtomicUsize>::default();
        let counter = connections.clone();
        let (started, outcome) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("relay".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_io().build() {
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    let _ = runtime.block_on(serve(listener, &counter, watched));
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        outcome.recv().map_err(io::Error::other)??;
        Ok(Self { port, line, connections })
    }

    /// The port to connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Passes nothing on from now, in either direction, not even a close: a pulled cable. New
    /// connections are accepted and hear nothing.
    pub fn silence(&self) {
        self.line.send_modify(|line| line.is_silent = true);
    }

    /// A silence for good, in which not even this machine's kernel answers the server. So its TCP
    /// keepalives fail, as they do when a client's machine vanishes.
    pub fn unplug(&self) {
        self.line.send_modify(|line| (line.is_silent, line.is_unplugged) = (true, true));
    }

    /// Silences each open connection but the first, as a firewall does that has forgotten them.
    pub fn forget_all_but_first(&self) {
        self.line.send_modify(|line| line.forgotten = self.connections());
    }

    /// Ends a silence. What was sent during it arrives late.
    pub fn restore(&self) {
        self.line.send_modify(|line| line.is_silent = false);
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// How many of them are open now.
    pub fn open(&self) -> usize {
        // Each has a share of the counter, beside this one and the listener's.
        Arc::strong_count(&self.connections).saturating_sub(2)
    }

    /// Sends new connections elsewhere, as a failover does.
    pub fn redirect(&self, target: SocketAddr) {
        self.line.send_modify(|line| line.target = target);
    }

    /// Closes both ends of every open connection. New ones are still accepted.
    pub fn cut(&self) {
        self.line.send_modify(|line| line.cuts += 1);
    }
}

async fn serve(
    listener: std::net::TcpListener,
    connections: &Arc<AtomicUsize>,
    mut line: watch::Receiver<Line>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let Line { cuts, target, .. } = *line.borrow();
                let number = connections.fetch_add(1, Ordering::SeqCst);
                let joined = join(accepted?.0, target, line.clone(), cuts, number);
                let share = connections.clone();
                tokio::spawn(async move {
                    joined.await;
                    drop(share);
                });
            }
            changed = line.changed() => changed.map_err(io::Error::other)?,
        }
    }
}

async fn join(
    mut client: TcpStream,
    target: SocketAddr,
    line: watch::Receiver<Line>,
    cuts: u32,
    number: usize,
) {
    let mut watched = line.clone();
    let forward = async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let unplug = unplug_when_told(SockRef::from(&server).try_clone()?, line.clone());
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            ended = unplug => ended,
            ended = pass(from_client, to_server, line.clone(), number) => ended,
            ended = pass(from_server, to_client, line, number) => ended,
        }
    };
    tokio::select! {
        biased;
        _ = watched.wait_for(|line| line.cuts != cuts) => {}
        _ = forward => {}
    }
}

async fn unplug_when_told(socket: Socket, mut line: watch::Receiver<Line>) -> io::Result<()> {
    /// BPF's `ret #0`: keep nothing of any packet.
    const DROP_ALL: [SockFilter; 1] = [SockFilter::new(0x06, 0, 0, 0)];
    line.wait_for(|line| line.is_unplugged).await.map(drop).map_err(io::Error::other)?;
    socket.attach_filter(&DROP_ALL)?;
    std::future::pending().await
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut line: watch::Receiver<Line>,
    number: usize,
) -> io::Result<()> {
    let is_heard = |line: &Line| !line.is_silent && !(1..line.forgotten).contains(&number);
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        line.wait_for(is_heard).await.map(drop).map_err(io::Error::other)?;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
