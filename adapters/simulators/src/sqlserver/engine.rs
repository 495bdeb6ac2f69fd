//! Runs the T-SQL that Landfall sends, by rewriting it for SQLite. A column's type there is `"BLOB <its own>"`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use rusqlite::types::Value;
use rusqlite::{Connection, ffi, params_from_iter};

use super::values::Kind;
use super::wire;

/// An error's number and message.
pub(super) type Failure = (u32, String);

const TYPE: &str = r"(?:bigint|int|bit|float|date|uniqueidentifier|(?:decimal|time|datetime2|datetimeoffset|n?varchar|varbinary)\(\w+(?:,\d+)?\))";

/// Strings, names and the end of a statement.
static LEXEMES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[dbo\]\.|N?'(?:[^']|'')*'|\[(?:[^\]]|\]\])*\]|#\w+|;").unwrap());

/// Applied in order, to a statement whose names are placeholders.
static REWRITES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        (r" COLLATE \w+", ""),
        (r"AS (n?varchar|varbinary)\(max\)", "AS $1"),
        (&format!(r"([(,] ?\S+|ADD \S+|COLUMN \S+) ({TYPE})([ ,)])"), r#"$1 "BLOB $2"$3"#),
        (r"^UPDATE t SET (.*) FROM (\S+) t JOIN (\S+) s ON (.*)", "UPDATE $2 AS t SET $1 FROM $3 s WHERE $4"),
        (r"^DELETE t FROM (\S+) (t JOIN .*)", "DELETE FROM $1 WHERE rowid IN (SELECT t.rowid FROM $1 $2)"),
        (r"^TRUNCATE TABLE", "DELETE FROM"),
        (r"^SELECT TOP 0 (.*)", "SELECT $1 LIMIT 0"),
        (r"^SAVE TRANSACTION", "SAVEPOINT"),
        (r"^ROLLBACK TRANSACTION (\w+)", "ROLLBACK TO $1"),
        (r"ROWCOUNT_BIG\(\)", "changes()"),
    ];
    rules.into_iter().map(|(pattern, replacement)| (Regex::new(pattern).unwrap(), replacement)).collect()
});

/// A batch's statements in SQLite's words.
fn rewritten(batch: &str) -> Vec<String> {
    let mut names = Vec::new();
    let masked = LEXEMES.replace_all(batch, |found: &Captures<'_>| {
        names.push(match &found[0] {
            ";" => return "\0".into(),
            "[dbo]." => return String::new(),
            name if name.starts_with('[') => {
                format!("\"{}\"", name[1..name.len() - 1].replace("]]", "]").replace('"', "\"\""))
            }
            name if name.starts_with('#') => format!("\"{name}\""),
            text => text.trim_start_matches('N').into(),
        });
        format!("\u{1}{}\u{1}", names.len() - 1)
    });
    let rewrite = |statement: &str| {
        let statement = statement.split_whitespace().collect::<Vec<_>>().join(" ");
        let statement = REWRITES.iter().fold(statement, |text, (pattern, new)| pattern.replace_all(&text, *new).into());
        let unmask = |(at, piece): (usize, &str)| {
            if at % 2 == 0 { piece.into() } else { names[piece.parse::<usize>().unwrap()].clone() }
        };
        statement.split('\u{1}').enumerate().map(unmask).collect::<String>()
    };
    masked.split('\0').map(rewrite).filter(|statement| !statement.is_empty()).collect()
}

fn failure(error: rusqlite::Error) -> Failure {
    let number = match error.sqlite_error().map_or(0, |error| error.extended_code.get()) {
        ffi::SQLITE_CONSTRAINT_NOTNULL => 515,
        ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY => 2627,
        ffi::SQLITE_CONSTRAINT_CHECK | ffi::SQLITE_CONSTRAINT_FOREIGNKEY => 547,
        ffi::SQLITE_CONSTRAINT_TRIGGER => 51_000,
        ffi::SQLITE_BUSY => 1222,
        _ if error.to_string().starts_with("no such savepoint") => 3903,
        _ => 102,
    };
    (number, error.to_string())
}

