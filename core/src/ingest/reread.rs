//! Files that are read again because the settings or the stored format have changed.
//!
//! They correct their own rows. Where that would leave the table with two readings, the run stops.

use std::collections::BTreeSet;

use hashbrown::HashSet;

use super::contents::Sums;
use super::identity::refresh;
use super::read::{Likeness, ReadExtract};
use super::recognise::Recogniser;
use crate::names::fold;
use crate::plan::accept_settings;
use crate::stage::digest::hex;
use crate::stage::learn;
use crate::store::records::FileRow;
use crate::value::Inferred;
use crate::{Result, Snapshot, Type};

impl ReadExtract {
    /// Whether a digest is as it was, with or without the rows that were rejected then.
    fn still_has(&self, stored: Option<&String>, digest: fn(Sums) -> String) -> bool {
        self.contents
            .iter()
            .flat_map(|contents| [contents.sums, contents.loaded])
            .any(|sums| Some(&digest(sums)) == stored)
    }

    /// Whether some row that is stored as a reject can now be read.
    fn has_mended_rejects(&self) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.sums.rows() != contents.loaded.rows())
    }
}

impl Recogniser<'_> {
    fn has_old_settings(&self, file: &FileRow) -> bool {
        file.load_id > 0 && !file.is_format_1() && !file.is_undone() && file.settings != self.recorded.ledger.settings
    }

    /// Of the files that were read, those that have rows to merge.
    pub(crate) fn reread(&mut self, reads: Vec<ReadExtract>) -> Result<Vec<ReadExtract>> {
        let obstacle = self.obstacle(&reads);
        if let Some(obstacle) = &obstacle {
            accept_settings(&self.context.config, &mut self.recorded.checkpoint, obstacle)?;
        }
        let gone: Vec<_> =
            self.recorded.ledger.files().filter(|file| file.gone && self.has_old_settings(file)).cloned().collect();
        gone.iter().for_each(|file| self.recorded.ledger.carry_over(file));

        let (mut kept, shape) = (Vec::new(), self.context.config.shape.clone());
        for mut read in reads {
            let Some((before, Likeness::Same)) = read.before.clone().filter(|_| !self.context.reads_all()) else {
                kept.push(read);
                continue;
            };
            let reads_as_before = read.still_has(before.rows_digest.as_ref(), Sums::rows);
            let stays = before.is_format_1() || obstacle.is_some();
            if before.is_format_1() && before.cells_digest != hex(read.cells_digest) {
                self.report.notes.push(format!(
                    "{} is now read differently than when it was loaded; rebuild to correct its rows",
                    before.path
                ));
            }
            if stays && !shape.layout().is_keyed {
                read.comparison = None;
            }
            let is_idle = (stays || reads_as_before) && !read.has_mended_rejects();
            let is_retried = before.retry || self.recorded.ledger.retried.contains(&before.id);
            if is_idle && !is_retried && (stays || before.rejected == 0) {
                learn(&mut self.recorded.checkpoint.conventions, read.plans.iter());
                refresh(&mut self.recorded.ledger, &read);
                read.sections.clear();
                self.reprinted.push(read);
                continue;
            }
            // Nor may a retry undo what people have since done to its other rows in a store such as Dataverse.
            let spares_others = !self.recorded.schema.abilities.defines && reads_as_before && shape.layout().is_keyed;
            if (stays || spares_others) && shape.snapshot.is_none() {
                read.only_rejects = Some(self.rejected.get(&read.source).cloned().unwrap_or_default());
            }
            kept.push(read);
        }
        Ok(kept)
    }

    /// Why reading the files again would not give the table that the new settings would have made, if it would not.
    fn obstacle(&self, reads: &[ReadExtract]) -> Option<String> {
        let outdated: Vec<_> = self.recorded.ledger.files().filter(|file| self.has_old_settings(file)).collect();
        if outdated.is_empty() {
            return None;
        }
        let shape = &self.context.config.shape;
        let is_replaced = shape.layout().keeps_latest() && shape.snapshot == Some(Snapshot::Folder);
        let mut confirmed: BTreeSet<_> = self
            .recorded
            .ledger
            .files()
            .filter(|file| file.settings == self.recorded.ledger.settings)
            .flat_map(FileRow::header_set)
            .collect();
        for read in reads {
            if let Some(obstacle) = self.narrowed_type(read) {
                return Some(obstacle);
            }
            let Some((before, likeness)) = read.before.as_ref().filter(|(file, _)| self.has_old_settings(file)) else {
                continue;
            };
            let (path, had, has) = (&before.path, before.header_set(), &read.contents.as_ref()?.headers);
            if let Some((old, new)) =
                had.difference(has).next().zip(has.difference(&had).next()).filter(|_| *likeness == Likeness::Same)
            {
                return Some(format!("{path} was loaded with column {old:?}, and now has {new:?}"));
            }
            if *likeness == Likeness::Same
                && !is_replaced
                && let Some(obstacle) = self.uncorrectable(read, before)
            {
                return Some(obstacle);
            }
            // An edited file cannot show whether its old rows would be read as they were.
            if *likeness != Likeness::Edited
                || read.comparison.as_ref().is_some_and(|old| old.gone == 0 && !shape.layout().is_keyed)
            {
                confirmed.extend(had);
            }
        }
        let was_read: HashSet<_> = reads.iter().map(|read| &read.source).collect();
        let mut unseen = outdated.into_iter().filter(|file| !is_replaced && !file.header_set().is_subset(&confirmed));
        let file = unseen.find(|file| file.gone || was_read.contains(&file.id))?;
        Some(format!("{} is gone or edited, and no other file shows that it would be read as before", file.path))
    }

    /// A declared type that the table's column cannot become.
    fn narrowed_type(&self, read: &ReadExtract) -> Option<String> {
        let plans = read.plans.iter().filter(|plan| !plan.transformed);
        let mut declared =
            plans.flat_map(|plan| plan.columns.iter().filter(|column| plan.declared.contains(&column.name)));
        declared.find_map(|column| {
            let known = self.recorded.schema.known(&fold(&column.name)).filter(|known| !known.binding)?.inferred;
            let (name, ty, stored) = (&column.name, column.ty, known.ty);
            let becomes_text = ty != Type::Text && !column.is_key && known.join(Inferred::of_type(ty)).ty == Type::Text;
            (becomes_text && !(ty.is_number() && stored.is_number()))
                .then(|| format!("column {name:?} is {stored} in the table, and cannot become {ty}"))
        })
    }

    fn uncorrectable(&self, read: &ReadExtract, before: &FileRow) -> Option<String> {
        let (path, shape) = (&before.path, &self.context.config.shape);
        // A file that format 1 loaded, and that could not be read since, has no digests to compare.
        before.keys_digest.as_ref()?;
        if !read.still_has(before.keys_digest.as_ref(), Sums::keys) {
            return Some(format!(
                "the rows of {path} would have other keys or versions, or go through another transform"
            ));
        }
        if read.origin.as_of != before.as_of && shape.is_timed() && shape.layout().is_keyed {
            return Some(format!("{path} would have another as-of time"));
        }
        if read.still_has(before.rows_digest.as_ref(), Sums::rows) {
            return None;
        }
        if !shape.layout().is_keyed {
            let only_adds = read.comparison.as_ref().is_some_and(|old| old.gone == 0 && old.gained.is_empty());
            return (!only_adds).then(|| format!("{path} is now read differently, and `append` never changes a row"));
        }
        let fate = |file: &FileRow| match () {
            _ if file.gone => Some("is gone"),
            _ if file.overwritten => Some("was overwritten"),
            _ => (file.header_set() != before.header_set()).then_some("has other columns"),
        };
        let (other, fate) = self.recorded.ledger.files().find_map(|file| Some((&file.path, fate(file)?)))?;
        Some(format!("{path} is now read differently, and {other} {fate}"))
    }
}
