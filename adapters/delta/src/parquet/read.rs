//! Fetches and decodes only the columns that are asked for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use deltalake_core::arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, UInt32Array, new_null_array,
};
use deltalake_core::arrow::compute::{CastOptions, cast_with_options, filter, take};
use deltalake_core::arrow::datatypes::{DataType, FieldRef, Int64Type, Schema, TimeUnit};
use deltalake_core::kernel::schema::cast_record_batch;
use deltalake_core::parquet::arrow::ProjectionMask;
use deltalake_core::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use deltalake_core::parquet::errors::ParquetError;
use deltalake_core::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use deltalake_core::parquet::file::reader::{ChunkReader, Length};
use deltalake_core::parquet::schema::types::TypePtr;
use landfall_core::{Error, Result};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::convert::{broken, partition_value};
use crate::field::{Field, Layout, Role};
use crate::files::{File, Files};

/// The end of a file that is read first. It holds the footer, or all of a small file.
const TAIL: u64 = 256 << 10;

/// The pieces of a file that have been fetched, by where they start.
#[derive(Clone)]
pub(super) struct Pieces(u64, Vec<(u64, Bytes)>);

impl Pieces {
    /// All that is at hand from a place on.
    fn rest(&self, start: u64) -> Bytes {
        let rests = self.1.iter().filter(|(at, bytes)| (*at..at + bytes.len() as u64).contains(&start));
        rests.map(|(at, bytes)| bytes.slice((start - at) as usize..)).max_by_key(Bytes::len).unwrap_or_default()
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.0
    }
}

impl ChunkReader for Pieces {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.rest(start).reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = Some(self.rest(start)).filter(|rest| rest.len() >= length);
        rest.map(|rest| rest.slice(..length)).ok_or_else(|| ParquetError::EOF("a page reaches past its column".into()))
    }
}

/// A file whose footer has been read. Columns go by their index in the layout.
///
/// The rows that its deletion vector hides are not seen or counted.
#[derive(Clone)]
pub(crate) struct Opened {
    pub file: File,
    layout: Arc<Layout>,
    footer: ArrowReaderMetadata,
    /// The file's own index of each column that it has.
    roots: Arc<[Option<usize>]>,
    /// Which rows of each row group are seen, unless all are.
    live: Arc<[Option<BooleanArray>]>,
    pub(super) pieces: Pieces,
}

fn live_rows(sizes: impl Iterator<Item = u64>, hidden: &RoaringTreemap) -> Arc<[Option<BooleanArray>]> {
    let (mut hidden, mut end) = (hidden.iter().peekable(), 0);
    let of_group = |size: u64| {
        let start = end;
        end += size;
        hidden.peek().filter(|row| **row < end)?;
        let mut live = BooleanBufferBuilder::new(size as usize);
        live.append_n(size as usize, true);
        while let Some(row) = hidden.next_if(|row| *row < end) {
            live.set_bit((row - start) as usize, false);
        }
        Some(live.finish().into())
    };
    sizes.map(of_group).collect()
}

/// The file's own index of each column that it has.
fn roots(layout: &Layout, stored: &[TypePtr]) -> Result<Arc<[Option<usize>]>> {
    let stored = || stored.iter().map(|field| field.get_basic_info()).zip(0..);
    let by_name: HashMap<_, _> = stored().map(|(info, at)| (info.name().to_lowercase(), at)).collect();
    let by_id: HashMap<_, _> =
        stored().filter(|(info, _)| info.has_id()).map(|(info, at)| (i64::from(info.id()), at)).collect();
    let root = |field: &Field| {
        let named = by_name.get(&field.physical().to_lowercase()).copied();
        match field.id().filter(|_| layout.mapping.is_some_and(|mapping| mapping.is_by_id)) {
            None => Ok(named),
            Some(_) if by_id.is_empty() => Err(Error::storage("it lacks the ids by which the table maps its columns")),
            // The fields inside it are matched by their names.
            Some(id) if field.nested.is_some() && by_id.get(&id).copied() != named => {
                Err(Error::storage(format!("it has the nested column {:?} under another name", field.name)))
            }
            Some(id) => Ok(by_id.get(&id).copied()),
        }
    };
    layout.fields.iter().map(root).collect()
}

