//! The file ledger: each file that a table has had, and which of them are still there.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use hashbrown::{HashMap, HashSet};

use crate::stage::digest;
use crate::store::Store;
use crate::store::records::FileRow;
use crate::{Origin, Result};

/// Folded names.
pub(crate) type Headers = BTreeSet<String>;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub pipeline: String,
    /// A digest of the pipeline's settings now.
    pub settings: String,
    /// By id.
    files: BTreeMap<String, FileRow>,
    /// The files of the table's other pipelines.
    others: Vec<FileRow>,
    ids_by_path: HashMap<String, String>,
    /// The ids of files that are no longer listed, by each of their digests.
    gone: HashMap<String, Vec<String>>,
    changed: HashSet<String>,
    /// The ids of the files whose rejects this run tries again.
    pub retried: HashSet<String>,
}

/// A file that has had some rows.
#[derive(Debug, Clone)]
pub(crate) struct Original {
    pub id: String,
    pub path: String,
    pub as_of: DateTime<Utc>,
}

impl FileRow {
    /// Whether format 1 stored it, with other digests and no prints.
    pub(crate) fn is_format_1(&self) -> bool {
        self.rows_digest.is_none()
    }

    /// The loads of it that were undone.
    pub(crate) fn undone_loads(&self) -> impl Iterator<Item = i64> {
        self.undone.iter().flat_map(|loads| loads.split_whitespace()).filter_map(|load| load.parse().ok())
    }

    /// Whether the load of what it holds now was undone. It is then not loaded again until it changes.
    pub(crate) fn is_undone(&self) -> bool {
        self.undone_loads().any(|load| load == self.first_load_id)
    }

    /// The folded names of its columns, before any transform.
    pub(crate) fn header_set(&self) -> Headers {
        serde_json::from_str(self.headers.as_ref().unwrap_or(&self.columns)).unwrap_or_default()
    }

    fn digests(&self) -> impl Iterator<Item = &String> {
        [&self.cells_digest, &self.values_digest]
            .into_iter()
            .chain(&self.rows_digest)
            .filter(|digest| !digest.is_empty())
    }

    pub(crate) fn earlier(&self) -> impl Iterator<Item = &str> {
        self.earlier_digests.iter().flat_map(|digests| digests.split_whitespace())
    }
}

impl Ledger {
    pub(crate) async fn open(store: &mut Store, pipeline: &str, settings: String) -> Result<Self> {
        let (own, others) = store.all::<FileRow>().await?.into_iter().partition(|file| file.pipeline == pipeline);
        let mut ledger = Self { pipeline: pipeline.into(), settings, others, ..Self::default() };
        ledger.take(own);
        Ok(ledger)
    }

    fn take(&mut self, mut files: Vec<FileRow>) {
        // A file can be renamed to the name of one that has gone. The name then means the one that is there.
        files.sort_by_key(|file| (!file.gone, file.load_id));
        self.ids_by_path = files.iter().map(|file| (file.path.clone(), file.id.clone())).collect();
        self.files = files.into_iter().map(|file| (file.id.clone(), file)).collect();
    }

    /// Takes over the ledger of a pipeline that has read these very files in the same way, and returns its name.
    /// That is most likely this one, before it was renamed.
    pub(crate) fn inherit(&mut self, listed: &[Origin]) -> Option<String> {
        if !self.files.is_empty() || self.others.is_empty() {
            return None;
        }
        let listed: HashSet<_> = listed.iter().map(|file| (file.name.as_str(), file.etag())).collect();
        let is_ours =
            |file: &&FileRow| file.settings == self.settings && listed.contains(&(&*file.path, Some(&*file.etag)));
        let former = self.others.iter().filter(is_ours).max_by_key(|file| file.load_id)?.pipeline.clone();
        let files = self.others.extract_if(.., |file| file.pipeline == former);
        let files = files.map(|file| FileRow { pipeline: self.pipeline.clone(), ..file }).collect();
        self.take(files);
        self.changed.extend(self.files.keys().cloned());
        Some(former)
    }

    /// Takes the other pipelines' files from a later read of the ledger, unless that shows a load of this one.
    pub(crate) fn catch_up(&mut self, later: Ledger) -> bool {
        self.others = later.others;
        self.others.retain(|file| !self.files.contains_key(&file.id));
        later.files.values().all(|file| self.files.get(&file.id).is_some_and(|known| known.load_id == file.load_id))
    }

    /// Makes a name mean one entry, whether that exists yet or not, and no other name any.
    pub(crate) fn only(&mut self, name: &str, id: &str) {
        self.ids_by_path = HashMap::from([(name.into(), id.into())]);
    }

    /// The id of the file that has a name, or one for a new file.
    pub(crate) fn id_for(&self, name: &str) -> String {
        let ids = (0_u64..).map(|attempt| digest::of_texts([&*self.pipeline, name, &attempt.to_string()]));
        let fresh = || ids.into_iter().find(|id| self.get(id).is_none());
        self.ids_by_path.get(name).cloned().or_else(fresh).unwrap_or_default()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&FileRow> {
        self.files.get(id)
    }

    /// The files that have gone, and had a digest.
    pub(crate) fn gone_with(&self, digest: &str) -> impl Iterator<Item = &FileRow> + use<'_> {
        self.gone.get(digest).into_iter().flatten().filter_map(|id| self.files.get(id))
    }

