//! The words by which people mark totals, footers and the columns that identify a row.

use std::sync::LazyLock;

use landfall_core::Value;
use landfall_core::names::{loose, trim};

/// They can also stand before or after a name, as in `Total for March` and `North Total`.
const TOTALS: [&str; 9] = ["total", "totals", "totaal", "totale", "totalt", "summe", "gesamt", "ergebnis", "итого"];

const OTHER_TOTALS: [&str; 25] = [
    "sum",
    "summa",
    "suma",
    "somme",
    "grand total",
    "grand totals",
    "total general",
    "total général",
    "totale generale",
    "totale complessivo",
    "total geral",
    "gesamtergebnis",
    "gesamtsumme",
    "insgesamt",
    "eindtotaal",
    "razem",
    "celkem",
    "yhteensä",
    "i alt",
    "всего",
    "toplam",
    "összesen",
    "総計",
    "合計",
    "合计",
];

const SUBTOTALS: [&str; 8] =
    ["subtotal", "subtotals", "sub total", "sous total", "zwischensumme", "subtotaal", "subtotale", "小計"];

/// A name can start with `Page` or `Source` too, so these have what follows in a footer.
const FOOTERS: [&str; 8] =
    ["note:", "notes:", "source:", "end of ", "copyright ", "completion time", "no records", "no data"];

/// They start a footer before `by`, `on`, `at` or a colon.
const STAMPS: [&str; 6] = ["printed", "generated", "exported", "created", "report generated", "report run"];

const IDENTIFIERS: [&str; 9] = ["id", "no", "nr", "number", "code", "ref", "reference", "key", "sku"];

pub(crate) fn is_figure(cell: &Value<'_>) -> bool {
    cell.as_figure() != [None; 2]
}

pub(crate) fn is_word(cell: &Value<'_>) -> bool {
    matches!(cell, Value::Text(text) if text.chars().any(char::is_alphabetic) && !is_figure(cell) && !cell.is_temporal())
}

/// How a cell speaks of a total.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Label {
    /// Beside other words, which may be a name, as in `Total Fitness`.
    Partial,
    /// Alone, though a company can be called Total too.
    Whole,
    Subtotal,
}

/// A set of the first or the last three bytes of words, in any letter case. It may hold others by chance.
struct Stems(Vec<bool>);

impl Stems {
    const BITS: u32 = 13;

    fn index(stem: &[u8; 3]) -> usize {
        let folded = u32::from_le_bytes([stem[0], stem[1], stem[2], 0]) | 0x20_20_20;
        (folded.wrapping_mul(0x9e37_79b9) >> (32 - Self::BITS)) as usize
    }

    fn of<'a>(words: impl Iterator<Item = &'a &'a str>, end: fn(&[u8]) -> Option<&[u8; 3]>) -> Self {
        let mut stems = vec![false; 1 << Self::BITS];
        for spelling in words.flat_map(|word| [word.to_string(), word.replace(' ', "-"), word.to_uppercase()]) {
            end(spelling.as_bytes()).into_iter().for_each(|stem| stems[Self::index(stem)] = true);
        }
        Self(stems)
    }

    fn has(&self, stem: Option<&[u8; 3]>) -> bool {
        stem.is_some_and(|stem| self.0[Self::index(stem)])
    }
}

/// How a label can start, and how one that starts with a name can end.
static ENDS: LazyLock<[Stems; 2]> = LazyLock::new(|| {
    let beside_names = || TOTALS.iter().chain(&SUBTOTALS);
    [Stems::of(beside_names().chain(&OTHER_TOTALS), <[u8]>::first_chunk), Stems::of(beside_names(), <[u8]>::last_chunk)]
});

/// Tells most cells from a label by a glance at their ends.
#[inline]
fn may_be_label(text: &str) -> bool {
    let [starts, ends] = &*ENDS;
    let words = match text.as_bytes() {
        [] | [_] | [_, _] => return false,
        [first, .., last] if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => text,
        _ => text.split('(').next().unwrap_or(text).trim_matches(|c: char| !c.is_alphanumeric()),
    };
    starts.has(words.as_bytes().first_chunk()) || ends.has(words.as_bytes().last_chunk())
}

#[inline]
pub(crate) fn label(text: &str) -> Option<Label> {
    if !may_be_label(text) || trim(text).len() > 80 { None } else { read_label(text) }
}

fn read_label(text: &str) -> Option<Label> {
    let text = loose(text.split('(').next()?);
    let text = text.trim_matches([':', '*', '=', ' ']);
    let (first, last) = (text.split(' ').next()?.trim_end_matches(':'), text.rsplit(' ').next()?);
    match () {
        _ if SUBTOTALS.contains(&text) || SUBTOTALS.contains(&first) || SUBTOTALS.contains(&last) => {
            Some(Label::Subtotal)
        }
        _ if TOTALS.contains(&text) || OTHER_TOTALS.contains(&text) => Some(Label::Whole),
        _ => (TOTALS.contains(&first) || TOTALS.contains(&last) || text.starts_with("grand total"))
            .then_some(Label::Partial),
    }
}

/// The number in a database tool's count of rows, such as `(2 rows affected)`.
pub(crate) fn row_count(text: &str) -> Option<u64> {
    let (count, rest) = trim(text).trim_start_matches('(').trim_end_matches([')', '.']).split_once(' ')?;
    count.parse().ok().filter(|_| ["row", "record"].iter().any(|word| rest.starts_with(word)) && rest.len() < 20)
}

/// Whether it starts as a line under a report does.
pub(crate) fn starts_footer(text: &str) -> bool {
    #[inline]
    fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
        let starts_alike = text.as_bytes().first()? | 0x20 == start.as_bytes().first()? | 0x20;
        let (found, rest) = text.split_at_checked(start.len()).filter(|_| starts_alike)?;
        found.eq_ignore_ascii_case(start).then_some(rest)
    }
    let text = trim(text);
    let is_stamp = |rest: &str| [":", " by", " on ", " at ", " from "].iter().any(|word| after(rest, word).is_some());
    let is_numbered = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
    text.starts_with(['*', '©'])
        || text.starts_with("# ")
        || FOOTERS.iter().any(|start| after(text, start).is_some())
        || STAMPS
            .iter()
            .filter_map(|start| after(text, start))
            .any(|rest| is_stamp(rest) || is_numbered(rest.trim_start()))
        || after(text, "page ").is_some_and(is_numbered)
}

/// Whether a header says that its numbers name rows, as `Invoice No` does.
pub fn identifies(header: &str) -> bool {
    header.ends_with("Id")
        || header.ends_with("ID")
        || loose(header).rsplit(' ').next().is_some_and(|word| IDENTIFIERS.contains(&word))
}
