//! The shapes of report that a setting would tidy. They are only suggested, since each changes what a row is.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use landfall_core::{Result, Type, Value, Values};
use regex::Regex;

use super::trial::Trial;

#[derive(Debug, Default)]
pub(super) struct Shapes {
    /// Columns that name a group only in its first row.
    pub grouped: Vec<String>,
    /// If periods head several columns, the others.
    pub unpivot_keeping: Option<Vec<String>>,
    /// The pattern of the part in which the files' names differ, and an example of that part.
    pub in_names: Option<(String, String)>,
}

fn is_period(header: &str) -> bool {
    const MONTH: &str = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?";
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static PERIOD: LazyLock<Regex> = LazyLock::new(|| {
        let part = format!(r"(19|20)\d\d|fy ?\d{{2,4}}|[qh][1-4]|(w|wk|week) ?\d\d?|{MONTH}");
        Regex::new(&format!(r"(?i)^(\d\d?[ ./-]){{0,2}}({part})([ ./-]?({part}|\d\d?))*$")).unwrap()
    });
    PERIOD.is_match(header.trim())
}

impl Shapes {
    pub(super) fn of(trial: &Trial) -> Result<Self> {
        let (files, mut shapes) = (trial.files()?, Self::default());
        let columns = trial.columns.iter().map(|column| Ok((column, Values::new(&trial.rows[column.name.as_str()])?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        // Groups stand at the left, before a column that is filled throughout.
        for (column, values) in columns.iter().take(3).take_while(|(column, _)| column.ty == Type::Text) {
            let filled: Vec<_> = values.iter().filter(|value| !value.is_blank()).collect();
            let starts_filled = files.values().all(|rows| !values.get(rows[0]).is_blank());
            if !starts_filled
                || 3 * filled.len() > 2 * trial.rows.height()
                || filled.windows(2).all(|pair| pair[0] == pair[1])
            {
                break;
            }
            shapes.grouped.push(column.name.clone());
        }
        let (periods, others): (Vec<_>, Vec<_>) = trial.columns.iter().partition(|column| is_period(&column.name));
        let is_figure = |ty| matches!(ty, Type::Integer | Type::Float | Type::Decimal(..));
        if periods.len() >= 2 && !others.is_empty() && periods.iter().any(|column| is_figure(column.ty)) {
            let is_total = |name: &str| name.to_lowercase().contains("total");
            shapes.unpivot_keeping =
                Some(others.iter().map(|column| column.name.clone()).filter(|name| !is_total(name)).collect());
        }
        shapes.in_names = differing_word(files.keys().map(String::as_str).collect()).filter(|(_, word)| {
            let is_word =
                |value: Value<'_>| matches!(value, Value::Text(text) if landfall_core::names::same(text, word));
            !columns.iter().any(|(_, values)| values.iter().any(is_word))
        });
        Ok(shapes)
    }
}

/// The one word in which names differ, if they have as many words each. Numbers are more likely dates or counts.
fn differing_word(names: Vec<&str>) -> Option<(String, String)> {
    let words = |name: &&str| {
        let words = landfall_xlsx::split_name(name).0.split(|c: char| !c.is_alphabetic());
        words.filter(|word| !word.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let all: Vec<_> = names.iter().map(words).collect();
    let first = all.first().filter(|first| all.iter().all(|words| words.len() == first.len()))?;
    let differs = |at: &usize| all.iter().map(|words| &words[*at]).collect::<BTreeSet<_>>().len() > 1;
    let [at] = (0..first.len()).filter(differs).collect::<Vec<_>>()[..] else { return None };
    let before = at.checked_sub(1).map_or_else(|| r"^\PL*".into(), |before| format!(r"{}\PL+", first[before]));
    Some((format!(r"{before}(\pL+)"), first[at].clone()))
}
