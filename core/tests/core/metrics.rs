//! What runs tell the `metrics` facade.

use futures::executor::block_on;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::{by_version, rig};

#[test]
fn a_run_counts_its_result_and_its_rows() {
    let (recorder, rig) = (DebuggingRecorder::new(), rig(by_version));
    metrics::with_local_recorder(&recorder, || block_on(rig.load("a.csv", 1, "id,v; 1,1; 1,2; ,3")));
    let mut counted = Vec::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: Vec<_> = key.key().labels().map(metrics::Label::value).collect();
        if let DebugValue::Counter(count @ 1..) = value {
            counted.push(format!("{} {} {count}", key.key().name(), labels.join(" ")));
        }
    }
    counted.sort();
    let expected = [
        "landfall_files_total test loaded 1",
        "landfall_rows_total test duplicates 1",
        "landfall_rows_total test inserted 1",
        "landfall_rows_total test rejected 1",
        "landfall_runs_total test unclean 1",
    ];
    assert_eq!(counted, expected);
}
