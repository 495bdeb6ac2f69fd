//! A transaction that is shared among processes.
//!
//! A stored file can have rows of several tasks, so none of them writes it again. Each hides its own with a vector,
//! and the coordinator unites those. Where the table has no vectors, the chores before the commit take the rows out.

mod sent;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use landfall_core::cluster::{Forkable, Share, SharedStore};
use landfall_core::{Access, Error, Part, Result, Transaction};
use object_store::ObjectStoreExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::sent::{SentFile, SentLayout};
use crate::DeltaTable;
use crate::desk::Desk;
use crate::files::{File, Files, failed};
use crate::log::{self, Definition, Version};
use crate::part::{Chore, Stored};
use crate::run::{self, Run};
use crate::transaction::{DeltaTransaction, existing, folder_of};
use crate::vector::Vector;

/// What a transaction is to a run.
#[derive(Default)]
pub(crate) enum ForkRole {
    #[default]
    Alone,
    Coordinator {
        /// The vectors that the tasks of a round have given each file, by its path.
        vectors: HashMap<String, Vec<Vector>>,
    },
    Task {
        share: Share,
        /// The parts as it got them.
        given: HashMap<Part, Stored>,
        chores: Vec<(Part, Chore)>,
    },
}

#[derive(Serialize, Deserialize)]
struct Fork {
    run: Option<Run>,
    definition: Definition,
    deletion_vectors: bool,
    parts: Vec<(Part, SentLayout, Vec<SentFile>)>,
    chores: Vec<(Part, Chore)>,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    parts: Vec<(Part, Changed)>,
    key: Option<Vec<usize>>,
    compacted: HashSet<String>,
    is_overwritten: bool,
}

/// What a fork has made of one part.
#[derive(Serialize, Deserialize)]
struct Changed {
    /// Set if it has created or altered the part.
    layout: Option<SentLayout>,
    removed: Vec<String>,
    added: Vec<SentFile>,
    /// Files with a new vector.
    hidden: Vec<SentFile>,
    used: HashSet<String>,
}

/// Whether a part grows with the rows of loads, and not only with their number or that of their files.
fn has_rows(part: Part) -> bool {
    !matches!(part, Part::State | Part::Loads | Part::Files | Part::Snapshots | Part::Scopes)
}

fn encode(message: &impl Serialize) -> Result<String> {
    serde_json::to_string(message).map_err(|cause| Error::internal("a fork cannot be sent").caused_by(cause))
}

fn decode<T: DeserializeOwned>(message: &str) -> Result<T> {
    serde_json::from_str(message).map_err(|cause| Error::internal("a fork is damaged").caused_by(cause))
}

impl ForkRole {
    /// Whether rows of a part are only hidden, since others may edit their files too, or are to write them again.
    pub(crate) fn defers(&self, part: Part) -> bool {
        match self {
            ForkRole::Alone => false,
            ForkRole::Coordinator { .. } => has_rows(part),
            ForkRole::Task { share, .. } => share.count > 1,
        }
    }
}

impl Changed {
    fn between(given: Option<&Stored>, now: &Stored) -> Self {
        let mut before: HashMap<_, _> = given.iter().flat_map(|it| &it.files).map(|file| (&file.path, file)).collect();
        let (mut added, mut hidden) = (Vec::new(), Vec::new());
        for file in &now.files {
            match before.remove(&file.path) {
                None => added.push(SentFile::of(file)),
                Some(was) if was.identity() != file.identity() => hidden.push(SentFile::of(file)),
                Some(_) => {}
            }
        }
        Self {
            layout: given.is_none_or(|given| given.layout != now.layout).then(|| SentLayout::of(&now.layout)),
            removed: before.into_keys().cloned().collect(),
            added,
            hidden,
            used: now.used.clone(),
        }
    }

    fn apply(self, stored: &mut Stored, files: &Files, vectors: &mut HashMap<String, Vec<Vector>>) -> Result<()> {
        let twice = || Error::internal("two tasks have changed the same rows");
        let mut by_path: HashMap<_, _> = stored.files.iter_mut().map(|file| (file.path.clone(), file)).collect();
        if self.removed.iter().any(|path| !by_path.contains_key(path) || vectors.contains_key(path)) {
            return Err(twice());
        }
        for file in self.hidden {
            let file = file.received()?;
            file.vector.iter().flat_map(Vector::path).for_each(|path| files.adopt(path));
            vectors.entry(file.path.clone()).or_default().extend(file.vector.clone());
            let place = by_path.get_mut(&file.path).ok_or_else(twice)?;
            **place = file;
        }
        let removed = HashSet::<String>::from_iter(self.removed);
        stored.files.retain(|file| !removed.contains(&file.path));
        for file in self.added {
            let file = file.received()?;
            file.paths().for_each(|path| files.adopt(path));
            stored.files.push(file);
        }
        if let Some(layout) = self.layout {
            stored.layout = layout.received().into();
        }
        stored.used.extend(self.used);
        stored.forget_fetch();
        Ok(())
    }
}

