//! Changes the rate of a window, to the very values that it has when the whole sound is resampled.
//!
//! A block is transformed, its spectrum is faded out below half of the lower rate, and it is transformed back at the
//! other length. Its margins are dropped, since they wrap round. Blocks lie on a grid from the sound's start.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use tarfeed_base::error::{Error, Result};

/// The middle and the width of the fade, as shares of the lower rate's band. It keeps 91% of that, as soxr does by
/// default, and is down by 115 dB at its edge.
const FADE: (f64, f64) = (0.955, 0.0136);
/// The samples at the lower rate within which the fade's response falls by as much.
const REACH: usize = 140;
/// How many margins a block is long, unless they are long themselves.
const MARGINS: usize = 16;
const LONG_MARGIN: usize = 4096;
/// How many pairs of rates a thread keeps the filter of.
const MAX_KEPT: usize = 8;

thread_local! {
    static KEPT: RefCell<Vec<Filter>> = const { RefCell::new(Vec::new()) };
}

/// The filter from one rate to another.
pub(super) struct Filter {
    rates: [u32; 2],
    /// The samples in each margin of a block, and between its margins, at both rates.
    margins: [usize; 2],
    steps: [usize; 2],
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// The factor for each frequency that is kept.
    gains: Vec<f32>,
}

impl Filter {
    /// Lends out the filter for these rates, which is slow to make.
    pub(super) fn with<T>(rates: [u32; 2], work: impl FnOnce(&Self) -> T) -> T {
        KEPT.with_borrow_mut(|kept| {
            let known = kept.iter().position(|filter| filter.rates == rates);
            let filter = known.map_or_else(|| Self::new(rates), |at| kept.remove(at));
            kept.truncate(MAX_KEPT - 1);
            kept.insert(0, filter);
            work(&kept[0])
        })
    }

    fn new(rates: [u32; 2]) -> Self {
        let [mut divisor, mut rest] = rates;
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        // A margin must be a whole number of samples at both rates.
        let periods = rates.map(|rate| (rate / divisor) as usize);
        let repeats = REACH.div_ceil(periods[0].min(periods[1])).next_power_of_two();
        let margins = periods.map(|period| period * repeats);
        let count = if margins[0].max(margins[1]) < LONG_MARGIN { MARGINS } else { 4 };
        let ([from, to], mut planner) = (margins.map(|margin| margin * count), RealFftPlanner::new());
        let band = from.min(to) / 2;
        let gain = |at: usize| libm::erfc((at as f64 / band as f64 - FADE.0) / FADE.1) / 2.0 / from as f64;
        Self {
            rates,
            margins,
            steps: margins.map(|margin| margin * (count - 2)),
            forward: planner.plan_fft_forward(from),
            inverse: planner.plan_fft_inverse(to),
            gains: (0..band).map(|at| gain(at) as f32).collect(),
        }
    }

    /// Returns the positions before resampling that `window` depends on. They may lie outside the sound.
    pub(super) fn input_for(&self, window: &Range<u64>) -> Range<i64> {
        let ([step, step_after], margin) = (self.steps.map(|step| step as u64), self.margins[0] as i64);
        (window.start / step_after * step) as i64 - margin
            ..(window.end.div_ceil(step_after) * step) as i64 + margin
    }

    /// Fills `output`, which starts at `start`, from the values at the positions that [`Filter::input_for`] gave.
    pub(super) fn run(&self, input: &[f32], start: u64, mut output: &mut [f32]) -> Result<()> {
        let Self { forward, inverse, gains, .. } = self;
        let (mut block, mut spectrum) = (forward.make_input_vec(), forward.make_output_vec());
        let (mut kept, mut result) = (inverse.make_input_vec(), inverse.make_output_vec());
        let mut scratch = vec![Complex32::ZERO; forward.get_scratch_len().max(inverse.get_scratch_len())];
        let failed = |error| Error::internal(format!("resampling failed ({error})"));

        let mut unwanted = start as usize % self.steps[1];
        for values in input.windows(block.len()).step_by(self.steps[0]) {
            block.copy_from_slice(values);
            forward.process_with_scratch(&mut block, &mut spectrum, &mut scratch).map_err(failed)?;
            kept.iter_mut()
                .zip(spectrum.iter().zip(gains))
                .for_each(|(kept, (value, gain))| *kept = value * gain);
            kept[gains.len()..].fill(Complex32::ZERO);
            kept[0].im = 0.0;
            inverse.process_with_scratch(&mut kept, &mut result, &mut scratch).map_err(failed)?;
            let (wanted, front) =
                (&result[self.margins[1]..][std::mem::take(&mut unwanted)..self.steps[1]], output);
            let filled;
            (filled, output) = front.split_at_mut(wanted.len().min(front.len()));
            filled.copy_from_slice(&wanted[..filled.len()]);
        }
        Ok(())
    }
}
