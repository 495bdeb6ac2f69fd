//! Inputs and tables that could pass for others, and so end in a wrong table behind a clean run.

use landfall::{Code, ErrorKind, Losses};
use rust_xlsxwriter::Table;

use crate::fixtures::{book, sheet, xlsx, zipped};
use crate::site::{APPEND, BY_ID, Site, assert_says};

#[tokio::test]
async fn a_json_number_can_be_cut_anywhere_by_a_read() {
    const READ: usize = 1 << 18;
    for before_cut in 1..8 {
        let (site, start) = (Site::new("", BY_ID), "{\"id\":1,\"v\":0}\n{\"id\":2,\"v\":");
        site.put("a.jsonl", format!("{start}{}-1.25e+2}}\n", " ".repeat(READ - start.len() - before_cut)));
        assert_eq!(site.run().await.inserted, 2, "{before_cut}");
    }
}

#[tokio::test]
async fn an_empty_json_wrapper_is_no_row() {
    let site = Site::new("", APPEND);
    site.put("a.json", r#"{"@odata.context": "x", "value": [ ]}"#);
    assert_says(&site.refusal().await, "one object with a list");
}

#[tokio::test]
async fn a_broken_zip_stops_a_snapshot_whatever_is_included() {
    let (site, zip) = (
        Site::new("include = ['*.csv']", &format!("{BY_ID}\nsnapshot = 'folder'")),
        zipped([("b.csv", b"id,n\n2,b\n".to_vec())]),
    );
    site.put("a.csv", "id,n\n1,a\n").put("b.zip", &zip).run().await;
    assert_eq!(site.put("b.zip", &zip[..zip.len() / 2]).run().await.refused[0].file, "b.zip");
    assert_eq!(site.table("id").await, ["1", "2"]);
}

#[tokio::test]
async fn a_closing_ctrl_z_is_no_part_of_a_cell() {
    assert_eq!(Site::new("", BY_ID).put("a.csv", "id,n\n1,5\n2,6\x1a").loaded("id,n").await, ["1,5", "2,6"]);
}

#[tokio::test]
async fn a_sheet_that_goes_on_with_no_header_is_never_dropped_unsaid() {
    let file = || book([sheet("One", &["id|n", "1|5", "2|6"]), sheet("Two", &["3|7", "4|8", "5|9"])]);
    assert_says(&Site::new("sheet = '*'", BY_ID).put("a.xlsx", file()).refusal().await, "holds values, not names");
    assert_says(&Site::new("", BY_ID).put("a.xlsx", file()).run().await.notes.concat(), "sheet \"Two\" was not read");
}

#[tokio::test]
async fn a_row_of_data_is_no_header() {
    let site = Site::new("", APPEND);
    site.put("a.xlsx", xlsx(&["name|qty|price", "Ann|n/a|n/a|new", "Bo|1|2", "Cy|3|4", "Di|5|6"]));
    assert_eq!(site.loaded("name,qty").await, ["Ann,", "Bo,1", "Cy,3", "Di,5"]);
    let site = Site::new("", BY_ID);
    site.put("a.xlsx", xlsx(&["id|name", "1|a", "2|b", "3|ID|check", "4|d"]));
    assert_eq!(site.loaded("id,name").await, ["1,a", "2,b", "3,ID", "4,d"]);
}

#[tokio::test]
async fn a_column_left_of_an_excel_table_refuses_its_file() {
    let mut sheet = sheet("One", &["region|id|n", "north|1|5", "south|2|6", "east|3|7"]);
    sheet.add_table(0, 1, 3, 2, &Table::new()).unwrap();
    assert_says(&Site::new("", BY_ID).put("a.xlsx", book([sheet])).refusal().await, "the column under A1");
}

#[tokio::test]
async fn a_second_table_does_not_overwrite_the_first() {
    let site = Site::new("", BY_ID);
    let report = site.put("a.csv", "id,name,amount\n1,a,5\n2,b,6\n\nid,refund,fee\n1,zz,9\n").run().await;
    assert_says(&report.rejects[1].reason, "is under row 5, which looks like the header of another table");
    assert_eq!(site.table("id,name").await, ["1,a", "2,b"]);
}

#[tokio::test]
async fn a_corrected_month_is_not_appended_again() {
    let site = Site::new("", APPEND);
    site.put("sales_2026-01.csv", "no,amount\n1,5\n2,6\n3,7\n").run().await;
    site.put("sales_2026-01_v2.csv", "no,amount\n1,5\n2,6\n3,8\n").put("sales_2026-01_late.csv", "no,amount\n4,9\n");
    let report = site.run().await;
    assert_eq!((report.inserted, report.refused[0].code), (1, Code::Copy));
}

#[tokio::test]
async fn a_column_that_is_left_out_is_not_in_the_rejects() {
    let site = Site::new("", &format!("{BY_ID}\n[columns]\nssn = {{ drop = true }}\namount = {{ type = 'integer' }}"));
    let rows: String = (3..30).map(|id| format!("{id},private,1\n")).collect();
    assert_eq!(site.put("a.csv", format!("id,ssn,amount\n1,private,x\n2,private,5,6\n{rows}")).run().await.rejected, 2);
    assert_eq!(
        site.query("SELECT row FROM _landfall_rejects_t ORDER BY line"),
        [r#"{"id":"1","amount":"x"}"#, r#""""#]
    );
}

#[tokio::test]
async fn a_rebuild_asks_before_it_loses_what_others_wrote() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,n\n1,a\n").run().await;
    let sql =
        "ALTER TABLE t ADD note TEXT; ALTER TABLE t ADD spare TEXT; INSERT INTO t (id, note) VALUES ('9', 'mine')";
    site.database().execute_batch(sql).unwrap();
    let error = site.pipeline().rebuild(Losses::Refuse).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unconfirmed);
    assert_says(&error.to_string(), "the rows that something else has added (1)");
    assert!(error.to_string().ends_with("the values in column \"note\", which no load writes"), "{error}");
}

