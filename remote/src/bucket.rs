//! Buckets of S3, Google Cloud Storage and Azure, through object_store.

use std::sync::{Arc, RwLock};

use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, GetRange, ObjectStore, RetryConfig};

use crate::address::{Address, Scheme};
use crate::answer::Page;
use crate::answer::{Answer, Part, Version};
use crate::aws_profile;
use crate::error::{Error, Kind, Result, RetryAction, causes};
use crate::health::Health;
use crate::options::{Options, variable};
use crate::transport::Connector;
use tarfeed_base::sync::Unpoisoned;

pub(crate) trait Store: ObjectStore + PaginatedListStore + MultipartStore {}

impl<T: ObjectStore + PaginatedListStore + MultipartStore> Store for T {}

/// A client for one bucket, which is made anew if S3 names another region.
pub(crate) struct Bucket {
    setup: Setup,
    store: RwLock<Arc<dyn Store>>,
}

struct Setup {
    address: Address,
    options: Arc<Options>,
    health: Arc<Health>,
}

impl Bucket {
    pub(crate) fn new(address: &Address, options: Arc<Options>, health: Arc<Health>) -> Result<Self> {
        let setup = Setup { address: address.with_path(""), options, health };
        Ok(Self { store: RwLock::new(setup.store(None)?), setup })
    }

    /// Makes one request, and makes it again if S3 says that the bucket is in another region.
    pub(crate) async fn request<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        request: impl Fn(Arc<dyn Store>) -> F,
    ) -> Result<T> {
        let store = self.store.read().unpoisoned().clone();
        let failed = |error| translated(&error, &self.setup.options);
        match request(store).await.map_err(failed) {
            Err(Error { retry_action: RetryAction::Region(region), .. }) => {
                let store = self.setup.store(Some(&region))?;
                *self.store.write().unpoisoned() = store.clone();
                request(store).await.map_err(failed)
            }
            other => other,
        }
    }

    pub(crate) async fn get(&self, path: &str, part: Part) -> Result<Answer> {
        let range = part.end.map_or(GetRange::Offset(part.start), |end| GetRange::Bounded(part.start..end));
        let (path, options) =
            (&key(path)?, &GetOptions { range: (!part.is_all()).then_some(range), ..Default::default() });
        let got = self.request(|store| async move { store.get_opts(path, options.clone()).await }).await?;
        let version = Version::new(
            Some(got.meta.size),
            Some(got.meta.last_modified.timestamp()),
            got.meta.e_tag.as_deref(),
        );
        let (start, options) = (Some(got.range.start), self.setup.options.clone());
        Ok(Answer {
            version,
            start,
            body: got.into_stream().map_err(move |error| translated(&error, &options)).boxed(),
        })
    }

    pub(crate) async fn list(&self, prefix: &str, is_deep: bool, next: Option<String>) -> Result<Page> {
        let options = &PaginatedListOptions {
            delimiter: (!is_deep).then_some("/".into()),
            page_token: next,
            ..Default::default()
        };
        let prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
        let page =
            self.request(|store| async move { store.list_paginated(prefix, options.clone()).await }).await?;
        let files = page.result.objects.into_iter().map(|object| object.location.to_string());
        Ok(Page { files: files.collect(), next: page.page_token.filter(|token| !token.is_empty()) })
    }
}

pub(crate) fn key(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|error| Error::usage(error.to_string(), "correct the URL"))
}

fn translated(error: &object_store::Error, options: &Options) -> Error {
    causes(error).find_map(|cause| cause.downcast_ref().cloned()).unwrap_or_else(|| {
        let cause = options.scrubbed(error.to_string());
        // S3 may report these in the body of a success.
        if cause.contains("InternalError") || cause.contains("SlowDown") {
            return Error::transient("the server reported a fault of its own");
        }
        Error::new(Kind::Failed, cause, "check the URL and the storage options")
    })
}

