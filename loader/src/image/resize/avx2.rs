//! Bilinear resizing of RGBX pixels with AVX2: the case that nearly every training run spends time in.
//!
//! It gives the same bytes as `fast_image_resize`, which serves all other cases and CPUs, so it rounds
//! as that does: 16-bit weights, rows first, a byte between the passes. It is faster because it
//! allocates less, gives each pixel equally many taps, and finishes a row while that is in cache.

use std::arch::x86_64::*;
use std::ops::Range;

const PIXEL: usize = 4;
const VECTOR: usize = 32;
/// Output pixels in one vector.
const BLOCK: usize = VECTOR / PIXEL;
const MOST_FRACTION_BITS: i32 = 21;

/// Rows of pixels that begin `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) pixels: &'a [u8],
    pub(super) stride: usize,
    pub(super) width: usize,
    pub(super) height: usize,
}

/// For each output pixel along one axis, the first source pixel and `taps` weights from there on.
#[derive(Default)]
struct Weights {
    taps: usize,
    fraction_bits: i32,
    starts: Vec<usize>,
    exact: Vec<f64>,
    /// Two neighbouring weights in each element, as `madd` wants them.
    pairs: Vec<i32>,
}

impl Weights {
    /// Taps past the source's `len` pixels get no weight.
    #[target_feature(enable = "avx2")]
    fn compute(&mut self, window: &Range<f64>, len: usize, outputs: usize) {
        let scale = (window.end - window.start) / outputs as f64;
        let (radius, slope) = (scale.max(1.0), 1.0 / scale.max(1.0));
        self.taps = radius.ceil() as usize * 2;
        self.starts.clear();
        self.exact.resize(outputs * self.taps, 0.0);
        for (output, weights) in self.exact.chunks_exact_mut(self.taps).enumerate() {
            let centre = window.start + (output as f64 + 0.5) * scale - 0.5;
            let start = (((centre - radius).floor() + 1.0) as usize).min(len - 1);
            for (weight, at) in weights.iter_mut().zip(start..) {
                *weight =
                    if at < len { (1.0 - ((at as i32 as f64 - centre) * slope).abs()).max(0.0) } else { 0.0 };
            }
            let sum: f64 = weights.iter().sum();
            weights.iter_mut().for_each(|weight| *weight /= sum);
            self.starts.push(start);
        }
        let fixed = |weight: f64, bits: i32| (weight * f64::from(1 << bits)).round() as i32;
        let largest = self.exact.iter().copied().fold(0.0, f64::max);
        let bits = (1..MOST_FRACTION_BITS).find(|&bits| fixed(largest, bits + 1) > i16::MAX.into());
        let bits = bits.unwrap_or(MOST_FRACTION_BITS);
        self.fraction_bits = bits;
        self.pairs.clear();
        self.pairs
            .extend(self.exact.as_chunks().0.iter().map(|&[a, b]| fixed(a, bits) | fixed(b, bits) << 16));
    }

    fn pairs_of(&self, output: usize) -> &[i32] {
        &self.pairs[output * self.taps / 2..][..self.taps / 2]
    }
}

/// Exists only where the CPU has AVX2.
pub(super) struct Bilinear {
    rows: Weights,
    columns: Weights,
    /// For each block of output pixels, where in `line` each one's taps begin.
    block_starts: Vec<[usize; BLOCK]>,
    /// For each block and each pair of taps, the weights of pixels n and n + 4, once for each channel.
    block_weights: Vec<[__m256i; BLOCK / 2]>,
    /// One row after the first pass, with room for the second to read past its end.
    line: Vec<u8>,
}

impl Bilinear {
    pub(super) fn detect() -> Option<Self> {
        let (rows, columns, block_starts, block_weights, line) = Default::default();
        is_x86_feature_detected!("avx2").then_some(Self { rows, columns, block_starts, block_weights, line })
    }

    /// Whether [`Bilinear::resize`] takes a source this wide.
    pub(super) fn accepts(width: usize) -> bool {
        width >= BLOCK
    }

    /// Resizes the part `[x, y]` of `source` into `output`, whose rows are `width` pixels.
    pub(super) fn resize(
        &mut self,
        source: Source,
        window: &[Range<f64>; 2],
        mirror: bool,
        width: usize,
        output: &mut [u8],
    ) {
        // SAFETY: only `detect` makes a `Self`, and only if the CPU has AVX2.
        unsafe { self.resize_with_avx2(source, window, mirror, width, output) }
    }

