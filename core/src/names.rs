//! Column names: the ones Landfall adds, and how headers are matched.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// The as-of time of the extract that gave a row.
pub const AS_OF: &str = "_as_of";
/// The load that wrote a row.
pub const LOAD_ID: &str = "_load_id";
/// The file or query that gave a row.
pub const FILE: &str = "_file";
/// The sheet that gave a row.
pub const SHEET: &str = "_sheet";
/// A row's line in its file, or its row number in its sheet.
pub const LINE: &str = "_line";
/// In `append`, when a row was loaded.
pub const LOADED_AT: &str = "_loaded_at";
/// In `append`, a row's number within its load.
pub const ROW_NO: &str = "_row_no";
/// In `history`, the start of a version.
pub const VALID_FROM: &str = "_valid_from";
/// In `history`, the end of a version, which is outside it. Null while the version is current.
pub const VALID_TO: &str = "_valid_to";

/// With `on_delete = "flag"`, the as-of time of the extract that deleted a row.
pub const DELETED_AT: &str = "_deleted_at";
/// A row's whole key as one text, in the form in which keys are compared.
pub const KEY: &str = "_landfall_key";
/// A staged row's version.
pub const VERSION: &str = "_landfall_version";
/// Whether a staged row is a delete marker.
pub const DELETED: &str = "_landfall_deleted";
/// Whether a delete marker stands for a key that a snapshot lacks.
pub const ABSENT: &str = "_landfall_absent";
/// A staged row's position, by which it is traced back to its line.
pub const ROW: &str = "_landfall_row";
/// In `append`, how many equal rows have been loaded.
pub const COUNT: &str = "_landfall_count";
/// In `append`, a row's cursor value.
pub const CURSOR: &str = "_landfall_cursor";

/// For a sink without transactions, the version that a key had before the one that is being written.
pub(crate) const BEFORE: &str = "_landfall_before";
/// The time at which an edited file first had a staged row as it is.
pub(crate) const SEEN: &str = "_landfall_seen";
/// The journal's list of keys whose writes were refused after their run had ended.
pub const REFUSED: &str = "refused";

/// The columns that say where a row came from.
pub(crate) const LINEAGE: [&str; 4] = [AS_OF, FILE, SHEET, LINE];

/// Whether a column is Landfall's own rather than the source's.
pub fn is_reserved(name: &str) -> bool {
    name.starts_with("_landfall_")
        || [AS_OF, LOAD_ID, FILE, SHEET, LINE, LOADED_AT, ROW_NO, VALID_FROM, VALID_TO].contains(&name)
}

/// Text without surrounding spaces of any kind, zero-width ones included.
#[inline]
pub fn trim(text: &str) -> &str {
    if let [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] = text.as_bytes() {
        return text;
    }
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}'))
}

/// Text in one Unicode normal form, with plain spaces for non-breaking ones.
pub(crate) fn normalize(text: &str) -> String {
    text.nfc().map(|c| if matches!(c, '\u{a0}' | '\u{2007}' | '\u{202f}') { ' ' } else { c }).collect()
}

/// Text without letter case. Going through upper case joins the forms of ß and of the Greek sigma.
pub(crate) fn fold_case(text: &str) -> String {
    text.to_lowercase().to_uppercase().to_lowercase().nfc().collect()
}

/// The form in which headers are compared: without case, surrounding spaces or Unicode variants.
pub fn fold(name: &str) -> String {
    let name = trim(name);
    if name.is_ascii() { name.to_ascii_lowercase() } else { fold_case(&normalize(name)) }
}

/// Whether two headers name the same column.
pub fn same(a: &str, b: &str) -> bool {
    a == b || fold(a) == fold(b)
}

/// The form in which spellings of one header are the same: folded, with one space for each run of separators.
pub fn loose(name: &str) -> String {
    let folded = fold(name);
    let is_separator = |c: char| c.is_whitespace() || matches!(c, '_' | '-' | '/' | '.');
    let words: Vec<_> = folded.split(is_separator).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { folded } else { words.join(" ") }
}

/// Text for a terminal, with its control characters spelt out. Line breaks stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_control =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_control) {
        return text.into();
    }
    text.chars().map(|c| if is_control(c) { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

/// The end of a message that names the candidate nearest to a name that was not found, if one is near.
pub fn suggestion<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const NEAR: f64 = 0.6;
    // Comparing costs the product of the lengths, and a "header" can be a whole paragraph.
    let short = |name: &str| loose(name).chars().take(80).collect::<String>();
    let wanted = short(wanted);
    let is_part = |part: &str, whole: &str| {
        !part.is_empty() && (whole.split(' ').any(|word| word == part) || (part.len() >= 4 && whole.contains(part)))
    };
    let closeness = |name: &str| {
        let name = short(name);
        let shares = is_part(&wanted, &name) || is_part(&name, &wanted) || name.ends_with(&wanted);
        strsim::normalized_damerau_levenshtein(&wanted, &name) + if shares { NEAR } else { 0.0 }
    };
    let near = candidates.into_iter().map(|name| (closeness(name), name)).filter(|(closeness, _)| *closeness >= NEAR);
    let nearest = near.max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!("; the nearest is {}", quoted(name))).unwrap_or_default()
}

/// Text for a message: quoted, on one line, and cut if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A cell's address as a spreadsheet shows it, from a zero-based column and a one-based line.
pub fn cell_address(column: u32, line: u64) -> String {
    let mut letters = Vec::new();
    let mut rest = u64::from(column) + 1;
    while rest > 0 {
        letters.push(char::from(b'A' + ((rest - 1) % 26) as u8));
        rest = (rest - 1) / 26;
    }
    format!("{}{line}", letters.iter().rev().collect::<String>())
}

/// Whether it is the name of a column with no header, such as `column_3`.
pub(crate) fn is_positional(name: &str) -> bool {
    name.strip_prefix("column_").is_some_and(|number| number.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_match_across_case_spaces_and_normal_forms() {
        assert!(same(" Stra\u{df}e\u{a0}Nr ", "STRASSE NR"));
        assert!(same("Cafe\u{301}", "\u{feff}caf\u{e9}"));
        assert!(!same("cafe", "caf\u{e9}"));
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let names = ["Amount", "Date", "accountid", "Supplier Name"];
        for (wanted, nearest) in [("amuont", "Amount"), ("id", "accountid"), ("supplier", "Supplier Name")] {
            assert_eq!(suggestion(wanted, names), format!("; the nearest is {nearest:?}"));
        }
        assert_eq!(["region", "x", "modified_on"].map(|wanted| suggestion(wanted, names)), ["", "", ""]);
    }

    #[test]
    fn cell_addresses_count_like_a_spreadsheet() {
        let addresses = [0, 25, 26, 16_383].map(|column| cell_address(column, 2));
        assert_eq!(addresses, ["A2", "Z2", "AA2", "XFD2"]);
    }
}
