//! Workbooks: chooses the sheet or Excel table to read.

mod area;
mod block;
mod book;
mod grid;
mod heading;
mod html;
mod tables;
mod unfold;
mod xml;

use std::sync::Arc;

use globset::GlobBuilder;
use landfall_core::names::{same, suggestion};
use landfall_core::{Code, Error, Result};

pub(crate) use self::area::Area;
use self::block::Block;
pub(crate) use self::book::Book;
use crate::header::Needed;
use crate::{Batches, Header, ReadOptions};

/// How an xls file, or an encrypted workbook of any format, starts.
pub(crate) const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::input("it is damaged, or is still being written").caused_by(cause.to_string())
}

pub(crate) fn read(mut book: Book, options: &ReadOptions, needed: &Needed) -> Result<Batches> {
    let mut blocks = match &options.table {
        Some(name) => vec![named_table(&mut book, name, needed)?],
        None => choose(&mut book, options, needed)?,
    };
    if let Some(block) = blocks.first_mut().filter(|_| book.has_unread_tables && options.range.is_none()) {
        block.notes.push(
            "the ranges of Excel tables in xlsb files are not read; set `range` to leave out totals and notes".into(),
        );
    }
    let batches = blocks.into_iter().map(|block| block.batches(&options.limits, needed)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(batches.into_iter().flatten().map(Ok)))
}

fn named_table(book: &mut Book, name: &str, needed: &Needed) -> Result<Block> {
    let Some(table) = book.tables.iter().find(|table| same(&table.name, name)).cloned() else {
        let nearest = suggestion(name, book.tables.iter().map(|table| table.name.as_str()));
        return Err(Error::input(format!("it has no Excel table {name:?}{nearest}")));
    };
    Ok(Block::of_table(&table, &Arc::new(book.grid(&table.sheet)?), needed))
}

/// The blocks that name the most needed columns and, if any of them has rows, have rows.
fn best(mut blocks: Vec<Block>) -> (Vec<Block>, Vec<Block>) {
    let rank = |block: &Block| (block.named, block.has_rows());
    let top = blocks.iter().map(rank).max();
    (blocks.extract_if(.., |block| Some(rank(block)) == top).collect(), blocks)
}

fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() };
    names.take(5).map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ") + &more
}

/// The sheets that a setting picks, in the workbook's order, each with whether it was named outright.
fn picked(sheets: &[(String, bool)], setting: &str) -> Result<Vec<(String, bool)>> {
    let mut picks = vec![None; sheets.len()];
    for wanted in setting.split('/') {
        if let Some(at) = sheets.iter().position(|(name, _)| same(name, wanted)) {
            picks[at] = Some(true);
            continue;
        }
        let glob = GlobBuilder::new(if same(wanted, "all") { "*" } else { wanted }).case_insensitive(true).build();
        let glob = glob.ok().map(|glob| glob.compile_matcher());
        let matches = |at: &usize| sheets[*at].1 && glob.as_ref().is_some_and(|glob| glob.is_match(&sheets[*at].0));
        if (0..sheets.len()).filter(matches).inspect(|at| _ = picks[*at].get_or_insert(false)).count() == 0 {
            let nearest = suggestion(wanted, sheets.iter().map(|(name, _)| name.as_str()));
            return Err(Error::input(format!("it has no sheet {wanted:?}{nearest}")));
        }
    }
    Ok(sheets.iter().zip(picks).filter_map(|((name, _), is_named)| Some((name.clone(), is_named?))).collect())
}

