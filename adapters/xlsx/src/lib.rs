//! Reads workbooks, delimited text and Parquet as people really save them, and writes rejects back as a workbook.
//!
//! This crate finds the table in a file and gives its cells. Typing them is the stager's work, and it knows no storage.
//!
//! ```
//! use landfall_xlsx::{ReadOptions, read};
//!
//! let file = std::io::Cursor::new("Stock list\n\nid;qty\n7;1,5\n");
//! let batches: Vec<_> = read("stock.csv", file, &ReadOptions::default(), &[]).collect::<Result<_, _>>()?;
//! assert_eq!(batches[0].fields()[1].name, "qty");
//! assert_eq!(batches[0].lines(), [4]);
//! # Ok::<(), landfall_core::Error>(())
//! ```

mod delimited;
mod header;
mod options;
mod parquet;
mod rejects;
mod totals;
mod workbook;

use std::io::{Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use landfall_core::{Batch, Error, Result};

pub use options::{Header, Limits, ReadOptions, ShortRows};
pub use rejects::rejects_workbook;

/// The extensions that are read, in any letter case.
pub const EXTENSIONS: [&str; 8] = ["xlsx", "xlsm", "xlsb", "xls", "ods", "csv", "tsv", "parquet"];

/// The batches of one file. After an error there are no more, and the file must be refused as a whole.
pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// The kinds of file, by what it takes to know that one is whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A workbook or a Parquet file. It cannot be opened until it is whole, and is read into memory.
    Packed,
    /// Delimited text. It is streamed, and nothing in it marks its end.
    Text,
}

impl Format {
    /// The format that a file's name promises, or `None` if such files are not read.
    pub fn of(name: &str) -> Option<Self> {
        let extension = name.rsplit_once('.')?.1.to_ascii_lowercase();
        let known = EXTENSIONS.contains(&extension.as_str());
        known.then_some(if matches!(&*extension, "csv" | "tsv") { Format::Text } else { Format::Packed })
    }
}

/// Reads a file. Nothing happens until the first batch is asked for, and a panic in a parser becomes an error.
///
/// `needed` has, for each column that the caller needs, the headers it may have; see
/// [`Request::needed`](landfall_core::Request::needed).
pub fn read(
    name: &str,
    file: impl Read + Seek + Send + 'static,
    options: &ReadOptions,
    needed: &[Vec<String>],
) -> Batches {
    let (name, options, needed) = (name.to_string(), options.clone(), header::Needed::new(needed));
    let opened = std::iter::once_with(move || open(&name, file, options, needed));
    let mut batches =
        Some(opened.flat_map(|opened| opened.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))));
    Box::new(std::iter::from_fn(move || {
        let next = catch_unwind(AssertUnwindSafe(|| batches.as_mut()?.next()));
        let next =
            next.unwrap_or_else(|_| Some(Err(Error::input("it is damaged in a way that its parser cannot handle"))));
        batches.take_if(|_| !matches!(next, Some(Ok(_))));
        next
    }))
}

/// Goes by the first bytes, since exports often have the wrong extension.
fn open(
    name: &str,
    mut file: impl Read + Seek + Send + 'static,
    options: ReadOptions,
    needed: header::Needed,
) -> Result<Batches> {
    options.check()?;
    let size = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let start = leading(&mut file, 512)?;
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default();
    let is_parquet = start.starts_with(b"PAR1") && Format::of(name) != Some(Format::Text);
    let is_workbook = start.starts_with(b"PK\x03\x04") || start.starts_with(workbook::COMPOUND_FILE);
    if is_parquet || is_workbook {
        options.limits.check_file_size(size)?;
        let bytes = Bytes::from(leading(&mut file, size)?);
        return if is_parquet {
            parquet::read(bytes, &options.limits)
        } else {
            workbook::read(bytes, &options, &needed)
        };
    }
    let text =
        String::from_utf8_lossy(&start).replace(['\0', '\u{feff}', '\u{fffd}'], "").trim_start().to_ascii_lowercase();
    match extension.as_str() {
        _ if size == 0 => Err(Error::input("it is empty, or is still being written")),
        _ if ["<!doctype", "<html", "<?xml", "<table", "<meta", "<head", "<style", "mime-version"]
            .iter()
            .any(|tag| text.starts_with(tag)) =>
        {
            Err(Error::input("it is a web page or XML, whatever its name says; open it in Excel and save it as xlsx"))
        }
        "xlsx" | "xlsm" | "xlsb" | "ods" | "parquet" => {
            Err(Error::input(format!("it is not {extension}, or is damaged")))
        }
        _ => delimited::read(file, options, &needed),
    }
}

/// Up to `count` bytes from the start of a file, which is left at its start.
fn leading(file: &mut (impl Read + Seek), count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count as usize);
    file.rewind()
        .and_then(|()| file.by_ref().take(count).read_to_end(&mut bytes))
        .and_then(|_| file.rewind())
        .map_err(unreadable)?;
    Ok(bytes)
}

fn unreadable(cause: std::io::Error) -> Error {
    Error::input("it cannot be read").caused_by(cause)
}
