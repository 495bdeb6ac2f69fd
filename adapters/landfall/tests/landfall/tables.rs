//! The table inside a file is found whole, with nothing that is not part of it.

use rust_xlsxwriter::{Format, Table, TableColumn};

use crate::fixtures::{book, edited, sheet, unzipped, xlsx, zipped};
use crate::site::{APPEND, BY_ID, Site, assert_says};

const PAYMENTS: &str = "supplier,ref,amount\nShell,A1,10\nEsso,A2,20\n";

#[tokio::test]
async fn totals_and_footers_are_left_out() {
    for ending in [
        ",,30.00",
        "Total,,30",
        ",Subtotal,30",
        "Grand Totals (2 records)",
        "Total,,30\n\nPrinted by Ada on 3 March",
        "Summe,,30",
    ] {
        let text = format!("{PAYMENTS}{ending}");
        let lines: Vec<_> = text.lines().map(|line| line.replace(',', "|")).collect();
        let workbook = xlsx(&lines.iter().map(String::as_str).collect::<Vec<_>>());
        for (name, bytes) in [("a.csv", text.clone().into_bytes()), ("a.xlsx", workbook)] {
            assert_eq!(Site::new("", APPEND).put(name, bytes).loaded("amount").await, ["10", "20"], "{name}: {ending}");
        }
    }
    assert_eq!(Site::new("", APPEND).put("a.csv", "item,n\na,10\nb,20\nTotal,30").loaded("n").await, ["10", "20"]);
}

#[tokio::test]
async fn subtotals_between_groups_are_filtered() {
    let site = Site::new("", APPEND);
    let report = site.put("a.csv", format!("{PAYMENTS},Subtotal,30\nBP,A3,5\n,Subtotal,5\nTotal,,35")).run().await;
    assert_eq!(report.outcomes.to_string(), "3 inserted, 3 filtered");
}

#[tokio::test]
async fn a_closing_total_that_does_not_match_is_a_reject_with_both_figures() {
    let reason = Site::new("", APPEND).put("a.csv", format!("{PAYMENTS}Total,,45")).reject().await;
    ["45", "30"].iter().for_each(|figure| assert_says(&reason, figure));
}

#[tokio::test]
async fn a_supplier_called_total_is_data() {
    let text = "Supplier,id,note,amount\nShell,1001,fuel,10\nTOTAL,1002,,20";
    assert_eq!(Site::new("", BY_ID).put("a.csv", text).loaded("Supplier").await, ["Shell", "TOTAL"]);
}

#[tokio::test]
async fn a_last_row_with_only_its_number_is_data_even_if_that_is_the_sum() {
    for (merge, text) in [(BY_ID, "id,x\n10,a\n20,b\n30,"), (APPEND, "pos,x,n\n1,a,5\n2,b,5\n3,,10")] {
        assert_eq!(Site::new("", merge).put("a.csv", text).loaded("x").await, ["", "a", "b"], "{text}");
    }
}

#[tokio::test]
async fn a_row_is_data_a_total_or_in_doubt_by_what_it_has() {
    for (rows, outcomes) in [
        ("name,city,tel / Ann,Leeds,1 / Bob,York,2 / Mary Ann Smith,,", "3 inserted"),
        ("name,city,tel / Ann,Leeds,1 / Bob,York,2 / Page Ltd,,", "3 inserted"),
        ("sku,name,stock / A1,Aquafresh,0 / A2,Colgate,0 / A3,Total,0", "3 inserted"),
        ("supplier,id,amount / Shell,1,10 / BP,2,15 / TOTAL,3,25", "3 inserted"),
        ("id,name,amount / 1,a,10 / 2,b,20 / Total,30", "2 inserted, 1 filtered"),
        ("who,day,hours / a,2025-01-01,7:30 / b,2025-01-02,8:00 / Total,,15:30", "2 inserted, 1 filtered"),
        ("item,n / a,10 / b,20 / Printed by,Bob", "2 inserted"),
        ("item,unit,n / a,EUR,10 / b,EUR,20 / Total,EUR,30", "2 inserted, 1 filtered"),
        ("item,unit,n / a,EUR,10 / b,EUR,20 / Total,EUR,31", "2 inserted, 1 rejected"),
        ("supplier,n / Shell,10 / Total,10 / BP,15", "2 inserted, 1 rejected"),
        ("region,item,n / Total,,35 / North,a,10 / North,b,25", "2 inserted, 1 rejected"),
        (
            "region,item,n / North,a,10 / North,b,20 / North,,30 / South,c,5 / South,d,6 / South,,11",
            "4 inserted, 2 rejected",
        ),
        ("item,n / a,10 / b,20 /  / dept,heads / x,1", "2 inserted, 2 rejected"),
        ("item,n / a,10 /  / (5 rows affected)", "1 inserted, 1 rejected"),
        ("Account,12345 / Currency,EUR /  / day,n / 2025-01-01,5 / 2025-01-02,6", "2 inserted"),
    ] {
        let report = Site::new("", APPEND).put("a.csv", rows.replace(" / ", "\n")).run().await;
        assert_eq!(report.outcomes.to_string(), outcomes, "{rows}: {report}");
    }
}

