//! Reads and writes objects in buckets and on web servers.
//!
//! Every call blocks, is safe after a fork, and can be stopped through [`stop_when`]. All requests follow one
//! retry policy, and no error or name that leaves this crate holds a credential.

mod address;
mod ahead;
mod aws_profile;
mod bucket;
mod download;
mod error;
mod hub;
mod object;
mod open_files;
mod options;
mod per_process;
mod redact;
mod redirect;
mod retry;
mod runtime;
mod spare;
mod transport;
mod upload;
mod web;

pub use address::{is_scheme, is_url};
pub use ahead::{Fetch, Lane};
pub use download::{Reader, Start, Version};
pub use error::{Error, Kind, Result};
pub use object::{Object, Storage};
pub use open_files::open_file_limit;
pub use per_process::{PerProcess, fork_generation};
pub use redact::redacted;
pub use runtime::{Watch, check_stop, stop_when};
