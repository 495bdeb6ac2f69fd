//! A round whose tasks run in other processes. The executor only sees tickets and receipts, which are addresses in
//! the exchange.

use std::io::Read;
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{Round, Site};
use crate::cluster::{Executor, Share};
use crate::config::{Config, Context, Purpose};
use crate::error::SentError;
use crate::spill::{Address, Exchange, SpillPool, not_shared};
use crate::stage::digest;
use crate::{Access, Error, ErrorKind, Result};

const RECEIPTS_AT_ONCE: usize = 16;

/// A task as the executor has it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub pipeline: String,
    pub round: String,
    share: Share,
    build: String,
    settings: String,
    run: String,
    started: DateTime<Utc>,
    /// The round and the fork of its site.
    common: Address,
    input: Address,
}

type Outcome<R> = Result<(<R as Round>::Output, <<R as Round>::Site as Site>::Receipt), SentError>;

/// A digest of the executable: its size, and its start, where a linker puts the id of the build.
fn build() -> Result<&'static str> {
    static BUILD: OnceLock<std::io::Result<String>> = OnceLock::new();
    let read = || {
        let (file, mut start) = (std::fs::File::open(std::env::current_exe()?)?, Vec::new());
        let size = file.metadata()?.len();
        file.take(1 << 20).read_to_end(&mut start)?;
        Ok(digest::hex(digest::chain(xxh3_128(&start), size.into())))
    };
    BUILD.get_or_init(read).as_deref().map_err(|cause| Error::config(format!("cannot read the executable: {cause}")))
}

/// A digest of all the settings that a task goes by.
fn settings(config: &Config) -> String {
    let tuning = &config.tuning;
    let others = format!("{:?} {} {}", config.shape, config.merger.name(), tuning.memory);
    digest::of_texts([&*config.settings(), &others])
}

pub(super) async fn run<R: Round>(
    context: &Context,
    executor: &dyn Executor,
    round: R,
    site: &mut R::Site,
    inputs: Vec<R::Input>,
) -> Result<Vec<R::Output>> {
    let exchange = context.pool.exchange.as_ref().ok_or_else(not_shared)?;
    let fork = site.fork().await?;
    let (common, count) = (exchange.send_json(&(round, fork)).await?, inputs.len());
    let mut tickets = Vec::new();
    for (index, input) in inputs.into_iter().enumerate() {
        let ticket = Ticket {
            pipeline: context.config.name.clone(),
            round: R::NAME.into(),
            share: Share { index, count },
            build: build()?.into(),
            settings: settings(&context.config),
            run: exchange.run.clone(),
            started: context.started,
            common: common.clone(),
            input: exchange.send_json(&input).await?,
        };
        tickets.push(serde_json::json!(ticket).to_string());
    }
    exchange.flush().await?;
    tracing::debug!(round = R::NAME, tasks = count, "running");
    let receipts = match executor.run(tickets).await {
        Ok(receipts) => receipts,
        // A run that has overtaken this one deletes its files, and this one must then start again.
        Err(error) => {
            let gone = exchange.receive_json::<IgnoredAny>(&common).await.err();
            return Err(gone.filter(|gone| gone.kind() == ErrorKind::Conflict).unwrap_or(error));
        }
    };
    if receipts.len() != count {
        return Err(Error::internal(format!("the executor gave {} receipts for {count} tasks", receipts.len())));
    }
    let receive = async |receipt: String| {
        let address =
            serde_json::from_str(&receipt).map_err(|cause| Error::internal("a receipt is damaged").caused_by(cause))?;
        exchange.receive_json::<Outcome<R>>(&address).await
    };
    let outcomes: Vec<_> = receipts.into_iter().map(receive).collect();
    let (mut outcomes, mut outputs) = (stream::iter(outcomes).buffered(RECEIPTS_AT_ONCE), Vec::new());
    while let Some(outcome) = outcomes.try_next().await? {
        let (output, receipt) = outcome.map_err(|SentError(error)| error)?;
        site.join(receipt, Share { index: outputs.len(), count }).await?;
        outputs.push(output);
    }
    Ok(outputs)
}

impl Ticket {
    /// Does the task, and gives its receipt. An error is one that another attempt, or another worker, may not have.
    pub(crate) async fn serve<R: Round>(&self, config: Arc<Config>) -> Result<String> {
        if self.build != build()? {
            return Err(Error::config("the worker is another build of the program than the coordinator"));
        }
        if self.settings != settings(&config) {
            return Err(Error::config("the worker's pipeline has other settings than the coordinator's"));
        }
        let exchange = Exchange::new(config.sink.clone(), self.run.clone());
        let pool = SpillPool::with_exchange(config.pool_bytes(), Some(exchange));
        let config = Config { executor: None, ..Config::clone(&config) }.into();
        let context = Context { config, pool, started: self.started, purpose: Purpose::Load, access: Access::Write };
        let exchange = context.pool.exchange.as_ref().ok_or_else(not_shared)?;
        let unreached = |error: Error| error.at("the worker does not find its task in the table's store");
        let (round, fork): (R, _) = exchange.receive_json(&self.common).await.map_err(unreached)?;
        let work = async {
            let mut site = R::Site::resume(&context, fork, self.share).await?;
            let input = exchange.receive_json(&self.input).await?;
            let output = Arc::new(round).task(&context, &mut site, input).await?;
            Ok::<_, Error>((output, site.detach().await?))
        };
        let outcome: Outcome<R> = match work.await {
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Unavailable) => return Err(error),
            outcome => outcome.map_err(SentError),
        };
        let address = exchange.send_json(&outcome).await?;
        exchange.flush().await?;
        Ok(serde_json::json!(address).to_string())
    }
}
