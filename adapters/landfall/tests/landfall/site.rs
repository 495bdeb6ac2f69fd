//! A scratch folder with a drop folder, a spec and a database.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use landfall::testing::lines;
use landfall::{Pipeline, Report, Spec};
use tempfile::TempDir;

pub(crate) struct Site(TempDir);

pub(crate) const BY_ID: &str = "type = 'upsert'\nkey = 'id'";
pub(crate) const APPEND: &str = "type = 'append'";

impl Site {
    /// `source` and `merge` are lines for those tables of the spec.
    pub(crate) fn new(source: &str, merge: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(site.path("drop")).unwrap();
        site.configure(source, merge, "sqlite:out.db", "t");
        site
    }

    pub(crate) fn configure(&self, source: &str, merge: &str, url: &str, table: &str) {
        let spec = format!(
            "name = 't'\n[source]\ntype = 'folder'\nurl = 'drop'\n{source}\n[merge]\n{merge}\n[sink]\nurl = '{url}'\ntable = '{table}'\n"
        );
        std::fs::write(self.path("spec.toml"), spec).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Adds a file that was finished a minute ago.
    pub(crate) fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        self.put_aged(name, 1, bytes)
    }

    /// The same, so many minutes ago.
    pub(crate) fn put_aged(&self, name: &str, minutes: u64, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path("drop").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        std::fs::File::options()
            .write(true)
            .open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_mins(minutes))
            .unwrap();
        self
    }

    /// Gives the spec other lines for `source` and `merge`.
    pub(crate) fn set(&self, source: &str, merge: &str) -> &Self {
        self.configure(source, merge, "sqlite:out.db", "t");
        self
    }

    pub(crate) fn remove(&self, name: &str) -> &Self {
        std::fs::remove_file(self.path("drop").join(name)).unwrap();
        self
    }

    pub(crate) fn pipeline(&self) -> Pipeline {
        Spec::from_path(self.path("spec.toml")).unwrap().build().unwrap()
    }

    pub(crate) async fn run(&self) -> Report {
        let report = self.pipeline().run().await.unwrap();
        assert_eq!(report.total(), report.rows_read);
        report
    }

    pub(crate) async fn table(&self, columns: &str) -> Vec<String> {
        lines(&self.pipeline().rows().await.unwrap(), columns)
    }

    /// Runs, expects nothing to be rejected or refused, and gives the table.
    pub(crate) async fn loaded(&self, columns: &str) -> Vec<String> {
        let report = self.run().await;
        assert!(report.is_clean(), "{report}");
        self.table(columns).await
    }

    /// Runs, and gives the reason why the one file was refused.
    pub(crate) async fn refusal(&self) -> String {
        let report = self.run().await;
        assert_eq!((report.refused.len(), report.rows_read), (1, 0), "{report}");
        report.refused[0].reason.clone()
    }

    /// Runs, and gives the reason why the one row was rejected.
    pub(crate) async fn reject(&self) -> String {
        let report = self.run().await;
        assert_eq!((report.refused.len(), report.rejected), (0, 1), "{report}");
        report.rejects[0].reason.clone()
    }

    pub(crate) fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("out.db")).unwrap()
    }

    /// The first column of a query's rows.
    pub(crate) fn query(&self, sql: &str) -> Vec<String> {
        self.database().prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}

#[track_caller]
pub(crate) fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
