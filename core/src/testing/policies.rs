//! Random files under each scope and policy, and a naive model of the table that they must give.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Rig, day, lines};
use crate::{Blanks, Losses, MemorySource, Mode, OnDelete, Only, PipelineBuilder, Sink, Staging, Type};

/// The one rule, beside its mode, that a trial has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rule {
    /// The column `version` is the scope, so rows move between scopes.
    Scope,
    FlagInScope,
    Flag,
    IgnoreValue,
    Only(Only),
    KeepBlanks,
}

const KINDS: [(Mode, Rule); 11] = [
    (Mode::Upsert, Rule::Scope),
    (Mode::History, Rule::Scope),
    (Mode::Append, Rule::Scope),
    (Mode::Upsert, Rule::FlagInScope),
    (Mode::Upsert, Rule::Flag),
    (Mode::Upsert, Rule::IgnoreValue),
    (Mode::History, Rule::IgnoreValue),
    (Mode::Upsert, Rule::Only(Only::Insert)),
    (Mode::Upsert, Rule::Only(Only::Update)),
    (Mode::Upsert, Rule::KeepBlanks),
    (Mode::History, Rule::KeepBlanks),
];

/// The `value` of a delete marker.
const DELETED: &str = "9";
/// One that rejects its row.
const SPOILT: &str = "x";