#[tokio::test]
async fn rules_row_counts_and_comments_are_not_data() {
    for text in ["id,name\n--,----\n1,a\n2,b\n\n(2 rows affected)\n", "# exported from stock\nid,name\n1,a\n2,b"] {
        assert_eq!(Site::new("", BY_ID).put("a.csv", text).loaded("id,name").await, ["1,a", "2,b"], "{text}");
    }
}

#[tokio::test]
async fn a_merged_cell_gives_its_value_to_each_row() {
    let mut merged = sheet("Sheet1", &["id|region", "1", "2", "3", "4|South"]);
    merged.merge_range(1, 1, 3, 1, "North", &Format::new()).unwrap();
    assert_eq!(
        Site::new("", BY_ID).put("a.xlsx", book([merged])).loaded("region").await,
        ["North", "North", "North", "South"]
    );
}

#[tokio::test]
async fn header_rows_are_joined() {
    let mut merged = sheet("Sheet1", &["", "|Q1|Q2", "1|5|6"]);
    merged.merge_range(0, 0, 1, 0, "id", &Format::new()).unwrap();
    merged.merge_range(0, 1, 0, 2, "Sales", &Format::new()).unwrap();
    assert_eq!(Site::new("", BY_ID).put("a.xlsx", book([merged])).loaded("id,Sales Q1,Sales Q2").await, ["1,5,6"]);
    let site = Site::new("header = [1, 2]", BY_ID);
    assert_eq!(site.put("a.csv", "id,Sales,Sales\n,Q1,Q2\n1,5,6").loaded("id,Sales Q1,Sales Q2").await, ["1,5,6"]);
}

#[tokio::test]
async fn a_second_header_row_with_no_merged_cells_is_never_data() {
    let lines = ["|Net|Net", "item|(ex tax)|(tax)", "tea|5|1", "bun|10|2"];
    let site = Site::new("", APPEND);
    assert_eq!(site.put("a.xlsx", xlsx(&lines)).loaded("item,Net (ex tax),Net (tax)").await, ["bun,10,2", "tea,5,1"]);
    assert_says(&Site::new("", APPEND).put("a.csv", lines.join("\n")).refusal().await, "`header`");
}

#[tokio::test]
async fn a_first_row_that_reads_like_data_is_no_header() {
    let site = Site::new("", APPEND);
    assert_says(&site.put("a.csv", "1,bolt,2025-01-01,5.5\n2,nut,2025-01-02,0.25").refusal().await, "`header`");
    assert_eq!(site.set("header = false", APPEND).run().await.inserted, 2);
    for text in ["2025-01-25,Tesco,-12.50", "A001,bolt\nA002,nut", "Ann,ann@a.example\nBo,bo@b.example"] {
        assert_says(&Site::new("", APPEND).put("a.csv", text).refusal().await, "`header`");
    }
}

#[tokio::test]
async fn a_comma_in_one_of_many_tabbed_columns_splits_nothing() {
    let line = |row: u32| {
        (0..94)
            .map(|at| if at == 7 { format!("Leeds, {row}") } else { format!("{row}{at}") })
            .collect::<Vec<_>>()
            .join("\t")
    };
    let site = Site::new("header = false", APPEND);
    assert_eq!(site.put("a.csv", [line(1), line(2), line(3)].join("\n")).run().await.inserted, 3);
    assert_eq!(
        site.pipeline().rows().await.unwrap().get_column_names().iter().filter(|name| !name.starts_with('_')).count(),
        94
    );
}

#[tokio::test]
async fn quotes_in_another_dialect_swallow_no_rows() {
    let site = Site::new("", BY_ID);
    site.put("a.tsv", "id\tsize\n1\t\"big\n2\tsmall\n3\t12\"\n4\tlarge\n");
    assert_says(&site.refusal().await, "`quote`");
    assert_eq!(site.set("quote = false", BY_ID).loaded("size").await, ["\"big", "12\"", "large", "small"]);

    for (setting, text) in [("quote = \"'\"", "id,x\n1,'a,\"b\"'"), ("escape = '\\'", "id,x\n1,\"a,\\\"b\\\"\"")] {
        assert_eq!(Site::new(setting, BY_ID).put("a.csv", text).loaded("x").await, ["a,\"b\""]);
        assert!(!Site::new("", BY_ID).put("a.csv", text).run().await.is_clean(), "{text}");
    }
}

