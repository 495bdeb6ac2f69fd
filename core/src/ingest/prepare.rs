//! Makes one staged batch fit the table and the merge: binding types, keys, versions and delete markers.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use polars::prelude::{Column, DataFrame};

use super::BATCH;
use super::read::{ReadExtract, cursors};
use super::rejects::{self, Cause};
use crate::config::Config;
use crate::names::{self, CURSOR, DELETED, KEY, LINE, ROW, SEEN, VERSION, fold, quoted};
use crate::plan::Coverage;
use crate::spill::{PooledFrame, SpillPool};
use crate::stage::digest;
use crate::store::key;
use crate::store::schema::{Schema, StagedColumn};
use crate::value::Inferred;
use crate::{Batch, Code, ColumnBuilder, Cursor, DAY, Error, Fault, Plan, Result, Type, Value, Values, frames};

pub(crate) struct Preparer {
    pub config: Arc<Config>,
    pub schema: Arc<Schema>,
    pub pool: Arc<SpillPool>,
    pub cursor: Option<String>,
    pub mark: Option<Cursor>,
    /// See [`Checkpoint::identifying`](crate::store::format::Checkpoint::identifying).
    pub identifying: Vec<String>,
    pub load_id: i64,
    /// The latest time, in microseconds, that is taken for a version and not for a typing error.
    pub last_version: i64,
    pub lookups: Arc<super::Lookups>,
}

pub(crate) struct Prepared {
    pub columns: Vec<StagedColumn>,
    /// The data columns under their folded names, and Landfall's own.
    pub rows: PooledFrame,
    /// The names of Landfall's own: [`KEY`], [`LINE`], [`BATCH`] and whichever others apply.
    pub reserved: Vec<String>,
    pub rejects: Vec<PooledFrame>,
    /// The keys of the rejects, where the extract is the whole table.
    pub rejected_keys: Option<PooledFrame>,
    pub has_keyless_reject: bool,
    pub filtered: u64,
    pub already_loaded: u64,
    pub note: Option<String>,
}

/// A batch's rows on their way, and the faults found so far.
struct Checked {
    /// Each row's index in the batch.
    rows: Vec<u32>,
    columns: Vec<(StagedColumn, Column)>,
    faults: Vec<Fault>,
}

impl Checked {
    fn fault(&mut self, row: usize, column: &str, code: Code, reason: String) {
        self.faults.push(Fault::new(self.rows[row], column, code, reason));
    }

    fn position(&self, folded: &str) -> Option<usize> {
        self.columns.iter().position(|(_, column)| column.name() == folded)
    }

    fn lacks(&self, name: &str) -> String {
        format!("{name:?}{}", names::suggestion(name, self.columns.iter().map(|(staged, _)| staged.name.as_str())))
    }

    fn missing(&self, role: &str, name: &str) -> Error {
        Error::config(format!("there is no {role} column {}", self.lacks(name)))
            .coded(Code::MissingColumn)
            .with_column(name)
    }

