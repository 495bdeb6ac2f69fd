//! Makes the next version, after any that other writers have made meanwhile and that leave its work standing.

use std::collections::{BTreeMap, HashMap, HashSet};

use deltalake_core::kernel::{Action, CommitInfo, DomainMetadata, Transaction};
use landfall_core::chrono::Utc;
use landfall_core::{Error, ErrorKind, Result};
use object_store::PutMode;
use serde_json::{Value, json};

use super::entry::Entry;
use super::{APP, Definition, ROW_TRACKING, Tip, Version, actions, commit_path, head, load, manifest, unreadable};
use crate::desk::Desk;
use crate::files::{File, Files, Root, failed};
use crate::part::Stored;
use crate::skip;

/// How often a commit is put after those of others before the run starts again.
const MOST_RACES: usize = 100;

/// What a transaction has made of a version.
pub(crate) struct Commit {
    pub definition: Definition,
    pub rows: Option<Stored>,
    pub parts: BTreeMap<String, Stored>,
    /// The files that only went or came because they were compacted.
    pub compacted: HashSet<String>,
    /// The files of the change data feed.
    pub feed: Vec<File>,
    /// The columns of the rows' key, if rows were written by one.
    pub key: Vec<usize>,
    pub is_overwritten: bool,
}

/// A commit on its way into the log.
struct Attempt<'a> {
    commit: Commit,
    base: &'a Version,
    files: &'a Files,
    /// It rises with each commit, as the protocol expects, and differs between two writers that race.
    mark: i64,
    removed: Vec<File>,
    added: Vec<File>,
    /// The files that it leaves as they are, with those that other writers have added.
    standing: Vec<File>,
    /// The digests of the keys in its new files, in order, once they are needed.
    written: Option<Vec<u128>>,
}

fn conflict(number: u64) -> Error {
    Error::new(ErrorKind::Conflict, format!("another writer has committed version {number}"))
}

impl Commit {
    /// Stores the new files, and then the one file of the log that makes them all visible.
    pub(crate) async fn make(mut self, base: &Version, files: &Files) -> Result<Version> {
        let root = &files.root;
        let mark = ((base.tip.next as i64 + 1) << 32) | (uuid::Uuid::new_v4().as_u128() as u32 as i64);
        let manifest = base.manifest.next(std::mem::take(&mut self.parts), mark);
        files.add(&manifest::path(mark), json!(manifest).to_string().into()).await?;
        files.flush().await?;

        let mut attempt = Attempt::new(self, base, files, mark);
        let tip = match attempt.race().await {
            Err(error) if error.kind() == ErrorKind::Conflict => {
                files.keep_only(|_| false).await;
                return Err(error);
            }
            raced => raced?,
        };
        let number = tip.next - 1;
        // A clean-up deletes the oldest versions first.
        if base.commit_file.is_none() || head(root, base.tip.next - 1).await? != base.commit_file {
            check_visible(root, number, mark).await?;
        }
        let Attempt { commit, added, standing, .. } = attempt;
        let rows = commit.rows.map(|mut rows| {
            rows.files = [standing, added].concat();
            rows.at_rest()
        });
        let commit_file = head(root, number).await.ok().flatten();
        let version = Version { tip, commit_file, definition: commit.definition, rows, manifest };
        if let Err(error) = version.tidy(root, base, commit.is_overwritten).await {
            tracing::warn!(%error, "the commit stands, but the table was not tidied");
        }
        Ok(version)
    }
}

impl<'a> Attempt<'a> {
    fn new(commit: Commit, base: &'a Version, files: &'a Files, mark: i64) -> Self {
        let [old, new] = [&base.rows, &commit.rows].map(|rows| rows.as_ref().map_or(&[][..], |rows| &rows.files));
        let [was, is] = [old, new].map(|files| files.iter().map(File::identity).collect::<HashSet<_>>());
        let removed = old.iter().filter(|file| !is.contains(&file.identity())).cloned().collect();
        let (standing, added) = new.iter().cloned().partition(|file| was.contains(&file.identity()));
        Self { commit, base, files, mark, removed, added, standing, written: None }
    }

    /// Puts the entry after the last one, and returns the log's new end.
    async fn race(&mut self) -> Result<Tip> {
        let (root, mut tip) = (&self.files.root, self.base.tip);
        for _ in 0..MOST_RACES {
            let ((entry, after), path) = (self.entry(tip), commit_path(tip.next));
            let theirs = match root.store.put_opts(&path, entry.clone().into(), PutMode::Create.into()).await {
                Ok(_) => None,
                // A store that lost its reply is asked again, and then finds this very commit.
                Err(object_store::Error::AlreadyExists { .. }) => {
                    let found = root.get(&path).await.map_err(|error| {
                        Error::storage("it is not known whether the commit was made").caused_by(error).transient()
                    })?;
                    Some(found).filter(|found| *found != entry)
                }
                Err(cause) => return Err(failed(cause)),
            };
            let Some(mut theirs) = theirs else { return root.sync(&path).await.map(|()| after) };
            loop {
                self.follow(&mut tip, Entry::parse(&theirs)?).await?;
                let Some(next) = root.get_if_there(&commit_path(tip.next)).await? else { break };
                theirs = next;
            }
        }
        Err(conflict(tip.next - 1))
    }

