//! Takes one load back, so that the table and its bookkeeping are what the other loads would have given.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashSet;
use polars::prelude::{Column, DataFrame};

use super::OpenTable;
use crate::config::Losses;
use crate::journal::{Entry, Excerpt, Kind, Range, Replay, Undone, Wanted, reconcile, rewind_point};
use crate::merge::{distinct, with_keys};
use crate::names::{KEY, VALID_TO, quoted};
use crate::store::records::{FileRow, LoadRow, PrintRow, Record, RejectRow, SnapshotRow};
use crate::store::schema::Schema;
use crate::value::constant;
use crate::{Access, Change, Code, Error, ErrorKind, Merged, Part, Report, Result, Snapshot, Type, frames};

/// How many keys a message names.
const NAMED_KEYS: usize = 10;

/// The keys that an undo writes, and whose rows something else has changed.
#[derive(Default)]
struct Edited {
    count: usize,
    named: Vec<String>,
    /// The columns that the journal lacks of rows that come back.
    unread: Vec<String>,
}

impl OpenTable {
    pub(crate) async fn undo(&mut self, target: i64, choice: Losses) -> Result<Report> {
        let mut entries = self.entries_to_undo(target).await?;
        let (before, undone) = (Undone::of(&entries, None), Undone::of(&entries, Some(target)));
        if before.has(target) {
            return Err(Error::config(format!("load {target} has been undone already")));
        }
        let (point, changed) = (rewind_point(&entries, target), before.differences(&undone));
        entries.retain(|entry| entry.load_id >= point);
        let files = self.files_of(&changed, &undone).await?;
        let mut losses = self.inexact(&entries, &changed, &files).await?;
        let created_in =
            self.recorded.state.journal.and_then(|journal| journal.created_in).filter(|load| *load >= point);
        let excerpt = self.excerpt_to_undo(entries, target, created_in).await?;
        let changed = Vec::from_iter(changed);
        let replay = Arc::new(Replay {
            timetable: self.timetable_after(&changed, &undone).await?.into(),
            schema: self.recorded.schema.clone(),
            merger: self.context.config.merger.clone(),
            entries: excerpt.entries.clone(),
            undone_first: created_in.filter(|load| undone.has(*load)),
            undone,
            snapshots: self.store.all().await?,
            load_id: self.recorded.load_id(),
            now: self.context.started,
        });

        // A sink without transactions cannot take back what was written before a loss showed.
        let asks_first = choice == Losses::Refuse && self.context.access == Access::Write && !self.protocol.is_atomic();
        let mut report = Report { undoes: Some(target), ..Report::default() };
        if asks_first {
            let edited = self.replay(&excerpt, &replay, None).await?;
            confirm(&[losses.clone(), edited.loss()].concat(), choice)?;
        }
        losses.extend(self.replay(&excerpt, &replay, Some(&mut report)).await?.loss());
        confirm(&losses, choice)?;
        report.notes.extend(losses.iter().map(|loss| format!("the undo loses {loss}")));
        if self.context.config.shape.snapshot == Some(Snapshot::Folder) {
            report
                .notes
                .push("the table follows its folder again when that next changes, so mend the folder too".into());
        }
        report.rows_read = report.total();

        let removed = self.keep_snapshots(&replay).await?;
        self.store.put(&files.into_iter().map(|(file, _)| file).collect::<Vec<_>>()).await?;
        self.undo_scopes(changed, replay.undone.clone()).await?;
        self.undo_rejects(target, &replay.undone).await?;
        self.journal(Kind::Undo { target, removed }, None).await?;
        Ok(report)
    }

    /// The journal's entries, if the load can be undone.
    async fn entries_to_undo(&mut self, target: i64) -> Result<Vec<Entry>> {
        let (name, schema) = (&self.context.config.name, &self.recorded.schema);
        let load = constant("load_id", Type::Integer, target.into(), 1).into_frame();
        let load = LoadRow::from_frame(&self.store.fetch(&LoadRow::table(), &load).await?)?.pop();
        if let Some(other) = load.filter(|load| load.pipeline != *name) {
            return Err(Error::config(format!("load {target} is one of pipeline {:?}", other.pipeline)));
        }
        let from = self.recorded.state.journal_from(target)?;
        if schema.exists && schema.table().key.is_empty() {
            return Err(Error::config("rows appended to a table that Landfall did not create cannot be found again"));
        }
        self.store.entries(from, self.recorded.state.last_load + 1).await
    }

