//! An OData or Dataverse source or sink from the spec.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use landfall_core::{ColumnRule, Error, Result, Sink, Source};

use super::auth::AuthSpec;
use super::set;
use super::sink::{SinkSpec, Targets};
use super::source::{Kind, SourceSpec};
use crate::{Credential, Dataverse, DataverseSink, DataverseTable, OData, ODataSink};

pub(super) fn open(spec: &SourceSpec, columns: &BTreeMap<String, ColumnRule>, base: &Path) -> Result<Arc<dyn Source>> {
    let (url, filter, scan_every) =
        (spec.url.expand()?, spec.filter.clone(), spec.scan_keys_seconds.map(Duration::from_secs));
    // The service knows a column only by its own name.
    let at_source = |name: &String| {
        let maker = columns.iter().find(|(header, rule)| *header == name || rule.makes(name));
        maker.map_or_else(|| vec![name.clone()], |(header, rule)| rule.reads(header))
    };
    let select = spec.select.as_ref().map(|select| select.0.iter().chain(spec.skip_when.keys()));
    let select = select.map(|names| names.flat_map(at_source).collect::<Vec<_>>());
    if spec.kind == Kind::Odata {
        let source =
            OData::new(&url, spec.auth.as_ref().map_or(Ok(Credential::none()), |auth| auth.credential(base))?)?;
        let source =
            source.paging(spec.paging.unwrap_or_default()).track_changes(spec.track_changes.unwrap_or_default());
        let source = source.companies(spec.companies.clone().unwrap_or_default().0);
        return Ok(Arc::new(set(
            set(set(source, select, OData::select), filter, OData::filter),
            scan_every,
            OData::scan_keys_every,
        )));
    }
    let in_url =
        url.split_once("/api/data/").and_then(|(_, path)| path.split('/').nth(1)).filter(|set| !set.is_empty());
    let table = spec
        .table
        .as_deref()
        .or(in_url)
        .ok_or_else(|| Error::config("a Dataverse source needs `table`, a logical name such as account"))?;
    let source = Dataverse::new(&url, AuthSpec::or_app(spec.auth.as_ref(), base)?)?.table(table);
    let source = set(set(source, select, DataverseTable::select), filter, DataverseTable::filter);
    Ok(Arc::new(set(source, scan_every, DataverseTable::scan_keys_every)))
}

pub(super) fn sink(spec: &SinkSpec, is_dataverse: bool, url: &str, base: &Path) -> Result<Arc<dyn Sink>> {
    let url = if url.starts_with("//") { format!("https:{url}") } else { url.into() };
    let state = spec.state.as_ref().map_or(Ok("sqlite:landfall-state.db".into()), |state| state.expand())?;
    // With the service in its name, the state of a test environment is never taken for that of the real one.
    let root = landfall_http::parse_url(&url)?;
    if !is_dataverse && root.query().is_some() && spec.state.is_none() {
        return Err(Error::config(
            "a URL's query can pick another system, as `sap-client` does, so set a `state` that is for this one alone",
        ));
    }
    let end = if is_dataverse { url::Position::AfterPort } else { url::Position::AfterPath };
    let host = root[url::Position::BeforeHost..end].trim_end_matches('/').replace(|c: char| !c.is_alphanumeric(), "_");
    let state = super::database::open(&state, None, spec.timeouts, base)?
        .table(format!("{}_at_{host}", spec.table.to_lowercase()));
    let lease = spec.lease_seconds.map(|seconds| Duration::from_secs(seconds.max(1).into()));
    if !is_dataverse {
        let (root, options) = url.split_at(url.find('?').unwrap_or(url.len()));
        let credential = spec.auth.as_ref().map_or(Ok(Credential::none()), |auth| auth.credential(base))?;
        let entities = OData::new(&format!("{}/{}{options}", root.trim_end_matches('/'), spec.table), credential)?;
        return Ok(Arc::new(set(entities.sink(state), lease, ODataSink::lease)));
    }
    let mut sink = Dataverse::new(&url, AuthSpec::or_app(spec.auth.as_ref(), base)?)?.sink(&spec.table, state);
    for (column, Targets(targets)) in &spec.lookups {
        sink = targets.iter().fold(sink, |sink, target| sink.lookup(column, &target.table, &target.key));
    }
    let sink = set(sink, spec.detect_duplicates, DataverseSink::detect_duplicates);
    let sink = set(sink, spec.bypass_plugins, DataverseSink::bypass_plugins);
    let sink = set(sink, spec.impersonate.clone(), DataverseSink::impersonate);
    let sink = spec.lineage.iter().fold(sink, |sink, (name, column)| sink.lineage(name, column));
    Ok(Arc::new(set(sink, lease, DataverseSink::lease)))
}
