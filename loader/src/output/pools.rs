//! The pools from which a loader's batches get their memory.

use std::sync::Arc;

use super::BatchSchema;
use super::memory::{BatchMemory, BufferPool, DeviceDecoder};
use tarfeed_base::error::Result;

/// The pools for the batches of one schema.
#[derive(Default)]
pub(crate) struct Pools {
    /// A pool for each array of a fixed shape.
    pub(crate) fixed: Vec<Box<dyn BufferPool>>,
    /// A pool for each ragged output. Their rows are single bytes.
    pub(crate) ragged: Vec<Box<dyn BufferPool>>,
    /// What decodes pictures into them on their device.
    pub(crate) decoder: Option<Arc<dyn DeviceDecoder>>,
}

impl Pools {
    /// Returns the pools of each bucket's schema. They all share buffers that fit the largest, so that memory does not
    /// grow with the number of buckets.
    pub(crate) fn for_buckets(
        schemas: &[Arc<BatchSchema>],
        memory: &dyn BatchMemory,
        spares: usize,
    ) -> Result<Arc<[Self]>> {
        let largest =
            |array: usize| schemas.iter().map(|schema| schema.arrays[array].row_bytes()).max().unwrap_or(0);
        let fixed = (0..schemas[0].arrays.len()).map(|array| memory.pool(largest(array), spares));
        let ragged = schemas[0].ragged_outputs().map(|_| memory.pool(1, spares));
        let (fixed, ragged) = (fixed.collect::<Result<Vec<_>>>()?, ragged.collect::<Result<Vec<_>>>()?);
        let decoder = memory.decoder();
        let of_schema = |schema: &Arc<BatchSchema>| Self {
            fixed: fixed
                .iter()
                .zip(&schema.arrays)
                .map(|(all, it)| all.for_rows(it.row_bytes(), it.deferred.as_ref()))
                .collect(),
            ragged: ragged.iter().map(|all| all.for_rows(1, None)).collect(),
            decoder: decoder.clone(),
        };
        Ok(schemas.iter().map(of_schema).collect())
    }
}
