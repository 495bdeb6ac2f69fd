//! Reads files on a cluster, the large ones in splits.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Meter;
use super::read::{ReadExtract, Reader, Reads, Shard, sort};
use crate::config::Context;
use crate::error::SentError;
use crate::round::{Round, deal};
use crate::stage::digest;
use crate::watermark::TokenWatermark;
use crate::{Code, Error, Extract, Mark, Origin, Request, Result};

/// Reads and profiles files, each as the source lists it for this request.
#[derive(Serialize, Deserialize)]
pub(crate) struct Profile(Request);

/// A file, and the index of one of its splits.
type Split = (Origin, usize);

#[async_trait]
impl Round for Profile {
    const NAME: &str = "profile";
    type Site = ();
    type Input = Vec<Split>;
    type Output = Vec<Result<ReadExtract, SentError>>;

    async fn task(self: Arc<Self>, context: &Context, (): &mut (), splits: Vec<Split>) -> Result<Self::Output> {
        let mut request = self.0.clone();
        request.workers = context.workers().clone();
        let mut listed = listed(context, &request).await?;
        let reader = Arc::new(Reader {
            config: context.config.clone(),
            pool: context.pool.clone(),
            watermark: Arc::new(TokenWatermark),
            mark: Mark::default(),
            meter: Meter::new(splits.len()),
        });
        let read = |(origin, index): Split| {
            let extract = listed.get_mut(&origin.name).and_then(|splits| splits.get_mut(index)?.take());
            let reading = extract.filter(|extract| extract.origin == origin).map(|it| reader.clone().read(it));
            async move {
                let Some(reading) = reading else {
                    let error = Error::input("a worker does not find it as it was listed").coded(Code::Unreadable);
                    return Ok(Err(SentError(error)));
                };
                Ok::<_, Error>(reading.await?.map_err(|(_, error)| SentError(error)))
            }
        };
        let reading: Vec<_> = splits.into_iter().map(read).collect();
        stream::iter(reading).buffered(2 * context.workers().threads()).try_collect().await
    }
}

/// The splits of each file, by its name.
async fn listed(context: &Context, request: &Request) -> Result<HashMap<String, Vec<Option<Extract>>>> {
    let mut files = HashMap::<_, Vec<_>>::new();
    for extract in context.config.source.read(request).await?.extracts {
        files.entry_ref(&extract.origin.name).or_default().push(Some(extract));
    }
    Ok(files)
}

async fn profile(
    context: &Context,
    request: Request,
    splits: Vec<Split>,
) -> Result<Vec<Result<ReadExtract, SentError>>> {
    let tasks = context.tasks_for(splits.len()).await?;
    Ok(context.run(Profile(request), &mut (), deal(splits, tasks, |_| 1)).await?.into_iter().flatten().collect())
}

/// Reads the files that were listed for a request. One with a split that cannot stand alone is read again, whole.
pub(crate) async fn read_in_splits(context: &Context, request: Request, files: Vec<Origin>) -> Result<Reads> {
    let mut reads = Reads::default();
    if files.is_empty() {
        return Ok(reads);
    }
    let split_bytes = context.config.stager.takes_splits().then(|| context.config.partition_bytes() as u64);
    let in_splits = Request { split_bytes, ..request.clone() };
    let listed = listed(context, &in_splits).await?;
    let counts: Vec<_> = files.iter().map(|file| listed.get(&file.name).map_or(1, Vec::len)).collect();
    drop(listed);
    let splits = files.iter().zip(&counts).flat_map(|(file, count)| (0..*count).map(|index| (file.clone(), index)));
    let mut profiled = profile(context, in_splits, splits.collect()).await?.into_iter();
    let mut whole = Vec::new();
    for (file, count) in files.into_iter().zip(counts) {
        let splits: Vec<_> = profiled.by_ref().take(count).collect();
        match splits.into_iter().collect::<Result<_, _>>().and_then(|splits| joined(splits).map_err(SentError)) {
            Ok(read) => reads.extracts.push(read),
            Err(SentError(error)) if count == 1 => reads.unreadable.push((file, error)),
            Err(SentError(error)) => {
                tracing::warn!(file = file.name, %error, "it cannot be read in splits, so one task reads it");
                whole.push((file, 0));
            }
        }
    }
    for ((file, _), read) in whole.clone().into_iter().zip(profile(context, request, whole).await?) {
        match read {
            Ok(read) => reads.extracts.push(read),
            Err(SentError(error)) => reads.unreadable.push((file, error)),
        }
    }
    sort(&mut reads.extracts);
    Ok(reads)
}

/// A file from its splits.
fn joined(splits: Vec<ReadExtract>) -> Result<ReadExtract> {
    let (mut splits, unlike) = (splits.into_iter(), || Error::input("its splits have different columns"));
    let mut file = splits.next().ok_or_else(unlike)?;
    let mut next_line = file.split_lines.take().map_or(0, |lines| lines.end);
    for mut split in splits {
        let lines = split.split_lines.unwrap_or(next_line..next_line);
        let shift =
            next_line.checked_sub(lines.start).ok_or_else(|| Error::input("its header is in several splits"))?;
        next_line = lines.end + shift;
        let ([own], Some(next), []) = (&mut file.sections[..], split.sections.pop(), &split.sections[..]) else {
            return Err(unlike());
        };
        if own.survey.fields != next.survey.fields {
            return Err(unlike());
        }
        own.survey.join(next.survey, shift);
        own.shards.extend(next.shards.into_iter().map(|shard| Shard { shift, ..shard }));
        file.cells_digest = digest::chain(file.cells_digest, split.cells_digest);
        file.rows += split.rows;
        file.filtered += split.filtered;
        split.notes.retain(|note| !file.notes.contains(note));
        file.notes.extend(split.notes);
    }
    Ok(file)
}