    /// Takes in another writer's commit, unless it touches a file that was used or brings a key that was written.
    async fn follow(&mut self, tip: &mut Tip, theirs: Entry) -> Result<()> {
        let Some(rows) = self.commit.rows.as_ref().filter(|_| !theirs.redefines && !self.commit.is_overwritten) else {
            return Err(conflict(tip.next));
        };
        let touched: HashSet<_> = theirs.added.iter().map(|(file, _)| &file.path).chain(&theirs.removed).collect();
        if rows.used.iter().chain(self.removed.iter().map(|file| &file.path)).any(|path| touched.contains(path)) {
            return Err(conflict(tip.next));
        }
        let (desk, key) = (Desk { files: self.files, folder: "" }, &self.commit.key);
        for (file, _) in theirs.added.iter().filter(|(_, changes_data)| *changes_data && !key.is_empty()) {
            // A coordinator would have to read the keys of all that its tasks have written.
            if self.files.run.is_some() {
                return Err(conflict(tip.next));
            }
            if self.written.is_none() {
                let is_own =
                    |file: &&File| self.files.is_new(&file.path) && !self.commit.compacted.contains(&file.path);
                let own = self.added.iter().filter(is_own).cloned().collect();
                let mut written = desk.each(own, |file| desk.digests(&rows.layout, file, key)).await?.concat();
                written.sort_unstable();
                self.written = Some(written);
            }
            let (brought, written) = (desk.digests(&rows.layout, file.clone(), key).await?, self.written.as_deref());
            if brought.iter().any(|digest| written.unwrap_or_default().binary_search(digest).is_ok()) {
                return Err(conflict(tip.next));
            }
        }
        self.standing.retain(|file| !touched.contains(&file.path));
        self.standing.extend(theirs.added.into_iter().map(|(file, _)| file));
        tip.next += 1;
        tip.committed_at = tip.committed_at.map(|known| theirs.committed_at.unwrap_or(known));
        tip.last_row_id = tip.last_row_id.map(|known| theirs.last_row_id.unwrap_or(known));
        Ok(())
    }

    /// The entry that would follow `tip`, and the log's end after it.
    fn entry(&mut self, tip: Tip) -> (String, Tip) {
        let now = Utc::now().timestamp_millis();
        let mut after = Tip { next: tip.next + 1, committed_at: tip.committed_at.map(|last| now.max(last + 1)), ..tip };
        if let Some(last) = &mut after.last_row_id {
            for file in self.added.iter_mut().filter(|file| self.files.is_new(&file.path)) {
                (file.marks.base_row_id, file.marks.row_version) = (Some(*last + 1), Some(tip.next as i64));
                *last += skip::rows(file).unwrap_or(0) as i64;
            }
        }
        let Commit { definition, compacted, feed, is_overwritten, .. } = &self.commit;
        let keeps_row_ids = definition.is_on("delta.enableRowTracking") && !is_overwritten;
        let info = CommitInfo {
            timestamp: Some(now),
            in_commit_timestamp: after.committed_at,
            operation: Some("MERGE".into()),
            operation_parameters: Some(HashMap::new()),
            is_blind_append: Some(false),
            engine_info: Some(concat!("landfall/", env!("CARGO_PKG_VERSION")).into()),
            info: HashMap::from_iter(
                keeps_row_ids.then(|| ("tags".into(), json!({ "delta.rowTracking.preserved": "true" }))),
            ),
            ..CommitInfo::default()
        };
        let row_ids = after.last_row_id.filter(|_| after.last_row_id != tip.last_row_id).map(|last| DomainMetadata {
            domain: ROW_TRACKING.into(),
            configuration: json!({ "rowIdHighWaterMark": last }).to_string(),
            removed: false,
        });
        let changes_data = |file: &File| !compacted.contains(&file.path);
        let lines = [json!(Action::CommitInfo(info))]
            .into_iter()
            .chain(definition.actions(Some(&self.base.definition).filter(|_| tip.next > 0)))
            .chain([json!(Action::Txn(Transaction::new(APP, self.mark)))])
            .chain(row_ids.map(|domain| json!(Action::DomainMetadata(domain))))
            .chain(self.removed.iter().map(|file| actions::remove(file, changes_data(file), now)))
            .chain(self.added.iter().map(|file| actions::add(file, changes_data(file), now)))
            .chain(feed.iter().map(actions::change_data));
        (lines.map(|line| format!("{line}\n")).collect(), after)
    }
}

/// A version's name is free again once a clean-up has deleted it, and no reader sees what is then put there.
async fn check_visible(root: &Root, number: u64, mark: i64) -> Result<()> {
    let last = root.get_if_there(&"_delta_log/_last_checkpoint".into()).await?;
    let last = last.and_then(|last| serde_json::from_slice::<Value>(&last).ok()?["version"].as_u64());
    if last.is_none_or(|checkpoint| checkpoint < number) {
        return Ok(());
    }
    let table = load(root).await?.ok_or_else(|| conflict(number))?;
    let state = table.snapshot().map_err(unreadable)?;
    // A later run may have built on this commit, so its files stay, and the next attempt finds what is loaded.
    match state.transaction_version(&*table.log_store(), APP).await.map_err(unreadable)? == Some(mark) {
        true => Ok(()),
        false => Err(conflict(number)),
    }
}
