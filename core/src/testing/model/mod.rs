//! Random histories of a folder, and a naive model of the table that they must give. It shares no code with the kernels.

mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Fresh, Rig, day, lines};
use crate::{Mode, PipelineBuilder, Sink, Snapshot, Staging, Type};

type Key = (String, String);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    key: Key,
    version: u32,
    value: u32,
    deleted: bool,
    /// Its value is not a number, so it is rejected unless it is a delete marker.
    spoilt: bool,
}

impl Row {
    fn is_keyless(&self) -> bool {
        self.key.1.is_empty()
    }

    fn is_rejected(&self) -> bool {
        self.is_keyless() || (self.spoilt && !self.deleted)
    }

    fn content(&self) -> String {
        format!("{},{},{},{}", self.key.0, self.key.1, self.version, self.value)
    }
}

/// How a file's columns differ from the others'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Drift {
    None,
    /// Other letter case, another order of columns, and `1.0` for 1.
    Respelt,
    /// It has one more column.
    Wider,
}

/// What someone does to a file once it has been loaded.
#[derive(Debug, Clone)]
enum Handling {
    Nothing,
    Touch,
    Copy,
    Move,
    /// It leaves, and after a run comes back in another folder.
    Archive,
    Remove,
    /// The row at an index gives way to this one.
    Edit(prop::sample::Index, Row),
    /// A file of something else lands beside it for one run.
    Stray,
}

#[derive(Debug, Clone)]
struct File {
    day: i64,
    rows: Vec<Row>,
    drift: Drift,
    /// Whether a run follows it at once.
    runs: bool,
    handling: Handling,
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    mode: Mode,
    latest_by: bool,
    snapshot: Option<Snapshot>,
}

impl Settings {
    /// Eleven seeds in a row cover all kinds.
    fn of(seed: u64) -> Self {
        let kind = seed % 11;
        let (latest_by, snapshot) = (kind & 1 == 1, (kind & 2 == 2).then_some(Snapshot::File));
        match kind {
            0..4 => Self { mode: Mode::Upsert, latest_by, snapshot },
            4..8 => Self { mode: Mode::History, latest_by, snapshot },
            8 => Self { mode: Mode::Append, latest_by, snapshot },
            _ => Self { mode: Mode::Upsert, latest_by, snapshot: Some(Snapshot::Folder) },
        }
    }

    fn has_versions(self) -> bool {
        self.latest_by && self.snapshot != Some(Snapshot::File)
    }

    fn rows(self, size: u32) -> impl Strategy<Value = Row> {
        let flags = (
            prop::bool::weighted(1.0 / 7.0),
            prop::bool::weighted(1.0 / 8.0),
            prop::bool::weighted(0.125 / f64::from(size)),
        );
        (any::<bool>(), 0..size / 2 + 1, 1..6_u32, 0..2_u32, flags)
            .prop_map(move |(shop, bin, version, value, (deleted, spoilt, keyless))| Row {
                // (P1, 11) and (P11, 1) must stay apart.
                key: (
                    if shop { "P11" } else { "P1" }.into(),
                    if keyless { String::new() } else { [1, 11].get(bin as usize).unwrap_or(&bin).to_string() },
                ),
                version: if self.latest_by { version } else { 1 },
                // Equal versions with different values are the one case where order may show.
                value: if self.has_versions() { version % 2 } else { value },
                deleted: deleted && self.mode != Mode::Append,
                // What a folder's mirror keeps for a rejected key depends on the runs before.
                spoilt: spoilt && self.snapshot != Some(Snapshot::Folder),
            })
            .prop_filter("a mirror has keys", move |row| !row.is_keyless() || self.snapshot != Some(Snapshot::Folder))
    }