#[tokio::test]
async fn foreign_keys_to_the_table_hold_for_a_delete_and_do_not_cascade_in_a_rebuild() {
    let site = Site::new("", &format!("{BY_ID}\ndeleted_when = 'gone'"));
    site.put("a.csv", "id,gone\n1,false\n2,false\n").run().await;
    let sql = "CREATE TABLE owner (id TEXT PRIMARY KEY); ALTER TABLE t ADD owner TEXT REFERENCES owner;
        CREATE TABLE kept (id TEXT REFERENCES t ON DELETE CASCADE); INSERT INTO kept VALUES ('1');
        CREATE TABLE holding (id TEXT REFERENCES t ON DELETE RESTRICT); INSERT INTO holding VALUES ('2')";
    site.database().execute_batch(sql).unwrap();
    site.pipeline().rebuild(Losses::Refuse).await.unwrap();
    assert_eq!(site.query("SELECT id FROM kept"), ["1"]);
    site.database().execute_batch("ALTER TABLE t DROP owner").unwrap();
    assert_eq!(site.put("b.csv", "id,gone\n2,true\n").run().await.rejects[0].code, Code::SinkRefused);
}

#[tokio::test]
async fn a_password_in_a_broken_url_is_not_shown() {
    for url in ["mssql://sa:2024?Winter@localhost/db", "mssql:sa:Winter@localhost/db?encrypt=true"] {
        let site = Site::new("", BY_ID);
        site.configure("", BY_ID, url, "t");
        let error = landfall::Spec::from_path(site.path("spec.toml")).and_then(|spec| spec.build()).unwrap_err();
        assert!(
            error.to_string().ends_with("percent-encode the password") && !error.to_string().contains("Winter"),
            "{error}"
        );
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_export_keeps_a_file_private() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,n\n1,a\n").run().await;
    std::fs::File::create(site.path("out.csv")).unwrap().set_permissions(PermissionsExt::from_mode(0o600)).unwrap();
    landfall::export(&site.pipeline(), site.path("out.csv")).await.unwrap();
    assert_eq!(std::fs::metadata(site.path("out.csv")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn keys_that_have_lost_their_zeros_are_no_new_keys() {
    let files = ["id,n\n0580,a\n1200,b", "id,n\n580,c\n1200,d"];
    for [first, second] in [files, [files[1], files[0]]] {
        let site = Site::new("", BY_ID);
        site.put("a.csv", first).run().await;
        assert_eq!(site.put("b.csv", "id,n\n1300,e").loaded("id").await.len(), 3);
        assert_says(&site.put("c.csv", second).refusal().await, "leading zeros in only some files");
    }
}

#[tokio::test]
async fn a_merged_header_leaves_a_first_row_with_gaps_alone() {
    let mut sheet = sheet("One", &["note", "|5|6", "b|7|8", "c|9|10"]);
    sheet.merge_range(0, 1, 0, 2, "size", &Default::default()).unwrap();
    assert_eq!(Site::new("", APPEND).put("a.xlsx", book([sheet])).loaded("size").await, ["5", "7", "9"]);
}

#[tokio::test]
async fn a_table_in_a_first_cell_is_its_text() {
    let page = "<table><tr><th>name<th>id<tr><td><table><tr><td>Ada<td>King</table><td>1<tr><td>Bo<td>2</table>";
    assert_eq!(Site::new("", BY_ID).put("a.xls", page).loaded("id,name").await, ["1,Ada King", "2,Bo"]);
}

#[tokio::test]
async fn keys_that_one_file_has_with_and_without_zeros_stay_apart() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,n\n0580,a\n12,b").put("b.csv", "id,n\n12,c").run().await;
    assert_eq!(site.put("c.csv", "id,n\n0580,d").loaded("n").await, ["c", "d"]);
}
