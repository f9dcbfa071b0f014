//! The hosts and ports to try, in order.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use dblock_connection::{Host, Login, Parameters, Socket};
use dblock_core::Result;
use tokio::net::lookup_host;

const DEFAULT_PORT: u16 = 5432;
const PACKAGED_SOCKETS: &str = "/var/run/postgresql";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// One place that an endpoint leads to.
#[derive(Clone)]
pub(crate) enum Place {
    Tcp(SocketAddr),
    Socket(PathBuf),
}

impl Place {
    pub async fn dial(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(address) => Socket::tcp(*address).await,
            Self::Socket(path) => Socket::unix(path).await,
        }
    }
}

impl Endpoint {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/') && self.address.is_none()
    }

    pub async fn places(&self) -> io::Result<Vec<Place>> {
        let Self { host, address, port } = self;
        if self.is_socket() {
            return Ok(vec![Place::Socket(Path::new(host).join(format!(".s.PGSQL.{port}")))]);
        }
        let host = address.map_or_else(|| host.clone(), |address| address.to_string());
        Ok(lookup_host((host, *port)).await?.map(Place::Tcp).collect())
    }

    pub fn name_in_pass_file(&self) -> &str {
        if self.host == default_host(false) { "localhost" } else { &self.host }
    }
}

/// Adds the hosts and ports of the URL's start, unless its parameters name others.
pub(crate) fn add_hosts(parameters: &mut Parameters, hosts: &[Host], login: &Login) {
    let has_name = hosts.iter().any(|host| !host.name.is_empty());
    if has_name {
        let names = hosts.iter().map(|host| host.name.as_str());
        parameters.add_start("host", names.collect::<Vec<_>>().join(","), login);
    }
    // To the JDBC driver, a host without a port has the default one, whatever a service says.
    let has_port = hosts.iter().any(|host| host.port.is_some()) || (login.is_jdbc() && has_name);
    if has_port {
        let ports = hosts.iter().map(|host| host.port.unwrap_or(DEFAULT_PORT).to_string());
        parameters.add_start("port", ports.collect::<Vec<_>>().join(","), login);
    }
}

pub(crate) fn list(parameters: &mut Parameters, is_jdbc: bool) -> Result<Vec<Endpoint>> {
    let mut values = parameters.take_all(&["host"]);
    // SQLAlchemy repeats `host=name:port` for several hosts. For the others, the last one counts.
    if !values.iter().any(|value| !value.starts_with('/') && own_port(value).is_some()) {
        values = values.pop().into_iter().collect();
    }
    let names = items(parameters.take(&["socket"]).unwrap_or_else(|| values.join(",")));
    let port =
        |text: &String| if text.is_empty() { Ok(DEFAULT_PORT) } else { Host::parse_port(text) };
    let ports = items(parameters.take(&["port"]).unwrap_or_default());
    let ports = (ports.iter().map(port).collect::<Result<Vec<_>>>())
        .map_err(|_| parameters.error_in("port", "the port is not a number from 1 to 65535"))?;
    let addresses = items(parameters.take(&["hostaddr"]).unwrap_or_default());
    let addresses = (addresses
        .iter()
        .map(|address| address.parse())
        .collect::<Result<Vec<IpAddr>, _>>())
    .map_err(|_| parameters.error_in("hostaddr", "hostaddr is not a list of IP addresses"))?;
    let count = names.len().max(addresses.len()).max(1);
    let fits = |length: usize| length == 0 || length == count;
    let misfit = if !fits(ports.len()) && ports.len() != 1 { "port" } else { "hostaddr" };
    if misfit == "port" || !fits(names.len()) || !fits(addresses.len()) {
        return Err(parameters.error_in(misfit, "the numbers of hosts, addresses and ports differ"));
    }
    let endpoint = |index: usize| {
        let address = addresses.get(index).copied();
        let name = names.get(index).map_or("", String::as_str);
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        let (name, port) = own_port(name).unwrap_or((name, port));
        let host = match address {
            _ if !name.is_empty() => name.to_owned(),
            Some(address) => address.to_string(),
            None => default_host(is_jdbc).to_owned(),
        };
        Endpoint { host, address, port }
    };
    Ok((0..count).map(endpoint).collect())
}

fn items(list: String) -> Vec<String> {
    let items = list.split(',').map(|item| item.trim().to_owned());
    if list.is_empty() { Vec::new() } else { items.collect() }
}

/// Splits SQLAlchemy's `name:5432`, and the socket's own file, which pg8000 and asyncpg name.
fn own_port(host: &str) -> Option<(&str, u16)> {
    let (name, port) =
        if host.starts_with('/') { host.rsplit_once("/.s.PGSQL.")? } else { host.split_once(':')? };
    Some((name, port.parse().ok()?))
}

fn default_host(is_jdbc: bool) -> &'static str {
    if is_jdbc || cfg!(windows) {
        "localhost"
    } else if Path::new(PACKAGED_SOCKETS).is_dir() {
        PACKAGED_SOCKETS
    } else {
        "/tmp"
    }
}
