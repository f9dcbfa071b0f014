//! The pieces that statements are made with.

pub(crate) const MAX_NAME_BYTES: usize = 63;

pub(crate) fn placeholder(position: usize) -> String {
    format!("${position}")
}

/// The markers of that many parameters, with commas between.
pub(crate) fn placeholders(count: usize) -> String {
    (1..=count).map(placeholder).collect::<Vec<_>>().join(", ")
}

/// A string literal that reads the same under every `standard_conforming_strings`.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
