//! Where a password comes from, and getting it anew for each login.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use humantime::format_duration;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::files::read_text;
use dblock_core::Config;
use dblock_core::PasswordCallback;
use dblock_core::Remedy;
use dblock_core::adapter::{Fault, FaultKind, log};
use dblock_core::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 * 1024;
/// For a callback that blocks its thread, and so cannot be dropped at its limit.
const GRACE: Duration = Duration::from_millis(250);
/// A holder tries to log in many times a second, which a token service in trouble should be spared.
const PAUSE_WHILE_FAILING: Duration = Duration::from_secs(1);

/// A login's password, which may change from one login to the next.
#[derive(Clone, Debug, Default)]
pub struct Password {
    source: Source,
    /// For messages, where it is neither the URL nor the setting `password`.
    origin: Option<String>,
    latest: Arc<Mutex<Option<SecretString>>>,
    is_failing: Arc<AtomicBool>,
}

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    Fixed,
    File(PathBuf),
    Callback(PasswordCallback, Duration),
}

impl Password {
    fn fixed(password: Option<SecretString>) -> Self {
        Self { latest: Arc::new(Mutex::new(password)), ..Self::default() }
    }

    /// A password that was found in a variable or a file, which `origin` names.
    pub fn found_in(origin: impl Into<String>, password: impl Into<SecretString>) -> Self {
        Self { origin: Some(origin.into()), ..Self::fixed(Some(password.into())) }
    }

    pub(crate) fn of_settings(config: &Config) -> Result<Self> {
        match (&config.password, &config.password_file, &config.password_callback) {
            (password, None, None) => Ok(Self::fixed(password.clone())),
            (None, Some(path), None) => {
                let first = Self::found_in(path.display().to_string(), read_file(path)?);
                Ok(Self { source: lasting_path(path).map_or(Source::Fixed, Source::File), ..first })
            }
            (None, None, Some(callback)) => Ok(Self {
                source: Source::Callback(callback.clone(), config.password_timeout()),
                origin: Some(callback.name().to_owned()),
                ..Self::default()
            }),
            (_, Some(_), _) => {
                Err(Error::bad_setting("password-file", "a password is set as well"))
            }
            _ => Err(Error::bad_setting("password-command", "a password is set as well")),
        }
    }

    fn latest(&self) -> MutexGuard<'_, Option<SecretString>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The password that a URL gives, if it gives one, in place of this.
    #[must_use]
    pub fn overridden_by(&self, given: Option<String>) -> Self {
        given.map_or_else(|| self.clone(), |given| Self::fixed(Some(given.into())))
    }

    /// The password as it was last read. A callback has none before the first login.
    pub fn current(&self) -> Option<SecretString> {
        self.latest().clone()
    }

    /// Whether there is a password, or a way to get one.
    pub fn is_set(&self) -> bool {
        matches!(self.source, Source::Callback(..)) || self.latest().is_some()
    }

    /// Whether [`read`](Self::read) gets it anew.
    pub fn can_change(&self) -> bool {
        !matches!(self.source, Source::Fixed)
    }

    /// The password for one login.
    pub async fn read(&self) -> Result<Option<SecretString>, Fault> {
        let fresh = match self.source.clone() {
            Source::Fixed => None,
            // A file that has been removed, or is being rewritten, leaves the last one in use.
            Source::File(path) => {
                spawn_blocking(move || read_file(&path).ok()).await.ok().flatten()
            }
            Source::Callback(callback, limit) => match call(callback, limit).await {
                Ok(password) => Some(password),
                Err(fault) => return Err(self.may_pass(fault).await),
            },
        };
        self.is_failing.store(false, Ordering::Relaxed);
        let mut latest = self.latest();
        if fresh.is_some() {
            *latest = fresh;
        }
        Ok(latest.clone())
    }

