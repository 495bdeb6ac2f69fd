//! The names of the months.

use std::sync::LazyLock;

pub(super) const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// German, French, Spanish, Italian, Portuguese, Dutch and the Scandinavian languages.
const ELSEWHERE: [&str; 12] = [
    "januar jänner janvier enero gennaio janeiro januari",
    "februar février febrero febbraio fevereiro februari",
    "märz mrz mars marzo março maart mrt marts",
    "april avril abril aprile",
    "mai mayo maggio maio mei maj",
    "juni juin junio giugno junho",
    "juli juillet julio luglio julho",
    "august août agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "dezember décembre diciembre dicembre dezembro desember",
];

/// Each of those names with its month, sorted. Every address such as `1 High Street` is looked up here.
static NAMES: LazyLock<Vec<(&str, i64)>> = LazyLock::new(|| {
    let named =
        ELSEWHERE.into_iter().zip(1..).flat_map(|(names, month)| names.split(' ').map(move |name| (name, month)));
    let mut names: Vec<_> = named.collect();
    names.sort_unstable();
    names
});

/// The one month whose name starts with a word of three letters or more.
pub(super) fn in_any_language(word: &str) -> Option<i64> {
    word.chars().nth(2)?;
    let word = word.to_lowercase();
    let from = NAMES.partition_point(|(name, _)| **name < *word);
    let mut months = NAMES[from..].iter().take_while(|(name, _)| name.starts_with(&word)).map(|(_, month)| *month);
    months.next().filter(|first| months.all(|month| month == *first))
}
