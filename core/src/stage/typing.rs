//! Carries out a plan on one batch.

use polars::prelude::{Column, DataFrame};

use super::clean::rounded;
use super::plan::ColumnPlan;
use super::settings::Transform;
use super::{Fault, Plan, Staged, Staging, digest};
use crate::names::{self, ROW, quoted};
use crate::value::{Data, Misfit, Reading, is_placeholder, number};
use crate::workers::unpanicked;
use crate::{Batch, Code, ColumnBuilder, DecimalMark, Error, Result, Type, Value, Values, frames};

#[inline]
pub(super) fn is_listed(text: &str, null_values: &[String]) -> bool {
    null_values.iter().any(|null| null == names::trim(text))
}

impl Plan {
    /// All of a batch's rows in their types, with a null and a fault for each value that does not fit.
    pub(crate) fn typed(&self, batch: &Batch) -> Result<(DataFrame, Vec<Fault>)> {
        let mut faults = Vec::new();
        let columns = self.columns.iter().map(|column| type_column(batch, column, self, &mut faults)).collect();
        let mut frame = DataFrame::new(batch.lines.len(), columns)?;
        check_required(&frame, self, &mut faults)?;
        for step in &self.steps {
            frame = step.apply(frame, &mut faults)?;
            check_required(&frames::select(&frame, step.outputs())?, self, &mut faults)?;
        }
        self.checks.iter().try_for_each(|checks| checks.apply(&frame, &mut faults))?;
        if !faults.is_empty() {
            let deleted = markers(&frame, batch, self)?;
            faults
                .retain(|fault| !deleted[fault.row as usize] || self.identifying.contains(&names::fold(&fault.column)));
        }
        Ok((frame, faults))
    }
}

pub(super) fn stage(staging: &Staging, batch: &Batch, plan: &Plan) -> Result<Staged> {
    let height = batch.lines.len();
    let (frame, faults) = plan.typed(batch)?;
    let frame = frames::with(frame, [frames::numbered(ROW, 0..height as u32)])?;
    let mut faulty = vec![false; height];
    faults.iter().for_each(|fault| faulty[fault.row as usize] = true);
    let rejected = frames::filter_by(&frame, |row| faulty[row])?;
    if staging.transforms.is_empty() {
        return Ok(Staged {
            rows: frames::filter_by(&frame, |row| !faulty[row])?,
            rejected,
            faults,
            deletes: Vec::new(),
        });
    }
    let deleted = markers(&frame, batch, plan)?;
    let transformed = |rows| staging.transforms.iter().try_fold(rows, transformed);
    let mut rows = transformed(frames::filter_by(&frame, |row| !faulty[row] && !deleted[row])?)?;
    let markers = frames::filter_by(&frame, |row| !faulty[row] && deleted[row])?;
    let deletes = frames::row_numbers(&markers, ROW)?;
    if !deletes.is_empty() {
        let markers =
            staging.transforms.iter().try_fold(markers, |markers, transform| passed(markers, transform, plan))?;
        rows = frames::stack([&rows, &identifying(&markers, &rows, plan)?], &frames::layout(&rows))?;
    }
    // Rejected rows are transformed only for their keys, and have gaps that a transform need not expect.
    let rejected = if faults.is_empty() { None } else { transformed(rejected).ok() };
    Ok(Staged { rows, rejected: rejected.unwrap_or_default(), faults, deletes })
}

/// Delete markers as a transform changes them. Those that it drops or fails on stay as they came.
fn passed(markers: DataFrame, transform: &Transform, plan: &Plan) -> Result<DataFrame> {
    let Ok(changed) = transformed(markers.clone(), transform) else { return Ok(markers) };
    let kept: hashbrown::HashSet<_> = frames::row_numbers(&changed, ROW)?.into_iter().collect();
    let numbers = frames::row_numbers(&markers, ROW)?;
    let dropped = frames::filter_by(&markers, |row| !kept.contains(&numbers[row]))?;
    frames::stack([&changed, &identifying(&dropped, &changed, plan)?], &frames::layout(&changed))
}

/// The columns of markers that they need, or that have the type which they have in the rows they will join.
fn identifying(markers: &DataFrame, rows: &DataFrame, plan: &Plan) -> Result<DataFrame> {
    let is_kept = |column: &&Column| {
        plan.identifying.contains(&names::fold(column.name()))
            || rows.schema().get(column.name()) == Some(column.dtype())
    };
    frames::select(markers, markers.columns().iter().filter(is_kept).map(Column::name))
}

