//! An object by its URL, and the servers behind URLs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::address::{Address, Scheme};
use crate::answer::{Answer, Attempt, Part};
use crate::bucket::Bucket;
use crate::error::{Error, Result};
use crate::health::Health;
use crate::hub::Hub;
use crate::options::Options;
use crate::web;
use tarfeed_base::fork::PerProcess;
use tarfeed_base::redact::redacted;
use tarfeed_base::sync::Unpoisoned;

/// Storage options, and the connections that were made with them. Clones share both.
#[derive(Clone, Default)]
pub struct Storage(Arc<Shared>);

#[derive(Default)]
struct Shared {
    options: Arc<Options>,
    /// The servers, by the root of their addresses.
    servers: PerProcess<Mutex<HashMap<Box<str>, Arc<Server>>>>,
}

pub(crate) struct Server {
    pub(crate) health: Arc<Health>,
    /// How to talk to it, or an error if the options make no sense for it.
    protocol: Result<Protocol>,
}

pub(crate) enum Protocol {
    Web,
    Hub(Hub),
    Bucket(Bucket),
}

impl Storage {
    /// Takes the user's storage options, and refuses one that no provider knows.
    pub fn new(options: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        Ok(Self(Arc::new(Shared { options: Arc::new(Options::new(options)?), servers: PerProcess::new() })))
    }

    /// Returns the object that a URL names. It makes no request.
    pub fn object(&self, url: &str) -> Result<Object> {
        Ok(self.at(Address::parse(url)?))
    }

    fn at(&self, address: Address) -> Object {
        Object(Arc::new(Inner { storage: self.clone(), address, route: PerProcess::new() }))
    }
}

impl Server {
    fn new(address: &Address, options: &Arc<Options>) -> Self {
        let health = Arc::<Health>::default();
        let protocol = match address.scheme {
            Scheme::Web => Ok(Protocol::Web),
            Scheme::Hub => Hub::new(address, options).map(Protocol::Hub),
            _ => Bucket::new(address, options.clone(), health.clone()).map(Protocol::Bucket),
        };
        Self { health, protocol }
    }

    pub(crate) fn protocol(&self) -> Result<&Protocol> {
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
    route: PerProcess<web::Route>,
}

impl Object {
    /// Returns its URL without credentials or query, which is fit to show.
    pub fn name(&self) -> String {
        redacted(&self.secret_url()).into_owned()
    }

    /// Returns its whole URL, which is not fit to show.
    pub fn secret_url(&self) -> String {
        self.0.address.url()
    }

    /// Returns a name that is the same for every signed URL of one object. It is to be hashed, and never shown.
    pub fn identity(&self) -> String {
        self.0.address.unsigned_url()
    }

    /// Returns what follows the host, the bucket or the repository.
    pub fn path(&self) -> &str {
        &self.0.address.path
    }

    /// Returns the object of the same server and query that has this [`path`](Self::path).
    pub fn with_path(&self, path: &str) -> Self {
        self.0.storage.at(self.0.address.with_path(path))
    }

    /// Returns the object of the same server and query that a file name leads to from this one's folder.
    pub fn beside(&self, name: &str) -> Self {
        self.0.storage.at(self.0.address.beside(name))
    }

    /// Returns whether its server has listings, which a web server does not.
    pub fn can_be_listed(&self) -> bool {
        self.0.address.scheme != Scheme::Web
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.storage.0.options
    }

    pub(crate) fn server(&self) -> Arc<Server> {
        let (Shared { options, servers }, address) = (&*self.0.storage.0, &self.0.address);
        let mut servers = servers.get(Mutex::default).lock().unpoisoned();
        match servers.get(&address.root) {
            Some(server) => server.clone(),
            None => {
                servers.entry(address.root.clone()).or_insert(Arc::new(Server::new(address, options))).clone()
            }
        }
    }

    /// Makes one attempt to request a part of it.
    pub(crate) async fn get(&self, part: Part, attempt: Attempt) -> Result<Answer> {
        let (server, route) = (self.server(), self.0.route.get(web::Route::default));
        let (url, hub) = match server.protocol()? {
            Protocol::Bucket(bucket) => return bucket.get(self.path(), part).await,
            Protocol::Hub(hub) => (hub.url(self.path()), Some(hub)),
            Protocol::Web => (self.secret_url(), None),
        };
        let request = || web::request(&url, hub.and_then(Hub::token).as_deref());
        web::Get { request, part, route, health: &server.health }.run(hub.is_some(), attempt).await
    }
}
