//! PostgreSQL connection strings.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use sqlx::{ConnectOptions, Connection};
use url::Url;

use crate::catalog::pool::CONNECTIONS;
use crate::error::{Result, bail, error};

/// The settings that the driver acts on. It would ignore any other, so those are refused.
const SETTINGS: &[&str] = &[
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "application_name",
    "options",
];

/// The settings that Rowlake acts on itself.
const OWN: [&str; 6] =
    ["schema", "connect_timeout", "max_connections", "channel_binding", "gssencmode", "target_session_attrs"];
const TARGETS: [&str; 6] = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];

/// How to reach a catalog on PostgreSQL.
#[derive(Clone)]
pub struct Server {
    pub(super) options: PgConnectOptions,
    /// Whether a server that has no TLS may do without, though the options say to check its certificate.
    tls_is_optional: bool,
    pub(super) connect_timeout: Duration,
    /// `None` for the connection's default schema.
    pub(super) schema: Option<String>,
    pub(in crate::catalog) max_connections: u32,
    /// One of [`TARGETS`].
    target: String,
}

impl Server {
    /// Reads what follows `postgres:`: the rest of a URL, a whole URL, or `key=value` pairs.
    pub fn parse(text: &str, schema: Option<&str>) -> Result<Self> {
        let malformed = || error!(Invalid, "the PostgreSQL connection string is malformed");
        let text = ["postgres:", "postgresql:"].iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
        let (mut url, settings) = if text.starts_with("//") {
            let url = Url::parse(&format!("postgres:{text}")).map_err(|_| malformed())?;
            // A password with a bare `/`, `?` or `#` would be taken for another part, and shown.
            if url.fragment().is_some()
                || url.path().contains('@')
                || url.query_pairs().any(|(key, _)| key.contains('@'))
            {
                bail!(Invalid, "the PostgreSQL URL is malformed: percent-encode special characters in the password");
            }
            let settings = url.query_pairs().into_owned().collect();
            (url, settings)
        } else {
            (Url::parse("postgres://").map_err(|_| malformed())?, pairs(text).ok_or_else(malformed)?)
        };
        url.set_query(None);
        let mut given = HashMap::new();
        for (key, value) in settings {
            if SETTINGS.contains(&key.as_str()) {
                url.query_pairs_mut().append_pair(&key, &value);
            } else if !OWN.contains(&key.as_str()) {
                bail!(Invalid, "unknown PostgreSQL setting; known are {}, {}", OWN.join(", "), SETTINGS.join(", "));
            }
            given.insert(key, value);
        }
        let (given, variable) = (|name: &str| given.get(name).cloned(), |name: &str| std::env::var(name).ok());
        let number = |name, default| given(name).map_or(Ok(default), |value| value.parse().map_err(|_| malformed()));
        let (timeout_seconds, max_connections): (u32, u32) =
            (number("connect_timeout", 10)?, number("max_connections", *CONNECTIONS.end())?);
        if max_connections < *CONNECTIONS.start() {
            bail!(Invalid, "max_connections must be at least {}", CONNECTIONS.start());
        }
        let target = given("target_session_attrs").or_else(|| variable("PGTARGETSESSIONATTRS")).unwrap_or("any".into());
        if !TARGETS.contains(&target.as_str()) {
            bail!(Invalid, "target_session_attrs must be one of {}", TARGETS.join(", "));
        }
        let schema = schema.map(str::to_owned).or_else(|| given("schema"));
        if let Some(schema) = schema.as_ref().filter(|name| name.is_empty() || name.len() > 63 || name.contains('\0')) {
            bail!(Invalid, "{schema:?} cannot name a PostgreSQL schema, which takes 1 to 63 bytes");
        }
        let options = PgConnectOptions::from_url(&url).map_err(|_| malformed())?;
        let (options, tls_is_optional) = super::tls::secured(options, given, variable)?;
        let own_name = format!("rowlake process {}", std::process::id());
        let name = options.get_application_name().map_or(own_name, str::to_owned);
        // Each table's inlined rows have statements of their own, and evicting one costs a round trip.
        let options = options.statement_cache_capacity(512).disable_statement_logging().application_name(&name);
        // Floats travel in binary, and PgBouncer refuses a client that asks for their digits.
        let options = options.extra_float_digits(None);
        let connect_timeout = Duration::from_secs(if timeout_seconds == 0 { u64::MAX } else { timeout_seconds.into() });
        Ok(Self { options, tls_is_optional, connect_timeout, schema, max_connections, target })
    }

    /// Refuses a server that is not what `target_session_attrs` asks for.
    pub(super) fn check_target(&self, is_read_only: bool, is_standby: bool) -> Result<()> {
        match (self.target.as_str(), is_read_only, is_standby) {
            ("read-write", true, _) | ("read-only", false, _) | ("primary", _, true) | ("standby", _, false) => {
                bail!(Unavailable, "the server is not {}, as target_session_attrs asks", self.target)
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn connect(&self) -> sqlx::Result<PgConnection> {
        match PgConnection::connect_with(&self.options).await {
            Err(sqlx::Error::Tls(cause))
                if self.tls_is_optional && cause.to_string().contains("does not support TLS") =>
            {
                PgConnection::connect_with(&self.options.clone().ssl_mode(PgSslMode::Disable)).await
            }
            outcome => outcome,
        }
    }
}

/// Reads libpq's `key=value key='quoted \' value'`.
fn pairs(mut text: &str) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let rest = rest.trim_start();
        let quoted = rest.starts_with('\'');
        let mut chars = rest[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match chars.next() {
                Some('\\') => value.push(chars.next()?),
                Some('\'') if quoted => break,
                Some(c) if quoted || !c.is_whitespace() => value.push(c),
                None if quoted => return None,
                _ => break,
            }
        }
        pairs.push((key.trim().to_owned(), value));
        text = chars.as_str();
    }
    Some(pairs)
}

/// Without the password.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = &self.options;
        let host = options.get_socket().map_or(options.get_host().into(), |socket| socket.to_string_lossy());
        let database = options.get_database().unwrap_or_default();
        write!(f, "postgres://{}@{host}:{}/{database}", options.get_username(), options.get_port())?;
        self.schema.iter().try_for_each(|schema| write!(f, "?schema={schema}"))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_pairs_agree_and_hide_the_password() {
        for text in [
            "//ann:hunter2@db:6543/lakes?schema=my%20lake&sslmode=require",
            "postgresql://ann:hunter2@db:6543/lakes?schema=my+lake",
            r"host=db port = 6543 user=ann password='hunter2 \' x' dbname=lakes schema='my lake'",
        ] {
            let server = Server::parse(text, None).unwrap();
            assert_eq!(format!("{server:?}"), "postgres://ann@db:6543/lakes?schema=my lake");
        }
    }

    #[test]
    fn mistakes_are_refused_without_the_password() {
        for text in
            ["//a:hunter2@h/d?sslmod=require", "//a:12/hunter2@h/d", "password='hunter2", "password=a hunter2 user=b"]
        {
            let error = Server::parse(text, None).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
