//! Rows as a virtual table, so that one statement inserts them all.
//!
//! SQLite then keeps its place in the table and its indexes from row to row. Another thread gathers and spells the
//! values, a few blocks ahead.

#![expect(unsafe_code, reason = "rusqlite's traits for virtual tables are unsafe to implement")]

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::types::ValueRef;
use rusqlite::vtab::{Context, Filters, IndexInfo, Module, VTab, VTabConnection, VTabCursor};
use rusqlite::{Connection, ffi};

const NAME: &CStr = c"_landfall_feed";
const CELLS_IN_A_BLOCK: usize = 1 << 13;
pub(super) const BLOCKS_AHEAD: usize = 16;

enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(Range<u32>),
    Blob(Range<u32>),
}

/// Whole rows.
#[derive(Default)]
pub(super) struct Block {
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Block {
    #[inline(always)]
    pub(super) fn push(&mut self, value: ValueRef<'_>) {
        let mut keep = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            (self.bytes.len() - bytes.len()) as u32..self.bytes.len() as u32
        };
        let cell = match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Real(number) => Cell::Real(number),
            ValueRef::Text(text) => Cell::Text(keep(text)),
            ValueRef::Blob(bytes) => Cell::Blob(keep(bytes)),
        };
        self.cells.push(cell);
    }

    pub(super) fn is_full(&self) -> bool {
        self.cells.len() >= CELLS_IN_A_BLOCK || self.bytes.len() >= 32 * CELLS_IN_A_BLOCK
    }

    /// Takes the rows out, and leaves room for as many.
    pub(super) fn take(&mut self) -> Self {
        let next =
            Self { cells: Vec::with_capacity(self.cells.len()), bytes: Vec::with_capacity(self.bytes.capacity()) };
        std::mem::replace(self, next)
    }

    /// Its cells.
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub(super) fn get(&self, cell: usize) -> ValueRef<'_> {
        let bytes = |range: &Range<u32>| &self.bytes[range.start as usize..range.end as usize];
        match &self.cells[cell] {
            Cell::Null => ValueRef::Null,
            Cell::Integer(number) => ValueRef::Integer(*number),
            Cell::Real(number) => ValueRef::Real(*number),
            Cell::Text(range) => ValueRef::Text(bytes(range)),
            Cell::Blob(range) => ValueRef::Blob(bytes(range)),
        }
    }
}

/// Runs `insert`, which lacks only its rows, with those that `produce` sends. Gives how many it inserted.
///
/// `produce` is told when to stop.
pub(super) fn insert(
    db: &Connection,
    insert: &str,
    width: usize,
    produce: impl FnOnce(&dyn Fn(Block) -> bool) + Send,
) -> rusqlite::Result<usize> {
    const MODULE: Module<Feed> = Module::eponymous_only_module();
    let (sender, receiver) = sync_channel(BLOCKS_AHEAD);
    let blocks = Arc::new(Mutex::new(Some(receiver)));
    db.create_module(NAME, &MODULE, Some(Rows { width, blocks: blocks.clone() }))?;
    std::thread::scope(|scope| {
        scope.spawn(move || produce(&|block| block.cells.is_empty() || sender.send(block).is_ok()));
        let inserted = db.execute(&format!("{insert} SELECT * FROM {}", NAME.to_string_lossy()), []);
        // A statement that never ran must not leave the other thread waiting.
        blocks.lock().unwrap_or_else(PoisonError::into_inner).take();
        inserted
    })
}

#[derive(Clone)]
struct Rows {
    width: usize,
    /// The first cursor takes it.
    blocks: Arc<Mutex<Option<Receiver<Block>>>>,
}

#[repr(C)]
struct Feed {
    base: ffi::sqlite3_vtab,
    rows: Rows,
}

// SAFETY: SQLite uses `base` only from the thread that has the connection.
unsafe impl Send for Feed {}

// SAFETY: the struct is `repr(C)`, and starts with its base.
unsafe impl VTab for Feed {
    type Aux = Rows;
    type Cursor<'a> = FeedCursor;

    fn connect(
        _: &mut VTabConnection,
        rows: Option<&Rows>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> rusqlite::Result<(Cow<'static, CStr>, Self)> {
        let rows = rows.ok_or(rusqlite::Error::InvalidQuery)?.clone();
        let columns: Vec<_> = (0..rows.width).map(|at| format!("c{at}")).collect();
        let definition = CString::new(format!("CREATE TABLE x({})", columns.join(",")))?;
        Ok((definition.into(), Self { base: ffi::sqlite3_vtab::default(), rows }))
    }

    fn best_index(&self, _: &mut IndexInfo) -> rusqlite::Result<bool> {
        Ok(true)
    }

    fn open(&self) -> rusqlite::Result<FeedCursor> {
        let blocks = self.rows.blocks.lock().unwrap_or_else(PoisonError::into_inner).take();
        let blocks = blocks.ok_or(rusqlite::Error::InvalidQuery)?;
        let base = ffi::sqlite3_vtab_cursor::default();
        Ok(FeedCursor { base, width: self.rows.width, blocks, block: Block::default(), at: 0 })
    }
}

#[repr(C)]
struct FeedCursor {
    base: ffi::sqlite3_vtab_cursor,
    width: usize,
    blocks: Receiver<Block>,
    block: Block,
    /// The first cell of the row.
    at: usize,
}

// SAFETY: the struct is `repr(C)`, and starts with its base.
unsafe impl VTabCursor for FeedCursor {
    fn filter(&mut self, _: c_int, _: Option<&CStr>, _: &Filters<'_>) -> rusqlite::Result<()> {
        self.next()
    }

    fn next(&mut self) -> rusqlite::Result<()> {
        self.at += self.width;
        if self.eof() {
            (self.block, self.at) = (self.blocks.recv().unwrap_or_default(), 0);
        }
        Ok(())
    }

    fn eof(&self) -> bool {
        self.at >= self.block.cells.len()
    }

    #[inline]
    fn column(&self, context: &mut Context, column: c_int) -> rusqlite::Result<()> {
        context.set_result(self.block.get(self.at + column as usize))
    }

    fn rowid(&self) -> rusqlite::Result<i64> {
        Ok(0)
    }
}
