//! Where rows are stored.

use std::fmt::Debug;

use async_trait::async_trait;
use futures::stream::BoxStream;
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use crate::cluster::{Forkable, SharedStore};
use crate::{Error, Mode, Result, Type};

/// Stores one table and its bookkeeping.
///
/// A sink knows no merge rule. It keeps a few keyed tables, the [`Part`]s, and changes them together.
///
/// # Contract
/// - Transactions that write to one table act as if one ran after the other, in any processes. Either `begin` waits
///   for the other to end, or `commit` fails with [`ErrorKind::Conflict`](crate::ErrorKind::Conflict).
/// - A transaction sees its own changes. Others see none of them, definitions included, until it commits.
/// - A transaction that is dropped leaves nothing behind, even in the middle of a call.
/// - Values come back exactly as they were written. Keys in tables that it creates are compared exactly.
///
/// A store with no transactions says so in [`Abilities::atomic`]. The `testing` feature has a suite that checks all this.
#[async_trait]
pub trait Sink: Debug + Send + Sync {
    /// Starts a transaction.
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>>;

    /// The name under which a column is stored, for sinks that limit names. It must map its own results to themselves.
    fn column_name(&self, name: &str) -> String {
        name.into()
    }

    /// Where it can do less than a database.
    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// Its database and table, if it can share a transaction with that database's other tables.
    fn table_name(&self) -> Option<TableName> {
        None
    }

    /// Starts a transaction that also has the locks of other tables of its database; see [`Transaction::switch_to`].
    async fn begin_together(&self, _tables: &[String], _access: Access) -> Result<Box<dyn Transaction>> {
        Err(alone())
    }

    /// Deletes what it keeps of earlier versions of the table, if it is past its retention.
    async fn vacuum(&self) -> Result<Vacuumed> {
        Ok(Vacuumed::default())
    }

    /// Its store, if a run can be shared among processes. Its transactions are then [forkable](Transaction::forkable).
    fn shared_store(&self) -> Option<&dyn SharedStore> {
        None
    }
}

/// What a [vacuum](crate::Pipeline::vacuum) has deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Vacuumed {
    /// The number of files.
    pub files: u64,
    /// Their size together.
    pub bytes: u64,
}

impl Vacuumed {
    /// That of files of these sizes.
    pub fn new(sizes: impl IntoIterator<Item = u64>) -> Self {
        sizes.into_iter().fold(Self::default(), |sum, size| Self { files: sum.files + 1, bytes: sum.bytes + size })
    }
}

impl std::fmt::Display for Vacuumed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "files deleted: {}, with {} bytes", self.files, self.bytes)
    }
}

fn alone() -> Error {
    Error::config("the sink cannot share a transaction with another table")
}

/// A table in a database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    /// A number that is the same for the tables of one database.
    pub database: u64,
    /// The name that the database has for the table.
    pub table: String,
}

/// What a [`Sink`] can do. The default is everything but infinite dates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// The modes that it offers. A pipeline with another is refused.
    pub modes: &'static [Mode],
    /// The most bytes of UTF-8 that a row's whole key may have. A row with a longer one is rejected.
    pub longest_key: usize,
    /// The most columns that its table may have. An extract that would add more is refused.
    pub most_columns: usize,
    /// Whether dates and timestamps can be [infinite](crate::Value::is_infinite). If not, such rows are rejected.
    pub holds_infinity: bool,
    /// Whether it creates its table and adds columns. If not, an extract with a column that the table lacks is refused,
    /// and one that is [generated](ColumnDef::generated) is left out.
    pub defines: bool,
    /// Whether rows and bookkeeping commit together. If not, the sink keeps this contract instead:
    /// - Applying changes to [`Part::Rows`] first makes the bookkeeping so far durable, and then makes the changes
    ///   durable. It keeps the rows that it does not refuse.
    /// - If that is cut short, the next writer finishes it, and stores the [`KEY`](crate::names::KEY) of each row that
    ///   is refused then in the [`Journal`](crate::Journal), as a list called [`REFUSED`](crate::names::REFUSED).
    /// - Those changes have that `KEY` beside the table's columns. In `append` it is the table's key, and an insert
    ///   replaces a row with the same one.
    /// - A preview refuses rows as far as it can tell without writing, and need not see its own rows.
    ///
    /// Later runs try a row again that such a sink has refused, since the cause is often a row that is yet to come.
    pub atomic: bool,
    /// Whether [`Transaction::fetch`] finds text keys in any letter case, so that no scan is needed to do that.
    pub fetches_any_case: bool,
    /// The column that is 0 in active rows and 1 in others, if [`OnDelete::Flag`](crate::OnDelete::Flag) is to set that.
    pub state_column: Option<&'static str>,
}

impl Default for Abilities {
    fn default() -> Self {
        let modes = &[Mode::Upsert, Mode::Append, Mode::History];
        Self {
            modes,
            longest_key: usize::MAX,
            most_columns: usize::MAX,
            holds_infinity: false,
            defines: true,
            atomic: true,
            fetches_any_case: false,
            state_column: None,
        }
    }
}