impl Setup {
    fn store(&self, region: Option<&str>) -> Result<Arc<dyn Store>> {
        let Self { address, options, health } = self;
        // The three builders have these methods in common, but no trait.
        macro_rules! built {
            ($builder:expr, $credential_service:expr) => {
                $builder
                    .with_http_connector(Connector {
                        health: health.clone(),
                        credential_service: $credential_service.and_then(|url: String| url.parse().ok()),
                    })
                    .with_client_options(ClientOptions::new().with_allow_http(true))
                    .with_retry(RetryConfig { max_retries: 0, ..Default::default() })
                    .build()
                    .map(|store| Arc::new(store) as Arc<dyn Store>)
            };
        }
        let store = match address.scheme {
            Scheme::Google => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(address.host());
                let builder =
                    options.get("endpoint").into_iter().fold(builder, |it, url| it.with_base_url(url));
                built!(self.configured(builder, GoogleCloudStorageBuilder::with_config), None)
            }
            Scheme::Azure => {
                let builder = MicrosoftAzureBuilder::from_env().with_url(&*address.root);
                let builder = self.configured(builder, MicrosoftAzureBuilder::with_config);
                let service = builder.get_config_value(&AzureConfigKey::MsiEndpoint);
                built!(builder, service)
            }
            _ => {
                let builder = region.into_iter().fold(self.s3()?, AmazonS3Builder::with_region);
                let service = builder.get_config_value(&S3Key::ContainerCredentialsFullUri);
                built!(builder, service)
            }
        };
        store.map_err(|error| {
            Error::usage(options.scrubbed(error.to_string()), "check the storage options and the environment")
        })
    }

    fn settings<K: std::str::FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        let anonymous = self.options.is_anonymous.then_some(("skip_signature", "true"));
        let given = self.options.others.iter().map(|(name, value)| (&**name, &**value));
        given.chain(anonymous).filter_map(|(name, value)| Some((name.parse().ok()?, value)))
    }

    fn configured<B, K: std::str::FromStr>(&self, builder: B, set: impl Fn(B, K, String) -> B) -> B {
        self.settings().fold(builder, |builder, (key, value)| set(builder, key, value.into()))
    }

    /// Returns a builder with the settings for S3. Storage options come before the environment, and that before a
    /// profile unless an option names it. Keys are taken whole from one of them, since a session token is of no use
    /// with another's keys.
    fn s3(&self) -> Result<AmazonS3Builder> {
        let name = self.options.profile.clone().or_else(|| variable("AWS_PROFILE"));
        let profile = aws_profile::read(name.as_deref().unwrap_or("default"));
        let parsed =
            |(name, value): (String, String)| Some((name.to_ascii_lowercase().parse::<S3Key>().ok()?, value));
        let taken =
            ["aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region", "endpoint_url"];
        let of_profile = profile.iter().flatten().filter(|(name, _)| taken.contains(&&***name));
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut layers: [Vec<_>; 3] = [
            of_profile.filter_map(|(name, value)| parsed((name.clone(), value.clone()))).collect(),
            environment
                .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
                .filter_map(parsed)
                .collect(),
            self.settings().map(|(key, value)| (key, value.to_owned())).collect(),
        ];
        if self.options.profile.is_some() {
            layers.swap(0, 1);
        }

        let is_key = |key: &S3Key| matches!(key, S3Key::AccessKeyId | S3Key::SecretAccessKey | S3Key::Token);
        let gives_identity = |layer: &Vec<(S3Key, String)>| {
            layer.iter().any(|(key, _)| {
                matches!(key, S3Key::AccessKeyId | S3Key::SecretAccessKey | S3Key::WebIdentityTokenFile)
            })
        };
        let identity = layers.iter().rposition(gives_identity);
        let needs_sign_in =
            |name: &String| name.starts_with("sso_") || name == "credential_process" || name == "role_arn";
        if identity.is_none() && !self.options.is_anonymous {
            if let (Some(name), None) = (&name, &profile) {
                return Err(Error::usage(
                    format!("there is no AWS profile {name:?}"),
                    "check it with `aws configure list-profiles`",
                ));
            } else if profile.is_some_and(|profile| profile.keys().any(needs_sign_in)) {
                let remedy = "put its keys in the environment, with `eval $(aws configure export-credentials --format env)`";
                return Err(Error::usage("the AWS profile holds no keys, but a way to sign in", remedy));
            }
        }
        let mut builder = AmazonS3Builder::new();
        for (number, mut layer) in layers.into_iter().enumerate() {
            // Of two that mean the same, the more particular goes last.
            layer.sort_by_key(|(key, _)| matches!(key, S3Key::S3Endpoint | S3Key::Region));
            for (key, value) in layer.into_iter().filter(|(key, _)| !is_key(key) || identity == Some(number))
            {
                let key = match key {
                    S3Key::S3Endpoint => S3Key::Endpoint,
                    S3Key::DefaultRegion => S3Key::Region,
                    other => other,
                };
                builder = builder.with_config(key, value);
            }
        }
        // Some stores that speak S3 lack the request that deletes several objects.
        Ok(builder.with_bucket_name(self.address.host()).with_config(S3Key::DisableBulkDelete, "true"))
    }
}
