//! Checkpoints the log, and deletes the files that no version within the table's retention has.

use std::collections::HashSet;

use delta_kernel::actions::get_commit_schema;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use deltalake_core::arrow::json::ArrayWriter;
use deltalake_core::checkpoints::{cleanup_metadata, create_checkpoint};
use deltalake_core::kernel::DeletionVectorDescriptor;
use deltalake_core::table::config::TablePropertiesExt;
use futures::{StreamExt, stream};
use landfall_core::chrono::{TimeDelta, Utc};
use landfall_core::{Result, Vacuumed};
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::Deserialize;

use super::{Version, load, unreadable, with_kernel};
use crate::feed;
use crate::files::{File, Root, failed, location};
use crate::run::{self, Run};
use crate::vector::Vector;

const CHECKPOINT_EVERY: u64 = 20;

impl Version {
    /// What is due after the commit that made it out of `base`.
    pub(super) async fn tidy(&self, root: &Root, base: &Version, is_overwritten: bool) -> Result<()> {
        if base.tip.next > 0 && self.manifest.swept != base.manifest.swept {
            self.manifest.sweep(root, &HashSet::new()).await?;
        }
        let every = self.definition.property("delta.checkpointInterval").and_then(|every| every.parse().ok());
        let number = self.tip.next - 1;
        // Some readers parse the partitions of replaced files with the new types, unless a checkpoint comes after them.
        let is_retyped = is_overwritten && base.rows.as_ref().is_some_and(|rows| !rows.layout.partitions.is_empty());
        if number == 0 || !(is_retyped || number.is_multiple_of(every.unwrap_or(CHECKPOINT_EVERY))) {
            return Ok(());
        }
        let cleans = self.definition.property("delta.enableExpiredLogCleanup") != Some("false")
            && !self.definition.lists("checkpointProtection");
        let root = root.clone();
        let checkpoint = async move {
            let Some(table) = load(&root).await? else { return Ok(()) };
            create_checkpoint(&table, None).await.map_err(unreadable)?;
            if cleans { cleanup_metadata(&table, None).await.map(drop).map_err(unreadable) } else { Ok(()) }
        };
        // The library blocks its thread while it writes a checkpoint.
        tokio::task::spawn_blocking(move || tokio::runtime::Handle::current().block_on(checkpoint))
            .await
            .map_err(unreadable)?
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tombstone {
    path: String,
    deletion_timestamp: Option<i64>,
    deletion_vector: Option<DeletionVectorDescriptor>,
}

/// The `remove` actions that the log still has. The library's own view of them, and its vacuum, leave out their vectors.
async fn tombstones(root: &Root, number: u64) -> Result<Vec<Tombstone>> {
    #[derive(Deserialize)]
    struct Line {
        remove: Option<Tombstone>,
    }
    let json = with_kernel(root, number, |snapshot, engine| {
        let (schema, mut json) = (get_commit_schema().project(&["remove"])?, ArrayWriter::new(Vec::new()));
        for batch in snapshot.log_segment().read_actions(engine, schema)? {
            json.write(&batch?.actions.try_into_record_batch()?)?;
        }
        json.finish()?;
        Ok(json.into_inner())
    });
    let lines: Vec<Line> = serde_json::from_slice(&json.await?).map_err(unreadable)?;
    Ok(lines.into_iter().filter_map(|line| line.remove).collect())
}

/// Whether a file that the log does not name is one that a writer of Delta would make. Any other is the user's.
fn is_data(path: &Path, tables_inside: &[Path]) -> bool {
    let is_hidden = |part: &str| part.starts_with(['_', '.']) && !part.contains('=') && part != feed::FOLDER;
    let name = path.filename().unwrap_or_default();
    let kinds = [("part-", ".parquet"), ("cdc-", ".parquet"), ("deletion_vector_", ".bin")];
    kinds.iter().any(|(start, end)| name.starts_with(start) && name.ends_with(end))
        && !path.parts().any(|part| is_hidden(part.as_ref()))
        && !tables_inside.iter().any(|table| path.prefix_matches(table))
}

pub(crate) async fn vacuum(root: &Root) -> Result<Vacuumed> {
    delete_unused(root, true).await
}

/// Deletes what shared runs have left, if they have committed or no longer can.
pub(crate) async fn clean(root: &Root) -> Result<Vacuumed> {
    match root.list(&run::folder()).await?.is_empty() {
        true => Ok(Vacuumed::default()),
        false => delete_unused(root, false).await,
    }
}

async fn delete_unused(root: &Root, is_vacuum: bool) -> Result<Vacuumed> {
    // The log is read after the listing, so that it names every listed file that has been committed.
    let mut stored = root.list("").await?;
    let Some(table) = load(root).await? else { return Ok(Vacuumed::default()) };
    let version = Version::of(root, &table).await?;
    let is_over = |run: &Run| run.base != version.manifest.mark();
    let temporary: Vec<_> =
        stored.extract_if(.., |file| Run::of(&file.location).as_ref().is_some_and(is_over)).collect();
    let over: HashSet<_> = temporary.iter().filter_map(|file| Run::of(&file.location)).collect();
    let retention = table.snapshot().map_err(unreadable)?.table_config().deleted_file_retention_duration();
    let since = Utc::now().timestamp_millis() - TimeDelta::from_std(retention).map_err(unreadable)?.num_milliseconds();

    let live = version.rows.iter().flat_map(|rows| &rows.files).flat_map(File::paths);
    let (mut needed, mut expired) = (live.map(location).collect::<Result<HashSet<_>>>()?, HashSet::new());
    for tombstone in tombstones(root, version.tip.next - 1).await? {
        let vector = tombstone.deletion_vector.map(Vector::new).transpose()?;
        let paths = [&*tombstone.path].into_iter().chain(vector.as_ref().and_then(Vector::path));
        let is_recent = tombstone.deletion_timestamp.is_some_and(|at| at > since);
        if is_recent { &mut needed } else { &mut expired }.extend(paths.filter_map(|path| location(path).ok()));
    }
    let inside = stored.iter().filter_map(|file| file.location.as_ref().split_once("/_delta_log/"));
    let inside: HashSet<_> = inside.filter_map(|(table, _)| Path::parse(table).ok()).collect();
    let inside = Vec::from_iter(inside);
    // By name alone, since a disk that ignores case may spell a partition's folder differently from the log.
    let needed: HashSet<_> = needed.iter().map(Path::filename).collect();
    stored.retain(|ObjectMeta { location, last_modified, .. }| {
        let is_old = is_vacuum && last_modified.timestamp_millis() <= since;
        let is_left = !expired.contains(location) && over.iter().any(|run| run.has_made(location));
        let is_due = (is_old && expired.contains(location)) || ((is_old || is_left) && is_data(location, &inside));
        is_due && !needed.contains(&location.filename())
    });
    delete(root, &stored).await?;
    // Without a manifest, nothing says which files of the bookkeeping are in use.
    if version.manifest.swept.is_some() {
        stored.extend(version.manifest.sweep(root, &over).await?);
    }
    // These go last, as they are all that tells of their runs.
    delete(root, &temporary).await?;
    Ok(Vacuumed::new(stored.iter().chain(&temporary).map(|file| file.size)))
}

async fn delete(root: &Root, files: &[ObjectMeta]) -> Result<()> {
    let paths: Vec<_> = files.iter().map(|file| Ok(file.location.clone())).collect();
    let mut deletes = root.store.delete_stream(stream::iter(paths).boxed());
    while let Some(deleted) = deletes.next().await {
        match deleted {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(cause) => return Err(failed(cause)),
        }
    }
    Ok(())
}
