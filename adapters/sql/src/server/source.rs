//! A table or query on a server as an extract.

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use landfall_core::chrono::Utc;
use landfall_core::names::{same, suggestion};
use landfall_core::{
    Batch, Cursor, Error, Extract, ExtractKind, Field, Horizon, Origin, Request, Result, Type, Value, Workers,
};

use super::{COMMIT, Catalogued, Connection, Dialect, Name, Native};
use crate::{Options, Relation};

/// SQL Server shows a `datetime` of 6.67 ms as .007, but compares it exactly. Core drops what this lets through.
const ROUNDING_MICROS: i64 = 1000;

pub(super) async fn extract(
    mut connection: Box<dyn Connection>,
    dialect: &dyn Dialect,
    relation: &Relation,
    request: &Request,
    options: &Options,
) -> Result<Extract> {
    let as_of = Utc::now();
    let has_begun = connection.begin(&dialect.begin_source(request.whole, options), options.reply_timeout).await?;
    let (plain, from) = match relation {
        Relation::Table(name, part) => {
            let name = Name::parse(name, dialect)?.of_part(*part, dialect);
            (format!("SELECT * FROM {name}"), name)
        }
        Relation::Query(sql) => (sql.clone(), format!("(\n{sql}\n)")),
    };
    let native = |column: Catalogued| match dialect.native(column) {
        Native { ty: None, column, .. } => {
            Native { ty: Some(Type::Text), read_as: dialect.as_text(&column), column, ..Native::default() }
        }
        native => native,
    };
    let natives: Vec<_> = connection.describe(&plain).await?.into_iter().map(native).collect();
    let field = |(position, native): (u32, &Native)| Field {
        name: native.column.name.clone(),
        ty: native.ty.filter(|_| !native.unscaled),
        position,
    };
    // The columns are known even if no row comes.
    let mut first = Batch::new((0..).zip(&natives).map(field).collect());
    let table = matches!(relation, Relation::Table(..)).then_some(from.as_str());
    if let Some(table) = table {
        first = first.with_primary_key(
            connection.texts::<1>(dialect.primary_key(), table).await?.into_iter().flatten().collect(),
        );
    }
    if let Some(check) = dialect.check_unfiltered(&plain, table).filter(|_| request.whole && has_begun) {
        connection.execute(&dialect.savepoint("probe")).await?;
        let is_filtered = match connection.execute(&check).await {
            Err(failure) if failure.error.kind() == landfall_core::ErrorKind::Unavailable => return Err(failure.error),
            checked => checked.is_err(),
        };
        connection.execute(&dialect.roll_back_to("probe")).await?;
        if is_filtered {
            first.note(
                "row security filters what this user reads, so the snapshot deletes the rows that it hides".into(),
            );
        }
    }

    let (mut horizon, mut condition, mut parameter) = (Horizon::default(), String::new(), None);
    if let Some(name) = &request.resume.column {
        let cursor = cursor_column(&natives, name)?;
        horizon = look_ahead(&mut *connection, dialect, cursor).await?;
        parameter = request.resume.from.and_then(|from| pushed_down(from, cursor));
        if parameter.is_some() {
            let column = format!("q.{}", dialect.quote(&cursor.column.name));
            condition = format!(" WHERE {column} >= {} OR {column} IS NULL", dialect.cursor_parameter(cursor));
        }
    }
    // SQL Server takes no WITH or ORDER BY in a subquery, so a query is only wrapped where it has to be.
    let sql = if request.resume.column.is_none() && natives.iter().all(|native| native.read_as == ("", "")) {
        plain
    } else {
        let list: Vec<_> =
            natives.iter().map(|native| native.read(&format!("q.{}", dialect.quote(&native.column.name)))).collect();
        format!("SELECT {} FROM {from} q{condition}", list.join(", "))
    };

    let (sender, batches) = mpsc::channel(0);
    let reading = stream::once(read(connection, sql, parameter, first, has_begun, request.workers.clone(), sender));
    let failure = reading.filter_map(|end| async { end.err().map(Err) });
    let origin = Origin { name: relation.name().into(), as_of, kind: ExtractKind::Query(horizon) };
    Ok(Extract { origin, batches: stream::select(batches.map(Ok), failure).boxed() })
}

fn cursor_column<'a>(natives: &'a [Native], name: &str) -> Result<&'a Native> {
    let Some(cursor) = natives.iter().find(|native| same(&native.column.name, name)) else {
        let nearest = suggestion(name, natives.iter().map(|native| native.column.name.as_str()));
        return Err(Error::config(format!("there is no cursor column {name:?}{nearest}")));
    };
    match cursor.ty {
        Some(Type::Integer | Type::Decimal(_, 0) | Type::Date | Type::Timestamp | Type::TimestampUtc) => Ok(cursor),
        _ => Err(Error::config(format!(
            "cursor column {name:?} is {}, not a time, a whole number or a rowversion",
            cursor.column.base
        ))),
    }
}

async fn look_ahead(
    connection: &mut (dyn Connection + 'static),
    dialect: &dyn Dialect,
    cursor: &Native,
) -> Result<Horizon> {
    let mut horizon = Horizon::default();
    // The server's zone says nothing of the zone that an application writes its times in.
    if cursor.ty == Some(Type::TimestampUtc) {
        horizon.clock =
            connection.scalar(&format!("SELECT {}", dialect.now()), None, Type::TimestampUtc, Cursor::of).await?;
    }
    if let Some(oldest) = dialect.oldest_open(cursor) {
        horizon.oldest_open = connection.scalar(&format!("SELECT {oldest}"), None, Type::Integer, Cursor::of).await?;
    }
    Ok(horizon)
}

/// The parameter for a cursor, unless the column has changed its kind since.
fn pushed_down(from: Cursor, column: &Native) -> Option<Value<'static>> {
    match (from, column.ty?) {
        (Cursor::Number(number), Type::Integer | Type::Decimal(..)) => Some(Value::Integer(number)),
        (Cursor::Local(micros), Type::Date | Type::Timestamp) => {
            Value::Timestamp(micros.checked_sub(ROUNDING_MICROS)?).convert(Type::Timestamp)
        }
        (Cursor::Utc(micros), Type::TimestampUtc) => Value::TimestampUtc(micros).convert(Type::TimestampUtc),
        _ => None,
    }
}

async fn read(
    mut connection: Box<dyn Connection>,
    sql: String,
    parameter: Option<Value<'static>>,
    mut batch: Batch,
    has_begun: bool,
    workers: Workers,
    mut sender: mpsc::Sender<Batch>,
) -> Result<()> {
    let (mut chunks, mut lines) = (connection.query(&sql, parameter).await?, 0);
    let (fields, mut next) = (batch.fields().to_vec(), chunks.try_next().await?);
    loop {
        if sender.send(batch).await.is_err() {
            return Ok(());
        }
        let Some(chunk) = next.take() else { break };
        let fields = fields.clone();
        let decode = move || {
            let mut batch = Batch::new(fields.clone());
            let finer = chunk.decode(&mut |row| {
                lines += 1;
                batch.push(lines, row.iter().copied());
                Ok(())
            })?;
            finer.into_iter().for_each(|column| batch.note_finer_digits(&fields[column].name));
            Ok((batch, lines))
        };
        // The server goes on sending while these rows are decoded.
        ((batch, lines), next) = futures::try_join!(workers.run(decode), chunks.try_next())?;
    }
    drop(chunks);
    if has_begun {
        connection.execute(COMMIT).await?;
    }
    Ok(())
}
