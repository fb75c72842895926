//! Bilinear and bicubic resizing of RGBX pixels with AVX2: the cases that nearly every training run spends time in.
//!
//! It gives the same bytes as `fast_image_resize`, which serves all other cases and CPUs, so it rounds
//! as that does: 16-bit weights, rows first, a byte between the passes. It is faster because it
//! allocates less, gives each column equally many taps, and hands over a row while that is in cache.

use std::arch::x86_64::*;
use std::ops::Range;

use super::Sink;
use super::weights::{Filter, Weights};

const PIXEL: usize = 4;
const VECTOR: usize = 32;
/// Output pixels in one vector.
const BLOCK: usize = VECTOR / PIXEL;

/// Rows of pixels that begin `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct InputPixels<'a> {
    pub(super) pixels: &'a [u8],
    pub(super) stride: usize,
    pub(super) width: usize,
    pub(super) height: usize,
}

/// A resizer, which exists only where the CPU has AVX2.
pub(super) struct Convolver {
    rows: Weights,
    columns: Weights,
    /// Where in `line` each output pixel's taps begin, in blocks.
    block_starts: Vec<[usize; BLOCK]>,
    /// The weights of pixels n and n + 4, once for each channel, for each block and each pair of taps.
    block_weights: Vec<[__m256i; BLOCK / 2]>,
    /// One row after the first pass, with room for the second to read past its end.
    line: Vec<u8>,
    /// The furthest pixel of `line` at which taps begin.
    last_start: usize,
    /// That row after the second pass.
    row: Vec<[u8; VECTOR]>,
}

impl Convolver {
    pub(super) fn detect() -> Option<Self> {
        let (rows, columns, block_starts, block_weights, line, last_start, row) = Default::default();
        is_x86_feature_detected!("avx2").then_some(Self {
            rows,
            columns,
            block_starts,
            block_weights,
            line,
            last_start,
            row,
        })
    }

    /// Returns whether [`Convolver::resize`] takes a source this wide.
    pub(super) fn accepts(width: usize) -> bool {
        width >= BLOCK
    }

    /// Resizes the part `[x, y]` of `source` to a width and a height, and hands it over row by row.
    pub(super) fn resize(
        &mut self,
        source: InputPixels,
        window: (Filter, &[Range<f64>; 2]),
        mirror: bool,
        size: (usize, usize),
        sink: Sink,
    ) {
        // SAFETY: only `detect` makes a `Self`, and only if the CPU has AVX2.
        unsafe { self.resize_with_avx2(source, window, mirror, size, sink) }
    }

    #[target_feature(enable = "avx2")]
    fn resize_with_avx2(
        &mut self,
        source: InputPixels,
        (filter, [x, y]): (Filter, &[Range<f64>; 2]),
        mirror: bool,
        (width, height): (usize, usize),
        sink: Sink,
    ) {
        self.rows.compute(filter, y, source.height, height);
        self.columns.compute(filter, x, source.width, width);
        self.arrange_columns(width, mirror);
        self.line.resize((source.width + 2 * self.columns.pairs_each + 2) * PIXEL, 0);
        self.row.resize(self.block_starts.len(), [0; VECTOR]);
        let mut taps = Vec::new();
        for number in 0..height {
            // Fixed counts let the compiler keep the usual few rows and weights in registers.
            match self.rows.pairs_used(number) {
                1 => blend_rows(self.taps::<1>(source, number), self.rows.fraction_bits, &mut self.line),
                2 => blend_rows(self.taps::<2>(source, number), self.rows.fraction_bits, &mut self.line),
                3 => blend_rows(self.taps::<3>(source, number), self.rows.fraction_bits, &mut self.line),
                4 => blend_rows(self.taps::<4>(source, number), self.rows.fraction_bits, &mut self.line),
                pairs => {
                    taps.clear();
                    taps.extend((0..pairs).map(|pair| self.tap(source, number, pair)));
                    blend_rows(&taps, self.rows.fraction_bits, &mut self.line);
                }
            }
            match self.columns.pairs_each {
                1 => self.blend_columns::<1>(),
                2 => self.blend_columns::<2>(),
                3 => self.blend_columns::<3>(),
                4 => self.blend_columns::<4>(),
                5 => self.blend_columns::<5>(),
                6 => self.blend_columns::<6>(),
                _ => self.blend_columns::<0>(),
            }
            sink(number * width, &self.row.as_flattened()[..width * PIXEL]);
        }
    }

