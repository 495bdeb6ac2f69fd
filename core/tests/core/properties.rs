use std::sync::Arc;

use landfall_core::MemorySink;
use landfall_core::testing::model::Scenario;

#[tokio::test]
async fn any_order_and_grouping_gives_the_models_table() {
    for seed in 0..270 {
        for order in 0..2 {
            Scenario::random(seed, 4 + seed as u32 % 7).check(Arc::new(MemorySink::new()), order, 64 << 20).await;
        }
    }
}

#[tokio::test]
async fn rows_that_wait_on_disk_give_the_same_table() {
    for seed in 0..18 {
        Scenario::random(seed, 60).check(Arc::new(MemorySink::new()), 0, 8 << 10).await;
    }
}

#[tokio::test]
async fn files_large_enough_for_the_parallel_kernels_give_the_same_table() {
    for seed in [1, 4, 6, 8] {
        Scenario::random(seed, 36_000).check(Arc::new(MemorySink::new()), 0, 512 << 20).await;
    }
}