    fn reject_infinities(&mut self) -> Result<()> {
        let dated: Vec<_> = self.columns.iter().filter(|(staged, _)| staged.inferred.ty.has_date()).cloned().collect();
        for (staged, column) in &dated {
            for (row, value) in Values::new(column)?.iter().enumerate().filter(|(_, value)| value.is_infinite()) {
                let name = &staged.name;
                self.fault(
                    row,
                    name,
                    Code::InvalidValue,
                    format!(r#"the sink cannot hold {value} in column {name:?}; set `type = "text"`"#),
                );
            }
        }
        Ok(())
    }

    /// A column as another type, with a fault for each value that does not fit in a row that `matters`.
    fn convert(&mut self, index: usize, ty: Type, matters: impl Fn(usize) -> bool) -> Result<Column> {
        let (staged, column) = self.columns[index].clone();
        if staged.inferred.ty == ty {
            return Ok(column);
        }
        let mut builder = ColumnBuilder::new(ty, column.len());
        for (row, value) in Values::new(&column)?.iter().enumerate() {
            if !builder.push(value) && matters(row) {
                let found = quoted(&value.to_string());
                self.fault(
                    row,
                    &staged.name,
                    Code::InvalidValue,
                    format!("column {:?} needs {}, found {found}", staged.name, ty.in_words()),
                );
            }
        }
        Ok(builder.finish(column.name()))
    }
}

impl Preparer {
    pub(crate) fn prepare(
        &self,
        batch: &Batch,
        plan: &Plan,
        read: &ReadExtract,
        number: u32,
        unedited: Option<&HashMap<u64, i64>>,
    ) -> Result<Prepared> {
        let (staged, shape) = (self.config.stager.stage(batch, plan)?, &self.config.shape);
        let mut checked = self.name_columns(staged.rows, plan, batch)?;
        let not_found = std::mem::replace(&mut checked.faults, staged.faults);
        let (deleted, mut note) = self.take_markers(&mut checked, batch, &staged.deletes)?;
        let is_marker = |row: u32| checked.rows.binary_search(&row).is_ok_and(|at| deleted[at]);
        let matters =
            |fault: &Fault| !is_marker(fault.row) || shape.key.iter().any(|part| names::same(part, &fault.column));
        checked.faults.extend(not_found.into_iter().filter(matters).collect::<Vec<_>>());
        self.bind_types(&mut checked, &deleted)?;
        if read.coverage.has_rows() {
            self.check_scope(&mut checked, &deleted)?;
        }
        if !self.schema.abilities.holds_infinity {
            checked.reject_infinities()?;
        }
        let keys = self.keys(&mut checked)?;
        let version = if read.coverage == Coverage::DeletedKeys { None } else { self.version(&mut checked)? };

        let counts = |header: &str| self.identifying.is_empty() || self.identifying.iter().any(|known| known == header);
        let appends = !shape.layout().is_keyed;
        let needs_digests =
            (appends && self.counts_rows(read)) || (read.origin.etag().is_none() && !checked.faults.is_empty());
        let digests = if needs_digests { digest::of_rows(batch, plan, counts) } else { Vec::new() };
        let causes = self.causes(&mut checked, keys.as_ref(), staged.rejected, plan, batch)?;
        let rejects = rejects::of_batch(self, batch, plan, read, &causes, &digests)?;

        let is_retried = |row: u32| {
            let line = batch.lines[row as usize];
            read.only_rejects.as_ref().is_none_or(|only| only.has_line(batch.sheet.as_deref(), line))
                && !(appends && unedited.is_some_and(|lines| lines.contains_key(&line)))
        };
        let is_sound = |row: &u32| !causes.contains_key(row);
        let unwanted = |at: usize| deleted[at] && appends;
        let keep: Vec<_> = checked
            .rows
            .iter()
            .enumerate()
            .map(|(at, row)| is_sound(row) && is_retried(*row) && !unwanted(at))
            .collect();
        let already_loaded = checked.rows.iter().filter(|row| is_sound(row) && !is_retried(**row)).count();
        if (0..deleted.len()).any(unwanted) {
            note = Some("`append` keeps no deletes, so the source's are counted as filtered".into());
        }

        let lines: Vec<_> = checked.rows.iter().map(|row| batch.lines[*row as usize] as i64).collect();
        let mut added = vec![Column::new(LINE.into(), lines)];
        added.extend(version);
        added.extend(unedited.filter(|_| !appends).map(|seen| {
            let seen = |row: &u32| {
                seen.get(&batch.lines[*row as usize]).map_or(Value::Null, |time| Value::TimestampUtc(*time))
            };
            ColumnBuilder::collect(SEEN, Type::TimestampUtc, checked.rows.iter().map(seen))
        }));
        added.extend(deleted.contains(&true).then(|| Column::new(DELETED.into(), &deleted)));
        match keys.filter(|_| !appends) {
            Some(keys) => added.push(keys),
            None => added.extend(self.identities(&checked.rows, batch, read, &digests)?),
        }
        added.push(frames::numbered(BATCH, std::iter::repeat_n(number, keep.len())));
        let reserved = added.iter().map(|column| column.name().to_string()).collect();
        let (columns, data): (Vec<_>, Vec<_>) = checked.columns.into_iter().unzip();
        let rows = frames::filter(&DataFrame::new(keep.len(), [data, added].concat())?, keep.into_iter().collect())?;
        let pooled = |frame: DataFrame| (frame.height() > 0).then(|| PooledFrame::new(frame, &self.pool)).transpose();
        let rejected_keys = ColumnBuilder::collect(KEY, Type::Text, causes.values().map(|it| it.key.as_deref().into()));
        Ok(Prepared {
            columns,
            filtered: (batch.lines.len() - causes.len() - rows.height() - already_loaded) as u64,
            already_loaded: already_loaded as u64,
            rows: PooledFrame::new(rows, &self.pool)?,
            reserved,
            has_keyless_reject: !batch.malformed.is_empty() || causes.values().any(|cause| cause.key.is_none()),
            rejected_keys: if read.coverage.is_whole() { pooled(rejected_keys.into_frame())? } else { None },
            rejects,
            note,
        })
    }

