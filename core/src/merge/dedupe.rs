//! The rule for rows that share a key within one batch.

use polars::prelude::DataFrame;
use rayon::prelude::*;

use super::compare::ranks;
use super::group::{Keyed, winners, winning};
use super::{Rows, Rules};
use crate::names::DELETED;
use crate::{Outcomes, Result, frames};

/// The newest row for each value of `key`, in their first order. On a tie a delete wins, and then the later row.
pub(crate) fn latest(frame: &DataFrame, key: &[String], rules: &Rules) -> Result<(DataFrame, Outcomes)> {
    let ranks = rules.version.as_ref().map(|name| ranks(frames::column(frame, name)?)).transpose()?;
    let ranks = ranks.as_ref().map(|ranks| &ranks.values()[..]);
    let deleted = frames::flags(frame, DELETED)?;
    let preferred = Some(&deleted).filter(|deleted| !rules.feed && deleted.set_bits() > 0);
    let winners = winners(&Rows::of(frame, key)?, ranks, preferred);
    let kept = frames::filter(frame, winning(&winners))?;

    let mut outcomes = Outcomes { duplicates: (frame.height() - kept.height()) as u64, ..Outcomes::default() };
    if outcomes.duplicates > 0 && !rules.feed && !rules.content.is_empty() {
        let content = Rows::of(frame, &rules.content)?;
        let is_tie = |&(row, winner): &(usize, &u32)| {
            let winner = *winner as usize;
            row != winner
                && ranks.is_none_or(|ranks| ranks[row] == ranks[winner])
                && !deleted.get_bit(row)
                && (deleted.get_bit(winner) || !content.same(row, &content, winner))
        };
        outcomes.ties = winners.par_iter().enumerate().with_min_len(1 << 14).filter(is_tie).count() as u64;
    }
    Ok((kept, outcomes))
}
