//! SQL Server and Azure SQL.

mod connect;
mod dialect;
mod keywords;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use landfall_core::{Error, ErrorKind, Result, Type, Value, Values};
use landfall_http::Credential;
use polars::prelude::DataFrame;
use tiberius::error::Error as DriverError;
use tiberius::{ColumnData, Row, ToSql, TokenRow};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;

use self::dialect::{DESCRIBE_QUERY, SqlServer};
use self::settings::Settings;
use crate::Database;
use crate::server::{
    Blame, COMMIT, Catalogued, Chunk, Connection, Dialect, Failure, Lent, Native, Server, no_connection,
};

/// A tiberius client on a tokio socket.
pub type MssqlClient = tiberius::Client<Compat<TcpStream>>;

impl Database {
    /// A SQL Server or Azure SQL database, from an `mssql://` URL or an ADO.NET, ODBC or JDBC connection string.
    ///
    /// Unless the string says otherwise, it needs TLS, and verifies the certificate.
    pub fn mssql(connection_string: &str) -> Result<Self> {
        let settings = Settings::parse(connection_string)?;
        Ok(Self::of_mssql(settings.credential()?, settings).at(connection_string))
    }

    /// The same, signing in with a Microsoft Entra credential in place of any in the string.
    pub fn mssql_as(connection_string: &str, credential: Credential) -> Result<Self> {
        Ok(Self::of_mssql(Some(credential), Settings::parse(connection_string)?).at(connection_string))
    }

    fn of_mssql(credential: Option<Credential>, settings: Settings) -> Self {
        let (reply_timeout, busy_timeout, shared) =
            (settings.reply_timeout, settings.busy_timeout, Arc::new((settings, credential)));
        let connect = move || {
            let shared = shared.clone();
            async move {
                Ok(Session::new(
                    Lent::new(connect::connect(&shared.0, shared.1.as_ref()).await?, |client| client),
                    true,
                ))
            }
        };
        let database = reply_timeout.into_iter().fold(Self::of(Server::new(&SqlServer, connect)), Self::reply_timeout);
        busy_timeout.into_iter().fold(database, Self::busy_timeout)
    }

    /// The same with your own tokens. `token` is called for each connection, and gives an access token
    /// for `https://database.windows.net/.default`.
    pub fn mssql_with_token<E, F>(
        connection_string: &str,
        token: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        E: Into<Box<dyn StdError + Send + Sync>>,
        F: Future<Output = Result<String, E>> + Send + 'static,
    {
        let token = move |_| token().map_ok(|token| (token, Duration::ZERO));
        Self::mssql_as(connection_string, Credential::provided(token))
    }

    /// A SQL Server database through the host's own connections.
    ///
    /// `lease` takes one from a pool or a mutex, and `client` gets at its client, as `|lease| lease` does for anything
    /// that derefs to one. A sink refuses a connection that is in a transaction, and gives each back with none open.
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
            async move { Ok(Session::new(Lent::new(lease.await.map_err(no_connection)?, client), false)) }
        };
        Self::of(Server::new(&SqlServer, connect))
    }
}

fn failed(cause: DriverError) -> Error {
    let DriverError::Server(error) = &cause else {
        return match cause {
            DriverError::Io { .. } => {
                Error::new(ErrorKind::Unavailable, "SQL Server cannot be reached").caused_by(cause).transient()
            }
            DriverError::Tls(_) => Error::config("SQL Server's TLS failed").caused_by(cause),
            _ => Error::storage("the SQL Server driver failed").caused_by(cause),
        };
    };
    // Azure SQL is busy, or is moving or resuming the database.
    let is_transient = matches!(
        error.code(),
        615 | 926 | 4221 | 10928 | 10929 | 40143 | 40197 | 40501 | 40540 | 40613 | 42108 | 42109 | 49918..=49920
    );
    let kind = match error.code() {
        1205 | 3960 => ErrorKind::Conflict,
        1222 => ErrorKind::Unavailable,
        _ if is_transient => ErrorKind::Unavailable,
        102 | 207 | 208 | 229 | 262 | 2760 | 4060 | 18456 => ErrorKind::Config,
        _ => ErrorKind::Storage,
    };
    let error =
        Error::new(kind, format!("SQL Server: {} (error {})", error.message(), error.code())).with_source(cause);
    if is_transient { error.transient() } else { error }
}

fn classified(cause: DriverError) -> Failure {
    let blame = |error: &tiberius::error::TokenError| {
        // Overflow, NULL, a check or foreign key, a row or key too large, a duplicate, or cut text.
        let breaks_a_rule =
            matches!(error.code(), 220 | 232 | 242 | 511 | 515 | 547 | 550 | 1946 | 2601 | 2627 | 2628 | 8115 | 8152);
        // A trigger's rollback or own error, or a block predicate.
        let is_vetoed = matches!(error.code(), 3609 | 3616 | 33504 | 50000..);
        let is_relative =
            matches!(error.code(), 2601 | 2627) || (error.code() == 547 && !error.message().contains("CHECK"));
        (breaks_a_rule || is_vetoed)
            .then(|| Box::new(Blame { column: None, reason: error.message().into(), is_relative }))
    };
    let blame = if let DriverError::Server(error) = &cause { blame(error) } else { None };
    Failure { blame, error: failed(cause) }
}

struct Session {
    /// It is only `None` while it is dropped.
    lent: Option<Lent<MssqlClient>>,
    /// Closing a connection cancels its statement and rolls it back. One that goes back to a pool has to be told to.
    is_owned: bool,
    has_begun: bool,
    /// Whether a batch may be running.
    is_busy: bool,
}

