//! Writes a table's current rows to a file.

mod text;
mod workbook;

use std::fs::File;
use std::path::Path;

use landfall_core::futures::TryStreamExt;
use landfall_core::{Error, Pipeline, Result, Workers};
use polars::io::parquet::write::BatchedWriter;
use polars::prelude::{DataFrame, ParquetCompression, ParquetWriter};
use serde::Serialize;

use self::text::Csv;
use self::workbook::Sheets;

/// What [`export`] wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The rows, less the header.
    pub rows: u64,
    /// In CSV, the cells that a spreadsheet would have run as formulas, and that now start with an apostrophe.
    pub guarded: u64,
}

/// A file of some format that is being written.
trait Output: Send {
    fn add(&mut self, rows: &DataFrame, exported: &mut Exported) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

impl Output for BatchedWriter<File> {
    fn add(&mut self, rows: &DataFrame, _: &mut Exported) -> Result<()> {
        self.write_batch(rows.clone().align_chunks()).map_err(unwritable)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        BatchedWriter::finish(&self).map(drop).map_err(unwritable)
    }
}

fn unwritable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("it cannot be written").caused_by(cause)
}

/// Starts a file with the columns of a frame.
type Open = fn(File, &DataFrame) -> Result<Box<dyn Output>>;

fn opener(path: &Path) -> Result<Open> {
    Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv") => |file, _| Ok(Box::new(Csv::new(file))),
        Some("xlsx") => |file, _| Ok(Box::new(Sheets::new(file))),
        Some("parquet") => |file, rows| {
            let writer = ParquetWriter::new(file).with_compression(ParquetCompression::Snappy);
            Ok(Box::new(writer.batched(rows.schema()).map_err(unwritable)?))
        },
        _ => return Err(Error::config("an export's name ends in .xlsx, .csv or .parquet")),
    })
}

/// Writes a table's [current rows](Pipeline::current) as xlsx, CSV or Parquet, by the file's extension.
///
/// Text stays text: no cell becomes a formula. A reader never finds the file half written.
pub async fn export(pipeline: &Pipeline, path: impl AsRef<Path>) -> Result<Exported> {
    let (path, workers) = (path.as_ref(), Workers::default());
    let at_path = |error: Error| error.at(path.display());
    let open = opener(path).map_err(at_path)?;
    if pipeline.would_read(path) {
        return Err(at_path(Error::config("the next run would load it; export to another folder, or `exclude` it")));
    }
    let mut frames = pipeline.current().frames();
    let mut rows = frames.try_next().await?.unwrap_or_default();
    let mut builder = tempfile::Builder::new();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let unfinished = builder.prefix(".landfall").make_in(folder, |path| File::create_new(path));
    let (file, unfinished) = unfinished.map_err(|cause| at_path(unwritable(cause)))?.into_parts();
    if let Ok(replaced) = std::fs::metadata(path) {
        file.set_permissions(replaced.permissions()).map_err(|cause| at_path(unwritable(cause)))?;
    }
    let (mut output, mut exported) = (open(file, &rows).map_err(at_path)?, Exported::default());
    loop {
        let add = move || {
            output.add(&rows, &mut exported)?;
            exported.rows += rows.height() as u64;
            Ok((output, exported))
        };
        (output, exported) = workers.run(add).await.map_err(at_path)?;
        let Some(next) = frames.try_next().await? else { break };
        rows = next;
    }
    workers.run(move || output.finish()).await.map_err(at_path)?;
    unfinished.persist(path).map_err(|cause| at_path(unwritable(cause.error)))?;
    Ok(exported)
}
