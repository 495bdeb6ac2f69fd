//! What a run would do.

use std::fmt;

use serde::ser::{Serialize, Serializer};
use serde_json::{Map, Value as Json, json};

use crate::names::{is_reserved, printable};
use crate::{Change, ColumnSummary, Report, Value, Values};

/// What a run would do. As text and as JSON it is the report, the columns and the first few rows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The report that the run would give.
    pub report: Report,
    /// The columns that the table would then have.
    pub columns: Vec<ColumnSummary>,
    /// Its changes to the table, in order, up to [`Preview::MAX_ROWS`] rows.
    pub changes: Vec<Change>,
    pub(crate) listed: crate::journal::Listed,
}

impl Preview {
    /// The most changed rows that a preview keeps. Its report counts them all.
    pub const MAX_ROWS: usize = 100_000;

    /// The first rows that it would write, with a text for each of its columns that is not empty.
    pub fn sample(&self, count: usize) -> Vec<Vec<Option<String>>> {
        // A change that only ends a version, or only dates a row, shows nothing of the extract.
        let has_data = |change: &&Change| {
            let names = change.rows().get_column_names();
            let is_data =
                |name: &str| !is_reserved(name) && self.columns.iter().any(|it| !it.is_key && it.name == name);
            matches!(change, Change::Insert(_)) || names.iter().any(|name| is_data(name))
        };
        let rows_of = |change: &Change| {
            let rows = change.rows().head(Some(count));
            let values = |column: &ColumnSummary| Values::new(rows.column(&column.name).ok()?).ok();
            let columns: Vec<_> = self.columns.iter().map(values).collect();
            let cell = |values: &Option<Values>, row| {
                Some(values.as_ref()?.get(row)).filter(|value| *value != Value::Null).map(|value| value.to_string())
            };
            (0..rows.height()).map(|row| columns.iter().map(|values| cell(values, row)).collect()).collect::<Vec<_>>()
        };
        self.changes.iter().filter(has_data).flat_map(rows_of).take(count).collect()
    }
}

impl Serialize for Preview {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Shown<'a> {
            #[serde(flatten)]
            report: &'a Report,
            columns: &'a [ColumnSummary],
            rows: Vec<Map<String, Json>>,
        }
        let names = || self.columns.iter().map(|column| column.name.clone());
        let rows =
            self.sample(10).into_iter().map(|row| names().zip(row.into_iter().map(|cell| json!(cell))).collect());
        Shown { report: &self.report, columns: &self.columns, rows: rows.collect() }.serialize(serializer)
    }
}

/// A line for each column, so that a wide table can be read too.
impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WIDEST: usize = 24;
        let brief = |text: &str| {
            let text = printable(text).replace('\n', " ");
            text.char_indices().nth(WIDEST).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
        };
        let rows = self.sample(3);
        let line = |(at, column): (usize, &ColumnSummary)| {
            let cells = rows.iter().map(|row| brief(row[at].as_deref().unwrap_or_default()));
            [printable(&column.name).replace('\n', " "), column.describe()].into_iter().chain(cells).collect()
        };
        let titles =
            ["column".into(), "type".into()].into_iter().chain((1..=rows.len()).map(|row| format!("row {row}")));
        let lines: Vec<Vec<String>> =
            [titles.collect()].into_iter().chain(self.columns.iter().enumerate().map(line)).collect();
        let width = |at: usize| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..2 + rows.len()).map(width).collect();
        write!(f, "{}", self.report)?;
        for (index, line) in lines.iter().enumerate().filter(|_| !self.columns.is_empty()) {
            let cells: Vec<_> = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            write!(f, "{}\n  {}", if index == 0 { "\n" } else { "" }, cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}
