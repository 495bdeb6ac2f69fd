//! Columns from outside the rows, cleaning, checks, lookups and unpivoting.

use landfall::{Code, Spec};

use crate::fixtures::{book, sheet, xlsx};
use crate::site::{APPEND, BY_ID, Site, assert_says};

fn with_columns(source: &str, merge: &str, columns: &str) -> Site {
    Site::new(source, &format!("{merge}\n[columns]\n{columns}"))
}

#[tokio::test]
async fn columns_come_from_the_file_the_sheet_a_title_cell_or_the_spec() {
    let columns = r#"
        month = { from = 'file', extract = '(\d{4}-\d\d)' }
        shop = { from = 'sheet' }
        region = { from = 'b1', case = 'upper' }
        market = { value = 'EU' }"#;
    let site = with_columns("sheet = '*'", "type = 'upsert'\nkey = ['region', 'shop', 'id']", columns);
    let of_shop = |name, region| sheet(name, &[&format!("Region|{region}"), "", "id|qty|unit", "1|5|kg"]);
    site.put("stock 2025-03.xlsx", book([of_shop("York", "north"), of_shop("Bath", "west")]));
    assert_eq!(site.loaded("region,shop,id,month,market").await, ["NORTH,York,1,2025-03,EU", "WEST,Bath,1,2025-03,EU"]);
    site.put("stock 2025-04.xlsx", xlsx(&["Stock", "", "id|qty|unit", "1|5|kg"]));
    assert_says(&site.refusal().await, r#"column "region" is from cell B1, which is empty"#);

    let site = with_columns("", BY_ID, "region = { from = 'B1' }");
    assert_eq!(site.put("a.csv", "Region;North\n\nid;qty;unit\n1;5;kg\n").loaded("id,region").await, ["1,North"]);
}

#[tokio::test]
async fn cells_are_cleaned_before_they_are_typed() {
    let columns = r#"
        group = { fill_down = true, case = 'title' }
        weight = { extract = '([\d.]+) ?kg', round = 1 }
        size = { replace = { S = 'small', '-' = '' }, default = 'medium' }
        phone = { replace = [['\D', '']], type = 'text' }
        status = { drop = true }"#;
    let site = with_columns("skip_when = { status = ['Test'] }", BY_ID, columns);
    site.put("a.csv", "id,group,weight,size,phone,status\n1,NORTH east,about 2.25 kg,s,(01) 23,ok\n2,,1kg,-,4,TEST\n3,,0.04kg,-,5,ok\n4,x,heavy,XS,6,ok\n");
    let report = site.run().await;
    assert_eq!((report.filtered, report.rejects[0].code, &*report.rejects[0].cell), (1, Code::NoMatch, "C5"));
    assert_eq!(
        site.table("id,group,weight,size,phone").await,
        ["1,North East,2.3,small,0123", "3,North East,0,medium,5"]
    );
    assert!(site.pipeline().rows().await.unwrap().column("status").is_err());
}

#[tokio::test]
async fn each_check_rejects_its_row_with_its_own_code() {
    let columns = "qty = { min = 0, max = 9.5 }\nday = { min = '2025-01-01' }\nunit = { one_of = ['kg', 'l'] }\ncode = { pattern = '[A-Z]\\d' }";
    let site = with_columns("", BY_ID, columns);
    let rows = [
        "0,2025-01-01,kg,A1",
        "-1,2025-02-01,l,A1",
        "9.6,2025-02-01,l,A1",
        "1,2024-12-31,l,A1",
        "1,2025-02-01,t,A1",
        "1,2025-02-01,l,A12",
        ",,,",
    ];
    let rows: String = (1..).zip(rows).map(|(id, row)| format!("{id},{row}\n")).collect();
    let report = site.put("a.csv", format!("id,qty,day,unit,code\n{rows}8,1,2025-02-01,l,B2\n")).run().await;
    let codes: Vec<_> = report.rejects.iter().map(|reject| reject.code).collect();
    assert_eq!(codes, [Code::BelowMin, Code::AboveMax, Code::BelowMin, Code::NotListed, Code::NoMatch]);
    assert_eq!(site.table("id").await, ["1", "7", "8"]);
}

#[tokio::test]
async fn unpivoted_cells_are_counted_rejected_and_mended_one_by_one() {
    for merge in ["type = 'upsert'\nkey = ['item', 'month']", APPEND] {
        let source = "unpivot = { keep = 'item', names = 'month', values = 'sold' }";
        let site = with_columns(source, merge, "sold = { type = 'integer' }");
        let report = site.put("a.csv", "item,Jan,Feb,Mar,Total\ntea,1,x,y,9\nbun,,4,5,9\n").run().await;
        let cells: Vec<_> = report.rejects.iter().map(|reject| (&*reject.cell, reject.line)).collect();
        assert_eq!((report.rows_read, report.open_rejects, cells), (5, 2, vec![("C2", 2), ("D2", 2)]));
        site.put("a.csv", "item,Jan,Feb,Mar,Total\ntea,1,2,3,6\nbun,,4,5,9\n");
        let rows = site.loaded("item,month,sold,_line").await;
        assert_eq!(rows, ["bun,Feb,4,3", "bun,Mar,5,3", "tea,Feb,2,2", "tea,Jan,1,2", "tea,Mar,3,2"], "{merge}");
    }
}

#[tokio::test]
async fn a_row_that_its_lookup_does_not_find_loads_once_it_does() {
    for merge in [BY_ID, APPEND] {
        let columns =
            "Customer = { rename = 'customer_id', lookup = { table = 'customers', by = 'code', take = 'id' } }";
        let site = with_columns("", merge, columns);
        let sql = |sql: &str| site.database().execute_batch(sql).unwrap();
        sql(
            "CREATE TABLE customers (id INTEGER, code TEXT); INSERT INTO customers VALUES (7, '007'), (8, 'two'), (9, 'two')",
        );
        let report = site.put("a.csv", "id,Customer\n1,007\n2,new\n3,two\n4,\n").run().await;
        assert_eq!((report.rejects[0].code, report.awaiting_retry), (Code::NotFound, 2));
        assert_says(&report.rejects[1].reason, "several rows");
        sql("INSERT INTO customers VALUES (10, 'new'); DELETE FROM customers WHERE id = 9");
        assert_eq!(site.loaded("id,customer_id").await, ["1,7", "2,10", "3,8", "4,"], "{merge}");
        assert_eq!(site.query("SELECT typeof(customer_id) FROM t WHERE id = 1"), ["integer"]);
    }
}

#[tokio::test]
async fn a_new_cleaning_step_corrects_the_stored_rows() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,city\n1,york\n").run().await;
    assert_eq!(
        site.set("", &format!("{BY_ID}\n[columns]\ncity = {{ case = 'upper' }}")).loaded("city").await,
        ["YORK"]
    );
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    for (column, says) in [
        ("extract = 'a+'", "one group"),
        ("pattern = '('", "no regular expression"),
        ("from = 'title'", "a cell such as"),
        ("min = 'low'", "`min` and `max`"),
        ("round = 2, type = 'date'", "`round` is for numbers"),
    ] {
        let spec = format!(
            "name = 't'\ncolumns.a = {{ {column} }}\nmerge.type = 'append'\nsink = {{ url = 'sqlite:t.db', table = 't' }}"
        );
        assert_says(&Spec::from_toml(&spec).unwrap().build().unwrap_err().to_string(), says);
    }
}

#[tokio::test]
async fn inspect_suggests_the_settings_that_tidy_a_report() {
    let site = Site::new("", "");
    site.put(
        "sales_north_1.csv",
        "Group,Item,Jan,Feb,Mar\nDrinks,Tea,1,2,4\n,Cola,5,7,3\n,Milk,2,2,9\nFood,Buns,8,1,1\n,Pies,3,3,6\n",
    );
    site.put("sales_south_2.csv", "Group,Item,Jan,Feb,Mar\nFood,Soup,1,2,5\n,Cake,9,9,9\n");
    let spec = landfall::inspect(site.path("drop")).await.unwrap().spec;
    let spec =
        spec.replace("# unpivot", "unpivot").replace("# \"Group\" = ", "Group = ").replace("# part = ", "part = ");
    let pipeline = Spec::from_toml(&spec).unwrap().relative_to(site.path("")).build().unwrap();
    assert_eq!(pipeline.run().await.unwrap().inserted, 21, "{spec}");
    let rows = landfall::testing::lines(&pipeline.rows().await.unwrap(), "part,Group,Item,period,value");
    assert_eq!((&*rows[0], &*rows[20]), ("north,Drinks,Cola,Feb,7", "south,Food,Soup,Mar,5"));
}
