//! Reads and writes objects in buckets and on web servers.
//!
//! Every call blocks, is safe after a fork, and can be stopped through [`cancel_when`](tarfeed_base::cancel::cancel_when). All requests follow one
//! retry policy, and no error or name that leaves this crate holds a credential.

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
mod listing;
mod object;
mod options;
mod redirect;
mod retry;
mod runtime;
mod transport;
mod upload;
mod web;

pub use address::{is_scheme, is_url};
pub use ahead::{Fetch, RequestLimiter};
pub use answer::Version;
pub use download::{Reader, Start};
pub use error::{Error, Kind, Result, failed_to};
pub use object::{Object, Storage};
