use landfall::{ReadOptions, Value};
use rust_xlsxwriter::{Format, Formula, Table, TableColumn, Worksheet};

use crate::fixtures::{book, compound_file, edited, sheet, unzipped, xls, xlsx};
use crate::site::{APPEND, BY_ID, Site, assert_says};

const SHEET: &str = "xl/worksheets/sheet1.xml";

/// Makes some rows of a sheet an Excel table with the columns `id` and `qty`.
fn with_table(mut sheet: Worksheet, name: &str, rows: (u32, u32), totals: bool) -> Worksheet {
    let columns = [TableColumn::new().set_header("id").set_total_label("Total"), TableColumn::new().set_header("qty")];
    sheet
        .add_table(rows.0, 0, rows.1, 1, &Table::new().set_name(name).set_columns(&columns).set_total_row(totals))
        .unwrap();
    sheet
}

#[tokio::test]
async fn a_dynamics_export_is_read_from_its_visible_sheet_with_its_hidden_columns() {
    let header = "(Do Not Modify) Case|(Do Not Modify) Row Checksum|(Do Not Modify) Modified On|Title";
    let mut cases = sheet("Active Cases", &[header, "{0A1B2C3D-0000-4000-8000-00000000ABCD}|c2VlZA==|@45000.5|Leak"]);
    cases.set_column_range_hidden(0, 2).unwrap();
    let mut hidden = sheet("hiddenSheet", &["incident:sum:incidentid=x", "(Do Not Modify) Case|High|Low"]);
    hidden.set_very_hidden(true);
    let site =
        Site::new("", "type = 'upsert'\nkey = '(Do Not Modify) Case'\nlatest_by = '(Do Not Modify) Modified On'");
    site.put("cases.xlsx", book([cases, hidden]));
    assert_eq!(
        site.loaded("(Do Not Modify) Case,Title,_sheet").await,
        ["0a1b2c3d-0000-4000-8000-00000000abcd,Leak,Active Cases"]
    );
}

