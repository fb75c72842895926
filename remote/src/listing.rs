//! Lists the objects of a bucket or a repository.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::object::{Object, Protocol};
use crate::retry::retried;
use crate::runtime::{block_on, check_cancelled};

impl Object {
    /// Returns the paths of all objects whose paths start with `prefix`, in order. Unless `is_deep`, only of those
    /// with no further slash.
    pub fn list(&self, prefix: &str, is_deep: bool) -> Result<Vec<String>> {
        let (server, mut files, mut next) = (self.server(), Vec::new(), None);
        loop {
            let list = || async {
                match server.protocol()? {
                    Protocol::Bucket(bucket) => bucket.list(prefix, is_deep, next.clone()).await,
                    Protocol::Hub(hub) => hub.list(prefix, is_deep, next.clone(), &server.health).await,
                    Protocol::Web => Err(Error::usage(
                        "a web server cannot be listed",
                        "name the shards with a pattern such as train-{000..127}.tar, or with a manifest",
                    )),
                }
            };
            let page = block_on(retried(self, Duration::ZERO, list))?;
            let is_wanted =
                |path: &String| path.strip_prefix(prefix).is_some_and(|rest| is_deep || !rest.contains('/'));
            files.extend(page.files.into_iter().filter(is_wanted));
            if page.next.is_none() || page.next == next {
                files.sort();
                return Ok(files);
            }
            next = page.next;
            check_cancelled()?;
        }
    }
}
