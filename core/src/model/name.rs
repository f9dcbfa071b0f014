//! Lock names, and the digests that keys and rows are made from.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::error::{Error, Result};

pub(crate) const CHANGELOG: &str = "changelog";
pub(crate) const MAX_NAME_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name(String);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        check_text("lock", text, MAX_NAME_CHARS)?;
        Ok(Self(text.to_owned()))
    }

    pub fn changelog() -> Self {
        Self(CHANGELOG.to_owned())
    }

    pub fn is_changelog(&self) -> bool {
        self.0 == CHANGELOG
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Stands for the name in tables, where it compares exactly under every collation.
    pub fn row_id(&self) -> String {
        hash(&self.0)
    }

    /// Slot 1 is the plain lock. A name has no NUL, so no other name gives these texts.
    pub fn slot_text(&self, slot: u32) -> String {
        if slot == 1 { self.0.clone() } else { format!("{}\0slot {slot}", self.0) }
    }

    pub fn turnstile_text(&self) -> String {
        format!("{}\0turnstile", self.0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// In ASCII, for a database whose encoding lacks one of its characters.
pub(crate) fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(text, ESCAPED).flat_map(str::chars).take(MAX_NAME_CHARS).collect()
}

/// What `stored` stands for. Only a hash beside it can tell whether it was [`escaped`].
pub(crate) fn unescaped(stored: String, is_original: impl FnOnce(&str) -> bool) -> String {
    let decoded = percent_decode_str(&stored).decode_utf8_lossy().into_owned();
    if decoded != stored && is_original(&decoded) { decoded } else { stored }
}

/// The SHA-256 digest of `text`, which an adapter cuts to its server's key form.
pub fn digest(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

/// The digest as tables store it.
pub(crate) fn hash(text: &str) -> String {
    hex::encode(digest(text))
}

pub(crate) fn check_text(setting: &'static str, text: &str, max_chars: usize) -> Result<()> {
    let problem = if text.is_empty() {
        "it is empty".to_owned()
    } else if text.chars().nth(max_chars).is_some() {
        format!("it is longer than {max_chars} characters")
    } else if text.contains(char::is_control) {
        format!("{text:?} has a control character")
    } else {
        return Ok(());
    };
    Err(Error::bad_setting(setting, problem))
}
