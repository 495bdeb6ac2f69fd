//! Settings for files whose content does not settle how to read them, and the limits on files.

use landfall_core::{Error, Result};
use serde::Deserialize;

use crate::workbook::Area;

/// How to find the table in a file. The defaults find it by themselves, or refuse the file and name the setting.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReadOptions {
    /// The sheet to read, or `*` for every visible sheet that fits.
    pub sheet: Option<String>,
    /// The Excel table to read.
    pub table: Option<String>,
    /// The cells to read, header included, as `A5:F15`. Without the last row, as `A5:F`, it runs to the end.
    pub range: Option<String>,
    /// Where the header is.
    pub header: Header,
    /// The character between cells in delimited text.
    pub delimiter: Option<char>,
    /// The encoding of delimited text, such as `windows-1252`. A byte-order mark overrides it.
    pub encoding: Option<String>,
    /// What to do with a line of delimited text that has too few cells.
    pub short_rows: ShortRows,
    /// What is too large to read.
    pub limits: Limits,
}

impl ReadOptions {
    /// Checks the settings that are text.
    pub fn check(&self) -> Result<()> {
        self.area()?;
        self.named_encoding()?;
        match self.delimiter {
            Some(delimiter) if !is_delimiter(delimiter) => {
                Err(Error::config(format!("{delimiter:?} cannot be a `delimiter`")))
            }
            _ if self.header == Header::Row(0) => Err(Error::config("`header` counts rows from 1")),
            _ if self.table.is_some() && (self.range.is_some() || self.header != Header::Find) => {
                Err(Error::config("a `table` has its own range and header"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn area(&self) -> Result<Option<Area>> {
        let parse = |range: &str| {
            Area::parse(range).ok_or_else(|| Error::config(format!("`range` is {range:?}, but must be like A5:F15")))
        };
        self.range.as_deref().map(parse).transpose()
    }

    pub(crate) fn named_encoding(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let find = |label: &str| {
            let found = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
            found.ok_or_else(|| {
                Error::config(format!(
                    "unknown `encoding` {label:?}; use a name such as utf-8, utf-16le or windows-1252"
                ))
            })
        };
        self.encoding.as_deref().map(find).transpose()
    }
}

pub(crate) fn is_delimiter(c: char) -> bool {
    c.is_ascii() && !c.is_ascii_alphanumeric() && !matches!(c, '"' | '\r' | '\n')
}

/// Where a file's header is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Header {
    /// Find it, below any titles and blank rows.
    #[default]
    Find,
    /// It is on this line, or this row of the sheet, counted from 1.
    Row(u64),
    /// There is none. Columns are named `column_1`, `column_2` and so on.
    Absent,
}

/// What to do with a line that has too few cells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShortRows {
    /// Reject it, since taking the missing cells as empty would clear stored values.
    #[default]
    Reject,
    /// Take the missing cells as empty.
    Pad,
}

/// A file past any of these is refused as soon as that shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The bytes of a workbook or Parquet file: 512 MiB. Delimited text has no such limit.
    pub file_size: u64,
    /// Its bytes once unpacked: 2 GiB.
    pub unpacked_size: u64,
    /// The columns of its table: 1,500.
    pub columns: usize,
    /// The bytes of one cell: 4 MiB.
    pub cell_length: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file_size: 512 << 20, unpacked_size: 2 << 30, columns: 1500, cell_length: 4 << 20 }
    }
}

fn within(found: u64, limit: u64, what: &str, setting: &str) -> Result<()> {
    if found <= limit {
        Ok(())
    } else {
        Err(Error::input(format!("{what} is past the limit of {limit}; raise `limits.{setting}` to read it")))
    }
}

impl Limits {
    /// Refuses a workbook or Parquet file by its size, so that it need not be downloaded.
    pub fn check_file_size(&self, bytes: u64) -> Result<()> {
        within(bytes, self.file_size, "its size in bytes", "file_size")
    }

    pub(crate) fn check_unpacked(&self, bytes: u64) -> Result<()> {
        within(bytes, self.unpacked_size, "its unpacked size in bytes", "unpacked_size")
    }

    pub(crate) fn check_columns(&self, columns: usize) -> Result<()> {
        within(columns as u64, self.columns as u64, "its number of columns", "columns")
    }

    pub(crate) fn check_cell(&self, bytes: usize) -> Result<()> {
        within(bytes as u64, self.cell_length as u64, "the cell's length in bytes", "cell_length")
    }
}
