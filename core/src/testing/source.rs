//! The checks that every source passes.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;

use super::lines;
use crate::{Batch, Cursor, ExtractKind, MemorySink, Pipeline, Request, Resume, Source};

/// A source under test, and a way to fill it. It starts with no rows.
#[async_trait]
pub trait SourceFixture: Sync {
    /// The source. Its rows have the columns `id` (text) and `version` (a whole number).
    fn source(&self) -> Arc<dyn Source>;

    /// Makes these the rows that it holds: the whole of one file, or of the table.
    async fn set(&self, rows: &[(String, i64)]);
}

async fn batches(source: &dyn Source, resume: Resume) -> (Vec<ExtractKind>, Vec<Batch>) {
    let (mut kinds, mut batches) = (Vec::new(), Vec::new());
    for extract in source.read(&Request { resume, ..Request::default() }).await.unwrap().extracts {
        assert_eq!(matches!(extract.origin.kind, ExtractKind::File { .. }), source.reads_files());
        kinds.push(extract.origin.kind);
        batches.extend(extract.batches.try_collect::<Vec<_>>().await.unwrap());
    }
    (kinds, batches)
}

fn ids(batches: &[Batch]) -> Vec<String> {
    let of = |batch: &Batch| {
        let field = batch.fields().iter().position(|field| field.name == "id").unwrap();
        batch.values(field).map(|id| id.to_string()).collect::<Vec<_>>()
    };
    let mut ids: Vec<_> = batches.iter().flat_map(of).collect();
    ids.sort();
    ids.dedup();
    ids
}

/// Runs every check on one source.
pub async fn check(fixture: &dyn SourceFixture) {
    let source = fixture.source();
    fixture.set(&[]).await;
    let (_, empty) = batches(&*source, Resume::default()).await;
    assert!(!empty.is_empty() && ids(&empty).is_empty(), "an extract with no rows must still give its columns");

    let mut rows: Vec<_> = (0..3000).map(|number| (format!("k{number:04}"), number / 3)).collect();
    rows.push(("O'Neil, \"Zoë\" #1".into(), 1000));
    let mut all: Vec<_> = rows.iter().map(|(id, _)| id.clone()).collect();
    all.sort();
    fixture.set(&rows).await;
    for mut extract in source.read(&Request::default()).await.unwrap().extracts {
        extract.batches.try_next().await.unwrap();
    }
    let (kinds, first) = batches(&*source, Resume::default()).await;
    assert_eq!(ids(&first), all, "every row must be given, also after a read that was dropped");

    if source.reads_files() {
        assert_eq!(batches(&*source, Resume::default()).await.0, kinds, "an unchanged file must keep its ETag");
        rows[0].1 += 1;
        fixture.set(&rows).await;
        assert_ne!(batches(&*source, Resume::default()).await.0, kinds, "a changed file must get another ETag");
    } else {
        let resume = Resume { column: Some("version".into()), from: Some(Cursor::Number(500)), token: None };
        let given = ids(&batches(&*source, resume).await.1);
        assert!(
            rows.iter().all(|(id, version)| *version < 500 || given.contains(id)),
            "rows at the mark must be given"
        );
    }

    let pipeline = Pipeline::builder("test")
        .source(source)
        .upsert(["id"])
        .latest_by("version")
        .sink(MemorySink::new())
        .build()
        .unwrap();
    assert_eq!(pipeline.run().await.unwrap().inserted, rows.len() as u64);
    rows[7].1 = 5000;
    fixture.set(&rows).await;
    assert_eq!(pipeline.run().await.unwrap().updated, 1);
    assert!(lines(&pipeline.rows().await.unwrap(), "id,version").contains(&"k0007,5000".into()));
}
