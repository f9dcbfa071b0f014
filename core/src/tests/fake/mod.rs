//! A server that lives on tokio's clock, and clients whose every call follows a script.

mod server;
mod session;
mod sql;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

pub use self::server::FakeServer;
use crate::adapter::{Capabilities, FaultKind, Server};
use crate::session::thread::LockThread;
use crate::{Config, Lock, Locker};

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Answer,
    /// A lock call is refused, though the key may be free. Other calls are answered.
    Refuse,
    Fail(FaultKind),
    /// It is held up this long first.
    FailLate(FaultKind, Duration),
    /// The server is full.
    PutOff,
    /// It takes effect, and then the connection breaks.
    FailAfter,
    /// It never reaches the server.
    Hang,
    /// It takes effect, and is never answered.
    HangAfter,
    /// It takes effect at once, and is answered this much later.
    AnswerLate(Duration),
    /// A statement stays in the network until [`FakeServer::deliver_strays`].
    Stray,
    Panic,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The method's name, or a statement's SQL.
    pub what: String,
    pub sent: Instant,
}

struct ClientState {
    script: Box<dyn FnMut(&str) -> Act + Send>,
    calls: Vec<Call>,
    /// The server hears nothing, not even that a connection was closed.
    is_unplugged: bool,
    facts: Server,
    sends_together: bool,
}

/// One process: a locker, and the network between it and the server.
pub struct Client {
    pub locker: Locker,
    line: Line,
}

#[derive(Clone)]
struct Line {
    server: FakeServer,
    state: Arc<Mutex<ClientState>>,
}

impl Line {
    fn state(&self) -> MutexGuard<'_, ClientState> {
        self.state.lock().unwrap()
    }

    fn act(&self, what: &str) -> Act {
        let mut state = self.state();
        state.calls.push(Call { what: what.to_owned(), sent: Instant::now() });
        if state.is_unplugged { Act::Hang } else { (state.script)(what) }
    }
}

impl FakeServer {
    pub fn client(&self, config: Config) -> Client {
        let capabilities = Capabilities {
            shared: true,
            idle_limit: true,
            end_sessions: true,
            ..Capabilities::default()
        };
        let facts = Server {
            session: String::new(),
            incarnation: None,
            product: String::new(),
            database: None,
            schema: Some("main".into()),
            lacks_schema: false,
            creates_schema: false,
            search_path: Vec::new(),
            path_of_role: None,
            key_space: None,
            grantee: String::new(),
            tls: None,
            pooled: false,
            proxy_limits: Vec::new(),
            unsafe_because: None,
            volatile_because: None,
            without_idle_limit: "",
            capabilities,
        };
        let script = Box::new(|_: &str| Act::Answer);
        let state = ClientState {
            script,
            calls: Vec::new(),
            is_unplugged: false,
            facts,
            sends_together: false,
        };
        let line = Line { server: self.clone(), state: Arc::new(Mutex::new(state)) };
        let adapter = Box::new(line.clone());
        let locker = Locker::on_thread(
            &config,
            || Ok(adapter),
            || Ok(LockThread { runtime: Handle::current(), log: None }),
        );
        Client { locker: locker.unwrap(), line }
    }
}

impl Client {
    /// The lock that most tests take.
    pub fn job(&self) -> Lock {
        self.locker.named("job")
    }

    pub fn script(&self, script: impl FnMut(&str) -> Act + Send + 'static) {
        self.line.state().script = Box::new(script);
    }

    /// Scripts every call that starts with `start`.
    pub fn always(&self, start: &'static str, act: Act) {
        self.script(move |what| if what.starts_with(start) { act } else { Act::Answer });
    }

    /// Scripts the next call that starts with each text, in turn.
    pub fn next(&self, steps: &[(&'static str, Act)]) {
        let mut steps = VecDeque::from(steps.to_vec());
        self.script(move |what| {
            steps
                .pop_front_if(|(start, _)| what.starts_with(*start))
                .map_or(Act::Answer, |(_, act)| act)
        });
    }

    pub fn heal(&self) {
        self.next(&[]);
        self.line.state().is_unplugged = false;
    }

    pub fn unplug(&self) {
        self.line.state().is_unplugged = true;
    }

    /// From now on the calls after one that fails are made too, as in a pipeline.
    pub fn pipeline(&self) {
        self.line.state().sends_together = true;
    }

    /// Changes what later sessions learn of the server.
    pub fn learn(&self, change: impl FnOnce(&mut Server)) {
        change(&mut self.line.state().facts);
    }

    pub fn calls(&self, start: &str) -> Vec<Call> {
        let state = self.line.state();
        state.calls.iter().filter(|call| call.what.starts_with(start)).cloned().collect()
    }

    pub fn count(&self, start: &str) -> usize {
        self.calls(start).len()
    }

    pub fn last_sent(&self, start: &str) -> Instant {
        self.calls(start).last().unwrap().sent
    }
}
