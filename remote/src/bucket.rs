//! Buckets of S3, Google Cloud Storage and Azure, through object_store.

use std::sync::{Arc, RwLock};

use futures_util::{StreamExt, TryStreamExt};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, GetRange};

use crate::address::Address;
use crate::answer::{Answer, Page, Part, Version};
use crate::error::{Error, Kind, Result, RetryAction, causes};
use crate::health::Health;
use crate::options::Options;
use crate::providers::{Setup, Store};
use tarfeed_base::sync::Unpoisoned;

/// A client for one bucket, which is made anew if S3 names another region or the keys have expired.
pub(crate) struct Bucket {
    setup: Setup,
    /// The client, and the region that S3 has named.
    store: RwLock<(Arc<dyn Store>, Option<String>)>,
}

impl Bucket {
    pub(crate) fn new(address: &Address, options: Arc<Options>, health: Arc<Health>) -> Result<Self> {
        let setup = Setup { address: address.with_path(""), options, health };
        Ok(Self { store: RwLock::new((setup.store(None)?, None)), setup })
    }

    /// Makes one request, and makes it again if another region or newer keys may help.
    pub(crate) async fn request<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        request: impl Fn(Arc<dyn Store>) -> F,
    ) -> Result<T> {
        let store = self.store.read().unpoisoned().0.clone();
        let failed = |error| translated(&error, &self.setup.options);
        let region = match request(store.clone()).await.map_err(failed) {
            Err(Error { retry_action: RetryAction::Region(region), .. }) => Some(region),
            Err(Error { retry_action: RetryAction::Renew, .. }) => None,
            other => return other,
        };
        request(self.replaced(&store, region)?).await.map_err(failed)
    }

    /// Returns the client that follows one which has failed. It is made once for all requests, since each asks for
    /// credentials.
    fn replaced(&self, failed: &Arc<dyn Store>, region: Option<String>) -> Result<Arc<dyn Store>> {
        let mut current = self.store.write().unpoisoned();
        let region = region.or_else(|| current.1.clone());
        if Arc::ptr_eq(&current.0, failed) || region != current.1 {
            *current = (self.setup.store(region.as_deref())?, region);
        }
        Ok(current.0.clone())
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
