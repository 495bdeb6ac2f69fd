//! What lets a file be skipped unread: its statistics and its partition.

use std::collections::HashSet;

use deltalake_core::arrow::array::ArrayRef;
use deltalake_core::parquet::file::metadata::RowGroupMetaData;
use deltalake_core::parquet::file::statistics::Statistics;
use landfall_core::names::is_reserved;
use landfall_core::polars::prelude::{Column, DataFrame};
use landfall_core::{Result, Type, Value, Values};
use serde_json::{Map, Value as Json, json};

use crate::convert::{partition_texts, partition_value};
use crate::field::{Field, Layout, Role};
use crate::files::File;

/// Delta's own default for how many columns have statistics.
const INDEXED: usize = 32;

/// A value that statistics can bound. Decimals and floats are left out, as JSON does not keep them exactly.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Number(i64),
    Text(String),
}

impl Bound {
    fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Integer(number) => Some(Bound::Number(number)),
            Value::Date(days) => Some(Bound::Number(days.into())),
            // The log has them cut to the millisecond.
            Value::Timestamp(micros) | Value::TimestampUtc(micros) => Some(Bound::Number(micros.div_euclid(1000))),
            Value::Text(text) => Some(Bound::Text(text.into())),
            _ => None,
        }
    }

    fn parse(json: &Json, ty: Type) -> Option<Self> {
        match (json, ty) {
            (Json::Number(number), Type::Integer) => number.as_i64().map(Bound::Number),
            (Json::String(text), Type::Text | Type::Guid) => Some(Bound::Text(text.clone())),
            (Json::String(text), Type::Date | Type::Timestamp | Type::TimestampUtc) => {
                Bound::of(Value::Text(text).convert(ty)?)
            }
            _ => None,
        }
    }

    fn spell(self, ty: Type) -> Option<Json> {
        let time = |micros: i64| {
            landfall_core::chrono::DateTime::from_timestamp_micros(micros)
                .map(|time| time.format("%Y-%m-%dT%H:%M:%S%.3f"))
        };
        Some(match (self, ty) {
            (Bound::Text(text), Type::Text | Type::Guid) => text.into(),
            (Bound::Number(number), Type::Integer) => number.into(),
            (Bound::Number(days), Type::Date) => Value::Date(days as i32).to_string().into(),
            (Bound::Number(micros), Type::Timestamp) => time(micros)?.to_string().into(),
            (Bound::Number(micros), Type::TimestampUtc) => format!("{}Z", time(micros)?).into(),
            _ => return None,
        })
    }
}

fn bounds(statistics: &Statistics) -> Option<[Bound; 2]> {
    let text = |bytes: Option<&[u8]>| Some(Bound::Text(std::str::from_utf8(bytes?).ok()?.into()));
    match statistics {
        Statistics::Int32(of) => Some([of.min_opt()?, of.max_opt()?].map(|number| Bound::Number((*number).into()))),
        Statistics::Int64(of) => Some([of.min_opt()?, of.max_opt()?].map(|number| Bound::Number(*number))),
        Statistics::ByteArray(_) if !statistics.is_min_max_deprecated() => {
            Some([text(statistics.min_bytes_opt())?, text(statistics.max_bytes_opt())?])
        }
        _ => None,
    }
}

/// Delta's statistics of a file, from Parquet's.
pub(crate) fn statistics(layout: &Layout, groups: &[RowGroupMetaData]) -> String {
    let (mut lowest, mut highest, mut nulls) = (Map::new(), Map::new(), Map::new());
    let is_indexed =
        |(at, field): &(usize, &Field)| *at < INDEXED || is_reserved(&field.name) || field.role == Role::Clustering;
    let indexed = layout.schema().enumerate().filter(is_indexed);
    for (field, ty) in indexed.filter_map(|(_, field)| Some((field, field.ty()?))) {
        let Some(leaf) = groups[0].columns().iter().position(|chunk| chunk.column_path().parts() == [field.physical()])
        else {
            continue;
        };
        let all = || groups.iter().map(|group| (group.num_rows() as u64, group.column(leaf).statistics()));
        let Some(count) = all().map(|(_, statistics)| statistics?.null_count_opt()).sum::<Option<u64>>() else {
            continue;
        };
        nulls.insert(field.physical().into(), count.into());
        let filled = all().filter(|(rows, statistics)| statistics.and_then(Statistics::null_count_opt) != Some(*rows));
        let known: Vec<_> =
            filled.map(|(_, statistics)| bounds(statistics?)).collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        lowest.extend(known.iter().min().and_then(|bound| Some((field.physical().into(), bound.clone().spell(ty)?))));
        highest.extend(known.iter().max().and_then(|bound| Some((field.physical().into(), bound.clone().spell(ty)?))));
    }
    let rows: i64 = groups.iter().map(RowGroupMetaData::num_rows).sum();
    json!({ "numRecords": rows, "minValues": lowest, "maxValues": highest, "nullCount": nulls }).to_string()
}

