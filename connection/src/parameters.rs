//! A URL's parameters, and those that variables and files add below them.

use std::collections::BTreeSet;
use std::fmt;

use crate::error::bad_url;
use crate::login::Login;
use dblock_core::Remedy;
use dblock_core::{Error, ErrorKind, Result};

pub(crate) const UNESCAPED: &str =
    "write @ / ? # ; and % in a password or name as %40 %2F %3F %23 %3B and %25";

pub(crate) const PASSWORD_WORDS: &[&str] = &["password", "passwd", "pwd"];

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

/// A URL's parameters. Names match in any letter case, with or without `-`, `_` and spaces.
#[derive(Clone, Default)]
pub struct Parameters(pub(crate) Vec<Parameter>);

#[derive(Clone)]
pub(crate) struct Parameter {
    pub name: String,
    pub value: String,
    /// The variable or file that gave it, unless that was the URL.
    pub origin: Option<String>,
    /// It stays listed, so that an error in its value can still name its origin.
    pub is_taken: bool,
}

impl Parameter {
    fn is_any_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| fold(name) == fold(&self.name))
    }

    pub fn error(&self, problem: impl fmt::Display) -> Error {
        match &self.origin {
            Some(origin) => Error::new(ErrorKind::Config, format!("bad {origin}: {problem}")),
            None => bad_url(problem),
        }
    }

    pub fn refusal(&self) -> Error {
        match &self.origin {
            _ if self.may_hold_a_password() => {
                let word = self.weighty_word().map(|word| format!(" with {word:?} in it"));
                let word = word.unwrap_or_default();
                self.error(format!("a parameter{word} is mistyped, or dblock cannot honour it"))
                    .with_remedy("write name=value, and in a URL an & in a password as %26")
            }
            Some(_) => self.error(cannot_honour(&self.name)).with_remedy("unset it for dblock"),
            None => Parameters::cannot_honour(&self.name),
        }
    }

    fn weighty_word(&self) -> Option<&'static str> {
        WEIGHTY.iter().copied().find(|word| fold(&self.name).contains(word))
    }

    /// As in `&password:SECRET`, or the rest of a password after its `&`.
    fn may_hold_a_password(&self) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-[] ".contains(c);
        let name = fold(&self.name);
        let goes_on = |word| name.split_once(word).is_some_and(|(_, rest)| !rest.is_empty());
        self.value.trim_matches('=').is_empty()
            || !self.name.chars().all(is_plain)
            || PASSWORD_WORDS.iter().any(goes_on)
    }
}

impl Parameters {
    /// Adds one.
    pub fn push(&mut self, name: &str, value: String) {
        self.0.push(Parameter {
            name: name.trim().to_owned(),
            value,
            origin: None,
            is_taken: false,
        });
    }

    /// These pairs, from the variable or file that `origin` names.
    pub fn found_in(origin: &str, pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let origin = Some(origin.to_owned());
        let parameter =
            |(name, value)| Parameter { name, value, origin: origin.clone(), is_taken: false };
        Self(pairs.into_iter().map(parameter).collect())
    }

    /// Adds those of `weaker` whose names are not here yet.
    pub fn fill_from(&mut self, mut weaker: Self) {
        weaker.0.retain(|parameter| !parameter.is_taken && !self.has(&parameter.name));
        self.0.append(&mut weaker.0);
    }

    /// Adds a part of the URL's start, unless a parameter replaces it. Not every client lets it.
    pub fn add_start(&mut self, name: &str, value: String, login: &Login) {
        let Some(own) = self.peek(name) else { return self.push(name, value) };
        if own != value && !value.is_empty() && value != "localhost" && !login.is_jdbc() {
            tracing::warn!(
                "the URL has a {name} parameter that overrules its start. dblock follows it, and some clients do not"
            );
        }
    }

    /// Words for after an address in an error, which name the variables and files that have a part in it.
    pub fn origins(&self) -> String {
        let used =
            self.0.iter().filter(|it| it.is_taken && !it.is_any_of(&["password", "passfile"]));
        let origins = used.filter_map(|it| it.origin.as_deref()).collect::<BTreeSet<_>>();
        let origins = origins.into_iter().collect::<Vec<_>>().join(", ");
        if origins.is_empty() { origins } else { format!(" (with {origins})") }
    }