impl DeltaTransaction {
    fn chores_of_rows(&self) -> Vec<(Part, Chore)> {
        let parts = Part::ALL.into_iter().filter(|part| has_rows(*part));
        let of_part = |part| {
            let chores = self.parts.get(&part).map(|stored| stored.chores(&self.files, self.uses_vectors(part)));
            chores.into_iter().flatten().map(move |chore| (part, chore))
        };
        parts.flat_map(of_part).collect()
    }
}

#[async_trait]
impl Forkable for DeltaTransaction {
    fn distribute(&mut self) -> String {
        // A row's changes would have to be followed through all the tasks.
        self.feed = None;
        self.role = ForkRole::Coordinator { vectors: HashMap::new() };
        self.files.run.insert(Run::new(self.base.manifest.mark())).to_string()
    }

    async fn fork(&mut self) -> Result<String> {
        self.drop_replaced(&[]).await;
        self.files.flush().await?;
        let part = |(part, stored): (&Part, &Stored)| {
            (*part, SentLayout::of(&stored.layout), stored.files.iter().map(SentFile::of).collect())
        };
        encode(&Fork {
            run: self.files.run,
            definition: self.base.definition.clone(),
            deletion_vectors: self.table.deletion_vectors,
            parts: self.parts.iter().map(part).collect(),
            chores: self.chores_of_rows(),
        })
    }

    fn keep_share(&mut self) {
        let ForkRole::Task { share, given, .. } = &mut self.role else { return };
        for stored in self.parts.values_mut().chain(given.values_mut()) {
            let mut places = 0..;
            stored.files.retain(|_| places.next().is_some_and(|at| share.has(at)));
        }
    }

    async fn detach(&mut self) -> Result<String> {
        self.drop_replaced(&[]).await;
        self.files.flush().await?;
        let ForkRole::Task { given, .. } = &self.role else { return Err(Error::internal("only a fork is detached")) };
        encode(&Receipt {
            parts: self.parts.iter().map(|(part, now)| (*part, Changed::between(given.get(part), now))).collect(),
            key: self.key.clone(),
            compacted: self.compacted.clone(),
            is_overwritten: self.is_overwritten,
        })
    }

    async fn join(&mut self, receipt: &str, share: Share) -> Result<()> {
        let ForkRole::Coordinator { vectors } = &mut self.role else {
            return Err(Error::internal("only a coordinator joins"));
        };
        let Receipt { parts, key, compacted, is_overwritten } = decode(receipt)?;
        for (part, changed) in parts {
            changed.apply(self.parts.entry(part).or_default(), &self.files, vectors)?;
        }
        self.key = self.key.take().or(key);
        self.compacted.extend(compacted);
        self.is_overwritten |= is_overwritten;
        if share.index + 1 < share.count {
            return Ok(());
        }
        let (mut vectors, files) = (std::mem::take(vectors), &self.files);
        let stored = self.parts.values_mut().flat_map(|stored| &mut stored.files);
        let shared = stored.filter_map(|file| Some((vectors.remove(&file.path).filter(|all| all.len() > 1)?, file)));
        let unite = async |(all, file): (Vec<Vector>, &mut File)| {
            Vector::union(all, files).await.map(|one| file.vector = Some(one))
        };
        Desk { files, folder: "" }.each(shared.collect(), unite).await?;
        files.flush().await
    }

    fn chores(&self) -> usize {
        self.chores_of_rows().len()
    }

    async fn do_chores(&mut self) -> Result<()> {
        let ForkRole::Task { share, chores, .. } = &self.role else { return Ok(()) };
        for (_, (part, chore)) in chores.iter().enumerate().filter(|(at, _)| share.has(*at)) {
            let desk = Desk { files: &self.files, folder: &folder_of(*part) };
            self.compacted.extend(existing(&mut self.parts, *part)?.rewrite(desk, chore).await?);
        }
        Ok(())
    }
}

#[async_trait]
impl SharedStore for DeltaTable {
    async fn put(&self, run: &str, name: &str, bytes: Bytes) -> Result<()> {
        let root = self.root(Access::Write).await?;
        root.store.put(&run::temporary(run, name), bytes.into()).await.map(drop).map_err(failed)
    }

    async fn get(&self, run: &str, name: &str, range: Range<u64>) -> Result<Bytes> {
        let root = self.root(Access::Read).await?;
        root.store.get_range(&run::temporary(run, name), range).await.map_err(|cause| failed(cause).at(self))
    }

    async fn resume(&self, fork: &str, share: Share) -> Result<Box<dyn Transaction>> {
        let Fork { run, definition, deletion_vectors, parts, chores } = decode(fork)?;
        let mut files = Files::new(self.root(Access::Write).await?, Access::Write, self.workers.clone())?;
        files.run = run;
        let table = self.clone().deletion_vectors(deletion_vectors);
        let mut transaction = DeltaTransaction::new(table, Arc::new(Version::defined_by(definition)), files, None);
        for (part, layout, files) in parts {
            let files = files.into_iter().map(SentFile::received).collect::<Result<_>>()?;
            transaction.parts.insert(part, Stored::new(layout.received(), files));
        }
        transaction.feed = None;
        transaction.role = ForkRole::Task { share, given: transaction.parts.clone(), chores };
        Ok(Box::new(transaction))
    }

    async fn clean(&self) -> Result<()> {
        log::clean(&self.root(Access::Read).await?).await.map(drop).map_err(|error| error.at(self))
    }
}
