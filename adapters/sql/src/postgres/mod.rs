//! PostgreSQL.

mod connect;
mod dialect;
mod link;
mod wire;

use std::error::Error as StdError;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{SinkExt, StreamExt, TryStreamExt};
use landfall_core::{Batch, Error, ErrorKind, Result, Type, Value, Values};
use polars::prelude::DataFrame;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type as PgType, to_sql_checked};
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use self::connect::Settings;
use self::dialect::{Postgres, base_name};
use self::link::Link;
use crate::frames::for_each_row;
use crate::server::{Blame, COMMIT, Catalogued, Chunk, Connection, Failure, Lent, Native, Server, no_connection};
use crate::{Database, blocking};

impl Database {
    /// A PostgreSQL database, from a `postgres://` URL or from libpq's `host=... dbname=...`.
    ///
    /// Unless the host is this machine or `sslmode` says otherwise, it needs TLS, and verifies the certificate.
    pub fn postgres(connection_string: &str) -> Result<Self> {
        let settings = Arc::new(Settings::parse(connection_string)?);
        let connect = move || {
            let settings = settings.clone();
            async move { Link::open(settings).await.map(Session) }
        };
        Ok(Self::of(Server::new(&Postgres, connect)).at(connection_string))
    }

    /// A PostgreSQL database through the host's own connections.
    ///
    /// `lease` takes one from a pool or a mutex, and `client` gets at its client, as `|lease| lease` does for anything
    /// that derefs to one. A sink refuses a connection that is in a transaction, and gives each back with none
    /// open. A run that reads and writes the same database holds two.
    pub fn postgres_with<L, E, F>(
        lease: impl Fn() -> F + Send + Sync + 'static,
        client: fn(&mut L) -> &mut Client,
    ) -> Self
    where
        L: Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>>,
        F: Future<Output = Result<L, E>> + Send + 'static,
    {
        let connect = move || {
            let lease = lease();
            async move { Ok(Session(Link::lent(Lent::new(lease.await.map_err(no_connection)?, client)))) }
        };
        Self::of(Server::new(&Postgres, connect))
    }
}

fn failed(cause: tokio_postgres::Error) -> Error {
    let Some(error) = cause.as_db_error() else {
        let message = format!(
            "PostgreSQL cannot be reached: {cause}{}",
            cause.source().map(|source| format!(": {source}")).unwrap_or_default()
        );
        let is_lost = cause.is_closed() || cause.source().is_some_and(|source| source.is::<std::io::Error>());
        let error = Error::new(ErrorKind::Unavailable, message).with_source(cause);
        return if is_lost { error.transient() } else { error };
    };
    let code = error.code().code();
    let kind = match &code[..2] {
        "40" => ErrorKind::Conflict,
        "08" | "53" | "57" => ErrorKind::Unavailable,
        _ if matches!(code, "55P03" | "25P03") => ErrorKind::Unavailable,
        "28" | "3D" | "3F" | "42" => ErrorKind::Config,
        _ => ErrorKind::Storage,
    };
    // It is full, shutting down or starting.
    let is_transient = matches!(code, "53300" | "57P01" | "57P02" | "57P03");
    let detail = error.detail().map(|detail| format!(" ({detail})")).unwrap_or_default();
    let error = Error::new(kind, format!("PostgreSQL: {}{detail}", error.message())).with_source(cause);
    if is_transient { error.transient() } else { error }
}

fn classified(cause: tokio_postgres::Error) -> Failure {
    let blame = |error: &DbError| {
        let code = error.code().code();
        // Bad data, a broken constraint or check option, a function's own failure, or a row that is too large.
        let is_about_a_row = ["22", "23", "44", "P0", "54000"].iter().any(|class| code.starts_with(class))
            // A trigger may raise any code, and a policy's check has the code of a missing privilege.
            || (matches!(error.routine(), Some("exec_stmt_raise" | "ExecWithCheckOptions")) && !code.starts_with("40"));
        let is_relative = matches!(code, "23503" | "23505" | "23P01" | "23001");
        is_about_a_row.then(|| {
            Box::new(Blame { column: error.column().map(String::from), reason: error.message().into(), is_relative })
        })
    };
    Failure { blame: cause.as_db_error().and_then(blame), error: failed(cause) }
}

struct Session(Link);

impl Session {
    /// Sends rows by binary COPY, encoding each piece while the one before is on its way.
    async fn copy(
        &mut self,
        target: String,
        rows: DataFrame,
        columns: Vec<Type>,
        order: Vec<usize>,
        numbered: bool,
    ) -> Result<u64, Failure> {
        let step = (Batch::FULL / 8 / (rows.estimated_size() / rows.height().max(1) + 16)).max(1);
        let (starts, shared) = (
            (0..order.len()).step_by(step),
            Arc::new((blocking(move || Values::of_frame(&rows)).await?, columns, order)),
        );
        let encode = |start: usize| {
            let shared = shared.clone();
            blocking(move || {
                let ((values, columns, order), mut out) = (&*shared, Vec::with_capacity(Batch::FULL / 4));
                let mut position = start as i64;
                for_each_row(values, &order[start..order.len().min(start + step)], |_, row| {
                    out.put_i16(row.len() as i16 + i16::from(numbered));
                    if numbered {
                        wire::encode_field(Value::Integer(position), Type::Integer, &mut out);
                    }
                    row.iter().zip(columns).for_each(|(value, ty)| wire::encode_field(*value, *ty, &mut out));
                    position += 1;
                    Ok(())
                })?;
                Ok(Bytes::from(out))
            })
        };
        let sql = format!("COPY {target} FROM STDIN (FORMAT binary)");
        let mut sink = pin!(self.0.client().await.client().copy_in(&sql).await.map_err(classified)?);
        sink.feed(Bytes::from_static(wire::COPY_HEADER)).await.map_err(classified)?;
        let mut pieces = stream::iter(starts).map(encode).buffered(2);
        while let Some(piece) = pieces.try_next().await? {
            sink.send(piece).await.map_err(classified)?;
        }
        sink.feed(Bytes::from_static(&[0xff, 0xff])).await.map_err(classified)?;
        let copied = sink.as_mut().finish().await;
        self.0.answered(copied).map_err(classified)
    }
}

