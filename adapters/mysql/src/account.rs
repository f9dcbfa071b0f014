//! Fills in an account from where the MySQL client keeps it.

use std::path::{Path, PathBuf};

use dblock_connection::synonyms::NOT_JDBC;
use dblock_connection::{Login, Parameters, Password, bad_url};
use dblock_core::Result;
use dblock_core::adapter::system_user;

use crate::option_file;
use crate::synonyms::SYNONYMS;
use crate::tls::MODE_WORDS;

/// An account, with the parameters that say where and how it logs in.
#[derive(Clone)]
pub(crate) struct Account {
    pub user: Option<String>,
    pub password: Password,
    pub parameters: Parameters,
}

impl Account {
    /// Adds the option file that the URL asks for, if it does.
    pub fn add_named_file(&mut self) -> Result<()> {
        let group = self.parameters.take(&["option-group"]);
        let named = self.parameters.take(&["option-file"]).as_deref().map(option_file::path_of);
        let Some(path) = named.or_else(|| own_file().filter(|_| group.is_some())) else {
            return Ok(());
        };
        let mut options = option_file::read(&path, group.as_deref())
            .map_err(|problem| bad_url(format!("cannot use its option file: {problem}")))?;
        self.add_login(&mut options);
        self.add_options(options)
    }

    /// The account as the client would complete it, if that is any different. An error says why
    /// `~/.my.cnf` or `MYSQL_PWD` cannot be used.
    pub fn guess(&self, login: &Login) -> Result<Option<Self>, String> {
        if self.password.is_set() {
            return Ok(None);
        }
        let mut guess = self.clone();
        if let Some(path) = own_file() {
            guess
                .add_own_file(&path, login)
                .map_err(|why| format!("{} was ignored: {why}", path.display()))?;
        }
        if !guess.password.is_set()
            && let Some(found) = login.variable("MYSQL_PWD").map_err(|error| error.to_string())?
        {
            guess.password = Password::found_in("MYSQL_PWD", found);
        }
        if !guess.password.is_set() && guess.user == self.user {
            return Ok(None);
        }
        guess.user = guess.user.or_else(system_user);
        Ok(Some(guess))
    }

    /// The URL has not asked for this file, so it counts only for the account that it is about, and
    /// cannot take the URL anywhere else.
    fn add_own_file(&mut self, path: &Path, login: &Login) -> Result<(), String> {
        let mut options = option_file::read(path, None)?;
        let user = options.peek("user");
        let is_anothers = user.is_some() && self.user.is_some() && user != self.user.as_deref();
        let has_news = options.has("password") || (user.is_some() && self.user.is_none());
        if is_anothers || !has_news {
            return Ok(());
        }
        self.add_login(&mut options);
        if self.has_address() {
            options.take(&["port", "database"]);
        }
        if login.is_jdbc() {
            return Ok(());
        }
        self.add_options(options).map_err(|error| error.message().to_owned())
    }

    fn has_address(&self) -> bool {
        self.parameters.has("host") || self.parameters.has("socket")
    }

    fn add_login(&mut self, options: &mut Parameters) {
        let (user, password) = (options.take(&["user"]), options.take(&["password"]));
        self.user = self.user.take().or(user);
        if let Some(password) = password.filter(|_| !self.password.is_set()) {
            self.password =
                Password::found_in(options.origin("password").unwrap_or_default(), password);
        }
    }

    fn add_options(&mut self, mut options: Parameters) -> Result<()> {
        let is_tcp = options.take(&["protocol"]).is_some_and(|it| it.eq_ignore_ascii_case("tcp"));
        let mut options = options.translate(SYNONYMS, NOT_JDBC)?;
        // To the client, a socket is the way to localhost only.
        let is_remote = options.peek("host").is_some_and(|host| host != "localhost");
        if self.has_address() {
            options.take(&["host", "socket"]);
        } else if is_remote || is_tcp {
            options.take(&["socket"]);
        }
        if MODE_WORDS.iter().any(|word| self.parameters.has(word)) {
            options.take(&["ssl-mode", "at-least", "no-tls"]);
        }
        self.parameters.fill_from(options);
        Ok(())
    }
}

fn own_file() -> Option<PathBuf> {
    Some(option_file::path_of("~/.my.cnf")).filter(|path| path.exists())
}
