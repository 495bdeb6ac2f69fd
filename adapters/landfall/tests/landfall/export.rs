//! Exports, read back as extracts.

use crate::site::{APPEND, BY_ID, Site, assert_says};

const ROWS: &str = "id,note,big,price,day,at,ok
2,=1+1,12345678901234567,10.50,2025-01-31,2025-01-31 08:30:00,true
1,\"007, \"\"so\"\"\",5,-0.25,1850-06-01,2025-02-01 23:59:59.250,false
3,,,,,,
";
const COLUMNS: &str = "id,note,big,price,day,at,ok";

#[tokio::test]
async fn each_format_gives_the_table_back_and_no_text_is_a_formula() {
    let site = Site::new("", BY_ID);
    let table = site.put("a.csv", ROWS).loaded(COLUMNS).await;
    for name in ["t.xlsx", "t.parquet", "t.CSV"] {
        let exported = landfall::export(&site.pipeline(), site.path(name)).await.unwrap();
        let is_text = name == "t.CSV";
        assert_eq!((exported.rows, exported.guarded), (3, is_text.into()));
        let again = Site::new("", &format!("{BY_ID}\n[columns]\nprice.type = 'decimal(4,2)'\nbig.type = 'integer'"));
        let guarded = |row: &String| if is_text { row.replace("=1+1", "'=1+1") } else { row.clone() };
        let read = again.put(name, std::fs::read(site.path(name)).unwrap()).loaded(COLUMNS).await;
        assert_eq!(read, table.iter().map(guarded).collect::<Vec<_>>(), "{name}");
    }
}

#[tokio::test]
async fn a_history_gives_its_current_rows_and_a_log_its_rows_as_they_came() {
    for (merge, expected) in
        [("type = 'history'\nkey = 'id'\nlatest_by = 'v'", "id,v\n10,2\n9,1\n"), (APPEND, "id,v\n10,2\n9,1\n10,1\n")]
    {
        let site = Site::new("", merge);
        site.put("a.csv", "id,v\n10,2\n9,1\n10,1\n").run().await;
        landfall::export(&site.pipeline(), site.path("t.csv")).await.unwrap();
        assert_eq!(std::fs::read_to_string(site.path("t.csv")).unwrap(), expected);
    }
}

#[tokio::test]
async fn an_export_that_fails_leaves_the_old_file() {
    let site = Site::new("", BY_ID);
    let failure = async |name| landfall::export(&site.pipeline(), site.path(name)).await.unwrap_err().to_string();
    std::fs::write(site.path("t.xlsx"), "old").unwrap();
    assert_says(&failure("t.xlsx").await, "has not made its table yet");
    site.put("a.csv", format!("id,note\n1,{}\n", "x".repeat(32_767) + "y"))
        .set("limits.cell_length = 99_000", BY_ID)
        .run()
        .await;
    assert_says(&failure("t.xlsx").await, "cell B2 does not fit");
    assert_says(&failure("t.txt").await, ".xlsx, .csv or .parquet");
    assert_eq!(std::fs::read_to_string(site.path("t.xlsx")).unwrap(), "old");
}
