//! The weights of a filter along one axis, rounded as `fast_image_resize` rounds them.

use std::arch::x86_64::*;
use std::ops::Range;

use zerocopy::transmute;

use crate::image::Interpolation;

const MAX_FRACTION_BITS: i32 = 21;
/// Output pixels in a vector of exact weights.
const GROUP: usize = 4;

/// The filters that have weights here, each with its radius.
#[derive(Clone, Copy)]
pub(super) enum Filter {
    Bilinear = 1,
    Bicubic = 2,
}

impl Filter {
    pub(super) fn of(interpolation: Interpolation) -> Option<Self> {
        match interpolation {
            Interpolation::Bilinear => Some(Self::Bilinear),
            Interpolation::Bicubic => Some(Self::Bicubic),
            _ => None,
        }
    }

    /// Returns its heights at these distances.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn heights(self, x: __m256d) -> __m256d {
        let all = |value: f64| _mm256_set1_pd(value);
        let step = |sum, addend: f64| _mm256_add_pd(_mm256_mul_pd(sum, x), all(addend));
        let is_below = |bound: f64| _mm256_cmp_pd::<_CMP_LT_OQ>(x, all(bound));
        match self {
            Self::Bilinear => _mm256_max_pd(_mm256_sub_pd(all(1.0), x), all(0.0)),
            Self::Bicubic => {
                let inner = step(_mm256_mul_pd(step(all(1.5), -2.5), x), 1.0);
                let outer = _mm256_mul_pd(step(step(_mm256_sub_pd(x, all(5.0)), 8.0), -4.0), all(-0.5));
                _mm256_blendv_pd(_mm256_and_pd(outer, is_below(2.0)), inner, is_below(1.0))
            }
        }
    }
}

/// One axis's filter: for each output pixel, the first source pixel and equally many weights from there on.
#[derive(Default)]
pub(super) struct Weights {
    pub(super) pairs_each: usize,
    pub(super) fraction_bits: i32,
    starts: Vec<[i32; GROUP]>,
    /// The exact weights: for each group, a vector for each tap.
    exact: Vec<__m256d>,
    /// Two neighbouring weights in each element, as `madd` wants them.
    pairs: Vec<[i32; GROUP]>,
}

impl Weights {
    /// Computes the weights. Taps past the source's `len` pixels get no weight.
    #[target_feature(enable = "avx2")]
    pub(super) fn compute(&mut self, filter: Filter, window: &Range<f64>, len: usize, outputs: usize) {
        let all = |value: f64| _mm256_set1_pd(value);
        let scale = (window.end - window.start) / outputs as f64;
        let (radius, slope, last) =
            (f64::from(filter as u8) * scale.max(1.0), 1.0 / scale.max(1.0), all((len - 1) as f64));
        self.pairs_each = radius.ceil() as usize;
        self.starts.clear();
        self.exact.resize(outputs.div_ceil(GROUP) * 2 * self.pairs_each, all(0.0));
        let (mut middles, mut largest) = (_mm256_setr_pd(0.5, 1.5, 2.5, 3.5), all(0.0));
        for weights in self.exact.chunks_exact_mut(2 * self.pairs_each) {
            // The last group is filled up with its last pixel.
            let offset = _mm256_mul_pd(_mm256_min_pd(middles, all(outputs as f64 - 0.5)), all(scale));
            let centre = _mm256_sub_pd(_mm256_add_pd(all(window.start), offset), all(0.5));
            let start = _mm256_add_pd(_mm256_floor_pd(_mm256_sub_pd(centre, all(radius))), all(1.0));
            let (mut at, mut sum) = (_mm256_min_pd(_mm256_max_pd(start, all(0.0)), last), all(0.0));
            self.starts.push(transmute!(_mm256_cvttpd_epi32(at)));
            for weight in weights.iter_mut() {
                let distance =
                    _mm256_andnot_pd(all(-0.0), _mm256_mul_pd(_mm256_sub_pd(at, centre), all(slope)));
                *weight = _mm256_and_pd(filter.heights(distance), _mm256_cmp_pd::<_CMP_LE_OQ>(at, last));
                (at, sum) = (_mm256_add_pd(at, all(1.0)), _mm256_add_pd(sum, *weight));
            }
            for weight in weights {
                *weight = _mm256_div_pd(*weight, sum);
                largest = _mm256_max_pd(*weight, largest);
            }
            middles = _mm256_add_pd(middles, all(GROUP as f64));
        }
        let largest: [f64; GROUP] = transmute!(largest);
        self.round(largest.into_iter().fold(0.0, f64::max));
    }

    /// Rounds the weights to as many bits as the largest weight leaves room for.
    #[target_feature(enable = "avx2")]
    fn round(&mut self, largest: f64) {
        let overflows = |bits: i32| (largest * f64::from(1 << bits)).round() > i16::MAX.into();
        self.fraction_bits =
            (1..MAX_FRACTION_BITS).find(|&bits| overflows(bits + 1)).unwrap_or(MAX_FRACTION_BITS);
        let (one, half) =
            (_mm256_set1_pd(f64::from(1 << self.fraction_bits)), _mm256_set1_pd(0.5_f64.next_down()));
        let fixed = |weights| {
            let away_from_zero = _mm256_or_pd(half, _mm256_and_pd(weights, _mm256_set1_pd(-0.0)));
            _mm256_cvttpd_epi32(_mm256_add_pd(_mm256_mul_pd(weights, one), away_from_zero))
        };
        self.pairs.clear();
        for &[first, second] in self.exact.as_chunks().0 {
            self.pairs
                .push(transmute!(_mm_blend_epi16::<0xAA>(fixed(first), _mm_slli_epi32::<16>(fixed(second)))));
        }
    }

    /// Returns an output pixel's first source pixel. It never decreases from one output pixel to the next.
    #[inline]
    pub(super) fn start(&self, output: usize) -> usize {
        self.starts.as_flattened()[output] as usize
    }

    #[inline]
    pub(super) fn pair(&self, output: usize, pair: usize) -> i32 {
        self.pairs[output / GROUP * self.pairs_each + pair][output % GROUP]
    }

    /// Returns the pairs up to the last that has any weight.
    #[inline]
    pub(super) fn pairs_used(&self, output: usize) -> usize {
        (1..self.pairs_each).rfind(|&pair| self.pair(output, pair) != 0).map_or(1, |pair| pair + 1)
    }
}
