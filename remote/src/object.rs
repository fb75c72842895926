//! An object by its URL, and the servers behind URLs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::address::{Address, Scheme};
use crate::bucket::Bucket;
use crate::download::{Answer, Download, Part, Reader, Start, Version};
use crate::error::{Error, Result};
use crate::hub::Hub;
use crate::options::Options;
use crate::per_process::PerProcess;
use crate::retry::{Health, retried};
use crate::runtime::{block_on, check_stop};
use crate::{redacted, web};

/// Storage options, and the connections that were made with them. Clones share both.
#[derive(Clone, Default)]
pub struct Storage(Arc<Shared>);

#[derive(Default)]
struct Shared {
    options: Arc<Options>,
    /// By the root of their addresses.
    servers: PerProcess<Mutex<HashMap<Box<str>, Arc<Server>>>>,
}

pub(crate) struct Server {
    pub(crate) health: Arc<Health>,
    /// An error if the options make no sense for it.
    protocol: Result<Protocol>,
}

enum Protocol {
    Web,
    Hub(Hub),
    Bucket(Bucket),
}

/// Some of a listing: paths, and how to ask for more.
pub(crate) struct Page {
    pub(crate) files: Vec<String>,
    pub(crate) next: Option<String>,
}

impl Storage {
    /// Refuses an option that no provider knows.
    pub fn new(options: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        Ok(Self(Arc::new(Shared { options: Arc::new(Options::new(options)?), servers: PerProcess::new() })))
    }

    /// Makes no request.
    pub fn object(&self, url: &str) -> Result<Object> {
        Ok(self.at(Address::parse(url)?))
    }

    fn at(&self, address: Address) -> Object {
        Object(Arc::new(Inner { storage: self.clone(), address, shortcut: web::Shortcut::default() }))
    }
}

impl Server {
    fn new(address: &Address, options: &Arc<Options>) -> Self {
        let health = Arc::<Health>::default();
        let protocol = match address.scheme {
            Scheme::Web => Ok(Protocol::Web),
            Scheme::Hub => Ok(Protocol::Hub(Hub::new(address, options))),
            _ => Bucket::new(address, options.clone(), health.clone()).map(Protocol::Bucket),
        };
        Self { health, protocol }
    }

    fn protocol(&self) -> Result<&Protocol> {
        self.protocol.as_ref().map_err(Error::clone)
    }

    pub(crate) fn bucket(&self) -> Result<&Bucket> {
        match self.protocol()? {
            Protocol::Bucket(bucket) => Ok(bucket),
            _ => Err(Error::usage(
                "only buckets can be written to",
                "use an s3, gs or az URL, or a local path",
            )),
        }
    }
}

/// What a URL names. It need not exist.
#[derive(Clone)]
pub struct Object(Arc<Inner>);

struct Inner {
    storage: Storage,
    address: Address,
    shortcut: web::Shortcut,
}

impl Object {
    /// Its URL without credentials or query, which is fit to show.
    pub fn name(&self) -> String {
        redacted(&self.secret_url()).into_owned()
    }

    /// Its whole URL, which is not.
    pub fn secret_url(&self) -> String {
        self.0.address.url()
    }

    /// The same for every signed URL of one object. It is to be hashed, and never shown.
    pub fn identity(&self) -> String {
        self.0.address.unsigned_url()
    }

    /// What follows the host, the bucket or the repository.
    pub fn path(&self) -> &str {
        &self.0.address.path
    }

    /// The object of the same server and query that has this [`path`](Self::path).
    pub fn with_path(&self, path: &str) -> Self {
        self.0.storage.at(self.0.address.with_path(path))
    }

    /// The object of the same server and query that a file name leads to from this one's folder.
    pub fn beside(&self, name: &str) -> Self {
        self.0.storage.at(self.0.address.beside(name))
    }

    /// A web server has no listings.
    pub fn can_be_listed(&self) -> bool {
        self.0.address.scheme != Scheme::Web
    }

    /// The paths of all objects whose paths start with `prefix`, in order. Unless `is_deep`, only
    /// of those with no further slash.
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
            files.extend(page.files.into_iter().filter(|path| path.starts_with(prefix)));
            if page.next.is_none() || page.next == next {
                files.sort();
                return Ok(files);
            }
            next = page.next;
            check_stop()?;
        }
    }

    /// Up to `len` bytes from its beginning.
    pub fn start(&self, len: u64) -> Result<Start> {
        check_stop()?;
        block_on(Download::start(self, len))
    }

    /// Exactly `range`, of just this version if one is given.
    pub fn read(&self, range: Range<u64>, version: Option<&Version>) -> Result<Vec<u8>> {
        check_stop()?;
        block_on(Download::range(self, range, version, Vec::new()))
    }

    /// All of this version, or else of the one that is there at the first read.
    pub fn reader(&self, version: Option<&Version>) -> Reader {
        Reader::new(Download::new(self, Part::default(), version))
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.storage.0.options
    }

    pub(crate) fn server(&self) -> Arc<Server> {
        let (Shared { options, servers }, address) = (&*self.0.storage.0, &self.0.address);
        let mut servers = servers.get(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
        match servers.get(&address.root) {
            Some(server) => server.clone(),
            None => {
                servers.entry(address.root.clone()).or_insert(Arc::new(Server::new(address, options))).clone()
            }
        }
    }

    /// One attempt.
    pub(crate) async fn get(&self, part: Part) -> Result<Answer> {
        let (server, shortcut) = (self.server(), &self.0.shortcut);
        match server.protocol()? {
            Protocol::Bucket(bucket) => bucket.get(self.path(), part).await,
            Protocol::Hub(hub) => {
                web::get((&hub.url(self.path()), hub.token.as_deref()), part, shortcut, &server.health).await
            }
            Protocol::Web => web::get((&self.secret_url(), None), part, shortcut, &server.health).await,
        }
    }
}
