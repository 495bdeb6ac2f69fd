//! Monthly reports as people lay them out, loaded by a spec alone.
//!
//! Each has its region in a title cell, months as columns, grouped rows and subtotals. The example writes its own
//! workbooks, so it needs no set-up: `cargo run --example regional_reports`.

use std::error::Error;
use std::path::Path;

use landfall::Spec;
use landfall::adapter::futures::TryStreamExt;
use rust_xlsxwriter::{Workbook, XlsxError};

const SPEC: &str = r#"
name = "sales"

[source]
type = "folder"
url = "reports"
as_of = "* %Y-%m-%d"
unpivot = { keep = ["Group", "Product"], names = "month", values = "sold" }

[columns]
region = { from = "A1", extract = "Sales in (.+)" }
Group = { fill_down = true }
sold = { type = "integer", min = 0 }

[merge]
type = "upsert"
key = ["region", "month", "Product"]
scope = ["region", "month"]

[sink]
url = "sqlite:sales.db"
table = "sales"
"#;

/// A group's name, and each of its products with what it sold in two months.
type Group<'a> = (&'a str, &'a [(&'a str, [u32; 2])]);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let reports = scratch.path().join("reports");
    std::fs::create_dir(&reports)?;
    let sales = Spec::from_toml(SPEC)?.relative_to(scratch.path()).build()?;

    let drinks: Group<'_> = ("Drinks", &[("Tea", [10, 12]), ("Coffee", [20, 25])]);
    let food: Group<'_> = ("Food", &[("Buns", [5, 6]), ("Soup", [7, 8]), ("Pies", [3, 4])]);
    write(&reports, "North", "2025-03-03", ["2025-01", "2025-02"], &[drinks, food])?;
    write(&reports, "South", "2025-03-03", ["2025-01", "2025-02"], &[drinks, food])?;
    write(&reports, "North", "2025-04-02", ["2025-02", "2025-03"], &[drinks, food])?;
    let first = sales.run().await?;
    println!("Three reports arrive:\n{first}\n");
    assert!(first.is_clean());

    println!("North corrects its March report, but the correction turns up after April's.");
    println!("It has more tea, and no pies. Only North's January changes, since April's report has February too:");
    let drinks: Group<'_> = ("Drinks", &[("Tea", [11, 13]), ("Coffee", [20, 25])]);
    write(&reports, "North", "2025-03-10", ["2025-01", "2025-02"], &[drinks, ("Food", &food.1[..2])])?;
    let late = sales.run().await?;
    let changes: Vec<_> = sales.diff(late.load_id).try_collect().await?;
    changes.iter().for_each(|change| println!("  {change}"));
    assert_eq!(changes.len(), 2);
    assert!(changes.iter().all(|change| change.key["region"] == "North" && change.key["month"] == "2025-01"));
    Ok(())
}

fn write(folder: &Path, region: &str, day: &str, months: [&str; 2], groups: &[Group<'_>]) -> Result<(), XlsxError> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet().write(0, 0, format!("Sales in {region}"))?;
    sheet.write_row(2, 0, ["Group", "Product", months[0], months[1], "Total"])?;
    let with_total = |[first, second]: [u32; 2]| [first, second, first + second];
    let mut row = 3;
    for (name, products) in groups {
        sheet.write(row, 0, *name)?;
        for (product, sold) in *products {
            sheet.write(row, 1, *product)?.write_row(row, 2, with_total(*sold))?;
            row += 1;
        }
        let sums = [0, 1].map(|month| products.iter().map(|(_, sold)| sold[month]).sum());
        sheet.write(row, 0, format!("{name} total"))?.write_row(row, 2, with_total(sums))?;
        row += 1;
    }
    workbook.save(folder.join(format!("{region} {day}.xlsx")))
}