    #[target_feature(enable = "avx2")]
    fn arrange_columns(&mut self, width: usize, mirror: bool) {
        let Self { columns, block_starts, block_weights, .. } = self;
        block_starts.resize(width.div_ceil(BLOCK), [0; BLOCK]);
        block_weights.resize(block_starts.len() * columns.pairs_each, [_mm256_setzero_si256(); BLOCK / 2]);
        let blocks = block_starts.iter_mut().zip(block_weights.chunks_exact_mut(columns.pairs_each));
        for (first, (starts, weights)) in (0..).step_by(BLOCK).zip(blocks) {
            let output = |n: usize| {
                if mirror { (width - 1).saturating_sub(first + n) } else { (first + n).min(width - 1) }
            };
            for (n, start) in starts.iter_mut().enumerate() {
                *start = columns.start(output(n)) * PIXEL;
            }
            for (pair, weights) in weights.iter_mut().enumerate() {
                let spread = |n: usize| _mm_set1_epi32(columns.pair(output(n), pair));
                for (n, weights) in weights.iter_mut().enumerate() {
                    *weights = _mm256_set_m128i(spread(n + 4), spread(n));
                }
            }
        }
        self.last_start = self.columns.start(width - 1);
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn tap<'a>(&self, source: InputPixels<'a>, number: usize, pair: usize) -> Tap<'a> {
        let row =
            |at: usize| &source.pixels[at.min(source.height - 1) * source.stride..][..source.width * PIXEL];
        let first = self.rows.start(number) + 2 * pair;
        (row(first), row(first + 1), _mm256_set1_epi32(self.rows.pair(number, pair)))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn taps<'a, const PAIRS: usize>(&self, source: InputPixels<'a>, number: usize) -> [Tap<'a>; PAIRS] {
        let mut taps = [self.tap(source, number, 0); PAIRS];
        for (pair, tap) in taps.iter_mut().enumerate().skip(1) {
            *tap = self.tap(source, number, pair);
        }
        taps
    }

    /// Does the second pass, from `line` to `row`. `PAIRS` is the number of pairs of taps, or 0 for any number.
    #[target_feature(enable = "avx2")]
    fn blend_columns<const PAIRS: usize>(&mut self) {
        let pairs = if PAIRS == 0 { self.columns.pairs_each } else { PAIRS };
        // From four pixels, the channels of the first or last two, side by side as 16-bit numbers.
        let first_two = _mm256_broadcastsi128_si256(_mm_setr_epi8(
            0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1,
        ));
        let last_two = _mm256_or_si256(first_two, _mm256_set1_epi8(8));
        let (line, bits) =
            (&self.line[..(self.last_start + 4 * pairs.div_ceil(2)) * PIXEL], self.columns.fraction_bits);

        let blocks = self.block_starts.iter().zip(self.block_weights.chunks_exact(pairs));
        for ((starts, weights), output) in blocks.zip(&mut self.row) {
            let mut sums = [half(bits); 4];
            for (group, weights) in weights.chunks(2).enumerate() {
                for (n, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: starts never decrease, and `line` reaches to the end of the last one's taps.
                    let pixels = unsafe {
                        let at = |n: usize| line.as_ptr().add(starts[n] + group * 4 * PIXEL).cast();
                        _mm256_loadu2_m128i(at(n + 4), at(n))
                    };
                    for (weights, pick) in weights.iter().zip([first_two, last_two]) {
                        *sum = _mm256_add_epi32(
                            *sum,
                            _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, pick), weights[n]),
                        );
                    }
                }
            }
            *output = to_bytes(sums, bits);
        }
    }
}

/// Two neighbouring rows, and their weights.
type Tap<'a> = (&'a [u8], &'a [u8], __m256i);

/// Fills as much of `line` as the taps' rows are long.
#[inline]
#[target_feature(enable = "avx2")]
fn blend_rows<'a>(taps: impl AsRef<[Tap<'a>]>, bits: i32, line: &mut [u8]) {
    let line = &mut line[..taps.as_ref()[0].0.len()];
    let (zero, last) = (_mm256_setzero_si256(), line.len() - VECTOR);
    assert!(
        line.len() >= VECTOR && taps.as_ref().iter().all(|tap| tap.0.len().min(tap.1.len()) >= line.len())
    );
    // The last vector overlaps the one before, so that nothing is read past a row's end.
    for at in (0..line.len().div_ceil(VECTOR)).map(|vector| (vector * VECTOR).min(last)) {
        let mut sums = [half(bits); 4];
        for &(upper, lower, weights) in taps.as_ref() {
            // SAFETY: `at` is at most `last`, and the rows were checked to be as long as `line`.
            let load = |row: &[u8]| unsafe { _mm256_loadu_si256(row.as_ptr().add(at).cast()) };
            let (low, high) = (
                _mm256_unpacklo_epi8(load(upper), load(lower)),
                _mm256_unpackhi_epi8(load(upper), load(lower)),
            );
            let widened = [
                _mm256_unpacklo_epi8(low, zero),
                _mm256_unpackhi_epi8(low, zero),
                _mm256_unpacklo_epi8(high, zero),
                _mm256_unpackhi_epi8(high, zero),
            ];
            for (sum, values) in sums.iter_mut().zip(widened) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(values, weights));
            }
        }
        line[at..][..VECTOR].copy_from_slice(&to_bytes(sums, bits));
    }
}

/// Returns what a sum starts from, so that dropping its fraction rounds it.
#[inline]
#[target_feature(enable = "avx2")]
fn half(bits: i32) -> __m256i {
    _mm256_set1_epi32(1 << (bits - 1))
}

#[inline]
#[target_feature(enable = "avx2")]
fn to_bytes([a, b, c, d]: [__m256i; 4], bits: i32) -> [u8; VECTOR] {
    let whole = |sum| _mm256_srav_epi32(sum, _mm256_set1_epi32(bits));
    let packed =
        _mm256_packus_epi16(_mm256_packs_epi32(whole(a), whole(b)), _mm256_packs_epi32(whole(c), whole(d)));
    zerocopy::transmute!(packed)
}
