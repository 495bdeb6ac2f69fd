//! SQL Server and Azure SQL.

mod connect;
mod dialect;
#[cfg(test)]
mod tests;
mod wire;

use std::error::Error as StdError;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use landfall_core::{Error, ErrorKind, Result, Type, Value, Values};
use polars::prelude::DataFrame;
use tiberius::{AuthMethod, ColumnData, Row, ToSql, TokenRow};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;

use self::dialect::{DESCRIBE_QUERY, SqlServer};
use crate::Database;
use crate::server::{COMMIT, Catalogued, Chunk, Connection, Failure, Lent, Native, Server, no_connection};

/// A tiberius client on a tokio socket.
pub type MssqlClient = tiberius::Client<Compat<TcpStream>>;

impl Database {
    /// A SQL Server or Azure SQL database, from an `mssql://` URL or an ADO.NET or JDBC connection string.
    ///
    /// Unless the string says otherwise, it needs TLS, and verifies the certificate.
    pub fn mssql(connection_string: &str) -> Result<Self> {
        let config = connect::parse(connection_string)?;
        Ok(Self::of(Server::new(&SqlServer, move || Session::open(config.clone()))))
    }

    /// The same, signing in with Microsoft Entra. `token` is called for each connection, and gives an access token
    /// for `https://database.windows.net/.default`.
    pub fn mssql_with_token<E, F>(
        connection_string: &str,
        token: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        E: Into<Box<dyn StdError + Send + Sync>>,
        F: Future<Output = Result<String, E>> + Send + 'static,
    {
        let config = connect::parse(connection_string)?;
        let connect = move || {
            let (mut config, token) = (config.clone(), token());
            async move {
                config.authentication(AuthMethod::aad_token(token.await.map_err(no_connection)?));
                Session::open(config).await
            }
        };
        Ok(Self::of(Server::new(&SqlServer, connect)))
    }

    /// A SQL Server database through the host's own connections.
    ///
    /// `lease` takes one from a pool or a mutex, and `client` gets at its client, as `|lease| lease` does for anything
    /// that derefs to one. A connection goes back with no transaction open.
    pub fn mssql_with<L, E, F>(
        lease: impl Fn() -> F + Send + Sync + 'static,
        client: fn(&mut L) -> &mut MssqlClient,
    ) -> Self
    where
        L: Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>>,
        F: Future<Output = Result<L, E>> + Send + 'static,
    {
        let connect = move || {
            let lease = lease();
            async move {
                Ok(Session {
                    lent: Some(Lent::new(lease.await.map_err(no_connection)?, client)),
                    is_owned: false,
                    in_transaction: false,
                })
            }
        };
        Self::of(Server::new(&SqlServer, connect))
    }
}

fn failed(cause: tiberius::error::Error) -> Error {
    let tiberius::error::Error::Server(error) = &cause else {
        return Error::new(ErrorKind::Unavailable, "SQL Server cannot be reached").caused_by(cause);
    };
    let kind = match error.code() {
        1205 => ErrorKind::Conflict,
        // A lock timed out, or Azure SQL is busy or moving the database.
        1222 | 4221 | 10928 | 10929 | 40197 | 40501 | 40613 | 49918..=49920 => ErrorKind::Unavailable,
        102 | 207 | 208 | 229 | 262 | 2760 | 4060 | 18456 => ErrorKind::Config,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, format!("SQL Server: {} (error {})", error.message(), error.code()))
}

fn classified(cause: tiberius::error::Error) -> Failure {
    // Overflow, NULL, a check or foreign key, a row or key too large, a duplicate, cut text, or a trigger's own error.
    let is_about_a_row = |code| {
        matches!(code, 220 | 232 | 242 | 511 | 515 | 547 | 550 | 1946 | 2601 | 2627 | 2628 | 8115 | 8152 | 50000)
    };
    match &cause {
        tiberius::error::Error::Server(error) if is_about_a_row(error.code()) => {
            Failure::Row { column: None, reason: error.message().into() }
        }
        _ => Failure::Other(failed(cause)),
    }
}

struct Session {
    /// It is only `None` while it is dropped.
    lent: Option<Lent<MssqlClient>>,
    /// Closing a connection rolls it back. One that goes back to a pool has to be told to.
    is_owned: bool,
    in_transaction: bool,
}

const ROLL_BACK: &str = "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION";

impl Drop for Session {
    fn drop(&mut self) {
        let open = self.lent.take().filter(|_| self.in_transaction && !self.is_owned);
        if let (Some(mut lent), Ok(runtime)) = (open, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { lent.client().simple_query(ROLL_BACK).await?.into_results().await.map(drop) });
        }
    }
}