    /// Gives each staged column its stored name, and says what is known of its type.
    fn name_columns(&self, mut frame: DataFrame, plan: &Plan, batch: &Batch) -> Result<Checked> {
        let mut rows = frames::row_numbers(&frame, ROW)?;
        if !rows.is_sorted() {
            let mut order: Vec<_> = (0..rows.len() as u32).collect();
            order.sort_by_key(|at| rows[*at as usize]);
            frame = frames::take(&frame, &order)?;
            rows.sort_unstable();
        }
        if !rows.is_sorted_by(|a, b| a < b) || rows.last().is_some_and(|last| *last as usize >= batch.lines.len()) {
            return Err(Error::input("staging may drop rows, but cannot add or repeat them"));
        }
        let planned: HashMap<_, _> = plan.columns.iter().map(|column| (column.name.as_str(), column)).collect();
        let (mut columns, mut taken, mut faults) = (Vec::new(), HashSet::new(), Vec::new());
        for column in frame.columns().iter().filter(|column| column.name() != ROW) {
            let (found, missing) = self.lookups.of(column.name()).map(|index| index.taken(column)).transpose()?.unzip();
            let not_found =
                |(at, reason): (usize, String)| Fault::new(rows[at], column.name().as_str(), Code::NotFound, reason);
            faults.extend(missing.into_iter().flatten().map(not_found));
            let column = found.as_ref().unwrap_or(column);
            let (name, values) = (self.config.sink.column_name(names::trim(column.name())), Values::new(column)?);
            let folded = fold(&name);
            if names::is_reserved(&folded) || !taken.insert(folded.clone()) {
                return Err(Error::input(format!("the column name {name:?} is taken")));
            }
            let position = planned.get(column.name().as_str()).map(|planned| batch.fields[planned.field].position);
            let planned = planned.get(column.name().as_str()).filter(|planned| planned.ty.dtype() == *column.dtype());
            let ty = planned.map_or(values.ty(), |planned| planned.ty);
            let inferred = match planned {
                Some(planned) if !plan.transformed && planned.found.ty.is_number() && ty.is_number() => {
                    Inferred { ty, ..planned.found }
                }
                _ if ty.is_number() && ty != Type::Float => {
                    Inferred { ty, ..values.iter().map(Inferred::of_cell).fold(Inferred::default(), Inferred::join) }
                }
                _ => Inferred::of_type(ty),
            };
            let declared = planned.is_some_and(|planned| plan.declared.contains(&planned.name));
            let column = match column.dtype() == &ty.dtype() {
                true => frames::renamed(column, &folded),
                false => crate::convert_column(column, ty)?.with_name(folded.into()),
            };
            columns.push((StagedColumn { name, inferred, declared, position }, column));
        }
        Ok(Checked { rows, columns, faults })
    }

