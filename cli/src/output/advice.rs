//! The library's errors, with their remedies in the command's words.

use dblock::{Error, Remedy, RemedyPart};

pub fn explain(error: &Error) -> String {
    match error.remedy() {
        Some(remedy) => {
            let words = remedy.parts().iter().map(in_flags).collect::<String>();
            error.clone().with_remedy(Remedy::new(words)).to_string()
        }
        None => error.to_string(),
    }
}

fn in_flags(part: &RemedyPart) -> String {
    match part {
        RemedyPart::Setting("password") => "DBLOCK_PASSWORD".to_owned(),
        RemedyPart::Setting(name) => format!("--{name}"),
        RemedyPart::SettingWith(name, value) => format!("--{name} {value}"),
        RemedyPart::Status(lock) => format!("`dblock status{}`", lock_option(lock)),
        RemedyPart::ForceClear(lock) => format!("`dblock clear{} --force`", lock_option(lock)),
        RemedyPart::ForceClearHolder(lock, id) => clear_holder(lock, id),
        other => other.to_string(),
    }
}

pub fn clear_holder(lock: &str, id: &str) -> String {
    format!("`dblock clear{} --force --session {id}`", lock_option(lock))
}

/// The option that picks this lock in a shell, with a leading space.
fn lock_option(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.:/-".contains(c);
    if name == "changelog" {
        String::new()
    } else if name.chars().all(is_plain) && !name.starts_with('-') {
        format!(" --lock {name}")
    } else {
        format!(" --lock='{}'", name.replace('\'', r"'\''"))
    }
}