/// Views copy no text, and Spark's 96-bit times would overflow as nanoseconds.
fn as_decoded(field: &FieldRef, is_96_bit: bool) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::Timestamp(..) if is_96_bit => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}

impl Opened {
    pub(crate) async fn open(files: &Files, file: File, layout: Arc<Layout>) -> Result<Self> {
        let (mut reader, mut length) = (ParquetMetaDataReader::new(), TAIL);
        let tail = loop {
            let tail = files
                .read(&file, std::slice::from_ref(&(file.size.saturating_sub(length)..file.size)))
                .await?
                .remove(0);
            match reader.try_parse_sized(&tail, file.size) {
                Err(ParquetError::NeedMoreData(needed)) if needed as u64 > length => length = needed as u64,
                parsed => break parsed.map(|()| tail).map_err(|cause| broken(cause).at(&file.path))?,
            }
        };
        let (metadata, options) =
            (Arc::new(reader.finish().map_err(broken)?), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
        let plain = ArrowReaderMetadata::try_new(metadata.clone(), options.clone()).map_err(broken)?;
        let (fields, stored) = (plain.schema().fields(), plain.parquet_schema().root_schema().get_fields());
        let is_96_bit = |at: usize| {
            stored[at].is_primitive() && stored[at].get_physical_type() == deltalake_core::parquet::basic::Type::INT96
        };
        let decoded: Vec<_> = fields.iter().enumerate().map(|(at, field)| as_decoded(field, is_96_bit(at))).collect();
        let sizes = metadata.row_groups().iter().map(|group| group.num_rows() as u64);
        let live = match &file.vector {
            Some(vector) => live_rows(sizes, vector.rows(&files.root).await.map_err(|error| error.at(&file.path))?),
            None => sizes.map(|_| None).collect(),
        };
        Ok(Self {
            roots: roots(&layout, stored).map_err(|error| error.at(&file.path))?,
            live,
            footer: ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(Schema::new(decoded))))
                .map_err(broken)?,
            pieces: Pieces(file.size, vec![(file.size - tail.len() as u64, tail)]),
            file,
            layout,
        })
    }

    pub(crate) fn groups(&self) -> Range<usize> {
        0..self.footer.metadata().num_row_groups()
    }

    pub(crate) fn rows(&self, group: usize) -> usize {
        self.live[group].as_ref().map_or(self.stored_rows(group), BooleanArray::true_count)
    }

    /// The number of rows, with the hidden ones.
    pub(crate) fn stored_rows(&self, group: usize) -> usize {
        self.footer.metadata().row_group(group).num_rows() as usize
    }

    /// The place in the file of each row of a row group.
    pub(crate) fn places(&self, group: usize) -> Vec<u64> {
        let start = (0..group).map(|group| self.stored_rows(group) as u64).sum::<u64>();
        match &self.live[group] {
            Some(live) => live.values().set_indices().map(|row| start + row as u64).collect(),
            None => (start..start + self.stored_rows(group) as u64).collect(),
        }
    }

    /// A column's one chunk, if it holds just what [`column`](Self::column) gives.
    pub(super) fn whole_chunk(&self, group: usize, column: usize) -> Option<&ColumnChunkMetaData> {
        let mut chunks = self.chunks(group, column);
        let is_whole = self.live[group].is_none() && self.layout.fields.get(column)?.is_in_schema();
        chunks.next().filter(|_| is_whole && chunks.next().is_none())
    }

    /// The stored chunks of a column. Only a nested one has several.
    fn chunks(&self, group: usize, column: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let (schema, root) = (self.footer.parquet_schema(), self.roots.get(column).copied().flatten());
        let chunks = self.footer.metadata().row_group(group).columns().iter().enumerate();
        chunks.filter(move |(leaf, _)| Some(schema.get_column_root_idx(*leaf)) == root).map(|(_, chunk)| chunk)
    }

    /// Fetches some columns of some row groups.
    pub(crate) async fn load(&mut self, files: &Files, groups: &[usize], columns: &[usize]) -> Result<()> {
        let mut ranges = Vec::new();
        for &group in groups {
            let wanted =
                columns.iter().flat_map(|column| self.chunks(group, *column)).map(ColumnChunkMetaData::byte_range);
            ranges.extend(
                wanted
                    .filter(|(start, length)| (self.pieces.rest(*start).len() as u64) < *length)
                    .map(|(start, length)| start..start + length),
            );
        }
        if !ranges.is_empty() {
            let fetched = files.read(&self.file, &ranges).await?;
            self.pieces.1.extend(ranges.iter().map(|range| range.start).zip(fetched));
        }
        Ok(())
    }

    /// A loaded column of a row group, in its field's type.
    pub(crate) fn column(&self, group: usize, column: usize) -> Result<ArrayRef> {
        let stored = self.stored_column(group, column)?;
        let array =
            self.live[group].as_ref().map_or(Ok(stored.clone()), |live| filter(&stored, live)).map_err(broken)?;
        // Where a file does not store a row's id or version, the log implies it.
        let implied: Vec<_> = match (self.layout.fields[column].role, &self.file.marks) {
            (Role::RowId, marks) => {
                self.places(group).into_iter().map(|place| Some(marks.base_row_id? + place as i64)).collect()
            }
            (Role::RowVersion, marks) => vec![marks.row_version; array.len()],
            (Role::Plain | Role::Clustering, _) => return Ok(array),
        };
        let filled = array.as_primitive::<Int64Type>().iter().zip(implied).map(|(stored, implied)| stored.or(implied));
        Ok(Arc::new(filled.collect::<Int64Array>()))
    }

    /// Every column of a loaded row group.
    pub(crate) fn piece(&self, group: usize) -> Result<Vec<ArrayRef>> {
        self.layout.all().into_par_iter().map(|column| self.column(group, column)).collect()
    }

    fn stored_column(&self, group: usize, column: usize) -> Result<ArrayRef> {
        let (field, rows) = (&self.layout.fields[column], self.stored_rows(group));
        if self.layout.partitions.contains(&column) {
            let value = partition_value(self.file.partition.get(field.physical()).and_then(Option::as_deref), field)?;
            return take(&value, &UInt32Array::from(vec![0; rows]), None).map_err(broken);
        }
        let Some(root) = self.roots[column].filter(|_| rows > 0) else {
            return Ok(new_null_array(&field.arrow(), rows));
        };
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.pieces.clone(), self.footer.clone())
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), [root]))
            .with_row_groups(vec![group])
            .with_batch_size(rows);
        let batch =
            reader.build().map_err(broken)?.next().transpose().map_err(|cause| broken(cause).at(&self.file.path))?;
        let batch = batch
            .filter(|batch| batch.num_rows() == rows)
            .ok_or_else(|| Error::storage("it has fewer rows than it says").at(&self.file.path))?;
        if field.nested.is_some() {
            // Another engine may have added fields to a struct since this file was written.
            let wanted = batch.schema().field(0).clone().with_data_type(field.arrow()).with_nullable(true);
            let filled = cast_record_batch(&batch, Arc::new(Schema::new([Arc::new(wanted)])), false, true);
            return Ok(filled.map_err(|cause| broken(cause).at(&self.file.path))?.column(0).clone());
        }
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(batch.column(0), &field.arrow(), &exact).map_err(|cause| broken(cause).at(&self.file.path))
    }
}