#[tokio::test]
async fn cells_that_are_mapped_to_xml_are_no_damage() {
    let mut with_table = sheet("Sheet1", &["id|x", "1|a"]);
    with_table
        .add_table(0, 0, 1, 1, &Table::new().set_columns(&["id", "x"].map(|name| TableColumn::new().set_header(name))))
        .unwrap();
    let kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/tableSingleCells";
    let relation =
        format!(r#"<Relationship Id="rId9" Type="{kind}" Target="../tables/tableSingleCells1.xml"/></Relationships>"#);
    let parts =
        unzipped(&edited(&book([with_table]), "xl/worksheets/_rels/sheet1.xml.rels", "</Relationships>", &relation));
    let cells = (
        "xl/tables/tableSingleCells1.xml",
        r#"<singleXmlCells><singleXmlCell id="2" r="E1" connectionId="0"/></singleXmlCells>"#.into(),
    );
    let file = zipped(parts.iter().map(|(name, bytes)| (name.as_str(), bytes.clone())).chain([cells]));
    assert_eq!(Site::new("", BY_ID).put("a.xlsx", file).loaded("id,x").await, ["1,a"]);
}

#[tokio::test]
async fn a_small_excel_table_does_not_hide_the_data_beside_it() {
    let mut both =
        sheet("Sheet1", &["item|qty|on||Choices", "a|1|@45000||red", "b|2|@45001||blue", "c|3|@45002", "d|4|@45003"]);
    both.add_table(0, 4, 2, 4, &Table::new()).unwrap();
    assert_says(&Site::new("", APPEND).put("a.xlsx", book([both])).refusal().await, "`range`");
}

#[tokio::test]
async fn a_column_that_goes_on_from_an_excel_table_is_not_lost() {
    let mut wider = sheet("Sheet1", &["id|x|n", "1|a|5", "2|b|6"]);
    wider
        .add_table(0, 0, 2, 1, &Table::new().set_columns(&["id", "x"].map(|name| TableColumn::new().set_header(name))))
        .unwrap();
    assert_says(&Site::new("", BY_ID).put("a.xlsx", book([wider])).refusal().await, "column under C1");
}

#[tokio::test]
async fn equal_rows_on_two_sheets_both_load() {
    let file = book([sheet("Jan", &["item|cost", "Rent|1000"]), sheet("Feb", &["item|cost|note", "Rent|1000"])]);
    assert_eq!(Site::new("sheet = '*'", APPEND).put("a.xlsx", file).loaded("item,cost").await, ["Rent,1000"; 2]);
}

#[tokio::test]
async fn sheets_are_chosen_by_a_list_or_a_glob() {
    let file = book(["2024 Q4", "2025 Q1", "2025 Q2", "Notes"].map(|name| sheet(name, &["id", name])));
    assert_eq!(Site::new("sheet = '2025*'", BY_ID).put("a.xlsx", &file).loaded("id").await, ["2025 Q1", "2025 Q2"]);
    assert_eq!(
        Site::new("sheet = ['Notes', '2024 q4']", BY_ID).put("a.xlsx", &file).loaded("id").await,
        ["2024 Q4", "Notes"]
    );
}

#[tokio::test]
async fn headers_match_across_breaks_and_punctuation_unless_a_file_has_both() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,Order Date,Province/State\n1,2025-01-01,ON").run().await;
    site.put("b.csv", "id,\"Order\nDate\",Province_State\n2,2025-01-02,BC");
    assert_eq!(site.loaded("Order Date,Province/State").await, ["2025-01-01,ON", "2025-01-02,BC"]);
    assert_eq!(Site::new("", BY_ID).put("a.csv", "id,a b,a_b\n1,x,y").loaded("a b,a_b").await, ["x,y"]);
}

#[tokio::test]
async fn an_optional_part_of_the_key_that_a_file_lacks_is_empty() {
    let site = Site::new("", "type = 'upsert'\nkey = ['id', 'bin']\noptional_key = ['bin']");
    site.put("a.csv", "id,bin,x\n1,,a\n1,7,b").put("b.csv", "id,x\n1,c");
    assert_eq!(site.loaded("bin,x").await, [",c", "7,b"]);
}

#[cfg(unix)]
#[tokio::test]
async fn escape_codes_are_shown_as_text() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,x\n1,5.5").run().await;
    let report =
        site.put("b\x1b[2J.csv", "id,x,\x1b[31mred\n2,no\x07,1").put("c\x1b[2J.csv", "x\n1").run().await.to_string();
    assert!(report.contains("[2J") && !report.contains(['\x1b', '\x07']), "{report:?}");
}