impl ColumnPlan {
    fn takes_text_as_it_is(&self, whole: &Plan) -> bool {
        self.ty == Type::Text && whole.null_values.is_empty() && !self.rejects_abbreviated
    }

    /// Whether `-12.5`, `2025-03-04` and `true` mean here what they do to a program.
    fn reads_plain_text(&self, whole: &Plan) -> bool {
        let Reading { mark, unit, patterns, .. } = &self.reading;
        let is_a_value = |text: &String| Value::Text(text).convert(self.ty).is_some_and(|value| value != Value::Null);
        (*mark != Some(DecimalMark::Comma) || !matches!(self.ty, Type::Float | Type::Decimal(..)))
            && unit.as_deref() != Some("%")
            && patterns.is_empty()
            && !whole.null_values.iter().any(is_a_value)
    }
}

fn type_column(batch: &Batch, plan: &ColumnPlan, whole: &Plan, faults: &mut Vec<Fault>) -> Column {
    let (cells, height) = (&batch.columns[plan.field], batch.lines.len());
    if let Some(texts) = plan.takes_text_as_it_is(whole).then(|| cells.texts(height)).flatten()
        && !(plan.is_key && texts.values_iter().any(|text| has_lost_digits(Value::Text(text), plan)))
    {
        return Data::Text(texts).into_column(&plan.name, plan.ty, height);
    }
    let (mut builder, mut cells) = (ColumnBuilder::new(plan.ty, height), cells.iter());
    let reads_text = plan.reads_plain_text(whole);
    let is_plain = !plan.makes_ids && plan.labels.is_empty() && !(plan.is_key && plan.ty == Type::Float);
    let takes_placeholders = plan.takes_placeholders();
    let digests = if plan.makes_ids { digest::of_rows(batch, whole, |_| true) } else { Vec::new() };
    while let Some(value) = if is_plain { builder.extend_plainly(&mut cells, reads_text) } else { cells.next() } {
        let row = builder.len() as u32;
        if plan.makes_ids && value.is_blank() {
            builder.push_converted(Value::Text(&digest::guid(digests[row as usize])));
            continue;
        }
        let value = match value {
            Value::Text(text) | Value::Error(text) if is_listed(text, &whole.null_values) => Value::Null,
            value if !plan.labels.is_empty() => labelled(value, plan),
            Value::Text(text) if takes_placeholders && is_placeholder(names::trim(text)) => Value::Null,
            value => value,
        };
        let value = plan.round.map_or(value, |places| rounded(value, places, &plan.reading));
        let lost_digits = has_lost_digits(value, plan);
        match if lost_digits { Err(Misfit) } else { plan.reading.convert(shown(value, plan), plan.ty) } {
            Ok(value) => builder.push_converted(value),
            Err(Misfit) => {
                builder.push_converted(Value::Null);
                faults.push(match (value, &plan.extract) {
                    (Value::Error(found), Some(pattern)) => {
                        let reason =
                            format!("column {:?} needs a value like {pattern}, found {}", plan.name, quoted(found));
                        Fault::new(row, &plan.name, Code::NoMatch, reason)
                    }
                    _ => Fault::new(row, &plan.name, Code::InvalidValue, misfit(value, plan, lost_digits)),
                });
            }
        }
    }
    builder.finish(&plan.name)
}

fn labelled<'a>(value: Value<'a>, plan: &'a ColumnPlan) -> Value<'a> {
    let mut labels = plan.labels.iter();
    match (value, plan.ty) {
        (Value::Text(text), Type::Boolean) => {
            let text = names::fold(text);
            labels.find(|(_, label)| *label == text).map_or(value, |(number, _)| Value::Boolean(*number != 0))
        }
        (Value::Integer(given), Type::Text) => {
            labels.find(|(number, _)| *number == given).map_or(value, |(_, label)| Value::Text(label))
        }
        _ => value,
    }
}

/// A workbook keeps a date as midnight of that day. As text it is the date alone.
#[inline]
fn shown<'a>(value: Value<'a>, plan: &ColumnPlan) -> Value<'a> {
    match value {
        Value::Timestamp(_) if plan.ty == Type::Text && plan.reading.number_cells => {
            value.convert(Type::Date).unwrap_or(value)
        }
        _ => value,
    }
}

