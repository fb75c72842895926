// The operations of a picture's plan, with the arithmetic of media/src/image/canvas.
//
// One thread block does all the operations of one image, so a barrier is all that it takes to go from one to the next.
#include "records.cuh"

constexpr u32 THREADS = 512;

// An image in the scratch space. `spare` has room for 8 bytes a pixel, and `pixels` for 4.
struct Canvas {
  u64 pixels, spare;
  int width, height;

  // Calls `visit` with the column, the row and the number of each of this thread's pixels.
  template <typename Visit>
  FN void each(Visit visit) const {
    for (int y = threadIdx.x / WARP; y < height; y += THREADS / WARP) {
#pragma unroll 1
      for (int x = threadIdx.x % WARP; x < width; x += WARP) visit(x, y, u32(y * width + x));
    }
  }

  FN u32& operator[](u32 number) const { return at<u32>(pixels)[number]; }

  // Replaces each pixel with what `change` makes of it.
  template <typename Change>
  FN void map(Change change) const {
    each([&](int, int, u32 number) { (*this)[number] = change((*this)[number]); });
  }

  // Replaces each pixel with what `make` gives for its place, which may read any of the old pixels.
  template <typename Make>
  FN void remake(Make make) const {
    each([&](int x, int y, u32 number) { at<u32>(spare)[number] = make(x, y); });
    __syncthreads();
    each([&](int, int, u32 number) { (*this)[number] = at<u32>(spare)[number]; });
  }
};

// Returns the pixel whose channels are `channel(0)`, `channel(1)` and `channel(2)`, each kept within a byte.
template <typename Channel>
FN u32 by_channel(Channel channel) {
  return to_pixel(channel(0), channel(1), channel(2));
}

FN int brightness(u32 pixel) {
  return (channel_of(pixel, 0) * 19595 + channel_of(pixel, 1) * 38470 + channel_of(pixel, 2) * 7471 + 32768) >> 16;
}

// Returns `from + factor (to - from)`, for a factor with 16 bits of fraction.
FN int blended(int from, int to, int factor) { return from + (((to - from) * factor) >> 16); }

// Replaces a histogram with the table that stretches its values to the full range.
FN void auto_contrast(u32* counts) {
  int low = 0, high = 255;
  while (!counts[low]) ++low;
  while (!counts[high]) --high;
  const double scale = __ddiv_rn(255, max(high - low, 1)), offset = __dmul_rn(low, scale);
#pragma unroll 1
  for (int value = 0; value < 256; ++value) {
    counts[value] = low < high ? to_byte(__double2int_rz(__dadd_rn(__dmul_rn(value, scale), -offset))) : value;
  }
}

// Replaces a histogram with the table that flattens it.
FN void equalize(u32* counts, u32 total) {
  int high = 255;
  while (!counts[high]) --high;
  const u32 step = (total - counts[high]) / 255;
  u32 below = step / 2;
#pragma unroll 1
  for (u32 value = 0; value < 256; ++value) {
    const u32 count = counts[value];
    counts[value] = step ? min(below / step, 255) : value;
    below += count;
  }
}

// The operations that map each channel through a table. The table of all but a plain one depends on the pixels.
FN void look_up(const Canvas& canvas, const Op& op) {
  __shared__ u32 tables[3][256];
  __shared__ u64 total_brightness;
  const u32 total = canvas.width * canvas.height;
  const auto fill = [&](auto entry) {
    if (threadIdx.x < 256) tables[0][threadIdx.x] = tables[1][threadIdx.x] = tables[2][threadIdx.x] = entry(threadIdx.x);
  };
  if (op.kind == TABLE) {
    fill([&](u32 value) { return op.body<u8>()[value]; });
  } else if (op.kind == CONTRAST) {
    if (threadIdx.x == 0) total_brightness = 0;
    __syncthreads();
    u64 own = 0;
    canvas.each([&](int, int, u32 number) { own += brightness(canvas[number]); });
    atomicAdd(&total_brightness, own);
    __syncthreads();
    fill([&](int value) {
      const int grey = (2 * total_brightness + total) / (2 * u64(total));
      return to_byte(__float2int_rz(__fadd_rn(grey, __fmul_rn(__uint_as_float(op.first), value - grey))));
    });
  } else {
    fill([](u32) { return 0; });
    __syncthreads();
    canvas.each([&](int, int, u32 number) {
      const u32 pixel = canvas[number];
#pragma unroll
      for (int channel = 0; channel < 3; ++channel) atomicAdd(&tables[channel][channel_of(pixel, channel)], 1);
    });
    __syncthreads();
    if (threadIdx.x < 3) op.kind == EQUALIZE ? equalize(tables[threadIdx.x], total) : auto_contrast(tables[threadIdx.x]);
  }
  __syncthreads();
  canvas.map([&](u32 pixel) {
    return tables[0][channel_of(pixel, 0)] | tables[1][channel_of(pixel, 1)] << 8 | tables[2][channel_of(pixel, 2)] << 16;
  });
}

