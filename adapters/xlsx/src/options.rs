//! Settings for files whose content does not settle how to read them, and the limits on files.

use landfall_core::{Error, Result, settings_text};
use serde::Deserialize;

use crate::workbook::Area;

/// How to find the table in a file. The defaults find it by themselves, or refuse the file and name the setting.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReadOptions {
    /// The sheet to read, or a glob such as `*` for every visible sheet that fits. A `/`, which no sheet's name has,
    /// stands between several.
    pub sheet: Option<String>,
    /// The Excel table to read.
    pub table: Option<String>,
    /// The cells to read, header included, as `A5:F15`. Without the last row, as `A5:F`, it runs to the end.
    pub range: Option<String>,
    /// Where the header is.
    pub header: Header,
    /// The character between cells in delimited text.
    pub delimiter: Option<char>,
    /// The character around a cell of delimited text that holds delimiters or line breaks.
    pub quote: Quote,
    /// The character before a quote or delimiter that is part of a value. By default a quote is doubled instead.
    pub escape: Option<char>,
    /// The encoding of text files that are not valid UTF-8, such as `windows-1252`. A byte-order mark overrides it.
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
            _ if self
                .quote
                .as_char()
                .into_iter()
                .chain(self.escape)
                .any(|c| !c.is_ascii_punctuation() || Some(c) == self.delimiter) =>
            {
                Err(Error::config("`quote` and `escape` are ASCII signs other than the `delimiter`"))
            }
            _ if self.header.rows().is_some_and(|rows| *rows.start() == 0 || rows.is_empty() || rows.count() > 10) => {
                Err(Error::config("`header` counts rows from 1, and takes up to 10 in order"))
            }
            _ if self.table.is_some() && (self.range.is_some() || self.header != Header::Find) => {
                Err(Error::config("a `table` has its own range and header"))
            }
            _ => Ok(()),
        }
    }

    /// Text that changes when the rows that a file gives may.
    pub fn settings(&self) -> String {
        let header = self.header.rows().map(|rows| rows.collect::<Vec<_>>());
        settings_text(&serde_json::json!({
            "sheet": self.sheet,
            "table": self.table,
            "range": self.range,
            "header": header,
            "no_header": self.header == Header::Absent,
            "delimiter": self.delimiter,
            "quote": (self.quote != Quote::Usual).then(|| self.quote.as_char().unwrap_or(' ')),
            "escape": self.escape,
            "encoding": self.encoding,
            "pad": self.short_rows == ShortRows::Pad,
        }))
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
    /// It is on the first to the second of these rows, whose cells are joined into names such as `Sales Q1`.
    Rows(u64, u64),
    /// There is none. Columns are named `column_1`, `column_2` and so on.
    Absent,
}

impl Header {
    pub(crate) fn rows(self) -> Option<std::ops::RangeInclusive<u64>> {
        match self {
            Header::Row(row) => Some(row..=row),
            Header::Rows(first, last) => Some(first..=last),
            Header::Find | Header::Absent => None,
        }
    }
}

/// How cells of delimited text are quoted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quote {
    /// With `"`. A file that looks as if it follows another rule is refused.
    #[default]
    Usual,
    /// With this character, however the file looks.
    With(char),
    /// They are not. A quote is text like any other.
    Never,
}

impl Quote {
    pub(crate) fn as_char(self) -> Option<char> {
        match self {
            Quote::Usual => Some('"'),
            Quote::With(quote) => Some(quote),
            Quote::Never => None,
        }
    }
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
    /// The bytes that it, or a gzip file or a member of a zip file, unpacks to: 2 GiB.
    pub unpacked_size: u64,
    /// The bytes that a workbook, or a part of a Parquet file, takes in memory: 512 MiB.
    pub memory: u64,
    /// The columns of its table: 1,500.
    pub columns: usize,
    /// The bytes of one cell: 4 MiB. A line of text may have eight times as many.
    pub cell_length: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file_size: 512 << 20, unpacked_size: 2 << 30, memory: 512 << 20, columns: 1500, cell_length: 4 << 20 }
    }
}

#[inline]
fn within(found: u64, limit: u64, what: &str, setting: &str) -> Result<()> {
    if found <= limit { Ok(()) } else { Err(past(limit, what, setting)) }
}

#[cold]
fn past(limit: u64, what: &str, setting: &str) -> Error {
    Error::input(format!("{what} is past the limit of {limit}; raise `limits.{setting}` to read it"))
}

impl Limits {
    /// Refuses a workbook or Parquet file by its size, so that it need not be downloaded.
    pub fn check_file_size(&self, bytes: u64) -> Result<()> {
        within(bytes, self.file_size, "its size in bytes", "file_size")
    }

    pub(crate) fn check_unpacked(&self, bytes: u64) -> Result<()> {
        within(bytes, self.unpacked_size, "its unpacked size in bytes", "unpacked_size")
    }

    #[inline]
    pub(crate) fn check_memory(&self, bytes: u64) -> Result<()> {
        within(bytes, self.memory, "the memory that it would take, in bytes,", "memory")
    }

    pub(crate) fn longest_line(&self) -> usize {
        self.cell_length.saturating_mul(8)
    }

    #[inline]
    pub(crate) fn check_line(&self, bytes: usize) -> Result<()> {
        within(bytes as u64, self.longest_line() as u64, "the line's length in bytes", "cell_length")
    }

    #[inline]
    pub(crate) fn check_columns(&self, columns: usize) -> Result<()> {
        within(columns as u64, self.columns as u64, "its number of columns", "columns")
    }

    #[inline]
    pub(crate) fn check_cell(&self, bytes: usize) -> Result<()> {
        within(bytes as u64, self.cell_length as u64, "the cell's length in bytes", "cell_length")
    }
}
