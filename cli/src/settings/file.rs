//! `dblock.toml`, and the reading that all settings files share.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use toml::Value;

use super::keys::keys;
use super::layers::{Given, Layer, no_wait};
use crate::output::failure::{BAD_SETTINGS, Failure};

const MAX_BYTES: u64 = 1_000_000;

pub fn bad_file(path: &Path, problem: impl Display) -> Failure {
    Failure::new(BAD_SETTINGS, format!("{}: {problem}", path.display()))
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| bad_file(path, error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(bad_file(path, "a settings file may be at most 1 MB"));
    }
    Ok(bytes)
}

fn read_text(path: &Path) -> Result<String, Failure> {
    match UTF_8.decode(&read_bytes(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(bad_file(path, "its encoding is not UTF-8")),
    }
}

pub fn layer(named: Option<String>) -> Result<Layer, Failure> {
    let path = Path::new(named.as_deref().unwrap_or("dblock.toml"));
    if named.is_none() && !path.exists() {
        return Ok(Layer::new());
    }
    let text = read_text(path)?;
    // The parser's own report quotes the line, which may hold a password.
    let table = text.parse::<toml::Table>().map_err(|error| {
        let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
        bad_file(path, format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
    })?;
    let mut layer = Layer::new();
    for (name, value) in table {
        if value.is_table() {
            return Err(bad_file(path, format!("it has no sections; remove [{name:.40}]")));
        }
        let name = known(path, &name)?;
        let value = match value {
            // A file's path is counted from the settings file, wherever dblock is started.
            Value::String(file) if ["password-file", "env-file"].contains(&name) => {
                path.parent().unwrap_or(path).join(file).display().to_string()
            }
            Value::String(text) => text,
            // As numbers, versions 1.1 and 1.10 would be one id.
            _ if name == "once" => return Err(bad_file(path, "once must be a text, in quotes")),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => value.to_string(),
            _ => {
                return Err(bad_file(
                    path,
                    format!("{name} must be a text, a number, true or false"),
                ));
            }
        };
        let given = Given::new(value, format!("{name} in {}", path.display()));
        layer.extend(if name == "no-wait" { no_wait(given)? } else { Some((name, given)) });
    }
    Ok(layer)
}

fn known(path: &Path, name: &str) -> Result<&'static str, Failure> {
    let names = keys().map(|key| key.name).filter(|name| *name != "config").chain(["no-wait"]);
    let start = name.chars().take(40).collect::<String>();
    let folded = start.to_lowercase();
    match names.min_by_key(|known| strsim::damerau_levenshtein(known, &folded)) {
        Some(known) if known == name => Ok(known),
        _ if ["lock", "force", "config"].contains(&name) => {
            Err(bad_file(path, format!("the key {name:?} cannot be set in a file; give --{name}")))
        }
        nearest => Err(bad_file(
            path,
            format!("unknown key {start:?}; the nearest is {:?}", nearest.unwrap_or_default()),
        )),
    }
}
