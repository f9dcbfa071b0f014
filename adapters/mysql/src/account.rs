//! The account, from the URL and the settings, or else from where the MySQL client keeps it.

use std::path::PathBuf;

use dblock_core::Result;
use dblock_core::adapter::synonyms::NOT_JDBC;
use dblock_core::adapter::{Fault, FaultKind, Login, Parameters, Password};
use secrecy::SecretString;

use crate::option_file;
use crate::synonyms::SYNONYMS;
use crate::tls::MODE_WORDS;

const ADDRESS: &[&str] = &["host", "port", "socket"];

pub(crate) struct Account {
    pub user: Option<String>,
    pub password: Password,
    /// The password was only found lying about. The account may well have none.
    pub is_a_guess: bool,
    /// Why `~/.my.cnf` was passed over.
    passed_over: Option<String>,
}

impl Account {
    /// An option file may add to `parameters` as well.
    pub fn new(
        login: &Login,
        user: Option<String>,
        password: Option<SecretString>,
        parameters: &mut Parameters,
    ) -> Result<Self> {
        let password = parameters.take(&["password"]).map(Into::into).or(password);
        let password = login.password_for(password);
        let mut account = Self { user, password, is_a_guess: false, passed_over: None };
        let group = parameters.take(&["option-group"]);
        let own_file =
            std::env::home_dir().map(|home| home.join(".my.cnf")).filter(|it| it.exists());
        let named = parameters.take(&["option-file"]).map(PathBuf::from);
        let is_asked_for = named.is_some() || group.is_some();
        let may_guess = !account.password.is_set();
        if let Some(path) = named.or(own_file).filter(|_| is_asked_for || may_guess) {
            let origin = path.display().to_string();
            match option_file::read(&path, group.as_deref()) {
                Ok(options) => {
                    let options = Parameters::found_in(&origin, options);
                    account.fill_in(options, is_asked_for, login, parameters)?;
                }
                Err(problem) if is_asked_for => {
                    let problem = format!("cannot use its option file: {problem}");
                    return Err(parameters.error_in("option-file", problem));
                }
                Err(problem) => {
                    account.passed_over = Some(format!("{origin} was ignored: {problem}"))
                }
            }
        }
        if let Some(found) = login.variable("MYSQL_PWD").filter(|_| !account.password.is_set()) {
            account.password = Password::found_in("MYSQL_PWD", found);
        }
        account.is_a_guess = may_guess && account.password.is_set();
        Ok(account)
    }

    /// A file that the URL does not ask for is used only for the account that it is about, and never
    /// takes the URL to another server.
    fn fill_in(
        &mut self,
        mut options: Parameters,
        is_asked_for: bool,
        login: &Login,
        parameters: &mut Parameters,
    ) -> Result<()> {
        let (user, password) = (options.take(&["user"]), options.take(&["password"]));
        let is_anothers = user.is_some() && self.user.is_some() && user != self.user;
        let has_nothing = password.is_none() && (user.is_none() || self.user.is_some());
        if !is_asked_for && (is_anothers || has_nothing) {
            return Ok(());
        }
        self.user = self.user.take().or(user);
        if let Some(password) = password.filter(|_| !self.password.is_set()) {
            self.password =
                Password::found_in(options.origin("password").unwrap_or_default(), password);
        }
        if login.is_jdbc() {
            return Ok(());
        }
        let mut options = options.translate(SYNONYMS, NOT_JDBC)?;
        if parameters.has("host") || parameters.has("socket") {
            options.take(if is_asked_for { &["host", "socket"] } else { ADDRESS });
        }
        if let Some(host) = options.take(&["host"]) {
            // To the client, a socket is the way to localhost only.
            if host != "localhost" {
                options.take(&["socket"]);
            }
            parameters.push("host", host);
        }
        if MODE_WORDS.iter().any(|word| parameters.has(word)) {
            options.take(&["ssl-mode", "at-least", "no-tls"]);
        }
        parameters.fill_from(options);
        Ok(())
    }

    pub fn explain(&self, fault: Fault) -> Fault {
        match &self.passed_over {
            Some(why) if fault.kind() == FaultKind::Denied && !self.password.is_set() => {
                fault.with_help(why)
            }
            _ => self.password.explain(fault),
        }
    }
}
