use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};

use crate::model::config::Config;
use crate::model::error::{Error, Result};
use crate::model::remedy::Remedy;

const MAX_URL_BYTES: usize = 16 * 1024;
const MAX_PASSWORD_FILE_BYTES: u64 = 64 * 1024;

/// The URL, and the account that the settings give apart from it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Login {
    url: SecretString,
    /// The account, for a URL that names none.
    pub user: Option<String>,
    /// The password, for a URL that has none.
    pub password: Option<SecretString>,
}

impl Login {
    /// Takes these from `config`, and reads its password file.
    pub fn new(config: &Config) -> Result<Self> {
        let login = Self::without_account(config)?;
        let password = match (&config.password, &config.password_file) {
            (Some(_), Some(_)) => {
                return Err(Error::bad_setting("password-file", "a password is set as well"));
            }
            (None, Some(path)) => Some(read_password(path)?),
            (password, None) => password.clone(),
        };
        Ok(Self { user: config.user.clone(), password, ..login })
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
        Ok(Self { url: url.into(), user: None, password: None })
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

/// An error in the URL. `problem` must repeat no value from it.
pub fn bad_url(problem: impl fmt::Display) -> Error {
    Error::bad_setting("url", problem)
}

fn read_password(path: &Path) -> Result<SecretString> {
    let bad = |problem: String| {
        Error::bad_setting("password-file", format!("{}: {problem}", path.display()))
    };
    let mut text = String::new();
    let length = File::open(path)
        .and_then(|file| file.take(MAX_PASSWORD_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| bad(error.to_string()))?;
    if length as u64 > MAX_PASSWORD_FILE_BYTES {
        return Err(bad(format!("larger than {MAX_PASSWORD_FILE_BYTES} bytes")));
    }
    match text.trim_start_matches('\u{feff}').split(['\r', '\n']).next() {
        Some(line) if !line.is_empty() => Ok(line.into()),
        _ => Err(bad("its first line is empty".into())),
    }
}
