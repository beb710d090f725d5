//! The stores of the cloud providers, set up from their usual environment variables.
//!
//! Given no credentials, each client would ask the machine's metadata service, so that a mistyped
//! variable ends in a long wait or in another identity. Here that takes a variable of its own.

#![cfg_attr(not(all(feature = "s3", feature = "gcs", feature = "azure")), allow(dead_code, unused))]

use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::ObjectStore;
use tokio::runtime::Handle;

use crate::error::{Error, ErrorKind, Result, bail};

const INSTANCE_CREDENTIALS: &str = "ROWLAKE_INSTANCE_CREDENTIALS";

struct Provider {
    feature: &'static str,
    schemes: &'static [&'static str],
    /// What its variables begin with.
    prefix: &'static str,
    /// The sets of variables that each give credentials. The first is the usual one.
    credentials: &'static [&'static [&'static str]],
    /// The variables that, when true, make credentials unneeded.
    switches: &'static [&'static str],
}

const PROVIDERS: [Provider; 3] = [
    Provider {
        feature: "s3",
        schemes: &["s3", "s3a"],
        prefix: "AWS_",
        credentials: &[
            &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
            &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
            &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
            &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
        ],
        switches: &["AWS_SKIP_SIGNATURE"],
    },
    Provider {
        feature: "gcs",
        schemes: &["gs"],
        prefix: "GOOGLE_",
        credentials: &[
            &["GOOGLE_APPLICATION_CREDENTIALS"],
            &["GOOGLE_SERVICE_ACCOUNT"],
            &["GOOGLE_SERVICE_ACCOUNT_PATH"],
            &["GOOGLE_SERVICE_ACCOUNT_KEY"],
        ],
        switches: &["GOOGLE_SKIP_SIGNATURE"],
    },
    Provider {
        feature: "azure",
        schemes: &["az", "azure", "abfs", "abfss"],
        prefix: "AZURE_",
        credentials: &[
            &["AZURE_STORAGE_ACCOUNT_KEY"],
            &["AZURE_STORAGE_ACCESS_KEY"],
            &["AZURE_STORAGE_SAS_KEY"],
            &["AZURE_STORAGE_SAS_TOKEN"],
            &["AZURE_STORAGE_TOKEN"],
            &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"],
            &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"],
        ],
        switches: &["AZURE_SKIP_SIGNATURE", "AZURE_USE_AZURE_CLI", "AZURE_STORAGE_USE_EMULATOR"],
    },
];

/// The environment's variables that are text, and not empty.
pub fn variables() -> BTreeMap<String, String> {
    let text = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    text.filter(|(_, value)| !value.is_empty()).collect()
}

/// A client for the bucket at `scheme://host`, which asks nothing of it yet. With `network`, its
/// connections are served by that runtime.
pub fn client(
    origin: &str,
    variables: &BTreeMap<String, String>,
    network: Option<&Handle>,
) -> Result<Arc<dyn ObjectStore>> {
    let scheme = origin.split(':').next().unwrap_or_default();
    let Some(provider) = PROVIDERS.iter().find(|provider| provider.schemes.contains(&scheme)) else {
        bail!(Unsupported, "files on {scheme}:// need an object store, given with LakeBuilder::with_store");
    };
    // The three builders have the same methods, and no trait in common.
    macro_rules! build {
        ($builder:ty) => {{
            let retry = object_store::RetryConfig {
                max_retries: 6,
                retry_timeout: std::time::Duration::from_secs(60),
                ..Default::default()
            };
            let mut builder = <$builder>::new().with_url(origin).with_retry(retry);
            for (name, value) in provider.settings(origin, variables)? {
                if let Ok(key) = name.parse() {
                    builder = builder.with_config(key, value);
                }
            }
            // Whoever sets a timeout for whole requests gets it.
            if !variables.contains_key(&format!("{}TIMEOUT", provider.prefix)) {
                builder = builder.with_http_connector(super::stalls::Connector { network: network.cloned() });
            } else if let Some(network) = network {
                builder =
                    builder.with_http_connector(object_store::client::SpawnedReqwestConnector::new(network.clone()));
            }
            match builder.build() {
                Ok(store) => Ok(Arc::new(store)),
                Err(error) => Err(Error::wrap(ErrorKind::Invalid, error).context(origin)),
            }
        }};
    }
    match provider.feature {
        #[cfg(feature = "s3")]
        "s3" => build!(object_store::aws::AmazonS3Builder),
        #[cfg(feature = "gcs")]
        "gcs" => build!(object_store::gcp::GoogleCloudStorageBuilder),
        #[cfg(feature = "azure")]
        "azure" => build!(object_store::azure::MicrosoftAzureBuilder),
        feature => bail!(Unsupported, "files on {scheme}:// need Rowlake's feature `{feature}`"),
    }
}

