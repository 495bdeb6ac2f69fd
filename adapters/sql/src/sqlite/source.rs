//! A SQLite table or query as an extract.

use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use landfall_core::chrono::Utc;
use landfall_core::names::same;
use landfall_core::{Batch, Cursor, DAY, Extract, Field, Origin, Result, Resume, Type, Value};
use rusqlite::types::Value as Owned;
use rusqlite::{Connection, OpenFlags};

use super::patience::{self, Leash};
use super::values::{self, declared_type};
use super::{failed, quote, streamed};
use crate::Relation;

pub(super) fn extract(path: PathBuf, relation: Relation, resume: Resume, busy_timeout: Duration) -> Extract {
    let (origin, leash) = (Origin::query(relation.name(), Utc::now()), Leash::default());
    let patience = leash.0.clone();
    let produce = move |send: &(dyn Fn(Batch) -> bool + Sync)| {
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let mut db = Connection::open_with_flags(&path, flags).map_err(failed)?;
            patience::attach(&patience, &mut db, busy_timeout).map(|()| db)
        };
        open().and_then(|db| read(&db, &relation, &resume, send)).map_err(|error| error.at(path.display()))
    };
    // The stream owns the leash, so that dropping it stops the query.
    Extract { origin, batches: streamed(produce).inspect(move |_| _ = std::hint::black_box(&leash)).boxed() }
}

/// A condition that keeps at least the rows at or after the cursor. A column can hold anything, so it errs on that side.
fn pushed_down(field: &Field, from: Cursor) -> (String, Owned) {
    let column = quote(&field.name);
    match from {
        Cursor::Number(number) if field.ty == Some(Type::Integer) => {
            (format!("{column} >= ? OR {column} IS NULL"), number.into())
        }
        Cursor::Number(number) => {
            (format!("{column} >= ? OR typeof({column}) <> 'integer' OR {column} + 0 >= ?1"), number.into())
        }
        // ISO text sorts by its date whatever follows, and an offset from UTC is less than a day.
        Cursor::Local(micros) | Cursor::Utc(micros) => (
            format!(
                "{column} >= ? OR {column} IS NULL OR {column} NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'"
            ),
            Value::Date((micros.div_euclid(DAY) - 1) as i32).to_string().into(),
        ),
    }
}

fn primary_key(db: &Connection, relation: &Relation) -> rusqlite::Result<Vec<String>> {
    let Relation::Table(name, part) = relation else { return Ok(Vec::new()) };
    db.prepare("SELECT name FROM pragma_table_info(?) WHERE pk > 0")?
        .query_map([part.name(name)], |row| row.get(0))?
        .collect()
}

fn read(db: &Connection, relation: &Relation, resume: &Resume, send: &dyn Fn(Batch) -> bool) -> Result<()> {
    let all = match relation {
        Relation::Table(name, part) => format!("SELECT * FROM {}", quote(&part.name(name))),
        Relation::Query(sql) => format!("SELECT * FROM (\n{sql}\n)"),
    };
    let field = |(position, column): (u32, rusqlite::Column<'_>)| {
        // DATETIME says nothing of zones, so its values decide.
        let declared = column.decl_type().filter(|declared| !declared.eq_ignore_ascii_case("datetime"));
        Field {
            name: column.name().into(),
            ty: declared.and_then(declared_type).filter(|ty| *ty != Type::Empty),
            position,
        }
    };
    let fields: Vec<_> = (0..).zip(db.prepare(&all).map_err(failed)?.columns()).map(field).collect();
    let cursor = resume.column.as_ref().and_then(|name| fields.iter().find(|field| same(&field.name, name)));
    let (condition, parameter) = cursor.zip(resume.from).map(|(field, from)| pushed_down(field, from)).unzip();
    let sql = condition.map_or(all.clone(), |condition| format!("{all} WHERE {condition}"));

    let mut statement = db.prepare(&sql).map_err(failed)?;
    let (mut rows, mut batch) = (
        statement.query(rusqlite::params_from_iter(parameter)).map_err(failed)?,
        Batch::new(fields.clone()).with_primary_key(primary_key(db, relation).map_err(failed)?),
    );
    for line in 1.. {
        let Some(row) = rows.next().map_err(failed)? else { break };
        let value = |(index, field): (usize, &Field)| {
            let (ty, stored) = (field.ty.unwrap_or(Type::Text), row.get_ref_unwrap(index));
            let value = values::read(stored, ty);
            value.convert(ty).unwrap_or(value)
        };
        batch.push(line, fields.iter().enumerate().map(value));
        if line % 64 == 0 && batch.size() >= Batch::FULL && !send(batch.take()) {
            return Ok(());
        }
    }
    send(batch);
    Ok(())
}
