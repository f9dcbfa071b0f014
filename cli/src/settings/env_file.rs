//! `--env-file`: the variables that dblock would read, from a file that is mostly another program's.
//!
//! The library reads it as Node's dotenv does. A value that other loaders read otherwise is an error, but
//! only once it is used. Any part of a value may be a password, so no error repeats one.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use dblock::Config;
use dotenv_compat::{EnvMap, parse};
use encoding_rs::UTF_8;

use super::file::read_bytes;
use super::keys::keys;
use super::layers::{Given, Layers};
use crate::output::failure::{BAD_SETTINGS, Failure};

/// The starts of the names that dblock may read.
const PREFIXES: &[&str] = &["DATABASE_URL", "DBLOCK_", "PG", "MYSQL_PWD", "LIBMYSQL_"];

/// Names that stand for one another could otherwise double a value on each line.
const MAX_VALUE_BYTES: usize = 64 * 1024;
const MAX_REFERENCES: usize = 500;

#[derive(Default)]
pub struct EnvFile {
    path: String,
    /// Each value, or what is wrong with it.
    variables: BTreeMap<String, Result<String, String>>,
}

impl EnvFile {
    pub fn read(path: String) -> Result<Self, Failure> {
        let bytes = read_bytes(Path::new(&path))?;
        let text = UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let values = parse(text.as_bytes());
        let entries = entries(&text, &values);
        let mut reader = Reader { entries: &entries, references: 0 };
        let mut variables = BTreeMap::new();
        for (name, entry) in &entries {
            if PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                let value = reader.value(entry).map_err(|problem| format!("{path}: {problem}"));
                variables.insert(name.to_string(), value);
            }
        }
        Ok(Self { path, variables })
    }

    /// A bad value is given as an empty one, which [`check`](Self::check) then finds if it has won.
    pub fn get(&self, name: &str) -> Option<Given> {
        match self.variables.get(name)? {
            Ok(value) if value.is_empty() => None,
            value => Some(Given::new(value.as_deref().unwrap_or_default(), self.place_of(name))),
        }
    }

    fn place_of(&self, name: &str) -> String {
        format!("{name} in {}", self.path)
    }

    /// Fails if a setting has come from a bad value.
    pub fn check(&self, layers: &Layers) -> Result<(), Failure> {
        let used = keys().filter_map(|key| layers.get(key.name));
        let used = used.map(|given| given.source.to_string()).collect::<Vec<_>>();
        for (name, value) in &self.variables {
            if let Err(problem) = value
                && used.contains(&self.place_of(name))
            {
                return Err(Failure::new(BAD_SETTINGS, problem));
            }
        }
        Ok(())
    }

    /// Only an adapter knows which of its client's variables it needs.
    pub fn lend_to(self, config: &mut Config) {
        let variables = self.variables.into_iter();
        config.variables = variables.map(|(name, value)| (name, value.map(Into::into))).collect();
    }
}

struct Entry<'a> {
    name: &'a str,
    value: &'a str,
    line: usize,
    /// The rest of that line after the `=`.
    written: &'a str,
    /// How many lines set this name.
    count: usize,
}

/// The library does not say where it found a value: that is the last line that gives the same by itself.
fn entries<'a>(text: &'a str, values: &'a EnvMap) -> BTreeMap<&'a str, Entry<'a>> {
    let mut lines = HashMap::<_, Vec<_>>::new();
    for (line, number) in text.lines().zip(1..) {
        for (name, value) in parse(line.as_bytes()).iter() {
            let is_same = values.get(name) == Some(value);
            lines.entry(name.clone()).or_default().push((is_same, number, line));
        }
    }
    let entry = |(name, value): (&'a String, &'a String)| {
        let lines = lines.remove(name).unwrap_or_default();
        let (_, line, text) = lines.iter().copied().max().unwrap_or_default();
        let written = text.split_once(['=', ':']).unwrap_or_default().1;
        (name.as_str(), Entry { name, value, line, written, count: lines.len() })
    };
    values.iter().map(entry).collect()
}

