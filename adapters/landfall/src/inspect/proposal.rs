//! The settings that are proposed, and their text.

use std::fmt::Write;
use std::path::Path;

use landfall_core::names::{loose, printable, quoted};
use landfall_core::{Error, FileNote, Result, Value, Values};

use super::keys::Evidence;
use super::trial::Trial;

#[derive(Debug, Clone)]
pub(super) struct Draft {
    pub name: String,
    pub folder: String,
    /// The one file to read.
    pub file: Option<String>,
    pub sheet: Option<String>,
    /// The sheets that are left out for their other columns.
    pub other_sheets: Vec<String>,
    pub has_header: bool,
    pub as_of: Option<String>,
    /// Their columns are read as text.
    pub ambiguities: Vec<FileNote>,
    pub keyed: Option<Keyed>,
    pub shapes: std::sync::Arc<super::shapes::Shapes>,
}

#[derive(Debug, Clone)]
pub(super) struct Keyed {
    pub key: Vec<String>,
    pub latest_by: Option<String>,
    pub is_snapshot: bool,
    pub reason: &'static str,
}

/// A text as TOML, in which it names no variable.
fn text(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|item| text(item)).collect::<Vec<_>>().join(", "))
}

/// A column's name as a key of TOML.
fn key(name: &str) -> String {
    serde_json::Value::from(name).to_string().replace('\u{7f}', r"\u007f")
}

/// The lines of a spec.
#[derive(Default)]
struct Lines(String);

impl Lines {
    fn set(&mut self, key: &str, value: impl AsRef<str>) {
        _ = writeln!(self.0, "{key} = {}", value.as_ref());
    }

    fn table(&mut self, name: &str) {
        _ = writeln!(self.0, "\n[{name}]");
    }

    /// A file's own text may be in it, and cannot end it.
    fn comment(&mut self, comment: impl AsRef<str>) {
        printable(comment.as_ref()).lines().for_each(|line| _ = writeln!(self.0, "# {line}"));
    }
}

