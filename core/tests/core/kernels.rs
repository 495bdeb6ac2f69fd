use std::collections::BTreeMap;

use landfall_core::polars::df;
use landfall_core::polars::prelude::*;
use landfall_core::testing::{day, lines};
use landfall_core::{absent, append, as_of, dedupe, delta_filter, history, upsert};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Rows with a two-part key that has nulls, a version that has nulls, and their own position.
fn random_rows(random: &mut StdRng, count: i64, keys: u32) -> Vec<(Option<String>, u32, Option<i64>, i64)> {
    let row = |position| {
        let key = random.random_range(0..keys);
        let text = (key % 97 > 0).then(|| format!("a key too long to be inlined {}", key / 3));
        (text, key % 3, random.random_ratio(9, 10).then(|| random.random_range(0..4)), position)
    };
    (0..count).map(row).collect()
}

fn frame(rows: &[(Option<String>, u32, Option<i64>, i64)]) -> DataFrame {
    df!(
        "a" => rows.iter().map(|row| row.0.as_deref()).collect::<Vec<_>>(),
        "b" => rows.iter().map(|row| row.1).collect::<Vec<_>>(),
        "v" => rows.iter().map(|row| row.2).collect::<Vec<_>>(),
        "position" => rows.iter().map(|row| row.3).collect::<Vec<_>>(),
    )
    .unwrap()
}

#[test]
fn dedupe_and_upsert_agree_with_a_map_at_every_size() {
    let mut random = StdRng::seed_from_u64(7);
    for (count, keys) in [(0, 1), (1, 1), (500, 40), (90_000, 1), (150_000, 60_000)] {
        let rows = random_rows(&mut random, count, keys);
        let mut latest = BTreeMap::new();
        for row in &rows {
            let winner = latest.entry((&row.0, row.1)).or_insert(row);
            if row.2 >= winner.2 {
                *winner = row;
            }
        }
        let mut expected: Vec<_> = latest.into_values().cloned().collect();
        expected.sort_by_key(|row| row.3);
        assert!(dedupe(&frame(&rows), &["a", "b"], Some("v")).unwrap().equals_missing(&frame(&expected)));

        let (old, new) = rows.split_at(rows.len() / 2);
        let stored = dedupe(&frame(old), &["a", "b"], Some("v")).unwrap();
        let changes = upsert(&stored, &frame(new), &["a", "b"], Some("v")).unwrap();
        assert_eq!(changes.outcomes.total(), new.len() as u64);
        let merged = changes.apply(&stored).unwrap().sort(["position"], SortMultipleOptions::default()).unwrap();
        assert!(merged.equals_missing(&frame(&expected)));
    }
}

#[test]
fn versions_of_every_type_are_ordered_by_value() {
    let decimals = Column::new("v".into(), ["9.5", "10.25", "-11"]).cast(&DataType::Decimal(10, 2)).unwrap();
    for versions in [Column::new("v".into(), [9.5, 10.25, -11.0]), Column::new("v".into(), ["a", "b", "B"]), decimals] {
        let rows = df!("id" => [1, 1, 1], "x" => ["old", "new", "older"]).unwrap().hstack(&[versions]).unwrap();
        assert_eq!(lines(&dedupe(&rows, &["id"], Some("v")).unwrap(), "x"), ["new"]);
    }
}

#[test]
fn upsert_widens_types_and_leaves_missing_columns_alone() {
    let stored = df!("id" => [1_i32, 2], "qty" => [1_i32, 2], "phone" => ["p", "q"], "nan" => [f64::NAN, 0.0]).unwrap();
    let batch =
        df!("id" => [1_i64, 2], "qty" => [1_i64, 3], "nan" => [f64::NAN, -0.0], "new" => [None, Some("x")]).unwrap();
    let changes = upsert(&stored, &batch, &["id"], None).unwrap();
    assert_eq!(changes.outcomes.to_string(), "1 updated, 1 unchanged");
    assert_eq!(lines(&changes.apply(&stored).unwrap(), "id,qty,phone,new"), ["1,1,p,", "2,3,q,x"]);
}

#[test]
fn bad_arguments_are_errors_that_name_the_column() {
    let rows = df!("id" => [1], "v" => [1]).unwrap();
    assert_eq!(
        dedupe(&rows, &["idd"], None).unwrap_err().to_string(),
        r#"there is no column "idd"; the nearest is "id""#
    );
    assert!(dedupe(&rows, &[], None).is_err());
    assert!(upsert(&rows, &df!("id" => [1], "v" => ["9"]).unwrap(), &["id"], Some("v")).is_err());
    assert!(delta_filter(&rows, "v", day(1)).is_err());
}

#[test]
fn history_is_read_as_of_a_time() {
    let first = df!("id" => [1, 1, 2], "v" => [10, 30, 20], "x" => ["a", "c", "z"], "kept" => [7, 8, 9]).unwrap();
    let table = history(&DataFrame::empty(), &first, &["id"], "v").unwrap().apply(&DataFrame::empty()).unwrap();
    let late = history(&table, &df!("id" => [1], "v" => [20], "x" => ["b"]).unwrap(), &["id"], "v").unwrap();
    let table = late.apply(&table).unwrap();
    let at = |time: i64| lines(&as_of(&table, time).unwrap(), "x,kept");
    assert_eq!([at(9), at(19), at(20), at(30)], [vec![], vec!["a,7"], vec!["b,7", "z,9"], vec!["c,8", "z,9"]]);
}

#[test]
fn append_keeps_twins_and_knows_rows_it_has() {
    let table = append(&DataFrame::empty(), &df!("x" => ["a", "b"]).unwrap(), 1, day(1)).unwrap().inserts;
    let changes = append(&table, &df!("x" => ["a", "a", "b", "c"]).unwrap(), 2, day(2)).unwrap();
    assert_eq!(lines(&changes.apply(&table).unwrap(), "_load_id,_row_no,x"), ["1,1,a", "1,2,b", "2,1,a", "2,2,c"]);
}

#[test]
fn absent_gives_the_live_rows_that_a_snapshot_lacks() {
    let gone = absent(&df!("id" => [1, 2, 3]).unwrap(), &df!("id" => [3_i64, 1, 9]).unwrap(), &["id"]).unwrap();
    assert_eq!(lines(&gone, "id"), ["2"]);
}
