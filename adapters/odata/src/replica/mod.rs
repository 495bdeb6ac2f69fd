//! A copy of Dataverse tables in SQL, in the shape that the Data Export Service gave them.

mod catalogue;
mod delete_log;
mod stamps;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use landfall_core::chrono::Utc;
use landfall_core::names::LOAD_ID;
use landfall_core::{
    ColumnDef, Error, History, KeyCase, MemorySource, Origin, Part, Pipeline, PipelineBuilder, Report, Result, Source,
    Staging, Upsert,
};
use landfall_sql::{Database, SqlTable};

use self::catalogue::{Catalogue, Sheet};
use self::stamps::{Stamp, Stamped, Stamps};
use crate::Dataverse;
use crate::dataverse::entity::Entity;
use crate::query::{Column, Query};

const ROW_STAMPS: Stamps = &[("SinkCreatedOn", Stamp::Created), ("SinkModifiedOn", Stamp::Modified)];
const ATTRIBUTE_STAMPS: Stamps = &[("Id", Stamp::Serial), ("Timestamp", Stamp::Modified)];
const LOG_STAMPS: Stamps = &[("Id", Stamp::Serial)];

/// The memory that all the tables being loaded share.
const MEMORY: usize = 256 << 20;

/// Keeps Dataverse tables in a SQL database, with the names and columns of Microsoft's retired Data Export Service.
///
/// ```no_run
/// # use landfall_odata::{Credential, Dataverse, Replica};
/// # async fn copy(database: landfall_sql::Database) -> landfall_core::Result<()> {
/// let environment = Dataverse::new("https://acme.crm.dynamics.com", Credential::entra("tenant", "client", "secret"))?;
/// let replica = Replica::new(environment, database).table("account").history("contact");
/// replica.sync_schema().await?;
/// println!("{}", replica.load().await?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Replica {
    environment: Dataverse,
    database: Database,
    /// Each logical name, and whether it is kept as a history.
    tables: Vec<(String, bool)>,
    schema: Option<String>,
    prefix: String,
    parallel: usize,
    scan_every: Option<Duration>,
    max_delete_share: Option<f64>,
    /// The columns that are left out, by table.
    without: HashMap<String, Vec<String>>,
    many_to_many: bool,
    applies_new_columns: bool,
}

/// What a load asks of the service.
#[derive(Clone, Copy)]
enum Reach {
    Changes,
    Everything,
}

/// What [`Replica::load`] did, table by table.
#[derive(Debug)]
#[non_exhaustive]
pub struct ReplicaReport {
    /// Each table's logical name, and its report or why it failed.
    pub tables: Vec<(String, Result<Report>)>,
}

impl ReplicaReport {
    /// Whether every table loaded, with nothing rejected or refused.
    pub fn is_clean(&self) -> bool {
        self.tables.iter().all(|(_, report)| report.as_ref().is_ok_and(Report::is_clean))
    }
}

