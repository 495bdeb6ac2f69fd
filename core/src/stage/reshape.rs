//! Changes the rows and columns of a batch as it is read: columns from outside the rows, filling down, unpivoting,
//! cleaning and skipping, in that order.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::clean::{Cleaner, text_of};
use super::{ColumnRule, Staging};
use crate::batch::Line;
use crate::names::{self, fold, loose, trim};
use crate::value::Cells;
use crate::{Batch, Code, Error, Field, Result, Value};

/// What [`Stager::reshape`](super::Stager::reshape) knows of an extract, from one of its batches to the next.
#[derive(Debug, Default)]
pub struct Reshaping {
    file: String,
    /// Whether it has rows, and not only keys.
    has_rows: bool,
    /// The sheet and the fields that the rest is for.
    section: Option<(Option<String>, Vec<Field>)>,
    title: Vec<(u64, u32, Cells)>,
    /// For each field that is filled down, its last value.
    above: hashbrown::HashMap<usize, Cells>,
}

impl Reshaping {
    pub(crate) fn new(file: &str, has_rows: bool) -> Self {
        Self { file: file.into(), has_rows, ..Self::default() }
    }

    /// The file's path within its folder, or the query's name.
    pub fn file(&self) -> &str {
        &self.file
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Unpivot {
    pub keep: Vec<String>,
    pub names: String,
    pub values: String,
}

/// Where a column comes from, if not from the rows.
#[derive(Debug)]
pub(super) enum Outside<'a> {
    File,
    Sheet,
    Cell(u64, u32),
    Value(&'a str),
}

impl<'a> Outside<'a> {
    pub(super) fn of(rule: &'a ColumnRule) -> Result<Option<Self>> {
        let cell = |address: &str| {
            let (letters, line) =
                address.split_at(address.find(|c: char| !c.is_ascii_lowercase()).filter(|at| (1..4).contains(at))?);
            let column = letters.bytes().fold(0, |column, letter| column * 26 + u32::from(letter - b'a') + 1);
            Some(Outside::Cell(line.parse().ok().filter(|line| *line > 0)?, column - 1))
        };
        Ok(Some(match (rule.from.as_deref().map(fold).as_deref(), &rule.value) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err(Error::config("`from` cannot go with `value`")),
            (None, Some(value)) => Outside::Value(&value.0),
            (Some("file"), _) => Outside::File,
            (Some("sheet"), _) => Outside::Sheet,
            (Some(address), _) => {
                cell(address).ok_or_else(|| Error::config(r#"`from` is "file", "sheet" or a cell such as "B2""#))?
            }
        }))
    }

    fn value(&self, batch: &'a Batch, state: &'a Reshaping) -> Result<Value<'a>, String> {
        match *self {
            Outside::File => Ok(Value::Text(&state.file)),
            Outside::Value(text) => Ok(Value::Text(text)),
            Outside::Sheet => {
                batch.sheet.as_deref().map(Value::Text).ok_or_else(|| "the sheet, and this is no workbook".into())
            }
            Outside::Cell(line, position) => {
                let cell = state.title.iter().find(|cell| (cell.0, cell.1) == (line, position));
                let address = names::cell_address(position, line);
                cell.and_then(|(.., cell)| cell.iter().next())
                    .ok_or_else(|| format!("cell {address}, which is empty or is not above the header"))
            }
        }
    }
}

/// The field that has one of some headers, in any spelling.
pub(crate) fn field_of(batch: &Batch, headers: &[String], setting: &str) -> Result<usize> {
    let find = |form: fn(&str) -> String| {
        let wanted: Vec<_> = headers.iter().map(|header| form(header)).collect();
        batch.fields.iter().position(|field| wanted.contains(&form(&field.name)))
    };
    find(fold).or_else(|| find(loose)).ok_or_else(|| {
        let name = headers.first().map_or("", String::as_str);
        let nearest = names::suggestion(name, batch.fields.iter().map(|field| field.name.as_str()));
        Error::input(format!("there is no column {name:?}, which `{setting}` names{nearest}"))
            .coded(Code::MissingColumn)
            .with_column(name)
    })
}

/// Which cells of a field are one of some values, in any letter case.
pub(crate) fn having(batch: &Batch, field: usize, values: &[String]) -> Vec<bool> {
    let values: HashSet<_> = values.iter().map(|value| fold(value)).collect();
    batch.values(field).map(|cell| values.contains(&fold(&text_of(cell)))).collect()
}

/// The batch with its rows and columns as the settings ask.
pub(super) fn reshape(staging: &Staging, mut batch: Batch, state: &mut Reshaping) -> Result<Batch> {
    let reshapes = |rule: &ColumnRule| rule.is_outside() || rule.fill_down || !matches!(Cleaner::of(rule), Ok(None));
    if staging.unpivot.is_none()
        && staging.skip_when.is_empty()
        && !staging.rules.iter().any(|(_, rule)| reshapes(rule))
    {
        return Ok(batch);
    }
    let section = Some((batch.sheet.clone(), batch.fields.clone()));
    if state.section != section {
        (state.section, state.title) = (section, std::mem::take(&mut batch.title));
        state.above.clear();
    }
    for (field, _) in rules(staging, &batch).iter().enumerate().filter(|(_, rule)| rule.fill_down) {
        batch.columns[field] = filled_down(&batch, field, state.above.entry(field).or_default());
    }
    if let Some(unpivot) = staging.unpivot.as_ref().filter(|_| state.has_rows) {
        batch = unpivoted(staging, batch, unpivot)?;
    }
    add_outside(staging, &mut batch, state)?;
    clean(staging, &mut batch)?;
    batch.outside.iter_mut().try_for_each(|outside| clean(staging, outside))?;
    for (name, values) in staging.skip_when.iter().filter(|_| state.has_rows) {
        let skipped = having(&batch, field_of(&batch, &staging.spellings_of(name), "skip_when")?, values);
        batch.filtered += skipped.iter().filter(|is_skipped| **is_skipped).count() as u64;
        batch.retain(&skipped.iter().map(|is_skipped| !is_skipped).collect::<Vec<_>>());
    }
    Ok(batch)
}

fn rules(staging: &Staging, batch: &Batch) -> Vec<ColumnRule> {
    staging.headers(&batch.fields).iter().map(|header| staging.rule_for(&header.name)).collect()
}

fn filled_down(batch: &Batch, field: usize, above: &mut Cells) -> Cells {
    let (mut last, mut filled) = (above.iter().next(), Cells::sized_like(&batch.columns[field]));
    let mut malformed = batch.malformed.iter().map(|row| row.line).peekable();
    for (cell, line) in batch.values(field).zip(&batch.lines) {
        // A line that could not be read may have begun another group.
        while malformed.next_if(|unread| unread < line).is_some() {
            last = None;
        }
        last = Some(cell).filter(|cell| !cell.is_blank()).or(last);
        filled.push(last.unwrap_or(cell));
    }
    *above = last.filter(|_| malformed.peek().is_none()).into_iter().collect();
    filled
}

/// A row for each filled cell of the columns that are not kept.
fn unpivoted(staging: &Staging, mut batch: Batch, Unpivot { keep, names, values }: &Unpivot) -> Result<Batch> {
    let kept =
        keep.iter().map(|name| field_of(&batch, &staging.spellings_of(name), "unpivot")).collect::<Result<Vec<_>>>()?;
    let rules = rules(staging, &batch);
    let mut turned: Vec<_> = (0..batch.fields.len()).filter(|at| !kept.contains(at) && !rules[*at].drop).collect();
    let is_total =
        |name: &str| loose(name).split(' ').any(|word| ["total", "totals", "subtotal", "sum"].contains(&word));
    for total in turned.extract_if(.., |at| is_total(&batch.fields[*at].name)).collect::<Vec<_>>() {
        batch.note(format!("column {:?} is taken as a total, and was not unpivoted", batch.fields[total].name));
    }
    let mut types = turned.iter().map(|at| batch.fields[*at].ty);
    let ty = types.next().flatten().filter(|first| types.all(|ty| ty == Some(*first)));
    let position = turned.first().map_or(0, |at| batch.fields[*at].position);
    let made = [Field { name: names.clone(), ty: None, position }, Field { name: values.clone(), ty, position }];
    let mut long = Batch::new(kept.iter().map(|at| batch.fields[*at].clone()).chain(made).collect());

    let (mut columns, mut row): (Vec<_>, _) = (batch.columns.iter().map(Cells::iter).collect(), Vec::new());
    for (line, is_deleted) in batch.lines.iter().zip(batch.delete_flags()) {
        row.clear();
        row.extend(columns.iter_mut().map(|cells| cells.next().unwrap_or(Value::Null)));
        for &at in turned.iter().filter(|at| is_deleted || !row[**at].is_blank()) {
            let Field { name, position, .. } = &batch.fields[at];
            let cells = kept.iter().map(|at| row[*at]).chain([Value::Text(trim(name)), row[at]]);
            match is_deleted {
                true => long.push_delete(Line(*line).at(*position), cells),
                false => long.push(Line(*line).at(*position), cells),
            }
        }
    }
    Ok(Batch { fields: long.fields, columns: long.columns, lines: long.lines, deletes: long.deletes, ..batch })
}

fn add_outside(staging: &Staging, batch: &mut Batch, state: &Reshaping) -> Result<()> {
    let (mut row, mut made) = (vec![Value::Null; batch.fields.len()], Vec::new());
    for (name, rule) in &staging.rules {
        let Some(outside) = Outside::of(rule)? else { continue };
        let missing = |place| {
            Error::input(format!("column {name:?} is from {place}")).coded(Code::MissingColumn).with_column(name)
        };
        let value = outside.value(batch, state).map_err(missing)?;
        let field =
            Field { name: name.clone(), ty: None, position: batch.fields.first().map_or(0, |field| field.position) };
        made.push((field, std::iter::repeat_n(value, batch.lines.len()).collect::<Cells>()));
        row.push(value);
    }
    if !made.is_empty() {
        let mut outside = Batch::new(batch.fields.iter().chain(made.iter().map(|(field, _)| field)).cloned().collect());
        outside.push(0, row);
        batch.fields.clone_from(&outside.fields);
        batch.columns.extend(made.into_iter().map(|(_, cells)| cells));
        batch.outside = Some(outside.into());
    }
    Ok(())
}

fn clean(staging: &Staging, batch: &mut Batch) -> Result<()> {
    for (at, rule) in rules(staging, batch).iter().enumerate() {
        let Some(cleaner) = Cleaner::of(rule)? else { continue };
        batch.columns[at] = cleaner.cleaned(&batch.columns[at], &staging.null_values);
        batch.fields[at].ty.take_if(|ty| cleaner.changes_values() && *ty != crate::Type::Text);
    }
    Ok(())
}
