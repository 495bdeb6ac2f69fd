//! The main job: a folder of overlapping exports becomes one table with the latest row for each contact.
//!
//! It writes its own exports to a temporary folder, so it needs no set-up: `cargo run -p contacts`.

use std::error::Error;
use std::ops::Range;
use std::path::Path;

use landfall::{Database, Folder, Pipeline};
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, XlsxError};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let exports = scratch.path().join("exports");
    std::fs::create_dir(&exports)?;

    let contacts = Pipeline::builder("contacts")
        .source(Folder::local(&exports))
        .upsert(["id"])
        .latest_by("modified_on")
        .sink(Database::sqlite(scratch.path().join("contacts.db")).table("contacts"))
        .build()?;

    println!("Two exports arrive, with 400 contacts in both:");
    export(&exports.join("february.xlsx"), 2, 0..1000)?;
    export(&exports.join("march.xlsx"), 3, 600..1600)?;
    println!("{}\n", contacts.run().await?);

    println!("January's export turns up late. Its old rows replace nothing:");
    export(&exports.join("january.xlsx"), 1, 700..1700)?;
    println!("{}\n", contacts.run().await?);

    println!("With no new file, a run reads none:");
    println!("{}\n", contacts.run().await?);

    println!("The table has {} rows. Contact C-0750 has the", contacts.rows().await?.height());
    println!("{}", contacts.explain(&["C-0750"]).await?);
    Ok(())
}

/// Writes some contacts as they were in one month of 2025.
fn export(path: &Path, month: u8, contacts: Range<u32>) -> Result<(), XlsxError> {
    const CITIES: [&str; 4] = ["Leeds", "München", "Kraków", "Lyon"];
    let (mut workbook, date) = (Workbook::new(), Format::new().set_num_format("yyyy-mm-dd"));
    let sheet = workbook.add_worksheet().set_name("Contacts")?;
    sheet.write_row(0, 0, ["id", "name", "city", "modified_on"])?;
    for (row, contact) in (1..).zip(contacts) {
        let city = CITIES[(contact as usize + usize::from(month)) % CITIES.len()];
        sheet.write_row(row, 0, [format!("C-{contact:04}"), format!("Contact {contact}"), city.into()])?;
        sheet.write_with_format(row, 3, ExcelDateTime::from_ymd(2025, month, 1 + (contact % 28) as u8)?, &date)?;
    }
    workbook.save(path)
}
