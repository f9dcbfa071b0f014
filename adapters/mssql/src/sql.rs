//! The pieces that statements are made with.

/// `sp_getapplock` silently cuts a longer name.
pub(crate) const MAX_KEY_UNITS: usize = 255;
pub(crate) const MAX_IDENTIFIER_UNITS: usize = 128;

pub(crate) const NOW_MILLIS: &str =
    "DATEDIFF_BIG(millisecond, CAST('1970-01-01' AS datetime2), SYSUTCDATETIME())";

/// Session ids are reused at once, so a session is known by this as well. It goes into rows, and the
/// jar must write the same.
pub(crate) const LOGIN_TIME: &str = "DATEDIFF_BIG(millisecond, '20000101', s.login_time)";

pub(crate) fn placeholder(position: usize) -> String {
    format!("@P{position}")
}

/// The markers of that many parameters, with commas between.
pub(crate) fn placeholders(count: usize) -> String {
    (1..=count).map(placeholder).collect::<Vec<_>>().join(", ")
}

/// The length of `text` as the server counts it, in UTF-16 code units.
pub(crate) fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

pub(crate) fn cut(text: &str, max_units: usize) -> String {
    String::from_utf16_lossy(&text.encode_utf16().take(max_units).collect::<Vec<_>>())
}
