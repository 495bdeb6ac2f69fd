//! Files that are cut, mutated or too large.

use std::io::Cursor;

use landfall::ReadOptions;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::fixtures::{unzipped, xlsx, zipped};
use crate::forms::forms;
use crate::site::{BY_ID, Site, assert_says};

fn mutate(bytes: &mut Vec<u8>, random: &mut StdRng) {
    for _ in 0..random.random_range(1..4) {
        if bytes.is_empty() {
            return;
        }
        let at = random.random_range(0..bytes.len());
        match random.random_range(0..6) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, *b"999999")),
            2 => drop(bytes.drain(at..bytes.len().min(at + 9))),
            3 => bytes[at] = b"\"\n\r,;\0\xff"[random.random_range(0..7)],
            _ => bytes[at] = random.random(),
        }
    }
}

/// A checksum guards each part of an archive, so mutating it from outside would rarely reach the parsers.
fn mutated(file: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = file.to_vec();
    if !file.starts_with(b"PK") || random.random_ratio(1, 3) {
        mutate(&mut bytes, random);
        return bytes;
    }
    let mut parts = unzipped(file);
    parts.retain(|(name, _)| !name.contains("theme") && !name.starts_with("docProps"));
    let part = random.random_range(0..parts.len());
    mutate(&mut parts[part].1, random);
    zipped(parts.iter().map(|(name, bytes)| (name.as_str(), bytes.clone())))
}

#[tokio::test]
async fn no_damaged_file_panics_or_hangs() {
    let mut random = StdRng::seed_from_u64(4);
    let (site, mut refused, mut files) = (Site::new("", BY_ID), 0, 0);
    for (name, file) in forms() {
        for round in 0..150 {
            let bytes = mutated(&file, &mut random);
            let read =
                landfall::read_file(name, Cursor::new(bytes.clone()), &ReadOptions::default(), &[vec!["id".into()]]);
            refused += usize::from(read.collect::<Result<Vec<_>, _>>().is_err());
            if round < 10 {
                site.put(&format!("{round} {name}"), bytes);
                files += 1;
            }
        }
    }
    assert!(
        (500..2500).contains(&refused),
        "the mutations must be neither harmless nor hopeless: {refused} were refused"
    );
    let report = site.run().await;
    assert_eq!(report.files_loaded as usize + report.refused.len(), files);
}

#[tokio::test]
async fn a_file_past_a_limit_is_refused_and_the_message_names_the_setting() {
    let lines = ["id|a|b", "1|some text|x"];
    let (workbook, text) = (xlsx(&lines), lines.join("\n").into_bytes());
    let parquet = forms().pop().unwrap().1;
    for (limit, files) in [
        ("file_size = 100", vec![("a.xlsx", &workbook), ("a.parquet", &parquet)]),
        ("unpacked_size = 10", vec![("a.xlsx", &workbook), ("a.parquet", &parquet)]),
        ("columns = 2", vec![("a.xlsx", &workbook), ("a.parquet", &parquet), ("a.csv", &text)]),
        ("cell_length = 8", vec![("a.xlsx", &workbook), ("a.parquet", &parquet), ("a.csv", &text)]),
    ] {
        for (name, file) in files {
            let reason =
                Site::new(&format!("delimiter = '|'\nlimits = {{ {limit} }}"), BY_ID).put(name, file).refusal().await;
            assert_says(&reason, &format!("`limits.{}`", limit.split(' ').next().unwrap()));
        }
    }
    assert_eq!(Site::new("limits = { file_size = 1 }", BY_ID).put("a.csv", &text).loaded("b").await, ["x"]);
}
