//! How a server is checked. The driver ignores some of libpq's settings and is laxer about others, so each of those is
//! made stricter or refused.

use std::path::PathBuf;

use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::error::{Result, bail, error};

/// Variables that the driver ignores, each with the values that ask for nothing.
const IGNORED: [(&str, &[&str]); 8] = [
    ("PGREQUIREAUTH", &[]),
    ("PGREQUIREPEER", &[]),
    ("PGREQUIRESSL", &["0"]),
    ("PGSERVICE", &[]),
    ("PGSSLCERTMODE", &["allow"]),
    ("PGSSLCRL", &[]),
    ("PGSSLCRLDIR", &[]),
    ("PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
];

/// `given` finds a setting of the connection string, and `variable` one of the environment. With the options comes whether a
/// server that has no TLS may do without it, whatever they say.
pub fn secured(
    options: PgConnectOptions,
    given: impl Fn(&str) -> Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(PgConnectOptions, bool)> {
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    for (name, harmless) in IGNORED {
        if variable(name).is_some_and(|value| !harmless.contains(&value.as_str())) {
            bail!(Unsupported, "what the variable {name} asks of a PostgreSQL connection is not supported; unset it");
        }
    }
    let requires = |setting: &str, name| match given(setting).or_else(|| variable(name)).as_deref() {
        None | Some("disable" | "prefer") => Ok(false),
        Some("require") => Ok(true),
        Some(_) => Err(error!(Invalid, "{setting} must be one of disable, prefer and require")),
    };
    if requires("gssencmode", "PGGSSENCMODE")? {
        bail!(Unsupported, "gssencmode=require is not supported");
    }
    let mode = match given("sslmode").or_else(|| variable("PGSSLMODE")) {
        None => PgSslMode::Prefer,
        Some(mode) if let Ok(known) = mode.parse() => known,
        Some(mode) => bail!(
            Invalid,
            "PGSSLMODE is {mode:?}, and not one of disable, allow, prefer, require, verify-ca and verify-full"
        ),
    };
    let usual =
        |name| Some(PathBuf::from(variable("HOME")?).join(".postgresql").join(name)).filter(|file| file.exists());
    let root =
        given("sslrootcert").or_else(|| variable("PGSSLROOTCERT")).map(PathBuf::from).or_else(|| usual("root.crt"));
    // Channel binding proves that nobody sits in between. The driver has none, and a checked certificate proves it too.
    let is_system = root.as_ref().is_some_and(|root| root.as_os_str() == "system");
    let mode = match (mode, is_system || requires("channel_binding", "PGCHANNELBINDING")?) {
        (PgSslMode::Disable, true) => {
            bail!(Invalid, "channel_binding=require and sslrootcert=system do not go with sslmode=disable")
        }
        (_, true) => PgSslMode::VerifyFull,
        (mode, false) => mode,
    };
    let root = root.filter(|_| !matches!(mode, PgSslMode::Disable | PgSslMode::Allow));
    if let Some(list) = root.as_ref().and(usual("root.crl")) {
        bail!(Unsupported, "a list of revoked certificates is not supported, and there is one in {}", list.display());
    }
    let tls_is_optional = matches!(mode, PgSslMode::Prefer) && root.is_some();
    let options = match (mode, root) {
        _ if is_system => options.ssl_mode(mode).ssl_root_cert_from_pem(Vec::new()),
        // The driver also trusts the system's roots, so without the host's name any public certificate would pass.
        (_, Some(root)) => options.ssl_mode(PgSslMode::VerifyFull).ssl_root_cert(root),
        (PgSslMode::VerifyCa, None) => options.ssl_mode(PgSslMode::VerifyFull),
        _ => options.ssl_mode(mode),
    };
    Ok((options, tls_is_optional))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(settings: &[(&str, &str)]) -> String {
        let find = |name: &str| settings.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        let options = secured(PgConnectOptions::new_without_pgpass(), find, find);
        options.map_or_else(
            |error| error.to_string(),
            |(options, is_optional)| format!("{:?} {is_optional}", options.get_ssl_mode()),
        )
    }

    #[test]
    fn no_setting_checks_less_than_it_does_in_libpq() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".postgresql")).unwrap();
        std::fs::write(home.path().join(".postgresql/root.crt"), "").unwrap();
        for (settings, expected) in [
            (&[("PGCHANNELBINDING", "prefer"), ("PGSSLCRL", "")][..], "Prefer"),
            (&[("sslmode", "require"), ("PGSSLMODE", "disable")], "Require"),
            (&[("sslmode", "require"), ("sslrootcert", "ca.crt")], "VerifyFull"),
            (&[("PGSSLMODE", "require"), ("PGSSLROOTCERT", "ca.crt")], "VerifyFull"),
            (&[("sslmode", "require"), ("HOME", home.path().to_str().unwrap())], "VerifyFull"),
            (&[("sslmode", "verify-ca")], "VerifyFull false"),
            (&[("sslrootcert", "ca.crt")], "VerifyFull true"),
            (&[("sslmode", "disable"), ("sslrootcert", "ca.crt")], "Disable"),
            (&[("PGSSLMODE", "verify_full")], "PGSSLMODE is \"verify_full\""),
            (&[("PGSSLROOTCERT", "system")], "VerifyFull false"),
            (&[("sslmode", "require"), ("channel_binding", "require")], "VerifyFull false"),
            (&[("sslmode", "disable"), ("PGCHANNELBINDING", "require")], "do not go with"),
            (&[("PGGSSENCMODE", "require")], "gssencmode=require"),
        ] {
            assert!(mode(settings).contains(expected), "{settings:?}: {}", mode(settings));
        }
        std::fs::write(home.path().join(".postgresql/root.crl"), "").unwrap();
        assert!(mode(&[("sslmode", "verify-full"), ("HOME", home.path().to_str().unwrap())]).contains("root.crl"));
    }
}
