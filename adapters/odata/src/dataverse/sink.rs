//! A Dataverse table as a sink: what its metadata adds to the general OData one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use landfall_core::names::{AS_OF, FILE, LINE, LOAD_ID, LOADED_AT, ROW_NO, SHEET, suggestion};
use landfall_core::{Abilities, Access, Error, Mode, Result, Sink, Transaction, Type};
use serde::Deserialize;

use super::definitions::{ChoiceOption, Collection, OptionSet};
use super::entity::{Attribute, Entity};
use super::{Dataverse, exports, lookups};
use crate::query::{Column, Query};
use crate::service::{literal, successful, with_options};
use crate::sink::lease::StateStore;
use crate::sink::remote::{Coding, Describe, Field, Options, Remote};
use crate::sink::transaction::RemoteTransaction;

/// Only elastic tables have this column. A row with a value in it is not found by its id alone.
const PARTITION: &str = "partitionid";

/// A Dataverse table as a [`Sink`]. [`Dataverse::sink`] makes one.
///
/// It offers `upsert`, by the primary key or an alternate key, and `append`. Columns go by their logical or
/// display names, choices by their labels, and lookups by their targets' ids or names.
///
/// ```
/// # use landfall_odata::{Credential, Dataverse};
/// # let state = landfall_core::MemorySink::new();
/// let environment = Dataverse::new("https://acme.crm.dynamics.com", Credential::entra("tenant", "app", "secret"))?;
/// let contacts = environment.sink("contact", state).lookup("parentcustomerid", "account", "accountnumber");
/// # Ok::<(), landfall_core::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct DataverseSink {
    environment: Dataverse,
    table: String,
    lookups: Vec<lookups::Setting>,
    detects_duplicates: bool,
    bypasses_plugins: bool,
    impersonated: Option<String>,
    /// One of Landfall's columns, and the table's column for it.
    lineage: Vec<[String; 2]>,
    state: StateStore,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Key {
    key_attributes: Vec<String>,
    entity_key_index_status: String,
}

impl Dataverse {
    /// A table by its logical name, as a sink. Its bookkeeping and its lease are kept in `state`, under the name of a
    /// table that does not exist. Every pipeline that loads this table must be given the same one.
    pub fn sink(&self, table: impl Into<String>, state: impl Sink + 'static) -> DataverseSink {
        let state = StateStore::new(Arc::new(state));
        DataverseSink {
            environment: self.clone(),
            table: table.into(),
            lookups: Vec::new(),
            detects_duplicates: false,
            bypasses_plugins: false,
            impersonated: None,
            lineage: Vec::new(),
            state,
        }
    }

    async fn takes(&self, entity: &Entity, message: &str) -> Result<bool> {
        let filter =
            format!("sdkmessageid/name eq '{message}' and primaryobjecttypecode eq {}", literal(&entity.logical_name));
        let options = [("$select", "sdkmessagefilterid".into()), ("$filter", filter)];
        let url = with_options(&self.url("sdkmessagefilters")?, &options);
        // A user who may not ask can still write in batches.
        let found = self.service.json_if_allowed::<Collection<serde::de::IgnoredAny>>(&url).await?;
        Ok(found.is_some_and(|found| !found.value.is_empty()))
    }

    async fn advised_parallelism(&self) -> Result<usize> {
        let url = self.url("WhoAmI")?;
        let reply = successful(self.service.try_get(&url, "application/json", &[]).await?, &url)?;
        Ok(reply.header("x-ms-dop-hint").and_then(|hint| hint.parse().ok()).unwrap_or(1).max(1))
    }
}

fn options(set: &OptionSet) -> Options {
    let labels = |option: &ChoiceOption| {
        let labels: Vec<_> = option.label.texts().cloned().collect();
        let labels = if labels.is_empty() { vec![option.value.to_string()] } else { labels };
        labels.into_iter().map(|label| (option.value, label)).collect::<Vec<_>>()
    };
    Options(set.options().flat_map(labels).collect())
}

fn field(entity: &Entity, attribute: &Attribute, column: &Column) -> Field {
    let mut field = Field::new(column);
    (field.on_create, field.on_update) =
        (attribute.is_valid_for_create != Some(false), attribute.is_valid_for_update != Some(false));
    field.def.generated = column.name == entity.primary_id_attribute || !(field.on_create || field.on_update);
    field.ignores_empty = matches!(&*column.name, "ownerid" | "statecode" | "statuscode" | "overriddencreatedon");
    // The service moves this value to `createdon`, and puts the time of the import in its place.
    if column.name == "overriddencreatedon" && entity.attributes.iter().any(|other| other.logical_name == "createdon") {
        field.column.property = "createdon".into();
    }
    field.coding = match (attribute.precision, field.def.ty) {
        (Some(places), _) => Coding::Places(places.max(0) as usize),
        (_, Type::Timestamp | Type::TimestampUtc) => Coding::WholeSeconds,
        _ => Coding::Plain,
    };
    field
}

impl DataverseSink {
    /// Fills a lookup column with the row of `table` that has the value in its column `key`. Call it for each table
    /// of a column that mixes targets. Without it, the values of a lookup are ids or primary names.
    pub fn lookup(mut self, column: impl Into<String>, table: impl Into<String>, key: impl Into<String>) -> Self {
        self.lookups.push(lookups::Setting { column: column.into(), table: table.into(), key: key.into() });
        self
    }

    /// Whether the environment's duplicate detection rules apply. A row that one catches is rejected. By default they
    /// do not, as in the Web API.
    pub fn detect_duplicates(mut self, detect: bool) -> Self {
        self.detects_duplicates = detect;
        self
    }

