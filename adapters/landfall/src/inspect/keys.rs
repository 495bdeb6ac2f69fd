//! What the rows of some files show of a key, a version and snapshots.
//!
//! A wrong key would drop rows without a word, so one is proposed only on evidence that appending would be wrong.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use landfall_core::names::{LINE, loose};
use landfall_core::{ColumnSummary, Result, Type, Value, Values};

use super::dates;
use super::proposal::{Draft, Keyed};
use super::trial::Trial;

/// How many of the first columns are tried as parts of a key.
const PARTS_TRIED: usize = 8;
const KEYS_LISTED: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub sheets: Vec<String>,
    /// The first and the last line on which a file's rows start.
    pub first_lines: Option<(i64, i64)>,
    /// The likeliest first.
    pub keys: Vec<Vec<String>>,
    /// What the likeliest shows, if it shows that rows replace each other.
    keyed: Option<Keyed>,
    /// The `as_of` that their names fit.
    pub as_of: Option<String>,
}

/// A column that is filled in every row, as a hash of each value.
struct Filled<'a> {
    column: &'a ColumnSummary,
    hashes: Vec<u64>,
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn is_version(column: &ColumnSummary) -> bool {
    let name = loose(&column.name);
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match column.ty {
        Type::Date | Type::Timestamp | Type::TimestampUtc => has(&["modified", "updated", "changed", "geändert"]),
        Type::Integer => ["version", "versionnumber", "rowversion", "revision"].contains(&&*name),
        _ => false,
    }
}

fn names_rows(column: &ColumnSummary) -> bool {
    landfall_xlsx::identifies(&column.name) || loose(&column.name).ends_with("id") && column.ty == Type::Text
}

/// Whether it tells apart the lines of a document.
fn numbers_lines(column: &ColumnSummary) -> bool {
    let is_word = |word| ["line", "item", "pos", "position", "seq", "sku"].contains(&word);
    names_rows(column) || loose(&column.name).split(' ').any(is_word)
}

/// The distinct values that some columns have in some rows.
fn distinct(parts: &[&Filled<'_>], rows: &[usize]) -> HashSet<u64> {
    rows.iter().map(|row| parts.iter().fold(0, |key, part| hash((key, part.hashes[*row])))).collect()
}

/// The sets of up to three columns, the smallest first, whose values are unique in each file together with `beside`.
fn unique<'a>(
    columns: &'a [Filled<'a>],
    beside: Option<&Filled<'_>>,
    files: &[Vec<usize>],
) -> Vec<Vec<&'a Filled<'a>>> {
    let is_unique = |parts: &Vec<&Filled<'_>>| {
        let parts: Vec<_> = parts.iter().copied().chain(beside).collect();
        // Most sets fail within a few rows.
        let heads = files.iter().map(|rows| &rows[..rows.len().min(1000)]);
        heads.chain(files.iter().map(Vec::as_slice)).all(|rows| distinct(&parts, rows).len() == rows.len())
    };
    let mut sets: Vec<Vec<usize>> = (0..columns.len()).map(|at| vec![at]).collect();
    for _ in 0..3 {
        let of_columns = sets.iter().map(|set| set.iter().map(|at| &columns[*at]).collect());
        let found: Vec<Vec<_>> = of_columns.filter(is_unique).collect();
        if !found.is_empty() {
            return found;
        }
        let longer = |set: &Vec<usize>| {
            let set = set.clone();
            (set[set.len() - 1] + 1..columns.len().min(PARTS_TRIED)).map(move |next| [&set[..], &[next]].concat())
        };
        sets = sets.iter().flat_map(longer).collect();
    }
    Vec::new()
}

