//! Tests on real servers. They are ignored unless asked for, and each needs its server's URL.

mod dataverse;
mod delta;
mod existing;
mod mssql;
pub(crate) mod postgres;
pub(crate) mod stores;
mod waits;

use std::sync::Arc;

use landfall::adapter::async_trait;
use landfall::testing::source::SourceFixture;
use landfall::{Database, Source};

use crate::site::Site;

pub(crate) fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("this test needs {name}, which `.ci/run` sets up"))
}

/// What a script prints, in a Python that has the independent clients.
pub(crate) fn python(script: &str) -> String {
    let output = std::process::Command::new(setting("LANDFALL_TEST_PYTHON")).args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A name that no table has yet.
pub(crate) fn new_name() -> String {
    format!("t{:016x}", rand::random::<u64>())
}

/// A site that loads a new table on a server, and that table's name.
fn site_on(url: &str, source: &str, merge: &str) -> (Site, String) {
    let (site, table) = (Site::new("", ""), new_name());
    site.configure(source, merge, url, &table);
    (site, table)
}

/// A table that is filled by statements.
struct Filled<F> {
    database: Database,
    table: String,
    /// Goes before a text literal.
    prefix: &'static str,
    execute: F,
}

#[async_trait]
impl<F: Fn(String) -> landfall::adapter::futures::future::BoxFuture<'static, ()> + Sync> SourceFixture for Filled<F> {
    fn source(&self) -> Arc<dyn Source> {
        Arc::new(self.database.table(&self.table))
    }

    async fn set(&self, rows: &[(String, i64)]) {
        let (table, prefix) = (&self.table, self.prefix);
        let inserts = rows.iter().map(|(id, version)| {
            format!("INSERT INTO {table} VALUES ({prefix}'{}', {version});", id.replace('\'', "''"))
        });
        (self.execute)(format!("DELETE FROM {table}; {}", inserts.collect::<String>())).await;
    }
}
