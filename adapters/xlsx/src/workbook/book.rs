//! Opens a workbook of any format, and reads its sheets into grids.

use std::io::{Cursor, Read};

use bytes::Bytes;
use calamine::{Data, DataRef, Dimensions, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsb, Xlsx};
use landfall_core::{Error, Result};
use zip::ZipArchive;

use super::grid::{Grid, NO_RESULT, Sheet};
use super::tables::{self, ExcelTable};
use super::unfold::{self, OdsSheet};
use super::{COMPOUND_FILE, damaged, html, xml};
use crate::Limits;

/// The bytes that the library and the grid take for each place between the corners of an xls sheet.
const XLS_CELL_SIZE: u64 = 96;

enum Source {
    Library(Box<Sheets<Cursor<Bytes>>>),
    Markup(Vec<Sheet>),
}

pub(crate) struct Book {
    source: Source,
    limits: Limits,
    /// The bytes that it has unfolded to so far.
    spent: u64,
    xlsx: Option<unfold::Xlsx>,
    ods: Vec<OdsSheet>,
    pub(super) tables: Vec<ExcelTable>,
    /// Whether it has Excel tables whose ranges are not known.
    pub(super) has_unread_tables: bool,
}

fn protected() -> Error {
    Error::input("it is encrypted with a password; save it without one")
}

impl Book {
    fn new(source: Source, limits: Limits) -> Self {
        let (xlsx, ods, tables) = Default::default();
        Self { source, limits, spent: 0, xlsx, ods, tables, has_unread_tables: false }
    }

    fn of(reader: Sheets<Cursor<Bytes>>, limits: Limits) -> Self {
        Self::new(Source::Library(Box::new(reader)), limits)
    }

    pub(crate) fn of_markup(markup: &str, limits: Limits) -> Result<Self> {
        let is_xml = markup.contains("urn:schemas-microsoft-com:office:spreadsheet") && markup.contains("Workbook");
        let is_html = || markup.contains("<td") || markup.contains("<TD");
        let sheets = if is_xml && !is_html() { xml::read(markup, limits) } else { html::read(markup, limits) };
        Ok(Self::new(Source::Markup(sheets?), limits))
    }

