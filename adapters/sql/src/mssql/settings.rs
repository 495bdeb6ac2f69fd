//! What the keywords of a connection string mean, as in Microsoft's drivers. One that cannot be honoured is refused.

use std::time::Duration;

use landfall_core::{Error, Result};
use landfall_http::Credential;
use tiberius::{Config, EncryptionLevel};

use super::keywords;
use crate::server::Login;

/// Keywords that tune what Landfall does not use, such as a pool, and can change no result.
const IGNORED: &str = "driver provider persistsecurityinfo multipleactiveresultsets mars_connection pooling minpoolsize \
    maxpoolsize poolblockingperiod connectionlifetime loadbalancetimeout connectionreset enlist transactionbinding \
    typesystemversion transparentnetworkipresolution ipaddresspreference multisubnetfailover keepalive keepaliveinterval \
    sendstringparametersasunicode sendtimeasdatetime selectmethod responsebuffering asynchronousprocessing";

/// Keywords that are refused unless they are off.
const SWITCHES: &str = "integratedsecurity trusted_connection userinstance replication contextconnection \
    columnencryptionsetting columnencryption";

/// Other keywords of Microsoft's. An unknown one is named only if it is no piece of a password.
const UNSUPPORTED: &str = "attachdbfilename failoverpartner failover_partner servercertificate truststore \
    truststorepassword clientcertificate clientkey authenticationscheme serverspn domain language currentlanguage dsn \
    networklibrary attestationprotocol enclaveattestationurl accesstoken";

#[derive(Clone)]
pub(super) struct Settings {
    pub host: String,
    pub instance: Option<String>,
    pub port: Option<u16>,
    /// All but the address, the name in the certificate and the sign-in.
    pub config: Config,
    pub name_in_certificate: Option<String>,
    pub user: String,
    pub password: String,
    /// The `Authentication` keyword, if it asks for Entra, in lower case with no spaces.
    entra: Option<String>,
    pub login: Login,
    pub reply_timeout: Option<Duration>,
    pub busy_timeout: Option<Duration>,
}

fn squeezed(text: &str) -> String {
    text.replace(' ', "").to_lowercase()
}

fn lists(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|listed| listed == key)
}

fn unsupported(key: &str) -> Error {
    Error::config(format!("the connection string's `{key}` is not supported"))
}

