//! Splits a database URL. The `url` crate cannot: these URLs may list several hosts, or none.
//!
//! An unescaped password can end up in any part of a URL, so no error here repeats a value.

use percent_encoding::percent_decode_str;

use crate::error::bad_url;
use crate::login::Login;
use crate::parameters::{PASSWORD_WORDS, Parameters, UNESCAPED};
use crate::password::Password;
use crate::synonyms::warn_that_jdbc_ignores;
use dblock_core::{Error, Result};

/// `scheme://user:password@host:port,host:port/database?name=value`, decoded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Url {
    /// The account: from the parameters, the URL's start, or the settings, in that order.
    pub user: Option<String>,
    /// The password, found in the same way.
    pub password: Password,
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
        let (scheme, rest) =
            login.url().split_once("://").ok_or_else(|| bad_url("it must start with scheme://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let has_path = !path.is_empty();
        let (account, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = account.split_once(':').unwrap_or((account, ""));
        if password.is_empty() && user.to_ascii_uppercase().contains("%3A") {
            return Err(bad_url("the colon between its user and its password is escaped").with_remedy(
                "write that colon as it is; give a user whose name has one as the parameter user",
            ));
        }
        if password.is_empty() && user.contains(';') {
            return Err(
                bad_url("its user has a semicolon").with_remedy("write : before the password")
            );
        }
        let path = path.trim_end_matches('/');
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));

        // An @ after the host is most likely the end of a password that has a / or ? in it.
        let may_have_at = |name: &str| {
            let is_account = ["user", "username", "password"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name));
            is_account || has_path
        };
        if path.contains('@')
            || pairs.clone().any(|(name, value)| {
                name.contains('@') || (value.contains('@') && !may_have_at(name))
            })
        {
            return Err(bad_url("it has an @ after the host").with_remedy(UNESCAPED));
        }

        let decode_for_owner = |text: &str| match login.jdbc_driver() {
            // Of the JDBC drivers, only MariaDB's takes values as they stand.
            Some(driver) if driver == "mariadb" => Ok(text.to_owned()),
            Some(_) => decode(&text.replace('+', " ")),
            None => decode(text),
        };
        // SQLAlchemy, which names its driver in the scheme, writes a space in a parameter as +.
        let is_a_form = !login.is_jdbc() && scheme.contains('+');
        let mut parameters = Parameters::default();
        for (name, value) in pairs {
            let value = if is_a_form { value.replace('+', " ") } else { value.to_owned() };
            parameters
                .push(&name.replace("%5B", "[").replace("%5D", "]"), decode_for_owner(&value)?);
        }
        // Only MySQL's driver reads an account before the host, and there it beats the parameters.
        let is_connector_j = login.jdbc_driver().is_some_and(|driver| driver == "mysql");
        let mut account_part = |name: &str, before_host: &str| {
            let parameter = parameters.take(&[name]);
            Ok::<_, Error>(if is_connector_j {
                given(decode_for_owner(before_host)?).or(parameter)
            } else {
                parameter.or(given(decode(before_host)?))
            })
        };
        let (user, password) = (account_part("user", user)?, account_part("password", password)?);
        let username = parameters.take(&["username"]);
        let user = if login.is_jdbc() {
            let user = user.or_else(|| login.user.clone()).or_else(|| username.clone());
            if username.is_some() && username != user {
                warn_that_jdbc_ignores("username");
            }
            user
        } else {
            username.or(user).or_else(|| login.user.clone())
        };
        let hosts = hosts.split(',').filter(|host| !host.is_empty()).map(Host::parse);
        let url = Self {
            user,
            password: login.password.overridden_by(password),
            hosts: hosts.collect::<Result<_>>()?,
            database: given(decode_for_owner(path)?),
            parameters,
        };
        let values = url.parameters.values();
        refuse_stray_password(url.user.iter().chain(&url.database).chain(values))?;
        Ok(url)
    }
}

/// After the wrong separator a password is part of a name, and would be shown, and sent to the
/// server's log.
pub fn refuse_stray_password<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let has_password = |text: &String| {
        let text = text.to_ascii_lowercase();
        PASSWORD_WORDS.iter().flat_map(|word| text.match_indices(word)).any(|(at, word)| {
            text[..at].trim_end().ends_with(['?', '&', ';'])
                || text[at + word.len()..].trim_start().starts_with(['=', ':'])
        })
    };
    if texts.into_iter().any(has_password) {
        return Err(bad_url("its password is part of a name or of another parameter").with_remedy(
            "write ? before the first parameter and & before the others, or ; in SQL Server's JDBC form",
        ));
    }
    Ok(())
}

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(bad_url("a %-escape in it is not text").with_remedy(UNESCAPED)),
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
                .with_remedy("put an IPv6 address in brackets: [::1]:5432"));
        }
        if name.contains(|c: char| c.is_whitespace() || "();=#&".contains(c)) {
            return Err(bad_url("a host is not a name or an address").with_remedy(UNESCAPED));
        }
        let name = decode(name)?;
        // A socket's name may have one.
        if name.contains('@') && !name.starts_with(['/', '@']) {
            return Err(
                bad_url("the @ before its host is escaped").with_remedy("write it as it is")
            );
        }
        Ok(Self { name, port: if port.is_empty() { None } else { Some(Self::parse_port(port)?) } })
    }

    /// Reads a port number.
    pub fn parse_port(text: &str) -> Result<u16> {
        let port = text.trim().parse().ok().filter(|port| *port != 0);
        port.ok_or_else(|| {
            bad_url("the port is not a number from 1 to 65535").with_remedy(UNESCAPED)
        })
    }
}
