//! Turns the bytes of one field into a value, and back. It knows nothing of files, threads or batches.
//!
//! - [`codec`] picks a format by a field's name, and has text, JSON, MessagePack, CBOR and arrays.
//! - [`image`] decodes, crops, resizes and encodes pictures.
//! - `audio` decodes and resamples windows of sound.
//! - [`container`] reads the outline of MP4, Matroska and AVI files, which hold both sound and video.
//! - [`helper`] is how the bindings supply decoders for rare formats.
//!
//! Invariant: a result depends on the bytes and the settings alone, and bad bytes give an error and never a panic.

#[cfg(feature = "audio")]
pub mod audio;
pub mod codec;
pub mod container;
pub mod helper;
pub mod image;
