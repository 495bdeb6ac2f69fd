//! Carries out a plan on one batch.

use polars::prelude::{Column, DataFrame};

use super::plan::ColumnPlan;
use super::settings::Transform;
use super::{Fault, Plan, Staged, Staging};
use crate::names::{self, ROW, quoted};
use crate::value::{Misfit, temporal};
use crate::workers::unpanicked;
use crate::{Batch, ColumnBuilder, Error, Result, Type, Value, Values, frames};

pub(super) fn stage(staging: &Staging, batch: &Batch, plan: &Plan) -> Result<Staged> {
    let height = batch.lines.len();
    let mut faults = Vec::new();
    let columns = plan.columns.iter().map(|column| type_column(staging, batch, column, &mut faults)).collect();
    let mut frame = DataFrame::new(height, columns)?;
    check_required(&frame, plan, &mut faults)?;
    for step in &plan.steps {
        frame = step.apply(frame, &mut faults)?;
        check_required(&frames::select(&frame, step.outputs())?, plan, &mut faults)?;
    }
    if !faults.is_empty() {
        let deleted = markers(&frame, batch, plan)?;
        faults.retain(|fault| !deleted[fault.row as usize] || plan.identifying.contains(&names::fold(&fault.column)));
    }
    let frame = frames::with(frame, [frames::numbered(ROW, 0..height as u32)])?;
    let mut faulty = vec![false; height];
    faults.iter().for_each(|fault| faulty[fault.row as usize] = true);
    let (rows, rejected) =
        (frames::filter_by(&frame, |row| !faulty[row])?, frames::filter_by(&frame, |row| faulty[row])?);
    Ok(match &staging.transform {
        None => Staged { rows, rejected, faults },
        Some(transform) => {
            // Rejected rows are transformed only for their keys, and have gaps that the transform need not expect.
            let rejected = if faults.is_empty() { None } else { transformed(transform, rejected).ok() };
            Staged { rows: transformed(transform, rows)?, rejected: rejected.unwrap_or_default(), faults }
        }
    })
}

fn type_column(staging: &Staging, batch: &Batch, plan: &ColumnPlan, faults: &mut Vec<Fault>) -> Column {
    let mut builder = ColumnBuilder::new(plan.ty, batch.lines.len());
    for (row, value) in (0..).zip(batch.columns[plan.field].iter()) {
        let value = match value {
            Value::Text(text) | Value::Error(text) if staging.is_null(text) => Value::Null,
            value => value,
        };
        let lost_digits = plan.is_key && plan.reading.number_cells && has_lost_digits(value);
        match plan
            .reading
            .convert(shown(value, plan), plan.ty)
            .and_then(|value| if lost_digits { Err(Misfit) } else { Ok(value) })
        {
            Ok(value) => builder.push_converted(value),
            Err(Misfit) => {
                builder.push_converted(Value::Null);
                faults.push(Fault { row, column: plan.name.clone(), reason: misfit(value, plan, lost_digits) });
            }
        }
    }
    builder.finish(&plan.name)
}

/// A workbook keeps a date as midnight of that day. As text it is the date alone.
fn shown<'a>(value: Value<'a>, plan: &ColumnPlan) -> Value<'a> {
    match value {
        Value::Timestamp(_) if plan.ty == Type::Text && plan.reading.number_cells => {
            value.convert(Type::Date).unwrap_or(value)
        }
        _ => value,
    }
}

/// Whether a spreadsheet has cut a long number: to 15 digits in a cell, or to `7.70012E+11` in a text export.
fn has_lost_digits(value: Value<'_>) -> bool {
    match value {
        Value::Float(number) => number.abs() >= 1e15,
        Value::Text(text) => match text.as_bytes() {
            [b'1'..=b'9', b'.' | b',', digits @ .., b'E', b'+', b'1'..=b'9', b'0'..=b'9'] => {
                digits.iter().all(u8::is_ascii_digit)
            }
            _ => false,
        },
        _ => false,
    }
}

fn misfit(value: Value<'_>, plan: &ColumnPlan, lost_digits: bool) -> String {
    let (name, found) = (&plan.name, quoted(&value.to_string()));
    let needed = match (plan.ty, &plan.reading.pattern) {
        (Type::Empty, _) => "a date, a time or a number".into(),
        (ty, Some(pattern)) => format!("{} written as {:?}", ty.in_words(), pattern.as_str()),
        (ty, None) => ty.in_words(),
    };
    let is_time = matches!(value, Value::Text(text) if temporal::Written::parse(text).is_some());
    match value {
        _ if lost_digits => format!(
            "key column {name:?} has the number {found}, whose last digits may be lost, as Excel keeps only 15; format the column as text"
        ),
        Value::Error(_) => {
            format!("column {name:?} has the error {found}; mend the cell, or list the error in `null_values`")
        }
        _ if is_time && plan.ty == Type::TimestampUtc => {
            format!("column {name:?} needs {needed}, found {found}; set the column's `zone`")
        }
        _ => format!("column {name:?} needs {needed}, found {found}"),
    }
}

fn check_required(frame: &DataFrame, plan: &Plan, faults: &mut Vec<Fault>) -> Result<()> {
    for column in frames::select_present(frame, &plan.required)?.columns() {
        let values = Values::new(column)?;
        let name = column.name().to_string();
        let blank = (0..).zip(values.iter()).filter(|(_, value)| value.is_blank());
        faults.extend(blank.map(|(row, _)| Fault {
            row,
            column: name.clone(),
            reason: format!("column {name:?} is required, but is empty"),
        }));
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

fn transformed(transform: &Transform, rows: DataFrame) -> Result<DataFrame> {
    let numbers = frames::column(&rows, ROW)?.clone();
    let changed = unpanicked(|| (transform.0)(rows).map_err(|cause| Error::input(cause.to_string())));
    let changed = changed.map_err(|error| Error::input(error.to_string()).at("the transform failed"))?;
    match changed.schema().contains(ROW) {
        true => Ok(changed),
        false if changed.height() == numbers.len() => frames::with(changed, [numbers]),
        false => Err(Error::input(format!("a transform that changes the number of rows must keep the column {ROW:?}"))),
    }
}
