//! The spec's `auth`.

use serde::Deserialize;

use super::text::Sensitive;

/// One of: a token; a user and password; an app with a secret or a certificate; a managed identity.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "the keys are known even where their adapter is left out")]
pub(super) struct AuthSpec {
    token: Option<Sensitive>,
    user: Option<Sensitive>,
    password: Option<Sensitive>,
    tenant: Option<Sensitive>,
    client_id: Option<Sensitive>,
    client_secret: Option<Sensitive>,
    certificate: Option<Sensitive>,
    authority: Option<Sensitive>,
    #[serde(default)]
    managed_identity: bool,
}

#[cfg(any(feature = "mssql", feature = "odata", feature = "sharepoint"))]
impl AuthSpec {
    /// For a Microsoft service. With no `auth`, the app is the one in the variables that Azure's own tools read.
    #[cfg(any(feature = "odata", feature = "sharepoint"))]
    pub(super) fn or_app(auth: Option<&Self>, base: &std::path::Path) -> crate::Result<crate::Credential> {
        match auth {
            Some(auth) => auth.credential(base),
            None => crate::Credential::of_environment().map_err(|error| error.at("there is no `auth`")),
        }
    }

    pub(super) fn credential(&self, base: &std::path::Path) -> crate::Result<crate::Credential> {
        use crate::{Credential, Error};

        let Self { token, user, password, tenant, client_id, client_secret, certificate, authority, managed_identity } =
            self;
        let given = [token, user, password, tenant, client_id, client_secret, certificate, authority];
        let given = given
            .into_iter()
            .map(|value| value.as_ref().map(Sensitive::expand).transpose())
            .collect::<crate::Result<Vec<_>>>()?;
        let app = match (&given[..], managed_identity) {
            ([Some(token), rest @ ..], false) if rest.iter().all(Option::is_none) => Credential::bearer(token),
            ([None, Some(user), Some(password), rest @ ..], false) if rest.iter().all(Option::is_none) => {
                Credential::basic(user, password)
            }
            ([None, None, None, None, client_id, None, None, None], true) => {
                Credential::managed_identity(client_id.as_deref())
            }
            ([None, None, None, Some(tenant), Some(client), Some(secret), None, _], false) => {
                Credential::entra(tenant, client, secret)
            }
            ([None, None, None, Some(tenant), Some(client), None, Some(path), _], false) => {
                // The message leaves the path out, in case the key itself was put in its place.
                let pem = std::fs::read_to_string(base.join(path))
                    .map_err(|cause| Error::config("cannot read the file that `certificate` names").caused_by(cause))?;
                Credential::entra_certificate(tenant, client, &pem)?
            }
            _ => {
                return Err(Error::config(
                    "`auth` takes `token`; or `user` and `password`; or `tenant`, `client_id` and `client_secret` or `certificate`; or `managed_identity`",
                ));
            }
        };
        Ok(given.last().into_iter().flatten().fold(app, |app, authority| app.at(authority)))
    }
}