    fn files(self, size: u32) -> impl Strategy<Value = Vec<File>> {
        let handling = prop_oneof![
            4 => Just(Handling::Nothing),
            6 => prop::sample::select(vec![Handling::Touch, Handling::Copy, Handling::Move, Handling::Archive, Handling::Remove, Handling::Stray]),
            3 => (any::<prop::sample::Index>(), self.rows(size)).prop_map(|(at, row)| Handling::Edit(at, row)),
        ];
        let drift = prop::sample::select(vec![Drift::None, Drift::None, Drift::Respelt, Drift::Wider]);
        let rows = vec(self.rows(size), 1 + size as usize / 16..=size as usize);
        let file = (1..5_i64, rows, drift, prop::bool::weighted(0.6), handling);
        vec(file.prop_map(|(day, rows, drift, runs, handling)| File { day, rows, drift, runs, handling }), 1..7)
    }
}

/// Files with duplicates, deletes, rejects, drift and composite keys, in the order in which they come; what is done
/// to them afterwards; and the settings to load them with.
#[derive(Debug, Clone)]
pub struct Scenario {
    settings: Settings,
    files: Vec<File>,
    is_for_fixed_table: bool,
}

/// A row, as a file has had it since a day.
#[derive(Debug, Clone)]
struct Seen {
    day: i64,
    file: usize,
    row: Row,
}

/// The folder, and all that the model has been shown.
struct Trial<'a> {
    scenario: &'a Scenario,
    rig: Rig,
    today: i64,
    /// Each file's name and rows now.
    folder: BTreeMap<usize, (String, Vec<Seen>)>,
    seen: Vec<Seen>,
    log: Vec<String>,
}

impl Scenario {
    fn tree(seed: u64, rows: u32) -> impl ValueTree<Value = Self> {
        let settings = Settings::of(seed);
        let mut runner =
            TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() });
        let scenarios = settings.files(rows).prop_map(move |files| Self { settings, files, is_for_fixed_table: false });
        scenarios.new_tree(&mut runner).unwrap()
    }

    /// The scenario for a seed, with up to `rows` rows in a file. Eleven seeds in a row cover all kinds of setting.
    pub fn random(seed: u64, rows: u32) -> Self {
        Self::tree(seed, rows).current()
    }

    /// The same for a table that Landfall did not create: it gains no columns, and no two files have one time, since
    /// there such ties go to the later load.
    #[must_use]
    pub fn untied(self) -> Self {
        Self { is_for_fixed_table: true, ..self }
    }

    /// The mode that it loads in.
    pub fn mode(&self) -> Mode {
        self.settings.mode
    }

    fn configure(&self, builder: PipelineBuilder) -> PipelineBuilder {
        let builder = builder.stager(Staging::new().column("value", Type::Integer));
        let builder = match self.mode() {
            Mode::Append => return builder.append().key(["shop", "bin"]),
            Mode::Upsert => builder.upsert(["shop", "bin"]),
            Mode::History => builder.history(["shop", "bin"]),
        };
        let builder = if self.settings.latest_by { builder.latest_by("version") } else { builder };
        self.settings
            .snapshot
            .into_iter()
            .fold(builder, PipelineBuilder::snapshot)
            .max_delete_share(1.0)
            .deleted_when("gone")
    }

    /// Plays it, and panics if the table differs from the model's.
    pub async fn check(&self, sink: Arc<dyn Sink>, memory: usize) {
        if let Err(difference) = self.play(sink, memory).await {
            panic!("{difference}");
        }
    }

    pub(super) fn rig(&self, sink: Arc<dyn Sink>, memory: usize) -> Rig {
        Rig::new(sink, |builder| self.configure(builder).memory(memory))
    }

    fn trial(&self, rig: Rig) -> Trial<'_> {
        Trial { scenario: self, rig, today: 100, folder: BTreeMap::new(), seen: Vec::new(), log: Vec::new() }
    }

    async fn play(&self, sink: Arc<dyn Sink>, memory: usize) -> Result<(), String> {
        self.play_on(self.rig(sink, memory)).await
    }

    pub(super) async fn play_on(&self, rig: Rig) -> Result<(), String> {
        let mut trial = self.trial(rig);
        let played = trial.play().await;
        played.map_err(|difference| format!("{:?}: {:#?}\n{difference}", self.settings, trial.log))
    }
}

