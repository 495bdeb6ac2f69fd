//! Reads workbooks, delimited text, JSON and Parquet as people really save them, and writes rejects and tables back.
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

mod archive;
mod body;
mod delimited;
mod encoding;
mod export;
mod header;
mod json;
mod labels;
mod options;
mod parquet;
mod position;
mod rejects;
mod signature;
mod split;
mod text;
mod totals;
mod workbook;

use std::io::{Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use landfall_core::{Batch, Error, Result};

use self::signature::{LEADING, bare_start, is_json, is_markup, is_web_archive, is_workbook};

pub use archive::{Member, Zip};
pub use export::{Exported, export};
pub use labels::identifies;
pub use options::{Header, Limits, Quote, ReadOptions, ShortRows};
pub use rejects::rejects_workbook;
pub use split::Split;

const PACKED: [&str; 6] = ["xlsx", "xlsm", "xlsb", "xls", "ods", "parquet"];
const DELIMITED: [&str; 4] = ["csv", "tsv", "txt", "dat"];
const JSON: [&str; 3] = ["json", "jsonl", "ndjson"];

/// The extensions that are read, in any letter case, also inside a zip or gzip file.
pub fn extensions() -> impl Iterator<Item = &'static str> {
    PACKED.into_iter().chain(DELIMITED).chain(JSON)
}

/// A file's name less any `.gz`, split at the dot of its extension.
pub fn split_name(name: &str) -> (&str, String) {
    let split = |name| str::rsplit_once(name, '.').filter(|(_, extension)| !extension.contains('/'));
    let name = split(name).filter(|(_, last)| last.eq_ignore_ascii_case("gz")).map_or(name, |(inner, _)| inner);
    split(name).map_or((name, String::new()), |(stem, extension)| (stem, extension.to_ascii_lowercase()))
}

/// The batches of one file. After an error there are no more, and the file must be refused as a whole.
pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// The kinds of file, by what it takes to know that one is whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A workbook or a Parquet file. It cannot be opened until it is whole, and is read into memory.
    Packed,
    /// Delimited text or JSON. It is streamed, and its end cannot be told from a pause.
    Text,
    /// Any of those in gzip, which ends in a checksum.
    Gzip,
    /// A zip file, whose members are files of their own; see [`Zip`].
    Zip,
}

impl Format {
    /// The format that a file's name promises, or `None` if such files are not read.
    pub fn of(name: &str) -> Option<Self> {
        let extension = split_name(name).1;
        let is_known = extensions().any(|known| known == extension);
        match () {
            _ if name.to_ascii_lowercase().ends_with(".gz") => {
                (is_known || extension.is_empty()).then_some(Format::Gzip)
            }
            _ if extension == "zip" => Some(Format::Zip),
            _ => is_known.then_some(if PACKED.contains(&&*extension) { Format::Packed } else { Format::Text }),
        }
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
    guarded(move || {
        let (file, stamp) = position::follow(file).map_err(unreadable)?;
        Ok(Box::new(open(&name, file, options, needed)?.map(move |batch| batch.map(&stamp))))
    })
}

fn guarded(open: impl FnOnce() -> Result<Batches> + Send + 'static) -> Batches {
    let opened = std::iter::once_with(open);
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

fn open(
    name: &str,
    mut file: impl Read + Seek + Send + 'static,
    options: ReadOptions,
    needed: header::Needed,
) -> Result<Batches> {
    options.check()?;
    let extension = split_name(name).1;
    if leading(&mut file, 2)? == b"\x1f\x8b" {
        let unpacked = archive::unpack(flate2::read::MultiGzDecoder::new(file), &options.limits)?;
        return open_plain(&extension, Box::new(unpacked), options, needed);
    }
    open_plain(&extension, Box::new(file), options, needed)
}

/// What a file is read through.
trait Input: Read + Seek + Send {}

impl<T: Read + Seek + Send> Input for T {}

/// Goes by the first bytes, since exports often have the wrong extension.
fn open_plain(
    extension: &str,
    mut file: Box<dyn Input>,
    options: ReadOptions,
    needed: header::Needed,
) -> Result<Batches> {
    let size = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let start = leading(&mut file, LEADING as u64)?;
    let is_parquet = start.starts_with(b"PAR1") && !DELIMITED.contains(&extension);
    let is_workbook = is_workbook(&start);
    if is_parquet || is_workbook {
        options.limits.check_file_size(size)?;
        let bytes = Bytes::from(leading(&mut file, size)?);
        return if is_parquet {
            parquet::read(bytes, &options.limits, |_| true)
        } else {
            workbook::read(workbook::Book::open(bytes, options.limits)?, &options, &needed)
        };
    }
    let text = bare_start(&start);
    match extension {
        _ if size == 0 => Err(Error::input("it is empty, or is still being written")),
        _ if is_web_archive(&text) => {
            Err(Error::input("it is a web archive, whatever its name says; open it in Excel and save it as xlsx"))
        }
        _ if is_markup(&text) => {
            // Its text is held beside its cells, which have at most as much again.
            options.limits.check_memory(size.saturating_mul(2))?;
            let encoding = options.named_encoding()?.or_else(|| encoding::declared_in_markup(&text));
            let markup = text::Text::open(file, encoding)?.read_all()?;
            workbook::read(workbook::Book::of_markup(&markup, options.limits)?, &options, &needed)
        }
        "xlsx" | "xlsm" | "xlsb" | "ods" | "parquet" => {
            Err(Error::input(format!("it is not {extension}, or is damaged")))
        }
        _ if is_json(&text) || JSON.contains(&extension) => {
            json::read(text::Text::open(file, options.named_encoding()?)?, options.limits)
        }
        _ => delimited::read(text::Text::open(file, options.named_encoding()?)?, options, &needed),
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
