//! `blanks = "keep"`: an empty cell takes the value that its key had just before.

use polars::prelude::{Column, DataFrame};

use super::compare::ranks;
use super::{Rows, Rules, Stored, find_in};
use crate::frames::{self, NO_ROW};
use crate::names::{DELETED, KEY, VALID_FROM, VALID_TO, VERSION};
use crate::{Result, Values};

/// What happens to a key at a version, in the order in which it is taken up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ended,
    Stored,
    Staged,
    Deleted,
}

/// The staged rows, with their blanks filled from earlier stored or staged rows. Nothing is carried over a delete.
pub(super) fn filled(staged: &DataFrame, stored: &Stored, rules: &Rules) -> Result<DataFrame> {
    let Ok(version) = staged.column(VERSION) else { return Ok(staged.clone()) };
    let is_history = stored.rows.schema().contains(VALID_FROM);
    let sources = [
        Some((staged, VERSION, Event::Staged)),
        Some((&stored.rows, if is_history { VALID_FROM } else { VERSION }, Event::Stored)),
        is_history.then_some((&stored.rows, VALID_TO, Event::Ended)),
        Some((&stored.tombstones, VERSION, Event::Deleted)),
    ];
    let (keys, deleted) = (Rows::of(staged, [KEY])?, frames::flags(staged, DELETED)?);
    let (mut times, mut facts) = (Vec::new(), Vec::new());
    for (rows, time, event) in sources.into_iter().flatten().filter(|(rows, ..)| rows.height() > 0) {
        times.push(frames::renamed(frames::column(rows, time)?, VERSION).into_frame());
        facts.extend(find_in(&Rows::of(rows, [KEY])?, &keys).into_iter().map(|key| (key, event)));
    }
    let times = ranks(&frames::stack(&times, &[(VERSION.into(), version.dtype().clone())])?[VERSION])?;
    let event = |(row, (key, event)): (usize, (u32, Event))| {
        let event = if event == Event::Staged && deleted.get_bit(row) { Event::Deleted } else { event };
        let has_happened = event != Event::Ended || times.value(row) != i64::MIN;
        (key != NO_ROW && has_happened).then_some((key, times.value(row), event, row))
    };
    let mut events: Vec<_> = facts.into_iter().enumerate().filter_map(event).collect();
    events.sort_unstable();

    let fill = |name: &String| -> Result<Column> {
        let both = frames::stack([staged, &stored.rows], &frames::layout(&frames::select(staged, [name])?))?;
        let (values, mut picks) = (Values::new(&both[0])?, Vec::from_iter(0..staged.height() as u32));
        for of_key in events.chunk_by(|a, b| a.0 == b.0) {
            let mut last = None;
            for &(.., event, row) in of_key {
                match event {
                    Event::Ended | Event::Deleted => last = None,
                    Event::Staged if values.get(row).is_blank() => picks[row] = last.unwrap_or(row as u32),
                    Event::Staged | Event::Stored => last = Some(row as u32),
                }
            }
        }
        frames::take_column(&both[0], &picks)
    };
    frames::with(staged.clone(), frames::each(rules.content.iter().chain(&rules.ignored), staged.height(), fill)?)
}
