//! The three ways to name a database, and what Oracle Client is given for each.

use std::time::Duration;

use dblock_connection::{Host, Parameters, bad_url};
use dblock_core::Result;
use dblock_core::adapter::whole_seconds;

const DEFAULT_PORT: u16 = 1521;

pub(crate) enum Address {
    Listeners(Listeners),
    Descriptor(String),
    Alias(String),
}

pub(crate) struct Listeners {
    pub hosts: Vec<Host>,
    pub tls: bool,
    pub service: Option<String>,
    pub sid: Option<String>,
    pub instance: Option<String>,
}

impl Address {
    pub fn alias(name: &str) -> Result<Self> {
        Ok(Self::Alias(word("the TNS alias", name, "")?.to_owned()))
    }

    pub fn place(&self) -> String {
        match self {
            Self::Listeners(listeners) => {
                let places =
                    listeners.endpoints().map(|(host, port)| format!("{host} port {port}"));
                places.collect::<Vec<_>>().join(", ")
            }
            Self::Descriptor(_) => "the connect descriptor".to_owned(),
            Self::Alias(name) => format!("the TNS alias {name}"),
        }
    }

    /// Takes the parameters that it can honour. `limit` frees the thread of a connection that the
    /// core has given up on.
    pub fn connect_string(self, parameters: &mut Parameters, limit: Duration) -> Result<String> {
        let timeout = format!("(CONNECT_TIMEOUT={})", whole_seconds(limit));
        match self {
            Self::Listeners(listeners) => listeners.descriptor(parameters, &timeout),
            Self::Descriptor(descriptor) => with_timeout(descriptor, &timeout),
            Self::Alias(name) => Ok(name),
        }
    }
}

impl Listeners {
    /// As in Easy Connect, a port also serves the hosts before it that have none.
    fn endpoints(&self) -> impl Iterator<Item = (&str, u16)> {
        self.hosts.iter().enumerate().map(|(index, host)| {
            let port = self.hosts[index..].iter().find_map(|host| host.port);
            (host.name.as_str(), port.unwrap_or(DEFAULT_PORT))
        })
    }

    fn descriptor(&self, parameters: &mut Parameters, timeout: &str) -> Result<String> {
        let (protocol, mut addresses) = (if self.tls { "TCPS" } else { "TCP" }, String::new());
        for (host, port) in self.endpoints() {
            let host = word("a host", host, ":%")?;
            addresses += &format!("(ADDRESS=(PROTOCOL={protocol})(HOST={host})(PORT={port}))");
        }
        let mut data = match (&self.service, &self.sid) {
            _ if addresses.is_empty() => return Err(bad_url("it names no host")),
            (Some(service), None) => {
                format!("(SERVICE_NAME={})", word("the service", service, "")?)
            }
            (None, Some(sid)) => format!("(SID={})", word("the SID", sid, "")?),
            _ => return Err(bad_url("it must name either a service or a SID")),
        };
        if let Some(instance) = &self.instance {
            data += &format!("(INSTANCE_NAME={})", word("the instance", instance, "")?);
        }
        // Without TLS its parameters are left, and so refused.
        let security = if self.tls { security(parameters)? } else { String::new() };
        // A pooled server's session, and so its locks, could outlive the connection.
        Ok(format!(
            "(DESCRIPTION={timeout}(ADDRESS_LIST={addresses})(CONNECT_DATA={data}(SERVER=DEDICATED)){security})"
        ))
    }
}

fn security(parameters: &mut Parameters) -> Result<String> {
    let choices = [
        ("on", "ON"),
        ("true", "ON"),
        ("yes", "ON"),
        ("off", "OFF"),
        ("false", "OFF"),
        ("no", "OFF"),
    ];
    let names = ["ssl_server_dn_match", "oracle.net.ssl_server_dn_match"];
    // On is Easy Connect's default, but not a descriptor's.
    let matching = parameters.take_choice(&names, &choices)?.unwrap_or("ON");
    let mut security = format!("(SSL_SERVER_DN_MATCH={matching})");
    for (key, names) in [
        ("SSL_SERVER_CERT_DN", ["ssl_server_cert_dn", "oracle.net.ssl_server_cert_dn"]),
        ("MY_WALLET_DIRECTORY", ["wallet_location", "my_wallet_directory"]),
    ] {
        if let Some(value) = parameters.take(&names) {
            if value.contains(|c: char| c.is_control() || c == '"') {
                return Err(bad_url(format!("{} has a quote or a control character", names[0])));
            }
            security += &format!("({key}=\"{value}\")");
        }
    }
    Ok(format!("(SECURITY={security})"))
}

fn with_timeout(descriptor: String, timeout: &str) -> Result<String> {
    let folded = descriptor.to_ascii_uppercase();
    let squeezed = folded.replace(char::is_whitespace, "");
    if squeezed.contains("(SERVER=POOLED)") {
        return Err(Parameters::cannot_honour("SERVER=POOLED"));
    }
    if squeezed.contains("(CONNECT_TIMEOUT=") {
        return Ok(descriptor);
    }
    let (mut limited, mut copied) = (String::new(), 0);
    for (index, _) in folded.match_indices('=') {
        let name = folded[..index].trim_end().strip_suffix("DESCRIPTION");
        if name.is_some_and(|before| before.trim_end().ends_with('(')) {
            limited = limited + &descriptor[copied..=index] + timeout;
            copied = index + 1;
        }
    }
    Ok(limited + &descriptor[copied..])
}

/// Text that cannot leave its place in a descriptor.
fn word<'a>(what: &str, text: &'a str, also: &str) -> Result<&'a str> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "._-$#".contains(c) || also.contains(c);
    if !text.is_empty() && text.chars().all(fits) {
        Ok(text)
    } else {
        Err(bad_url(format!("{what} must be made of ASCII letters, digits and . _ - $ #")))
    }
}