// Goes through hue, saturation and value of 8 bits each. A turn has six sixths of 255 steps.
FN u32 shift_hue(u32 pixel, u32 steps) {
  const int red = channel_of(pixel, 0), green = channel_of(pixel, 1), blue = channel_of(pixel, 2);
  const int value = max(max(red, green), blue), chroma = value - min(min(red, green), blue);
  const u32 sixths = red == value     ? green - blue + (green < blue ? 6 * chroma : 0)
                     : green == value ? 2 * chroma + blue - red
                                      : 4 * chroma + red - green;
  const int hue = (255 * sixths / max(6 * chroma, 1) + steps) % 256;
  const u32 depth = 258 * value * (255u * chroma / max(value, 1));
  return by_channel([&](int channel) {
    int place = 6 * hue + 255 * (5 - 2 * channel);
    if (place >= 6 * 255) place -= 6 * 255;
    return value - int((depth * to_byte(min(place, 4 * 255 - place)) + (1 << 23)) >> 24);
  });
}

// Blends with a smoothed copy, whose middle weighs 5 of 13. The outer pixels stay as they are.
FN void sharpen(const Canvas& canvas, int factor) {
  canvas.remake([&](int x, int y) {
    const u32 number = y * canvas.width + x, own = canvas[number];
    if (x == 0 || y == 0 || x == canvas.width - 1 || y == canvas.height - 1) return own;
    // Red and blue are summed side by side in one word.
    u32 outer = 0, middle = 0;
#pragma unroll
    for (int n = 0; n < 9; ++n) {
      const u32 pixel = canvas[number + (n / 3 - 1) * canvas.width + n % 3 - 1];
      outer += pixel & 0xFF00FF, middle += channel_of(pixel, 1);
    }
    const u32 sums[3] = {outer & 0xFFFF, middle, outer >> 16};
    return by_channel([&](int channel) {
      const int value = channel_of(own, channel);
      return blended((sums[channel] + 4 * value + 6) / 13, value, factor);
    });
  });
}

// Returns the place that mirroring a side about its outer pixels puts at `place`.
FN int mirrored(int place, int side) { return min(abs(place), 2 * (side - 1) - place); }

// Blurs down and then across, through sums with 7 bits of fraction. Each weight is that of a pair of pixels.
FN void blur(const Canvas& canvas, const Op& op) {
  const int across_len = op.first, down_len = op.second, width = canvas.width;
  const u16 *across = op.body<u16>(), *down = across + across_len;
  uint2* sums = at<uint2>(canvas.spare);
  canvas.each([&](int x, int y, u32 number) {
    u32 sum[3] = {down_len / 2u, down_len / 2u, down_len / 2u};
#pragma unroll 1
    for (int reach = 0; reach < down_len; ++reach) {
      const u32 above = canvas[mirrored(y - reach, canvas.height) * width + x];
      const u32 below = canvas[mirrored(y + reach, canvas.height) * width + x], weight = down[reach];
#pragma unroll
      for (int n = 0; n < 3; ++n) sum[n] += (channel_of(above, n) + channel_of(below, n)) * weight >> 9;
    }
    sums[number] = make_uint2(sum[0] | sum[1] << 16, sum[2]);
  });
  // A row is one warp's, but other warps may still be reading its old pixels.
  __syncthreads();
  canvas.each([&](int x, int y, u32 number) {
    const u32 start = across_len / 2 + 64;
    u32 red = start, green = start, blue = start;
#pragma unroll 1
    for (int reach = 0; reach < across_len; ++reach) {
      const uint2 left = sums[y * width + mirrored(x - reach, width)], right = sums[y * width + mirrored(x + reach, width)];
      const u32 pair = left.x + right.x, weight = across[reach];
      red += (pair & 0xFFFF) * weight >> 16, green += (pair >> 16) * weight >> 16, blue += (left.y + right.y) * weight >> 16;
    }
    canvas[number] = to_pixel(red >> 7, green >> 7, blue >> 7);
  });
}

