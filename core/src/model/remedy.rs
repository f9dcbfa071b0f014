//! What to do about an error, kept as data so that each front end can use its own words.

use std::fmt;

/// What to do about an [`Error`](crate::Error): a sentence, in parts. `Display` names settings and
/// methods. A program with options of its own can put those in their place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedy(Vec<RemedyPart>);

/// A piece of a [`Remedy`]. Settings are spelled as in `dblock.toml`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemedyPart {
    /// Plain words.
    Text(String),
    /// A setting.
    Setting(&'static str),
    /// A setting, and the value to give it.
    SettingWith(&'static str, &'static str),
    /// Asking who holds the lock of this name.
    Status(String),
    /// Clearing the lock of this name by force.
    ForceClear(String),
    /// The same, for only the holder with this [id](crate::Holder::id).
    ForceClearHolder(String, String),
}

impl Remedy {
    /// A remedy that starts with these words.
    pub fn new(words: impl Into<String>) -> Self {
        Self::default().text(words)
    }

    /// Adds words.
    #[must_use]
    pub fn text(self, words: impl Into<String>) -> Self {
        self.part(RemedyPart::Text(words.into()))
    }

    /// Adds the name of a setting.
    #[must_use]
    pub fn setting(self, name: &'static str) -> Self {
        self.part(RemedyPart::Setting(name))
    }

    pub(crate) fn part(mut self, part: RemedyPart) -> Self {
        self.0.push(part);
        self
    }

    /// The sentence's pieces, in order.
    pub fn parts(&self) -> &[RemedyPart] {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Remedy {
    fn from(words: T) -> Self {
        Self::new(words)
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| part.fmt(f))
    }
}

impl fmt::Display for RemedyPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(words) => f.write_str(words),
            Self::Setting(name) => write!(f, "`{name}`"),
            Self::SettingWith(name, value) => write!(f, "`{name} = {value:?}`"),
            Self::Status(_) => f.write_str("`Lock::status`"),
            Self::ForceClear(_) => f.write_str("`Lock::force_clear`"),
            Self::ForceClearHolder(..) => f.write_str("`Lock::force_clear_holder`"),
        }
    }
}