    #[target_feature(enable = "avx2")]
    fn resize_with_avx2(
        &mut self,
        source: Source,
        [x, y]: &[Range<f64>; 2],
        mirror: bool,
        width: usize,
        output: &mut [u8],
    ) {
        self.rows.compute(y, source.height, output.len() / (width * PIXEL));
        self.columns.compute(x, source.width, width);
        self.arrange_columns(width, mirror);
        self.line.resize((source.width + self.columns.taps + 2) * PIXEL, 0);
        for (number, row) in output.chunks_exact_mut(width * PIXEL).enumerate() {
            // Fixed counts let the compiler keep the usual few rows and weights in registers.
            match self.columns.taps.max(self.rows.taps) {
                2 => self.resize_row::<1>(source, number, row),
                4 => self.resize_row::<2>(source, number, row),
                _ => self.resize_row::<0>(source, number, row),
            }
        }
    }

    #[target_feature(enable = "avx2")]
    fn arrange_columns(&mut self, width: usize, mirror: bool) {
        self.block_starts.clear();
        self.block_weights.clear();
        let pairs = self.columns.taps.max(self.rows.taps.min(4)) / 2;
        for block in (0..width).step_by(BLOCK) {
            let outputs: [usize; BLOCK] = std::array::from_fn(|n| (block + n).min(width - 1));
            let outputs = outputs.map(|output| if mirror { width - 1 - output } else { output });
            self.block_starts.push(outputs.map(|output| self.columns.starts[output] * PIXEL));
            for pair in 0..pairs {
                let spread = |n: usize| {
                    _mm_set1_epi32(self.columns.pairs_of(outputs[n]).get(pair).copied().unwrap_or(0))
                };
                self.block_weights.push([0, 1, 2, 3].map(|n| _mm256_set_m128i(spread(n + 4), spread(n))));
            }
        }
    }

    /// `PAIRS` is the number of pairs of taps on both axes, or 0 for any number.
    #[target_feature(enable = "avx2")]
    fn resize_row<const PAIRS: usize>(&mut self, source: Source, number: usize, output: &mut [u8]) {
        let (start, weights, len) =
            (self.rows.starts[number], self.rows.pairs_of(number), source.width * PIXEL);
        let tap = |pair: usize| {
            let row = |at: usize| &source.pixels[at.min(source.height - 1) * source.stride..][..len];
            let weights = _mm256_set1_epi32(weights.get(pair).copied().unwrap_or(0));
            (row(start + 2 * pair), row(start + 2 * pair + 1), weights)
        };
        let (line, bits) = (&mut self.line[..len], self.rows.fraction_bits);
        if PAIRS == 0 {
            blend_rows((0..weights.len()).map(tap).collect::<Vec<_>>(), bits, line);
        } else {
            blend_rows(std::array::from_fn::<_, PAIRS, _>(tap), bits, line);
        }
        self.blend_columns::<PAIRS>(output);
    }

    #[target_feature(enable = "avx2")]
    fn blend_columns<const PAIRS: usize>(&self, output: &mut [u8]) {
        let pairs = if PAIRS == 0 { self.block_weights.len() / self.block_starts.len() } else { PAIRS };
        // From four pixels, the channels of the first or last two, side by side as 16-bit numbers.
        let first_two = _mm256_broadcastsi128_si256(_mm_setr_epi8(
            0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1,
        ));
        let last_two = _mm256_or_si256(first_two, _mm256_set1_epi8(8));
        let furthest = self.columns.starts.last().map_or(0, |start| start + 4 * pairs.div_ceil(2));
        assert!(furthest * PIXEL <= self.line.len());

        let blocks = self.block_starts.iter().zip(self.block_weights.chunks_exact(pairs));
        for ((starts, weights), output) in blocks.zip(output.chunks_mut(VECTOR)) {
            let mut sums = [half(self.columns.fraction_bits); 4];
            for (group, weights) in weights.chunks(2).enumerate() {
                for (n, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: starts never decrease, and the last one's taps were checked to be in `line`.
                    let pixels = unsafe {
                        let at = |n: usize| self.line.as_ptr().add(starts[n] + group * 4 * PIXEL).cast();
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
            let bytes = || to_bytes(sums, self.columns.fraction_bits);
            match output.first_chunk_mut() {
                Some(whole) => *whole = bytes(),
                None => output.copy_from_slice(&bytes()[..output.len()]),
            }
        }
    }
}

/// Each tap is two rows as long as `line`, and their weights.
#[inline]
#[target_feature(enable = "avx2")]
fn blend_rows<'a>(taps: impl AsRef<[(&'a [u8], &'a [u8], __m256i)]>, bits: i32, line: &mut [u8]) {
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

/// What a sum starts from, so that dropping its fraction rounds it.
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
