//! A password that is asked for at each login.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use secrecy::SecretString;

type Answer = Pin<Box<dyn Future<Output = Result<SecretString, String>>>>;

/// An async function that gives the password, for [`Config::password_callback`](crate::Config).
///
/// Each call has a thread and a tokio runtime of its own, so it cannot hold up a lock's pings. Its
/// future is dropped after `connect_timeout`, or 10 seconds.
///
/// ```
/// # use dblock_core::{Config, PasswordCallback};
/// # async fn fetch_token() -> std::io::Result<String> { Ok("token".into()) }
/// let mut config = Config::new("postgres://app@db/shop");
/// config.password_callback = Some(PasswordCallback::new(|| async { fetch_token().await }));
/// ```
#[derive(Clone)]
pub struct PasswordCallback {
    call: Arc<dyn Fn() -> Answer + Send + Sync>,
    name: &'static str,
}

impl PasswordCallback {
    /// The text of an error from `callback` becomes part of dblock's, so it must hold no secret.
    pub fn new<F, P, E>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<P, E>> + 'static,
        P: Into<SecretString>,
        E: fmt::Display,
    {
        let call = move || -> Answer {
            let answer = callback();
            Box::pin(async { answer.await.map(Into::into).map_err(|error| error.to_string()) })
        };
        Self { call: Arc::new(call), name: "the password callback" }
    }

    /// Gives it another name in messages.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// What messages call it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Asks for the password.
    pub fn call(&self) -> Answer {
        (self.call)()
    }
}

impl fmt::Debug for PasswordCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordCallback")
    }
}