impl Draft {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let unreadable = |cause| Error::config(format!("cannot read {}", path.display())).caused_by(cause);
        let is_folder = std::fs::metadata(path).map_err(unreadable)?.is_dir();
        // A whole path holds wherever the spec is saved.
        let path = std::path::absolute(path).map_err(unreadable)?.components().collect::<std::path::PathBuf>();
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = if is_folder { &own_name } else { landfall_xlsx::split_name(&own_name).0 };
        let name: String =
            loose(stem).chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let folder = if is_folder { &path } else { path.parent().unwrap_or(&path) };
        Ok(Self {
            name: Some(name.trim_matches('_')).filter(|name| !name.is_empty()).unwrap_or("rows").into(),
            folder: folder
                .to_str()
                .ok_or_else(|| Error::config("a spec cannot name a path that is not Unicode"))?
                .into(),
            file: (!is_folder).then(|| own_name.to_string()),
            sheet: None,
            other_sheets: Vec::new(),
            has_header: true,
            as_of: None,
            ambiguities: Vec::new(),
            keyed: None,
            shapes: Default::default(),
        })
    }

    /// From a trial of all sheets, keeps those that share their columns with the one that has the most rows.
    pub(super) fn choose_sheet(&mut self, trial: &Trial) -> Result<()> {
        let columns = trial.columns.iter().map(|column| Values::new(&trial.rows[column.name.as_str()]));
        let (columns, sheets) = (columns.collect::<Result<Vec<_>>>()?, trial.sheets()?);
        let filled = |rows: &Vec<usize>| -> Vec<bool> {
            columns.iter().map(|values| rows.iter().any(|row| values.get(*row) != Value::Null)).collect()
        };
        let Some(largest) = sheets.values().rev().max_by_key(|rows| rows.len()).map(filled) else { return Ok(()) };
        let is_alike = |(_, rows): &(&String, &Vec<usize>)| {
            let count = |holds: fn(bool, bool) -> bool| {
                filled(rows).iter().zip(&largest).filter(|(a, b)| holds(**a, **b)).count()
            };
            4 * count(|a, b| a && b) >= 3 * count(|a, b| a || b)
        };
        let (alike, others): (Vec<_>, Vec<_>) = sheets.iter().partition(is_alike);
        if !others.is_empty() {
            self.sheet = Some(alike.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("/"));
            self.other_sheets = others.into_iter().map(|(name, _)| name.clone()).collect();
        }
        Ok(())
    }

    /// The spec with no findings.
    pub(super) fn plain(&self) -> String {
        self.write(None)
    }

    pub(super) fn commented(&self, trial: &Trial, evidence: &Evidence) -> String {
        self.write(Some((trial, evidence)))
    }

    fn write(&self, found: Option<(&Trial, &Evidence)>) -> String {
        let mut lines = Lines::default();
        if let Some((trial, _)) = found {
            let tried = if trial.is_sampled { "On trial, with only the first files and rows" } else { "On trial" };
            lines.comment(format!("{tried}:\n{}", trial.report));
            lines.0.push('\n');
        }
        lines.set("name", text(&self.name));
        self.write_source(&mut lines, found.map(|(_, evidence)| evidence));
        self.write_columns(&mut lines, found.map(|(trial, _)| trial));
        self.write_merge(&mut lines, found.map(|(_, evidence)| evidence));
        lines.table("sink");
        lines.set("url", text(&format!("sqlite:{}.db", self.name)));
        lines.set("table", text(&self.name));
        lines.0
    }

    fn write_source(&self, lines: &mut Lines, evidence: Option<&Evidence>) {
        lines.table("source");
        lines.set("type", text("folder"));
        lines.set("url", text(&self.folder));
        if let Some(file) = &self.file {
            lines.set("include", list(&[globset::escape(file)]));
            lines.set("subfolders", "false");
        }
        if let Some(sheets) = evidence.map(|evidence| &evidence.sheets).filter(|sheets| !sheets.is_empty()) {
            lines.comment(format!("Sheets: {}", list(sheets)));
        }
        if !self.other_sheets.is_empty() {
            lines.comment(format!(
                "These have other columns, and need pipelines of their own: {}",
                list(&self.other_sheets)
            ));
        }
        if let Some(sheets) = &self.sheet {
            lines.set("sheet", list(&sheets.split('/').map(String::from).collect::<Vec<_>>()));
        }
        match evidence.and_then(|evidence| evidence.first_lines) {
            _ if !self.has_header => {
                lines.comment("The first row holds values, so the columns are named by their places.");
                lines.set("header", "false");
            }
            Some((first, last)) if first == last => {
                lines.comment(format!("The header was found, and rows start on line {first}."))
            }
            Some((first, last)) => {
                lines.comment(format!("Each header was found, and rows start on lines {first} to {last}."))
            }
            None => {}
        }
        if let Some(pattern) = &self.as_of {
            lines.comment("The date in each name says which file is newer.");
            lines.set("as_of", text(pattern));
        }
        if let Some(keep) = &self.shapes.unpivot_keeping {
            lines.comment("Periods head several columns. For a row for each, which a new period adds no column to:");
            lines.comment(format!(r#"unpivot = {{ keep = {}, names = "period", values = "value" }}"#, list(keep)));
        }
    }

    fn write_columns(&self, lines: &mut Lines, trial: Option<&Trial>) {
        lines.table("columns");
        for note in &self.ambiguities {
            lines.comment(format!("This is kept as text, so that every row loads. {}: {}", note.file, note.reason));
            lines.set(&key(note.column.as_deref().unwrap_or_default()), r#"{ type = "text" }"#);
        }
        for name in &self.shapes.grouped {
            lines.comment("This seems to name a group only in its first row. To give it to the rows below:");
            lines.comment(format!("{} = {{ fill_down = true }}", key(name)));
        }
        if let Some((pattern, word)) = &self.shapes.in_names {
            lines.comment(format!(
                "The files' names differ in a word that no column has, such as {word:?}. To store it:"
            ));
            lines.comment(format!(r#"part = {{ from = "file", extract = {} }}"#, text(pattern)));
        }
        let Some(trial) = trial.filter(|trial| !trial.columns.is_empty()) else { return };
        lines.comment("Types are inferred, and widen as new values need. These were found:");
        let names: Vec<_> = trial.columns.iter().map(|column| key(&column.name)).collect();
        let types: Vec<_> = trial.columns.iter().map(|column| column.describe()).collect();
        let [name_width, type_width] =
            [&names, &types].map(|texts| texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).min(40));
        for ((column, name), ty) in trial.columns.iter().zip(&names).zip(&types) {
            let values = trial.rows.column(&column.name).ok().and_then(|values| Values::new(values).ok());
            let filled = || values.iter().flat_map(Values::iter).filter(|value| !value.is_blank());
            let example = filled().next().map(|value| quoted(&value.to_string().chars().take(40).collect::<String>()));
            let (count, all) = (filled().count(), trial.rows.height());
            let share = if count < all { format!(" (in {count} of {all} rows)") } else { String::new() };
            lines.comment(format!("  {name:name_width$}  {ty:type_width$}  {}{share}", example.unwrap_or_default()));
        }
    }

    fn write_merge(&self, lines: &mut Lines, evidence: Option<&Evidence>) {
        lines.table("merge");
        let keys = evidence.map_or(&[][..], |evidence| &evidence.keys);
        let listed = |keys: &[Vec<String>]| keys.iter().map(|key| list(key)).collect::<Vec<_>>().join(", ");
        let Some(Keyed { key, latest_by, is_snapshot, reason }) = &self.keyed else {
            lines.comment("Nothing shows that rows replace each other, so all are kept.");
            if !keys.is_empty() {
                lines
                    .comment(format!("For \"upsert\" or \"history\", these are unique in each file: {}", listed(keys)));
            }
            return lines.set("type", text("append"));
        };
        lines.comment(format!("{reason}.\nWith \"history\", earlier versions are kept too."));
        lines.set("type", text("upsert"));
        if keys.len() > 1 {
            lines.comment(format!("Also unique in each file: {}", listed(&keys[1..])));
        }
        lines.set("key", list(key));
        match latest_by {
            Some(column) => lines.set("latest_by", text(column)),
            None if self.as_of.is_none() => {
                lines.comment("The file that was saved last wins. To be safe from that, set `latest_by` or `as_of`.")
            }
            None => {}
        }
        if *is_snapshot {
            lines.comment("Keys that the newest file lacks are deleted.");
            lines.set("snapshot", text("file"));
        }
    }
}