    /// Whether custom plug-ins and workflows are skipped. The user needs `prvBypassCustomBusinessLogic`.
    pub fn bypass_plugins(mut self, bypass: bool) -> Self {
        self.bypasses_plugins = bypass;
        self
    }

    /// Writes as the user with this Entra object id. The caller needs `prvActOnBehalfOfAnotherUser`.
    pub fn impersonate(mut self, object_id: impl Into<String>) -> Self {
        self.impersonated = Some(object_id.into());
        self
    }

    /// Keeps one of Landfall's own columns, such as `_load_id`, `_loaded_at` or `_row_no`, in a column of the table.
    pub fn lineage(mut self, name: impl Into<String>, column: impl Into<String>) -> Self {
        self.lineage.push([name.into(), column.into()]);
        self
    }

    /// How long the next run waits for one that was killed. The default is 30 seconds.
    pub fn lease(mut self, time: Duration) -> Self {
        self.state.lease = time;
        self
    }

    fn headers(&self) -> Result<Vec<(&'static str, String)>> {
        let caller = self.impersonated.as_deref().map(uuid::Uuid::parse_str).transpose();
        let caller =
            caller.map_err(|_| Error::config("`impersonate` takes a user's Entra object id, which is a GUID"))?;
        let headers = [
            self.detects_duplicates.then(|| ("mscrm.suppressduplicatedetection", "false".into())),
            self.bypasses_plugins.then(|| ("mscrm.bypassbusinesslogicexecution", "CustomSync,CustomAsync".into())),
            caller.map(|id| ("callerobjectid", id.to_string())),
        ];
        Ok(headers.into_iter().flatten().collect())
    }

    fn add_lineage(&self, query: &Query, fields: &mut [Field]) -> Result<()> {
        const NAMES: [&str; 7] = [LOAD_ID, LOADED_AT, ROW_NO, AS_OF, FILE, SHEET, LINE];
        for [name, column] in &self.lineage {
            if !NAMES.contains(&name.as_str()) {
                return Err(Error::config(format!("{name:?} is not a lineage column{}", suggestion(name, NAMES))));
            }
            let column = &query.column(column)?.name;
            match fields.iter_mut().find(|field| field.def.name == *column && field.on_create && !field.def.generated) {
                // These times are Landfall's own, so the service may cut them to the second.
                Some(field) => (field.def.name, field.coding) = (name.clone(), Coding::Plain),
                None => return Err(Error::config(format!("{name} cannot be kept in the column {column:?}"))),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Describe for DataverseSink {
    async fn describe(&self) -> Result<Remote> {
        let environment = &self.environment;
        let entity = environment.describe(&self.table).await?;
        let query = entity.query(&environment.root, true);
        let described = |column: &Column| {
            let attribute = entity.attributes.iter().find(|attribute| attribute.logical_name == column.name);
            match attribute.filter(|_| column.annotation.is_none()) {
                Some(attribute) => field(&entity, attribute, column),
                // A source gives a lookup's table and name beside its id.
                None => {
                    let mut field = Field::new(column);
                    field.def.generated = true;
                    field
                }
            }
        };
        let mut fields: Vec<_> = query.columns.iter().map(described).collect();
        let mut states = Vec::new();
        for subtype in ["Picklist", "State", "Status", "MultiSelectPicklist", "Boolean"] {
            for choice in environment.choices(&entity, subtype).await? {
                let field = fields.iter_mut().find(|field| field.def.name == choice.logical_name);
                let Some((field, set)) = field.zip(choice.option_set) else { continue };
                states.extend(set.options().filter_map(|option| Some((option.value, option.state?))));
                field.def.labels = options(&set).0;
                (field.def.ty, field.coding) = match subtype {
                    "Boolean" => continue,
                    "MultiSelectPicklist" => (Type::Text, Coding::Choices(options(&set))),
                    _ => (Type::Text, Coding::Choice(options(&set))),
                };
            }
        }
        let (keys, creates, updates, parallel) = futures::try_join!(
            environment.related::<Key>(&entity, "Keys", "KeyAttributes,EntityKeyIndexStatus"),
            environment.takes(&entity, "CreateMultiple"),
            environment.takes(&entity, "UpdateMultiple"),
            environment.advised_parallelism(),
        )?;
        let active =
            keys.into_iter().filter(|key| key.entity_key_index_status == "Active").map(|key| key.key_attributes);
        let keys: Vec<_> = [query.key.clone()].into_iter().chain(active).collect();
        environment.add_lookups(&entity, &self.lookups, &keys, &mut fields).await?;
        let currencies = environment.add_precisions(&entity, &mut fields).await?;
        self.add_lineage(&query, &mut fields)?;
        exports::add_headers(&entity, &query, &mut fields);
        let partitioned = query
            .column(PARTITION)
            .is_ok()
            .then(|| Query { key: vec![entity.primary_id_attribute.clone(), PARTITION.into()], ..query.clone() });
        Ok(Remote {
            service: environment.service.clone(),
            keys,
            // An elastic table keeps the good rows of a bulk request that fails. Duplicate rules are not documented there.
            bulk: (creates && updates && partitioned.is_none() && !self.detects_duplicates)
                .then_some(entity.logical_name),
            headers: self.headers()?,
            currencies,
            states,
            partitioned,
            query,
            fields,
            parallel,
        })
    }
}

#[async_trait]
impl Sink for DataverseSink {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        RemoteTransaction::begin(Box::new(self.clone()), &self.state, access).await
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = self.state.abilities(&[Mode::Upsert, Mode::Append]);
        (abilities.longest_key, abilities.fetches_any_case) = (abilities.longest_key.min(900), true);
        abilities.state_column = Some("statecode");
        abilities
    }
}
