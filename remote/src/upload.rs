//! Writes objects, each of which appears whole or not at all.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};

use crate::bucket::{Bucket, key};
use crate::error::{Error, Kind, Result};
use crate::object::Object;
use crate::retry::{retried, within};
use crate::runtime::block_on;

const MIN_PART: u64 = 8 << 20;
/// The most parts of one upload. S3 takes 10,000.
const MAX_PARTS: u64 = 9000;
const PARTS_AT_ONCE: usize = 4;
/// The lowest rate, in bytes a second. An upload shows no progress, so one that is slower is taken to have stalled.
const SLOWEST_UPLOAD: u64 = 100 << 10;
/// The extra time that a server gets to join the parts, or to copy an object.
const JOINING: Duration = Duration::from_secs(120);

impl Object {
    /// The most bytes that S3 copies in one request.
    pub const MAX_COPY: u64 = 5 << 30;

    /// Fails unless the object is in a bucket.
    pub fn check_writable(&self) -> Result<()> {
        self.server().bucket().map(drop)
    }

    /// Makes `bytes` the object's content.
    pub fn write(&self, bytes: Vec<u8>) -> Result<()> {
        let (server, path, payload) = (self.server(), &key(self.path())?, &PutPayload::from(bytes));
        let bucket = server.bucket()?;
        let put = || bucket.request(|store| async move { store.put(path, payload.clone()).await });
        block_on(retried(self, time_for(payload), put)).map(drop)
    }

    /// Makes a file the object's content, holding only a few parts of it in memory.
    pub fn upload(&self, file: &File) -> Result<()> {
        let len = file.metadata().map_err(unreadable)?.len();
        if len <= MIN_PART {
            return self.write(read(file, 0, len)?);
        }
        let (server, path) = (self.server(), &key(self.path())?);
        let bucket = server.bucket()?;
        let begin = || bucket.request(|store| async move { store.create_multipart(path).await });
        let upload = &block_on(retried(self, Duration::ZERO, begin))?;
        block_on(self.send_parts(bucket, (path, upload), file, len)).inspect_err(|_| {
            // The parts would be kept, and billed, though no listing shows them.
            let abort = bucket.request(|store| async move { store.abort_multipart(path, upload).await });
            _ = block_on(within(self.options().timeout, abort));
        })
    }

    async fn send_parts(
        &self,
        bucket: &Bucket,
        (path, upload): (&Path, &String),
        file: &File,
        len: u64,
    ) -> Result<()> {
        let size = len.div_ceil(MAX_PARTS).max(MIN_PART);
        let send = |number: u64| async move {
            let payload = &PutPayload::from(read(file, number * size, size.min(len - number * size))?);
            let put = || {
                bucket.request(|store| async move {
                    store.put_part(path, upload, number as usize, payload.clone()).await
                })
            };
            retried(self, time_for(payload), put).await
        };
        let parts: &Vec<_> = &futures_util::stream::iter(0..len.div_ceil(size))
            .map(send)
            .buffered(PARTS_AT_ONCE)
            .try_collect()
            .await?;
        let join = || {
            bucket.request(|store| async move { store.complete_multipart(path, upload, parts.clone()).await })
        };
        retried(self, JOINING, join).await.map(drop)
    }

    /// Has the server copy it to another object of the same bucket.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        let (server, from, to) = (self.server(), &key(self.path())?, &key(target.path())?);
        let bucket = server.bucket()?;
        block_on(retried(self, JOINING, || bucket.request(|store| async move { store.copy(from, to).await })))
    }

    /// Deletes the object. It is no fault if there is no such object.
    pub fn delete(&self) -> Result<()> {
        let (server, path) = (self.server(), &key(self.path())?);
        let bucket = server.bucket()?;
        match block_on(retried(self, Duration::ZERO, || {
            bucket.request(|store| async move { store.delete(path).await })
        })) {
            Err(error) if error.kind == Kind::NotFound => Ok(()),
            other => other,
        }
    }
}

fn time_for(payload: &PutPayload) -> Duration {
    Duration::from_secs(payload.content_length() as u64 / SLOWEST_UPLOAD)
}

fn read(file: &File, start: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes).map_err(unreadable)
}

fn unreadable(error: std::io::Error) -> Error {
    Error::new(
        Kind::Failed,
        format!("cannot read back its temporary file: {error}"),
        "check the disk of TMPDIR",
    )
}