// Interpolates at a place with 16 bits of fraction, from the middle TAPS of the 4 x 4 pixels around it.
template <int TAPS>
FN u32 interpolate(const Canvas& canvas, const short (*filter)[4], u32 x, u32 y) {
  // The first tap is a pixel and a half before the place, which is rounded to the nearest of 256 phases.
  const int left = x + (1 << 7) - (3 << 15), top = y + (1 << 7) - (3 << 15);
  const short *across = filter[left >> 8 & 255], *down = filter[top >> 8 & 255];
  int sum[3] = {};
#pragma unroll
  for (int row = 2 - TAPS / 2; row < 2 + TAPS / 2; ++row) {
    const u32 first = clamp((top >> 16) + row, 0, canvas.height - 1) * canvas.width;
    int row_sum[3] = {};
#pragma unroll
    for (int column = 2 - TAPS / 2; column < 2 + TAPS / 2; ++column) {
      const u32 pixel = canvas[first + clamp((left >> 16) + column, 0, canvas.width - 1)];
#pragma unroll
      for (int n = 0; n < 3; ++n) row_sum[n] += channel_of(pixel, n) * across[column];
    }
#pragma unroll
    for (int n = 0; n < 3; ++n) sum[n] += (row_sum[n] >> 8) * down[row];
  }
  return by_channel([&](int channel) { return sum[channel] >> 20; });
}

FN void warp_affine(const Canvas& canvas, const Op& op) {
  const Warp warp = *op.body<Warp>();
  const auto filter = reinterpret_cast<const short(*)[4]>(op.body<Warp>() + 1);
  const u32 fill = op.first, taps = op.second;
  canvas.remake([&](int column, int row) {
    const u64 x = warp.first[0] + column * warp.across[0] + row * warp.down[0];
    const u64 y = warp.first[1] + column * warp.across[1] + row * warp.down[1];
    if (x >> 16 >= canvas.width || y >> 16 >= canvas.height) return fill;
    if (taps == 1) return canvas[u32(y >> 16) * canvas.width + u32(x >> 16)];
    return taps == 2 ? interpolate<2>(canvas, filter, x, y) : interpolate<4>(canvas, filter, x, y);
  });
}

FN void execute(const Canvas& canvas, const Op& op) {
  const u32 argument = op.first;
  if (op.kind == PAD) {
    const Rect kept = *op.body<Rect>();
    canvas.each([&](int x, int y, u32 number) {
      if (!kept.contains(x, y)) canvas[number] = argument;
    });
  } else if (op.kind <= EQUALIZE) {
    look_up(canvas, op);
  } else if (op.kind == SATURATION) {
    canvas.map([&](u32 pixel) {
      return by_channel([&](int channel) { return blended(brightness(pixel), channel_of(pixel, channel), argument); });
    });
  } else if (op.kind == HUE) {
    canvas.map([&](u32 pixel) { return shift_hue(pixel, argument); });
  } else if (op.kind == SHARPNESS) {
    sharpen(canvas, argument);
  } else if (op.kind == BLUR) {
    blur(canvas, op);
  } else {
    warp_affine(canvas, op);
  }
}

// y counts images.
extern "C" __global__ void __launch_bounds__(THREADS, 1) augment(const ImageJob* jobs) {
  const ImageJob job = jobs[blockIdx.y];
  const Image& image = *at<const Image>(job.image);
  if (image.op_count == 0) return;
  const u64 pixels = job.scratch + image.canvas;
  const Canvas canvas{pixels, pixels + (image.width * image.height + 1) / 2 * 8, int(image.width), int(image.height)};
  u64 next = job.image + sizeof(Image);
  for (u32 n = 0; n < image.op_count; ++n) {
    const Op& op = *at<const Op>(next);
    execute(canvas, op);
    next += op.size;
    __syncthreads();
  }
  const u32 channels = image.channels;
  canvas.each([&](int, int, u32 number) { store_bytes(at<u8>(job.result), channels, number, canvas[number]); });
}
