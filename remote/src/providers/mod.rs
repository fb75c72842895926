//! Makes object_store's client for a bucket, of the storage options and the environment.

mod azure;
mod google;
mod s3;

use std::str::FromStr;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::AzureConfigKey;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use crate::address::{Address, Scheme};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::options::Options;
use crate::transport::Connector;

pub(crate) trait Store: ObjectStore + PaginatedListStore + MultipartStore {}

impl<T: ObjectStore + PaginatedListStore + MultipartStore> Store for T {}

/// What a bucket's client is made of.
pub(crate) struct Setup {
    pub(crate) address: Address,
    pub(crate) options: Arc<Options>,
    pub(crate) health: Arc<Health>,
}

impl Setup {
    pub(crate) fn store(&self, region: Option<&str>) -> Result<Arc<dyn Store>> {
        let Self { address, options, health } = self;
        // The three builders have these methods in common, but no trait.
        macro_rules! built {
            ($builder:expr, $credential_service:expr, $bundle:expr) => {
                $builder
                    .with_http_connector(Connector {
                        health: health.clone(),
                        credential_service: $credential_service.and_then(|url: String| url.parse().ok()),
                        bundle: $bundle,
                        accepts_gzip: address.scheme == Scheme::Google,
                    })
                    .with_client_options(ClientOptions::new().with_allow_http(true))
                    .with_retry(RetryConfig { max_retries: 0, ..Default::default() })
                    .build()
                    .map(|store| Arc::new(store) as Arc<dyn Store>)
            };
        }
        let store = match address.scheme {
            Scheme::Google => built!(self.google()?, None, None),
            Scheme::Azure => {
                let builder = self.azure()?;
                let service = builder.get_config_value(&AzureConfigKey::MsiEndpoint);
                built!(builder, service, None)
            }
            _ => {
                self.check_options::<AmazonS3ConfigKey>("S3", &[])?;
                let (builder, bundle) = self.s3()?;
                let builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
                let service = builder.get_config_value(&AmazonS3ConfigKey::ContainerCredentialsFullUri);
                built!(builder, service, bundle)
            }
        };
        store.map_err(|error| {
            Error::usage(options.scrubbed(error.to_string()), "check the storage options and the environment")
        })
    }

    /// Returns the storage options that a provider's builder knows.
    fn settings<K: FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        let anonymous = self.options.is_anonymous.then_some(("skip_signature", "true"));
        let given = self.options.others.iter().map(|(name, value)| (&**name, &**value));
        given.chain(anonymous).filter_map(|(name, value)| Some((name.parse().ok()?, value)))
    }

    /// Refuses an option that would have no effect. One whose name says which provider it is for may be meant for other
    /// shards.
    fn check_options<K: FromStr>(&self, provider: &str, also_known: &[&str]) -> Result<()> {
        let is_addressed =
            |name: &str| ["aws_", "google_", "azure_"].iter().any(|prefix| name.starts_with(prefix));
        let is_idle = |name: &&String| {
            name.parse::<K>().is_err() && !also_known.contains(&name.as_str()) && !is_addressed(name)
        };
        let idle = self.options.others.iter().map(|(name, _)| name).find(is_idle);
        let profile =
            self.options.profile.as_ref().filter(|_| self.address.scheme != Scheme::S3).map(|_| "profile");
        idle.map(String::as_str).or(profile).map_or(Ok(()), |name| {
            let remedy = "leave it out; if it is for other shards, open those apart and `concat` them";
            Err(Error::usage(format!("the storage option {name} means nothing to {provider}"), remedy))
        })
    }
}
