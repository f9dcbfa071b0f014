//! Runs each case on its servers, with a folder and a database of its own.

mod process;
mod scene;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use dblock_conformance::servers::{self, Choice, LeftOut, Server};
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Runtime;

pub use self::process::{Call, Run, children, descendants, is_alive, is_stopped, send};
pub use self::scene::{DBLOCK, HOLD, Scene};

pub const SQLITE: &[&str] = &["sqlite"];
pub const POSTGRES: &[&str] = &["postgres18"];
/// One server for each network adapter that can run here.
pub const NETWORK: &[&str] = &["postgres18", "mariadb"];
pub const EACH_KIND: &[&str] = &["sqlite", "postgres18", "mariadb"];
/// Stands for every server that already runs.
pub const OUTSIDE: &str = "outside";

const CASES_AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Case {
    pub name: String,
    pub servers: &'static [&'static str],
    pub body: Body,
}

pub type Body = Arc<dyn Fn(&Scene) -> Result<()> + Send + Sync>;

macro_rules! cases {
    ($($servers:expr => $($case:ident),+;)+) => {
        pub fn cases() -> Vec<crate::harness::Case> {
            let module = module_path!().trim_start_matches("command::");
            vec![$($(crate::harness::Case {
                name: format!("{module}::{}", stringify!($case)),
                servers: $servers,
                body: std::sync::Arc::new($case),
            }),+),+]
        }
    };
}

/// The error of a case that this machine cannot run. It shows as ignored, never as a pass.
#[derive(Debug)]
pub struct Unsupported(pub &'static str);

impl std::fmt::Display for Unsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

pub fn until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(PATIENCE / 60_000, PATIENCE / 1000));
    }
    Ok(())
}

/// A server that starts with its first case.
struct Host {
    choice: Choice,
    server: OnceLock<Result<Server>>,
    /// An outside server has one database, which the cases take in turn.
    turn: Mutex<()>,
}

impl Host {
    fn is_among(&self, names: &[&str]) -> bool {
        names.contains(&if self.choice.is_outside() { OUTSIDE } else { self.choice.name() })
    }

    fn run(&self, runtime: &Runtime, body: &Body) -> Result<()> {
        let server = self.server.get_or_init(|| runtime.block_on(self.choice.start()));
        let server =
            server.as_ref().map_err(|error| anyhow!("the server is missing: {error:#}"))?;
        let _turn = self.choice.is_outside().then(|| self.turn.lock());
        body(&Scene::new(runtime, server)?)
    }
}

/// A shell's background job, nohup and perf each ignore or block some, and dblock would inherit that.
#[expect(unsafe_code, reason = "there is no safe call that sets a signal's disposition")]
fn reset_signals() -> Result<()> {
    use nix::sys::signal::Signal::{self, SIGBUS, SIGKILL, SIGPIPE, SIGSEGV, SIGSTOP};
    use nix::sys::signal::{SigHandler, SigSet, signal};
    let fixed_or_rusts_own = [SIGKILL, SIGSTOP, SIGPIPE, SIGSEGV, SIGBUS];
    for inherited in Signal::iterator().filter(|each| !fixed_or_rusts_own.contains(each)) {
        // SAFETY: it installs no handler, and the old one is never called.
        unsafe { signal(inherited, SigHandler::SigDfl) }?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

pub fn run(modules: impl IntoIterator<Item = Vec<Case>>) -> Result<ExitCode> {
    reset_signals()?;
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CASES_AT_ONCE);
    let runtime = Arc::new(Runtime::new()?);
    let host = |choice| Arc::new(Host { choice, server: OnceLock::new(), turn: Mutex::default() });
    let hosts = servers::selected().into_iter().map(host).collect::<Vec<_>>();
    let mut trials = Vec::new();
    for case in modules.into_iter().flatten() {
        for host in hosts.iter().filter(|host| host.is_among(case.servers)) {
            let name = format!("{}::{}", case.name, host.choice.name());
            let (host, runtime, body) = (host.clone(), runtime.clone(), case.body.clone());
            trials.push(Trial::ignorable_test(name, move || match host.run(&runtime, &body) {
                Ok(()) => Ok(Completion::Completed),
                Err(error) if error.is::<Unsupported>() || error.is::<LeftOut>() => {
                    Ok(Completion::ignored_with(error.root_cause()))
                }
                Err(error) => Err(format!("{error:#}").into()),
            }));
        }
    }
    ensure!(!trials.is_empty(), "no server is selected, so this would prove nothing");
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}