    /// Which rows are delete markers. The marker column itself is not stored.
    fn take_markers(&self, checked: &mut Checked, batch: &Batch, more: &[u32]) -> Result<(Vec<bool>, Option<String>)> {
        let mut flags = batch.delete_flags();
        for row in more {
            flags.get_mut(*row as usize).into_iter().for_each(|flag| *flag = true);
        }
        let mut deleted: Vec<_> = checked.rows.iter().map(|row| flags[*row as usize]).collect();
        let Some(name) = &self.config.tuning.deleted_when else { return Ok((deleted, None)) };
        let Some(index) = checked.position(&fold(&self.config.sink.column_name(name))) else {
            let note = format!("nothing is deleted, as there is no column {}", checked.lacks(name));
            return Ok((deleted, more.is_empty().then_some(note)));
        };
        let markers = checked.convert(index, Type::Boolean, |_| true)?;
        deleted.iter_mut().zip(markers.bool()?.iter()).for_each(|(deleted, marker)| *deleted |= marker == Some(true));
        checked.columns.remove(index);
        Ok((deleted, None))
    }

    fn bind_types(&self, checked: &mut Checked, deleted: &[bool]) -> Result<()> {
        for index in 0..checked.columns.len() {
            let (staged, column) = &checked.columns[index];
            let (name, folded) = (&staged.name, column.name().to_string());
            let is_key = self.schema.folded_key().contains(&folded);
            if let Some(def) = self.schema.find(&folded).map(|column| &column.def) {
                let generated = (def.generated && !is_key).then(|| "is filled by the database".to_string());
                if let Some(why) = def.unsupported.as_ref().map(|ty| format!("has the type {ty}")).or(generated) {
                    return Err(Error::input(format!(
                        "the table's column {name:?} {why}, and cannot be loaded; leave it out with `select`"
                    ))
                    .coded(Code::UnfitColumn)
                    .with_column(name));
                }
            } else if !self.schema.abilities.defines && !self.schema.is_only_compared(&folded) {
                let nearest = names::suggestion(name, self.schema.columns.iter().map(|column| &*column.def.name));
                return Err(Error::config(format!(
                    "the table has no column {name:?}{nearest}; map it with `rename`, or leave it out with `select`"
                ))
                .coded(Code::UnfitColumn)
                .with_column(name));
            }
            if let Some(ty) = self.schema.binding_type(&folded, staged).filter(|ty| *ty != staged.inferred.ty) {
                let identifies = is_key || self.schema.folded_latest_by() == Some(&folded);
                checked.columns[index].1 = checked.convert(index, ty, |row| identifies || !deleted[row])?;
                checked.columns[index].0.inferred = self.schema.known(&folded).unwrap_or_default().inferred;
            }
        }
        Ok(())
    }

    /// Tidies the key's columns, and gives each row's whole key. A missing column is a [`Error::config`].
    fn keys(&self, checked: &mut Checked) -> Result<Option<Column>> {
        let (shape, mut parts) = (&self.config.shape, Vec::new());
        for (name, folded) in shape.key.iter().zip(self.schema.folded_key()) {
            if checked.position(folded).is_none() && shape.is_optional(name) {
                let inferred = self.schema.known(folded).map_or(Inferred::of_type(Type::Text), |known| known.inferred);
                let name = self.config.sink.column_name(name);
                let part = crate::convert_column(&key::empty_part(folded, checked.rows.len()), inferred.ty)?;
                checked.columns.push((StagedColumn { name, inferred, declared: false, position: None }, part));
            }
            let index = checked.position(folded).ok_or_else(|| checked.missing("key", name))?;
            let part = key::tidied(&checked.columns[index].1)?;
            let name = checked.columns[index].0.name.clone();
            if part.has_nulls() && !shape.is_optional(&shape.key[parts.len()]) {
                for (row, _) in part.is_null().iter().enumerate().filter(|(_, empty)| *empty == Some(true)) {
                    checked.fault(row, &name, Code::InvalidKey, format!("key column {name:?} is empty"));
                }
            }
            checked.columns[index].1 = part.clone();
            parts.push(part);
        }
        let Some(first) = shape.key.first() else { return Ok(None) };
        let (keys, longest) = (key::encode(&parts, shape)?, self.schema.abilities.longest_key);
        for (row, key) in keys.str()?.iter().enumerate() {
            match key.unwrap_or_default() {
                key if key.len() > longest => checked.fault(
                    row,
                    first,
                    Code::InvalidKey,
                    format!("the key is longer than the sink's {longest} bytes"),
                ),
                key if key.as_bytes().contains(&0) => {
                    checked.fault(row, first, Code::InvalidKey, "the key has a NUL character".into())
                }
                _ => {}
            }
        }
        Ok(Some(keys))
    }