impl Provider {
    /// The provider's variables as its client's settings. A later one overrides an earlier one.
    fn settings<'a>(&self, origin: &str, variables: &'a BTreeMap<String, String>) -> Result<Vec<(String, &'a str)>> {
        let is_true = |name: &&str| {
            variables.get(*name).is_some_and(|value| ["true", "1"].contains(&value.to_ascii_lowercase().as_str()))
        };
        let has_all = |names: &&[&str]| names.iter().all(|name| variables.contains_key(*name));
        if !self.credentials.iter().any(has_all) && !self.switches.iter().chain([&INSTANCE_CREDENTIALS]).any(is_true) {
            bail!(
                Invalid,
                "there are no credentials for {origin}: set {}, or {INSTANCE_CREDENTIALS}=true to use this machine's own",
                self.credentials[0].join(" and ")
            );
        }
        let own = variables.iter().filter(|(name, _)| name.starts_with(self.prefix));
        let mut settings: Vec<_> = own.map(|(name, value)| (name.to_ascii_lowercase(), value.as_str())).collect();
        // Whoever names a plain HTTP endpoint means it, as the providers' own tools take it.
        if settings.iter().any(|(name, value)| {
            (name.contains("endpoint") || name.ends_with("base_url")) && value.starts_with("http://")
        }) {
            settings.insert(0, ("allow_http".to_owned(), "true"));
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(provider: usize, variables: &[(&str, &str)]) -> Result<Vec<String>> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Ok(PROVIDERS[provider].settings("x://b", &variables)?.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn the_machines_own_credentials_are_a_choice() {
        for (index, provider) in PROVIDERS.iter().enumerate() {
            let refusal =
                settings(index, &[(provider.switches[0], "false"), ("AWS_ACCESS_KEY_ID", "half")]).unwrap_err();
            assert!(refusal.to_string().contains(provider.credentials[0][0]), "{refusal}");
            assert!(settings(index, &[(INSTANCE_CREDENTIALS, "true")]).is_ok());
        }
    }

    #[test]
    fn plain_http_takes_an_endpoint_that_says_so() {
        let with =
            |endpoint| settings(0, &[("AWS_SKIP_SIGNATURE", "1"), ("AWS_ENDPOINT_URL", endpoint), ("PATH", "/")]);
        assert_eq!(with("https://h").unwrap(), ["aws_endpoint_url", "aws_skip_signature"]);
        assert_eq!(with("http://h").unwrap(), ["allow_http", "aws_endpoint_url", "aws_skip_signature"]);
    }

    #[cfg(all(feature = "s3", feature = "gcs", feature = "azure"))]
    #[test]
    fn every_variable_that_counts_as_credentials_reaches_its_client() {
        use object_store::aws::AmazonS3ConfigKey;
        use object_store::azure::AzureConfigKey;
        use object_store::gcp::GoogleConfigKey;
        let knows: [fn(&str) -> bool; 3] = [
            |name| name.parse::<AmazonS3ConfigKey>().is_ok(),
            |name| name.parse::<GoogleConfigKey>().is_ok(),
            |name| name.parse::<AzureConfigKey>().is_ok(),
        ];
        for (provider, knows) in PROVIDERS.iter().zip(knows) {
            for name in provider.credentials.concat().iter().chain(provider.switches) {
                assert!(knows(&name.to_ascii_lowercase()), "{name}");
            }
        }
    }
}
