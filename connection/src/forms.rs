//! Rewrites the addresses that are not `scheme://account@host/database?parameters` as ones that are.
//!
//! A password can be in any part of them, so no error here repeats a value.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::bad_url;
use dblock_core::Remedy;
use dblock_core::Result;

/// JDBC drivers that hand the rest of the URL to another.
const WRAPPERS: &[&str] = &["aws-wrapper:", "p6spy:", "log4jdbc:", "otel:", "tracing:"];

/// The AWS wrapper's own parameters start with these. They choose its plugins, and its way of following
/// the cluster's writer, which the URL's host leads to as well.
const WRAPPERS_PARAMETERS: &[&str] = &[
    "wrapperPlugins",
    "autoSortWrapperPluginOrder",
    "failover",
    "enableClusterAwareFailover",
    "enableConnectFailover",
    "skipFailover",
    "telemetry",
    "clusterInstanceHostPattern",
    "readerHostSelector",
    "hostAvailability",
    "defaultHostAvailability",
    "iam",
    "secretsManager",
];

/// With one host, these choose among nothing.
const JDBC_MODES: &[&str] =
    &["sequential", "loadbalance", "load-balance", "replication", "failover", "aurora", "aws"];

pub(crate) fn plain(text: &str) -> Result<String> {
    if let Some(rest) = strip(text, "jdbc:").or_else(|| strip(text, "jdbc-secretsmanager:")) {
        return Ok(format!("jdbc:{}", of_jdbc(rest)?));
    }
    if is_keyword_list(text) {
        return of_keywords(text);
    }
    if let Some(url) = of_go(text) {
        return Ok(url);
    }
    if let Some(rest) = strip(text, "socket:") {
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let url = of_socket_path("postgres", rest, "host").replace("&db=", "&dbname=");
        return Ok(url);
    }
    let Some((scheme, rest)) = text.split_once("://") else { return Ok(text.to_owned()) };
    Ok(match scheme.split_once('+') {
        Some((scheme, "unix")) => of_socket_path(scheme, rest, "socket"),
        _ if scheme.contains("sqlite") || scheme == "spatialite" || scheme == "file" => {
            text.to_owned()
        }
        _ => format!("{scheme}://{}", with_escaped_socket(&with_escaped_password(scheme, rest))),
    })
}

fn strip<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn split_query(text: &str) -> (&str, &str) {
    text.split_once('?').unwrap_or((text, ""))
}

fn of_jdbc(mut url: &str) -> Result<String> {
    let has_aws_wrapper = url.contains("aws-wrapper:") || url.contains("mysql:aws:");
    while let Some(rest) = WRAPPERS.iter().find_map(|wrapper| strip(url, wrapper)) {
        url = rest;
    }
    let (driver, mut rest) = url.split_once(':').unwrap_or((url, ""));
    match driver.to_ascii_lowercase().as_str() {
        "tc" => {
            let problem = "jdbc:tc: starts a container of its own, which dblock cannot reach";
            let remedy = Remedy::new("give dblock a server's URL with ").setting("url");
            return Err(bad_url(problem).with_remedy(remedy));
        }
        "postgresql" if !rest.starts_with('/') => return Ok(format!("{driver}:///{rest}")),
        "postgresql" => {}
        "mysql" | "mariadb" => {
            let after_mode =
                JDBC_MODES.iter().find_map(|mode| strip(rest, mode)?.strip_prefix(':'));
            rest = after_mode.unwrap_or(rest);
        }
        _ => return Ok(url.to_owned()),
    }
    let (place, query) = split_query(rest);
    let (mut place, mut pairs) = (place.to_owned(), query.split('&').map(str::to_owned).collect());
    if has_aws_wrapper {
        read_as_aws_wrapper(driver, &mut place, &mut pairs);
    }
    let place = with_plain_host(&place, &mut pairs).unwrap_or(place);
    Ok(format!("{driver}:{place}?{}", pairs.join("&")))
}

/// It reads the address itself, and hands the other parameters to the driver already decoded.
fn read_as_aws_wrapper(driver: &str, place: &mut String, pairs: &mut Vec<String>) {
    let database = pairs.iter().find_map(|pair| pair.strip_prefix("database="));
    if let Some(database) = database.filter(|_| place.ends_with('/')) {
        place.push_str(database);
    }
    let own = WRAPPERS_PARAMETERS.iter().chain(&["database=", "port="]);
    pairs.retain(|pair| !own.clone().any(|start| pair.starts_with(start)));
    for pair in pairs.iter_mut().filter(|pair| driver == "mariadb" && !pair.contains("%26")) {
        *pair = percent_decode_str(pair).decode_utf8_lossy().into_owned();
    }
}

/// The MySQL drivers' `address=(host=h)(port=1)` and `(host=h,port=1)`. Other keys become parameters.
fn with_plain_host(place: &str, pairs: &mut Vec<String>) -> Option<String> {
    let (before, inside) = place.split_once('(')?;
    let (inside, after) = inside.rsplit_once(')')?;
    let (before, separator) =
        before.strip_suffix("address=").map_or((before, ","), |it| (it, ")("));
    let is_host = before == "//" || before.ends_with('@');
    if !is_host || !(after.is_empty() || after.starts_with('/')) {
        return None;
    }
    let (mut hosts, mut port) = (Vec::new(), String::new());
    let inside = inside.replace("),address=(", separator).replace("),(", separator);
    for pair in inside.split(separator).filter_map(|pair| pair.split_once('=')) {
        match (pair.0.trim().to_ascii_lowercase().as_str(), pair.1.trim()) {
            ("host", host) if host.contains(':') && !host.starts_with('[') => {
                hosts.push(format!("[{host}]"))
            }
            ("host", host) => hosts.push(host.to_owned()),
            ("port", number) => port = format!(":{number}"),
            ("type", _) => {}
            (_, value) => pairs.push(format!("{}={}", pair.0.trim(), value.replace('&', "%26"))),
        }
    }
    Some(format!("{before}{}{port}{after}", hosts.join(",")))
}

