// Turns interleaved image bytes into a batch's element type and layout, and erases rectangles of the result.
//
// Normalising and noise are look-ups in the tables that the CPU uses, so both give the same bits.
#include "common.cuh"

constexpr u32 THREADS = 256;
constexpr u32 QUANTILE_BITS = 12;

// The shape of a finished image. src/convert.rs has the same struct.
struct Form {
  u32 pixels, width, channels, is_planar;

  FN u32 place(u32 pixel, u32 channel) const { return is_planar ? channel * pixels + pixel : pixel * channels + channel; }
  FN u64 start(u32 image) const { return u64(image) * pixels * channels; }
};

// A rectangle to be erased. src/convert.rs has the same struct, and explains each field.
struct Patch {
  u64 seed;
  u32 image, later, is_noise, elements[3];
  Rect rect;
};

// A thread takes one pixel: x counts pixels and y counts images.
template <typename Element>
FN void convert(const u8* __restrict__ source, Element* __restrict__ result, const Element* __restrict__ table, Form form,
                u32 images) {
  const u32 pixel = blockIdx.x * THREADS + threadIdx.x;
  if (pixel >= form.pixels) return;
  for (u32 image = blockIdx.y; image < images; image += gridDim.y) {
    const u64 start = form.start(image);
#pragma unroll 1
    for (u32 channel = 0; channel < form.channels; ++channel) {
      result[start + form.place(pixel, channel)] = table[channel * 256 + source[start + pixel * form.channels + channel]];
    }
  }
}

// Scrambles a number, as `mix` in base/src/random.rs does.
FN u64 mix(u64 value) {
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

// x counts patches, and y shares out a patch's pixels. Where patches overlap, only the last one writes.
template <typename Element>
FN void erase(const Patch* patches, Element* result, const Element* quantiles, Form form) {
  const Patch* patch = patches + blockIdx.x;
  const Rect rect = patch->rect;
  const u64 seed = mix(patch->seed) + 0x9E3779B97F4A7C15;
  for (u32 n = blockIdx.y * THREADS + threadIdx.x; n < rect.width * rect.height; n += gridDim.y * THREADS) {
    const u32 x = rect.left + n % rect.width, y = rect.top + n / rect.width, pixel = y * form.width + x;
    bool is_covered = false;
#pragma unroll 1
    for (u32 later = 1; later <= patch->later; ++later) is_covered |= patch[later].rect.contains(x, y);
    if (is_covered) continue;
    u64 bits = mix(seed ^ pixel);
#pragma unroll 1
    for (u32 channel = 0; channel < form.channels; ++channel, bits >>= QUANTILE_BITS) {
      const Element element = patch->is_noise ? quantiles[bits % (1 << QUANTILE_BITS)] : patch->elements[channel];
      result[form.start(patch->image) + form.place(pixel, channel)] = element;
    }
  }
}

#define KERNELS(size, Element)                                                                                   \
  extern "C" __global__ void __launch_bounds__(THREADS)                                                          \
      convert_##size(const u8* source, Element* result, const Element* table, Form form, u32 images) {           \
    convert(source, result, table, form, images);                                                                \
  }                                                                                                              \
  extern "C" __global__ void __launch_bounds__(THREADS)                                                          \
      erase_##size(const Patch* patches, Element* result, const Element* quantiles, Form form) {                 \
    erase(patches, result, quantiles, form);                                                                     \
  }

KERNELS(1, u8)
KERNELS(2, u16)
KERNELS(4, u32)
