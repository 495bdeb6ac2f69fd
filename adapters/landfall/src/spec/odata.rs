//! An OData or Dataverse source from the spec.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use landfall_core::{ColumnRule, Error, Result, Source};

use super::set;
use super::source::{AuthSpec, Kind, SourceSpec};
use crate::{Credential, Dataverse, DataverseTable, OData};

fn credential(auth: &AuthSpec) -> Result<Credential> {
    let AuthSpec { token, user, password, tenant, client_id, client_secret, authority } = auth;
    Ok(match ([token], [user, password], [tenant, client_id, client_secret], authority) {
        ([Some(token)], [None, None], [None, None, None], None) => Credential::bearer(&token.expand()?),
        ([None], [Some(user), Some(password)], [None, None, None], None) => {
            Credential::basic(&user.expand()?, &password.expand()?)
        }
        ([None], [None, None], [Some(tenant), Some(client), Some(secret)], authority) => {
            let (tenant, client, secret) = (tenant.expand()?, client.expand()?, secret.expand()?);
            match authority {
                Some(authority) => Credential::entra_at(&authority.expand()?, &tenant, &client, &secret),
                None => Credential::entra(&tenant, &client, &secret),
            }
        }
        _ => {
            return Err(Error::config(
                "`auth` takes `token`; or `user` and `password`; or `tenant`, `client_id` and `client_secret`",
            ));
        }
    })
}

pub(super) fn open(spec: &SourceSpec, columns: &BTreeMap<String, ColumnRule>) -> Result<Arc<dyn Source>> {
    let (url, filter, scan_every) =
        (spec.url.expand()?, spec.filter.clone(), spec.scan_keys_seconds.map(Duration::from_secs));
    // The service knows a column only by its own name.
    let at_source = |name: &String| {
        let maker = columns.iter().find(|(header, rule)| *header == name || rule.makes(name));
        maker.map_or_else(|| vec![name.clone()], |(header, rule)| rule.reads(header))
    };
    let select = spec.select.as_ref().map(|select| select.0.iter().flat_map(at_source).collect::<Vec<_>>());
    if spec.kind == Kind::Odata {
        let source = OData::new(&url, spec.auth.as_ref().map_or(Ok(Credential::none()), credential)?)?;
        let source =
            source.paging(spec.paging.unwrap_or_default()).track_changes(spec.track_changes.unwrap_or_default());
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
    let source = Dataverse::new(&url, credential(&spec.auth.clone().unwrap_or_default())?)?.table(table);
    let source = set(set(source, select, DataverseTable::select), filter, DataverseTable::filter);
    Ok(Arc::new(set(source, scan_every, DataverseTable::scan_keys_every)))
}
