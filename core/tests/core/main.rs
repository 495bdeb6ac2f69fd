//! Core's behaviour, on the in-memory source and sink.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod chains;
mod conformance;
mod files;
mod history;
mod kernels;
mod merging;
mod metrics;
mod properties;
mod settings;
mod staging;
mod types;
mod watermarks;

use landfall_core::testing::Rig;
use landfall_core::{MemorySink, PipelineBuilder};

fn rig(configure: impl FnOnce(PipelineBuilder) -> PipelineBuilder) -> Rig {
    Rig::new(MemorySink::new(), configure)
}

fn by_version(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["id"]).latest_by("v")
}

fn by_time(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["id"])
}

/// Every order of some items.
fn orders<T: Clone>(items: &[T]) -> Vec<Vec<T>> {
    if items.len() < 2 {
        return vec![items.to_vec()];
    }
    let starting_with = |first: usize| {
        let rest = [&items[..first], &items[first + 1..]].concat();
        orders(&rest).into_iter().map(move |order| [vec![items[first].clone()], order].concat())
    };
    (0..items.len()).flat_map(starting_with).collect()
}
