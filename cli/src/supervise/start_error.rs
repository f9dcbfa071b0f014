//! Why a program could not be started.

use std::io::{self, ErrorKind};
use std::process::Command;

use nix::errno::Errno;

use crate::output::failure::{CANNOT_START, Failure, NOT_FOUND, SYSTEM};
use crate::output::text::first_word;

/// A whole command line in quotes may hold a password.
pub fn program_name(command: &Command) -> String {
    let name = command.get_program().to_string_lossy();
    match first_word(&name) {
        whole if whole == name => whole.to_owned(),
        first => format!("{first} ..."),
    }
}

pub fn cannot_start(name: &str, error: &io::Error) -> Failure {
    let code = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN | Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM) => SYSTEM,
        _ if error.kind() == ErrorKind::NotFound => NOT_FOUND,
        _ => CANNOT_START,
    };
    let is_a_line = code == NOT_FOUND && (name.ends_with(" ...") || name.contains(['&', '|', ';']));
    let help =
        "\n  help: COMMAND is a program and its arguments; for a shell line, write -- sh -c 'LINE'";
    Failure::new(
        code,
        format!("cannot start {name:?}: {error}{}", if is_a_line { help } else { "" }),
    )
}