impl fmt::Display for ReplicaReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |(name, report): &(String, Result<Report>)| {
            report.as_ref().map_or_else(|error| format!("{name} failed: {error}"), Report::to_string)
        };
        f.write_str(&self.tables.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

impl Replica {
    /// A replica with no tables yet.
    pub fn new(environment: Dataverse, database: Database) -> Self {
        Self {
            environment,
            database,
            tables: Vec::new(),
            schema: None,
            prefix: String::new(),
            parallel: 4,
            scan_every: None,
            max_delete_share: None,
            without: HashMap::new(),
            many_to_many: false,
            applies_new_columns: false,
        }
    }

    fn with_table(mut self, name: &str, is_history: bool) -> Self {
        self.tables.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
        self.tables.push((name.to_lowercase(), is_history));
        self
    }

    /// Adds a table by its logical name, with one row for each of its rows.
    pub fn table(self, name: &str) -> Self {
        self.with_table(name, false)
    }

    /// Adds a table with every version that a load sees, in `_valid_from` and `_valid_to`.
    pub fn history(self, name: &str) -> Self {
        self.with_table(name, true)
    }

    /// Leaves columns of a table out, such as `documentbody` of `annotation`. One that was copied before is kept as it is.
    pub fn without(mut self, table: &str, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.without.entry(table.to_lowercase()).or_default().extend(columns.into_iter().map(Into::into));
        self
    }

    /// Whether to add the table of each many-to-many relationship between the chosen tables. The default is not to.
    pub fn many_to_many(mut self, add: bool) -> Self {
        self.many_to_many = add;
        self
    }

    /// Whether each load starts with [`Replica::sync_schema`]. The default is that a load changes no schema.
    pub fn apply_new_columns(mut self, apply: bool) -> Self {
        self.applies_new_columns = apply;
        self
    }

    /// The schema of all the tables, on a server. The default is the user's own.
    pub fn schema(mut self, schema: impl Into<String>) -> Self {
        self.schema = Some(schema.into());
        self
    }

    /// Starts the name of each table with `prefix_`.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.prefix = format!("{prefix}_");
        self
    }

    /// How many tables load at once. The default is 4. SQLite takes one at a time whatever this says.
    pub fn parallel(mut self, tables: usize) -> Self {
        self.parallel = tables.max(1);
        self
    }

    /// See [`DataverseTable::scan_keys_every`](crate::DataverseTable::scan_keys_every).
    pub fn scan_keys_every(mut self, interval: Duration) -> Self {
        self.scan_every = Some(interval);
        self
    }

    /// See [`PipelineBuilder::max_delete_share`]. At 1, a table may also become empty.
    pub fn max_delete_share(mut self, share: f64) -> Self {
        self.max_delete_share = Some(share);
        self
    }

    fn sink(&self, name: &str) -> SqlTable {
        self.database.table(format!(
            "{}{}{name}",
            self.schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default(),
            self.prefix
        ))
    }

    /// The old service's names ignore case, and so may its tables.
    fn listing(
        &self,
        name: &str,
        pipeline: &str,
        key: &[String],
        stamps: Stamps,
        source: impl Source + 'static,
    ) -> PipelineBuilder {
        Pipeline::builder(pipeline)
            .source(source)
            .merger(Stamped(Upsert, stamps))
            .key(key)
            .key_case(KeyCase::Ignore)
            .sink(self.sink(name))
    }

    fn metadata_pipeline(&self, sheet: &Sheet) -> Result<(Pipeline, Vec<ColumnDef>)> {
        let (source, columns) = (MemorySource::queries(), sheet.columns());
        source.put_extract(Origin::query("metadata", Utc::now()), vec![sheet.rows.clone()]);
        let key: Vec<_> = columns[..sheet.key].iter().map(|column| column.name.clone()).collect();
        let stamps = if sheet.name == "AttributeMetadata" { ATTRIBUTE_STAMPS } else { &[] };
        Ok((
            self.listing(sheet.name, sheet.name, &key, stamps, source).build()?,
            stamps::columns(stamps).chain(columns).collect(),
        ))
    }

    fn log_pipeline(&self, entity: &str) -> Result<Pipeline> {
        let names: Vec<_> = delete_log::columns().map(|column| column.name).collect();
        let source =
            delete_log::Deletes { entity: entity.into(), tombstones: self.sink(entity).bookkeeping(Part::Tombstones) };
        self.listing("DeleteLog", entity, &names[..3], LOG_STAMPS, source)
            .cursor(LOAD_ID)
            .stager(Staging::new().select(names))
            .build()
    }

    fn query(&self, entity: &Entity) -> Result<Query> {
        let mut query = entity.query(&self.environment.root, false);
        query.without(self.without.get(&entity.logical_name).map_or(&[], Vec::as_slice))?;
        let id = query.columns.iter().find(|column| column.property == entity.primary_id_attribute).cloned();
        query.columns.retain(|column| column.name != "id" || column.property != entity.primary_id_attribute);
        query.columns.iter_mut().filter(|column| column.name == "id").for_each(|column| column.name = "id_2".into());
        query.columns.splice(0..0, id.map(|id| Column { name: "Id".into(), ..id }));
        Ok(query)
    }

    fn table_pipeline(&self, entity: Entity, is_history: bool) -> Result<Pipeline> {
        let (name, query) = (entity.logical_name.clone(), self.query(&entity)?);
        let source = self.environment.table(&name).replicated(entity, query);
        let source = self.scan_every.into_iter().fold(source, |source, every| source.scan_keys_every(every));
        let builder = Pipeline::builder(&name)
            .source(source)
            .key(["Id"])
            .memory(MEMORY / self.parallel.min(self.tables.len()))
            .sink(self.sink(&name));
        let builder = self
            .max_delete_share
            .into_iter()
            .fold(builder, |builder, share| builder.max_delete_share(share).accept((share >= 1.0).then_some(&name)));
        if is_history {
            builder.merger(Stamped(History, ROW_STAMPS))
        } else {
            builder.merger(Stamped(Upsert, ROW_STAMPS))
        }
        .build()
    }

    /// Stores the chosen tables' definitions, creates what is missing, and adds and widens columns. It drops nothing.
    ///
    /// Returns the statements that changed the database's schema. The next [`Replica::load`] fills a new column.
    pub async fn sync_schema(&self) -> Result<Vec<String>> {
        self.synced(true).await
    }

    /// The statements that [`Replica::sync_schema`] would run. It tries them in transactions that it never commits.
    pub async fn preview_schema(&self) -> Result<Vec<String>> {
        self.synced(false).await
    }

    async fn synced(&self, commit: bool) -> Result<Vec<String>> {
        let statements = Arc::new(Mutex::new(Vec::new()));
        let log = statements.clone();
        let database = self
            .database
            .clone()
            .on_definition(move |sql| log.lock().unwrap_or_else(PoisonError::into_inner).push(sql.to_string()));
        Self { database, ..self.clone() }.sync(commit).await?;
        Ok(std::mem::take(&mut *statements.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn has(&self, table: &str) -> bool {
        self.tables.iter().any(|(name, _)| name == table)
    }

    /// Each table's definition, whether it is a history, and the two tables that it joins if it was added for them.
    async fn entities(&self) -> Result<Vec<(Entity, bool, Option<[String; 2]>)>> {
        if let Some(table) = self.without.keys().find(|table| !self.has(table)) {
            return Err(Error::config(format!("`without` names {table:?}, which is not a table of the replica")));
        }
        let (mut entities, mut intersects) = (Vec::new(), BTreeMap::new());
        for (name, is_history) in &self.tables {
            let entity = self.environment.describe(name).await?;
            if entity.logical_name != *name {
                return Err(Error::config(format!(
                    "{name:?} is an entity set; the table's logical name is {:?}",
                    entity.logical_name
                )));
            }
            if self.many_to_many {
                for found in self.environment.many_to_many(&entity).await? {
                    intersects
                        .insert(found.intersect_entity_name, [found.entity1_logical_name, found.entity2_logical_name]);
                }
            }
            entities.push((entity, *is_history, None));
        }
        for (name, joined) in intersects {
            if !self.has(&name) && joined.iter().all(|table| self.has(table)) {
                entities.push((self.environment.describe(&name).await?, false, Some(joined)));
            }
        }
        Ok(entities)
    }

    async fn sync(&self, commit: bool) -> Result<()> {
        let (mut catalogue, mut definitions, mut ids) = (Catalogue::new(), Vec::new(), HashMap::new());
        for (entity, is_history, joined) in self.entities().await? {
            catalogue.add(&self.environment, &entity, joined, &mut ids).await?;
            let column = |column: &Column| {
                let mut def = ColumnDef::new(&column.name, column.ty().unwrap_or_default());
                let attribute = entity.attributes.iter().find(|attribute| attribute.logical_name == column.name);
                def.length = attribute.and_then(|attribute| attribute.max_length?.try_into().ok());
                def
            };
            let mut columns: Vec<_> = self.query(&entity)?.columns.iter().map(column).collect();
            columns.splice(1..1, stamps::columns(ROW_STAMPS));
            definitions.push((self.table_pipeline(entity, is_history)?, columns));
        }
        definitions
            .push((self.log_pipeline("any")?, stamps::columns(LOG_STAMPS).chain(delete_log::columns()).collect()));
        let metadata =
            catalogue.into_sheets().iter().map(|sheet| self.metadata_pipeline(sheet)).collect::<Result<Vec<_>>>()?;
        // The tables come first, so that no stored definition names a column which is not there.
        for (pipeline, columns) in definitions.iter().chain(&metadata) {
            if commit { pipeline.define(columns).await } else { pipeline.preview_define(columns).await }
                .map_err(|error| error.at(pipeline.name()))?;
        }
        for (pipeline, _) in metadata.iter().filter(|_| commit) {
            let report = pipeline.run().await?;
            if !report.is_clean() {
                return Err(Error::storage(format!("some metadata could not be stored: {report}")));
            }
        }
        Ok(())
    }

    /// Copies each table's changes, by the stored definitions.
    ///
    /// One table's failure does not stop the others: the report has it. An error means that none could start.
    pub async fn load(&self) -> Result<ReplicaReport> {
        self.load_tables(Reach::Changes).await
    }

    /// Loads every row again, and deletes those that are gone, as is needed after the environment has been restored.
    pub async fn resync(&self) -> Result<ReplicaReport> {
        self.load_tables(Reach::Everything).await
    }

    async fn load_tables(&self, reach: Reach) -> Result<ReplicaReport> {
        if self.applies_new_columns {
            self.sync_schema().await?;
        }
        let catalogue = Catalogue::new();
        let entities = self.metadata_pipeline(&catalogue.entities)?.0.rows().await?;
        let attributes = self.metadata_pipeline(&catalogue.attributes)?.0.rows().await?;
        let mut tables = self.tables.clone();
        for (name, joined) in catalogue::intersects(&entities)? {
            if self.many_to_many && !self.has(&name) && joined.iter().all(|table| self.has(table)) {
                tables.push((name, false));
            }
        }
        let loads: Vec<_> = tables
            .iter()
            .map(|(name, is_history)| {
                self.load_table(name, *is_history, catalogue::stored(name, &entities, &attributes), reach)
            })
            .collect();
        let reports: Vec<_> = stream::iter(loads).buffered(self.parallel).collect().await;
        Ok(ReplicaReport { tables: tables.iter().map(|(name, _)| name.clone()).zip(reports).collect() })
    }

    async fn load_table(&self, name: &str, is_history: bool, entity: Result<Entity>, reach: Reach) -> Result<Report> {
        let pipeline = self.table_pipeline(entity?, is_history)?;
        let mut report = match reach {
            Reach::Changes => pipeline.run().await?,
            Reach::Everything => pipeline.resync().await?,
        };
        let log = self
            .log_pipeline(name)?
            .run()
            .await
            .map_err(|error| error.at("its rows were loaded, but not its DeleteLog"))?;
        report.refused.extend(log.refused);
        report.rejects.extend(log.rejects);
        Ok(report)
    }
}
