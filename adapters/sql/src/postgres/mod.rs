//! PostgreSQL.

mod connect;
mod dialect;
mod wire;

use std::error::Error as StdError;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{SinkExt, StreamExt, TryStreamExt};
use landfall_core::{Batch, Error, ErrorKind, Result, Type, Value, Values};
use polars::prelude::DataFrame;
use tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type as PgType, to_sql_checked};
use tokio_postgres::{Client, Row};

use self::connect::Settings;
use self::dialect::{Postgres, base_name};
use crate::frames::for_each_row;
use crate::server::{COMMIT, Catalogued, Chunk, Connection, Failure, Lent, Native, Server, no_connection};
use crate::{Database, blocking};

impl Database {
    /// A PostgreSQL database, from a `postgres://` URL or from libpq's `host=... dbname=...`.
    ///
    /// Unless the host is this machine or `sslmode` says otherwise, it needs TLS, and verifies the certificate.
    pub fn postgres(connection_string: &str) -> Result<Self> {
        let settings = Arc::new(Settings::parse(connection_string)?);
        let connect = move || {
            let settings = settings.clone();
            async move { Ok(Session::new(Lent::new(settings.connect().await?, |client| client))) }
        };
        Ok(Self::of(Server::new(&Postgres, connect)))
    }

    /// A PostgreSQL database through the host's own connections.
    ///
    /// `lease` takes one from a pool or a mutex, and `client` gets at its client, as `|lease| lease` does for anything
    /// that derefs to one. A connection goes back with no transaction open. A run that reads and writes the same
    /// database holds two.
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
            async move { Ok(Session::new(Lent::new(lease.await.map_err(no_connection)?, client))) }
        };
        Self::of(Server::new(&Postgres, connect))
    }
}

fn failed(cause: tokio_postgres::Error) -> Error {
    let Some(error) = cause.as_db_error() else {
        let detail = cause.source().map(|source| format!(": {source}")).unwrap_or_default();
        return Error::new(ErrorKind::Unavailable, format!("PostgreSQL cannot be reached: {cause}{detail}"));
    };
    let kind = match &error.code().code()[..2] {
        "40" => ErrorKind::Conflict,
        "08" | "53" | "57" => ErrorKind::Unavailable,
        "28" | "3D" | "3F" | "42" => ErrorKind::Config,
        _ => ErrorKind::Storage,
    };
    let detail = error.detail().map(|detail| format!(" ({detail})")).unwrap_or_default();
    Error::new(kind, format!("PostgreSQL: {}{detail}", error.message()))
}

fn classified(cause: tokio_postgres::Error) -> Failure {
    // Bad data, a broken constraint or check option, a trigger's own exception, or a row too large for an index.
    let is_about_a_row = |code: &str| ["22", "23", "44", "P0001", "54000"].iter().any(|class| code.starts_with(class));
    match cause.as_db_error().filter(|error| is_about_a_row(error.code().code())) {
        Some(error) => Failure::Row { column: error.column().map(String::from), reason: error.message().into() },
        None => Failure::Other(failed(cause)),
    }
}

struct Session {
    /// It is only `None` while it is dropped.
    lent: Option<Lent<Client>>,
    in_transaction: bool,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(mut lent), Ok(runtime)) =
            (self.lent.take().filter(|_| self.in_transaction), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { lent.client().batch_execute("ROLLBACK").await });
        }
    }
}

impl Session {
    fn new(lent: Lent<Client>) -> Self {
        Self { lent: Some(lent), in_transaction: false }
    }

    fn client(&mut self) -> Result<&Client> {
        self.lent
            .as_mut()
            .map(|lent| &*lent.client())
            .ok_or_else(|| Error::internal("the connection has been given back"))
    }

    /// Sends rows by binary COPY, encoding each piece while the one before is on its way.
    async fn copy(
        &mut self,
        target: String,
        rows: DataFrame,
        columns: Vec<Type>,
        order: Vec<usize>,
        numbered: bool,
    ) -> Result<(), Failure> {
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
        let mut sink = pin!(
            self.client()?.copy_in(&format!("COPY {target} FROM STDIN (FORMAT binary)")).await.map_err(classified)?
        );
        sink.feed(Bytes::from_static(wire::COPY_HEADER)).await.map_err(classified)?;
        let mut pieces = stream::iter(starts).map(encode).buffered(2);
        while let Some(piece) = pieces.try_next().await? {
            sink.send(piece).await.map_err(classified)?;
        }
        sink.feed(Bytes::from_static(&[0xff, 0xff])).await.map_err(classified)?;
        sink.as_mut().finish().await.map(drop).map_err(classified)
    }
}

#[async_trait]
impl Connection for Session {
    async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.in_transaction = true;
        self.client()?.batch_execute(sql).await.map_err(classified)?;
        self.in_transaction = sql != COMMIT;
        Ok(())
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
        let rows = Box::pin(self.client()?.query_typed_raw(sql, typed).await.map_err(failed)?.fuse());
        let next = |mut rows: std::pin::Pin<Box<stream::Fuse<tokio_postgres::RowStream>>>| async move {
            let (mut chunk, mut size) = (Vec::new(), 0);
            while size < Batch::FULL / 2 {
                let Some(row) = rows.try_next().await.map_err(failed)? else { break };
                size += row.raw_size_bytes();
                chunk.push(row);
            }
            Ok((!chunk.is_empty()).then(|| (Box::new(chunk) as Box<dyn Chunk>, rows)))
        };
        Ok(stream::try_unfold(rows, next).boxed())
    }

    async fn describe(&mut self, sql: &str) -> Result<Vec<Catalogued>> {
        let statement = self.client()?.prepare(sql).await.map_err(failed)?;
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

    async fn stage(&mut self, table: &str, rows: DataFrame, types: Vec<Type>, order: Vec<usize>) -> Result<()> {
        self.copy(table.into(), rows, types, order, true).await?;
        // The planner must know how few rows there are, or it reads the whole table to join them.
        Ok(self.execute(&format!("ANALYZE {table} (n, c0)")).await?)
    }

    async fn load(
        &mut self,
        table: &str,
        columns: &str,
        rows: DataFrame,
        natives: Vec<Native>,
        order: Vec<usize>,
    ) -> Option<Result<(), Failure>> {
        let exact = |native: &Native| {
            native.ty.filter(|ty| native.column.detail.is_empty() && base_name(*ty) == native.column.base)
        };
        let types = natives.iter().map(exact).collect::<Option<_>>()?;
        Some(self.copy(format!("{table} ({columns})"), rows, types, order, false).await)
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
        let mut spellings = vec![[0; 36]; self.first().map_or(0, Row::len)];
        for row in self {
            let mut values = Vec::with_capacity(row.len());
            for ((index, column), spelling) in row.columns().iter().enumerate().zip(&mut spellings) {
                let raw: Option<Raw<'_>> = row.try_get(index).map_err(failed)?;
                values.push(raw.map_or(Value::Null, |raw| wire::decode(raw.0, column.type_(), spelling)));
            }
            take(&values)?;
        }
        Ok(Vec::new())
    }
}
