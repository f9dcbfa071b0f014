//! The pieces that statements are made with.

use dblock_core::adapter::Statement;

/// Marks a parameter. No identifier can hold it, as one can a question mark.
pub(crate) const MARKER: char = '\0';

pub(crate) const NOW_MILLIS: &str =
    "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)";

pub(crate) fn placeholder(_: usize) -> String {
    MARKER.into()
}

/// The markers of that many parameters, with commas between.
pub(crate) fn placeholders(count: usize) -> String {
    (1..=count).map(placeholder).collect::<Vec<_>>().join(", ")
}

/// A string literal that reads the same under every SQL mode and connection character set.
pub(crate) fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}

/// The statement's SQL with its values in place, which takes one round trip where preparing takes three.
pub(crate) fn inline(statement: &Statement) -> String {
    let values = statement.parameters.iter().map(|value| literal(value));
    let values = values.chain(std::iter::repeat(String::new()));
    statement.sql.split(MARKER).zip(values).map(|(sql, value)| format!("{sql}{value}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_cannot_leave_their_literal() {
        let statement = Statement::inquiry("SELECT \0, \0 FROM `a?`", &["'\\", "\0"]);
        assert_eq!(inline(&statement), "SELECT _utf8mb4 X'275c', _utf8mb4 X'00' FROM `a?`");
    }
}
