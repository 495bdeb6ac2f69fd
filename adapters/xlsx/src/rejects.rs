//! Writes rejects as a workbook for the person who made the files.

use landfall_core::{Error, Result, Value, Values};
use polars::prelude::DataFrame;
use rust_xlsxwriter::{Format, Workbook, XlsxError};

const COLUMNS: [(&str, &str, f64); 5] = [
    ("file", "File", 32.0),
    ("sheet", "Sheet", 16.0),
    ("cell", "Cell", 10.0),
    ("value", "Value", 32.0),
    ("reason", "Reason", 90.0),
];
const ROWS_IN_A_SHEET: usize = 1_048_575;
const CHARACTERS_IN_A_CELL: usize = 16_000;

/// The bytes of an xlsx file that lists the unresolved rows of [`Pipeline::rejects`](landfall_core::Pipeline::rejects).
///
/// Every cell is text, so a value that starts with `=` is shown and never calculated.
pub fn rejects_workbook(rejects: &DataFrame) -> Result<Vec<u8>> {
    let columns = COLUMNS.iter().map(|(name, ..)| Values::new(rejects.column(name)?)).collect::<Result<Vec<_>>>()?;
    let resolved = Values::new(rejects.column("resolved_by")?)?;
    let open: Vec<_> = (0..rejects.height()).filter(|row| resolved.get(*row) == Value::Null).collect();
    write(&columns, &open).map_err(|cause| Error::internal("cannot write the rejects as a workbook").caused_by(cause))
}

fn write(columns: &[Values], rows: &[usize]) -> Result<Vec<u8>, XlsxError> {
    let (mut workbook, bold, text) = (Workbook::new(), Format::new().set_bold(), Format::new().set_num_format("@"));
    for (index, rows) in rows.chunks(ROWS_IN_A_SHEET).chain(rows.is_empty().then_some(rows)).enumerate() {
        let sheet = workbook.add_worksheet();
        sheet.set_name(if index == 0 { "Rejects".into() } else { format!("Rejects {}", index + 1) })?;
        sheet.set_freeze_panes(1, 0)?.autofilter(0, 0, rows.len() as u32, COLUMNS.len() as u16 - 1)?;
        for (at, ((_, title, width), values)) in (0..).zip(COLUMNS.iter().zip(columns)) {
            sheet.set_column_width(at, *width)?.write_string_with_format(0, at, *title, &bold)?;
            for (line, row) in (1..).zip(rows) {
                let mut value = values.get(*row).to_string();
                if let Some((end, _)) = value.char_indices().nth(CHARACTERS_IN_A_CELL) {
                    value.replace_range(end.., "…");
                }
                sheet.write_string_with_format(line, at, value, &text)?;
            }
        }
    }
    workbook.save_to_buffer()
}
