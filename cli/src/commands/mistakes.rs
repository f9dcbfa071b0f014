//! The likely fix, for a command line that does not parse.

use clap::error::{ContextKind, ContextValue, Error};

const NO_DASHES: &str = "COMMAND comes after '--', as in 'dblock run -- ./migrate'";
const TIME_LIMITS: &str =
    "'--wait' limits the wait for the lock, and '--max-hold' the time that COMMAND may run";
const UNLOCK: &str =
    "'dblock status' shows who holds a lock, and 'dblock clear' frees a dead holder's";

pub fn explain(mut error: Error, subcommand: Option<&str>) -> Error {
    // A word that is out of place may be a URL with its password.
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue]
    {
        if let Some(word) = word(&error, kind)
            && let Some(end) = word.find([':', '='])
        {
            error.insert(kind, ContextValue::String(format!("{}...", &word[..=end])));
            error.remove(ContextKind::Suggested);
        }
    }
    if let Some(tip) = tip(&error, subcommand) {
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn word(error: &Error, kind: ContextKind) -> Option<String> {
    match error.get(kind)? {
        ContextValue::String(word) => Some(word.clone()),
        _ => None,
    }
}

fn tip(error: &Error, subcommand: Option<&str>) -> Option<&'static str> {
    use clap::error::ErrorKind::{InvalidSubcommand, UnknownArgument};
    match error.kind() {
        InvalidSubcommand => match &*word(error, ContextKind::InvalidSubcommand)? {
            "unlock" | "release" | "release-locks" | "force-unlock" | "break" | "kill" => {
                Some(UNLOCK)
            }
            "lock" | "exec" | "acquire" => {
                Some("'dblock run -- COMMAND' holds a lock for as long as COMMAND runs")
            }
            "list" | "ls" | "list-locks" | "locks" => Some("'dblock status' lists the locks"),
            "log" | "logs" | "runs" => Some("'dblock history' lists the recorded runs"),
            _ => None,
        },
        UnknownArgument => match (subcommand?, &*word(error, ContextKind::InvalidArg)?) {
            ("run", "--timeout" | "--lock-timeout" | "--wait-timeout" | "-t" | "-w") => {
                Some(TIME_LIMITS)
            }
            (_, "--timeout") => Some("'--connect-timeout' limits the time to connect"),
            (_, word) if word.starts_with('-') => None,
            ("run", _) => Some(NO_DASHES),
            (_, _) => Some("a lock is named with '--lock NAME', and a database with '--url URL'"),
        },
        _ => None,
    }
}