#[async_trait]
impl<S: Sink + ?Sized> Sink for std::sync::Arc<S> {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        (**self).begin(access).await
    }

    fn column_name(&self, name: &str) -> String {
        (**self).column_name(name)
    }

    fn abilities(&self) -> Abilities {
        (**self).abilities()
    }

    fn table_name(&self) -> Option<TableName> {
        (**self).table_name()
    }

    async fn begin_together(&self, tables: &[String], access: Access) -> Result<Box<dyn Transaction>> {
        (**self).begin_together(tables, access).await
    }

    async fn vacuum(&self) -> Result<Vacuumed> {
        (**self).vacuum().await
    }

    fn shared_store(&self) -> Option<&dyn SharedStore> {
        (**self).shared_store()
    }
}

/// What a transaction is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It only reads.
    Read,
    /// It writes, but will never commit.
    Preview,
    /// It writes and commits.
    Write,
}

/// An open transaction on a [`Sink`]. Frames in both directions have the types of [`Type::dtype`].
#[async_trait]
pub trait Transaction: Send {
    /// The columns of a part, with the nearest types, or `None` if it does not exist.
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>>;

    /// Creates a part, with its key unique.
    async fn create(&mut self, table: &Table) -> Result<()>;

    /// Adds the columns that `old` lacks, and widens those whose type differs, as
    /// [`convert_column`](crate::convert_column) would, and lifts the limit of those that no longer have a length.
    /// If the store will not change some column, the error [names it](Error::pinning).
    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()>;

    /// Drops a part, if it exists.
    async fn remove(&mut self, part: Part) -> Result<()>;

    /// The given columns of the rows that match a row of `keys`, in any order.
    ///
    /// `keys` has distinct rows, and the first column or columns of the table's key. A null matches a null.
    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame>;

    /// The given columns of all rows, in pieces and in any order. With `where_null`, only rows that are null there.
    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>>;

    /// As [`fetch`](Self::fetch), by the columns that `scopes` has. With `None`, the table is scanned instead.
    async fn fetch_scopes(
        &mut self,
        _table: &Table,
        _columns: &[String],
        _scopes: &DataFrame,
    ) -> Result<Option<DataFrame>> {
        Ok(None)
    }

    /// Makes all the changes, in order, and returns no rows.
    ///
    /// If the store will not take some rows, as for a constraint, it makes **none** of the changes and returns those
    /// rows. So it does for rows that it passes over without a word. The pipeline merges the rest again, tries those
    /// rows once more, and then rejects them.
    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>>;

    /// Whether the store rolled everything back over the rows that `apply` returned. The run then starts again
    /// without them.
    fn has_ended(&self) -> bool {
        false
    }

    /// Whether the store may change or hide rows as they are written. They are then read back.
    async fn has_triggers(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Rows with their text as the store would give it back, for columns that take several spellings, such as `jsonb`.
    async fn respell(&mut self, _table: &Table, rows: DataFrame) -> Result<DataFrame> {
        Ok(rows)
    }

    /// Whether [`Part::Rows`] has any rows, if that is cheap to tell.
    async fn has_rows(&mut self) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Removes all the rows of [`Part::Rows`] for a rebuild, and says whether it did. If not, the table is dropped.
    ///
    /// A sink that does so must then [`alter`](Self::alter) a column that is all null to any type, and drop the
    /// columns that `new` lacks.
    async fn empty(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Makes the calls after it mean another table of its database. It only reads those that it was not
    /// [begun with](Sink::begin_together).
    async fn switch_to(&mut self, _table: &str) -> Result<()> {
        Err(alone())
    }

    /// Whether its table has a foreign key to another.
    async fn refers_to(&mut self, _table: &str) -> Result<bool> {
        Ok(false)
    }

    /// What the run's report is to say of how the store has taken its changes.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Itself, if its sink has a [shared store](Sink::shared_store).
    fn forkable(&mut self) -> Option<&mut dyn Forkable> {
        None
    }

    /// Makes everything visible at once, and durable.
    async fn commit(self: Box<Self>) -> Result<()>;

    /// Ends it after a failure. This does what dropping it does, for a sink that has to wait for that.
    async fn abandon(self: Box<Self>) {}
}

/// The table itself, or one piece of its bookkeeping.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// The user's rows.
    Rows,
    /// The format version, the table's settings and each pipeline's checkpoint.
    State,
    /// A row for each run.
    Loads,
    /// The ledger: a row for each file.
    Files,
    /// Rows that could not be loaded.
    Rejects,
    /// Delete markers.
    Tombstones,
    /// Times at which a key was seen, where the rows do not show them.
    Sightings,
    /// The time of each snapshot.
    Snapshots,
    /// The keys whose rows a snapshot rejected.
    Unobserved,
    /// Digests of the rows that `append` could be given again.
    Appended,
    /// Only in format 1: rows that a `folder` snapshot lost with their file, which the journal now has.
    Displaced,
    /// Hashes of the cells of files, by which their rows are known after an edit.
    Prints,
    /// The journal: what each load changed and was given, as far as the table no longer shows it.
    Changes,
    /// The time of each snapshot of each scope.
    Scopes,
}

impl Part {
    /// Every part.
    pub const ALL: [Part; 14] = {
        use Part::*;
        [
            Rows, State, Loads, Files, Rejects, Tombstones, Sightings, Snapshots, Unobserved, Appended, Displaced,
            Prints, Changes, Scopes,
        ]
    };