fn choose(book: &mut Book, options: &ReadOptions, needed: &Needed) -> Result<Vec<Block>> {
    let sheets = match &options.sheet {
        Some(setting) => picked(&book.sheets(), setting)?,
        None => book.sheets().into_iter().filter(|(_, visible)| *visible).map(|(name, _)| (name, false)).collect(),
    };
    let is_named = |block: &Block| sheets.contains(&(block.sheet.clone(), true));
    let (mut blocks, mut failure, mut unread) = (Vec::new(), None, Vec::new());
    for (sheet, is_named) in &sheets {
        match on_sheet(book, sheet, options, needed)? {
            Ok(block) => blocks.extend(block),
            Err(error) if *is_named => return Err(error.on_sheet(sheet)),
            Err(error) => {
                unread.push(format!("sheet {sheet:?} was not read: {error}"));
                failure = failure.or(Some(error.on_sheet(sheet)));
            }
        }
    }
    // A sheet that makes no sense matters only if it could be the one that is wanted.
    let has_needed = blocks.iter().any(|block| block.named > 0);
    // Where several sheets are asked for, one with only values may be where a long table goes on.
    let may_go_on = |failure: &Error| options.sheet.is_some() && failure.code() == Code::NoHeader;
    if let Some(failure) = failure.filter(|failure| !has_needed || may_go_on(failure)) {
        return Err(failure);
    }
    let (mut chosen, mut others) = match options.sheet {
        Some(_) if blocks.iter().any(Block::has_rows) => {
            blocks.into_iter().partition(|block| block.named > 0 || !has_needed || is_named(block))
        }
        _ => best(blocks),
    };
    if chosen.len() > 1 && options.sheet.is_none() && chosen[0].has_rows() {
        let sheets = listed(chosen.iter().map(|block| block.sheet.as_str()));
        return Err(Error::input(format!(
            "several sheets could hold the table ({sheets}); set `sheet` to one of them, or to \"*\" for all"
        ))
        .coded(Code::SeveralSheets));
    }
    others.retain(Block::has_rows);
    let first = chosen.first_mut().ok_or_else(|| Error::input("it has no visible sheet with anything on it"))?;
    if !others.is_empty() {
        let sheets = listed(others.iter().map(|block| block.sheet.as_str()));
        first.notes.push(format!("sheets that lack the pipeline's columns were not read: {sheets}"));
    }
    chosen[0].notes.extend(unread);
    Ok(chosen)
}

/// The table on a sheet, if it has anything on it. The outer error refuses the file whatever its other sheets hold.
fn on_sheet(book: &mut Book, sheet: &str, options: &ReadOptions, needed: &Needed) -> Result<Result<Option<Block>>> {
    let at_sheet = |error: Error| error.on_sheet(sheet);
    let grid = Arc::new(book.grid(sheet).map_err(at_sheet)?);
    if grid.rows(Area::ALL).next().is_none() {
        return Ok(Ok(None));
    }
    let area = options.area()?;
    let header = match (options.header, &area) {
        (Header::Find, Some(area)) if *area.rows.start() > 0 => Header::Row(u64::from(*area.rows.start()) + 1),
        (header, _) => header,
    };
    let whole = || Block::find(sheet, &grid, area.clone().unwrap_or(Area::ALL), header, needed);
    let tables = book.tables.iter().filter(|table| table.sheet == sheet && area.is_none());
    let starts_at_header = |table: &&tables::ExcelTable| {
        header == Header::Find || header == Header::Row(u64::from(*table.area.rows.start()) + 1)
    };
    let (mut tables, _) =
        best(tables.filter(starts_at_header).map(|table| Block::of_table(table, &grid, needed)).collect());
    // An Excel table beside the real data, such as a list of choices, must not hide it.
    if tables.first().is_none_or(|table| table.named == 0) {
        match whole() {
            Ok(whole) if whole.named > 0 || tables.is_empty() => return Ok(Ok(Some(whole))),
            Err(error) if tables.is_empty() => return Ok(Err(error)),
            _ => {}
        }
    }
    let refusal = match &tables[..] {
        [table] if table.named == 0 && table.is_outnumbered() => Some(format!(
            "most of it is outside the Excel table {:?}; set `table` or `range`",
            table.table.as_deref().unwrap_or_default()
        )),
        [table] => table.row_left_out().map(|line| format!("row {line}")).or_else(|| table.column_left_out()).map(|place| {
            format!("{place} looks like data, but is outside the Excel table; extend the table, or set `table` or `range`")
        }),
        several => Some(format!("several Excel tables could be meant ({}); set `table`", listed(several.iter().map(|block| block.table.as_deref().unwrap_or_default())))),
    };
    match refusal {
        Some(refusal) if tables[0].named > 0 => Err(at_sheet(Error::input(refusal))),
        Some(refusal) => Ok(Err(Error::input(refusal))),
        None => Ok(Ok(tables.pop())),
    }
}
