//! Gathers a decoder's output into a window, and mixes its channels on the way.

use std::ops::Range;

use tarfeed_base::error::{Result, unreadable};

/// A stretch of sound that is being filled: a plane for each channel, or one for their mean.
pub(super) struct Planes<'a> {
    values: &'a mut [f32],
    count: usize,
    /// The position of each plane's first value.
    origin: i64,
    /// The positions that are still to come.
    missing: Range<i64>,
}

impl<'a> Planes<'a> {
    /// Splits `values` into `count` planes that start at `origin`. They must cover `wanted`.
    pub(super) fn new(values: &'a mut [f32], count: usize, origin: i64, wanted: Range<u64>) -> Self {
        Self { values, count, origin, missing: wanted.start as i64..wanted.end as i64 }
    }

    pub(super) fn is_mono(&self) -> bool {
        self.count == 1
    }

    pub(super) fn is_full(&self) -> bool {
        self.missing.is_empty()
    }

    /// Takes what is wanted of some channels that start at `position`. They must leave no gap.
    pub(super) fn put(&mut self, position: i64, channels: &[impl AsRef<[f32]>]) -> Result<()> {
        let len = channels.first().map_or(0, |first| first.as_ref().len());
        let (start, end) = (self.missing.start, self.missing.end.min(position + len as i64));
        if end <= start {
            return Ok(());
        }
        if position > start || !(self.is_mono() || channels.len() == self.count) {
            return Err(unreadable(format!("the sound is damaged: a part is missing at sample {start}")));
        }
        self.missing.start = end;
        let (len, plane_len) = ((end - start) as usize, self.values.len() / self.count);
        let mut sources = channels.iter().map(|it| &it.as_ref()[(start - position) as usize..][..len]);
        for (plane, source) in self.values.chunks_exact_mut(plane_len).zip(&mut sources) {
            plane[(start - self.origin) as usize..][..len].copy_from_slice(source);
        }
        if channels.len() > self.count {
            let (mean, share) =
                (&mut self.values[(start - self.origin) as usize..][..len], 1.0 / channels.len() as f32);
            sources.for_each(|source| mean.iter_mut().zip(source).for_each(|(sum, value)| *sum += value));
            mean.iter_mut().for_each(|sum| *sum *= share);
        }
        Ok(())
    }
}
