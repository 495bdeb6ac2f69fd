//! A file that is read in splits gives what it gives whole.

use landfall::polars::prelude::{ParquetWriter, df};
use landfall::{ColumnRule, Staging};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Twins;

/// A split then has 16 KiB.
const MEMORY: usize = 256 << 10;

/// Appends a file, and says whether its splits could be read apart.
async fn is_split(name: &str, bytes: impl AsRef<[u8]>) -> bool {
    let twins = Twins::new(|builder| builder.append().key(["id"]).memory(MEMORY));
    twins.put(name, 1, bytes);
    twins.run().await;
    match twins.executor.take("profile")[..] {
        [4] => true,
        [4, 1] => false,
        ref rounds => panic!("{rounds:?}"),
    }
}

fn rows(line: impl Fn(u32) -> String) -> String {
    (1..=4000).map(line).collect()
}

#[tokio::test]
async fn files_as_people_save_them_are_split() {
    let plain = rows(|id| format!("{id},shop {},{}.50\n", id % 7, id % 90));
    assert!(is_split("a.csv", format!("id,shop,amount\n{plain}")).await);
    assert!(
        is_split("a.csv", format!("\u{feff}Sales, März\n\nid,shop,amount\n{plain}\n\n").replace('\n', "\r\n")).await
    );
    assert!(is_split("a.txt", format!("sep=;\nid;shop;amount\n{}", plain.replace(',', ";").trim_end())).await);
    let notes = rows(|id| format!("{id},\"first\n{id},\"\"second\"\"\nthird, größer\",{}\n", id % 90));
    assert!(is_split("a.csv", format!("id,note,amount\n{notes}")).await);
    let gaps =
        rows(|id| if id % 3 == 0 { format!("{id},Total Care,,x{id}\n") } else { format!("{id},soap,{id},x{id}\n") });
    assert!(is_split("a.csv", format!("id,product,amount,code\n{gaps}")).await);
}

#[tokio::test]
async fn rejects_and_conventions_are_those_of_the_whole_file() {
    let day = |id| match id {
        3900 => "25/03/2025",
        _ if id % 700 == 0 => "never",
        _ => "01/02/2025",
    };
    let lines = rows(|id| format!("{id},{},shop{}\n", day(id), if id % 900 == 0 { ",more" } else { "" }));
    assert!(is_split("a.csv", format!("id,day,shop\n{lines}")).await);
    // The refusal names a line of each order.
    assert!(is_split("a.csv", format!("id,day,shop\n{}", lines.replace("2000,01/02", "2000,03/26"))).await);
}

#[tokio::test]
async fn a_file_that_needs_the_rows_above_is_read_whole() {
    let plain = rows(|id| format!("{id},shop {},2\n", id % 7));
    assert!(!is_split("a.csv", format!("id,shop,amount\n{plain}Total,,8000\n")).await);
    assert!(!is_split("a.csv", format!("id,shop,amount\n{}", plain.replace("\n2001,", "\n,,4000\n2001,"))).await);
    assert!(!is_split("a.csv", format!("id,shop,amount\n{plain}\nExported by Ada on 1 March\n")).await);
    assert!(!is_split("a.csv", format!("id,shop,amount\n{}", plain.replace("\n2001,", "\n2001,\"open"))).await);
    let german = format!("id,shop,amount\n{}", plain.replace("shop 3", "Größe für Müller"));
    assert!(!is_split("a.csv", encoding_rs::WINDOWS_1252.encode(&german).0).await);
    // Any cut in this cell looks like the start of a row.
    assert!(!is_split("a.csv", format!("id,shop,amount\n1,\"a, b\",2\n0,\"{}\",2\n{plain}", &plain[..40_000])).await);
}

#[tokio::test]
async fn cells_that_are_filled_down_keep_their_file_whole() {
    let twins = Twins::new(|builder| {
        builder.append().memory(MEMORY).stager(Staging::new().column("shop", ColumnRule::new().fill_down()))
    });
    twins.put("a.csv", 1, format!("id,shop,kind\n0,York,a\n{}", rows(|id| format!("{id},,kind {id}\n"))));
    twins.run().await;
    assert_eq!(twins.executor.take("profile"), [1]);
}

#[tokio::test]
async fn parquet_is_split_by_row_groups() {
    let ids: Vec<_> = (0..6000_i64).collect();
    let mut frame =
        df!("id" => &ids, "name" => ids.iter().map(|id| format!("{:x}", id * 7919)).collect::<Vec<_>>()).unwrap();
    for group in [500, 6000] {
        let mut bytes = Vec::new();
        ParquetWriter::new(&mut bytes).with_row_group_size(Some(group)).finish(&mut frame).unwrap();
        assert!(is_split("a.parquet", bytes).await);
    }
}

#[tokio::test]
async fn odd_rows_anywhere_change_nothing() {
    let odd = [
        "",
        ",,",
        "Total,,9",
        ",,7",
        "9,,",
        "x",
        "id,shop,amount",
        "Total Care,soap,1",
        "5,\"a\nb\",3",
        "5,a\"b,3",
        "5,,3",
        "# 4000 rows",
    ];
    for seed in 0..18 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut lines: Vec<_> = (1..=4000).map(|id| format!("{id},shop {},{}", id % 7, id % 90)).collect();
        let at = if seed % 3 == 0 { lines.len() } else { random.random_range(0..lines.len()) };
        lines.insert(at, odd[seed as usize % odd.len()].into());
        is_split("a.csv", format!("id,shop,amount\n{}\n", lines.join("\n"))).await;
    }
}
