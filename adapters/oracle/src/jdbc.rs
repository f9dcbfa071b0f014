//! `jdbc:oracle:thin:[USER/PASSWORD]@ADDRESS[?NAME=VALUE&...]`, in which nothing is percent-encoded.
//!
//! A password can end up in any part of it, so no error here repeats a value.

use dblock_connection::{Host, Login, Parameters, bad_url, refuse_stray_password};
use dblock_core::Result;

use crate::address::{Address, Listeners};
use crate::parts::Parts;

const FORM: &str = "write jdbc:oracle:thin:@//HOST:PORT/SERVICE";
const QUOTE_IT: &str =
    "put a password that has an @ in double quotes, or give it apart from the URL";

pub(crate) fn parse(login: &Login) -> Result<Parts> {
    let rest = ["oracle:thin:", "oracle:oci:", "oracle:oci8:"]
        .iter()
        .find_map(|prefix| strip_prefix(login.url(), prefix))
        .ok_or_else(|| bad_url("it must start with jdbc:oracle:thin:").with_remedy(FORM))?;
    let (account, rest) = split_unquoted(rest, '@')
        .ok_or_else(|| bad_url("it has no @ before the address").with_remedy(FORM))?;
    let (address, query) = split_unquoted(rest, '?').unwrap_or((rest, ""));

    let (mut parameters, mut has_second_at) =
        (Parameters::default(), split_unquoted(address, '@').is_some());
    let mut query = Some(query);
    while let Some(rest) = query {
        let (pair, next) = split_unquoted(rest, '&').unzip();
        let pair = pair.unwrap_or(rest);
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let is_account = ["user", "password"].iter().any(|known| known.eq_ignore_ascii_case(name));
        has_second_at |=
            name.contains('@') || (!is_account && split_unquoted(value, '@').is_some());
        parameters.push(name, unquote(value).to_owned());
        query = next;
    }
    if has_second_at {
        return Err(bad_url("it has more than one @").with_remedy(QUOTE_IT));
    }

    let (user, password) = split_unquoted(account, '/').unwrap_or((account, ""));
    let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    if split_unquoted(user, ':').is_some() {
        return Err(bad_url("its user has a colon").with_remedy("write USER/PASSWORD before the @"));
    }
    // Quotes around a user are for the server, which then keeps its letter case.
    let user = parameters.take(&["user"]).or(given(user));
    refuse_stray_password(&user)?;
    Ok(Parts {
        user: user.or_else(|| login.user.clone()),
        password: login
            .password
            .overridden_by(parameters.take(&["password"]).or(given(unquote(password)))),
        address: parse_address(address.trim())?,
        parameters,
    })
}

fn parse_address(text: &str) -> Result<Address> {
    if let Some(inside) = text.strip_prefix('(') {
        let is_descriptor = strip_prefix(inside.trim_start(), "DESCRIPTION").is_some();
        if !is_descriptor || !text.ends_with(')') || text.contains('\0') {
            return Err(bad_url("a connect descriptor must have the form (DESCRIPTION=...)"));
        }
        return Ok(Address::Descriptor(text.to_owned()));
    }
    if !text.contains([':', '/']) {
        return Address::alias(text);
    }
    let (tls, text) = match (strip_prefix(text, "tcps://"), strip_prefix(text, "tcp://")) {
        (Some(rest), _) => (true, rest),
        (_, Some(rest)) => (false, rest),
        _ if text.contains("://") => {
            return Err(bad_url("its protocol is neither tcp nor tcps").with_remedy(
                dblock_core::Remedy::new("give dblock a URL of its own with ").setting("url"),
            ));
        }
        _ => (false, text.strip_prefix("//").unwrap_or(text)),
    };
    let (hosts, service, sid, instance) = match text.split_once('/') {
        // SERVICE[:SERVER_TYPE][/INSTANCE]
        Some((hosts, path)) => {
            let (service, instance) = path.split_once('/').unwrap_or((path, ""));
            (hosts, service.split(':').next(), None, Some(instance).filter(|name| !name.is_empty()))
        }
        None => match text.rsplit_once(':') {
            Some((hosts, sid)) if !sid.ends_with(']') && sid.parse::<u16>().is_err() => {
                (hosts, None, Some(sid), None)
            }
            _ => (text, None, None, None),
        },
    };
    let hosts =
        hosts.split([',', ';']).map(|host| Host::parse(host.trim())).collect::<Result<_>>()?;
    let [service, sid, instance] = [service, sid, instance].map(|name| name.map(str::to_owned));
    Ok(Address::Listeners(Listeners { hosts, tls, service, sid, instance }))
}

fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Splits at the first `separator` that is not in double quotes.
fn split_unquoted(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut is_quoted = false;
    text.split_once(|c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    })
}

fn unquote(text: &str) -> &str {
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}
