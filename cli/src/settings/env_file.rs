//! `--env-file`: the variables that dblock would read, from a file that is mostly another program's.

use std::collections::BTreeMap;
use std::path::Path;

use encoding_rs::UTF_8;

use super::file::{bad_file, read_bytes};
use super::layers::Given;
use crate::output::failure::Failure;

const PREFIXES: &[&str] = &["DBLOCK_", "PG", "DATABASE_URL", "MYSQL_PWD", "LIBMYSQL_"];

#[derive(Default)]
pub struct EnvFile {
    path: String,
    pub variables: BTreeMap<String, String>,
}

impl EnvFile {
    /// A line that cannot be read is an error only if it sets one of dblock's variables.
    pub fn read(path: String) -> Result<Self, Failure> {
        let bytes = read_bytes(Path::new(&path))?;
        let text = UTF_8.decode(&bytes).0 + "\n";
        // The parser's errors quote the line, which may hold a password.
        let pairs = dotenvy::from_read_iter(text.as_bytes()).flatten();
        let mut pairs = pairs.filter(|(name, _)| is_ours(name));
        let mut variables = BTreeMap::new();
        for (line, number) in text.lines().zip(1..) {
            let assignment = line.trim_start().trim_start_matches("export ").split_once('=');
            let Some((name, written)) = assignment.map(|(name, value)| (name.trim(), value.trim()))
            else {
                continue;
            };
            if !is_ours(name) {
                continue;
            }
            let bad =
                |problem| bad_file(Path::new(&path), format!("line {number}: {name} {problem}"));
            if !written.starts_with('\'') && has_unclear_dollar(written) {
                return Err(bad(UNCLEAR_DOLLAR));
            }
            let (_, value) =
                pairs.next().filter(|(read, _)| read == name).ok_or_else(|| bad(UNREADABLE))?;
            // As in the loaders of Node, Python, Ruby and PHP, the last line for a name counts.
            variables.insert(name.to_owned(), value);
        }
        Ok(Self { path, variables })
    }

    pub fn get(&self, name: &str) -> Option<Given> {
        let value = self.variables.get(name).filter(|value| !value.is_empty())?;
        Some(Given::new(value, format!("{name} in {}", self.path)))
    }
}

const UNCLEAR_DOLLAR: &str = "has a $ that programs read in different ways\n  \
    help: write ${NAME} for another variable, or put the value in single quotes";
const UNREADABLE: &str = "cannot be read\n  \
    help: put a value that has spaces or backslashes in single quotes, and close any quote above it";

fn is_ours(name: &str) -> bool {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name && PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Anything but `${NAME}` and `\$`.
fn has_unclear_dollar(value: &str) -> bool {
    let value = value.split(" #").next().unwrap_or_default().replace("\\$", "");
    value.split('$').skip(1).any(|after| {
        let name = after.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        !name.is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    })
}
