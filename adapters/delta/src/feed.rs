//! The change data feed: what a commit makes of each row that it touches, however many steps that took.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use deltalake_core::arrow::array::{ArrayRef, BooleanArray, StringViewArray};
use deltalake_core::arrow::compute::filter;
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Result, Type};

use crate::convert::{broken, to_arrays};
use crate::desk::Desk;
use crate::edits::Piece;
use crate::field::{Field, Layout, Role};
use crate::files::{File, Files, Partition};
use crate::keys::digests;
use crate::part::Stored;

pub(crate) const FOLDER: &str = "_change_data";
/// The columns that a reader of the feed adds to the table's.
pub(crate) const COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

#[derive(Default)]
pub(crate) struct Feed {
    /// Whether each key that has been touched had a row before.
    had_row: HashMap<u128, bool>,
    /// Those rows. The files never enter the log.
    pub preimages: Vec<File>,
}

fn desk(files: &Files) -> Desk<'_> {
    Desk { files, folder: "_change_data/" }
}

fn digests_of(piece: &Piece, key: &[usize]) -> Result<Vec<u128>> {
    digests(&key.iter().map(|at| piece[*at].clone()).collect::<Vec<_>>())
}

fn chosen(piece: &[ArrayRef], is_chosen: impl Iterator<Item = bool>) -> Result<Piece> {
    let is_chosen: BooleanArray = is_chosen.map(Some).collect();
    piece.iter().map(|array| filter(array, &is_chosen).map_err(broken)).collect()
}

impl Feed {
    pub(crate) fn insert(&mut self, layout: &Layout, key: &[usize], rows: &DataFrame) -> Result<()> {
        for digest in digests(&to_arrays(rows, layout, key)?)? {
            self.had_row.entry(digest).or_insert(false);
        }
        Ok(())
    }

    pub(crate) async fn edit(
        &mut self,
        files: &Files,
        (layout, key): (&Arc<Layout>, &[usize]),
        preimages: Vec<(Partition, Piece)>,
    ) -> Result<()> {
        let (mut first, mut touched) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (partition, piece) in preimages {
            let digests = digests_of(&piece, key)?;
            let is_first = digests.iter().map(|digest| !self.had_row.contains_key(digest));
            first.entry(partition).or_default().push(chosen(&piece, is_first)?);
            touched.extend(digests);
        }
        for digest in touched {
            self.had_row.entry(digest).or_insert(true);
        }
        for (partition, pieces) in first {
            self.preimages.extend(desk(files).write(layout, pieces, Some(partition)).await?);
        }
        Ok(())
    }

    /// The files of the feed. There are none if the commit only adds files, which readers take as inserts.
    pub(crate) async fn finish(self, files: &Files, rows: &Stored, key: &[usize]) -> Result<Vec<File>> {
        if self.preimages.is_empty() {
            return Ok(Vec::new());
        }
        let (mut written, mut has_row) = (Vec::new(), HashSet::new());
        for file in rows.files.iter().filter(|file| files.is_new(&file.path)) {
            let label = |digest| {
                let had_row = *self.had_row.get(&digest)?;
                has_row.insert(digest);
                Some(if had_row { "update_postimage" } else { "insert" })
            };
            written.extend(labelled(files, (&rows.layout, key), file, label).await?);
        }
        for file in &self.preimages {
            let label = |digest| Some(if has_row.contains(&digest) { "update_preimage" } else { "delete" });
            written.extend(labelled(files, (&rows.layout, key), file, label).await?);
        }
        Ok(written)
    }
}

/// Writes the rows of a file to which `label` gives a type of change.
async fn labelled(
    files: &Files,
    (layout, key): (&Arc<Layout>, &[usize]),
    file: &File,
    mut label: impl FnMut(u128) -> Option<&'static str>,
) -> Result<Vec<File>> {
    let opened = desk(files).open(layout, file.clone(), &layout.all()).await?;
    let decode = move || opened.groups().map(|group| opened.piece(group)).collect::<Result<Vec<_>>>();
    let mut pieces = Vec::new();
    for mut piece in files.workers.run(decode).await? {
        let labels: Vec<_> = digests_of(&piece, key)?.into_iter().map(&mut label).collect();
        piece.push(Arc::new(StringViewArray::from(labels.clone())));
        pieces.push(chosen(&piece, labels.iter().map(Option::is_some))?);
    }
    let mut layout = Layout::clone(layout);
    layout.fields.push(Field::outside_schema(COLUMNS[0], Type::Text, Role::Plain));
    desk(files).write(&Arc::new(layout), pieces, Some(file.partition.clone())).await
}