#[async_trait]
impl Connection for Session {
    async fn begin(&mut self, sql: &str, reply_timeout: Duration) -> Result<bool> {
        self.0.begin(sql, reply_timeout).await.map_err(failed)
    }

    async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        let done = self.0.client().await.client().batch_execute(sql).await;
        self.0.answered(done).map_err(classified)?;
        if sql == COMMIT {
            self.0.end();
        }
        Ok(())
    }

    async fn write(&mut self, sql: &str) -> Result<u64, Failure> {
        let replies = self.0.client().await.client().simple_query(sql).await;
        let count = |reply| if let SimpleQueryMessage::CommandComplete(count) = reply { count } else { 0 };
        Ok(self.0.answered(replies).map_err(classified)?.into_iter().map(count).sum())
    }

    async fn give_up(&mut self) {
        self.0.give_up().await;
    }

    async fn query<'a>(
        &'a mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
    ) -> Result<BoxStream<'a, Result<Box<dyn Chunk>>>> {
        let typed = parameter.map(|value| {
            let ty = match value {
                Value::Integer(_) => PgType::INT8,
                Value::Timestamp(_) => PgType::TIMESTAMP,
                Value::TimestampUtc(_) => PgType::TIMESTAMPTZ,
                _ => PgType::TEXT,
            };
            (Parameter(value), ty)
        });
        let rows = self.0.client().await.client().query_typed_raw(sql, typed).await;
        let rows = Box::pin(rows.map_err(failed)?.fuse());
        let next = |(mut rows, link): (std::pin::Pin<Box<stream::Fuse<tokio_postgres::RowStream>>>, &'a mut Link)| async move {
            let (mut chunk, mut size) = (Vec::new(), 0);
            while size < Batch::FULL / 2 {
                let Some(row) = rows.try_next().await.map_err(failed)? else {
                    link.answered(());
                    break;
                };
                size += row.raw_size_bytes();
                chunk.push(row);
            }
            Ok((!chunk.is_empty()).then(|| (Box::new(chunk) as Box<dyn Chunk>, (rows, link))))
        };
        Ok(stream::try_unfold((rows, &mut self.0), next).boxed())
    }

    async fn describe(&mut self, sql: &str) -> Result<Vec<Catalogued>> {
        let statement = self.0.client().await.client().prepare(sql).await;
        let statement = self.0.answered(statement).map_err(failed)?;
        let catalogued = |column: &tokio_postgres::Column| {
            let base = if let Kind::Enum(_) = column.type_().kind() { "enum" } else { column.type_().name() };
            Catalogued {
                name: column.name().into(),
                base: base.into(),
                modifier: column.type_modifier().into(),
                ..Catalogued::default()
            }
        };
        Ok(statement.columns().iter().map(catalogued).collect())
    }

    async fn stage(
        &mut self,
        table: &str,
        rows: DataFrame,
        types: Vec<Type>,
        order: Vec<usize>,
    ) -> Result<(), Failure> {
        self.copy(table.into(), rows, types, order, true).await?;
        // The planner must know how few rows there are, or it reads the whole table to join them.
        self.execute(&format!("ANALYZE {table} (n, c0)")).await
    }

    async fn load(
        &mut self,
        table: &str,
        columns: &str,
        rows: DataFrame,
        natives: Vec<Native>,
        order: Vec<usize>,
    ) -> Result<Option<u64>, Failure> {
        let exact = |native: &Native| {
            native.ty.filter(|ty| native.column.detail.is_empty() && base_name(*ty) == native.column.base)
        };
        let Some(types) = natives.iter().map(exact).collect() else { return Ok(None) };
        self.copy(format!("{table} ({columns})"), rows, types, order, false).await.map(Some)
    }
}

#[derive(Debug)]
struct Parameter<'a>(Value<'a>);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, _: &PgType, out: &mut BytesMut) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        let mut bytes = Vec::new();
        wire::encode(self.0, Type::Text, &mut bytes);
        out.extend(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &PgType) -> bool {
        true
    }

    to_sql_checked!();
}

/// A value's bytes, whatever its type.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &PgType, raw: &'a [u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Raw(raw))
    }

    fn accepts(_: &PgType) -> bool {
        true
    }
}

impl Chunk for Vec<Row> {
    fn decode(&self, take: &mut dyn FnMut(&[Value<'_>]) -> Result<()>) -> Result<Vec<usize>> {
        const ROWS_AT_ONCE: usize = 64;
        let width = self.first().map_or(0, Row::len);
        let mut spellings = vec![[0; size_of::<wire::Spelling>()]; width * ROWS_AT_ONCE];
        for rows in self.chunks(ROWS_AT_ONCE) {
            let (mut values, mut spellings) = (Vec::with_capacity(width * rows.len()), spellings.iter_mut());
            for row in rows {
                for ((index, column), spelling) in row.columns().iter().enumerate().zip(&mut spellings) {
                    let raw: Option<Raw<'_>> = row.try_get(index).map_err(failed)?;
                    values.push(raw.map_or(Value::Null, |raw| wire::decode(raw.0, column.type_(), spelling)));
                }
            }
            (0..rows.len()).try_for_each(|row| take(&values[row * width..][..width]))?;
        }
        Ok(Vec::new())
    }
}
