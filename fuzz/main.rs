//! Runs the target that `LANDFALL_FUZZ` names under libFuzzer.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("LANDFALL_FUZZ").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| landfall_fuzz::run(&TARGET, bytes));
