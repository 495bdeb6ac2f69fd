use std::sync::Arc;

use landfall_core::polars::df;
use landfall_core::testing::day;
use landfall_core::testing::source::{SourceFixture, check};
use landfall_core::{MemorySink, MemorySource, Source, async_trait};

landfall_core::sink_conformance!(MemorySink::new(), #[tokio::test]);

struct Frames(MemorySource);

#[async_trait]
impl SourceFixture for Frames {
    fn source(&self) -> Arc<dyn Source> {
        Arc::new(self.0.clone())
    }

    async fn set(&self, rows: &[(String, i64)]) {
        let (ids, versions): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
        self.0.put("rows", day(1), &df!("id" => ids, "version" => versions).unwrap()).unwrap();
    }
}

#[tokio::test]
async fn the_memory_source_conforms() {
    check(&Frames(MemorySource::files())).await;
    check(&Frames(MemorySource::queries())).await;
}
