//! A quick look at the XML of a workbook, for what the reader library would unfold before it could be stopped.

use std::io::{BufReader, Cursor, Read};

use bytes::Bytes;
use landfall_core::Result;
use memchr::memmem;
use quick_xml::events::Event;
use zip::ZipArchive;

use super::damaged;
use super::grid::CELL_SIZE;
use super::xml::attribute;
use crate::Limits;

/// What the sheets of an xlsx file have somewhere.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Marks {
    pub has_merges: bool,
    pub has_formulas: bool,
}

/// The parts of an xlsx file.
#[derive(Debug, Clone)]
pub(super) struct Xlsx {
    /// The bytes that the library keeps while the workbook is open.
    pub held: u64,
    zip: ZipArchive<Cursor<Bytes>>,
    marks: Marks,
    /// The sheets that are too small to pass a limit unseen, and so can be looked at while the library reads them.
    unseen: Vec<usize>,
}

/// The bytes that the library takes for a shared string, beside its text.
const STRING_SIZE: u64 = 48;

impl Xlsx {
    pub(super) fn open(zip: ZipArchive<Cursor<Bytes>>, limits: &Limits) -> Result<Self> {
        let mut parts = Self { held: 0, zip, marks: Marks::default(), unseen: Vec::new() };
        for index in 0..parts.zip.len() {
            let part = parts.zip.by_index_raw(index).map_err(damaged)?;
            let name = part.name().map_err(damaged)?.to_ascii_lowercase();
            let (size, is_strings) = (part.size(), name.contains("sharedstrings"));
            drop(part);
            if ["styles.", "workbook.", "/tables/", ".rels"].iter().any(|kept| name.contains(kept)) {
                parts.held += 16 * size;
            }
            parts.held += if is_strings { size } else { 0 };
            limits.check_memory(parts.held)?;
            match () {
                _ if !name.ends_with(".xml") => {}
                _ if is_strings && size > limits.memory / 16 => {
                    parts.held += parts.look_at(index, b"<si", STRING_SIZE, limits)?;
                }
                _ if is_strings || !name.contains("sheet") => {}
                _ if size > limits.memory / 4 => _ = parts.look_at(index, b"</v>", CELL_SIZE, limits)?,
                _ => parts.unseen.push(index),
            }
        }
        Ok(parts)
    }

    pub(super) fn marks(&mut self, limits: &Limits) -> Result<Marks> {
        while let Some(index) = self.unseen.pop() {
            self.look_at(index, b"", 0, limits)?;
        }
        Ok(self.marks)
    }

    /// Notes the marks in a part, and gives the bytes that it would take at `each` for a `tag`.
    fn look_at(&mut self, index: usize, tag: &[u8], each: u64, limits: &Limits) -> Result<u64> {
        const OVERLAP: usize = 16;
        let mut part = Bounded::new(self.zip.by_index(index).map_err(damaged)?, limits);
        let (marks, mut bytes, mut size) = (&mut self.marks, Vec::new(), 0);
        let failed = |cause: std::io::Error| cause.downcast().unwrap_or_else(damaged);
        while part.by_ref().take(1 << 16).read_to_end(&mut bytes).map_err(failed)? > 0 {
            let has = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
            marks.has_merges = marks.has_merges || has("mergeCell");
            marks.has_formulas = marks.has_formulas || has("</f>") || has(":f>");
            if each > 0 {
                size += each * memmem::find_iter(&bytes, tag).count() as u64;
                limits.check_memory(self.held + size)?;
            }
            bytes.drain(..bytes.len().saturating_sub(OVERLAP));
        }
        Ok(size)
    }
}

/// What the library leaves out of a sheet of an ods file.
#[derive(Debug, Default)]
pub(super) struct OdsSheet {
    /// The position of each merged cell, and how many more rows and columns it has.
    pub merges: Vec<[(u32, u32); 2]>,
    pub without_result: Vec<(u32, u32)>,
}

/// The bytes that the library and the grid take for each place between a sheet's corners, filled or not.
const DENSE_CELL_SIZE: u64 = 160;

/// The sheets of an ods file, in order, whose rows and cells can each stand for a million.
pub(super) fn ods(content: impl Read, limits: &Limits) -> Result<Vec<OdsSheet>> {
    let (mut xml, mut buffer) =
        (quick_xml::Reader::from_reader(BufReader::new(Bounded::new(content, limits))), Vec::new());
    let mut sheets: Vec<OdsSheet> = Vec::new();
    let (mut row, mut column, mut rows, mut columns) = (0_u64, 0_u64, 0_u64, 0_u64);
    let (mut width, mut spent, mut dense) = (0, 0_u64, 0);
    loop {
        buffer.clear();
        let element = match xml.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Text(text) => {
                spent = spent.saturating_add((3 * text.trim_ascii().len() as u64).saturating_mul(rows * columns));
                limits.check_memory(spent.saturating_add(dense))?;
                continue;
            }
            Event::Eof => return Ok(sheets),
            _ => continue,
        };
        let count =
            |name| attribute(&element, name).and_then(|count| count.parse::<u32>().ok()).map_or(1, u64::from).max(1);
        match (element.local_name().as_ref(), sheets.last_mut()) {
            ("table", _) => {
                sheets.push(OdsSheet::default());
                spent += std::mem::take(&mut dense);
                (row, rows, width) = (0, 0, 0);
            }
            ("table-row", _) => {
                row += rows;
                (rows, column, columns) = (count("number-rows-repeated").min(1 << 20), 0, 0);
            }
            ("table-cell" | "covered-table-cell", Some(sheet)) => {
                column += columns;
                columns = count("number-columns-repeated").min(1 << 14);
                let position = (row as u32, column as u32);
                let more = (count("number-rows-spanned") as u32 - 1, count("number-columns-spanned") as u32 - 1);
                sheet.merges.extend((more != (0, 0)).then_some([position, more]));
                let has_value = attribute(&element, "value-type").is_some();
                let has_formula = attribute(&element, "formula").is_some();
                sheet.without_result.extend((has_formula && !has_value && rows * columns == 1).then_some(position));
                if has_value || has_formula || element.contains("value=") {
                    width = width.max(column + columns);
                    dense = (row + rows).saturating_mul(width).saturating_mul(DENSE_CELL_SIZE);
                    spent = spent
                        .saturating_add((element.len() as u64).saturating_sub(256).saturating_mul(3 * rows * columns));
                }
            }
            ("s", _) => spent = spent.saturating_add((3 * count("c")).saturating_mul(rows * columns)),
            _ => {}
        }
        limits.check_memory(spent.saturating_add(dense))?;
    }
}

/// XML that fails where a text runs on for longer than any cell may.
struct Bounded<R> {
    xml: R,
    since_tag: usize,
    limits: Limits,
}

impl<R> Bounded<R> {
    fn new(xml: R, limits: &Limits) -> Self {
        Self { xml, since_tag: 0, limits: *limits }
    }
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.xml.read(buffer)?;
        self.since_tag = memchr::memrchr(b'<', &buffer[..count]).map_or(self.since_tag + count, |_| 0);
        // An escaped character takes up to eight bytes.
        self.limits.check_cell(self.since_tag / 8).map_err(std::io::Error::other)?;
        Ok(count)
    }
}