    /// Whether [`take`](Self::take) would give a value.
    pub fn has(&self, name: &str) -> bool {
        self.peek(name).is_some()
    }

    /// The value that [`take`](Self::take) would give.
    pub fn peek(&self, name: &str) -> Option<&str> {
        let given = self.left().filter(|it| it.is_any_of(&[name]) && !it.value.is_empty());
        given.last().map(|parameter| parameter.value.as_str())
    }

    /// The variable or file that gave this parameter, unless that was the URL.
    pub fn origin(&self, name: &str) -> Option<&str> {
        self.last(&[name])?.origin.as_deref()
    }

    /// An error in this parameter, which blames the place that it came from.
    pub fn error_in(&self, name: &str, problem: impl fmt::Display) -> Error {
        match self.last(&[name]) {
            Some(parameter) => parameter.error(problem),
            None => bad_url(problem),
        }
    }

    fn last(&self, names: &[&str]) -> Option<&Parameter> {
        self.0.iter().rfind(|parameter| parameter.is_any_of(names))
    }

    fn left(&self) -> impl Iterator<Item = &Parameter> {
        self.0.iter().filter(|parameter| !parameter.is_taken)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &String> {
        self.left().map(|parameter| &parameter.value)
    }

    /// Removes the parameters with any of these names, and gives the last value that is not empty.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        self.take_all(names).pop()
    }

    /// As [`take`](Self::take), with every value that is not empty.
    pub fn take_all(&mut self, names: &[&str]) -> Vec<String> {
        let mut values = Vec::new();
        for parameter in self.0.iter_mut().filter(|it| !it.is_taken && it.is_any_of(names)) {
            parameter.is_taken = true;
            values.push(parameter.value.clone());
        }
        values.retain(|value| !value.is_empty());
        values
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
                Err(self.error_in(names[0], format!("{} must be one of {choices}", names[0])))
            }
        }
    }

    /// As [`take`](Self::take), for a yes or no. A bare name means yes.
    pub fn take_flag(&mut self, names: &[&str]) -> Result<Option<bool>> {
        for parameter in &mut self.0 {
            if parameter.value.is_empty() && parameter.is_any_of(names) {
                parameter.value = "true".into();
            }
        }
        let name = names[0];
        let value = self.take(names);
        let refusal = || self.error_in(name, format!("{name} must be true or false"));
        value.map(|value| parse_bool(&value).ok_or_else(refusal)).transpose()
    }

    /// As [`take`](Self::take), for a whole number. Zero counts as not set.
    pub fn take_number(&mut self, names: &[&str]) -> Result<Option<u32>> {
        let number = self.take(names).map(|value| value.trim().parse()).transpose();
        Ok(number
            .map_err(|_| self.error_in(names[0], format!("{} must be a whole number", names[0])))?
            .filter(|number| *number != 0))
    }

    /// Ignores what only tunes another driver, and refuses what is left that bears on security or
    /// on the choice of server. `harmless` names those that only look as if they did.
    pub fn ignore_tuning(mut self, harmless: &[&str]) -> Result<()> {
        self.take(harmless);
        let suspects = self.left().skip_while(|it| it.weighty_word().is_none());
        let suspects = suspects.collect::<Vec<_>>();
        let Some(first) = suspects.first() else { return Ok(()) };
        // Before an @, what looks like a name may be part of a password.
        if first.origin.is_none()
            && suspects.iter().any(|it| it.name.contains('@') || it.value.contains('@'))
        {
            return Err(bad_url("it has an @ after the host").with_remedy(UNESCAPED));
        }
        Err(first.refusal())
    }

    /// The error for a parameter that matters and that the adapter cannot honour.
    pub fn cannot_honour(name: &str) -> Error {
        bad_url(cannot_honour(name))
            .with_remedy(Remedy::new("give dblock a URL of its own with ").setting("url"))
    }
}

/// Reads `true`, `yes`, `on` or `1`, or their opposites, in any letter case.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn cannot_honour(name: &str) -> String {
    format!(
        "dblock cannot honour the parameter {name:?}, which affects security or the choice of server"
    )
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.left().filter(|parameter| !parameter.may_hold_a_password());
        f.debug_list().entries(shown.map(|parameter| &parameter.name)).finish()
    }
}

pub(crate) fn fold(name: &str) -> String {
    name.replace(['-', '_', ' '], "").to_ascii_lowercase()
}
