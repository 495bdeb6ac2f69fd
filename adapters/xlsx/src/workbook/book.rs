//! Opens a workbook of any format, and reads its sheets into grids.

use std::io::{Cursor, Read};

use bytes::Bytes;
use calamine::{Data, DataRef, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx};
use landfall_core::{Error, Result};
use zip::ZipArchive;

use super::COMPOUND_FILE;
use super::grid::Grid;
use super::tables::{self, ExcelTable};
use crate::Limits;

pub(super) struct Book {
    reader: Sheets<Cursor<Bytes>>,
    limits: Limits,
    pub tables: Vec<ExcelTable>,
    /// Whether it has Excel tables whose ranges are not known.
    pub has_unread_tables: bool,
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::input("it is damaged, or is still being written").caused_by(cause.to_string())
}

fn protected() -> Error {
    Error::input("it is encrypted with a password; save it without one")
}

impl Book {
    pub(super) fn open(bytes: Bytes, limits: Limits) -> Result<Self> {
        if bytes.starts_with(COMPOUND_FILE) {
            return Self::open_xls(bytes, limits);
        }
        let mut zip = ZipArchive::new(Cursor::new(bytes.clone())).map_err(damaged)?;
        // The archive's reader never gives more than a part declares.
        let sizes = (0..zip.len()).map(|part| zip.by_index_raw(part).map(|part| part.size()));
        limits.check_unpacked(
            sizes.collect::<Result<Vec<_>, _>>().map_err(damaged)?.into_iter().fold(0, u64::saturating_add),
        )?;

        let has = |ending: &str| zip.file_names().flatten().any(|name| name.to_ascii_lowercase().contains(ending));
        let (file, has_tables) = (Cursor::new(bytes), has("xl/tables/"));
        let book = |reader, has_unread_tables| Self { reader, limits, tables: Vec::new(), has_unread_tables };
        if has("workbook.bin") {
            return Ok(book(Sheets::Xlsb(Xlsb::new(file).map_err(damaged)?), has_tables));
        }
        if zip.index_for_name("content.xml").is_some() {
            let is_protected = |error: &_| matches!(error, calamine::OdsError::Password);
            let ods =
                Ods::new(file).map_err(|error| if is_protected(&error) { protected() } else { damaged(error) })?;
            return Ok(book(Sheets::Ods(ods), false));
        }
        let mut xlsx = Xlsx::new(file).map_err(damaged)?;
        let mut tables = tables::of_xlsx(&mut zip).ok_or_else(|| Error::input("one of its Excel tables is damaged"))?;
        if let [sheet] = &xlsx.sheet_names()[..] {
            tables.iter_mut().for_each(|table| table.sheet = sheet.clone());
        } else if !tables.is_empty() {
            xlsx.load_tables().map_err(damaged)?;
            for sheet in xlsx.sheet_names() {
                let names = xlsx.table_names_in_sheet(&sheet);
                tables
                    .iter_mut()
                    .filter(|table| names.contains(&&table.name))
                    .for_each(|table| table.sheet = sheet.clone());
            }
        }
        Ok(Self { tables, ..book(Sheets::Xlsx(xlsx), false) })
    }

    fn open_xls(bytes: Bytes, limits: Limits) -> Result<Self> {
        let mut stream = Vec::new();
        if let Ok(mut file) = cfb::CompoundFile::open(Cursor::new(&bytes)) {
            if file.exists("EncryptedPackage") {
                return Err(protected());
            }
            // Only tables are looked for here. Whether the workbook is sound is for its own reader to say.
            let _ = file
                .open_stream("Workbook")
                .and_then(|workbook| workbook.take(bytes.len() as u64).read_to_end(&mut stream));
        }
        let is_protected = |error: &_| matches!(error, calamine::XlsError::Password);
        let xls = Xls::new(Cursor::new(bytes))
            .map_err(|error| if is_protected(&error) { protected() } else { damaged(error) })?;
        Ok(Self {
            tables: tables::of_xls(&stream, &xls.sheet_names()),
            reader: Sheets::Xls(xls),
            limits,
            has_unread_tables: false,
        })
    }

    /// The name of each worksheet, and whether it is visible.
    pub(super) fn sheets(&self) -> Vec<(String, bool)> {
        let worksheets = self.reader.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        worksheets.map(|sheet| (sheet.name.clone(), sheet.visible == SheetVisible::Visible)).collect()
    }

    pub(super) fn grid(&mut self, sheet: &str) -> Result<Grid> {
        let mut grid = Grid::new(
            match &self.reader {
                Sheets::Xlsx(book) => book.has_1904_epoch(),
                Sheets::Xlsb(book) => book.has_1904_epoch(),
                Sheets::Xls(book) => book.has_1904_epoch(),
                Sheets::Ods(_) => false,
            },
            self.limits,
        );
        match &mut self.reader {
            Sheets::Xlsx(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
                while let Some(cell) = cells.next_cell().map_err(damaged)? {
                    grid.push(cell.get_position(), cell.get_value())?;
                }
            }
            Sheets::Xlsb(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
                while let Some(cell) = cells.next_cell().map_err(damaged)? {
                    grid.push(cell.get_position(), cell.get_value())?;
                }
            }
            book => {
                let range = book.worksheet_range(sheet).map_err(damaged)?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, value) in range.used_cells() {
                    grid.push((top + row as u32, left + column as u32), &borrowed(value))?;
                }
            }
        }
        Ok(grid.finish())
    }
}

fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(serial) => DataRef::DateTime(*serial),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}
