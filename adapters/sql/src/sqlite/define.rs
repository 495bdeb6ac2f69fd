//! Describes, creates and alters SQLite tables.

use std::collections::HashMap;

use landfall_core::{ColumnDef, Error, Result, Table, Type, Value};
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value as Owned;
use rusqlite::{Connection, OptionalExtension};

use super::values::{self, Quirks, declared_type, type_name};
use super::{Session, failed, list, quote};

/// A table's columns and their quirks. There are none if there is no such table.
pub(super) fn describe(db: &Connection, table: &str) -> rusqlite::Result<(Vec<ColumnDef>, HashMap<String, Quirks>)> {
    let mut info = db.prepare_cached(r#"SELECT name, type, "notnull", hidden FROM pragma_table_xinfo(?)"#)?;
    let found = info.query_map([table], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))?;
    let found: Vec<(String, String, bool, i64)> = found.collect::<Result<_, _>>()?;
    let (mut columns, mut quirks) = (Vec::new(), HashMap::new());
    for (name, declared, not_null, hidden) in found {
        // SQLite keeps a GUID as it was spelt, so it has to be looked for and addressed as text.
        let ty = declared_type(&declared).map(|ty| if ty == Type::Guid { Type::Text } else { ty });
        let is_open = matches!(ty, None | Some(Type::Timestamp | Type::TimestampUtc));
        let sample = if is_open && !table.starts_with("_landfall_") { sample(db, table, &name)? } else { None };
        let mut column = ColumnDef::new(
            &name,
            ty.unwrap_or(match sample {
                Some(Owned::Integer(_)) => Type::Integer,
                Some(Owned::Real(_)) => Type::Float,
                Some(Owned::Blob(_)) => Type::Binary,
                _ => Type::Text,
            }),
        );
        (column.nullable, column.generated) = (!not_null, hidden > 1);
        let collation = db.column_metadata(None, table, name.as_str()).ok().and_then(|metadata| metadata.1);
        column.ignores_case = collation.is_some_and(|collation| collation.to_bytes().eq_ignore_ascii_case(b"nocase"));
        let text = if let Some(Owned::Text(text)) = &sample { Some(text.as_str()) } else { None };
        quirks.insert(name, Quirks::of(&declared, text));
        columns.push(column);
    }
    Ok((columns, quirks))
}

fn sample(db: &Connection, table: &str, column: &str) -> rusqlite::Result<Option<Owned>> {
    let sql = format!(
        "SELECT value FROM (SELECT {} AS value FROM {} LIMIT 1000) WHERE value IS NOT NULL",
        quote(column),
        quote(table)
    );
    db.query_row(&sql, [], |row| row.get(0)).optional()
}

fn definition(column: &ColumnDef) -> String {
    format!("{} {}", quote(&column.name), type_name(column.ty))
}

pub(super) fn create(session: &Session, name: &str, table: &Table) -> rusqlite::Result<()> {
    let columns =
        table.columns.iter().map(|column| definition(column) + if column.nullable { "" } else { " NOT NULL" });
    let columns = columns.collect::<Vec<_>>().join(", ");
    session.define(&format!("CREATE TABLE {} ({columns}, PRIMARY KEY ({}))", quote(name), list(&table.key)))?;
    if let scope @ [_, ..] = &table.scope()[..] {
        let index = quote(&format!("_landfall_scope_{name}"));
        session.define(&format!("CREATE INDEX {index} ON {} ({})", quote(name), list(scope)))?;
    }
    let Some(end) = table.open_end().map(quote) else { return Ok(()) };
    let index = quote(&format!("_landfall_current_{name}"));
    session.define(&format!("CREATE INDEX {index} ON {} ({end}) WHERE {end} IS NULL", quote(name)))
}

/// Gives someone else's table an index on the key if it has none, since every lookup would otherwise read all of it.
pub(super) fn index_key(session: &Session, name: &str, key: &[String]) -> rusqlite::Result<()> {
    let conditions: Vec<_> = key.iter().map(|column| format!("{} IS ?", quote(column))).collect();
    let mut plan = session.db.prepare(&format!(
        "EXPLAIN QUERY PLAN SELECT * FROM {} WHERE {}",
        quote(name),
        conditions.join(" AND ")
    ))?;
    let step = plan.raw_query().next()?.map(|step| step.get::<_, String>(3)).transpose()?;
    if step.is_some_and(|step| step.starts_with("SCAN")) {
        let index = quote(&format!("_landfall_index_{name}"));
        session.define(&format!("CREATE INDEX IF NOT EXISTS {index} ON {} ({})", quote(name), list(key)))?;
    }
    Ok(())
}

