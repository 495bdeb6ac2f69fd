//! A file's entry in the ledger: which one it is, and what it says once the file is loaded.

use std::collections::BTreeSet;

use super::namesakes::are_in_series;
use super::read::{Likeness, ReadExtract};
use super::staging::StagedExtract;
use crate::names::fold;
use crate::plan::Ledger;
use crate::stage::digest::hex;
use crate::store::records::FileRow;

/// How many earlier contents of an overwritten file are known again.
const EARLIER_CONTENTS: usize = 100;

/// How a file that was read compares with an entry.
fn likeness(file: &FileRow, read: &ReadExtract) -> Likeness {
    // Format 1 read some files otherwise, so there a move shows only in the ETag and the time.
    let is_same_file = file.path == read.origin.name || (file.is_format_1() && file.as_of == read.origin.as_of);
    let has_same_bytes = is_same_file && Some(&*file.etag) == read.origin.etag();
    let contents = read.contents.as_ref();
    if has_same_bytes
        || file.cells_digest == hex(read.cells_digest)
        || contents.is_some_and(|contents| file.values_digest == hex(contents.values))
    {
        return Likeness::Same;
    }
    match contents.map(|contents| contents.sums.rows()) {
        Some(rows) if !rows.is_empty() && file.rows_digest.as_ref() == Some(&rows) => Likeness::Rearranged,
        _ => Likeness::Edited,
    }
}

/// Finds a file's entry, by as much as is known of its contents: the one with its name, or one that has gone and
/// had its rows. If the rows are known, the file gets back the as-of time that they were loaded with.
///
/// With `has_own_time`, a file with another time than the one that has gone is not that one.
pub(crate) fn identify(ledger: &mut Ledger, read: &mut ReadExtract, has_own_time: bool) {
    let name = read.origin.name.clone();
    let is_alike = |file: &&FileRow| likeness(file, read) != Likeness::Edited;
    let was_moved = |file: &&FileRow| {
        let has_other_time = (has_own_time || are_in_series(&file.path, &name)) && file.as_of != read.origin.as_of;
        file.gone && is_alike(file) && !has_other_time
    };
    let digests: Vec<_> = read.digests().into_iter().chain(read.origin.etag().map(String::from)).collect();
    let gone = digests.iter().flat_map(|digest| ledger.gone_with(digest));
    let moved = || gone.filter(was_moved).max_by_key(|file| file.as_of);
    let named = ledger.by_path(&name);
    let Some(before) = named.filter(is_alike).or_else(moved).cloned() else {
        read.source = ledger.id_for(&name);
        read.before = named.filter(|file| file.load_id > 0).map(|file| (file.clone(), Likeness::Edited));
        return;
    };
    let likeness = likeness(&before, read);
    ledger.relocate(&before, &name);
    read.source.clone_from(&before.id);
    if !read.origin.is_dated() {
        read.origin.as_of = before.as_of;
    }
    read.before = (before.load_id > 0).then_some((before, likeness));
}

/// A file's entry, with what it holds now.
fn entry(ledger: &Ledger, read: &ReadExtract) -> FileRow {
    let mut file = ledger.get(&read.source).cloned().unwrap_or_default();
    file.pipeline.clone_from(&ledger.pipeline);
    file.id.clone_from(&read.source);
    file.path.clone_from(&read.origin.name);
    file.etag = read.origin.etag().unwrap_or_default().into();
    file.cells_digest = hex(read.cells_digest);
    file.settings.clone_from(&ledger.settings);
    file.rows_digest.get_or_insert_default();
    if let Some(contents) = &read.contents {
        file.values_digest = hex(contents.values);
        file.rows_digest = Some(contents.sums.rows());
        file.keys_digest = Some(contents.sums.keys());
        file.headers = Some(serde_json::json!(contents.headers).to_string());
    }
    file
}

/// Notes a file that holds nothing new, so that it is not opened again.
pub(crate) fn refresh(ledger: &mut Ledger, read: &ReadExtract) {
    ledger.set(entry(ledger, read));
}

fn staged_entry(ledger: &Ledger, StagedExtract { read, sheets, .. }: &StagedExtract) -> FileRow {
    let columns: BTreeSet<_> =
        sheets.iter().flat_map(|sheet| &sheet.columns).map(|column| fold(&column.name)).collect();
    FileRow {
        as_of: read.origin.as_of,
        columns: serde_json::json!(columns).to_string(),
        rows_read: read.rows,
        loaded_as: read.loaded_as.clone(),
        ..entry(ledger, read)
    }
}

/// Gives a new file its id before it is loaded, so that it keeps it if it is renamed after a crash.
pub(crate) fn reserve(ledger: &mut Ledger, extract: &StagedExtract) {
    if ledger.get(&extract.read.source).is_none() {
        ledger.set(FileRow { retry: true, ..staged_entry(ledger, extract) });
    }
}

/// Enters a file whose rows have been merged.
pub(crate) fn record(ledger: &mut Ledger, extract: &StagedExtract, load_id: i64, rejected: u64, retry: bool) {
    let mut file = FileRow { load_id, rejected, retry, ..staged_entry(ledger, extract) };
    if let Some((before, _)) = &extract.read.before {
        file.overwritten = before.overwritten;
        file.earlier_digests.clone_from(&before.earlier_digests);
    }
    match &extract.read.before {
        Some((before, Likeness::Same))
            if file.first_load_id > 0 && (before.settings == ledger.settings || before.is_format_1()) => {}
        Some((before, Likeness::Edited)) => {
            let kept = before.rows_digest.iter().map(String::as_str).chain(before.earlier()).take(EARLIER_CONTENTS);
            file.earlier_digests = Some(kept.collect::<Vec<_>>().join(" "));
            file.first_load_id = load_id;
            file.overwritten = true;
        }
        _ => file.first_load_id = load_id,
    }
    ledger.set(file);
}
