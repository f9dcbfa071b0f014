//! Turns the parameters of many clients into the few that an adapter reads, by the adapter's table.

use crate::parameters::{Parameter, Parameters, fold, parse_bool};
use dblock_core::Result;

/// A set of clients, as bits. An adapter numbers its JDBC drivers from 2.
pub type Clients = u8;

/// Every client that is not a JDBC driver. Their names match in any case, with or without `-` and `_`.
pub const NOT_JDBC: Clients = 1;

/// A row of an adapter's table: who writes it, how, and what it means. The first row that fits wins.
///
/// The second column lists spellings, with spaces between: `name`, `prefix*`, `name=value` or
/// `name=one|other`. The values `true` and `false` stand for all their forms. A JDBC driver knows a name
/// only in its exact case, unless it starts with `~`.
///
/// The third has `name`, which gets the value as written, or `name=value`, with spaces between. It is
/// [`IGNORED`] or [`REFUSED`] otherwise.
pub type Synonym = (Clients, &'static str, &'static str);

/// It only tunes its own client, whatever its name suggests.
pub const IGNORED: &str = "";

/// It bears on security or the choice of server, and cannot be honoured.
pub const REFUSED: &str = "!";

impl Parameters {
    /// Reads them as `client` does. What is not in `table` is dropped, or refused if its name suggests
    /// that it bears on security or the choice of server.
    pub fn translate(self, table: &[Synonym], client: Clients) -> Result<Self> {
        let (mut known, mut unknown) = (Self::default(), Self::default());
        for parameter in self.0.into_iter().filter(|parameter| !parameter.is_taken) {
            match meaning(&parameter, table, client)? {
                Some(REFUSED) => return Err(parameter.refusal()),
                Some(meaning) => known.0.extend(expand(&parameter, meaning)),
                None if fold(&parameter.name).ends_with("timeout") => {}
                None => unknown.0.push(parameter),
            }
        }
        unknown.ignore_tuning(&[]).map(|()| known)
    }
}

fn meaning(
    parameter: &Parameter,
    table: &[Synonym],
    client: Clients,
) -> Result<Option<&'static str>> {
    let mut choices = Vec::new();
    let mut elsewhere = None;
    for &(clients, spellings, meaning) in table {
        for spelling in spellings.split_whitespace() {
            let (name, values) =
                spelling.split_once('=').map_or((spelling, None), |(a, b)| (a, Some(b)));
            if !is_named(parameter, name) {
                continue;
            }
            let is_spelled_right = client == NOT_JDBC || is_exact(parameter, name);
            if clients & client == 0 || !is_spelled_right {
                elsewhere = elsewhere.filter(|&other| other != IGNORED).or(Some(meaning));
            } else if values.is_none_or(|values| has_any_of(parameter, values)) {
                return Ok(Some(meaning));
            } else {
                choices.extend(values);
            }
        }
    }
    let name = &parameter.name;
    if !choices.is_empty() && !parameter.value.is_empty() {
        let choices = choices.join(", ").replace('|', ", ");
        return Err(parameter.error(format!("{name} must be one of {choices}")));
    }
    match elsewhere {
        _ if !choices.is_empty() => Ok(Some(IGNORED)),
        Some(IGNORED) => Ok(Some(IGNORED)),
        Some(_) if client != NOT_JDBC => {
            warn_that_jdbc_ignores(name);
            Ok(Some(IGNORED))
        }
        _ => Ok(None),
    }
}

/// For a parameter that would count in another client's URL.
pub fn warn_that_jdbc_ignores(name: &str) {
    tracing::warn!("the JDBC driver ignores the URL's parameter {name:?}, so dblock does too");
}

fn is_named(parameter: &Parameter, name: &str) -> bool {
    let (written, name) = (fold(&parameter.name), fold(name.trim_start_matches('~')));
    match name.strip_suffix('*') {
        Some(prefix) => written.starts_with(prefix),
        None => written == name,
    }
}

fn is_exact(parameter: &Parameter, name: &str) -> bool {
    match name.strip_prefix('~') {
        Some(name) => parameter.name.eq_ignore_ascii_case(name),
        None => parameter.name == name || name.ends_with('*'),
    }
}

fn has_any_of(parameter: &Parameter, values: &str) -> bool {
    let written = fold(&parameter.value);
    // A bare name means yes.
    let flag = if written.is_empty() { Some(true) } else { parse_bool(&written) };
    values.split('|').any(|value| match value.parse::<bool>() {
        Ok(wanted) => flag == Some(wanted),
        Err(_) => fold(value) == written,
    })
}

fn expand(parameter: &Parameter, meaning: &str) -> Vec<Parameter> {
    let one = |item: &str| {
        let (name, value) = item.split_once('=').unwrap_or((item, &parameter.value));
        Parameter { name: name.to_owned(), value: value.to_owned(), ..parameter.clone() }
    };
    meaning.split_whitespace().map(one).collect()
}