    /// A callback that has worked before is no bad setting, and a waiter or a release tries again.
    async fn may_pass(&self, fault: Fault) -> Fault {
        if self.latest().is_none() {
            return fault;
        }
        if self.is_failing.swap(true, Ordering::Relaxed) {
            sleep(PAUSE_WHILE_FAILING).await;
        } else {
            // Whoever tries again may end up blaming the server's silence.
            log::warn(format!("cannot log in: {}", fault.message()));
        }
        fault.with_kind(FaultKind::Disconnected)
    }

    /// Adds what is known of the password to a refused login.
    pub fn explain(&self, fault: Fault) -> Fault {
        if fault.kind() != FaultKind::Denied || fault.remedy().is_some() {
            return fault;
        }
        let Some(password) = self.latest().clone() else {
            let remedy = Remedy::new("no password was given: put it in the URL, or set ");
            return fault
                .with_remedy(remedy.setting("password").text(" or ").setting("password-file"));
        };
        if password.expose_secret().trim() != password.expose_secret() {
            return fault.with_remedy(
                "the password starts or ends with a space, which counts as part of it",
            );
        }
        match &self.origin {
            Some(origin) => fault.with_remedy(format!("the password came from {origin}")),
            None => fault,
        }
    }
}

/// The user's code may block, so it never runs on the thread that pings.
async fn call(callback: PasswordCallback, limit: Duration) -> Result<SecretString, Fault> {
    let name = callback.name();
    let (reply, answer) = oneshot::channel();
    let refused =
        |error: io::Error| Fault::new(FaultKind::System, format!("cannot run {name}: {error}"));
    let thread = std::thread::Builder::new().name("dblock-password".into());
    thread.spawn(move || serve(&callback, limit, reply)).map_err(refused)?;
    let failed = |how: String| Fault::new(FaultKind::Settings, format!("{name} {how}"));
    match timeout(limit + GRACE, answer).await {
        Ok(Ok(Outcome::Given(password))) => Ok(password),
        Ok(Ok(Outcome::Failed(error))) => Err(failed(format!("failed: {error}"))),
        Ok(Ok(Outcome::NotStarted(error))) => Err(refused(error)),
        Ok(Err(_)) => Err(failed("panicked".to_owned())),
        Ok(Ok(Outcome::Late)) | Err(_) => {
            let remedy = Remedy::new("if it is only slow, raise ").setting("connect-timeout");
            let late = format!("did not finish within {}", format_duration(limit));
            Err(failed(late).with_remedy(remedy))
        }
    }
}

enum Outcome {
    Given(SecretString),
    Failed(String),
    Late,
    NotStarted(io::Error),
}

/// The future is dropped before the reply, so that what it started is gone by then.
fn serve(callback: &PasswordCallback, limit: Duration, mut reply: oneshot::Sender<Outcome>) {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            let _ = reply.send(Outcome::NotStarted(error));
            return;
        }
    };
    let outcome = runtime.block_on(async {
        tokio::select! {
            answer = callback.call() => answer.map_or_else(Outcome::Failed, Outcome::Given),
            _ = timeout(limit, reply.closed()) => Outcome::Late,
        }
    });
    let _ = reply.send(outcome);
    runtime.shutdown_background();
}

/// The path to read again, unless it is a pipe or stands for one of this process's descriptors.
fn lasting_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let is_descriptor =
        ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|place| path.starts_with(place));
    (path.is_file() && !is_descriptor).then_some(path)
}

fn read_file(path: &Path) -> Result<SecretString> {
    let bad = |problem: String| {
        Error::bad_setting("password-file", format!("{}: {problem}", path.display()))
    };
    let text = read_text(path, MAX_FILE_BYTES).map_err(|error| bad(error.to_string()))?;
    match text.lines().next() {
        Some(line) if line.contains(char::REPLACEMENT_CHARACTER) => {
            Err(bad("it is not UTF-8".into()))
        }
        Some(line) if !line.is_empty() => Ok(line.into()),
        _ => Err(bad("its first line is empty".into())),
    }
}
