//! The two forms of URL: `user:password@host/database?name=value`, and JDBC's `host;name=value`.
//!
//! The driver's own JDBC reader refuses much that Microsoft's accepts (`}}`, a `/` or `=` in a
//! value, any letter outside ASCII), and its errors repeat parts of a password.

use dblock_connection::Password;
use dblock_connection::{Host, Login, Parameters, Url, bad_url, refuse_stray_password};
use dblock_core::Result;

const USER: &[&str] = &["user", "userName", "user id", "uid"];
const PASSWORD: &[&str] = &["password", "pwd"];
const DATABASE: &[&str] = &["databaseName", "database", "initial catalog"];
const BRACES: &str = "put a value that has ; or { in braces, and double each } in it: {a;b}}c}";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    /// A name, or an address without brackets.
    pub host: String,
    pub instance: Option<String>,
    pub port: Option<u16>,
}

pub(crate) struct Parts {
    pub address: Address,
    pub database: Option<String>,
    pub user: Option<String>,
    pub password: Password,
    pub parameters: Parameters,
}

impl Parts {
    pub fn parse(login: &Login) -> Result<Self> {
        let (_, rest) =
            login.url().split_once("://").ok_or_else(|| bad_url("it must start with scheme://"))?;
        let (server, properties) = rest.split_once(';').unwrap_or((rest, ""));
        // Prisma writes the JDBC form without `jdbc:`. Any other ; is part of a password.
        let is_prisma = properties.split('@').next().is_some_and(|text| text.contains('='))
            && !server.contains(['@', '/', '?'])
            && Address::parse(server).is_ok();
        let mut parts = if login.is_jdbc() || is_prisma {
            Self {
                address: Address::parse(server)?,
                database: None,
                user: login.user.clone(),
                password: login.password.clone(),
                parameters: split_properties(properties)?,
            }
        } else {
            Self::of_url(Url::parse(login)?)?
        };
        parts.apply_parameters()?;
        Ok(parts)
    }

    fn of_url(mut url: Url) -> Result<Self> {
        if url.hosts.len() > 1 {
            return Err(bad_url("it has a comma in the host")
                .with_remedy("name one server or listener, as host:port"));
        }
        let host = url.hosts.pop();
        let mut address = Address::named(host.as_ref().map_or("", |host| &host.name));
        address.port = host.and_then(|host| host.port);
        // Go's driver has /instance?database=name, and Node's has /instance/name.
        let (instance, database) = match (url.database, url.parameters.take(DATABASE)) {
            (Some(path), None) => match path.split_once('/') {
                Some((instance, database)) => (Some(instance.into()), Some(database.into())),
                None => (None, Some(path)),
            },
            (path, named) => (path.filter(|path| Some(path) != named.as_ref()), named),
        };
        address.instance = instance.or(address.instance);
        let (user, password, parameters) = (url.user, url.password, url.parameters);
        Ok(Self { address, database, user, password, parameters })
    }

    fn apply_parameters(&mut self) -> Result<()> {
        let (address, parameters) = (&mut self.address, &mut self.parameters);
        if let Some(server) = parameters.take(&["serverName", "server"]) {
            let named = Address::named(server.trim_start_matches('[').trim_end_matches(']'));
            (address.host, address.instance) =
                (named.host, named.instance.or(address.instance.take()));
        }
        address.instance =
            parameters.take(&["instanceName", "instance"]).or(address.instance.take());
        let port = parameters.take(&["portNumber", "port"]);
        address.port = port.as_deref().map(Host::parse_port).transpose()?.or(address.port);
        self.database = parameters.take(DATABASE).or(self.database.take());
        self.user = parameters.take(USER).or(self.user.take());
        self.password = self.password.overridden_by(parameters.take(PASSWORD));
        refuse_stray_password(self.user.iter().chain(&self.database))?;

        let is_name =
            |text: &str| text.chars().all(|c| c.is_alphanumeric() || "._-:%$#".contains(c));
        if !is_name(&address.host) || !address.instance.as_deref().is_none_or(is_name) {
            return Err(bad_url("the host or the instance is not a name or an address")
                .with_remedy(r"write host:port or host\instance"));
        }
        Ok(())
    }
}

impl Address {
    /// Reads `host[\instance][:port]`.
    fn parse(text: &str) -> Result<Self> {
        let (host, instance, port) = match text.trim().split_once('\\') {
            Some((host, rest)) => {
                let (host, instance) = (Host::parse(host)?, Host::parse(rest)?);
                (host.name, Some(instance.name), instance.port.or(host.port))
            }
            None => Host::parse(text.trim()).map(|host| (host.name, None, host.port))?,
        };
        let instance = instance.filter(|name| !name.is_empty());
        Ok(Self { instance, port, ..Self::named(&host) })
    }

    /// Reads `host[\instance]`.
    pub fn named(text: &str) -> Self {
        let (host, instance) = text.split_once('\\').unwrap_or((text, ""));
        Self {
            host: if matches!(host, "" | ".") { "localhost" } else { host }.to_owned(),
            instance: Some(instance.to_owned()).filter(|name| !name.is_empty()),
            port: None,
        }
    }
}

fn split_properties(mut rest: &str) -> Result<Parameters> {
    let mut parameters = Parameters::default();
    loop {
        rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        if rest.is_empty() {
            return Ok(parameters);
        }
        let (name, after) = (rest.split_once('=').filter(|(name, _)| !name.contains(';')))
            .ok_or_else(|| bad_url("a property is not name=value").with_remedy(BRACES))?;
        let value;
        (value, rest) = match after.trim_start().strip_prefix('{') {
            Some(braced) => unbrace(braced)?,
            None => {
                let (value, rest) = after.split_once(';').unwrap_or((after, ""));
                (value.trim().to_owned(), rest)
            }
        };
        parameters.push(name, value);
    }
}

/// The value up to the closing brace, and what follows it.
fn unbrace(mut rest: &str) -> Result<(String, &str)> {
    let mut value = String::new();
    while let Some((text, after)) = rest.split_once('}') {
        value += text;
        match after.strip_prefix('}') {
            Some(after) => rest = after,
            None if matches!(after.trim_start().chars().next(), None | Some(';')) => {
                return Ok((value, after));
            }
            None => break,
        }
        value.push('}');
    }
    Err(bad_url("a value that starts with { does not end with }").with_remedy(BRACES))
}