/// For each file but the first, the share of the keys of the one before it that it has too.
fn kept_shares(key: &[&Filled<'_>], files: &[Vec<usize>]) -> Vec<f64> {
    let keys: Vec<_> = files.iter().map(|rows| distinct(key, rows)).collect();
    keys.array_windows().map(|[before, now]| before.intersection(now).count() as f64 / before.len() as f64).collect()
}

impl Evidence {
    pub(super) fn of(trial: &Trial) -> Result<Self> {
        let (names, mut files): (Vec<_>, Vec<_>) = trial.files()?.into_iter().unzip();
        let mut evidence = Self { sheets: trial.sheets()?.into_keys().collect(), ..Self::default() };
        if files.is_empty() {
            return Ok(evidence);
        }
        let lines = trial.rows[LINE].i64()?;
        let firsts = || files.iter().filter_map(|rows| lines.get(rows[0]));
        evidence.first_lines = firsts().min().zip(firsts().max());
        if let Some((pattern, times)) = dates::in_names(&names.iter().map(String::as_str).collect::<Vec<_>>()) {
            let mut dated: Vec<_> = times.into_iter().zip(files).collect();
            dated.sort();
            (evidence.as_of, files) = (Some(pattern), dated.into_iter().map(|(_, rows)| rows).collect());
        }
        let (mut versions, mut amounts, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for column in &trial.columns {
            let values = Values::new(&trial.rows[column.name.as_str()])?;
            let hashes =
                values.iter().map(|value: Value<'_>| (!value.is_blank()).then(|| hash(value.to_string().trim())));
            let is_amount =
                matches!(column.ty, Type::Float | Type::Decimal(_, 1..) | Type::Boolean) || column.unit.is_some();
            let filled = match is_amount {
                true => Some(hashes.map(Option::unwrap_or_default).collect()),
                false => hashes.collect(),
            };
            let kind = if is_amount {
                &mut amounts
            } else if is_version(column) {
                &mut versions
            } else {
                &mut columns
            };
            kind.extend(filled.map(|hashes| Filled { column, hashes }));
        }
        let version = versions.first();
        let is_named = |key: &[&Filled<'_>]| key.iter().all(|part| names_rows(part.column));
        // A named key may come again in one file, if a version tells its rows apart.
        let mut keys = version.map(|version| unique(&columns, Some(version), &files)).unwrap_or_default();
        keys.retain(|key| is_named(key));
        // The lines of an order can have times of their own too, and are no versions of each other.
        let is_unique = |key: &[&Filled<'_>]| files.iter().all(|rows| distinct(key, rows).len() == rows.len());
        for key in keys.iter_mut().filter(|key| !is_unique(key)) {
            let mut lines = columns.iter().filter(|other| numbers_lines(other.column));
            let line = lines.find(|line| is_unique(&[&key[..], &[*line]].concat()));
            key.extend(line);
        }
        let is_named =
            |key: &[&Filled<'_>]| names_rows(key[0].column) && key.iter().all(|part| numbers_lines(part.column));
        keys.extend(unique(&columns, None, &files));
        keys.sort_by_key(|key| !is_named(key));
        for key in &keys {
            let names = key.iter().map(|part| part.column.name.clone()).collect();
            if !evidence.keys.contains(&names) && evidence.keys.len() < KEYS_LISTED {
                evidence.keys.push(names);
            }
        }
        let Some(key) = keys.first() else { return Ok(evidence) };
        evidence.keyed = evidence.judge(key, is_named(key), version, (&columns, &amounts, &files));
        Ok(evidence)
    }

    fn judge(
        &self,
        key: &[&Filled<'_>],
        is_named: bool,
        version: Option<&Filled<'_>>,
        (columns, amounts, files): (&[Filled<'_>], &[Filled<'_>], &[Vec<usize>]),
    ) -> Option<Keyed> {
        let leads = key[0].column.name == columns[0].column.name;
        let shares = kept_shares(key, files);
        // Line numbers and the suppliers of a month come again too, but not with the same values beside them.
        let is_kept_with = |other: &&Filled<'_>| {
            let with_other = kept_shares(&[key, &[*other]].concat(), files);
            with_other.iter().zip(&shares).all(|(with_other, share)| *with_other >= 0.5 * share)
        };
        let others = || columns.iter().filter(|other| key.iter().all(|part| part.column.name != other.column.name));
        // Amounts that differ from file to file may be those of each month, and not newer ones.
        let has_steady_rows = others().next().is_some()
            && 3 * others().filter(is_kept_with).count() >= 2 * others().count()
            && amounts.iter().all(|amount| is_kept_with(&amount));
        let comes_again = !shares.is_empty() && shares.iter().all(|share| *share >= 0.5) && has_steady_rows;
        let is_whole = comes_again && self.as_of.is_some() && shares.iter().all(|share| *share >= 0.75);
        let reason = match () {
            _ if is_whole && (is_named || leads) => {
                "Each file has most of the keys of the one before, so it is taken for the whole table"
            }
            _ if is_named && version.is_some() => "The key names rows, and a column says when each changed",
            _ if comes_again && is_named => "The files have many keys in common",
            _ => return None,
        };
        Some(Keyed {
            key: self.keys[0].clone(),
            latest_by: version.map(|version| version.column.name.clone()),
            is_snapshot: is_whole && version.is_none(),
            reason: if is_whole && version.is_some() { "A column says when each row changed" } else { reason },
        })
    }

    /// The proposal with a key, if the files show that they need one.
    pub(super) fn keyed(&self, proposal: &Draft) -> Option<Draft> {
        let keyed = self.keyed.clone()?;
        let as_of = self.as_of.clone().filter(|_| keyed.latest_by.is_none());
        Some(Draft { keyed: Some(keyed), as_of, ..proposal.clone() })
    }
}