/// Whether a spreadsheet has cut a long number: to 15 digits in a cell, or to `7.70012E+11` in a text export.
#[inline]
fn has_lost_digits(value: Value<'_>, plan: &ColumnPlan) -> bool {
    let is_key = plan.is_key && plan.reading.number_cells;
    match value {
        Value::Float(number) => is_key && number.abs() >= 1e15,
        Value::Text(text) if is_key => match names::trim(text).as_bytes() {
            [b'1'..=b'9', b'E', b'+', b'1'..=b'9', b'0'..=b'9'] => true,
            [b'1'..=b'9', b'.' | b',', digits @ .., b'E', b'+', b'1'..=b'9', b'0'..=b'9'] => {
                digits.iter().all(u8::is_ascii_digit)
            }
            _ => false,
        },
        Value::Text(text) => plan.rejects_abbreviated && number::is_abbreviated(names::trim(text)),
        _ => false,
    }
}

fn misfit(value: Value<'_>, plan: &ColumnPlan, lost_digits: bool) -> String {
    let (name, found) = (&plan.name, quoted(&value.to_string()));
    let patterns: Vec<_> = plan.reading.patterns.iter().map(|pattern| format!("{:?}", pattern.as_str())).collect();
    let is_number = value.as_figure() != [None; 2];
    let needed = match (plan.ty, plan.reading.unit.as_deref()) {
        (Type::Empty, _) => "a date, a time or a number".into(),
        (ty, _) if !patterns.is_empty() => format!("{} written as {}", ty.in_words(), patterns.join(" or ")),
        (ty, Some(unit)) if ty.is_number() && is_number => format!("a number in {unit}, like its others"),
        (ty, _) if ty.is_number() && plan.shown.is_some() => "a number".into(),
        (ty, _) => ty.in_words(),
    };
    match value {
        _ if lost_digits && plan.is_key => format!(
            "key column {name:?} has the number {found}, whose last digits may be lost, as Excel keeps only 15; format the column as text"
        ),
        _ if lost_digits => format!(
            "column {name:?} has {found}, which is how Excel cuts a long number; save it in full, or set the column's `type`"
        ),
        Value::Error(_) => {
            format!("column {name:?} has the error {found}; mend the cell, or list the error in `null_values`")
        }
        _ if value.is_temporal() && plan.ty == Type::TimestampUtc => {
            format!("column {name:?} needs {needed}, found {found}; set `zone`")
        }
        _ if plan.shown.is_some() => format!(
            r#"column {name:?} needs {needed}, found {found}; mend it, list it in `null_values`, or set `type = "text"`"#
        ),
        _ => format!("column {name:?} needs {needed}, found {found}"),
    }
}

fn check_required(frame: &DataFrame, plan: &Plan, faults: &mut Vec<Fault>) -> Result<()> {
    for column in frames::select_present(frame, &plan.required)?.columns() {
        let values = Values::new(column)?;
        let name = column.name().to_string();
        let blank = (0..).zip(values.iter()).filter(|(_, value)| value.is_blank());
        let reason = format!("column {name:?} is required, but is empty");
        faults.extend(blank.map(|(row, _)| Fault::new(row, &name, Code::MissingValue, &reason)));
    }
    Ok(())
}

fn markers(frame: &DataFrame, batch: &Batch, plan: &Plan) -> Result<Vec<bool>> {
    let mut deleted = batch.delete_flags();
    let is_marker = |column: &&Column| plan.marker.as_ref().is_some_and(|name| names::same(name, column.name()));
    if let Some(column) = frame.columns().iter().find(is_marker) {
        for (deleted, value) in deleted.iter_mut().zip(Values::new(column)?.iter()) {
            *deleted |= value.convert(Type::Boolean) == Some(Value::Boolean(true));
        }
    }
    Ok(deleted)
}

fn transformed(rows: DataFrame, transform: &Transform) -> Result<DataFrame> {
    let numbers = frames::column(&rows, ROW)?.clone();
    let changed = unpanicked(|| (transform.0)(rows).map_err(|cause| Error::input(cause.to_string())));
    let changed = changed
        .map_err(|error| Error::input(error.to_string()).coded(Code::TransformFailed).at("the transform failed"))?;
    match changed.schema().contains(ROW) {
        true => Ok(changed),
        false if changed.height() == numbers.len() => frames::with(changed, [numbers]),
        false => Err(Error::input(format!("a transform that changes the number of rows must keep the column {ROW:?}"))),
    }
}
