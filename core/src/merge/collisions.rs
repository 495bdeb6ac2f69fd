//! Rows that their source tells apart, and the pipeline's key does not. To keep one would lose the other.

use polars::prelude::DataFrame;

use super::{Rows, distinct, find_in};
use crate::names::{KEY, VERSION, is_reserved, same};
use crate::{Result, frames};

/// How the rows of a source with a primary key can collide.
#[derive(Debug, Clone)]
pub(crate) struct Collisions {
    /// Whether the pipeline's key has all of the source's. If not, `latest_by` may pick among rows on purpose.
    has_source_key: bool,
    pub reason: String,
}

impl Collisions {
    /// `headers` are those that the parts of the pipeline's key may have.
    pub(crate) fn of(source_key: &[String], headers: &[String]) -> Option<Self> {
        (!source_key.is_empty()).then(|| Self {
            has_source_key: source_key.iter().all(|part| headers.iter().any(|header| same(header, part))),
            reason: format!(
                "another row has the same key here, but the source tells them apart by {source_key:?}; mend the rows, or `key`, `key_case` or `latest_by`"
            ),
        })
    }

    /// The rows that do not collide, and those that do.
    pub(crate) fn split(&self, rows: DataFrame) -> Result<[DataFrame; 2]> {
        let names = if self.has_source_key { &[KEY][..] } else { &[KEY, VERSION] };
        let identities = frames::select_present(&rows, names)?;
        let unique = distinct(&identities)?;
        if unique.height() == rows.height() {
            let none = rows.clear();
            return Ok([rows, none]);
        }
        let names = frames::names_of(&identities);
        let groups = find_in(&Rows::of(&identities, &names)?, &Rows::of(&unique, &names)?);
        let content = Rows::of(&rows, frames::names_of(&rows).iter().filter(|name| !is_reserved(name)))?;
        let (mut firsts, mut collides) = (vec![None; unique.height()], vec![false; unique.height()]);
        for (row, group) in groups.iter().map(|group| *group as usize).enumerate() {
            let first = *firsts[group].get_or_insert(row);
            collides[group] |= first != row && (self.has_source_key || content.order(row, &content, first).is_ne());
        }
        let those = |wanted| frames::filter_by(&rows, |row| collides[groups[row] as usize] == wanted);
        Ok([those(false)?, those(true)?])
    }
}