pub(super) fn alter(session: &Session, name: &str, old: &Table, new: &Table) -> Result<()> {
    for column in old.columns.iter().filter(|column| new.find(&column.name).is_none()) {
        let dropped = session.define(&format!("ALTER TABLE {} DROP COLUMN {}", quote(name), quote(&column.name)));
        dropped.map_err(|cause| failed(cause).at(format!("cannot drop column {:?}", column.name)))?;
    }
    for column in &new.columns {
        match old.find(&column.name) {
            None => session
                .define(&format!("ALTER TABLE {} ADD COLUMN {}", quote(name), definition(column)))
                .map_err(failed)?,
            Some(before) if before.ty != column.ty => {
                (session.on_definition)(&format!("-- in the stored schema of {}: {}", quote(name), definition(column)));
                retype(&session.db, name, before, column, new.key.contains(&column.name))?;
                let quirks = describe(&session.db, name).map_err(failed)?.1.remove(&column.name).unwrap_or_default();
                convert_values(&session.db, name, before, column, quirks.makes_text).map_err(failed)?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Changes a declared type in the stored schema, by the procedure in SQLite's ALTER TABLE page.
///
/// Copying the table instead would cost the user's triggers, and set off the cascades of tables that refer to it.
fn retype(db: &Connection, table: &str, before: &ColumnDef, after: &ColumnDef, is_key: bool) -> Result<()> {
    const OF_TABLE: &str = "type = 'table' AND name = ?1 COLLATE NOCASE";
    let sql: String = db
        .query_row(&format!("SELECT sql FROM sqlite_schema WHERE {OF_TABLE}"), [table], |row| row.get(0))
        .map_err(failed)?;
    let declared = "SELECT type FROM pragma_table_xinfo(?) WHERE name = ?";
    let declared: String = db.query_row(declared, [table, &before.name], |row| row.get(0)).map_err(failed)?;
    // INTEGER would make a key the table's rowid, which is stored differently.
    let new_type = match after.ty {
        Type::Integer if is_key => "BIGINT".into(),
        // A decimal column of format 1 holds text, and goes on doing so.
        Type::Decimal(precision, scale) if declared.starts_with("DECIMAL_TEXT") => {
            format!("DECIMAL_TEXT({precision},{scale})")
        }
        ty => type_name(ty),
    };
    // Quotes inside a name are doubled, so only the column's own definition can look like this.
    let mut edits = [" (", ", "]
        .into_iter()
        .map(|lead| [&declared, &new_type].map(|ty| format!("{lead}{} {ty}", quote(&before.name))));
    let Some([from, to]) = edits.find(|[from, _]| sql.matches(from.as_str()).count() == 1) else {
        return Err(Error::storage(format!(
            "column {:?} must widen to {}, but its definition was changed by hand",
            after.name, after.ty
        ))
        .pinning(&after.name));
    };
    let edit = || {
        let version: i64 = db.pragma_query_value(None, "schema_version", |row| row.get(0))?;
        db.execute_batch("PRAGMA writable_schema = ON")?;
        db.execute(
            &format!("UPDATE sqlite_schema SET sql = ?2 WHERE {OF_TABLE}"),
            [table, &sql.replacen(&from, &to, 1)],
        )?;
        db.execute_batch(&format!("PRAGMA schema_version = {}; PRAGMA writable_schema = RESET", version + 1))
    };
    db.flush_prepared_statement_cache();
    edit().map_err(failed)
}

fn convert_values(
    db: &Connection,
    table: &str,
    before: &ColumnDef,
    after: &ColumnDef,
    makes_text: bool,
) -> rusqlite::Result<()> {
    if before.ty == Type::Empty
        || matches!((before.ty, after.ty), (Type::Decimal(..), Type::Decimal(..)) if after.inferred)
    {
        return Ok(());
    }
    let (from, to) = (before.ty, after.clone());
    db.create_scalar_function("landfall_widen", 1, FunctionFlags::SQLITE_DETERMINISTIC, move |call| {
        let stored = values::read(call.get_raw(0), from);
        let widened = stored.convert(from).and_then(|value| value.convert(to.ty)).unwrap_or(stored);
        Ok(match widened {
            Value::Boolean(_) if to.ty == Type::Text => Owned::Text(widened.to_string()),
            _ => values::write(widened, &to, Quirks { makes_text, ..Quirks::default() }, &mut String::new())
                .try_into()?,
        })
    })?;
    let (table, column) = (quote(table), quote(&after.name));
    db.execute_batch(&format!("UPDATE {table} SET {column} = landfall_widen({column}) WHERE {column} IS NOT NULL"))
}
