//! Proposed specs load their files unchanged.

use landfall::adapter::futures::TryStreamExt;
use landfall::testing::lines;
use landfall::{Inspection, Report, Spec};

use crate::site::{APPEND, Site, assert_says};

async fn proposed(site: &Site, path: &str, columns: &str) -> (Inspection, Report, Vec<String>) {
    let inspection = landfall::inspect(site.path(path)).await.unwrap();
    std::fs::write(site.path("proposed.toml"), &inspection.spec).unwrap();
    let pipeline = Spec::from_path(site.path("proposed.toml")).unwrap().build().unwrap();
    let report = pipeline.run().await.unwrap();
    assert_eq!(report.outcomes, inspection.report.outcomes);
    let rows = pipeline.current().frames().try_next().await.unwrap().unwrap();
    (inspection, report, lines(&rows, columns))
}

#[tokio::test]
async fn payments_whose_line_numbers_come_again_are_appended() {
    let site = Site::new("", APPEND);
    site.put("2025-01.csv", "No;Supplier;Amount\n1;Acme;1.200,50\n2;Bolt;7,25\n");
    site.put("2025-02.csv", "No;Supplier;Amount\n1;Cole;3,00\n2;Dunn;4,10\n");
    let (inspection, report, rows) = proposed(&site, "drop", "Supplier").await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(rows, ["Acme", "Bolt", "Cole", "Dunn"]);
    assert_says(&inspection.spec, "decimal comma");
}

#[tokio::test]
async fn dated_files_with_the_same_keys_are_snapshots() {
    let site = Site::new("", APPEND);
    site.put("stock 2025-02-01.csv", "Code,Name\nA,Ant\nB,Bee\nC,Cod\nD,Doe\nF,Fox\n");
    site.put("stock 2025-01-01.csv", "Code,Name\nA,Ant\nB,Bee\nC,Cat\nD,Doe\nE,Eel\n");
    let (inspection, _, rows) = proposed(&site, "drop", "Name").await;
    assert_eq!(inspection.keys[0], ["Code"]);
    assert_eq!(rows, ["Ant", "Bee", "Cod", "Doe", "Fox"]);
}

#[tokio::test]
async fn an_id_beside_a_modified_time_is_a_key_and_one_file_can_be_named() {
    let site = Site::new("", APPEND);
    site.put("a [1].csv", "id,city,modified_on\n1,York,2025-03-01\n1,Leeds,2025-01-01\n2,Bath,2025-01-01\n");
    site.put("other.csv", "x,y\n1,2\n");
    let (_, report, rows) = proposed(&site, "drop/a [1].csv", "city").await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(rows, ["Bath", "York"]);
}

#[tokio::test]
async fn what_is_ambiguous_stays_text_and_a_header_cannot_change_the_spec() {
    let site = Site::new("", APPEND);
    site.put("a.csv", "\"${HOME}\n[sink]\",day\nx,01/02/2025\ny,03/04/2025\n");
    let (inspection, report, rows) = proposed(&site, "drop", "day").await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(rows, ["01/02/2025", "03/04/2025"]);
    assert_eq!(inspection.ambiguities[0].column.as_deref(), Some("day"));
    assert_says(&inspection.spec, "date_order");
}

#[tokio::test]
async fn a_column_with_a_misfit_is_proposed_as_text_so_that_no_row_is_left_out() {
    let site = Site::new("", APPEND);
    let days: String = (10..30).map(|day| format!("n{day},2025-01-{day}\n")).collect();
    site.put("a.csv", format!("name,day\n{days}late,2001?\n"));
    let (inspection, report, rows) = proposed(&site, "drop", "day").await;
    assert_eq!((report.is_clean(), rows.len()), (true, 21), "{report}");
    assert_says(&inspection.spec, "cell B22");
}

#[tokio::test]
async fn an_empty_folder_is_an_error_and_an_error_cell_leaves_its_columns_type() {
    let site = Site::new("", APPEND);
    assert_says(&landfall::inspect(site.path("drop")).await.unwrap_err().to_string(), "has no file");
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet().write_row(0, 0, ["name", "share"]).unwrap();
    sheet.write_column(1, 0, ["a", "b", "c"]).unwrap().write_column(1, 1, [1, 2]).unwrap();
    sheet.write_formula(3, 1, rust_xlsxwriter::Formula::new("1/0").set_result("#DIV/0!")).unwrap();
    site.put("a.xlsx", workbook.save_to_buffer().unwrap());
    let inspection = landfall::inspect(site.path("drop")).await.unwrap();
    assert_eq!((inspection.report.rejected, inspection.columns[1].ty), (1, landfall::Type::Integer));
}

#[tokio::test]
async fn the_lines_of_an_order_are_no_versions_and_monthly_amounts_no_snapshots() {
    let site = Site::new("", APPEND);
    site.put("a.csv", "order_id,line,modified\n1,1,2025-03-01\n1,2,2025-03-02\n2,1,2025-03-01\n");
    let (inspection, report, _) = proposed(&site, "drop", "line").await;
    assert_eq!((&inspection.keys[0][..], report.inserted), (&["order_id".to_string(), "line".into()][..], 3));

    let site = Site::new("", APPEND);
    site.put("2025-01.csv", "Code,Name,Spend\nA,Ant,1.50\nB,Bee,2.50\n");
    site.put("2025-02.csv", "Code,Name,Spend\nA,Ant,3.50\nB,Bee,4.50\n");
    assert_eq!(proposed(&site, "drop", "Spend").await.2.len(), 4);
}