    /// Tidies the scope's columns as those of a key. A row with no scope would be deleted by any other's extract.
    fn check_scope(&self, checked: &mut Checked, deleted: &[bool]) -> Result<()> {
        let longest = self.schema.abilities.longest_key / 2 / self.schema.folded_scope().len().max(1);
        for (name, folded) in self.config.shape.scope.iter().zip(self.schema.folded_scope()) {
            let index = checked.position(folded).ok_or_else(|| checked.missing("`scope`", name))?;
            checked.columns[index].1 = key::tidied(&checked.columns[index].1)?;
            for (row, value) in Values::new(&checked.columns[index].1)?.iter().enumerate() {
                let (code, fault) = match value {
                    Value::Null if !deleted[row] => (Code::MissingValue, "is empty".into()),
                    Value::Text(text) if text.len() > longest => {
                        (Code::InvalidValue, format!("is longer than {longest} bytes"))
                    }
                    Value::Text(text) if text.contains('\0') => (Code::InvalidValue, "has a NUL character".into()),
                    _ => continue,
                };
                checked.fault(row, name, code, format!("scope column {name:?} {fault}"));
            }
        }
        Ok(())
    }

    /// The scope that a section has from outside its rows, if it is wholly that, under folded names.
    pub(crate) fn outside_scope(&self, outside: &Batch, plan: &Plan) -> Option<DataFrame> {
        let rows = crate::Staged::new(plan.typed(outside).ok()?.0, Vec::new()).ok()?.rows;
        let mut checked = self.name_columns(rows, plan, outside).ok().filter(|_| !plan.transformed)?;
        self.bind_types(&mut checked, &[true]).and_then(|()| self.check_scope(&mut checked, &[true])).ok()?;
        let part = |folded: &String| {
            Some(checked.columns[checked.position(folded)?].1.clone()).filter(|part| !part.has_nulls())
        };
        frames::of_columns(self.schema.folded_scope().iter().map(part).collect::<Option<_>>()?).ok()
    }

    fn version(&self, checked: &mut Checked) -> Result<Option<Column>> {
        let Some((name, folded)) = self.config.shape.latest_by.as_ref().zip(self.schema.folded_latest_by()) else {
            return Ok(None);
        };
        let lacks = || checked.missing("`latest_by`", name);
        let (staged, column) = checked.columns[checked.position(folded).ok_or_else(lacks)?].clone();
        if staged.inferred.ty == Type::Text && !staged.declared {
            return Err(Error::input(format!(
                "`latest_by` column {name:?} is text, which has no order of time; declare its type"
            )));
        }
        for (row, value) in Values::new(&column)?.iter().enumerate() {
            let is_far_ahead = match value {
                Value::Date(days) => i64::from(days) > self.last_version / DAY,
                Value::Timestamp(micros) | Value::TimestampUtc(micros) => micros > self.last_version,
                _ => false,
            };
            let name = &staged.name;
            if value.is_blank() {
                checked.fault(
                    row,
                    name,
                    Code::MissingValue,
                    format!("column {name:?} is empty, so the row has no version"),
                );
            } else if is_far_ahead {
                let reason = format!(
                    "column {name:?} has {value}, which is over ten years ahead, so no later row could replace this one"
                );
                checked.fault(row, name, Code::InvalidValue, reason);
            }
        }
        Ok(Some(frames::renamed(&column, VERSION)))
    }