    async fn excerpt_to_undo(&mut self, entries: Vec<Entry>, target: i64, created_in: Option<i64>) -> Result<Excerpt> {
        // An earlier undo may have brought out rows that had lost, so its keys are looked at again.
        let mut loads = BTreeSet::from([target]);
        for entry in &entries {
            if let Kind::Undo { target, .. } = entry.header.kind {
                loads.extend([entry.load_id, target]);
            }
        }
        // A snapshot also speaks of the keys that it has no entry for.
        let has_snapshots = self.recorded.schema.shape.snapshot.is_some();
        let of_entries = |entry: &Entry| {
            let is_change = !matches!(entry.header.kind, Kind::Given { .. });
            has_snapshots || (is_change && loads.contains(&entry.header.given_in))
        };
        let of_table = created_in.is_some_and(|load| loads.contains(&load));
        let wanted = Wanted { of_entries: &of_entries, of_table, limit: None };
        Excerpt::read(&mut self.store, &self.context.config, &self.recorded.schema, entries, wanted, |_| true).await
    }

    /// Works out each range's changes. With a report to count them in, it also writes them.
    async fn replay(
        &mut self,
        excerpt: &Excerpt,
        replay: &Arc<Replay>,
        mut report: Option<&mut Report>,
    ) -> Result<Edited> {
        let (schema, mut edited) = (self.recorded.schema.clone(), Edited::default());
        for index in 0.. {
            let Some(range) = excerpt.range(&mut self.store, index).await? else { break };
            let (now, replay) = (range.now.clone(), replay.clone());
            let (changes, keys) = self.context.workers().run(move || decide(&replay, &range)).await?;
            edited.count += keys.height();
            edited.named.extend(keys[KEY].str()?.iter().flatten().take(NAMED_KEYS - edited.named.len()).map(quoted));
            if changes.iter().any(|(part, change)| *part == Part::Rows && matches!(change, Change::Insert(_))) {
                edited.unread = schema.unread().map(|def| def.name.clone()).collect();
            }
            let Some(report) = &mut report else { continue };
            for (_, change) in changes.iter().filter(|(part, _)| *part == Part::Rows) {
                let outcomes = &mut report.outcomes;
                *match change {
                    Change::Insert(_) => &mut outcomes.inserted,
                    Change::Update(rows) if frames::names_of(rows).iter().all(|name| is_lineage(&schema, name)) => {
                        &mut outcomes.unchanged
                    }
                    Change::Update(_) => &mut outcomes.updated,
                    Change::Delete(_) => &mut outcomes.deleted,
                } += change.rows().height() as u64;
            }
            self.list(&schema, &changes, &now.rows).await?;
            let (recorder, workers) = (self.recorder(&schema, self.recorded.load_id()), self.context.workers().clone());
            let merged = Merged { changes: changes.clone(), ..Merged::default() };
            let entries =
                workers.run(move || recorder.map_or(Ok(Vec::new()), |it| it.pieces(it.inverses(&changes, &now)?)));
            if let Some(refused) = self.write_merged(&schema, &merged, entries).await?.first() {
                return Err(Error::storage(format!("the sink refused a row of the undo: {}", refused.reason)));
            }
        }
        Ok(edited)
    }

    /// The ledger's entries that change with some loads, each with whether a later load has read the file too.
    async fn files_of(&mut self, loads: &BTreeSet<i64>, undone: &Undone) -> Result<Vec<(FileRow, bool)>> {
        let shape = &self.context.config.shape;
        // A mirror has no load of one file, and follows its folder again when that next changes.
        if shape.snapshot == Some(Snapshot::Folder) {
            return Ok(Vec::new());
        }
        let mut printed = HashSet::new();
        if !shape.layout().is_keyed {
            let prints = self.store.scan(&PrintRow::table(), &["source".into(), "load_id".into()]).await?;
            let pieces = prints["source"].str()?.iter().flatten().zip(prints["load_id"].i64()?.iter().flatten());
            printed.extend(pieces.map(|(source, load)| (source.to_string(), load)));
        }
        let mut files = Vec::new();
        for file in self.store.all::<FileRow>().await? {
            let is_own = |load: &&i64| file.first_load_id == **load || printed.contains(&(file.id.clone(), **load));
            let own: BTreeSet<_> = loads.iter().filter(is_own).copied().collect();
            if !own.is_empty() {
                let all = file
                    .undone_loads()
                    .filter(|load| !own.contains(load))
                    .chain(own.iter().copied().filter(|load| undone.has(*load)));
                let undone = Some(all.map(|load| load.to_string()).collect::<Vec<_>>().join(" "));
                let is_reread = !own.contains(&file.first_load_id) && !file.is_undone();
                files.push((FileRow { undone, retry: file.retry || is_reread, ..file }, is_reread));
            }
        }
        self.recorded.checkpoint.revision.take_if(|_| files.iter().any(|(file, _)| file.retry));
        Ok(files)
    }

