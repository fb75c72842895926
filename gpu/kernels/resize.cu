// Bilinear and bicubic resizing and the flip, with the weights and the rounding of media/src/image/resize.
#include "records.cuh"

constexpr u32 WEIGHT_THREADS = 128;
constexpr u32 ROWS_AT_ONCE = 4;
// The source pixels of a row that a warp holds between its two passes.
constexpr u32 LINE_PIXELS = 1024;
constexpr u32 MAX_FRACTION_BITS = 21;

// The source pixels that one pixel of the result reads, along one axis.
struct __align__(4) Span {
  u16 start, len;
};

// An axis's weights in the scratch space: the bits of their fraction, each output's span, and then tap after tap.
struct Weights {
  u64 address;
  u32 outputs;

  FN Weights(const ImageJob& job, const Axis& axis) : address(job.scratch + axis.weights), outputs(axis.output_len) {}
  FN u32& fraction_bits() const { return *at<u32>(address); }
  FN Span& span(u32 output) const { return at<Span>(address + 4)[output]; }
  // The weight of the next tap is `outputs` further on.
  FN short* first(u32 output) const { return at<short>(address + 4 + outputs * sizeof(Span)) + output; }
};

// The exact filter around one pixel of the result.
struct Filter {
  bool is_bicubic;
  double centre, slope, total;
  u32 start, taps;

  FN Filter(const Axis& axis, bool is_bicubic, u32 output) : is_bicubic(is_bicubic), slope(axis.slope), total(0) {
    centre = __dadd_rn(__dadd_rn(axis.start, __dmul_rn(__dadd_rn(output, 0.5), axis.scale)), -0.5);
    start = clamp(__double2int_rd(__dadd_rn(centre, -axis.radius)) + 1, 0, axis.source_len - 1);
    taps = min(axis.taps, axis.source_len - start);
#pragma unroll 1
    for (u32 tap = 0; tap < taps; ++tap) total = __dadd_rn(total, height(tap));
  }

  FN double height(u32 tap) const {
    const double x = fabs(__dmul_rn(__dadd_rn(start + tap, -centre), slope));
    const auto step = [=](double sum, double addend) { return __dadd_rn(__dmul_rn(sum, x), addend); };
    if (!is_bicubic) return x < 1 ? __dadd_rn(1, -x) : 0;
    if (x < 1) return step(__dmul_rn(step(1.5, -2.5), x), 1);
    return x < 2 ? __dmul_rn(step(step(__dadd_rn(x, -5), 8), -4), -0.5) : 0;
  }

  FN double scaled(double height, u32 bits) const { return __dmul_rn(__ddiv_rn(height, total), 1 << bits); }

  // Returns as many bits of fraction as the largest weight leaves room for in 16.
  FN u32 fraction_bits() const {
    double highest = 0;
#pragma unroll 1
    for (u32 tap = 0; tap < taps; ++tap) highest = fmax(highest, height(tap));
    const double largest = scaled(highest, 0);
    u32 bits = MAX_FRACTION_BITS;
    while (bits > 1 && __dmul_rn(largest, 1 << bits) >= 32767.5) --bits;
    return bits;
  }

  FN short weight(u32 tap, u32 bits) const {
    const double exact = scaled(height(tap), bits), just_under_half = 0.49999999999999994;
    return __double2int_rz(__dadd_rn(exact, exact < 0 ? -just_under_half : just_under_half));
  }
};

// x is the axis, and y counts images. The device makes the weights because the host's time is what is short.
extern "C" __global__ void __launch_bounds__(WEIGHT_THREADS) make_weights(const ImageJob* jobs) {
  __shared__ u32 fraction_bits;
  const ImageJob job = jobs[blockIdx.y];
  const Image& image = *at<const Image>(job.image);
  const Axis axis = image.axes[blockIdx.x];
  const Weights weights(job, axis);
  if (threadIdx.x == 0) fraction_bits = MAX_FRACTION_BITS;
  __syncthreads();
  for (u32 output = threadIdx.x; output < weights.outputs; output += WEIGHT_THREADS) {
    atomicMin(&fraction_bits, Filter(axis, image.is_bicubic, output).fraction_bits());
  }
  __syncthreads();
  if (threadIdx.x == 0) weights.fraction_bits() = fraction_bits;
  for (u32 output = threadIdx.x; output < weights.outputs; output += WEIGHT_THREADS) {
    const Filter filter(axis, image.is_bicubic, output);
    u32 used = 1;
#pragma unroll 1
    for (u32 tap = 0; tap < filter.taps; ++tap) {
      const short weight = filter.weight(tap, fraction_bits);
      weights.first(output)[tap * weights.outputs] = weight;
      if (weight) used = tap + 1;
    }
    weights.span(output) = {u16(axis.source_start + filter.start), u16(used)};
  }
}

