//! Changes the rate of a window, to the very values that it has when the whole sound is resampled.
//!
//! The filter works in blocks that lie on a grid from the sound's start, and a value depends on two of them alone.

use std::cell::RefCell;
use std::ops::Range;

use rubato::audioadapter_buffers::direct::SequentialSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

use tarfeed_base::error::{Error, Result};

/// The fewest taps at the lower rate. They keep 92% of its band, as soxr does by default.
const MIN_TAPS: usize = 256;
/// How many pairs of rates a thread keeps the filter of.
const MAX_KEPT: usize = 8;

thread_local! {
    static KEPT: RefCell<Vec<Filter>> = const { RefCell::new(Vec::new()) };
}

/// The filter from one rate to another.
pub(super) struct Filter {
    rates: [usize; 2],
    fft: Fft<f32>,
    block: Vec<f32>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::internal(format!("resampling failed ({error})"))
}

impl Filter {
    /// Lends out the filter for these rates, which is slow to make.
    pub(super) fn with<T>(from: u32, to: u32, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let rates = [from as usize, to as usize];
        KEPT.with_borrow_mut(|kept| {
            let known = kept.iter().position(|filter| filter.rates == rates);
            let filter = known.map_or_else(|| Self::new(rates), |at| Ok(kept.remove(at)))?;
            kept.truncate(MAX_KEPT - 1);
            kept.insert(0, filter);
            work(&mut kept[0])
        })
    }

    fn new(rates @ [from, to]: [usize; 2]) -> Result<Self> {
        let (mut divisor, mut rest) = (from, to);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        // The delay is half a block, so blocks are even at both rates.
        let periods = MIN_TAPS.div_ceil(from.min(to) / divisor).max(2).next_power_of_two();
        let (size, window) = (periods * from / divisor, WindowFunction::BlackmanHarris2);
        let fft = Fft::new_custom(from, to, size, 1, 1, window, FixedSync::Both).map_err(failed)?;
        Ok(Self { rates, block: vec![0.0; fft.fft_size_out()], fft })
    }

    /// Returns the positions before resampling that `window` depends on. They may lie outside the sound.
    pub(super) fn input_for(&self, window: &Range<u64>) -> Range<i64> {
        let (size_in, size_out) = (self.fft.fft_size_in() as i64, self.block.len() as i64);
        let block = |position: u64| (position as i64 + size_out / 2) / size_out;
        (block(window.start) - 1) * size_in..(block(window.end - 1) + 1) * size_in
    }

    /// Fills `output`, which starts at `start`, from the values at the positions that [`Filter::input_for`] gave.
    pub(super) fn run(&mut self, input: &[f32], start: u64, mut output: &mut [f32]) -> Result<()> {
        let (size_in, size_out) = (self.fft.fft_size_in(), self.block.len());
        // The first block only fills the filter.
        let mut unwanted = size_out + (start as usize + size_out / 2) % size_out;
        for block in input.chunks_exact(size_in) {
            let source = SequentialSlice::new(block, 1, size_in).map_err(failed)?;
            let mut target = SequentialSlice::new_mut(&mut self.block, 1, size_out).map_err(failed)?;
            self.fft.process_into_buffer(&source, &mut target, None).map_err(failed)?;
            let wanted = &self.block[unwanted.min(size_out)..];
            unwanted = unwanted.saturating_sub(size_out);
            let front;
            (front, output) = output.split_at_mut(wanted.len().min(output.len()));
            front.copy_from_slice(&wanted[..front.len()]);
        }
        Ok(())
    }
}
