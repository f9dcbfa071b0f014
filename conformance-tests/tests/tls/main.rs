//! Each TLS mode means what it means in the database's own client.

mod mysql;
mod postgres;

use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::adapter::{Limits, Statement};
use dblock::{Config, ErrorKind};
use dblock_conformance::servers::{Authority, Database, Family, Options, Server, Tls};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Encrypted,
    Plain,
    Refused,
}

/// The name on the server's certificate.
const NAME: &str = "localhost";
/// The same server, by a name that is not on its certificate.
const OTHER_NAME: &str = "127.0.0.1";

/// A host, the URL's parameters, and what must come of them. See [`Site::url`] for the `$` words.
type Case = (&'static str, &'static str, Outcome);

struct Site {
    server: Server,
    database: Database,
    authority: Authority,
    impostor: Authority,
    /// The certificate and key of the database's owner, from each authority.
    clients: [(String, String); 2],
}

impl Site {
    async fn with_tls(name: &str) -> Result<Self> {
        let authority = Authority::new()?;
        Self::start(name, Options::default().tls(authority.server(NAME)?), authority).await
    }

    async fn without_tls(name: &str) -> Result<Self> {
        Self::start(name, Options::default().tls(Tls::Off), Authority::new()?).await
    }

    async fn start(name: &str, options: Options, authority: Authority) -> Result<Self> {
        let server = Server::start_with(name, options.ipv6()).await?;
        let (database, impostor) = (server.empty_database().await?, Authority::new()?);
        let clients = [authority.client(database.user())?, impostor.client(database.user())?];
        Ok(Self { server, database, authority, impostor, clients })
    }

    fn url(&self, scheme: &str, host: &str, parameters: &str) -> String {
        let [(certificate, key), (wrong_certificate, wrong_key)] = &self.clients;
        let parameters = parameters
            .replace("$CA", &self.authority.path())
            .replace("$CERT", certificate)
            .replace("$KEY", key)
            .replace("$WRONG_CA", &self.impostor.path())
            .replace("$WRONG_CERT", wrong_certificate)
            .replace("$WRONG_KEY", wrong_key);
        let (database, port) = (&self.database, self.server.port().unwrap_or_default());
        let account = format!("user={}&password={}", database.user(), database.password());
        let url = format!("{scheme}://{host}:{port}/{}?{account}&{parameters}", database.name());
        url.trim_end_matches('&').to_owned()
    }

    async fn expect(&self, scheme: &str, cases: &[Case]) -> Result<()> {
        let mut failures = String::new();
        for &(host, parameters, expected) in cases {
            let (outcome, detail) = self.outcome(&self.url(scheme, host, parameters)).await?;
            if outcome != expected {
                failures += &format!(
                    "\n{scheme}://{host}?{parameters}: {outcome:?}, not {expected:?}. {detail}"
                );
            }
        }
        ensure!(failures.is_empty(), "on {}:{failures}", self.server.name());
        Ok(())
    }

    /// What the server says of the connection. What dblock says of it must agree.
    async fn outcome(&self, url: &str) -> Result<(Outcome, String)> {
        let locker = match dblock::connect(url).await {
            Ok(locker) => locker,
            Err(error) => {
                let text = format!("{error} {error:?}");
                ensure!(!text.contains(self.database.password()), "the password is in {text}");
                ensure!(error.kind() != ErrorKind::Database, "a refusal is unclassed: {text}");
                return Ok((Outcome::Refused, error.to_string()));
            }
        };
        locker.named("secret").acquire().await?.release().await?;
        let checks = locker.changelog().diagnose().await?;
        locker.close().await;

        let cipher = match self.server.family() {
            Family::Postgres => {
                "SELECT 'cipher', cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            }
            _ => "SHOW SESSION STATUS LIKE 'Ssl_cipher'",
        };
        let minute = Duration::from_secs(60);
        let adapter = dblock::adapter_for(&Config::new(url))?;
        let mut session = adapter.connect(Limits::new(minute, minute)).await?;
        let rows = session.query(&Statement::inquiry(cipher, &[])).await?;
        session.close(None).await;
        let cipher = rows[0][1].clone().unwrap_or_default();
        let (outcome, word) =
            if cipher.is_empty() { (Outcome::Plain, "off") } else { (Outcome::Encrypted, "on") };
        ensure!(
            checks.iter().any(|check| check.subject == "tls" && check.detail == word),
            "the connection is {outcome:?}, but the diagnosis is {checks:?}"
        );
        Ok((outcome, cipher))
    }
}
