//! Connection strings as URLs, as ADO.NET and as JDBC write them.

use std::time::Duration;

use landfall_core::{Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;
use tiberius::{AuthMethod, Client, Config};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncWriteCompatExt;
use url::Url;

use super::{MssqlClient, failed};

pub(super) fn parse(text: &str) -> Result<Config> {
    let parsed = match text.split_once("://") {
        Some(("mssql" | "sqlserver", _)) => of_url(text),
        Some(("jdbc:sqlserver", _)) => Config::from_jdbc_string(text).ok(),
        _ => Config::from_ado_string(text).ok(),
    };
    // The parser's own message can quote a piece of the password.
    let mut config = parsed.ok_or_else(|| Error::config("the SQL Server connection string is not valid"))?;
    // One statement can move millions of rows.
    config.command_timeout(None);
    Ok(config)
}

fn of_url(text: &str) -> Option<Config> {
    let url = Url::parse(text).ok()?;
    let decoded = |part: &str| percent_decode_str(part).decode_utf8().ok().map(String::from);
    let options: String = url.query_pairs().map(|(key, value)| format!("{key}={{{value}}};")).collect();
    let mut config = Config::from_ado_string(&format!("server=localhost;{options}")).ok()?;
    config.host(url.host_str()?);
    config.port(url.port().unwrap_or(1433));
    config
        .authentication(AuthMethod::sql_server(decoded(url.username())?, decoded(url.password().unwrap_or_default())?));
    if let Some(database) = url.path().strip_prefix('/').filter(|database| !database.is_empty()) {
        config.database(decoded(database)?);
    }
    Some(config)
}

pub(super) async fn connect(mut config: Config) -> Result<MssqlClient> {
    match attempt(&config).await? {
        // Azure SQL's gateway sends clients on to the node that has the database.
        Err(tiberius::error::Error::Routing { host, port }) => {
            config.host(host.split('\\').next().unwrap_or(&host));
            config.port(port);
            attempt(&config).await?.map_err(failed)
        }
        connected => connected.map_err(failed),
    }
}

async fn attempt(config: &Config) -> Result<tiberius::Result<MssqlClient>> {
    let unreachable =
        |cause: std::io::Error| Error::new(ErrorKind::Unavailable, "SQL Server cannot be reached").caused_by(cause);
    let stream = tokio::time::timeout(Duration::from_secs(30), TcpStream::connect(config.get_addr())).await;
    let stream = stream.map_err(|elapsed| unreachable(elapsed.into()))?.map_err(unreachable)?;
    stream.set_nodelay(true).map_err(unreachable)?;
    Ok(Client::connect(config.clone(), stream.compat_write()).await)
}
