//! Splits a database URL. The `url` crate cannot: these URLs may list several hosts, or none.
//!
//! An unescaped password can end up in any part of a URL, so no error here repeats a value.

use std::fmt;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;

use super::login::{Login, bad_url};
use crate::model::error::{Error, Result};
use crate::model::remedy::Remedy;

const UNESCAPED: &str =
    "write @ / ? # ; and % in a password or name as %40 %2F %3F %23 %3B and %25";

/// `scheme://user:password@host:port,host:port/database?name=value`, decoded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Url {
    /// The account: from the parameters, the URL's start, or the settings, in that order.
    pub user: Option<String>,
    /// The password, found in the same way.
    pub password: Option<SecretString>,
    /// The hosts, in order. May be empty.
    pub hosts: Vec<Host>,
    /// The path, without its first slash.
    pub database: Option<String>,
    /// The other parameters.
    pub parameters: Parameters,
}

impl Url {
    /// Splits the login's URL.
    pub fn parse(login: &Login) -> Result<Self> {
        let (_, rest) =
            login.url().split_once("://").ok_or_else(|| bad_url("it must start with scheme://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (account, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = account.split_once(':').unwrap_or((account, ""));
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));

        // An @ after the host is most likely the end of a password that has a / or ? in it.
        let may_have_at = |name: &str| {
            let is_account = ["user", "username", "password"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name));
            is_account || !path.is_empty()
        };
        if path.contains('@')
            || pairs.clone().any(|(name, value)| {
                name.contains('@') || (value.contains('@') && !may_have_at(name))
            })
        {
            return Err(bad_url("it has an @ after the host").with_help(UNESCAPED));
        }

        let mut parameters = Parameters::default();
        // Of the JDBC drivers, only MariaDB's takes values as they stand.
        let is_verbatim = login.is_jdbc() && login.scheme() == "mariadb";
        let has_plus_for_space = login.is_jdbc() && !is_verbatim;
        for (name, value) in pairs {
            let value = if has_plus_for_space { value.replace('+', " ") } else { value.to_owned() };
            parameters.push(name, if is_verbatim { value } else { decode(&value)? });
        }
        let given =
            |text: &str| Ok::<_, Error>(Some(decode(text)?).filter(|text| !text.is_empty()));
        let hosts = hosts
            .split(',')
            .filter(|host| !host.is_empty())
            .map(Host::parse)
            .collect::<Result<_>>()?;
        let url = Self {
            user: parameters
                .take(&["user", "username"])
                .or(given(user)?)
                .or_else(|| login.user.clone()),
            password: parameters
                .take(&["password"])
                .or(given(password)?)
                .map(Into::into)
                .or_else(|| login.password.clone()),
            hosts,
            database: given(path.trim_end_matches('/'))?,
            parameters,
        };
        // As part of a name, the password would be shown, and sent to the server's log.
        let values = url.parameters.0.iter().map(|(_, value)| value);
        let has_password = |text: &String| {
            ["password=", "pwd="].iter().any(|name| text.to_ascii_lowercase().contains(name))
        };
        if url.user.iter().chain(&url.database).chain(values).any(has_password) {
            return Err(bad_url("its password is part of a name or of another parameter")
                .with_help("write ? before the first parameter, and & before each of the others"));
        }
        Ok(url)
    }
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(bad_url("a %-escape in it is not text").with_help(UNESCAPED)),
    }
}

/// A host name, an address without brackets, or a socket's path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// Its name. Empty in `:5432`.
    pub name: String,
    /// Its port, if one was given.
    pub port: Option<u16>,
}

impl Host {
    /// Reads `name`, `name:port` or `[address]:port`.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, port) = match text.strip_prefix('[') {
            Some(rest) => {
                let (name, rest) =
                    rest.split_once(']').ok_or_else(|| bad_url("a [ in the host is not closed"))?;
                (name, rest.strip_prefix(':').unwrap_or(rest))
            }
            None => text.split_once(':').unwrap_or((text, "")),
        };
        if port.contains(':') {
            return Err(bad_url("a host has several colons")
                .with_help("put an IPv6 address in brackets: [::1]:5432"));
        }
        if name.contains(|c: char| c.is_whitespace() || "();=#".contains(c)) {
            return Err(bad_url("a host is not a name or an address").with_help(UNESCAPED));
        }
        Ok(Self {
            name: decode(name)?,
            port: if port.is_empty() { None } else { Some(Self::parse_port(port)?) },
        })
    }

    /// Reads a port number.
    pub fn parse_port(text: &str) -> Result<u16> {
        let port = text.trim().parse().ok().filter(|port| *port != 0);
        port.ok_or_else(|| bad_url("the port is not a number from 1 to 65535").with_help(UNESCAPED))
    }
}

