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

// The parts, each of which uses only those after it (`output` and `sampler` stand side by side):
// - `api` is what programs call: opening data, reading its columns, building and driving a loader, and writing shards.
// - `executor` has the threads that fetch bytes and fill batches.
// - `output` has the specs, each of which turns one field of every sample into an output of a batch.
// - `sampler` says which samples make each step, and saves and loads the position in a run.
// - `dataset` has the sources, and the stages that make one dataset of another.
// - `order` has the shuffles, the buckets and the packing, and cuts a run's positions into steps. It does no I/O.
//
// Invariant: a batch is a function of the data, the settings and its step. Threads only decide when it is ready.
mod api;
mod dataset;
mod executor;
mod order;
mod output;
mod sampler;

pub use api::builder::LoaderBuilder;
pub use api::grouping::Packing;
#[doc(hidden)]
pub use api::internal;
pub use api::loader::{Batches, Loader};
pub use api::open::{OpenOptions, open, stream};
pub use api::samples::{Reading, Samples};
pub use api::writer::ShardWriter;
pub use dataset::stages::Decode;
pub use dataset::{Dataset, Graph, concat, from_rows, mix};
pub use executor::Closing;
#[doc(hidden)]
pub use executor::Ready;
pub use executor::bad_samples::OnError;
pub use executor::stats::{Bottleneck, StageTimes, Stats};
pub use order::{AspectBuckets, Buckets, LengthBuckets, Shuffle, Tail};
pub use output::batch::{Batch, Column};
#[doc(hidden)]
pub use output::memory;
pub use output::{ArrayField, BoxFormat, Boxes, Bytes, Field, Float, Image, Int, Json, Shape, Start, Text};
#[cfg(feature = "audio")]
pub use output::{Audio, Duration};
pub use tarfeed_base::error::{Error, ErrorKind, Result};
pub use tarfeed_base::value::array::{Array, DType, Element};
#[doc(hidden)]
pub use tarfeed_base::value::foreign;
pub use tarfeed_base::value::{Blob, Sample, Str, Value};
pub use tarfeed_media::image::{Crop, Interpolation, Layout, Mode, Size, augment};
pub use tarfeed_shards::shard::{OpenProgress, Shard};