/// Unlike a transaction, these settings last with the connection.
const RESET: &str = "SET LOCK_TIMEOUT -1; SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// The most bytes of a cell that tiberius bulk-loads: it takes the marker for `max` as a length.
const LONGEST_IN_BULK: usize = 65_534;

impl Drop for Session {
    fn drop(&mut self) {
        let (open, is_busy) = (self.lent.take().filter(|_| self.has_begun && !self.is_owned), self.is_busy);
        if let (Some(mut lent), Ok(runtime)) = (open, tokio::runtime::Handle::try_current()) {
            runtime.spawn(tokio::time::timeout(Duration::from_secs(60), async move {
                if is_busy {
                    lent.client().cancel_query().await.ok();
                }
                lent.client()
                    .simple_query(format!("{}; {RESET}", SqlServer.roll_back()))
                    .await?
                    .into_results()
                    .await
                    .map(drop)
            }));
        }
    }
}

impl Session {
    fn new(lent: Lent<MssqlClient>, is_owned: bool) -> Self {
        Self { lent: Some(lent), is_owned, has_begun: false, is_busy: false }
    }

    fn client(&mut self) -> Result<&mut MssqlClient> {
        self.lent.as_mut().map(Lent::client).ok_or_else(|| Error::internal("the connection has been given back"))
    }

    /// Runs a batch, and gives the number that ends its results, or 0.
    async fn batch(&mut self, sql: &str) -> Result<i64, Failure> {
        self.is_busy = true;
        // A statement with parameters runs in a scope of its own, where a temporary table would not last.
        let results = self.client()?.simple_query(sql).and_then(tiberius::QueryStream::into_results).await;
        self.is_busy = false;
        let results = results.map_err(classified)?;
        Ok(results.iter().flatten().last().and_then(|row| row.try_get(0).ok()?).unwrap_or(0))
    }
}

fn is_too_long_for_bulk(value: Value<'_>) -> bool {
    match value {
        Value::Text(text) => 2 * text.len() > LONGEST_IN_BULK && 2 * text.encode_utf16().count() > LONGEST_IN_BULK,
        Value::Binary(bytes) => bytes.len() > LONGEST_IN_BULK,
        _ => false,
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
    async fn begin(&mut self, sql: &str, _: Duration) -> Result<bool> {
        self.has_begun = self.is_owned || self.batch("SELECT CAST(@@TRANCOUNT AS bigint)").await? == 0;
        if self.has_begun {
            self.batch(sql).await?;
        }
        Ok(self.has_begun)
    }

    async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.batch(sql).await?;
        if sql == COMMIT && !self.is_owned {
            self.batch(RESET).await?;
            self.has_begun = false;
        }
        Ok(())
    }

    /// The driver's own counts take in those of triggers, and are all 0 under `NOCOUNT`.
    async fn write(&mut self, sql: &str) -> Result<u64, Failure> {
        Ok(self.batch(&format!("{sql}; SELECT ROWCOUNT_BIG()")).await? as u64)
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
        let chunks = results.map_err(failed)?.into_row_stream().try_chunks(512);
        Ok(chunks.map_ok(|rows| Box::new(rows) as Box<dyn Chunk>).map_err(|error| failed(error.1)).boxed())
    }

    async fn describe(&mut self, sql: &str) -> Result<Vec<Catalogued>> {
        let rows =
            (self as &mut dyn Connection).frame(DESCRIBE_QUERY, Some(Value::Text(sql)), Catalogued::columns()).await?;
        let columns = Catalogued::all(&rows)?;
        match columns.iter().find(|column| column.base.is_empty()) {
            Some(error) => Err(Error::config(format!("SQL Server: {}", error.detail))),
            None => Ok(columns),
        }
    }

    async fn stage(
        &mut self,
        table: &str,
        rows: DataFrame,
        types: Vec<Type>,
        order: Vec<usize>,
    ) -> Result<(), Failure> {
        let columns = crate::blocking(move || Values::of_frame(&rows)).await?;
        let (mut load, mut long) = (self.client()?.bulk_insert(table).await.map_err(failed)?, Vec::new());
        for (position, row) in (0..).zip(order) {
            let mut cells = TokenRow::with_capacity(columns.len() + 1);
            cells.push(ColumnData::I64(Some(position)));
            for (index, (values, ty)) in columns.iter().zip(&types).enumerate() {
                let value = Some(values.get(row)).filter(|value| !is_too_long_for_bulk(*value));
                long.extend(value.is_none().then_some((position, index, row)));
                cells.push(wire::encode(value.unwrap_or(Value::Null), *ty));
            }
            load.send(cells).await.map_err(classified)?;
        }
        load.finalize().await.map_err(classified)?;
        if !long.is_empty() {
            self.batch(&format!("CREATE INDEX _landfall_for_long_values ON {table} (n)")).await?;
        }
        for (position, index, row) in long {
            let sql = format!("UPDATE {table} SET c{index} = @P1 WHERE n = @P2");
            self.client()?.execute(sql, &[&Parameter(columns[index].get(row)), &position]).await.map_err(classified)?;
        }
        Ok(())
    }

    /// A bulk load skips a table's checks and triggers, and needs its exact types, so rows always go through a stage.
    async fn load(
        &mut self,
        _: &str,
        _: &str,
        _: DataFrame,
        _: Vec<Native>,
        _: Vec<usize>,
    ) -> Result<Option<u64>, Failure> {
        Ok(None)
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
