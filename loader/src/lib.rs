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
//!
//! What these pages do not show serves the command and the Python bindings, and may change in any release.

mod array;
mod bad_samples;
mod batch;
mod budget;
mod builder;
mod call_lock;
mod codec;
mod compression;
mod course;
mod dataset;
mod engine;
mod error;
mod escape;
mod fields;
#[doc(hidden)]
pub mod foreign;
mod image;
mod index;
#[doc(hidden)]
pub mod internal;
mod io;
mod launcher;
mod lines;
mod loader;
mod members;
#[doc(hidden)]
pub mod memory;
mod open;
mod order;
mod room;
mod shard;
mod source;
mod stages;
mod stats;
mod stop;
mod stream;
mod tar;
mod text;
mod threads;
mod value;
mod writer;

pub use array::{Array, DType, Element};
pub use bad_samples::OnError;
pub use batch::{Batch, Column};
pub use builder::LoaderBuilder;
pub use dataset::{Dataset, Graph, Reading, Samples, concat, from_rows, mix};
pub use engine::Closing;
#[doc(hidden)]
pub use engine::Ready;
pub use error::{Error, ErrorKind, Result};
pub use fields::{ArrayField, Bytes, Field, Float, Image, Int, Json, Text};
pub use image::{Crop, Interpolation, Layout, Mode, Size};
pub use loader::{Batches, Loader};
pub use open::{OpenOptions, open, stream};
pub use order::{Shuffle, Tail};
pub use shard::{OpenProgress, Shard};
pub use stages::Decode;
pub use stats::{Bottleneck, StageTimes, Stats};
pub use value::{Blob, Sample, Str, Value};
pub use writer::ShardWriter;
