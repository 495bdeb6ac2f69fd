//! Where a read resumes.

use std::fmt::Debug;

use chrono::{DateTime, TimeDelta, Utc};
use polars::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};

use crate::value::{DAY, SECOND};
use crate::{Error, Horizon, Result, Resume, Type, Value, Values, frames};

/// Says where to resume, filters the delta and advances the mark. It does no I/O: the sink stores the mark with the
/// rows. Files need none, because the pipeline keeps a ledger of them.
///
/// # Contract
/// - The point that [`Watermark::resume`] gives never moves back as the mark advances, and never passes a row that
///   the source may still commit. Reading a row again is harmless.
/// - [`Watermark::advance`] is called once for each extract that was read to its end.
pub trait Watermark: Debug + Send + Sync {
    /// What to ask of the source.
    fn resume(&self, mark: &Mark) -> Resume;

    /// Which values of the column in [`Resume::column`] belong to rows that are needed.
    fn filter(&self, mark: &Mark, cursor: &Column) -> Result<Vec<bool>> {
        at_or_after(cursor, self.resume(mark).from)
    }

    /// The mark after a read.
    fn advance(&self, mark: &Mark, read: &CompletedRead) -> Mark;
}

/// A value of a cursor column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    /// A whole number.
    Number(i64),
    /// Microseconds since 1970 on a clock whose zone is not known.
    Local(i64),
    /// Microseconds since 1970 UTC.
    Utc(i64),
}

impl Cursor {
    /// The cursor for a whole number, date or timestamp, or for text that spells one.
    pub fn of(value: Value<'_>) -> Option<Self> {
        match value {
            _ if value.is_infinite() => None,
            Value::Integer(number) => Some(Cursor::Number(number)),
            Value::Date(days) => Some(Cursor::Local(i64::from(days).saturating_mul(DAY))),
            Value::Timestamp(micros) => Some(Cursor::Local(micros)),
            Value::TimestampUtc(micros) => Some(Cursor::Utc(micros)),
            Value::Text(_) | Value::Decimal(..) | Value::Float(_) => {
                let types = [Type::Integer, Type::Timestamp, Type::TimestampUtc];
                types.into_iter().find_map(|ty| value.convert(ty).and_then(Self::of))
            }
            _ => None,
        }
    }

    /// The same as a value.
    pub fn value(self) -> Value<'static> {
        match self {
            Cursor::Number(number) => Value::Integer(number),
            Cursor::Local(micros) => Value::Timestamp(micros),
            Cursor::Utc(micros) => Value::TimestampUtc(micros),
        }
    }

    pub(crate) fn ty(self) -> Type {
        match self {
            Cursor::Number(_) => Type::Integer,
            Cursor::Local(_) => Type::Timestamp,
            Cursor::Utc(_) => Type::TimestampUtc,
        }
    }

    pub(crate) fn position(self) -> i64 {
        let (Cursor::Number(position) | Cursor::Local(position) | Cursor::Utc(position)) = self;
        position
    }

    fn at(self, position: i64) -> Self {
        match self {
            Cursor::Number(_) => Cursor::Number(position),
            Cursor::Local(_) => Cursor::Local(position),
            Cursor::Utc(_) => Cursor::Utc(position),
        }
    }

    /// The later of the two. A cursor of another kind cannot be compared, and gives way.
    pub(crate) fn or_later(self, other: Option<Self>) -> Self {
        other.filter(|other| other.ty() == self.ty() && other.position() > self.position()).unwrap_or(self)
    }
}

/// How far a pipeline has read. It is small, and is stored as one row.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mark {
    /// The column that `high` and `resume_from` belong to.
    pub column: Option<String>,
    /// The highest value read, kept below the source's clock.
    pub high: Option<Cursor>,
    /// Where the next read starts.
    pub resume_from: Option<Cursor>,
    /// Numbers that were seen too recently to resume from, with the time by which each was seen.
    pub recent: Vec<(DateTime<Utc>, i64)>,
    /// The source's own token.
    pub token: Option<String>,
}

/// What a [`Watermark`] learns from a read.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CompletedRead {
    /// The extract's as-of time.
    pub started: DateTime<Utc>,
    /// How long reading took.
    pub took: TimeDelta,
    /// The highest cursor value among its rows.
    pub highest: Option<Cursor>,
    /// What the source knew when it started.
    pub horizon: Horizon,
    /// The token that the source gave for the next read.
    pub token: Option<String>,
}

/// Keeps whatever token the source gives, such as a delta link. This is the default.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TokenWatermark;

