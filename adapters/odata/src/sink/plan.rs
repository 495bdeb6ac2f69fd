//! Turns changes into writes. Each write names its row in full, so sending it twice does no harm.

use std::collections::HashMap;

use landfall_core::chrono::Utc;
use landfall_core::names::{KEY, fold, is_reserved, quoted};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Change, Error, RefusedRow, Result, Table, Values};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::fetch::{Known, keys_of};
use super::lookup::Referent;
use super::remote::{CURRENCY, Coding, Field, Lookup, Remote, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verb {
    Delete,
    Update,
    Create,
}

/// A write is stored until it has been sent, so a change to it is a change of the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Write {
    /// It is sent when all writes of earlier waves have been answered.
    pub wave: usize,
    pub verb: Verb,
    /// What stands in the parentheses after the entity set.
    pub address: String,
    /// The members of its JSON object.
    pub members: Vec<String>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub writes: Vec<Write>,
    /// The change and the row that each write is for.
    pub rows: Vec<(usize, usize)>,
    pub refused: Vec<RefusedRow>,
}

/// A row's write, before it has a wave.
struct Draft {
    row: (usize, usize),
    write: Write,
    /// Lookups to rows that are only now created, with those rows' addresses.
    waiting: Vec<(String, String)>,
    /// Members that only an update can set.
    later: Vec<String>,
}

/// The column at fault, and why.
type Refusal = (Option<String>, String);

struct Planner<'a> {
    remote: &'a Remote,
    known: &'a Known,
    /// The new rows, by a lookup's column and the folded value that would name them.
    new: HashMap<(&'a str, String), Vec<Referent>>,
}

/// A GUID that ends with the time. Dataverse sorts GUIDs by their end, and is faster when new ones come last.
fn new_id() -> String {
    let time = Utc::now().timestamp_millis() as u128 & 0xffff_ffff_ffff;
    Uuid::from_u128((Uuid::new_v4().as_u128() >> 48 << 48) | time).to_string()
}

impl<'a> Planner<'a> {
    fn new_addresses(&mut self, table: &Table, rows: &DataFrame) -> Result<Vec<String>> {
        let query = &self.remote.query;
        let addresses: Vec<_> = match (table.key == [KEY], rows.select(&query.key)) {
            (true, _) => {
                let id = |key: &Vec<String>| Uuid::from_u128(xxh3_128(key[0].as_bytes())).to_string();
                keys_of(rows, &table.key)?.iter().map(id).collect()
            }
            (_, Ok(key)) => {
                let parts = Values::of_frame(&key)?;
                let address = |row| query.address(&parts.iter().map(|part| text(part.get(row))).collect::<Vec<_>>());
                (0..rows.height()).map(address).collect::<Result<_>>()?
            }
            _ => (0..rows.height()).map(|_| new_id()).collect(),
        };
        for field in &self.remote.fields {
            let Coding::Lookup(lookup) = &field.coding else { continue };
            let Some(target) = lookup.targets.iter().position(|target| target.query.url == query.url) else { continue };
            let naming = lookup.targets[target].query.columns.iter().skip(lookup.by_key.into());
            for column in naming.filter_map(|column| rows.column(&column.name).ok()) {
                for (name, id) in Values::new(column)?.iter().map(text).zip(&addresses) {
                    let Some(folded) = name.as_deref().map(fold) else { continue };
                    self.new.entry((&lookup.column, folded)).or_default().push(Referent {
                        id: id.clone(),
                        target,
                        name,
                    });
                }
            }
        }
        Ok(addresses)
    }

    /// The row that a lookup's value names, and whether it is only now created.
    fn referent(&self, lookup: &Lookup, given: &str, now: Option<&str>) -> Result<(Referent, bool), String> {
        let stored = self.known.referents.one(lookup, given, now);
        let is_other = |new: &Referent| self.known.referents.matching(lookup, given).iter().any(|row| row.id != new.id);
        match lookup.spellings(given).find_map(|spelling| self.new.get(&(&*lookup.column, spelling))) {
            Some(_) if stored.as_ref().is_ok_and(|row| Some(&*row.id) == now) => Ok((stored?, false)),
            Some(new) if new.len() > 1 || is_other(&new[0]) => {
                Err(format!("finds more than one row that is called {}, with those of this load", quoted(given)))
            }
            Some(new) => Ok((new[0].clone(), true)),
            None => Ok((stored?, false)),
        }
    }