/// A row of `sys.columns`, as Landfall asks for it.
fn catalogued(name: &str, declared: &str, is_nullable: bool) -> Vec<Value> {
    let declared = declared.trim_start_matches("BLOB ");
    let (collation, length, precision, scale) = match Kind::named(declared) {
        Kind::Unicode(size) => ("Latin1_General_100_BIN2", size as i16, 0, 0),
        Kind::Dos => ("SQL_Latin1_General_CP850_CS_AS", 8000, 0, 0),
        Kind::Binary(size) => ("", size as i16, 0, 0),
        Kind::Decimal(precision, scale) => ("", 17, precision, scale),
        _ => ("", 8, 0, 7),
    };
    let texts = [name, declared.split('(').next().unwrap(), collation].map(|text| Value::Text(text.into()));
    let numbers = [length.into(), precision.into(), scale.into(), is_nullable.into(), 0, 0].map(Value::Integer);
    texts.into_iter().chain(numbers).chain([Value::Null]).collect()
}

/// Writes a result. A column with no declared type has that of its first value.
fn answer(columns: &[(String, Option<Kind>)], rows: Vec<Vec<Value>>, out: &mut Vec<u8>) {
    out.push(0x81);
    out.extend((columns.len() as u16).to_le_bytes());
    let mut kinds = Vec::new();
    for (at, (name, kind)) in columns.iter().enumerate() {
        let is_number = rows.iter().any(|row| matches!(row[at], Value::Integer(_)));
        kinds.push(kind.unwrap_or(Kind::named(if is_number { "bigint" } else { "nvarchar(max)" })));
        let name: String = name.chars().take(128).collect();
        out.extend([&[0, 0, 0, 0, 9, 0][..], &kinds[at].info(), &wire::counted(&name, 1)].concat());
    }
    for row in rows {
        out.push(0xd1);
        kinds.iter().zip(row).for_each(|(kind, value)| kind.write_value(value, out));
    }
    out.extend(wire::done(1));
}

pub(super) struct Engine {
    db: Connection,
    /// The table that the next bulk load is for.
    bulk_target: String,
    indexes: usize,
}

impl Engine {
    pub(super) fn new(db: Connection) -> Self {
        Self { db, bulk_target: String::new(), indexes: 0 }
    }

    pub(super) fn run(&mut self, batch: &str, parameters: &[Value], out: &mut Vec<u8>) -> Result<(), Failure> {
        if let Some((width, rows)) = self.of_system(batch, parameters).map_err(failure)? {
            answer(&vec![(String::new(), None); width], rows, out);
            return Ok(());
        }
        rewritten(batch).iter().try_for_each(|statement| self.statement(statement, parameters, out)).map_err(failure)
    }

    pub(super) fn load(&mut self, rows: Vec<Vec<Value>>) -> Result<(), Failure> {
        let marks = vec!["?"; rows.first().map_or(0, Vec::len)].join(", ");
        let insert = |row| {
            self.db
                .prepare_cached(&format!("INSERT INTO {} VALUES ({marks})", self.bulk_target))?
                .execute(params_from_iter(row))
                .map(drop)
        };
        rows.into_iter().try_for_each(insert).map_err(failure)
    }

    fn rows(&self, sql: &str, parameters: &[Value]) -> rusqlite::Result<Vec<Vec<Value>>> {
        let mut statement = self.db.prepare(sql)?;
        let (width, used) = (statement.column_count(), statement.parameter_count());
        statement
            .query_map(params_from_iter(&parameters[..used]), |row| (0..width).map(|at| row.get(at)).collect())?
            .collect()
    }

