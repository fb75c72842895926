//! Turns the bytes of one field into a value, and back. It knows nothing of files, threads or batches.
//!
//! - [`codec`] picks a format by a field's name, and has text, JSON, MessagePack, CBOR and arrays.
//! - [`image`] decodes, crops, resizes and encodes pictures.
//!
//! Invariant: a result depends on the bytes and the settings alone, and bad bytes give an error and never a panic.

pub mod codec;
pub mod image;