#[tokio::test]
async fn the_1904_date_system_is_honoured_beside_an_x15_element() {
    let file = edited(&xlsx(&["id|on", "1|@45000"]), "xl/workbook.xml", "<workbookPr", r#"<workbookPr date1904="1""#);
    let extension = r#"<extLst><ext xmlns:x15="http://schemas.microsoft.com/office/spreadsheetml/2010/11/main"><x15:workbookPr chartTrackingRefBase="1"/></ext></extLst></workbook>"#;
    let file = edited(&file, "xl/workbook.xml", "</workbook>", extension);
    assert_eq!(Site::new("", BY_ID).put("a.xlsx", file).loaded("on").await, ["2027-03-16"]);
}

#[tokio::test]
async fn number_cells_in_a_key_are_plain_text_unless_excel_has_cut_them() {
    let site = Site::new("", BY_ID);
    let report = site.put("a.xlsx", xlsx(&["id", "770012345678", "61", "123456789012345678"])).run().await;
    assert_eq!(site.table("id").await, ["61", "770012345678"]);
    assert_says(&report.rejects[0].to_string(), r#"a.xlsx, sheet "Sheet1", cell A4: key column "id" has the number"#);
}

#[tokio::test]
async fn the_header_is_found_under_a_merged_title_and_messages_use_the_sheets_rows() {
    let mut stock = sheet("Stock", &["", "", "", "", "|id|qty", "|1|5", "||6"]);
    stock.merge_range(2, 1, 2, 2, "Stock at year end", &Format::new()).unwrap();
    let report = Site::new("", BY_ID).put("a.xlsx", book([stock])).run().await;
    assert_eq!((report.inserted, report.rejects[0].cell.as_str()), (1, "B7"));
}

#[tokio::test]
async fn a_wrong_dimension_tag_and_a_stray_cell_change_nothing() {
    let lines = ["id|b|c", "1|x|y", "2|x|y", "3|x|y"];
    let mut strayed = sheet("Sheet1", &lines);
    strayed.write(1_048_575, 16_383, "oops").unwrap();
    for file in [edited(&xlsx(&lines), SHEET, r#"ref="A1:C4""#, r#"ref="A1""#), book([strayed])] {
        let site = Site::new("", BY_ID);
        assert_eq!(site.put("a.xlsx", file).loaded("id,b,c").await, ["1,x,y", "2,x,y", "3,x,y"]);
        assert_eq!(site.pipeline().rows().await.unwrap().width(), 8);
    }
}

#[tokio::test]
async fn formulas_errors_times_and_durations_give_their_values() {
    let mut values = sheet("Sheet1", &["id|sum|at|took|early", "1||||@59", "2", "3||||@60"]);
    values.write(1, 1, Formula::new("0.1+0.2").set_result("0.30000000000000004")).unwrap();
    values.write(2, 1, Formula::new("1/0").set_result("#DIV/0!")).unwrap();
    values.write_with_format(1, 2, 0.4237384, &Format::new().set_num_format("hh:mm:ss")).unwrap();
    values.write_with_format(1, 3, 10.5, &Format::new().set_num_format("[h]:mm")).unwrap();
    let site = Site::new("[columns]\nsum = { type = 'decimal(9,2)' }", BY_ID);
    let report = site.put("a.xlsx", book([values])).run().await;
    assert_eq!(site.table("sum,at,took,early").await, ["0.3,10:10:10.998,252:00:00,1900-02-28"]);
    assert_eq!(report.rejects.iter().map(|reject| &*reject.cell).collect::<Vec<_>>(), ["B3", "E4"]);
}

#[tokio::test]
async fn an_excel_table_keeps_its_notes_and_totals_out() {
    let noted = with_table(sheet("S", &["Note|above|it", "", "1|5", "2|6", "", "id|below"]), "Stock", (1, 4), true);
    assert_eq!(Site::new("", BY_ID).put("a.xlsx", book([noted])).loaded("id,qty").await, ["1,5", "2,6"]);
    let old = xls(&["id|qty", "1|5", "A note"], Some(1));
    assert_eq!(Site::new("", BY_ID).put("a.xls", old).loaded("id,qty").await, ["1,5"]);

    let outgrown = book([with_table(sheet("S", &["", "1|5", "2|6"]), "Stock", (0, 1), false)]);
    assert_says(&Site::new("", BY_ID).put("a.xlsx", &outgrown).refusal().await, "row 3 looks like data");
    assert_eq!(Site::new("range = 'A1:B'", BY_ID).put("a.xlsx", &outgrown).loaded("id").await, ["1", "2"]);
}

#[tokio::test]
async fn several_tables_need_a_name() {
    let both =
        with_table(with_table(sheet("S", &["", "1|5", "", "", "2|6"]), "North", (0, 1), false), "South", (3, 4), false);
    let file = book([sheet("Notes", &["Read me"]), both]);
    assert_says(&Site::new("", BY_ID).put("a.xlsx", &file).refusal().await, "set `table`");
    assert_eq!(Site::new("table = 'south'", BY_ID).put("a.xlsx", &file).loaded("id").await, ["2"]);
    assert_says(&Site::new("table = 'Sooth'", BY_ID).put("a.xlsx", &file).refusal().await, r#"the nearest is "South""#);
}

#[tokio::test]
async fn the_sheet_with_the_key_is_read_and_several_need_a_name() {
    let sheets = || {
        [
            sheet("Notes", &["Read|me", "first|please"]),
            sheet("North", &["id|qty", "1|5"]),
            sheet("South", &["qty|id", "6|2"]),
        ]
    };
    assert_eq!(Site::new("", BY_ID).put("a.xlsx", book(sheets().into_iter().take(2))).loaded("id").await, ["1"]);
    let file = book(sheets());
    assert_says(&Site::new("", BY_ID).put("a.xlsx", &file).refusal().await, r#"("North", "South"); set `sheet`"#);
    assert_eq!(Site::new("sheet = 'south'", BY_ID).put("a.xlsx", &file).loaded("id").await, ["2"]);
    assert_eq!(
        Site::new("sheet = '*'", BY_ID).put("a.xlsx", &file).loaded("id,qty,_sheet").await,
        ["1,5,North", "2,6,South"]
    );
    assert_says(&Site::new("", APPEND).put("a.xlsx", &file).refusal().await, "set `sheet`");
}

#[tokio::test]
async fn blank_and_repeated_headers_keep_their_columns() {
    let site = Site::new("", BY_ID);
    site.put("a.xlsx", xlsx(&["id|Qty||qty||", "1|2|3|4|5", "  "]));
    assert_eq!(site.loaded("Qty,column_3,qty_2,column_5").await, ["2,3,4,5"]);
}

#[tokio::test]
async fn an_encrypted_workbook_or_a_web_page_is_refused_with_its_cause() {
    assert_says(
        &Site::new("", BY_ID).put("a.xlsx", compound_file("EncryptedPackage", &[7; 99])).refusal().await,
        "password",
    );
    assert_says(&Site::new("", BY_ID).put("a.xls", "<html><table><tr><td>id").refusal().await, "web page");
}

#[tokio::test]
async fn rejects_export_to_a_workbook_in_which_a_formula_stays_text() {
    let site = Site::new("[columns]\nqty = { type = 'integer' }", BY_ID);
    site.put("a.csv", "id,qty\n1,=1+1\n2,5\n").run().await;
    let file = landfall::rejects_workbook(&site.pipeline().rejects().await.unwrap()).unwrap();
    assert!(unzipped(&file).iter().all(|(_, part)| !String::from_utf8_lossy(part).contains("<f>")));
    let batch = landfall::read_file("r.xlsx", std::io::Cursor::new(file), &ReadOptions::default(), &[])
        .next()
        .unwrap()
        .unwrap();
    let row: Vec<_> = [0, 2, 3].map(|field| batch.values(field).next().unwrap()).into();
    assert_eq!(row, ["a.csv", "B2", "=1+1"].map(Value::Text));
}