/// What is looked for in one key column.
enum Sought {
    Partitions(HashSet<Option<String>>),
    /// In order. A column with an empty or unbounded value has none of these.
    Values(Vec<Bound>),
}

/// Says which files may hold some keys.
pub(crate) struct Sieve {
    columns: Vec<(Field, Sought)>,
}

impl Sieve {
    /// `arrays` are the columns of `keys`.
    pub(crate) fn new(layout: &Layout, keys: &DataFrame, arrays: &[ArrayRef]) -> Result<Self> {
        let sought = |(column, array): (&Column, &ArrayRef)| {
            let at = layout.position(column.name())?;
            let sought = match layout.partitions.contains(&at) {
                true => Some(Sought::Partitions(partition_texts(array, &layout.fields[at]).into_iter().collect())),
                false => Values::new(column)?.iter().map(Bound::of).collect::<Option<Vec<_>>>().map(|mut values| {
                    values.sort_unstable();
                    Sought::Values(values)
                }),
            };
            Ok(sought.map(|sought| (layout.fields[at].clone(), sought)))
        };
        let columns =
            keys.columns().iter().zip(arrays).map(sought).filter_map(Result::transpose).collect::<Result<_>>()?;
        Ok(Self { columns })
    }

    pub(crate) fn may_hold(&self, file: &File) -> bool {
        let stats = stats_of(file);
        let in_column = |(field, sought): &(Field, Sought)| match sought {
            Sought::Partitions(wanted) => {
                let value = partition_value(file.partition.get(field.physical())?.as_deref(), field).ok()?;
                Some(wanted.contains(&partition_texts(&value, field)[0]))
            }
            Sought::Values(values) => {
                let [lowest, highest] =
                    ["minValues", "maxValues"].map(|end| Bound::parse(&stats[end][field.physical()], field.ty()?));
                let (lowest, highest) = (lowest?, highest?);
                Some(values.get(values.partition_point(|value| *value < lowest)).is_some_and(|value| {
                    match (value, &highest) {
                        // Other writers cut long text short, and may change its last character.
                        (Bound::Text(value), Bound::Text(highest)) => {
                            value <= highest
                                || (highest.len() >= 32
                                    && value
                                        .chars()
                                        .zip(highest.chars())
                                        .take(highest.chars().count() - 1)
                                        .all(|(a, b)| a == b))
                        }
                        _ => *value <= highest,
                    }
                }))
            }
        };
        self.columns.iter().all(|column| in_column(column).unwrap_or(true))
    }
}

/// Whether a file may have a row that is empty in a column.
pub(crate) fn may_have_null(file: &File, field: &Field) -> bool {
    stats_of(file)["nullCount"][field.physical()] != 0
}

pub(crate) fn rows(file: &File) -> Option<u64> {
    stats_of(file)["numRecords"].as_u64()
}

/// The statistics of a file that has a deletion vector, which must count its stored rows.
pub(crate) fn loosened(file: &File, stored_rows: u64) -> String {
    let mut stats = if let Json::Object(stats) = stats_of(file) { stats } else { Map::new() };
    stats.extend([("numRecords".into(), stored_rows.into()), ("tightBounds".into(), false.into())]);
    Json::Object(stats).to_string()
}

fn stats_of(file: &File) -> Json {
    file.stats.as_ref().and_then(|stats| serde_json::from_str(stats).ok()).unwrap_or_default()
}
