//! Finds deletes by a scan of the source's keys, where its changes do not show them.

use std::sync::Arc;

use polars::prelude::DataFrame;

use super::read::Read;
use super::run::Run;
use super::snapshot::Verdict;
use super::staging::Group;
use crate::merge::{Rows, find, latest};
use crate::names::{AS_OF, KEY, VALID_FROM, VERSION};
use crate::{ColumnBuilder, DAY, Error, Mode, Result, Rules, Value, Values, frames};

impl Run {
    pub(super) async fn sweep(&mut self, read: Read) -> Result<()> {
        let as_of = read.origin.as_of;
        let (keys, refusals) = self.stage(vec![read]).await?;
        refusals
            .into_iter()
            .for_each(|(name, error)| self.refuse(&name, format!("its keys cannot be scanned: {error}")));
        let keys = Arc::new(keys);
        let Some(whole) = self.as_whole(&keys, None).await?.filter(|_| self.schema.exists) else { return Ok(()) };
        let name = whole.name.clone();
        match self.compare(&keys, whole).await? {
            Verdict::Load(compared) => {
                let nothing = Group {
                    extracts: Vec::new(),
                    schema: self.schema.clone(),
                    drift: Vec::new(),
                    before_transform: Vec::new(),
                };
                self.merge(&Arc::new(nothing), Some(Arc::new(compared)), None).await?;
                self.checkpoint.keys_scanned = Some(as_of);
            }
            Verdict::Refuse(reason) | Verdict::Stale(reason) => self.refuse(&name, reason),
        }
        Ok(())
    }
}

/// Gives absent keys a version in a table with a `latest_by`, where the time of the scan is none.
///
/// A delete beats the row with its own version, so that will do. A history must keep that row, and ends it just after.
pub(super) fn versioned(absent: DataFrame, stored: &DataFrame, mode: Mode) -> Result<DataFrame> {
    if stored.height() == 0 {
        return Ok(absent.clear());
    }
    let column = if mode == Mode::History { VALID_FROM } else { VERSION };
    let (newest, _) = latest(stored, &[KEY.into()], &Rules { version: Some(column.into()), ..Rules::default() })?;
    let found = find(&Rows::of(&absent, [KEY])?, &Rows::of(&newest, [KEY])?);
    let versions = Values::new(&frames::take_column(frames::column(&newest, column)?, &found)?)?;
    let scanned = frames::column(&absent, AS_OF)?.datetime()?.physical().iter().flatten().next().unwrap_or_default();
    let of_delete = |version| match version {
        _ if mode != Mode::History => Ok(version),
        Value::Integer(number) => Ok(Value::Integer(number.saturating_add(1))),
        Value::Date(days) => Ok(Value::Date((days + 1).max((scanned / DAY) as i32))),
        Value::Timestamp(micros) => Ok(Value::Timestamp((micros + 1).max(scanned))),
        Value::TimestampUtc(micros) => Ok(Value::TimestampUtc((micros + 1).max(scanned))),
        _ => Err(Error::config("a scan of keys can only end a history whose `latest_by` is a time or a whole number")),
    };
    let deletes = versions.iter().map(of_delete).collect::<Result<Vec<_>>>()?;
    frames::with(absent, [ColumnBuilder::collect(VERSION, versions.ty(), deletes)])
}