impl Session {
    async fn open(config: tiberius::Config) -> Result<Self> {
        Ok(Self {
            lent: Some(Lent::new(connect::connect(config).await?, |client| client)),
            is_owned: true,
            in_transaction: false,
        })
    }

    fn client(&mut self) -> Result<&mut MssqlClient> {
        self.lent.as_mut().map(Lent::client).ok_or_else(|| Error::internal("the connection has been given back"))
    }
}

struct Parameter<'a>(Value<'a>);

impl ToSql for Parameter<'_> {
    fn to_sql(&self) -> ColumnData<'_> {
        wire::encode(self.0, Type::Text)
    }
}

#[async_trait]
impl Connection for Session {
    async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.in_transaction = true;
        // A statement with parameters runs in a scope of its own, where a temporary table would not last.
        self.client()?.simple_query(sql).await.map_err(classified)?.into_results().await.map_err(classified)?;
        self.in_transaction = sql != COMMIT;
        Ok(())
    }

    async fn query<'a>(
        &'a mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
    ) -> Result<BoxStream<'a, Result<Box<dyn Chunk>>>> {
        let (client, sql) = (self.client()?, sql.to_string());
        let results = match parameter {
            Some(value) => client.query(sql, &[&Parameter(value)]).await,
            None => client.simple_query(sql).await,
        };
        let chunks = results.map_err(failed)?.into_row_stream().try_chunks(2048);
        Ok(chunks.map_ok(|rows| Box::new(rows) as Box<dyn Chunk>).map_err(|error| failed(error.1)).boxed())
    }

    async fn describe(&mut self, sql: &str) -> Result<Vec<Catalogued>> {
        let rows =
            (self as &mut dyn Connection).frame(DESCRIBE_QUERY, Some(Value::Text(sql)), Catalogued::columns()).await?;
        let columns = Catalogued::all(&rows)?;
        match columns.iter().find(|column| !column.detail.is_empty()) {
            Some(error) => Err(Error::config(format!("SQL Server: {}", error.detail))),
            None => Ok(columns),
        }
    }

    async fn stage(&mut self, table: &str, rows: DataFrame, types: Vec<Type>, order: Vec<usize>) -> Result<()> {
        let columns = crate::blocking(move || Values::of_frame(&rows)).await?;
        let mut load = self.client()?.bulk_insert(table).await.map_err(failed)?;
        for (position, row) in (0..).zip(order) {
            let mut cells = TokenRow::with_capacity(columns.len() + 1);
            cells.push(ColumnData::I64(Some(position)));
            columns.iter().zip(&types).for_each(|(values, ty)| cells.push(wire::encode(values.get(row), *ty)));
            load.send(cells).await.map_err(failed)?;
        }
        load.finalize().await.map(drop).map_err(failed)
    }

    /// A bulk load skips a table's checks and triggers, and needs its exact types, so rows always go through a stage.
    async fn load(
        &mut self,
        _: &str,
        _: &str,
        _: DataFrame,
        _: Vec<Native>,
        _: Vec<usize>,
    ) -> Option<Result<(), Failure>> {
        None
    }
}

impl Chunk for Vec<Row> {
    fn decode(&self, take: &mut dyn FnMut(&[Value<'_>]) -> Result<()>) -> Result<Vec<usize>> {
        let width = self.first().map_or(0, Row::len);
        let (mut spellings, mut finer) = (vec![[0; 36]; width], vec![false; width]);
        for row in self {
            let cells = row.cells().zip(spellings.iter_mut().zip(&mut finer));
            take(&cells.map(|((_, data), (spelling, finer))| wire::decode(data, spelling, finer)).collect::<Vec<_>>())?;
        }
        Ok((0..width).filter(|column| finer[*column]).collect())
    }
}
