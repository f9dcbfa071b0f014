//! `--env-file`: the variables that dblock would read, from a file that is mostly another program's.

use std::collections::BTreeMap;
use std::path::Path;

use encoding_rs::UTF_8;

use super::file::{bad_file, read_bytes};
use super::layers::Given;
use crate::output::failure::Failure;

/// The starts of the names that dblock reads.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "DBLOCK_", "MYSQL_PWD", "LIBMYSQL_", "PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASS", "PGSERVICE",
    "PGSYSCONFDIR", "PGOPTIONS", "PGCONNECT", "PGTARGET", "PGSSL", "PGREQUIRE", "PGCHANNEL", "PGGSSENC",
];

/// Names that stand for one another could otherwise double a value on each line.
const MAX_VALUE_BYTES: usize = 64 * 1024;
const MAX_REFERENCES: usize = 32;

/// Each name so far, with its value or what is wrong with it.
type Known<'a> = BTreeMap<&'a str, Result<String, String>>;

#[derive(Default)]
pub struct EnvFile {
    path: String,
    pub variables: BTreeMap<String, String>,
}

impl EnvFile {
    /// Each line is read by itself, and matters only if dblock's variables need it. As in the loaders
    /// of Node, Python, Ruby and PHP, the last line for a name counts.
    pub fn read(path: String) -> Result<Self, Failure> {
        let bytes = read_bytes(Path::new(&path))?;
        let (text, mut known) = (UTF_8.decode(&bytes).0, Known::new());
        for (line, number) in text.lines().zip(1..) {
            let Some((name, written)) = line.trim().trim_start_matches("export ").split_once('=')
            else {
                continue;
            };
            let name = name.trim();
            if is_name(name) {
                let value = value_of(written.trim(), &known);
                known.insert(
                    name,
                    value.map_err(|problem| format!("line {number}: {name} {problem}")),
                );
            }
        }
        known.retain(|name, _| {
            *name == "DATABASE_URL" || PREFIXES.iter().any(|it| name.starts_with(it))
        });
        let variables = known.into_iter().map(|(name, value)| Ok((name.to_owned(), value?)));
        let variables = variables.collect::<Result<_, String>>();
        Ok(Self {
            variables: variables.map_err(|problem| bad_file(Path::new(&path), problem))?,
            path,
        })
    }

    pub fn get(&self, name: &str) -> Option<Given> {
        let value = self.variables.get(name).filter(|value| !value.is_empty())?;
        Some(Given::new(value, format!("{name} in {}", self.path)))
    }
}

const UNCLEAR_DOLLAR: &str = "has a $ that programs read in different ways\n  \
    help: write ${NAME} for another variable, or put the value in single quotes";
const UNREADABLE: &str = "cannot be read\n  help: put a value that has spaces or backslashes in single quotes, on one line";

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn value_of(written: &str, known: &Known) -> Result<String, String> {
    let mut lines = String::new();
    let unquoted = if written.starts_with('\'') { "" } else { written };
    let unescaped = unquoted.split(" #").next().unwrap_or_default().replace("\\$", "");
    for (index, after_dollar) in unescaped.split('$').skip(1).enumerate() {
        let braced = after_dollar.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, _) = braced.filter(|(name, _)| is_name(name)).ok_or(UNCLEAR_DOLLAR)?;
        match known.get(name) {
            _ if index == MAX_REFERENCES => {
                return Err(format!("uses more than {MAX_REFERENCES} variables"));
            }
            _ if std::env::var_os(name).is_some() => {}
            Some(Ok(value)) => lines += &format!("{name}={}\n", escaped(value)),
            Some(Err(_)) => return Err(format!("uses {name}, whose line cannot be read")),
            None => return Err(format!("uses {name}, which is not set above it")),
        }
    }
    lines += &format!("VALUE={written}\n");
    // The parser's errors quote the line, which may hold a password.
    match dotenvy::from_read_iter(lines.as_bytes()).last() {
        Some(Ok((_, value))) if value.len() <= MAX_VALUE_BYTES => Ok(value),
        Some(Ok(_)) => Err(format!("is longer than {MAX_VALUE_BYTES} bytes")),
        _ => Err(UNREADABLE.to_owned()),
    }
}

fn escaped(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
}
