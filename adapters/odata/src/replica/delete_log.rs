//! `DeleteLog`, which is filled from a table's tombstones. They commit with the deletes, so a crash loses no entry.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use landfall_core::names::{AS_OF, KEY, LOAD_ID};
use landfall_core::{Batch, ColumnDef, Error, Extract, Field, Listing, Request, Result, SECOND, Source, Type, Value};
use landfall_sql::SqlQuery;

const COLUMNS: [(&str, Type); 4] = [
    ("EntityName", Type::Text),
    ("RecordId", Type::Text),
    ("SinkDeleteTime", Type::Timestamp),
    ("VersionNumber", Type::Integer),
];

pub(super) fn columns() -> impl Iterator<Item = ColumnDef> {
    COLUMNS.into_iter().map(|(name, ty)| ColumnDef::new(name, ty))
}

/// One table's tombstones as rows of the log, with the cursor [`LOAD_ID`].
#[derive(Debug)]
pub(super) struct Deletes {
    pub entity: String,
    pub tombstones: SqlQuery,
}

#[async_trait]
impl Source for Deletes {
    fn reads_files(&self) -> bool {
        false
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        let mut listing = self.tombstones.read(request).await?;
        let as_log = |Extract { origin, batches }| {
            let entity = self.entity.clone();
            Extract {
                origin,
                batches: batches.and_then(move |batch| std::future::ready(entries(&entity, &batch))).boxed(),
            }
        };
        listing.extracts = listing.extracts.into_iter().map(as_log).collect();
        Ok(listing)
    }
}

fn entries(entity: &str, tombstones: &Batch) -> Result<Batch> {
    let values = |name: &str| {
        let field = tombstones.fields().iter().position(|field| field.name == name);
        Ok::<_, Error>(
            tombstones.values(field.ok_or_else(|| Error::storage(format!("the tombstones have no column {name}")))?),
        )
    };
    let fields = (0..).zip(COLUMNS.into_iter().chain([(LOAD_ID, Type::Integer)]));
    let mut log =
        Batch::new(fields.map(|(position, (name, ty))| Field { name: name.into(), ty: Some(ty), position }).collect());
    for (((line, key), time), load) in
        tombstones.lines().iter().zip(values(KEY)?).zip(values(AS_OF)?).zip(values(LOAD_ID)?)
    {
        let time =
            if let Value::TimestampUtc(micros) = time { Value::Timestamp(micros - micros % SECOND) } else { time };
        // The Web API gives a delete no version, and the old column takes no null.
        log.push(*line, [Value::Text(entity), key, time, Value::Integer(0), load]);
    }
    Ok(log)
}