impl Watermark for TokenWatermark {
    fn resume(&self, mark: &Mark) -> Resume {
        Resume { token: mark.token.clone(), ..Resume::default() }
    }

    fn advance(&self, mark: &Mark, read: &CompletedRead) -> Mark {
        Mark { token: read.token.clone().or_else(|| mark.token.clone()), ..Mark::default() }
    }
}

/// Resumes from a time or number column that rises as rows change.
#[derive(Debug, Clone)]
pub struct ColumnWatermark {
    column: String,
    lookback: TimeDelta,
}

/// The furthest that any zone's clock is behind UTC.
const WESTMOST: i64 = 12 * 3600 * SECOND;
const MAX_RECENT: usize = 32;

impl ColumnWatermark {
    /// Follows the source's column of this name, with a lookback of five minutes.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into(), lookback: TimeDelta::minutes(5) }
    }

    /// How long a row may take to commit after it got its cursor value.
    #[must_use]
    pub fn lookback(mut self, lookback: TimeDelta) -> Self {
        self.lookback = lookback.max(TimeDelta::zero());
        self
    }

    fn own(&self, mark: &Mark) -> Mark {
        let column = Some(self.column.clone());
        if mark.column == column { mark.clone() } else { Mark { column, ..Mark::default() } }
    }

    /// Numbers are handed out before their commit, so one is safe only if it was seen well before this read began.
    fn trail(&self, mark: &mut Mark, read: &CompletedRead, high: i64) -> Option<i64> {
        if let Some(open) = read.horizon.oldest_open {
            mark.recent.clear();
            return Some(open.position().min(high));
        }
        if mark.high != Some(Cursor::Number(high)) {
            if mark.recent.len() == MAX_RECENT {
                mark.recent.pop();
            }
            mark.recent.push((read.started + read.took, high));
        }
        let settled = mark.recent.extract_if(.., |(seen, _)| read.started - *seen >= self.lookback);
        settled.map(|(_, number)| number).max()
    }
}

impl Watermark for ColumnWatermark {
    fn resume(&self, mark: &Mark) -> Resume {
        Resume { column: Some(self.column.clone()), from: self.own(mark).resume_from, token: None }
    }

    fn advance(&self, mark: &Mark, read: &CompletedRead) -> Mark {
        let mut mark = self.own(mark);
        let Some(seen) = read.highest.or(mark.high) else { return mark };
        let clock = read.horizon.clock.filter(|clock| clock.ty() == seen.ty()).map(Cursor::position);
        let ceiling = clock.unwrap_or(match seen {
            Cursor::Number(_) => i64::MAX,
            Cursor::Local(_) => read.started.timestamp_micros() - WESTMOST,
            Cursor::Utc(_) => read.started.timestamp_micros(),
        });
        let high = seen.at(seen.position().min(ceiling)).or_later(mark.high);
        let from = match high {
            Cursor::Number(number) => self.trail(&mut mark, read, number),
            _ => high.position().checked_sub(self.lookback.num_microseconds().unwrap_or(i64::MAX)),
        };
        mark.resume_from = from.map(|from| high.at(from).or_later(mark.resume_from)).or(mark.resume_from);
        mark.high = Some(high);
        mark
    }
}

fn at_or_after(column: &Column, from: Option<Cursor>) -> Result<Vec<bool>> {
    let Some(from) = from else { return Ok(vec![true; column.len()]) };
    let before = |cursor: Cursor| cursor.ty() == from.ty() && cursor.position() < from.position();
    Ok(Values::new(column)?.iter().map(|value| !Cursor::of(value).is_some_and(before)).collect())
}

/// The rows whose `column` is at or after `from`, or empty.
///
/// ```
/// # use landfall_core::{delta_filter, polars::df};
/// let rows = df!("id" => [1, 2, 3], "version" => [Some(9), Some(10), None])?;
/// assert_eq!(delta_filter(&rows, "version", 10)?, rows.tail(Some(2)));
/// # Ok::<(), landfall_core::Error>(())
/// ```
pub fn delta_filter<'a>(frame: &DataFrame, column: &str, from: impl Into<Value<'a>>) -> Result<DataFrame> {
    let (cursor, from) = (frames::column(frame, column)?, from.into());
    let first = Values::new(&cursor.drop_nulls().head(Some(1)))?.iter().find_map(Cursor::of);
    match Cursor::of(from) {
        Some(from) if first.is_none_or(|first| first.ty() == from.ty()) => {
            frames::filter(frame, at_or_after(cursor, Some(from))?.into_iter().collect())
        }
        _ => Err(Error::input(format!("column {column:?} cannot be compared with the mark \"{from}\""))),
    }
}