    /// The first fault of each rejected row, with its key if that could be read.
    fn causes(
        &self,
        checked: &mut Checked,
        keys: Option<&Column>,
        rejected: DataFrame,
        plan: &Plan,
        batch: &Batch,
    ) -> Result<BTreeMap<u32, Cause>> {
        let mut causes = BTreeMap::new();
        if checked.faults.is_empty() {
            return Ok(causes);
        }
        let mut keyless = HashSet::new();
        let mut note_keyless = |faults: &[Fault]| {
            let in_key =
                faults.iter().filter(|fault| self.config.shape.key.iter().any(|part| names::same(part, &fault.column)));
            keyless.extend(in_key.map(|fault| fault.row));
        };
        note_keyless(&checked.faults);
        for fault in checked.faults.drain(..).filter(|fault| (fault.row as usize) < batch.lines.len()) {
            causes.entry(fault.row).or_insert(Cause { fault, key: None });
        }
        let set_aside = self.name_columns(rejected, plan, batch).and_then(|mut rejected| {
            let unchecked = vec![true; rejected.rows.len()];
            self.bind_types(&mut rejected, &unchecked)?;
            Ok((self.keys(&mut rejected)?, rejected))
        });
        let set_aside = set_aside.ok().inspect(|(_, rejected)| note_keyless(&rejected.faults));
        let set_aside = set_aside.as_ref().and_then(|(keys, rejected)| Some((keys.as_ref()?, &rejected.rows)));
        for (keys, rows) in keys.map(|keys| (keys, &checked.rows)).into_iter().chain(set_aside) {
            for (key, row) in keys.str()?.iter().zip(rows).filter(|(_, row)| !keyless.contains(*row)) {
                causes.entry(*row).and_modify(|cause| cause.key = key.map(String::from));
            }
        }
        Ok(causes)
    }

    /// Whether rows are counted by their content in [`Part::Appended`](crate::Part::Appended). A file has prints for
    /// that, unless format 1 loaded it, or the sink can keep its rows without them in a crash.
    pub(crate) fn counts_rows(&self, read: &ReadExtract) -> bool {
        let lacks_prints = read.before.is_some() && read.comparison.is_none() && self.schema.exists;
        !self.config.shape.is_scoped() && (read.origin.etag().is_none() || self.schema.writes_ahead || lacks_prints)
    }

    /// In `append`, a row is known by its source and content, and is remembered for as long as its cursor is read.
    fn identities(&self, rows: &[u32], batch: &Batch, read: &ReadExtract, digests: &[u128]) -> Result<Vec<Column>> {
        if !self.counts_rows(read) {
            let lines = rows.iter().map(|row| Value::Integer(batch.lines[*row as usize] as i64));
            return Ok(vec![ColumnBuilder::collect(KEY, Type::Text, lines)]);
        }
        let mut keys = ColumnBuilder::new(Type::Text, rows.len());
        let mut source = format!("{}{}", read.source, batch.occasion);
        if read.origin.etag().is_some() && (read.before.is_none() || read.comparison.is_some()) {
            // Prints have left out the rows that were given, so a twin of one of those is new.
            source += &format!("{}/{}", read.stored_pieces, batch.sheet.as_deref().unwrap_or_default());
        }
        for row in rows {
            keys.push_converted(Value::Text(&rejects::content_key(&source, digests[*row as usize])));
        }
        let cursors = self
            .cursor
            .as_ref()
            .map(|column| cursors(batch, column, read.completed.highest.or(self.mark)))
            .transpose()?;
        let positions = cursors.map(|cursors| {
            ColumnBuilder::collect(
                CURSOR,
                Type::Integer,
                rows.iter().map(|row| cursors[*row as usize].map(|cursor| cursor.position()).into()),
            )
        });
        Ok([keys.finish(KEY)].into_iter().chain(positions).collect())
    }
}