    /// The answer to a batch that asks the server about itself, and its width.
    fn of_system(&self, batch: &str, parameters: &[Value]) -> rusqlite::Result<Option<(usize, Vec<Vec<Value>>)>> {
        let parameter =
            if let Some(Value::Text(text)) = parameters.first() { rewritten(text).join(";") } else { String::new() };
        let table =
            [Value::Text(parameter.get(1..parameter.len().max(2) - 1).unwrap_or_default().replace("\"\"", "\""))];
        let one = |value| (1, vec![vec![value]]);
        Ok(Some(match () {
            _ if batch.contains("sp_getapplock") => {
                self.db.execute_batch("PRAGMA busy_timeout = 0; ROLLBACK")?;
                let is_taken = self.db.execute_batch("BEGIN IMMEDIATE").is_ok();
                self.db.execute_batch(if is_taken { "PRAGMA busy_timeout = 5000" } else { "BEGIN" })?;
                one(Value::Integer(is_taken.into()))
            }
            _ if batch.contains(", SCHEMA_NAME()") => one(Value::Text("dbo".into())),
            _ if batch.starts_with("SELECT CAST(@@TRANCOUNT") => one(Value::Integer((!self.db.is_autocommit()).into())),
            _ if batch.contains("FROM sys.columns") => {
                let mut columns = self.db.prepare(r#"SELECT name, type, NOT "notnull" FROM pragma_table_info(?)"#)?;
                let columns = columns.query_map(table, |row| {
                    Ok(catalogued(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?, row.get(2)?))
                })?;
                (10, columns.collect::<Result<_, _>>()?)
            }
            _ if batch.contains("describe_first_result_set") => {
                let query = self.db.prepare(&parameter)?;
                (
                    10,
                    query
                        .columns()
                        .map(|column| catalogued(column.name(), column.decl_type().unwrap_or("nvarchar(max)"), true))
                        .collect(),
                )
            }
            _ if batch.contains("is_primary_key") => {
                (1, self.rows("SELECT name FROM pragma_table_info(?) WHERE pk > 0", &table)?)
            }
            _ if batch.contains("sys.foreign_key_columns") => (
                3,
                self.rows(
                    r#"SELECT 'FOREIGN KEY', "from", "to" FROM pragma_foreign_key_list(?1) WHERE "table" = ?1"#,
                    &table,
                )?,
            ),
            _ if batch.contains("sys.foreign_keys") => {
                (2, self.rows(r#"SELECT 'dbo', "table" FROM pragma_foreign_key_list(?)"#, &table)?)
            }
            _ if batch.contains("sys.triggers") => {
                (1, self.rows("SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?", &table)?)
            }
            _ => return Ok(None),
        }))
    }

    fn statement(&mut self, sql: &str, parameters: &[Value], out: &mut Vec<u8>) -> rusqlite::Result<()> {
        let starts = |starts: &[&str]| starts.iter().any(|start| sql.starts_with(start));
        let sql = match sql.split_once(" ALTER COLUMN ") {
            Some((table, column)) => return self.retype(&table["ALTER TABLE ".len()..], column),
            _ if starts(&["IF @@TRANCOUNT"]) && !self.db.is_autocommit() => "ROLLBACK".into(),
            // A key stays in place while its column changes.
            _ if starts(&["SET ", "IF ", "DECLARE ", "EXEC "]) || sql.contains(" ADD PRIMARY KEY (") => return Ok(()),
            _ if starts(&["INSERT BULK "]) => {
                self.bulk_target = sql.split(' ').nth(2).unwrap().into();
                return Ok(());
            }
            _ if starts(&["CREATE INDEX "]) => {
                self.indexes += 1;
                sql.replacen(" ON ", &format!("{} ON ", self.indexes), 1)
            }
            _ => sql.replacen("CREATE TABLE \"#", "CREATE TEMP TABLE \"#", 1),
        };
        let column = |column: rusqlite::Column<'_>| {
            (column.name().into(), column.decl_type().map(|ty| Kind::named(ty.trim_start_matches("BLOB "))))
        };
        let columns: Vec<_> = self.db.prepare(&sql)?.columns().map(column).collect();
        let rows = self.rows(&sql, parameters)?;
        if !columns.is_empty() {
            answer(&columns, rows, out);
        }
        Ok(())
    }

    /// `definition` is a column's name and its new type.
    fn retype(&self, table: &str, definition: &str) -> rusqlite::Result<()> {
        let (column, rest) = definition.rsplit_once(" \"BLOB ").unwrap();
        let new = rest.split('"').next().unwrap();
        let old = self
            .db
            .prepare(&format!("SELECT {column} FROM {table}"))?
            .columns()
            .next()
            .unwrap()
            .decl_type()
            .unwrap()
            .to_string();
        let edit = "UPDATE sqlite_schema SET sql = replace(sql, ?1, ?2) WHERE type = 'table' AND '\"' || replace(name, '\"', '\"\"') || '\"' = ?3";
        let version: i64 = self.db.pragma_query_value(None, "schema_version", |row| row.get(0))?;
        self.db.execute_batch("PRAGMA writable_schema = ON")?;
        self.db.execute(edit, [&format!("{column} \"{old}\""), &format!("{column} \"BLOB {new}\""), table])?;
        self.db.execute_batch(&format!("PRAGMA schema_version = {}; PRAGMA writable_schema = RESET", version + 1))?;
        let converted = match (Kind::named(old.trim_start_matches("BLOB ")), Kind::named(new)) {
            (_, Kind::Float) => format!("CAST({column} AS REAL)"),
            (Kind::Integer, Kind::Decimal(..)) => format!("CAST({column} AS TEXT)"),
            (Kind::Time, Kind::Unicode(_)) => {
                format!("time({column} / 10000000, 'unixepoch') || format('.%07d', {column} % 10000000)")
            }
            _ => return Ok(()),
        };
        self.db.execute_batch(&format!("UPDATE {table} SET {column} = {converted}"))
    }
}