    /// What the journal lacks to take some loads back exactly.
    async fn inexact(
        &mut self,
        entries: &[Entry],
        loads: &BTreeSet<i64>,
        files: &[(FileRow, bool)],
    ) -> Result<Vec<String>> {
        let mut losses = Vec::new();
        let snapshots: Vec<SnapshotRow> = self.store.all().await?;
        for entry in entries {
            if let Kind::Outranked { time, name } = &entry.header.kind
                && snapshots.iter().any(|winner| winner.as_of == *time && loads.contains(&winner.load_id))
            {
                losses.push(format!("the rows of {name}, which lost to a snapshot of its own time and was not kept"));
            }
        }
        let reread = files.iter().filter(|(_, is_reread)| *is_reread).map(|(file, _)| &file.path);
        losses.extend(reread.map(|path| format!("any rows that {path} gave again later, until it is next read")));
        if !self.context.config.shape.layout().is_keyed && self.recorded.checkpoint.has_queried() {
            let is_later = |load: &LoadRow| loads.first().is_some_and(|first| load.load_id > *first);
            if self.store.all::<LoadRow>().await?.iter().any(|load| is_later(load) && load.unchanged > 0) {
                losses.push("any of its appended rows that a later query gave again".into());
            }
        }
        Ok(losses)
    }

    /// Stores the snapshots that are left, and returns those that are not.
    async fn keep_snapshots(&mut self, replay: &Replay) -> Result<Vec<SnapshotRow>> {
        let mut kept = replay.last_snapshots();
        let removed: Vec<_> = replay.snapshots.iter().filter(|row| !kept.contains(row)).cloned().collect();
        self.recorded.state.last_snapshot = kept.last().map(|row| row.as_of);
        self.store.write(&SnapshotRow::table(), &[Change::Delete(SnapshotRow::to_frame(&removed)?)]).await?;
        kept.retain(|row| !replay.snapshots.contains(row));
        self.store.put(&kept).await.map(|()| removed)
    }

    /// Resolves the rejects that only this load made, and opens those again that it resolved.
    async fn undo_rejects(&mut self, target: i64, undone: &Undone) -> Result<()> {
        let (table, load_id, undone) = (RejectRow::table(), self.recorded.load_id(), undone.clone());
        let columns = ["source", "place", "load_id", "seen_in", "code", "resolved_by"].map(String::from);
        let layout: Vec<_> = table.layout().into_iter().filter(|(name, _)| columns.contains(name)).collect();
        let changed = move |piece: DataFrame| {
            let rows = frames::stack([&piece], &layout)?;
            let (made, seen, resolved) = (rows["load_id"].i64()?, rows["seen_in"].i64()?, rows["resolved_by"].i64()?);
            let (codes, refused) = (rows["code"].str()?, Code::SinkRefused.name());
            let fate = |row| match resolved.get(row) {
                Some(by) if by == target && made.get(row).is_none_or(|load| !undone.has(load)) => None,
                None if made.get(row) == Some(target)
                    && (seen.get(row) == Some(target) || codes.get(row) == Some(&refused)) =>
                {
                    Some(load_id)
                }
                by => by,
            };
            let fates = Column::new("resolved_by".into(), (0..rows.height()).map(fate).collect::<Vec<_>>());
            frames::filter_by(&frames::with(rows.clone(), [fates])?, |row| fate(row) != resolved.get(row))
        };
        let changed = self.store.scan_where(&table, &columns, changed).await?;
        self.rejects.has_changed |= changed.height() > 0;
        self.store.write(&table, &[Change::Update(frames::select(&changed, ["source", "place", "resolved_by"])?)]).await
    }
}

impl Edited {
    fn loss(self) -> Vec<String> {
        let (count, named) = (self.count, self.named.join(", "));
        let more = if count > self.named.len() { " and others" } else { "" };
        let edits = (count > 0).then(|| format!("what something else has changed in {count} rows: {named}{more}"));
        let unread =
            |name| format!("what the rows that it brings back had in column {name:?}, which Landfall cannot read");
        edits.into_iter().chain(self.unread.iter().map(unread)).collect()
    }
}

fn confirm(losses: &[String], choice: Losses) -> Result<()> {
    if choice == Losses::Refuse && !losses.is_empty() {
        return Err(Error::new(ErrorKind::Unconfirmed, format!("the undo would lose:\n  {}", losses.join("\n  "))));
    }
    Ok(())
}

/// Whether a column only says which row it is, or where that came from.
fn is_lineage(schema: &Schema, name: &String) -> bool {
    schema.table().key.contains(name) || (!schema.is_loaded(name) && name != VALID_TO)
}

/// A range's changes, and those of their keys whose rows something else has changed.
fn decide(replay: &Replay, range: &Range) -> Result<(Vec<(Part, Change)>, DataFrame)> {
    let (wanted, edited) = replay.run(range)?;
    let changes = reconcile(&replay.schema, &range.now, &wanted, replay.load_id)?;
    let written = changes.iter().filter(|(part, _)| *part == Part::Rows).map(|(_, change)| change.rows());
    let written = frames::stack(written, &[(KEY.into(), Type::Text.dtype())])?;
    Ok((changes, distinct(&with_keys(&edited, &written)?)?))
}