impl Settings {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut settings = Self {
            host: String::new(),
            instance: None,
            port: None,
            config: Config::new(),
            name_in_certificate: None,
            user: String::new(),
            password: String::new(),
            entra: None,
            // Microsoft's advice for Azure SQL, whose paused databases take about a minute to resume.
            login: Login { timeout: Duration::from_secs(30), retries: 5, pause: Duration::from_secs(5) },
            reply_timeout: None,
            busy_timeout: None,
        };
        settings.config.application_name("landfall");
        // Landfall keeps its own time, for writes too.
        settings.config.command_timeout(None);
        settings.config.handshake_timeout(None);
        let (mut encryption, mut trusts, mut roots, mut follows_password) =
            (EncryptionLevel::Required, false, None, false);
        for (key, value) in keywords::split(text)? {
            let (name, word) = (squeezed(&key), squeezed(&value));
            let bad = || Error::config(format!("the connection string's `{key}` has a value that it does not take"));
            let number = || value.parse::<i64>().map(|number| number.max(0) as u64).map_err(|_| bad());
            // Zero stands for no limit, or for the default. Every wait has an end here.
            let seconds = || number().map(|number| (number > 0).then(|| Duration::from_secs(number)));
            let is_off = matches!(&*word, "false" | "no" | "disabled");
            match &*name {
                "server" | "datasource" | "address" | "addr" | "networkaddress" | "servername" => {
                    settings.set_server(&value)?
                }
                "instancename" => settings.instance = Some(value),
                "port" | "portnumber" => settings.port = Some(value.parse().map_err(|_| bad())?),
                "database" | "initialcatalog" | "databasename" => settings.config.database(value),
                "user" | "userid" | "uid" | "username" | "msiclientid" => settings.user = value,
                "password" | "pwd" => settings.password = value,
                "applicationname" | "app" => settings.config.application_name(value),
                "workstationid" | "wsid" => settings.config.client_name(value),
                "applicationintent" => settings.config.readonly(word == "readonly"),
                "packetsize" => settings.config.packet_size(number()?.clamp(512, 32_767) as u32),
                "encrypt" => {
                    encryption = match &*word {
                        "true" | "yes" | "mandatory" => EncryptionLevel::Required,
                        "false" | "no" | "optional" => EncryptionLevel::Off,
                        "strict" => EncryptionLevel::Strict,
                        "danger_plaintext" => EncryptionLevel::NotSupported,
                        _ => return Err(bad()),
                    }
                }
                "trustservercertificate" if is_off || matches!(&*word, "true" | "yes") => trusts = !is_off,
                "trustservercertificate" => return Err(bad()),
                "trustservercertificateca" => roots = Some(value),
                "hostnameincertificate" => settings.name_in_certificate = Some(value).filter(|name| !name.is_empty()),
                "connecttimeout" | "connectiontimeout" | "timeout" | "logintimeout" => {
                    settings.login.timeout = seconds()?.unwrap_or(settings.login.timeout);
                }
                "connectretrycount" => settings.login.retries = number()? as usize,
                "connectretryinterval" => settings.login.pause = seconds()?.unwrap_or_default(),
                "commandtimeout" | "querytimeout" => settings.reply_timeout = seconds()?,
                "sockettimeout" => settings.reply_timeout = seconds()?.map(|millis| millis / 1000),
                "locktimeout" if value == "0" => settings.busy_timeout = Some(Duration::ZERO),
                "locktimeout" => settings.busy_timeout = seconds()?.map(|millis| millis / 1000),
                "authentication" => {
                    settings.entra = Some(word).filter(|word| !matches!(&**word, "sqlpassword" | "notspecified"))
                }
                _ if lists(IGNORED, &name) || (lists(SWITCHES, &name) && is_off) => {}
                "integratedsecurity" | "trusted_connection" => {
                    return Err(Error::config(format!(
                        "`{key}` is not supported; sign in with a SQL login, or with Entra"
                    )));
                }
                _ if follows_password && !lists(SWITCHES, &name) && !lists(UNSUPPORTED, &name) => {
                    return Err(Error::config(
                        "the keyword after the password is not supported; put quotes around a password that holds `;`",
                    ));
                }
                // In a URL that is not escaped, the rest of a password and the host can look like a keyword.
                _ if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {
                    return Err(Error::config(
                        "the connection string cannot be read; in a URL, percent-encode the password",
                    ));
                }
                _ => return Err(unsupported(&key)),
            }
            follows_password = matches!(&*name, "password" | "pwd");
        }
        settings.config.encryption(encryption);
        // `Optional` validates no certificate, and `Strict` always does.
        match roots {
            Some(path) if !trusts || encryption == EncryptionLevel::Strict => settings.config.trust_cert_ca(path),
            _ if encryption == EncryptionLevel::Off || (trusts && encryption != EncryptionLevel::Strict) => {
                settings.config.trust_cert()
            }
            _ => {}
        }
        if settings.host.is_empty() {
            return Err(Error::config("the SQL Server connection string names no `Server`"));
        }
        Ok(settings)
    }

    /// Takes `tcp:host\instance,port`.
    fn set_server(&mut self, server: &str) -> Result<()> {
        let lower = server.to_lowercase();
        if ["np:", "lpc:", "admin:", "(localdb)", r"\\"].iter().any(|other| lower.starts_with(other)) {
            return Err(Error::config(
                "the connection string's `Server` is not reached by TCP, which is all that is supported",
            ));
        }
        let server = if lower.starts_with("tcp:") { &server[4..] } else { server };
        let (name, port) = server.split_once(',').map_or((server, None), |(name, port)| (name, Some(port.trim())));
        let (host, instance) =
            name.split_once('\\').map_or((name, None), |(host, instance)| (host, Some(instance.trim().into())));
        let port = port
            .map(str::parse)
            .transpose()
            .map_err(|_| Error::config("the connection string's `Server` has no valid port"))?;
        self.host = if matches!(&*squeezed(host), "." | "(local)") { "localhost" } else { host.trim() }.into();
        (self.instance, self.port) = (instance.or(self.instance.take()), port.or(self.port));
        Ok(())
    }

    /// The Entra credential that `Authentication` asks for, or none for a SQL login.
    pub(super) fn credential(&self) -> Result<Option<Credential>> {
        let client_id = Some(self.user.as_str()).filter(|user| !user.is_empty());
        Ok(Some(match self.entra.as_deref() {
            None if self.user.is_empty() => {
                return Err(Error::config("the connection string has no `User ID` or `Authentication`"));
            }
            None => return Ok(None),
            Some("activedirectorymanagedidentity" | "activedirectorymsi") => Credential::managed_identity(client_id),
            Some("activedirectorydefault" | "activedirectoryworkloadidentity") => {
                Credential::of_environment().map_err(|error| error.at("for `Authentication`"))?
            }
            Some("activedirectoryserviceprincipal") => {
                // The driver needs the token before the server has named the tenant.
                let (client_id, tenant) = self.user.split_once('@').ok_or_else(|| {
                    Error::config("with this `Authentication`, `User ID` is the client id, `@` and the tenant")
                })?;
                Credential::entra(tenant, client_id, &self.password)
            }
            Some(_) => {
                return Err(Error::config(
                    "this `Authentication` is not supported; use Active Directory Service Principal, Managed Identity or Default",
                ));
            }
        }))
    }
}
