use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

use crate::error::bad_url;
use crate::forms;
use crate::password::Password;
use dblock_core::Config;
use dblock_core::Remedy;
use dblock_core::{Error, ErrorKind, Result};

const MAX_URL_BYTES: usize = 16 * 1024;

/// The URL, rewritten if it was in another client's form, and the account that the settings give
/// apart from it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Login {
    url: SecretString,
    /// The account, for a URL that names none.
    pub user: Option<String>,
    /// The password, for a URL that has none.
    pub password: Password,
    variables: BTreeMap<String, Result<SecretString, String>>,
}

impl Login {
    /// Takes these from `config`, and reads its password file.
    pub fn new(config: &Config) -> Result<Self> {
        let login = Self::without_account(config)?;
        Ok(Self { user: config.user.clone(), password: Password::of_settings(config)?, ..login })
    }

    /// Takes only the URL. The password file may be a pipe, which can be read just once.
    pub fn without_account(config: &Config) -> Result<Self> {
        let url = config.url.as_ref().map_or("", |url| url.expose_secret().trim());
        if url.is_empty() {
            return Err(bad_url("none is set").with_remedy(Remedy::new("give ").setting("url")));
        }
        if url.len() > MAX_URL_BYTES {
            return Err(bad_url(format!("it is longer than {MAX_URL_BYTES} bytes")));
        }
        // `docker --env-file` and some CI systems keep the quotes around a value.
        let url = ['"', '\'']
            .iter()
            .find_map(|&quote| url.strip_prefix(quote)?.strip_suffix(quote))
            .unwrap_or(url);
        Ok(Self {
            url: forms::plain(url)?.into(),
            user: None,
            password: Password::default(),
            variables: config.variables.clone(),
        })
    }

    /// A variable of the environment. An empty one counts as not set.
    pub fn variable(&self, name: &str) -> Result<Option<String>> {
        let if_set =
            |value: &str| Some(value.trim_end_matches('\r').to_owned()).filter(|it| !it.is_empty());
        match (if_set(&std::env::var(name).unwrap_or_default()), self.variables.get(name)) {
            (None, Some(Ok(given))) => Ok(if_set(given.expose_secret())),
            (None, Some(Err(problem))) => Err(Error::new(ErrorKind::Config, problem)),
            (own, _) => Ok(own),
        }
    }

    /// For a JDBC URL, the scheme of the driver that reads it.
    pub fn jdbc_driver(&self) -> Option<String> {
        let is_borrowed = self.scheme() == "mysql" && self.url().contains("permitMysqlScheme");
        self.is_jdbc().then(|| if is_borrowed { "mariadb".to_owned() } else { self.scheme() })
    }

    /// The URL after any `jdbc:`. It may hold a password.
    pub fn url(&self) -> &str {
        let url = self.url.expose_secret();
        if self.is_jdbc() { &url["jdbc:".len()..] } else { url }
    }

    /// Whether the URL starts with `jdbc:`.
    pub fn is_jdbc(&self) -> bool {
        self.url.expose_secret().get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"))
    }

    /// The URL's scheme in lower case, without `jdbc:` or a driver such as `+psycopg`.
    pub fn scheme(&self) -> String {
        let scheme = self.url().split_once(':').map_or("", |(scheme, _)| scheme);
        scheme.split('+').next().unwrap_or_default().to_ascii_lowercase()
    }
}