    /// Gives a file the path at which it is now. Any other that had this path has gone.
    pub(crate) fn relocate(&mut self, file: &FileRow, path: &str) {
        if let Some(replaced) = self.by_path(path).filter(|named| named.id != file.id).cloned() {
            self.set(FileRow { gone: true, ..replaced });
        }
        if self.ids_by_path.get(&file.path) == Some(&file.id) {
            self.ids_by_path.remove(&file.path);
        }
        self.ids_by_path.insert(path.into(), file.id.clone());
        let loaded_as = file.loaded_as.clone().or_else(|| (file.path != path).then(|| file.path.clone()));
        self.set(FileRow { path: path.into(), gone: false, loaded_as, ..file.clone() });
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &FileRow> {
        self.files.values()
    }

    pub(crate) fn by_path(&self, path: &str) -> Option<&FileRow> {
        self.files.get(self.ids_by_path.get(path)?)
    }

    /// Notes which files have gone or come back.
    pub(crate) fn see<'a>(&mut self, listed: impl Iterator<Item = &'a str>) {
        let listed: HashSet<_> = listed.filter_map(|path| self.ids_by_path.get(path)).collect();
        for file in self.files.values_mut() {
            if file.gone == listed.contains(&file.id) {
                file.gone = !file.gone;
                self.changed.insert(file.id.clone());
            }
            for digest in file.digests().chain(file.is_format_1().then_some(&file.etag)).filter(|_| file.gone) {
                self.gone.entry(digest.clone()).or_default().push(file.id.clone());
            }
        }
    }

    /// The names of the files that the last load with any files had, and that have gone.
    pub(crate) fn gone_since_last_load(&self) -> impl Iterator<Item = String> {
        let last = self.files().map(|file| file.load_id).max();
        self.files().filter(move |file| file.gone && Some(file.load_id) == last).map(|file| file.path.clone())
    }

    /// Whether the same bytes must be looked at again.
    pub(crate) fn is_outdated(&self, file: &FileRow) -> bool {
        let has_other_reading = file.settings != self.settings || file.is_format_1();
        !file.is_undone() && (file.retry || self.retried.contains(&file.id) || has_other_reading)
    }

    pub(crate) fn needs_reading(&self, origin: &Origin) -> bool {
        self.by_path(&origin.name).is_none_or(|file| Some(&*file.etag) != origin.etag() || self.is_outdated(file))
    }

    /// The entry for these very bytes, if format 1 stored it.
    pub(crate) fn in_format_1(&self, path: &str, etag: Option<&str>) -> Option<&FileRow> {
        self.by_path(path).filter(|file| file.is_format_1() && Some(&*file.etag) == etag && !file.retry)
    }

    /// Each file that the table has had, by the digests of all that it has held. The latest comes last.
    pub(crate) fn originals(&self) -> HashMap<String, Vec<Original>> {
        let mut files: Vec<_> =
            self.files().chain(&self.others).filter(|file| file.rows_read > 0 && !file.is_undone()).collect();
        files.sort_by_key(|file| file.as_of);
        let mut originals = HashMap::<_, Vec<_>>::new();
        for file in files {
            let original = Original { id: file.id.clone(), path: file.path.clone(), as_of: file.as_of };
            for digest in file.digests().map(String::as_str).chain(file.earlier()) {
                originals.entry(digest.to_string()).or_default().push(original.clone());
            }
        }
        originals
    }

    pub(crate) fn set(&mut self, file: FileRow) {
        if self.files.get(&file.id) != Some(&file) {
            self.changed.insert(file.id.clone());
            self.files.insert(file.id.clone(), file);
        }
    }

    /// Keeps the entry of a file that is not read again, under the present settings and format.
    pub(crate) fn carry_over(&mut self, file: &FileRow) {
        let rows_digest = Some(file.rows_digest.clone().unwrap_or_default());
        self.set(FileRow { settings: self.settings.clone(), rows_digest, ..file.clone() });
    }

    /// After a rebuild, the table has only what the files hold now.
    pub(crate) fn forget_edits(&mut self) {
        self.files.values_mut().for_each(|file| file.overwritten = false);
    }

    /// Forgets all files but those that are undone, and returns what it held.
    pub(crate) fn clear(&mut self) -> Vec<FileRow> {
        let held = self.files().cloned().collect();
        self.files.retain(|_, file| file.is_undone());
        self.changed = self.files.keys().cloned().collect();
        held
    }

    pub(crate) async fn save(&mut self, store: &mut Store) -> Result<()> {
        let changed: Vec<_> = self.changed.drain().filter_map(|id| self.files.get(&id)).collect();
        for some in changed.chunks(2048) {
            store.put(&some.iter().copied().cloned().collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}
