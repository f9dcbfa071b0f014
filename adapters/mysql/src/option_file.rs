//! `~/.my.cnf` and its like, read as the MySQL client reads them.

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use configparser::ini::{Ini, IniDefault};
use dblock_core::adapter::{Parameters, read_text};

const MAX_BYTES: u64 = 1_000_000;
const GROUPS: &[&str] = &["client", "client-server", "client-mariadb", "mariadb-client", "mysql"];

/// The options that bear on connecting. The rest are the client program's own business.
const OPTIONS: &[&str] =
    &["user", "password", "host", "port", "socket", "database", "enable-cleartext-plugin"];
const TLS_PREFIXES: &[&str] = &["ssl", "tls-version", "skip-ssl"];

/// The client's options, in the file's order. `group` is one more to read.
pub(crate) fn read(path: &Path, group: Option<&str>) -> Result<Parameters, String> {
    let text = read_text(path, MAX_BYTES).map_err(|error| error.to_string())?;
    #[cfg(unix)]
    if path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o002 != 0) {
        return Err("anyone may write it, so run chmod 600 on it".to_owned());
    }
    let mut syntax = IniDefault::default();
    syntax.delimiters = vec!['='];
    syntax.enable_inline_comments = false;
    let mut options = Vec::new();
    for (name, section) in Ini::new_from_defaults(syntax).read(text)? {
        if !GROUPS.contains(&name.as_str())
            && !group.is_some_and(|it| it.eq_ignore_ascii_case(&name))
        {
            continue;
        }
        for (name, value) in section {
            let name = without_comment(&name).trim().replace('_', "-");
            let name = name.trim_start_matches("loose-");
            if OPTIONS.contains(&name) || TLS_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            {
                options.push((name.to_owned(), plain_value(&value.unwrap_or_default())));
            }
        }
    }
    Ok(Parameters::found_in(&path.display().to_string(), options))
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
    let text = without_comment(text).trim();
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
