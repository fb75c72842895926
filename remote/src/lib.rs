//! Reads and writes objects in buckets and on web servers.
//!
//! - `object` is what a URL names, with `address` parsing the URL and `options` the user's settings.
//! - `download` reads objects, `upload` writes them, and `listing` lists them, past any `odd_keys`.
//! - `ahead` fetches ranges in the background, into buffers from `buffer_pool`.
//! - `bucket`, `hub` and `web` are the protocols, and `answer` is what they all return.
//! - `providers` sets up each cloud's client, with `aws_profile` and its `ini` files, and with `issuer` for
//!   credentials that are renewed.
//! - `transport` sends one request on the threads of `runtime`, `redirect` says where it may lead, and `trust` to whom.
//! - `error` tells which failures may pass, `retry` tries again, and `health` records how each server has fared.
//!
//! Invariant: every wait blocks, is safe after a fork, and can be cancelled through
//! [`cancel_when`](tarfeed_base::cancel::cancel_when). All requests follow one retry policy, and no error or name that
//! leaves this crate holds a credential, but for an object's `secret_url` and `identity`, which are never shown.

mod address;
mod ahead;
mod answer;
mod aws_profile;
mod bucket;
mod buffer_pool;
mod download;
mod error;
mod health;
mod hub;
mod ini;
mod issuer;
mod listing;
mod object;
mod odd_keys;
mod options;
mod providers;
mod redirect;
mod retry;
mod runtime;
mod transport;
mod trust;
mod upload;
mod web;

pub use address::{is_scheme, is_url};
pub use ahead::{Fetch, RequestLimiter};
pub use answer::Version;
pub use download::{Reader, Start};
pub use error::{Error, Kind, Result, failed_to};
pub use object::{Object, Storage};