fn is_keyword_list(text: &str) -> bool {
    let keyword = text.split_once('=').map_or("", |(keyword, _)| keyword.trim_end());
    !keyword.is_empty() && keyword.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

/// libpq's `host=h dbname='my shop'`.
fn of_keywords(text: &str) -> Result<String> {
    const QUOTE_IT: &str =
        "write name=value with spaces between, and put a value that has a space in '";
    let (mut pairs, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let Some((keyword, after)) = rest.split_once('=').filter(|_| is_keyword_list(rest)) else {
            return Err(bad_url("a word in it is not name=value").with_remedy(QUOTE_IT));
        };
        let (value, after) = keyword_value(after.trim_start())
            .ok_or_else(|| bad_url("a quote in it is not closed").with_remedy(QUOTE_IT))?;
        if pairs.is_empty() && value.contains(';') && keyword != "password" {
            return Err(bad_url("dblock does not read a connection string with semicolons")
                .with_remedy("write it as a URL: postgres://user@host/database"));
        }
        pairs.push(format!("{}={}", keyword.trim_end(), escape(&value)));
        rest = after.trim_start();
    }
    Ok(format!("postgres://?{}", pairs.join("&")))
}

/// The value, and what follows it.
fn keyword_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let (mut value, mut characters) = (String::new(), text[usize::from(is_quoted)..].chars());
    loop {
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if is_quoted => break,
            Some(space) if space.is_whitespace() && !is_quoted => break,
            Some(character) => value.push(character),
            None if is_quoted => return None,
            None => break,
        }
    }
    Some((value, characters.as_str()))
}

/// Go's `user:password@tcp(host:3306)/database`, alone or after golang-migrate's `mysql://`.
fn of_go(text: &str) -> Option<String> {
    let after_scheme = strip(text, "mysql://");
    let dsn = after_scheme.unwrap_or(text);
    let is_file = ["sqlite", "file:"].iter().any(|start| strip(dsn, start).is_some());
    let is_url =
        split_query(dsn).0.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(':'));
    if is_file || is_url {
        return None;
    }
    // Go splits at the last slash, and so needs any in the parameters escaped. People forget that.
    let slash = dsn.rfind(")/").map(|end| end + 1).or_else(|| dsn.rfind('/'))?;
    let (start, database) = (&dsn[..slash], &dsn[slash + 1..]);
    let (account, address) = start.rsplit_once('@').unwrap_or(("", start));
    let is_bare = after_scheme.is_none() && start.contains('@');
    let host = match address.strip_suffix(')').and_then(|address| address.split_once('(')) {
        Some(("tcp" | "tcp4" | "tcp6", host)) => host.to_owned(),
        Some(("unix", path)) => escape(path),
        None if is_bare && matches!(address, "" | "tcp") => "127.0.0.1".to_owned(),
        _ => return None,
    };
    let part = |text: &str| match after_scheme {
        Some(_) => escape(&percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy()),
        None => escape(text),
    };
    let (user, password) = account.split_once(':').unwrap_or((account, ""));
    Some(format!("mysql://{}:{}@{host}/{database}", part(user), part(password)))
}

/// `account@/path/to/socket?parameters`, as Atlas and node-postgres write it.
fn of_socket_path(scheme: &str, rest: &str, parameter: &str) -> String {
    let (place, query) = split_query(rest);
    let (account, path) = place.rsplit_once('@').unwrap_or(("", place));
    let path = escape(&percent_decode_str(path).decode_utf8_lossy());
    format!("{scheme}://{account}@?{parameter}={path}&{query}")
}

/// libpq takes a `?` in a password, and SQLAlchemy a `/` too.
fn with_escaped_password(scheme: &str, rest: &str) -> String {
    let has_driver = scheme.contains('+');
    let Some((account, after)) = rest.split_once('@') else { return rest.to_owned() };
    let Some((user, password)) = account.split_once(':') else { return rest.to_owned() };
    // In `host:5432/shop?user=a@b`, the @ is a parameter's.
    let (port, query) = password.split_once(['/', '?']).unwrap_or((password, ""));
    let is_port = port.chars().all(|c| c.is_ascii_digit() || c == ',') && query.contains('=');
    let may_be_raw = has_driver || (scheme.starts_with("postg") && !password.contains('/'));
    if !may_be_raw || is_port || user.contains(['/', '?', '[', ',']) || after.contains('@') {
        return rest.to_owned();
    }
    format!("{user}:{}@{after}", password.replace('/', "%2F").replace('?', "%3F"))
}

/// django-environ's `account@//path/to/socket/database`.
fn with_escaped_socket(rest: &str) -> String {
    let (place, query) = split_query(rest);
    let Some((account, path)) = place.split_once("//") else { return rest.to_owned() };
    let has_no_host = account.is_empty() || (account.ends_with('@') && !account.contains('/'));
    match path.rsplit_once('/') {
        Some((socket, database)) if has_no_host && !path.contains('@') => {
            format!("{account}{}/{database}?{query}", escape(&format!("/{socket}")))
        }
        _ => rest.to_owned(),
    }
}
