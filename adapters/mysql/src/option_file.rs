//! `~/.my.cnf` and its like, read as the MySQL client reads them. An INI reader cannot: the last line
//! counts across groups and included files.

use std::collections::HashSet;
use std::io::ErrorKind::{NotFound, PermissionDenied};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use dblock_connection::{Parameters, read_text};

const MAX_BYTES: u64 = 1_000_000;
/// The client's own limit. It ends a circle of includes.
const MAX_DEPTH: usize = 10;
const GROUPS: &[&str] = &["client", "client-server", "client-mariadb", "mariadb-client", "mysql"];

// The options that bear on connecting. The rest are the client program's own business.
const ACCOUNT_AND_PLACE: &[&str] =
    &["user", "password", "host", "port", "socket", "database", "protocol"];
const OTHER_PREFIXES: &[&str] = &[
    "init-command",
    "ssl",
    "tls-version",
    "cleartext-plugin",
    "get-server-public-key",
    "server-public-key-path",
];

/// The client's options. `group` is one more to read.
pub(crate) fn read(path: &Path, group: Option<&str>) -> Result<Parameters, String> {
    let mut reader = Reader { group, depth: 0, options: Vec::new() };
    reader.read(path, &text_of(path).map_err(|error| error.to_string())?)?;
    let (mut all, mut seen) = (Parameters::default(), HashSet::new());
    for (origin, name, value) in reader.options.into_iter().rev() {
        if seen.insert(name.clone()) {
            all.fill_from(Parameters::found_in(&origin, [as_in_a_url(name, value)]));
        }
    }
    Ok(all)
}

pub(crate) fn path_of(written: &str) -> PathBuf {
    match written.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => written.into(),
    }
}

fn text_of(path: &Path) -> io::Result<String> {
    #[cfg(unix)]
    if path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o002 != 0) {
        return Err(io::Error::other("anyone may write it, so run chmod 600 on it"));
    }
    read_text(path, MAX_BYTES)
}

struct Reader<'a> {
    group: Option<&'a str>,
    depth: usize,
    /// The file, the name and the value of each, in the order read.
    options: Vec<(String, String, String)>,
}

impl Reader<'_> {
    /// A mistyped line may be the password's, so no error repeats one.
    fn read(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let mut is_wanted = None;
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            let at_line = |problem: &str| format!("line {number}: {problem}");
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            if line.contains('\0') {
                return Err(at_line("it is not UTF-8"));
            }
            if let Some(directive) = line.strip_prefix('!') {
                self.follow(directive).map_err(|why| at_line(&why))?;
            } else if let Some(heading) = line.strip_prefix('[') {
                let (name, _) = heading.split_once(']').ok_or(at_line("a [ is not closed"))?;
                let mut wanted = GROUPS.iter().chain(&self.group);
                is_wanted = Some(wanted.any(|it| it.eq_ignore_ascii_case(name.trim_end())));
            } else if is_wanted
                .ok_or(at_line("an option needs a group, such as [client], above it"))?
                && let Some((name, value)) = option(line).map_err(at_line)?
            {
                self.options.push((path.display().to_string(), name, value));
            }
        }
        Ok(())
    }

    fn follow(&mut self, directive: &str) -> Result<(), String> {
        let (word, written) = directive.split_once(char::is_whitespace).unwrap_or_default();
        let path = path_of(written.trim());
        match word {
            "include" => self.include(&path),
            "includedir" => {
                let files = files_in(&path)
                    .map_err(|error| format!("!includedir {}: {error}", path.display()))?;
                files.iter().try_for_each(|file| self.include(file))
            }
            _ => Ok(()),
        }
    }

    fn include(&mut self, path: &Path) -> Result<(), String> {
        self.depth += 1;
        let outcome = match text_of(path) {
            // The client goes on without it.
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(_) if self.depth > MAX_DEPTH => Err(format!("includes go over {MAX_DEPTH} deep")),
            Ok(text) => self.read(path, &text),
        };
        self.depth -= 1;
        outcome.map_err(|why| format!("the included {}: {why}", path.display()))
    }
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = paths.collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|it| it == "cnf") && !path.is_dir());
    files.sort();
    Ok(files)
}

/// The option's own name and its value, if it bears on connecting.
fn option(line: &str) -> Result<Option<(String, String)>, &'static str> {
    let line = without_comment(line);
    let (name, value) = line.split_once('=').unwrap_or((line, ""));
    let (name, value) = (name.trim().to_lowercase().replace('_', "-"), plain_value(value));
    let name = name.trim_start_matches("loose-");
    let (name, value) = match name.split_once('-') {
        Some(("skip" | "disable", name)) if ACCOUNT_AND_PLACE.contains(&name) => {
            (name, String::new())
        }
        Some(("skip" | "disable", name)) => (name, "false".to_owned()),
        Some(("enable", name)) => (name, value),
        _ => (name, value),
    };
    let word = name.split([' ', '\t', ':']).next().unwrap_or_default();
    // MariaDB's client takes the start of a name, and many files have `pass`.
    let whole = ACCOUNT_AND_PLACE.iter().find(|it| word.len() >= 4 && it.starts_with(word));
    match whole {
        None if !OTHER_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) => Ok(None),
        _ if word != name => Err("it is not name=value"),
        _ if value.contains(char::REPLACEMENT_CHARACTER) => Err("it is not UTF-8"),
        _ => Ok(Some((whole.unwrap_or(&name).to_string(), value))),
    }
}

/// Where a URL has another word for it.
fn as_in_a_url(name: String, value: String) -> (String, String) {
    if ACCOUNT_AND_PLACE.contains(&name.as_str()) {
        return (name, value);
    }
    let value = match value.to_lowercase().as_str() {
        "on" | "1" => "true".to_owned(),
        "off" | "0" => "false".to_owned(),
        _ => value,
    };
    match name.as_str() {
        "ssl" if value == "false" => ("skip-ssl".to_owned(), "true".to_owned()),
        "cleartext-plugin" => ("enable-cleartext-plugin".to_owned(), value),
        _ => (name, value),
    }
}

/// A `#` starts a comment anywhere but in quotes.
fn without_comment(text: &str) -> &str {
    let (mut quote, mut is_escaped) = (None, false);
    for (index, character) in text.char_indices() {
        match character {
            '#' if quote.is_none() => return &text[..index],
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) && !is_escaped => quote = None,
            _ => {}
        }
        is_escaped = quote.is_some() && character == '\\' && !is_escaped;
    }
    text
}

fn plain_value(text: &str) -> String {
    let text = text.trim();
    let inside = |&quote: &char| text.strip_prefix(quote)?.strip_suffix(quote);
    let mut characters = ['"', '\''].iter().find_map(inside).unwrap_or(text).chars();
    let mut value = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            value.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => value.push('\n'),
            Some('t') => value.push('\t'),
            Some('r') => value.push('\r'),
            Some('b') => value.push('\x08'),
            Some('s') => value.push(' '),
            Some(plain @ ('"' | '\'' | '\\')) => value.push(plain),
            other => value.extend(['\\'].into_iter().chain(other)),
        }
    }
    value
}
