use std::sync::Arc;

use landfall_core::MemorySink;
use landfall_core::testing::model;

async fn check(seed: u64, rows: u32, memory: usize) {
    model::check(seed, rows, memory, &|| Arc::new(MemorySink::new())).await;
}

#[tokio::test]
async fn any_order_grouping_and_handling_gives_the_models_table() {
    for seed in 0..660 {
        check(seed, 4 + seed as u32 % 7, 64 << 20).await;
    }
}

#[tokio::test]
async fn rows_that_wait_on_disk_give_the_same_table() {
    for seed in 0..22 {
        check(seed, 60, 8 << 10).await;
    }
}

#[tokio::test]
async fn files_large_enough_for_the_parallel_kernels_give_the_same_table() {
    for seed in [1, 4, 6, 8] {
        check(seed, 36_000, 512 << 20).await;
    }
}

#[tokio::test]
async fn undoing_any_loads_gives_the_table_of_the_others() {
    for seed in 0..660 {
        let (rows, memory) = if seed < 640 { (4 + seed as u32 % 7, 64 << 20) } else { (60, 8 << 10) };
        let (scenario, picks) = (model::Scenario::random(seed, rows), [seed as usize / 11, seed as usize / 33]);
        scenario.check_undo(Arc::new(MemorySink::new()), memory, &picks[..=seed as usize % 2], None).await;
    }
}

#[tokio::test]
async fn scopes_and_policies_give_the_models_table_in_any_order() {
    for seed in 0..880 {
        let memory = if seed < 858 { 64 << 20 } else { 1 << 10 };
        landfall_core::testing::policies::Trial::random(seed).check(Arc::new(MemorySink::new()), memory).await;
    }
}
