//! Finds the dates in the names of files.

use landfall_core::chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use regex::Regex;

/// The spellings that start with the year, and so can be read in one way only. Longer ones come first.
const PATTERNS: [&str; 13] = [
    "%Y-%m-%dT%H-%M-%S",
    "%Y-%m-%d_%H-%M-%S",
    "%Y-%m-%d_%H%M%S",
    "%Y%m%d_%H%M%S",
    "%Y%m%d-%H%M%S",
    "%Y%m%d%H%M%S",
    "%Y-%m-%d",
    "%Y_%m_%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%Y-%m",
    "%Y_%m",
    "%Y%m",
];

fn read(text: &str, pattern: &str) -> Option<NaiveDateTime> {
    let day = |text: &str, pattern: &str| NaiveDate::parse_from_str(text, pattern).ok();
    let day = day(text, pattern).or_else(|| day(&format!("{text} 1"), &format!("{pattern} %d")));
    NaiveDateTime::parse_from_str(text, pattern).ok().or(day.map(|day| day.and_time(NaiveTime::MIN)))
}

/// An `as_of` that gives each file a time of its own, and those times.
pub(super) fn in_names(names: &[&str]) -> Option<(String, Vec<NaiveDateTime>)> {
    let stems: Vec<_> =
        names.iter().map(|name| landfall_xlsx::split_name(name.rsplit('/').next().unwrap_or(name)).0).collect();
    PATTERNS.into_iter().find_map(|pattern| {
        let digits = ["%m", "%d", "%H", "%M", "%S"].iter();
        let digits = digits
            .fold(regex::escape(pattern).replace("%Y", "(?:19|20)[0-9]{2}"), |it, part| it.replace(part, "[0-9]{2}"));
        let around = Regex::new(&format!("^(|.*[^0-9])({digits})(|[^0-9].*)$")).ok()?;
        let parts: Vec<[&str; 3]> =
            stems.iter().map(|stem| Some(around.captures(stem)?.extract().1)).collect::<Option<_>>()?;
        let times: Vec<_> = parts.iter().map(|[_, date, _]| read(date, pattern)).collect::<Option<_>>()?;
        let side = |at: usize| match parts.first()?[at] {
            text if parts.iter().all(|other| other[at] == text) && !text.contains(['*', '%']) => Some(text),
            _ => Some("*"),
        };
        let are_distinct = times.iter().collect::<std::collections::HashSet<_>>().len() == times.len();
        are_distinct.then_some((format!("{}{pattern}{}", side(0)?, side(2)?), times))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_found_only_if_it_tells_every_file_apart() {
        let cases: [(&[&str], _); 6] = [
            (&["stock-2025-01-31.csv", "old/stock-2024-12-31.xlsx"], Some("stock-%Y-%m-%d")),
            (&["20250131_0600 north.csv", "20250201_0600 south.csv.gz"], Some("%Y%m%d*")),
            (&["Sales 2025-01.csv", "sales 2025-02.csv"], Some("*%Y-%m")),
            (&["north 2025-01-31.csv", "south 2025-01-31.csv"], None),
            (&["31-01-2025.csv", "28-02-2025.csv"], None),
            (&["return-1101.csv", "return-1102.csv"], None),
        ];
        for (names, expected) in cases {
            assert_eq!(in_names(names).map(|(pattern, _)| pattern).as_deref(), expected, "{names:?}");
        }
    }
}