    /// Adds a row's values to its write, less those that the service has already.
    fn fill(
        &self,
        draft: &mut Draft,
        columns: &[(&Field, Values)],
        stored: &[(std::sync::Arc<str>, Option<String>)],
    ) -> Result<(), Refusal> {
        let creates = draft.write.verb == Verb::Create;
        let (mut is_changed, mut starts_inactive) = (creates, false);
        let has_state = columns
            .iter()
            .any(|(field, values)| field.column.name == "statecode" && !values.get(draft.row.1).is_blank());
        let now = |name: &str| stored.iter().find(|cell| *cell.0 == *name).and_then(|cell| cell.1.as_deref());
        let named_currency = columns.iter().find_map(|(field, values)| match &field.coding {
            Coding::Lookup(lookup) if lookup.column == CURRENCY => {
                self.known.referents.one(lookup, &text(values.get(draft.row.1))?, now(CURRENCY)).ok()
            }
            _ => None,
        });
        let currency = named_currency.as_ref().map(|currency| &*currency.id).or(now(CURRENCY));
        let mut is_outdated = false;
        for (field, values) in columns {
            let (name, mut awaited, mut target) = (&field.def.name, None, 0);
            let id = |lookup: &Lookup, given: &str| {
                let (row, is_new) = self.referent(lookup, given, now(name))?;
                target = row.target;
                awaited = is_new.then(|| row.id.clone());
                Ok(row.id)
            };
            let refusal = |why: String| (Some(name.clone()), format!("column {name:?} {why}"));
            let text = self.remote.encode(field, values.get(draft.row.1), currency, id).map_err(refusal)?;
            if matches!(field.coding, Coding::Exported) {
                is_outdated = text.is_some() && text.as_deref() != now(name);
                continue;
            }
            let is_bound = matches!(field.coding, Coding::Lookup(_));
            if stored.iter().any(|cell| *cell.0 == **name && cell.1 == text)
                || (text.is_none() && (field.ignores_empty || (creates && (is_bound || !field.on_create))))
            {
                continue;
            }
            // A row is created in state 0, and can only have a status of the state that it is in.
            let column = field.column.name.as_str();
            if creates && !field.on_create && column == "statecode" {
                starts_inactive = text.as_deref() != Some("0");
                if !starts_inactive {
                    continue;
                }
            }
            if column == "statuscode"
                && !has_state
                && let Some((_, state)) = self.remote.states.iter().find(|(status, _)| text == Some(status.to_string()))
            {
                starts_inactive = *state != 0;
                let members = if creates { &mut draft.later } else { &mut draft.write.members };
                members.extend((starts_inactive || !creates).then(|| format!(r#""statecode":{state}"#)));
            }
            is_changed |= !is_reserved(name);
            let member = field.member(text.as_deref(), target);
            match awaited {
                // The service would ignore the value and say nothing.
                _ if !creates && !field.on_update => return Err(refusal("cannot be changed once it is set".into())),
                _ if creates && (!field.on_create || (starts_inactive && column == "statuscode")) => {
                    draft.later.push(member)
                }
                Some(address) => draft.waiting.push((member, address)),
                None => draft.write.members.push(member),
            }
        }
        if is_outdated && is_changed {
            let fate = if creates { "deleted" } else { "changed" };
            return Err((None, format!("the row was {fate} in Dataverse after this export; export it again")));
        }
        // Lineage alone is not worth a write.
        draft.write.members.retain(|_| is_changed);
        Ok(())
    }
}

impl Plan {
    pub(super) fn new(
        remote: &Remote,
        known: &Known,
        table: &Table,
        changes: &[Change],
        previews: bool,
    ) -> Result<Self> {
        let (mut planner, mut plan, mut drafts) =
            (Planner { remote, known, new: HashMap::new() }, Self::default(), Vec::new());
        let new_addresses = |change: &Change| match change {
            Change::Insert(rows) => planner.new_addresses(table, rows),
            // An appended row's address follows from its key.
            Change::Delete(rows) if table.key == [KEY] => planner.new_addresses(table, &rows.select([KEY])?),
            _ => Ok(Vec::new()),
        };
        let addresses = changes.iter().map(new_addresses).collect::<Result<Vec<_>>>()?;
        for (index, (change, addresses)) in changes.iter().zip(addresses).enumerate() {
            let verb = match change {
                Change::Delete(_) => Verb::Delete,
                Change::Update(_) => Verb::Update,
                Change::Insert(_) => Verb::Create,
            };
            let is_set = |name: &str| {
                name != KEY
                    && !remote.query.key.iter().any(|part| part == name)
                    && (verb == Verb::Create || !table.key.iter().any(|part| part == name))
            };
            let columns = change.rows().columns().iter().filter(|column| is_set(column.name()));
            let columns = columns
                .map(|column| Ok((remote.field(column.name())?, Values::new(column)?)))
                .collect::<Result<Vec<_>>>()?;
            for (row, key) in keys_of(change.rows(), &table.key)?.iter().enumerate() {
                let (address, stored) = match (addresses.get(row), known.rows.get(key)) {
                    (Some(address), _) => (address.clone(), &[][..]),
                    (_, Some(found)) => (found.address.clone(), &found.cells[..]),
                    // A preview changes rows that it has only pretended to create.
                    _ if previews => (new_id(), &[][..]),
                    _ => return Err(Error::internal("a row must be fetched before it is changed")),
                };
                let write = Write { wave: usize::from(verb != Verb::Delete), verb, address, members: Vec::new() };
                let mut draft = Draft { row: (index, row), write, waiting: Vec::new(), later: Vec::new() };
                match planner.fill(&mut draft, &columns, stored) {
                    Ok(()) => drafts.push(draft),
                    Err((column, reason)) => plan.refused.push(RefusedRow { change: index, row, column, reason }),
                }
            }
        }
        put_in_waves(&mut drafts);
        let last = drafts.iter().map(|draft| draft.write.wave + 1).max().unwrap_or_default();
        for Draft { row, write, later, .. } in drafts {
            let later = Write { wave: last, verb: Verb::Update, address: write.address.clone(), members: later };
            for write in
                [write, later].into_iter().filter(|write| write.verb != Verb::Update || !write.members.is_empty())
            {
                plan.writes.push(write);
                plan.rows.push(row);
            }
        }
        Ok(plan)
    }
}

/// Puts each row after the new rows that it looks up. Rows that name each other are created first and joined later.
fn put_in_waves(drafts: &mut [Draft]) {
    let by_address: HashMap<_, _> = drafts.iter().enumerate().map(|(at, draft)| (&draft.write.address, at)).collect();
    let (mut dependents, mut awaited) = (vec![Vec::new(); drafts.len()], vec![0; drafts.len()]);
    for (at, draft) in drafts.iter().enumerate() {
        for target in draft.waiting.iter().filter_map(|(_, address)| by_address.get(address)) {
            dependents[*target].push(at);
            awaited[at] += 1;
        }
    }
    let mut ready: Vec<_> = (0..drafts.len()).filter(|at| awaited[*at] == 0).collect();
    while let Some(done) = ready.pop() {
        for &at in &dependents[done] {
            drafts[at].write.wave = drafts[at].write.wave.max(drafts[done].write.wave + 1);
            awaited[at] -= 1;
            ready.extend((awaited[at] == 0).then_some(at));
        }
    }
    for (draft, awaited) in drafts.iter_mut().zip(awaited) {
        let members = if awaited == 0 { &mut draft.write.members } else { &mut draft.later };
        members.extend(draft.waiting.drain(..).map(|(member, _)| member));
    }
}
