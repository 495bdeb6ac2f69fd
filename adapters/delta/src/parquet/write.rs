//! Writes a file whose columns are each encoded, or copied from another file as they are.

use std::sync::Arc;

use bytes::Bytes;
use deltalake_core::arrow::array::{Array, ArrayRef, UInt32Array};
use deltalake_core::arrow::compute::take;
use deltalake_core::arrow::row::{RowConverter, SortField};
use deltalake_core::parquet::arrow::ArrowWriter;
use deltalake_core::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use deltalake_core::parquet::basic::Compression;
use deltalake_core::parquet::column::writer::ColumnCloseResult;
use deltalake_core::parquet::file::metadata::ColumnChunkMetaData;
use deltalake_core::parquet::file::properties::{EnabledStatistics, WriterProperties};
use deltalake_core::parquet::file::writer::SerializedFileWriter;
use hashbrown::HashSet;
use landfall_core::Result;
use rayon::prelude::*;

use super::Opened;
use crate::convert::broken;
use crate::field::Layout;
use crate::skip;

/// A file and its statistics.
pub(crate) type Written = (Bytes, String);

/// One column of a row group.
pub(crate) enum Chunk<'a> {
    New(ArrayRef),
    /// The same as in this row group of this file.
    Same(&'a Opened, usize),
}

enum Encoded<'a> {
    New(Vec<ArrowColumnChunk>),
    Same(&'a Opened, &'a ColumnChunkMetaData, usize),
}

pub(crate) struct Writer {
    layout: Arc<Layout>,
    file: SerializedFileWriter<Vec<u8>>,
    encoders: ArrowRowGroupWriterFactory,
}

/// Whether a sample is so diverse that the column is likely to have tens of thousands of values.
fn seldom_repeats(column: &ArrayRef) -> bool {
    const SAMPLE: usize = 2048;
    let distinct = || {
        let rows: UInt32Array = (0..SAMPLE).map(|at| (at * column.len() / SAMPLE) as u32).collect();
        let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())]).ok()?;
        let sample = converter.convert_columns(&[take(column, &rows, None).ok()?]).ok()?;
        let filled = sample.iter().zip(rows.values()).filter(|(_, row)| column.is_valid(**row as usize));
        let filled: Vec<_> = filled.map(|(value, _)| value.data()).collect();
        let (count, distinct) = (filled.len(), filled.into_iter().collect::<HashSet<_>>().len());
        Some(count > SAMPLE / 2 && 50 * distinct > 49 * count)
    };
    column.len() >= 8 * SAMPLE && distinct() == Some(true)
}

impl Writer {
    pub(crate) fn new(layout: Arc<Layout>) -> Result<Self> {
        Self::for_values(layout, &[])
    }

    /// A writer for columns like these, if they are given. A dictionary is not tried for one that seldom repeats.
    pub(crate) fn for_values(layout: Arc<Layout>, columns: &[ArrayRef]) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            // A copied column brings no page index, and a file must have one for all its columns or for none.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        for (field, at) in layout.file_schema().fields().iter().zip(layout.written()) {
            if columns.get(at).is_some_and(seldom_repeats) {
                properties = properties.set_column_dictionary_enabled(vec![field.name().clone()].into(), false);
            }
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), layout.file_schema(), options).map_err(broken)?;
        let (file, encoders) = writer.into_serialized_writer().map_err(broken)?;
        Ok(Self { layout, file, encoders })
    }

    /// Adds a row group. `chunk` gives each column by its index in the layout, and is called on several threads.
    pub(crate) fn add<'a>(&mut self, chunk: impl Fn(usize) -> Result<Chunk<'a>> + Sync) -> Result<()> {
        let (columns, schema, stored) = (self.layout.written(), self.layout.file_schema(), self.file.schema_descr());
        let mut encoders: Vec<Vec<_>> = columns.iter().map(|_| Vec::new()).collect();
        for (leaf, encoder) in self
            .encoders
            .create_column_writers(self.file.flushed_row_groups().len())
            .map_err(broken)?
            .into_iter()
            .enumerate()
        {
            encoders[stored.get_column_root_idx(leaf)].push((stored.column(leaf), encoder));
        }
        let encode = |(at, encoders): (usize, Vec<(_, ArrowColumnWriter)>)| {
            let array = match chunk(columns[at])? {
                Chunk::New(array) => array,
                Chunk::Same(from, group) => match (from.whole_chunk(group, columns[at]), &encoders[..]) {
                    (Some(same), [(wanted, _)]) if same.column_descr_ptr() == *wanted => {
                        return Ok(Encoded::Same(from, same, from.rows(group)));
                    }
                    _ => from.column(group, columns[at])?,
                },
            };
            let leaves = compute_leaves(schema.field(at), &array).map_err(broken)?;
            let chunks = leaves
                .iter()
                .zip(encoders)
                .map(|(leaf, (_, mut encoder))| encoder.write(leaf).and_then(|()| encoder.close()));
            chunks.collect::<Result<_, _>>().map(Encoded::New).map_err(broken)
        };
        let encoded: Vec<_> =
            encoders.into_par_iter().enumerate().with_max_len(1).map(encode).collect::<Result<_>>()?;
        let mut group = self.file.next_row_group().map_err(broken)?;
        for column in encoded {
            match column {
                Encoded::New(chunks) => chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)),
                Encoded::Same(from, same, rows) => {
                    let (bytes_written, rows_written, metadata) =
                        (same.compressed_size() as u64, rows as u64, same.clone());
                    let close = ColumnCloseResult {
                        bytes_written,
                        rows_written,
                        metadata,
                        bloom_filter: None,
                        column_index: None,
                        offset_index: None,
                    };
                    group.append_column(&from.pieces, close)
                }
            }
            .map_err(broken)?;
        }
        group.close().map(drop).map_err(broken)
    }

    /// There is no file if it has no rows.
    pub(crate) fn finish(self) -> Result<Option<Written>> {
        if self.file.flushed_row_groups().is_empty() {
            return Ok(None);
        }
        let stats = skip::statistics(&self.layout, self.file.flushed_row_groups());
        Ok(Some((self.file.into_inner().map_err(broken)?.into(), stats)))
    }
}
