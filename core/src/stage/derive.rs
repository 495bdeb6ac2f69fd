//! Conversions of dates and times: zones, text, splitting and joining.

use chrono::{DateTime, LocalResult, TimeZone};
use chrono_tz::Tz;
use polars::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};

use super::{ColumnRule, Fault};
use crate::value::DAY;
use crate::{Code, ColumnBuilder, Error, Pattern, Result, Type, Value, Values, frames, names};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Step {
    Join { date: String, time: String, into: String },
    ToUtc { column: String, zone: Tz },
    Split { column: String, into: [String; 2], zone: Option<Tz> },
    ToText { column: String, pattern: Pattern, zone: Option<Tz> },
}

impl Step {
    /// What a rule asks to be done to a column once it is typed.
    pub(super) fn for_column(name: &str, rule: &ColumnRule) -> Result<Option<Step>> {
        let (column, zone) = (name.to_string(), rule.time_zone()?);
        Ok(match (rule.split.clone(), rule.patterns()?.pop().filter(|_| rule.ty == Some(Type::Text)), zone) {
            (Some(into), ..) => Some(Step::Split { column, into, zone }),
            (_, Some(pattern), _) => Some(Step::ToText { column, pattern, zone }),
            (.., zone) => zone.map(|zone| Step::ToUtc { column, zone }),
        })
    }

    pub(super) fn outputs(&self) -> &[String] {
        match self {
            Step::Split { into, .. } => into,
            Step::Join { into: column, .. } | Step::ToUtc { column, .. } | Step::ToText { column, .. } => {
                std::slice::from_ref(column)
            }
        }
    }

    pub(super) fn apply(&self, frame: DataFrame, faults: &mut Vec<Fault>) -> Result<DataFrame> {
        let values = |name| Values::new(frames::column(&frame, name)?);
        let mut build =
            |name: &str, ty, blamed: &str, value: &mut dyn FnMut(usize, &mut ColumnBuilder) -> Result<bool, String>| {
                let mut builder = ColumnBuilder::new(ty, frame.height());
                for row in 0..frame.height() {
                    let reason = match value(row, &mut builder) {
                        Ok(true) => continue,
                        Ok(false) => "is outside the years 1 to 9999".into(),
                        Err(reason) => {
                            builder.push_converted(Value::Null);
                            reason
                        }
                    };
                    faults.push(Fault::new(
                        row as u32,
                        blamed,
                        Code::InvalidValue,
                        format!("column {blamed:?} {reason}"),
                    ));
                }
                builder.finish(name)
            };
        let (replaced, made) = match self {
            Step::Join { date, time, into } => {
                let (dates, times) = (values(date)?, values(time)?);
                let joined =
                    build(into, Type::Timestamp, date, &mut |row, out| match (dates.get(row), times.get(row)) {
                        (Value::Date(days), Value::Time(micros)) => {
                            Ok(out.push(Value::Timestamp(i64::from(days) * DAY + micros)))
                        }
                        (Value::Null, Value::Null) => Ok(out.push(Value::Null)),
                        _ => Err(format!("and column {time:?} must both be filled, or both be empty")),
                    });
                (vec![date, time], vec![joined])
            }
            Step::ToUtc { column, zone } => {
                let times = values(column)?;
                let utc = build(column, Type::TimestampUtc, column, &mut |row, out| {
                    Ok(out.push(to_utc(times.get(row), Some(*zone))?))
                });
                (vec![column], vec![utc])
            }
            Step::Split { column, into: [date, time], zone } => {
                let times = values(column)?;
                let mut part = |name, ty, part: fn(i64) -> Value<'static>| {
                    build(name, ty, column, &mut |row, out| {
                        Ok(out.push(wall_clock(times.get(row), *zone).map_or(Value::Null, part)))
                    })
                };
                let dates = part(date, Type::Date, |micros| Value::Date(micros.div_euclid(DAY) as i32));
                (vec![column], vec![dates, part(time, Type::Time, |micros| Value::Time(micros.rem_euclid(DAY)))])
            }
            Step::ToText { column, pattern, zone } => {
                let times = values(column)?;
                let text = build(column, Type::Text, column, &mut |row, out| match to_utc(times.get(row), *zone)? {
                    Value::Null => Ok(out.push(Value::Null)),
                    time => match pattern.write(time, *zone) {
                        Some(text) => Ok(out.push(Value::Text(&text))),
                        None => Err(format!("has \"{time}\", which cannot be written as {:?}", pattern.as_str())),
                    },
                });
                (vec![column], vec![text])
            }
        };
        replace(frame, &replaced, made)
    }
}

/// Puts new columns where the first of the replaced ones stood.
fn replace(frame: DataFrame, replaced: &[&String], made: Vec<Column>) -> Result<DataFrame> {
    let (height, mut columns) = (frame.height(), frame.into_columns());
    let is_replaced = |column: &Column| replaced.iter().any(|name| *name == column.name());
    let at = columns.iter().position(is_replaced).unwrap_or(columns.len());
    columns.retain(|column| !is_replaced(column));
    if let Some(twice) = made.iter().find(|new| columns.iter().any(|old| names::same(old.name(), new.name()))) {
        return Err(Error::input(format!("two columns would both be named {:?}", twice.name())));
    }
    columns.splice(at..at, made);
    Ok(DataFrame::new(height, columns)?)
}

fn to_utc(time: Value<'_>, zone: Option<Tz>) -> Result<Value<'_>, String> {
    let (Value::Timestamp(micros), Some(zone)) = (time, zone) else { return Ok(time) };
    match DateTime::from_timestamp_micros(micros).map(|local| zone.from_local_datetime(&local.naive_utc())) {
        Some(LocalResult::Single(instant)) => Ok(Value::TimestampUtc(instant.timestamp_micros())),
        Some(LocalResult::Ambiguous(..)) => {
            Err(format!("has \"{time}\", which came twice in {zone} as the clocks went back"))
        }
        _ => Err(format!("has \"{time}\", which never came in {zone} as the clocks went forward")),
    }
}

fn wall_clock(time: Value<'_>, zone: Option<Tz>) -> Option<i64> {
    match (time, zone) {
        (Value::TimestampUtc(micros), Some(zone)) => Some(
            DateTime::from_timestamp_micros(micros)?.with_timezone(&zone).naive_local().and_utc().timestamp_micros(),
        ),
        (Value::Timestamp(micros) | Value::TimestampUtc(micros), _) => Some(micros),
        _ => None,
    }
}
