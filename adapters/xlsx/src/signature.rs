//! What a file's first bytes say that it is.

use crate::workbook;

/// How many bytes that takes.
pub(crate) const LEADING: usize = 1024;

pub(crate) fn is_workbook(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(workbook::COMPOUND_FILE)
}

/// The start as text in lower case, whatever its encoding.
pub(crate) fn bare_start(start: &[u8]) -> String {
    String::from_utf8_lossy(start).replace(['\0', '\u{feff}', '\u{fffd}'], "").trim_start().to_ascii_lowercase()
}

pub(crate) fn is_web_archive(text: &str) -> bool {
    text.starts_with("mime-version")
}

pub(crate) fn is_markup(text: &str) -> bool {
    let tags =
        ["<!doctype", "<!--", "<html", "<?xml", "<table", "<meta", "<head", "<style", "<body", "<div", "<workbook"];
    tags.iter().any(|tag| text.starts_with(tag)) || (text.starts_with('<') && text.contains("<table"))
}

pub(crate) fn is_json(text: &str) -> bool {
    let object = text.trim_start_matches(|c: char| c == '[' || c.is_whitespace()).strip_prefix('{');
    object.is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// Whether a file with a name of delimited text is taken for that, unless it is packed.
pub(crate) fn is_delimited(start: &[u8]) -> bool {
    let text = bare_start(&start[..start.len().min(LEADING)]);
    !(is_workbook(start) || is_web_archive(&text) || is_markup(&text) || is_json(&text))
}
