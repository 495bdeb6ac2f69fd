//! Create, upsert and delete, singly and in bulk.

use std::collections::{BTreeMap, HashSet};

use axum::http::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::Environment;
use super::model::{Kind, Place, Row, place};
use super::rows::Reading;
use super::serve::{Answer, Call, Refusal};
use super::values::{Named, number, stored};

/// A table's index, a place in it, and the row that was there.
pub(super) type Replaced = (usize, Place, Option<Row>);

type Entity<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct Bulk<'a> {
    #[serde(rename = "Targets", borrow)]
    targets: Vec<Entity<'a>>,
}

const NEW: Named = Named { id: None, exists: false, key: Vec::new() };

fn text(entity: &Entity<'_>, member: &str) -> Result<String, Refusal> {
    let text = entity.get(member).and_then(|value| serde_json::from_str(value.get()).ok());
    text.ok_or_else(|| Refusal::bad_body(format!("'{member}' is missing.")))
}

impl Environment {
    /// Undoes whatever `work` has written if it fails.
    pub(super) fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Refusal>) -> Result<T, Refusal> {
        if self.undo.is_some() {
            return work(self);
        }
        self.undo = Some(Vec::new());
        let (done, replaced) = (work(self), self.undo.take().unwrap());
        if done.is_ok() {
            self.counts.rows_written += replaced.len();
        }
        for (table, place, row) in replaced.into_iter().rev().filter(|_| done.is_err()) {
            if self.tables[table].store(place, row).is_none() {
                self.tables[table].deletes.pop();
            }
        }
        done
    }

    fn replace(&mut self, table: usize, place: Place, row: Option<Row>) {
        let old = self.tables[table].store(place, row);
        self.undo.as_mut().unwrap().push((table, place, old));
    }

    /// A lookup's stored value, from a path such as `/accounts(id)`.
    fn bound(&self, targets: &[&str], path: &str) -> Result<String, Refusal> {
        let path = path.rsplit("/api/data/v9.2").next().unwrap_or(path);
        let table = &self.tables[self.table_at(path)?];
        let target = table.name.as_str();
        if !targets.contains(&target) {
            return Err(Refusal::bad_body(format!("{path} is not a reference to {targets:?}.")));
        }
        let id = table.existing(path)?;
        let name = table.primary_name();
        Ok(format!("{target}/{id}/{}", name.and_then(|name| table.rows[&place(&id)?].get(name)).unwrap_or_default()))
    }

    fn cell(&self, at: usize, member: &str, json: &str) -> Result<(usize, String), Refusal> {
        let table = &self.tables[at];
        let unknown = || {
            Refusal::bad_body(format!("An undeclared property '{member}' was found in the payload of {}.", table.name))
        };
        let Some(navigation) = member.strip_suffix("@odata.bind") else {
            let column =
                table.position(member).filter(|column| table.property(*column).is_some()).ok_or_else(unknown)?;
            return Ok((column, stored(table, column, json)?));
        };
        let leads = |column| {
            let targets = table.navigations(column).into_iter().filter(|(name, _)| name == navigation);
            Some((column, targets.map(|(_, target)| target).collect::<Vec<_>>())).filter(|found| !found.1.is_empty())
        };
        let (column, targets) = (0..table.columns.len()).find_map(leads).ok_or_else(unknown)?;
        let path: Option<String> = serde_json::from_str(json).map_err(Refusal::bad_body)?;
        Ok((column, path.map_or(Ok(String::new()), |path| self.bound(&targets, &path))?))
    }

    /// A cell of the row with an id, or of a table's first row.
    fn cell_of(&self, table: &str, id: Option<&str>, column: &str) -> Option<&str> {
        let table = self.tables.iter().find(|known| known.name == table)?;
        let row = id.map_or_else(|| table.rows.values().next(), |id| table.rows.get(&place(id)?))?;
        row.get(table.position(column)?)
    }

    /// Rounds a row's new money to the places of its currency, or of the organisation's prices.
    fn round_money(&self, at: usize, row: &mut Row, given: impl Iterator<Item = usize>) {
        let table = &self.tables[at];
        let currency = table.position("transactioncurrencyid").and_then(|column| {
            let currency = row.get(column).or_else(|| self.cell_of("organization", None, "basecurrencyid"))?;
            self.cell_of("transactioncurrency", Some(currency.split('/').nth(1)?), "currencyprecision")
        });
        for column in given {
            let Kind::Money(own) = table.columns[column].1 else { continue };
            let places = match table.member(column, "PrecisionSource").as_u64() {
                Some(0) => None,
                Some(1) => self.cell_of("organization", None, "pricingdecimalprecision"),
                _ => currency,
            };
            let places = places.and_then(|places| places.parse().ok()).unwrap_or(own.into());
            row.cells[column] = row.get(column).and_then(|value| number(value, places)).map(Into::into);
        }
    }

    /// Creates or updates a row, and gives its id.
    fn upsert(&mut self, at: usize, named: Named, entity: &Entity<'_>, call: &Call) -> Result<String, Refusal> {
        let Named { id, exists, key } = named;
        let members = entity.iter().filter(|(member, _)| !member.starts_with('@'));
        let mut given =
            members.map(|(member, value)| self.cell(at, member, value.get())).collect::<Result<Vec<_>, _>>()?;
        let has = |wanted: Option<&str>| given.iter().any(|(_, value)| wanted == Some(value));
        if has(self.switches.fails_on) && !call.header("mscrm.bypassbusinesslogicexecution").contains("CustomSync") {
            return Err(Refusal::unexpected(500));
        }
        if has(self.switches.duplicates_on) && call.header("mscrm.suppressduplicatedetection") == "false" {
            return Err(Refusal(500, "0x80040333", "A duplicate of the current record already exists.".into()));
        }
        self.version += 1;
        let table = &self.tables[at];
        let in_body = given.iter().find(|(column, _)| *column == 0).map(|(_, id)| id.clone());
        let id = id.or(in_body).unwrap_or_else(|| super::guid((1 << 31) + self.version as u64));
        given.retain(|(column, _)| {
            let (on_create, on_update) = table.is_writable(*column);
            *column > 0 && if exists { on_update && key.iter().all(|part| part.0 != *column) } else { on_create }
        });
        if given.iter().any(|(column, value)| table.columns[*column].0 == "ownerid" && value.is_empty()) {
            return Err(Refusal(400, "0x80040203", "Attribute: ownerid cannot be set to NULL".into()));
        }
        let overridden = given.iter_mut().find(|(column, _)| table.columns[*column].0 == "overriddencreatedon");
        if let Some(((_, value), created)) = overridden.zip(table.position("createdon")) {
            let value = std::mem::replace(value, chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
            given.push((created, value));
        }
        let statuses = table.position("statuscode").map(|column| table.options(column)).unwrap_or_default();
        let status_of =
            |state: &str| statuses.iter().find(|(_, of)| state.parse() == Ok(*of)).map(|it| it.0.to_string());
        let state = given.iter().find(|(column, _)| table.columns[*column].1 == Kind::State);
        let status = table.position("statuscode").zip(state.and_then(|(_, state)| status_of(state)));
        given.splice(0..0, status);
        let defaults = (0..table.columns.len()).filter_map(|column| match table.columns[column].1 {
            Kind::State => Some((column, "0".to_string())),
            Kind::Status => Some((column, status_of("0")?)),
            _ => None,
        });
        let cells: Vec<_> = defaults.chain(key).filter(|_| !exists).chain(given).collect();
        let columns: Vec<_> = cells.iter().map(|(column, _)| *column).collect();
        let cells: Vec<_> = cells.iter().map(|(column, value)| (&*table.columns[*column].0, &**value)).collect();
        let (mut row, place) = (
            table.written(&id, &cells, Some(self.version)),
            place(&id).ok_or_else(|| Refusal::bad_body("The id is empty."))?,
        );
        self.round_money(at, &mut row, columns.into_iter());
        let code = |name| row.get(table.position(name)?)?.parse::<i64>().ok();
        if code("statecode").zip(code("statuscode")).is_some_and(|(state, status)| !statuses.contains(&(status, state)))
        {
            return Err(Refusal(400, "0x80048408", "The status is not valid for the state.".into()));
        }
        if !exists && table.rows.contains_key(&place) {
            return Err(Refusal(412, "0x80040237", "Cannot insert duplicate key.".into()));
        }
        if table.entries(&row).iter().any(|entry| table.index.get(entry).is_some_and(|other| *other != place)) {
            return Err(Refusal(412, "0x80060892", "A record that has the same key values already exists.".into()));
        }
        self.replace(at, place, Some(row));
        Ok(id)
    }

    fn bulk(&mut self, at: usize, action: &str, call: &Call) -> Result<Answer, Refusal> {
        let Bulk { targets } = serde_json::from_slice(&call.body).map_err(Refusal::bad_body)?;
        let (mut ids, mut seen) = (Vec::new(), HashSet::new());
        for target in &targets {
            let table = &self.tables[at];
            if !table.takes_bulk
                || text(target, "@odata.type")?.trim_start_matches('#')
                    != format!("Microsoft.Dynamics.CRM.{}", table.name)
            {
                return Err(Refusal::bad_body(format!("The '{action}' method does not support these entities.")));
            }
            let named = match action {
                "CreateMultiple" => NEW,
                "UpsertMultiple" => table.named(&text(target, "@odata.id")?)?,
                "UpdateMultiple" => {
                    let id = table.existing(&format!("({})", text(target, &table.columns[0].0)?))?;
                    Named { id: Some(id), exists: true, key: Vec::new() }
                }
                _ => return Err(Refusal::unknown_segment(action)),
            };
            let repeats_key =
                !named.exists && named.key.iter().any(|(column, _)| target.contains_key(&table.columns[*column].0));
            match named.id.as_ref().is_some_and(|id| seen.contains(id)) {
                true if action == "UpdateMultiple" => continue,
                repeated if repeated || repeats_key => return Err(Refusal::bad_body("A key is given twice.")),
                _ => {}
            }
            let id = self.upsert(at, named, target, call)?;
            seen.insert(id.clone());
            ids.push(id);
        }
        Ok(if action == "CreateMultiple" {
            Answer::json(200, json!({ "Ids": ids }))
        } else {
            Answer { status: 204, ..Answer::default() }
        })
    }

    fn check_conditions(&self, at: usize, named: &Named, call: &Call) -> Result<(), Refusal> {
        let (table, wanted) = (&self.tables[at], call.header("if-match"));
        if named.exists && call.header("if-none-match") == "*" {
            return Err(Refusal(412, "0x80040237", "A record with matching key values already exists.".into()));
        }
        if !wanted.is_empty() {
            let version = table.rows[&place(&table.existing(&call.path)?).unwrap()].version;
            if wanted != "*" && wanted != format!("W/\"{version}\"") {
                return Err(Refusal(412, "0x80060882", "The version of the existing record doesn't match.".into()));
            }
        }
        Ok(())
    }

    pub(super) fn write(&mut self, call: &Call) -> Result<Answer, Refusal> {
        let (at, path) = (self.table_at(&call.path)?, &call.path);
        if self.tables[at].is_read_only {
            return Err(Refusal(400, "0x80040800", "The method does not support entities of this type.".into()));
        }
        let named = match (&call.method, path.split_once("/Microsoft.Dynamics.CRM.")) {
            (&Method::POST, Some((_, action))) => return self.bulk(at, action, call),
            (&Method::POST, None) if !path.contains('(') => NEW,
            (&Method::PATCH | &Method::DELETE, _) => self.tables[at].named(path)?,
            _ => return Err(Refusal(405, "0x0", "The method is not allowed here.".into())),
        };
        self.check_conditions(at, &named, call)?;
        let table = &self.tables[at];
        let partition = || table.rows.get(&place(named.id.as_ref()?)?)?.get(table.position("partitionid")?);
        let must_exist = call.method == Method::DELETE || !call.header("if-match").is_empty();
        if must_exist && named.key.is_empty() && partition().is_some() {
            return Err(Refusal(404, "0x80040217", "The row is not in the default partition.".into()));
        }
        if call.method == Method::DELETE {
            let id = self.tables[at].existing(path)?;
            self.version += 1;
            self.replace(at, place(&id).unwrap(), None);
            self.tables[at].deletes.push((self.version, id));
            return Ok(Answer { status: 204, ..Answer::default() });
        }
        if !call.header("content-type").starts_with("application/json") {
            return Err(Refusal(415, "0x0", "The body must be application/json.".into()));
        }
        let (existed, entity) = (named.exists, serde_json::from_slice(&call.body).map_err(Refusal::bad_body)?);
        let id = self.upsert(at, named, &entity, call)?;
        if call.preference("return") == Some("representation") {
            let reading = Reading { table: &self.tables[at], call, switches: &self.switches, version: self.version };
            return Ok(Answer::json(if existed { 200 } else { 201 }, reading.one(&id)?));
        }
        // After an upsert by key it repeats the key, and holds no id.
        let path = if call.method == Method::POST { format!("{path}({id})") } else { path.clone() };
        let url = format!("{}/{}", call.root, percent_encoding::utf8_percent_encode(&path, percent_encoding::CONTROLS));
        Ok(Answer {
            status: 204,
            headers: vec![("OData-EntityId", url.clone()), ("Location", url)],
            body: String::new(),
        })
    }
}