    /// The name under which this part of `table` is stored.
    pub fn name(self, table: &str) -> String {
        match self {
            Part::Rows => table.into(),
            _ => format!("_landfall_{}_{table}", format!("{self:?}").to_lowercase()),
        }
    }
}

/// The definition of a [`Part`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Which part it is.
    pub part: Part,
    /// The columns, in order.
    pub columns: Vec<ColumnDef>,
    /// The columns that tell one row from another.
    pub key: Vec<String>,
}

impl Table {
    /// The column with exactly this name.
    pub fn find(&self, name: &str) -> Option<&ColumnDef> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns with these names, in that order.
    pub fn select<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> Result<Vec<ColumnDef>> {
        let by_name: hashbrown::HashMap<_, _> = self.columns.iter().map(|column| (&*column.name, column)).collect();
        let find = |name: &str| {
            let found = by_name.get(name).map(|column| (*column).clone());
            found.ok_or_else(|| Error::internal(format!("the table has no column {name:?}")))
        };
        names.into_iter().map(|name| find(name.as_ref())).collect()
    }

    /// The column that is null in the current rows of a history whose versions are times. Each snapshot scans those
    /// rows, so a sink does well to index them.
    pub fn open_end(&self) -> Option<&str> {
        let end =
            self.find(crate::names::VALID_TO).filter(|end| end.ty == Type::TimestampUtc && self.part == Part::Rows);
        end.map(|end| end.name.as_str())
    }

    /// The columns by which [`Transaction::fetch_scopes`] finds rows, unless the key starts with them. A sink that has
    /// that method does well to index them.
    pub fn scope(&self) -> Vec<String> {
        let scope: Vec<_> = self.columns.iter().filter(|def| def.is_scope).map(|def| def.name.clone()).collect();
        let leads_key = self.key.get(..scope.len()).is_some_and(|first| first.iter().all(|name| scope.contains(name)));
        if leads_key { Vec::new() } else { scope }
    }

    pub(crate) fn layout(&self) -> Vec<(String, polars::prelude::DataType)> {
        self.columns.iter().map(|column| (column.name.clone(), column.ty.dtype())).collect()
    }

    /// The names of all its columns.
    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }
}

/// The definition of a stored column.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnDef {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// Whether the type was inferred, and so may widen.
    pub inferred: bool,
    /// The most characters that it takes, if it is text and has a limit. Landfall creates no column with one.
    pub length: Option<usize>,
    /// Whether it can be empty.
    pub nullable: bool,
    /// Whether the store compares its text without regard to case.
    pub ignores_case: bool,
    /// Whether the store fills it, and takes no value for it.
    pub generated: bool,
    /// The store's own name for a type that Landfall cannot read or write. Such a column is left alone.
    pub unsupported: Option<String>,
    /// Other headers that stand for it in a file, such as its display name. `*text` is any header that has `text`.
    pub aliases: Vec<String>,
    /// The words that the store shows for its numbers or, as 0 and 1, for false and true.
    pub labels: Vec<(i64, String)>,
    /// Whether it is part of the table's [scope](Table::scope).
    pub is_scope: bool,
    /// Whether a value for it is only checked against the stored row, as a precondition. An undo gives it none.
    pub is_precondition: bool,
}

impl ColumnDef {
    /// An ordinary column that can be empty.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        let name = name.into();
        Self {
            name,
            ty,
            inferred: false,
            length: None,
            nullable: true,
            ignores_case: false,
            generated: false,
            unsupported: None,
            aliases: Vec::new(),
            labels: Vec::new(),
            is_scope: false,
            is_precondition: false,
        }
    }
}

/// Rows to write. Each key is in a frame at most once.
#[derive(Debug, Clone)]
pub enum Change {
    /// Removes the rows with these keys. In [`Part::Rows`] they exist; in the bookkeeping they need not.
    Delete(DataFrame),
    /// Sets the frame's other columns in the rows with these keys. Columns that it lacks stay as they are.
    Update(DataFrame),
    /// Adds rows. Columns that the frame lacks get their defaults.
    Insert(DataFrame),
}

impl Change {
    /// The rows.
    pub fn rows(&self) -> &DataFrame {
        let (Change::Delete(rows) | Change::Update(rows) | Change::Insert(rows)) = self;
        rows
    }

    /// The same kind of change, with other rows.
    #[must_use]
    pub fn with_rows(&self, rows: DataFrame) -> Change {
        match self {
            Change::Delete(_) => Change::Delete(rows),
            Change::Update(_) => Change::Update(rows),
            Change::Insert(_) => Change::Insert(rows),
        }
    }
}

/// A row that a store would not take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefusedRow {
    /// The index of the change.
    pub change: usize,
    /// The index of the row in it.
    pub row: usize,
    /// The column at fault, if the store says.
    pub column: Option<String>,
    /// Why, in the store's words.
    pub reason: String,
}