/// A row's `version` and `value`.
type Cells = (u32, &'static str);

#[derive(Debug, Clone)]
struct File {
    day: i64,
    rows: BTreeMap<u32, Cells>,
    /// Whether a run follows it at once.
    runs: bool,
    /// Whether a load is undone after that run, and which.
    undo: Option<prop::sample::Index>,
}

/// Files that come in any order under one rule. Some of their loads are undone on the way.
#[derive(Debug, Clone)]
pub struct Trial {
    mode: Mode,
    rule: Rule,
    files: Vec<File>,
}

impl Trial {
    /// The trial for a seed. Eleven seeds in a row cover all kinds.
    pub fn random(seed: u64) -> Self {
        let (mode, rule) = KINDS[seed as usize % KINDS.len()];
        let value = prop::sample::select(vec!["0", "0", "0", "1", "1", "", "", DELETED, SPOILT]);
        let rows = btree_map(0..5_u32, (1..4_u32, value), 1..5);
        let file =
            (1..8_i64, rows, prop::bool::weighted(0.7), prop::option::weighted(0.25, any::<prop::sample::Index>()));
        let config = Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() };
        let files = vec(file, 3..9).new_tree(&mut TestRunner::new(config)).unwrap().current();
        // Where the order of loading shows, each file has a run of its own.
        let is_ordered = matches!(rule, Rule::Only(_) | Rule::KeepBlanks);
        let file =
            |(number, (day, rows, runs, undo))| File { day: day * 10 + number, rows, runs: runs || is_ordered, undo };
        Self { mode, rule, files: (0..).zip(files).map(file).collect() }
    }

    /// The mode that it loads in.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether it suits a table that someone else has made, as [`Prepared`](super::fixed::Prepared) describes.
    pub fn suits_fixed_table(&self) -> bool {
        self.mode == Mode::Upsert && !matches!(self.rule, Rule::Flag | Rule::FlagInScope)
    }

    fn has_scopes(&self) -> bool {
        matches!(self.rule, Rule::Scope | Rule::FlagInScope)
    }

    fn configure(&self, builder: PipelineBuilder, is_first: bool) -> PipelineBuilder {
        let staging = Staging::new().column("version", Type::Integer).column("value", Type::Integer);
        let builder = builder.stager(staging).max_delete_share(1.0);
        let builder = match self.mode {
            Mode::Append => builder.append(),
            Mode::Upsert => builder.upsert(["shop", "bin"]).deleted_when_is("value", [DELETED]),
            Mode::History => builder.history(["shop", "bin"]).deleted_when_is("value", [DELETED]),
        };
        match self.rule {
            Rule::Scope => builder.scope(["version"]),
            Rule::FlagInScope => builder.scope(["version"]).on_delete(OnDelete::Flag),
            Rule::Flag => builder.on_delete(OnDelete::Flag),
            Rule::IgnoreValue => builder.ignore_changes(["value"]),
            // There must be something to update.
            Rule::Only(_) if is_first => builder,
            Rule::Only(only) => builder.only(only),
            Rule::KeepBlanks => builder.blanks(Blanks::Keep),
        }
    }

    /// Plays it, and panics if the table ever differs from the model's.
    pub async fn check(&self, sink: Arc<dyn Sink>, memory: usize) {
        let source = MemorySource::files();
        let rig = |is_first| self.rig(source.clone(), sink.clone(), memory, is_first);
        self.check_on(rig(true), rig(false)).await;
    }

    /// The pipeline of its first run, or that of the others.
    pub(super) fn rig(&self, source: MemorySource, sink: Arc<dyn Sink>, memory: usize, is_first: bool) -> Rig {
        Rig::on(source, sink, |builder| self.configure(builder, is_first).memory(memory))
    }

    pub(super) async fn check_on(&self, first: Rig, rest: Rig) {
        let (mut loads, mut waiting, mut log) =
            (Vec::new(), Vec::new(), vec![format!("{:?} {:?}", self.mode, self.rule)]);
        for (number, file) in self.files.iter().enumerate() {
            let rows = file.rows.iter().map(|(bin, (version, value))| format!("; P,{bin},{version},{value}"));
            let text = rows.fold("shop,bin,version,value".to_string(), |text, row| text + &row);
            first.put_dated(&format!("{number}.csv"), file.day, &text);
            log.push(format!("day {}: {text}", file.day));
            waiting.push(number);
            if !file.runs && number + 1 < self.files.len() {
                continue;
            }
            let report = if number == 0 { first.run().await } else { rest.run().await };
            log.push(format!("{:.200}", report.to_string()));
            assert!(report.refused.is_empty(), "{log:#?}");
            loads.push((report.load_id, std::mem::take(&mut waiting)));
            self.compare(&rest, &loads, &log).await;
            if let Some(pick) = &file.undo {
                let (load_id, _) = loads.remove(pick.index(loads.len()));
                log.push(format!("load {load_id} is undone"));
                rest.pipeline.undo(load_id, Losses::Refuse).await.unwrap_or_else(|error| panic!("{log:#?} {error}"));
                self.compare(&rest, &loads, &log).await;
            }
        }
    }

    async fn compare(&self, rig: &Rig, loads: &[(i64, Vec<usize>)], log: &[String]) {
        let columns = if self.rule == Rule::IgnoreValue { "bin,version" } else { "bin,version,value" };
        let found = match self.mode {
            Mode::History => rig.table(&format!("{columns},_valid_from,_valid_to")).await,
            _ => lines(&rig.pipeline.current().frame().await.unwrap(), columns),
        };
        let numbers: Vec<_> = loads.iter().flat_map(|(_, numbers)| numbers).copied().collect();
        let mut wanted = if self.mode == Mode::Append { self.appended(&numbers) } else { self.keyed(&numbers) };
        wanted.sort();
        assert_eq!(found, wanted, "{log:#?}");
    }

    fn line(&self, bin: u32, (version, value): Cells) -> String {
        if self.rule == Rule::IgnoreValue { format!("{bin},{version}") } else { format!("{bin},{version},{value}") }
    }

    fn appended(&self, numbers: &[usize]) -> Vec<String> {
        let files = || numbers.iter().map(|number| &self.files[*number]);
        let of_scope = |scope: u32| {
            let newest = files().filter(|file| file.scopes().contains(&scope)).max_by_key(|file| file.day);
            newest.into_iter().flat_map(File::sound).filter(move |(_, cells)| cells.0 == scope)
        };
        (1..4).flat_map(of_scope).map(|(bin, cells)| self.line(bin, cells)).collect()
    }

    /// What each day has said of each key, once the files have come in this order.
    fn observations(&self, numbers: &[usize]) -> BTreeMap<u32, BTreeMap<i64, Option<Cells>>> {
        let mut observations = BTreeMap::<_, BTreeMap<_, Option<Cells>>>::new();
        for (number, file) in numbers.iter().map(|number| (*number, &self.files[*number])) {
            for (bin, (version, mut value)) in file.sound() {
                let seen = observations.entry(bin).or_default();
                let is_stored = seen.values().next_back().is_some_and(Option::is_some);
                if matches!(self.rule, Rule::Only(only) if number > 0 && is_stored == (only == Only::Insert)) {
                    continue;
                }
                if self.rule == Rule::KeepBlanks && value.is_empty() {
                    value =
                        seen.range(..file.day).next_back().and_then(|(_, cells)| *cells).map_or("", |cells| cells.1);
                }
                seen.insert(file.day, (value != DELETED).then_some((version, value)));
            }
        }
        observations
    }

    fn keyed(&self, numbers: &[usize]) -> Vec<String> {
        let days: BTreeMap<_, _> =
            numbers.iter().map(|number| (self.files[*number].day, &self.files[*number])).collect();
        let mut lines = Vec::new();
        for (bin, seen) in self.observations(numbers) {
            let (mut now, mut versions) = (None::<Cells>, Vec::new());
            for (day, file) in &days {
                let is_absent = |cells: &Cells| !file.rows.contains_key(&bin) && file.scopes().contains(&cells.0);
                now = seen.get(day).copied().unwrap_or(now.filter(|cells| !self.has_scopes() || !is_absent(cells)));
                versions.push((*day, now.map(|cells| self.line(bin, cells))));
            }
            versions.dedup_by(|later, earlier| later.1 == earlier.1);
            for (at, (from, line)) in versions.iter().enumerate() {
                let to = versions.get(at + 1).map(|(to, _)| day(*to).to_rfc3339());
                lines.extend(match self.mode {
                    Mode::History => line
                        .as_ref()
                        .map(|line| format!("{line},{},{}", day(*from).to_rfc3339(), to.unwrap_or_default())),
                    _ => line.clone().filter(|_| to.is_none()),
                });
            }
        }
        lines
    }
}

impl File {
    fn sound(&self) -> impl Iterator<Item = (u32, Cells)> {
        self.rows.iter().map(|(bin, cells)| (*bin, *cells)).filter(|(_, cells)| cells.1 != SPOILT)
    }

    fn scopes(&self) -> BTreeSet<u32> {
        self.sound().map(|(_, cells)| cells.0).collect()
    }
}
