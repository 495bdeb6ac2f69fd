//! XML Spreadsheet 2003, which reporting tools save under a workbook's name.

use calamine::DataRef;
use landfall_core::{Error, Result};
use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

use super::damaged;
use super::grid::{Grid, NO_RESULT, Sheet};
use crate::Limits;

/// The attribute with this name, in any namespace.
pub(super) fn attribute(element: &BytesStart<'_>, name: &str) -> Option<String> {
    let found =
        element.attributes().with_checks(false).flatten().find(|found| found.key.local_name().as_ref() == name)?;
    Some(found.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
}

/// The cell being read.
#[derive(Default)]
struct OpenCell {
    position: (u32, u32),
    has_formula: bool,
    /// Its type, once its data has begun.
    kind: Option<String>,
    text: String,
}

impl OpenCell {
    fn push_to(self, grid: &mut Grid) -> Result<()> {
        let Self { position, text, .. } = self;
        let value = match self.kind.as_deref() {
            Some("String") => DataRef::String(text),
            _ if text.is_empty() && self.has_formula => return grid.push_error(position, NO_RESULT),
            Some("Error") => return grid.push_error(position, &text),
            Some("Number") => text.trim().parse().map_or(DataRef::String(text), DataRef::Float),
            Some("Boolean") => DataRef::Bool(matches!(text.trim(), "1" | "true")),
            // A time of day is written on Excel's day 0.
            Some("DateTime") => DataRef::DateTimeIso(text.trim().trim_start_matches("1899-12-31T").into()),
            _ => DataRef::String(text),
        };
        grid.push(position, &value)
    }
}

pub(super) fn read(markup: &str, limits: Limits) -> Result<Vec<Sheet>> {
    let mut xml = quick_xml::Reader::from_str(markup);
    xml.config_mut().expand_empty_elements = true;
    let (mut sheets, mut cell) = (Vec::<Sheet>::new(), OpenCell::default());
    let (mut row, mut next_row, mut next_column, mut in_data) = (0, 0, 0, false);
    loop {
        match (xml.read_event().map_err(damaged)?, sheets.last_mut()) {
            (Event::Start(element), sheet) => {
                let number = |name| attribute(&element, name).and_then(|number| number.parse::<u32>().ok());
                let index = |next: u32| number("Index").map_or(next, |index| index.saturating_sub(1));
                match (element.local_name().as_ref(), sheet) {
                    ("Worksheet", last) => {
                        let grid = Grid::new(false, last.map_or(markup.len() as u64, |last| last.grid.spent), limits);
                        sheets.push(Sheet {
                            name: attribute(&element, "Name").unwrap_or_default(),
                            is_visible: true,
                            grid,
                        });
                        next_row = 0;
                    }
                    ("Row", _) => {
                        row = index(next_row);
                        next_row = row.saturating_add(number("Span").unwrap_or(0)).saturating_add(1);
                        next_column = 0;
                    }
                    ("Cell", Some(sheet)) => {
                        let position = (row, index(next_column));
                        let more = (number("MergeDown").unwrap_or(0), number("MergeAcross").unwrap_or(0));
                        sheet.grid.merge(position, more)?;
                        next_column = position.1.saturating_add(more.1).saturating_add(1);
                        cell = OpenCell {
                            position,
                            has_formula: attribute(&element, "Formula").is_some(),
                            ..OpenCell::default()
                        };
                    }
                    ("Data", _) => {
                        cell.kind = attribute(&element, "Type");
                        in_data = true;
                    }
                    ("Comment", _) => _ = xml.read_to_end(element.name()).map_err(damaged)?,
                    ("Visible", Some(sheet)) => {
                        sheet.is_visible = !xml.read_text(element.name()).map_err(damaged)?.contains("Hidden")
                    }
                    _ => {}
                }
            }
            (Event::Text(text), _) if in_data => cell.text.push_str(&text.xml10_content()),
            (Event::CData(text), _) if in_data => cell.text.push_str(&text.xml10_content()),
            (Event::GeneralRef(name), _) if in_data => {
                cell.text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(damaged)?);
            }
            (Event::End(element), sheet) => match (element.local_name().as_ref(), sheet) {
                ("Data", _) => in_data = false,
                ("Cell", Some(sheet)) => std::mem::take(&mut cell).push_to(&mut sheet.grid)?,
                ("Workbook", _) => return Ok(sheets),
                _ => {}
            },
            (Event::Eof, _) => return Err(Error::input("it is XML that is cut short, or is still being written")),
            _ => {}
        }
    }
}
