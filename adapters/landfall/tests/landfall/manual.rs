//! The manual agrees with the code. Its Rust is compiled as the crate's doctests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use landfall::{Project, Spec};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let paths = ["", "docs"].into_iter().flat_map(|folder| root().join(folder).read_dir().unwrap());
    let paths = paths.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths.map(|path| (path.clone(), read(path))).collect()
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(move |rest| rest.split(end).next().unwrap())
}

/// A snippet that is part of a spec is parsed as part of this one.
const SPEC: &str = "name = 'n'\nsource = { type = 'folder', url = 'in' }\nmerge.type = 'append'
    sink = { url = 'sqlite:out.db', table = 't' }";

#[test]
fn every_toml_snippet_is_a_spec_or_a_manifest() {
    let mut specs = 0;
    for (path, text) in pages() {
        for snippet in between(&text, "```toml\n", "```") {
            let snippet: toml::Table = snippet.parse().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            if !snippet.contains_key("dependencies") {
                let mut spec: toml::Table = if snippet.contains_key("pipeline") { "" } else { SPEC }.parse().unwrap();
                spec.extend(snippet);
                Project::from_toml(&spec.to_string()).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                specs += 1;
            }
        }
    }
    assert!(specs > 5);
}

#[test]
fn every_page_with_rust_is_compiled() {
    let library = read("adapters/landfall/src/lib.rs");
    for (path, _) in pages().into_iter().filter(|(_, text)| text.contains("```rust")) {
        assert!(library.contains(&format!("/{}\")]", path.file_name().unwrap().display())), "{}", path.display());
    }
}

#[test]
fn the_reference_and_the_schema_have_every_key_of_the_spec() {
    let reference = read("docs/spec.md");
    let schema: serde_json::Value = serde_json::from_str(Project::SCHEMA).unwrap();
    for (table, name) in [
        ("", "pipeline"),
        ("schedule.", "schedule"),
        ("source.", "source"),
        ("source.auth.", "auth"),
        ("source.limits.", "limits"),
        ("source.timeouts.", "timeouts"),
        ("columns.a.", "column"),
        ("merge.", "merge"),
        ("sink.", "sink"),
        ("sink.lookups.a.", "lookup"),
    ] {
        let error = toml::from_str::<Spec>(&format!("{table}unknown = 1")).unwrap_err();
        let keys: Vec<_> = error.message().split_once("expected").unwrap().1.split('`').skip(1).step_by(2).collect();
        let described = schema["$defs"][name]["properties"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(described.collect::<BTreeSet<_>>(), keys.iter().copied().collect(), "{table}");
        keys.iter().for_each(|key| {
            assert!(
                reference.contains(&format!("`{key}`")) || reference.contains(&format!("`[{key}]`")),
                "{table}{key}"
            );
        });
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (path, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", path.display());
        }
    }
}