impl Entry<'_> {
    fn error(&self, problem: &str) -> String {
        format!("line {}: {} {problem}", self.line, self.name)
    }

    fn quote(&self) -> Option<char> {
        self.written.trim_start().chars().next().filter(|first| "'\"`".contains(*first))
    }

    /// What loaders disagree on, apart from `$`.
    fn flaw(&self) -> Option<String> {
        let start = if self.value.is_empty() { self.written } else { self.written.trim_start() };
        let is_cut = start.strip_prefix(self.value).is_some_and(|rest| rest.starts_with('#'));
        let has_escape = |c: char| self.value.contains(&format!("\\{c}"));
        match self.quote() {
            _ if self.value.contains(char::REPLACEMENT_CHARACTER) => {
                Some("is not UTF-8".to_owned())
            }
            Some(quote) if self.value.starts_with(quote) => {
                Some("has a quote that is not closed, or text after it".to_owned())
            }
            Some('"') if "\\'\"abftv\n\r".chars().any(has_escape) => {
                Some(unclear("backslash", QUOTE_IT))
            }
            None if is_cut => {
                Some(unclear("#", "put the value in single quotes, or a space before a comment"))
            }
            _ => None,
        }
    }
}

const QUOTE_IT: &str = "put the value in single quotes";
const DOLLAR_HELP: &str =
    "write ${NAME} or ${NAME:-default} for another variable, or put the value in single quotes";

fn unclear(what: &str, help: &str) -> String {
    format!("has a {what} that programs read in different ways\n  help: {help}")
}

struct Reader<'a> {
    entries: &'a BTreeMap<&'a str, Entry<'a>>,
    references: usize,
}

impl Reader<'_> {
    fn value(&mut self, entry: &Entry) -> Result<String, String> {
        if let Some(flaw) = entry.flaw() {
            return Err(entry.error(&flaw));
        }
        let expanded = self.expanded(entry);
        match expanded {
            _ if entry.quote() != Some('\'') => expanded,
            // Python's and Node's loaders put in a variable there too. A shell does not.
            Ok(value) if value != entry.value => {
                Err(entry.error(&unclear("${...} in single quotes", "use double quotes")))
            }
            _ => Ok(entry.value.to_owned()),
        }
    }

    fn expanded(&mut self, entry: &Entry) -> Result<String, String> {
        let mut pieces = entry.value.split('$');
        let mut value = pieces.next().unwrap_or_default().to_owned();
        for (piece, position) in pieces.zip(1..) {
            let (name, default, after) = reference(piece)
                .filter(|_| !entry.value.contains("\\$"))
                .ok_or_else(|| entry.error(&unclear("$", DOLLAR_HELP)))?;
            let bad =
                |problem| entry.error(&format!("has a ${{...}}, number {position}, {problem}"));
            self.references += 1;
            if self.references > MAX_REFERENCES {
                return Err(bad(format!("past the limit of {MAX_REFERENCES} in all")));
            }
            let found = match (std::env::var(name), self.entries.get(name)) {
                (Ok(own), _) => Some(own),
                (_, Some(other)) if other.line < entry.line => Some(self.value(other)?),
                (_, Some(other)) if other.line > entry.line || other.count > 1 => {
                    return Err(bad("whose variable is set on this line or below it".to_owned()));
                }
                _ => None,
            };
            value += match (found.as_deref(), default) {
                (None, None) => return Err(bad("whose variable is not set".to_owned())),
                (Some(""), Some(default)) if !default.is_empty() => {
                    return Err(bad(
                        "whose variable is empty: only some programs take the default then"
                            .to_owned(),
                    ));
                }
                (Some(text), _) | (None, Some(text)) => text,
            };
            value += after;
            if value.len() > MAX_VALUE_BYTES {
                return Err(entry.error(&format!("is longer than {MAX_VALUE_BYTES} bytes")));
            }
        }
        Ok(value)
    }
}

/// Splits `{NAME}rest` or `{NAME:-default}rest`.
fn reference(text: &str) -> Option<(&str, Option<&str>, &str)> {
    let (inside, after) = text.strip_prefix('{')?.split_once('}')?;
    let (name, default) = inside.split_once(":-").unzip();
    let name = name.unwrap_or(inside);
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, default, after))
}
