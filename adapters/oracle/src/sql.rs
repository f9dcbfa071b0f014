//! The pieces that statements are made with.

/// Whole days, plus the seconds and milliseconds since midnight written side by side.
pub(crate) const NOW_MILLIS: &str = "((TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP)) - DATE '1970-01-01') * 86400000 \
         + TO_NUMBER(TO_CHAR(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'SSSSSFF3')))";

pub(crate) fn placeholder(position: usize) -> String {
    format!(":{position}")
}

/// The markers of that many parameters, with commas between.
pub(crate) fn placeholders(count: usize) -> String {
    (1..=count).map(placeholder).collect::<Vec<_>>().join(", ")
}