// A weighted sum of pixels.
struct Sum {
  int red, green, blue;

  FN Sum(u32 bits) { red = green = blue = 1 << (bits - 1); }

  FN void add(u32 pixel, int weight) {
    red += channel_of(pixel, 0) * weight, green += channel_of(pixel, 1) * weight, blue += channel_of(pixel, 2) * weight;
  }

  FN u32 pixel(u32 bits) const { return to_pixel(red >> bits, green >> bits, blue >> bits); }
};

// One row of an image: on the canvas if operations follow, and else in the batch.
struct Row {
  u32* canvas;
  u8* bytes;
  u32 first, width, channels;
  bool is_flipped, is_final;

  FN Row(const ImageJob& job, const Image& image, u32 y)
      : canvas(at<u32>(job.scratch + image.canvas)), bytes(at<u8>(job.result)), first(y * image.width),
        width(image.width), channels(image.channels), is_flipped(image.is_flipped), is_final(image.op_count == 0) {}

  FN void store(u32 x, u32 pixel) const {
    const u32 number = first + (is_flipped ? width - 1 - x : x);
    if (is_final) store_bytes(bytes, channels, number, pixel);
    else canvas[number] = pixel;
  }
};

// A warp makes one row: down into shared memory as bytes, and then across. x counts groups of rows, and y images.
extern "C" __global__ void __launch_bounds__(ROWS_AT_ONCE * WARP) resize(const ImageJob* jobs) {
  __shared__ uint4 lines[ROWS_AT_ONCE][LINE_PIXELS / 4];
  const ImageJob job = jobs[blockIdx.y];
  const Image& image = *at<const Image>(job.image);
  const u32 lane = threadIdx.x % WARP, y = blockIdx.x * ROWS_AT_ONCE + threadIdx.x / WARP;
  if (y >= image.height) return;
  const Row row(job, image, y);
  const Weights across(job, image.axes[0]), down(job, image.axes[1]);
  const Rect covered = {image.axes[0].output_start, image.axes[1].output_start, across.outputs, down.outputs};
  if (covered.width < image.width || covered.height < image.height) {
#pragma unroll 1
    for (u32 x = lane; x < image.width; x += WARP) {
      if (!covered.contains(x, y)) row.store(x, 0);
    }
    if (y - covered.top >= covered.height) return;
  }

  uint4* line = lines[threadIdx.x / WARP];
  const Span rows = down.span(y - covered.top);
  const u32 stride = image.stride / 4, down_bits = down.fraction_bits(), across_bits = across.fraction_bits();
  const uint4* source = at<const uint4>(job.scratch + image.pixels) + rows.start * stride;
  const u32 source_end = image.axes[0].source_start + image.axes[0].source_len;
  // A tile is as many outputs as have all their source pixels in one line.
  for (u32 tile = 0; tile < across.outputs; tile += image.tile) {
    const u32 tile_end = min(tile + image.tile, across.outputs), first_quad = across.span(tile).start / 4;
    const u32 end = min(across.span(tile_end - 1).start + image.axes[0].taps, source_end);
    for (u32 quad = first_quad + lane; 4 * quad < end; quad += WARP) {
      Sum a(down_bits), b(down_bits), c(down_bits), d(down_bits);
      const uint4* pixels = source + quad;
      const short* weight = down.first(y - covered.top);
#pragma unroll 1
      for (u32 tap = 0; tap < rows.len; ++tap, pixels += stride, weight += down.outputs) {
        const uint4 four = *pixels;
        a.add(four.x, *weight), b.add(four.y, *weight), c.add(four.z, *weight), d.add(four.w, *weight);
      }
      line[quad - first_quad] = make_uint4(a.pixel(down_bits), b.pixel(down_bits), c.pixel(down_bits), d.pixel(down_bits));
    }
    __syncwarp();
    for (u32 output = tile + lane; output < tile_end; output += WARP) {
      const Span columns = across.span(output);
      const u32* pixels = reinterpret_cast<const u32*>(line) + (columns.start - 4 * first_quad);
      const short* weight = across.first(output);
      Sum sum(across_bits);
#pragma unroll 1
      for (u32 tap = 0; tap < columns.len; ++tap, weight += across.outputs) sum.add(pixels[tap], *weight);
      row.store(covered.left + output, sum.pixel(across_bits));
    }
    __syncwarp();
  }
}
