//! HTML tables, which reporting tools save under a workbook's name. They stand one under another, as Excel shows them.

use calamine::DataRef;
use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use landfall_core::{Error, Result};

use super::grid::{Grid, Sheet};
use crate::Limits;

/// The cell being read.
struct OpenCell {
    position: (u32, u32),
    text: String,
    /// The whole value of a number that Excel shows rounded.
    number: Option<f64>,
    is_header: bool,
}

struct Page {
    sheets: Vec<Sheet>,
    grid: Grid,
    limits: Limits,
    next_row: u32,
    next_column: u32,
    /// For each column, the first row that no cell from above spans.
    free_from: Vec<u32>,
    cell: Option<OpenCell>,
    /// The cells of the row being read, which are placed when it ends.
    row: Vec<OpenCell>,
    /// The sheet's first row of header cells, and whether the table being read has had a row yet.
    header: Option<Vec<String>>,
    is_first_row: bool,
    /// Whether that table has had a row with several filled cells.
    has_wide_row: bool,
    open_tables: usize,
    /// How many of those are inside a cell of a row of data, and only give it their text.
    inner_tables: usize,
}

fn attribute<T: std::str::FromStr>(tag: &StartTag<()>, name: &str) -> Option<T> {
    std::str::from_utf8(tag.attributes.get(name.as_bytes())?).ok()?.trim().parse().ok()
}

impl Page {
    fn write(&mut self, text: &str) {
        if let Some(cell) = &mut self.cell {
            cell.text.push_str(text);
        }
    }

    /// Whether the cell being read is in a row of data, and not one that lays out the page.
    fn is_in_data(&self) -> bool {
        self.cell.is_some() && (!self.row.is_empty() || self.has_wide_row)
    }

    fn end_cell(&mut self) {
        if let Some(mut cell) = self.cell.take() {
            let lines: Vec<_> =
                cell.text.split('\n').map(|line| line.split_ascii_whitespace().collect::<Vec<_>>().join(" ")).collect();
            cell.text = landfall_core::names::trim(&lines.join("\n")).into();
            // Excel gives a date its serial number too, which says less than the text.
            cell.number.take_if(|_| !crate::labels::is_figure(&landfall_core::Value::Text(&cell.text)));
            self.row.extend((!cell.text.is_empty()).then_some(cell));
        }
    }

    fn end_row(&mut self) -> Result<()> {
        self.end_cell();
        let row = std::mem::take(&mut self.row);
        self.has_wide_row |= row.len() > 1;
        // A table with other headers is another table. One with the same goes on, as after a page break.
        if std::mem::take(&mut self.is_first_row) && row.len() > 1 && row.iter().all(|cell| cell.is_header) {
            let header: Vec<_> = row.iter().map(|cell| cell.text.clone()).collect();
            if self.header.replace(header.clone()).is_some_and(|earlier| earlier != header) {
                self.end_sheet();
            }
        }
        row.into_iter().try_for_each(|cell| {
            self.grid.push(cell.position, &cell.number.map_or(DataRef::String(cell.text), DataRef::Float))
        })
    }

    fn end_sheet(&mut self) {
        let mut next = Grid::new(false, self.grid.spent, self.limits);
        next.merges.clone_from(&self.grid.merges);
        let grid = std::mem::replace(&mut self.grid, next);
        self.sheets.push(Sheet { name: format!("Table {}", self.sheets.len() + 1), is_visible: true, grid });
    }

    fn start_row(&mut self) -> Result<()> {
        if self.next_column > 0 {
            self.end_row()?;
        }
        self.next_row += 1;
        self.next_column = 0;
        Ok(())
    }

    fn start_cell(&mut self, tag: &StartTag<()>) -> Result<()> {
        self.end_cell();
        let row = self.next_row.saturating_sub(1);
        while self.free_from.get(self.next_column as usize).is_some_and(|free| *free > row) {
            self.next_column += 1;
        }
        let span = |name, most: u32| attribute::<u32>(tag, name).unwrap_or(1).clamp(1, most);
        let (position, rows, columns) = ((row, self.next_column), span("rowspan", 65_534), span("colspan", 1000));
        self.next_column += columns;
        self.limits.check_columns(position.1 as usize + 1)?;
        self.free_from.resize(self.free_from.len().max(self.next_column as usize), 0);
        self.free_from[position.1 as usize..self.next_column as usize].fill(row.saturating_add(rows));
        self.cell = Some(OpenCell {
            position,
            text: String::new(),
            number: attribute(tag, "x:num"),
            is_header: *tag.name == b"th",
        });
        self.grid.merge(position, (rows - 1, columns - 1))
    }

    fn start(&mut self, tag: &StartTag<()>) -> Result<()> {
        match &tag.name[..] {
            b"table" if self.inner_tables > 0 || self.is_in_data() => self.inner_tables += 1,
            b"br" | b"p" | b"div" | b"li" => self.write("\n"),
            _ if self.inner_tables > 0 => self.write(" "),
            b"table" => {
                self.end_row()?;
                self.free_from.clear();
                self.next_column = 0;
                self.is_first_row = true;
                self.has_wide_row = false;
                self.open_tables += 1;
            }
            b"tr" => self.start_row()?,
            b"td" | b"th" if self.open_tables > 0 => self.start_cell(tag)?,
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, name: &[u8]) -> Result<()> {
        match name {
            b"table" if self.inner_tables > 0 => self.inner_tables -= 1,
            b"table" => {
                self.start_row()?;
                self.open_tables = self.open_tables.saturating_sub(1);
                self.has_wide_row = false;
            }
            b"td" | b"th" if self.inner_tables == 0 => self.end_cell(),
            _ => {}
        }
        Ok(())
    }
}

pub(super) fn read(markup: &str, limits: Limits) -> Result<Vec<Sheet>> {
    let mut page = Page {
        sheets: Vec::new(),
        grid: Grid::new(false, markup.len() as u64, limits),
        limits,
        next_row: 0,
        next_column: 0,
        free_from: Vec::new(),
        cell: None,
        row: Vec::new(),
        header: None,
        is_first_row: false,
        has_wide_row: false,
        open_tables: 0,
        inner_tables: 0,
    };
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut is_code = false;
    for Ok(token) in Tokenizer::new_with_emitter(markup, emitter) {
        match token {
            Token::StartTag(tag) => {
                is_code = matches!(&tag.name[..], b"script" | b"style");
                page.start(&tag)?;
            }
            Token::EndTag(tag) => {
                is_code = false;
                page.end(&tag.name)?;
            }
            Token::String(text) if !is_code => page.write(&String::from_utf8_lossy(&text).replace('\n', " ")),
            _ => {}
        }
    }
    match (page.next_row, page.open_tables) {
        (0, _) => Err(Error::input("it is a web page or XML with no table, whatever its name says")),
        (_, 1..) => Err(Error::input("it is a web page whose table is cut short, or is still being written")),
        _ => {
            page.end_sheet();
            Ok(page.sheets)
        }
    }
}
