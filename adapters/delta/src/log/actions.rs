//! Files as the log's actions have them.

use deltalake_core::kernel::{Action, Add, AddCDCFile, Remove, StorageType};
use landfall_core::Result;
use serde_json::{Value, json};

use super::protocol::unsupported;
use crate::files::{File, Marks};
use crate::vector::Vector;

/// The file of an action whose path the log spells so.
pub(super) fn file_of(path: String, add: Add) -> Result<File> {
    let is_elsewhere =
        add.deletion_vector.as_ref().is_some_and(|vector| vector.storage_type == StorageType::AbsolutePath);
    if is_elsewhere || path.starts_with('/') || path.contains(":/") {
        return Err(unsupported("files outside its folder, as a shallow clone does"));
    }
    Ok(File {
        path,
        size: add.size as u64,
        partition: add.partition_values.into_iter().collect(),
        stats: add.stats,
        vector: add.deletion_vector.map(Vector::new).transpose()?,
        marks: Marks {
            base_row_id: add.base_row_id,
            row_version: add.default_row_commit_version,
            clustered_by: add.clustering_provider,
            tags: add.tags,
        },
    })
}

/// A file is only removed by the very spelling that added it, and the library would spell its path anew.
fn spelled(file: &File, action: Action) -> Value {
    let mut line = json!(action);
    for fields in line.as_object_mut().into_iter().flat_map(|line| line.values_mut()) {
        fields["path"] = file.path.clone().into();
    }
    line
}

pub(super) fn add(file: &File, data_change: bool, now: i64) -> Value {
    let add = Add {
        path: String::new(),
        partition_values: file.partition.clone().into_iter().collect(),
        size: file.size as i64,
        modification_time: now,
        data_change,
        stats: file.stats.clone(),
        tags: file.marks.tags.clone(),
        deletion_vector: file.vector.as_ref().map(|vector| vector.descriptor.clone()),
        base_row_id: file.marks.base_row_id,
        default_row_commit_version: file.marks.row_version,
        clustering_provider: file.marks.clustered_by.clone(),
    };
    spelled(file, Action::Add(add))
}

pub(super) fn remove(file: &File, data_change: bool, now: i64) -> Value {
    let remove = Remove {
        path: String::new(),
        data_change,
        deletion_timestamp: Some(now),
        extended_file_metadata: Some(true),
        partition_values: Some(file.partition.clone().into_iter().collect()),
        size: Some(file.size as i64),
        tags: file.marks.tags.clone(),
        deletion_vector: file.vector.as_ref().map(|vector| vector.descriptor.clone()),
        base_row_id: file.marks.base_row_id,
        default_row_commit_version: file.marks.row_version,
    };
    spelled(file, Action::Remove(remove))
}

pub(super) fn change_data(file: &File) -> Value {
    let partition_values = file.partition.clone().into_iter().collect();
    spelled(file, Action::Cdc(AddCDCFile { size: file.size as i64, partition_values, ..AddCDCFile::default() }))
}