/// Checks the scenario for a seed. If it fails, panics with the smallest one that still does.
pub async fn check(seed: u64, rows: u32, memory: usize, fresh: Fresh<'_>) {
    const SHRINKS: usize = 2000;
    let mut tree = Scenario::tree(seed, rows);
    let Err(mut difference) = tree.current().play(fresh(), memory).await else { return };
    let mut is_failing = true;
    for _ in 0..SHRINKS {
        if !(if is_failing { tree.simplify() } else { tree.complicate() }) {
            break;
        }
        let played = tree.current().play(fresh(), memory).await;
        is_failing = played.is_err();
        difference = played.err().unwrap_or(difference);
    }
    panic!("seed {seed}, {difference}");
}

fn sorted(rows: &[Seen]) -> Vec<(&Key, u32, Option<u32>, bool)> {
    let sound = rows.iter().map(|seen| &seen.row).filter(|row| !row.is_rejected());
    let mut rows: Vec<_> =
        sound.map(|row| (&row.key, row.version, (!row.spoilt).then_some(row.value), row.deleted)).collect();
    rows.sort();
    rows
}

impl Trial<'_> {
    fn put(&mut self, name: &str, day: i64, rows: &[Seen], drift: Drift) {
        let drift = if drift == Drift::Wider && self.scenario.is_for_fixed_table { Drift::None } else { drift };
        // In a history, a value in the added column would make a version of its own.
        let added = if self.scenario.mode() == Mode::History { "" } else { "noted" };
        let line = |Seen { row, .. }: &Seen| {
            let (Row { key: (shop, bin), version, value, deleted, .. }, mark) =
                (row, if row.spoilt { "x" } else { "" });
            match drift {
                Drift::None => format!("{shop},{bin},{version},{value}{mark},{deleted}"),
                Drift::Respelt => format!("{value}.0{mark},{deleted},{version},{bin},{shop}"),
                Drift::Wider => format!("{shop},{bin},{version},{value}{mark},{deleted},{added}"),
            }
        };
        let header = ["shop,bin,version,value,gone", "VALUE,Gone,Version,bin,shop", "shop,bin,version,value,gone,note"];
        let text =
            [header[drift as usize].into()].into_iter().chain(rows.iter().map(line)).collect::<Vec<_>>().join("; ");
        self.log.push(format!("{name} on day {day}: {text:.600}"));
        self.rig.put(name, day, &text);
    }

    fn remove(&mut self, name: &str) {
        self.log.push(format!("{name} is removed"));
        self.rig.source.remove(name);
    }

    /// Returns how many files were refused.
    async fn run(&mut self) -> Result<usize, String> {
        let report = self.rig.pipeline.run().await.map_err(|error| error.to_string())?;
        self.log.push(format!("{:.400}", report.to_string()));
        Ok(report.refused.len())
    }

    async fn run_clean(&mut self) -> Result<(), String> {
        if self.run().await? == 0 { Ok(()) } else { Err("a file was refused".into()) }
    }

    /// Whether a file has had these rows, so that another with them would be its copy.
    fn has_had(&self, versions: &[Vec<Seen>], rows: &[Seen]) -> bool {
        let cells = |rows: &[Seen]| rows.iter().map(|seen| seen.row.clone()).collect::<Vec<_>>();
        versions.iter().any(|other| sorted(other) == sorted(rows) || cells(other) == cells(rows))
    }

    /// Puts a file in the folder, unless it would be a copy.
    fn arrive(&mut self, number: usize, versions: &mut Vec<Vec<Seen>>) {
        let (scenario, file) = (self.scenario, &self.scenario.files[number]);
        let is_untied = scenario.is_for_fixed_table || scenario.settings.snapshot.is_some();
        let day = if is_untied { file.day * 8 + number as i64 } else { file.day };
        let rows: Vec<_> = file.rows.iter().map(|row| Seen { day, file: number, row: row.clone() }).collect();
        if !self.has_had(versions, &rows) {
            let name = format!("{number}.csv");
            self.put(&name, day, &rows, file.drift);
            self.seen.extend(rows.iter().cloned());
            versions.push(rows.clone());
            self.folder.insert(number, (name, rows));
        }
    }

    async fn play(&mut self) -> Result<(), String> {
        let (scenario, mut versions) = (self.scenario, Vec::new());
        for (number, file) in scenario.files.iter().enumerate() {
            self.arrive(number, &mut versions);
            if file.runs {
                self.run_clean().await?;
            }
        }
        self.run_clean().await?;
        for (number, file) in scenario.files.iter().enumerate() {
            self.today += 1;
            self.handle(number, file, &mut versions).await?;
            self.run_clean().await?;
        }
        self.compare().await?;
        if self.rig.run().await.rows_read == 0 { Ok(()) } else { Err("a further run must read nothing".into()) }
    }

    async fn compare(&self) -> Result<(), String> {
        let ends = if self.scenario.mode() == Mode::History { ",_valid_from,_valid_to" } else { "" };
        let mut rows = self.rig.pipeline.rows().await.map_err(|error| error.to_string())?;
        // The first file's letter case names the columns.
        let names: Vec<_> = rows.get_column_names().iter().map(|name| name.to_lowercase()).collect();
        rows.set_column_names(&names).map_err(|error| error.to_string())?;
        let (found, wanted) = (lines(&rows, &format!("shop,bin,version,value{ends}")), self.expected());
        if found != wanted {
            return Err(format!("found {:.2000}\nwanted {:.2000}", found.join(" / "), wanted.join(" / ")));
        }
        Ok(())
    }

    async fn handle(&mut self, number: usize, file: &File, versions: &mut Vec<Vec<Seen>>) -> Result<(), String> {
        let Some((name, rows)) = self.folder.get(&number).cloned() else { return Ok(()) };
        let (Settings { mode, snapshot, .. }, today) = (self.scenario.settings, self.today);
        let is_last = self.folder.len() == 1 && snapshot == Some(Snapshot::Folder);
        match &file.handling {
            Handling::Nothing => {}
            Handling::Remove | Handling::Archive if is_last => {}
            Handling::Touch => self.put(&name, today, &rows, file.drift),
            Handling::Remove => {
                self.remove(&name);
                self.folder.remove(&number);
            }
            Handling::Move | Handling::Archive => {
                self.remove(&name);
                if matches!(file.handling, Handling::Archive) {
                    self.run_clean().await?;
                }
                self.put(&format!("{name}/moved"), today, &rows, file.drift);
            }
            Handling::Stray => {
                self.rig.put("stray", today, "shop,bin,version,colour,weight; P1,1,9,red,5");
                if self.run().await.is_ok_and(|refused| refused == 0) {
                    return Err("the stray was loaded".into());
                }
                self.remove("stray");
            }
            // Whether it is refused or loaded, the table stays as it is. If it loads, its rows were seen today.
            Handling::Copy => {
                self.put(&format!("{name} (1)"), today, &rows, file.drift);
                let is_loaded = self.run().await? == 0;
                if is_loaded && !self.scenario.settings.has_versions() && snapshot != Some(Snapshot::Folder) {
                    let before = self.expected();
                    self.seen.extend(rows.iter().map(|seen| Seen { day: today, ..seen.clone() }));
                    if self.expected() != before {
                        return Err("a copy changed the table".into());
                    }
                }
                self.remove(&format!("{name} (1)"));
            }
            Handling::Edit(at, row) => {
                let mut edited = rows.clone();
                edited[at.index(rows.len())].row = row.clone();
                if snapshot == Some(Snapshot::File) || self.has_had(versions, &edited) {
                    return Ok(());
                }
                let of_key = |rows: &[Seen], key: &Key| {
                    let rows = rows.iter().map(|seen| &seen.row).filter(|row| row.key == *key && !row.is_rejected());
                    rows.map(|row| (row.version, (!row.spoilt).then_some(row.value), row.deleted)).collect::<Vec<_>>()
                };
                let keys = [&rows[at.index(rows.len())].row.key, &row.key];
                let changed: Vec<_> =
                    keys.into_iter().filter(|key| of_key(&rows, key) != of_key(&edited, key)).collect();
                edited.iter_mut().filter(|seen| changed.contains(&&seen.row.key)).for_each(|seen| seen.day = today);
                if mode == Mode::Append {
                    let count = |rows: &[Seen]| rows.iter().filter(|seen| seen.row == *row).count();
                    self.seen.extend((count(&edited) > count(&rows)).then(|| Seen {
                        day: today,
                        file: number,
                        row: row.clone(),
                    }));
                } else {
                    self.seen.extend(edited.iter().filter(|seen| seen.day == today).cloned());
                }
                self.put(&name, today, &edited, file.drift);
                versions.push(edited.clone());
                self.folder.insert(number, (name, edited));
            }
        }
        Ok(())
    }

    /// For each key, what was observed of it at each version: a row's content, or its absence.
    fn observations(&self) -> BTreeMap<&Key, BTreeMap<i64, Option<String>>> {
        let settings = self.scenario.settings;
        let is_mirror = settings.snapshot == Some(Snapshot::Folder);
        let mut seen: Vec<_> = if is_mirror {
            self.folder.values().flat_map(|(_, rows)| rows).collect()
        } else {
            self.seen.iter().collect()
        };
        seen.sort_by_key(|seen| (seen.day, seen.file));
        let keys: BTreeSet<_> = seen.iter().map(|seen| &seen.row.key).collect();
        let mut winners = BTreeMap::<(&Key, i64), &Row>::new();
        let mut observations = BTreeMap::<_, BTreeMap<_, _>>::new();
        for extract in seen.chunk_by(|a, b| (a.day, a.file) == (b.day, b.file)) {
            let (day, rows) = (extract[0].day, || extract.iter().map(|seen| &seen.row));
            for row in rows().filter(|row| !row.is_rejected()) {
                let version = match () {
                    _ if is_mirror => 0,
                    _ if settings.has_versions() => row.version.into(),
                    _ => day,
                };
                let winner = winners.entry((&row.key, version)).or_insert(row);
                if (row.version, row.deleted) >= (winner.version, winner.deleted) {
                    *winner = row;
                }
            }
            if settings.snapshot == Some(Snapshot::File) && !rows().any(Row::is_keyless) {
                let mentioned: BTreeSet<_> = rows().map(|row| &row.key).collect();
                keys.difference(&mentioned).for_each(|key| _ = observations.entry(*key).or_default().insert(day, None));
            }
        }
        for ((key, version), row) in winners {
            observations.entry(key).or_default().insert(version, (!row.deleted).then(|| row.content()));
        }
        observations
    }

    fn expected(&self) -> Vec<String> {
        let settings = self.scenario.settings;
        let time = |version: i64| if settings.has_versions() { version.to_string() } else { day(version).to_rfc3339() };
        let mut lines = Vec::new();
        if settings.mode == Mode::Append {
            lines.extend(self.seen.iter().map(|seen| &seen.row).filter(|row| !row.is_rejected()).map(Row::content));
        }
        for observed in self.observations().into_values() {
            let mut changes: Vec<_> = observed.into_iter().collect();
            changes.dedup_by(|later, earlier| later.1 == earlier.1);
            for (index, (from, content)) in changes.iter().enumerate() {
                let end = changes.get(index + 1).map(|(to, _)| time(*to));
                match (settings.mode, content, end) {
                    (Mode::Upsert, Some(content), None) => lines.push(content.clone()),
                    (Mode::History, Some(content), end) => {
                        lines.push(format!("{content},{},{}", time(*from), end.unwrap_or_default()))
                    }
                    _ => {}
                }
            }
        }
        lines.sort();
        lines
    }
}
