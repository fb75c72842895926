//! Reads WebDataset tar shards as they are, and makes training batches of them.
//!
//! ```no_run
//! use tarfeed::{Crop, Image, Int, Loader, Shuffle};
//!
//! let data = tarfeed::open("train-{000000..001023}.tar")?;
//! let mut loader = Loader::builder(data, 256)
//!     .field("image", Image::new(224).crop(Crop::Random).flip(true))
//!     .field("label", Int::new("cls"))
//!     .shuffle(Shuffle::Full)
//!     .build()?;
//! for _epoch in 0..90 {
//!     for batch in &mut loader {
//!         let batch = batch?;
//!         let pixels: &[u8] = batch.array("image")?.as_slice()?;
//!         let labels: &[i64] = batch.array("label")?.as_slice()?;
//!         assert_eq!(pixels.len(), labels.len() * 3 * 224 * 224);
//!     }
//! }
//! # Ok::<(), tarfeed::Error>(())
//! ```

mod array;
mod bad_samples;
mod batch;
mod builder;
mod dataset;
mod engine;
mod error;
mod fields;
mod image;
mod index;
mod io;
mod loader;
pub mod memory;
mod open;
mod order;
mod position;
mod shard;
mod source;
mod state;
mod stats;
mod tar;

pub use array::{Array, DType, Element};
pub use bad_samples::OnError;
pub use batch::{Batch, Column};
pub use builder::LoaderBuilder;
pub use dataset::{Dataset, Sample};
pub use engine::Ready;
pub use error::{Error, ErrorKind, Result};
pub use fields::{Bytes, Field, Int};
pub use image::{Crop, Image, Interpolation, Layout, Mode, Size};
pub use loader::{Batches, Loader};
pub use open::{OpenOptions, OpenProgress, open};
pub use order::{Shuffle, Tail};
pub use shard::{Blob, Shard};
pub use stats::{Bottleneck, StageTimes, Stats};