/// A URL's parameters. Names match in any letter case, with or without `-`, `_` and spaces.
#[derive(Default)]
pub struct Parameters(Vec<(String, String)>);

/// A parameter with one of these in its name bears on security or on the choice of server.
const WEIGHTY: &[&str] = &[
    "ssl",
    "tls",
    "encrypt",
    "cert",
    "trust",
    "keystore",
    "wallet",
    "cipher",
    "fips",
    "auth",
    "gss",
    "krb",
    "kerberos",
    "jaas",
    "spn",
    "sspi",
    "secur",
    "credential",
    "password",
    "token",
    "socketfactory",
    "proxy",
    "socks",
    "pipe",
    "failover",
    "host",
    "server",
    "service",
    "instance",
    "plugin",
];

impl Parameters {
    /// Adds one.
    pub fn push(&mut self, name: &str, value: String) {
        self.0.push((name.trim().to_owned(), value));
    }

    /// Removes the parameters with any of these names, and gives the last value that is not empty.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        let taken = self
            .0
            .extract_if(.., |(name, _)| names.iter().any(|wanted| fold(wanted) == fold(name)));
        taken.map(|(_, value)| value).filter(|value| !value.is_empty()).last()
    }

    /// As [`take`](Self::take), for a parameter whose value is one of `choices`.
    pub fn take_choice<T: Copy>(
        &mut self,
        names: &[&str],
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.take(names) else { return Ok(None) };
        match choices.iter().find(|(choice, _)| fold(choice) == fold(&value)) {
            Some((_, chosen)) => Ok(Some(*chosen)),
            None => {
                let choices =
                    choices.iter().map(|(choice, _)| *choice).collect::<Vec<_>>().join(", ");
                Err(bad_url(format!("{} must be one of {choices}", names[0])))
            }
        }
    }

    /// As [`take`](Self::take), for a yes or no. A bare name means yes.
    pub fn take_flag(&mut self, names: &[&str]) -> Result<Option<bool>> {
        for (name, value) in &mut self.0 {
            if value.is_empty() && names.iter().any(|wanted| fold(wanted) == fold(name)) {
                *value = "true".into();
            }
        }
        self.take_choice(
            names,
            &[
                ("true", true),
                ("false", false),
                ("yes", true),
                ("no", false),
                ("1", true),
                ("0", false),
            ],
        )
    }

    /// As [`take`](Self::take), for a whole number. Zero counts as not set.
    pub fn take_number(&mut self, names: &[&str]) -> Result<Option<u32>> {
        let number = self.take(names).map(|value| value.trim().parse()).transpose();
        Ok(number
            .map_err(|_| bad_url(format!("{} must be a whole number", names[0])))?
            .filter(|number| *number != 0))
    }

    /// Ignores what only tunes another driver, and refuses what is left that bears on security or
    /// on the choice of server. `harmless` names those that only look as if they did.
    pub fn ignore_tuning(mut self, harmless: &[&str]) -> Result<()> {
        self.take(harmless);
        let is_weighty = |name| WEIGHTY.iter().any(|word| fold(name).contains(word));
        let Some(first) = self.0.iter().position(|(name, _)| is_weighty(name)) else {
            return Ok(());
        };
        // Before an @, what looks like a name may be part of a password.
        if self.0[first..].iter().any(|(name, value)| name.contains('@') || value.contains('@')) {
            return Err(bad_url("it has an @ after the host").with_help(UNESCAPED));
        }
        Err(Self::cannot_honour(&self.0[first].0))
    }

    /// The error for a parameter that matters and that the adapter cannot honour.
    pub fn cannot_honour(name: &str) -> Error {
        bad_url(format!("dblock cannot honour the parameter {name:?}, which affects security or the choice of server"))
            .with_remedy(Remedy::new("give dblock a URL of its own with ").setting("url"))
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

fn fold(name: &str) -> String {
    name.replace(['-', '_', ' '], "").to_ascii_lowercase()
}
