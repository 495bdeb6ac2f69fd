use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::fixtures::xlsx;
use crate::site::Site;

const LATEST: &str = "type = 'upsert'\nkey = ['id']\nlatest_by = 'modified'";

#[tokio::test]
async fn two_hundred_workbooks_give_one_table_in_any_order_and_grouping() {
    let mut random = StdRng::seed_from_u64(2);
    let mut versions: Vec<u32> = (0..200_000).collect();
    versions.shuffle(&mut random);
    let (mut latest, mut files) = (BTreeMap::new(), Vec::new());
    for (number, versions) in versions.chunks(1000).enumerate() {
        let mut lines = vec!["id|modified|city".to_string()];
        for version in versions {
            let (id, city) = (random.random_range(0..60_000), ["Leeds", "München", ""][random.random_range(0..3)]);
            let newest = latest.entry(id).or_insert((version, city));
            *newest = (version, city).max(*newest);
            lines.push(format!("{id}|{version}|{city}"));
        }
        files.push((format!("export {number}.xlsx"), xlsx(&lines.iter().map(String::as_str).collect::<Vec<_>>())));
    }
    let mut expected: Vec<_> = latest.iter().map(|(id, (version, city))| format!("{id},{version},{city}")).collect();
    expected.sort();

    for group in [200, 37, 7] {
        let (site, mut rows_read) = (Site::new("", LATEST), 0);
        for group in files.chunks(group) {
            group.iter().for_each(|(name, file)| _ = site.put(name, file));
            rows_read += site.run().await.rows_read;
        }
        assert_eq!((rows_read, site.run().await.files_loaded), (200_000, 0));
        assert!(site.table("id,modified,city").await == expected, "in groups of {group}");
        files.shuffle(&mut random);
    }
}

#[test]
fn a_pipeline_runs_on_both_runtime_flavours_and_inside_spawn() {
    use tokio::runtime::Builder;
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let (runtime, site) = (builder.enable_all().build().unwrap(), Site::new("", LATEST));
        let pipeline = site.put("a.xlsx", xlsx(&["id|modified", "1|@45000"])).pipeline();
        assert_eq!(runtime.block_on(pipeline.run()).unwrap().inserted, 1);
        site.put("b.parquet", crate::forms::forms().pop().unwrap().1);
        let spawned = runtime.spawn(async move {
            let inserted = pipeline.run().await.unwrap().inserted;
            (inserted, pipeline.rows().await.unwrap().height(), pipeline.explain(&["61"]).await.unwrap().rows.len())
        });
        assert_eq!(runtime.block_on(spawned).unwrap(), (3, 4, 1));
    }
}

#[tokio::test]
async fn the_json_report_has_the_documented_fields() {
    let site = Site::new("", LATEST);
    let report = site.put("a.xlsx", xlsx(&["id|modified", "1|@45000", "2|soon"])).put("b.xlsx", "").run().await;
    let json = serde_json::to_value(&report).unwrap();
    let counts = [
        "rows_read",
        "inserted",
        "updated",
        "deleted",
        "unchanged",
        "stale",
        "duplicates",
        "filtered",
        "rejected",
        "ties",
        "removed",
        "files_loaded",
    ];
    assert_eq!(counts.map(|name| json[name].as_u64().unwrap()), [2, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1]);
    assert_eq!(
        ["file", "sheet", "cell", "value"].map(|name| json["rejects"][0][name].as_str().unwrap()),
        ["a.xlsx", "Sheet1", "B3", "soon"]
    );
    assert_eq!(json["refused"][0]["file"], "b.xlsx");
}