    pub(crate) fn open(bytes: Bytes, limits: Limits) -> Result<Self> {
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
        let (has_tables, is_binary) = (has("xl/tables/"), has("workbook.bin"));
        let file = Cursor::new(bytes);
        if zip.index_for_name("content.xml").is_some() {
            let is_encrypted = zip.by_name("META-INF/manifest.xml").is_ok_and(|manifest| {
                std::io::read_to_string(manifest.take(1 << 20)).is_ok_and(|text| text.contains("encryption-data"))
            });
            if is_encrypted {
                return Err(protected());
            }
            let ods = unfold::ods(zip.by_name("content.xml").map_err(damaged)?, &limits)?;
            return Ok(Self { ods, ..Self::of(Sheets::Ods(Ods::new(file).map_err(damaged)?), limits) });
        }
        let parts = unfold::Xlsx::open(zip.clone(), &limits)?;
        let book = |reader| Self { spent: parts.held, xlsx: Some(parts), ..Self::of(reader, limits) };
        if is_binary {
            return Ok(Self { has_unread_tables: has_tables, ..book(Sheets::Xlsb(Xlsb::new(file).map_err(damaged)?)) });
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
        Ok(Self { tables, ..book(Sheets::Xlsx(xlsx)) })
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
        let mut options = XlsOptions::default();
        options.max_cells = (limits.memory / XLS_CELL_SIZE) as usize;
        let xls = Xls::new_with_options(Cursor::new(bytes), options).map_err(|error| match error {
            calamine::XlsError::Password => protected(),
            calamine::XlsError::CellLimitExceeded { .. } => {
                limits.check_memory(u64::MAX).err().unwrap_or_else(|| damaged(error))
            }
            error => damaged(error),
        })?;
        Ok(Self { tables: tables::of_xls(&stream, &xls.sheet_names()), ..Self::of(Sheets::Xls(xls), limits) })
    }

    /// The name of each worksheet, and whether it is visible.
    pub(super) fn sheets(&self) -> Vec<(String, bool)> {
        match &self.source {
            Source::Markup(sheets) => sheets.iter().map(|sheet| (sheet.name.clone(), sheet.is_visible)).collect(),
            Source::Library(reader) => {
                let worksheets = reader.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
                worksheets.map(|sheet| (sheet.name.clone(), sheet.visible == SheetVisible::Visible)).collect()
            }
        }
    }

    /// A sheet's cells. Each is asked for once.
    pub(super) fn grid(&mut self, sheet: &str) -> Result<Grid> {
        let reader = match &mut self.source {
            Source::Library(reader) => &mut **reader,
            Source::Markup(sheets) => {
                let at = sheets.iter().position(|read| read.name == sheet);
                return sheets.remove(at.ok_or_else(|| Error::internal("a sheet was read twice"))?).grid.finish();
            }
        };
        let from_1904 = match reader {
            Sheets::Xlsx(book) => book.has_1904_epoch(),
            Sheets::Xlsb(book) => book.has_1904_epoch(),
            Sheets::Xls(book) => book.has_1904_epoch(),
            Sheets::Ods(_) => false,
        };
        let mut grid = Grid::new(from_1904, self.spent, self.limits);
        let merges = match reader {
            Sheets::Xlsx(book) => {
                let (parts, limits, mut marks) = (&mut self.xlsx, &self.limits, Ok(None));
                let has_empty = rayon::in_place_scope(|scope| {
                    scope.spawn(|_| marks = parts.as_mut().map(|parts| parts.marks(limits)).transpose());
                    read_xlsx(book, sheet, &mut grid)
                });
                let marks = marks?.unwrap_or_default();
                read_xlsx_marks(
                    book,
                    sheet,
                    unfold::Marks { has_formulas: has_empty? && marks.has_formulas, ..marks },
                    &mut grid,
                )?
            }
            Sheets::Xlsb(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
                while let Some(cell) = cells.next_cell().map_err(damaged)? {
                    grid.push(cell.get_position(), cell.get_value())?;
                }
                drop(cells);
                book.merge_cells_by_sheet_name(sheet).map_err(damaged)?
            }
            Sheets::Xls(book) => {
                read_dense(&book.worksheet_range(sheet).map_err(damaged)?, &mut grid)?;
                book.merge_cells_by_sheet_name(sheet).map_err(damaged)?
            }
            Sheets::Ods(book) => {
                let unread = book.sheet_names().iter().position(|name| name == sheet).and_then(|at| self.ods.get(at));
                if let Some(unread) = unread {
                    unread.without_result.iter().try_for_each(|position| grid.push_error(*position, NO_RESULT))?;
                    unread.merges.iter().try_for_each(|[position, more]| grid.merge(*position, *more))?;
                }
                read_dense(&book.worksheet_range(sheet).map_err(damaged)?, &mut grid)?;
                Vec::new()
            }
        };
        for Dimensions { start, end } in merges {
            grid.merge(start, (end.0.saturating_sub(start.0), end.1.saturating_sub(start.1)))?;
        }
        let grid = grid.finish()?;
        self.spent = grid.spent;
        Ok(grid)
    }
}

/// Reads a sheet's cells, and says whether some have no value.
fn read_xlsx(book: &mut Xlsx<Cursor<Bytes>>, sheet: &str, grid: &mut Grid) -> Result<bool> {
    let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
    // The format `0000` shows 580 as the code 0580, and a text export has it so.
    let zeros = |style: &calamine::Style| {
        let code = style.number_format.as_ref().map_or("", |format| &format.format_code);
        if code.len() <= 32 && code.bytes().all(|byte| byte == b'0') { code.len() } else { 0 }
    };
    let (widths, mut has_empty): (Vec<_>, _) = (cells.styles().iter().map(zeros).collect(), false);
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        has_empty |= *cell.get_value() == DataRef::Empty;
        match (cell.get_value(), widths.get(style)) {
            (DataRef::Float(number), Some(&width @ 2..))
                if number.fract() == 0.0 && (0.0..10_f64.powi(width.min(16) as i32 - 1)).contains(number) =>
            {
                grid.push(cell.get_position(), &DataRef::String(format!("{number:0width$}")))?;
            }
            (value, _) => grid.push(cell.get_position(), value)?,
        }
    }
    Ok(has_empty)
}

/// Adds a sheet's formulas that have no result, and returns its merged cells. The library needs a pass for each.
fn read_xlsx_marks(
    book: &mut Xlsx<Cursor<Bytes>>,
    sheet: &str,
    marks: unfold::Marks,
    grid: &mut Grid,
) -> Result<Vec<Dimensions>> {
    if marks.has_formulas {
        let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                grid.push_error(cell.pos, NO_RESULT)?;
            }
        }
    }
    if marks.has_merges { book.merge_cells_by_sheet_name(sheet).map_err(damaged) } else { Ok(Vec::new()) }
}

fn read_dense(range: &calamine::Range<Data>, grid: &mut Grid) -> Result<()> {
    let (top, left) = range.start().unwrap_or_default();
    range
        .used_cells()
        .try_for_each(|(row, column, value)| grid.push((top + row as u32, left + column as u32), &borrowed(value)))
}

fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::String(text.clone()),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(serial) => DataRef::DateTime(*serial),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}
