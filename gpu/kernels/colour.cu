// Chroma upsampling, colour conversion and turning upright, with the edge rules of jpeg/src/baseline/planes.rs.
#include "records.cuh"

constexpr u32 THREADS = 256;
// The pixels that a thread makes at once: one row of a luma block.
constexpr int GROUP = 8;

struct Planes {
  const Picture& picture;
  const u8* samples;

  // Returns where a sample is, by its position in the whole picture's plane.
  FN const u8* place(u32 component, u32 x, u32 y) const {
    return samples + (picture.block_offset(component, x / 8, y / 8) + y % 8 * 8 + x % 8);
  }

  FN void load(u32 component, u32 x, u32 y, int (&values)[GROUP]) const {
    const uint2 row = *reinterpret_cast<const uint2*>(place(component, x, y));
#pragma unroll
    for (int n = 0; n < GROUP; ++n) values[n] = channel_of(n < 4 ? row.x : row.y, n % 4);
  }

  // Interpolates chroma between each sample and its next nearest. The last true sample is repeated at an edge.
  FN void upsample(u32 component, u32 x, u32 y, int (&values)[GROUP]) const {
    const Rect mcus = picture.mcus;
    const bool is_halved_down = picture.luma_down == 2;
    const int left = mcus.left * 8, right = min((picture.width + 1) / 2, (mcus.left + mcus.width) * 8) - 1;
    const int top = mcus.top * 8, bottom = min((picture.height + 1) / 2, (mcus.top + mcus.height) * 8) - 1;
    const int near = is_halved_down ? y / 2 : y;
    const int far = is_halved_down ? clamp(near + (y % 2 ? 1 : -1), top, bottom) : near;
    const u8 *near_row = place(component, left, near), *far_row = place(component, left, far);
    int sums[GROUP / 2 + 2];
#pragma unroll
    for (int n = 0; n < GROUP / 2 + 2; ++n) {
      const u32 column = clamp(x / 2 + n - 1, left, right) - left, offset = column / 8 * 64 + column % 8;
      sums[n] = 3 * near_row[offset] + far_row[offset];
    }
#pragma unroll
    for (int n = 0; n < GROUP; ++n) {
      const int rounding = n % 2 ? (is_halved_down ? 7 : 8) : (is_halved_down ? 8 : 4);
      values[n] = (3 * sums[n / 2 + 1] + sums[n / 2 + n % 2 * 2] + rounding) >> 4;
    }
  }

  FN void chroma(u32 component, u32 x, u32 y, int (&values)[GROUP]) const {
    if (!picture.has_colour) {
#pragma unroll
      for (int n = 0; n < GROUP; ++n) values[n] = 128;
    } else if (picture.luma_across == 1) {
      load(component, x, y, values);
    } else {
      upsample(component, x, y, values);
    }
  }
};

FN u32 to_rgb(int luma, int blue, int red) {
  blue -= 128, red -= 128;
  const auto channel = [=](int weighted) { return luma + ((weighted + (1 << 14)) >> 15); };
  return to_pixel(channel(red * 45940), channel(blue * -11277 + red * -23401), channel(blue * 58066));
}

// x shares out a picture's groups, and y counts pictures.
extern "C" __global__ void __launch_bounds__(THREADS) make_pixels(const PictureJob* jobs) {
  const PictureJob job = jobs[blockIdx.y];
  const Picture& picture = *at<const Picture>(job.picture);
  const Planes planes{picture, at<const u8>(job.scratch)};
  const Rect region = picture.region;
  u32* result = at<u32>(job.scratch + picture.pixels);
  const u32 groups_across = region.width / GROUP, groups = groups_across * region.height;
  for (u32 group = blockIdx.x * THREADS + threadIdx.x; group < groups; group += gridDim.x * THREADS) {
    const u32 x = group % groups_across * GROUP, y = group / groups_across;
    int luma[GROUP], blue[GROUP], red[GROUP];
    planes.load(0, region.left + x, region.top + y, luma);
    planes.chroma(1, region.left + x, region.top + y, blue);
    planes.chroma(2, region.left + x, region.top + y, red);
    u32 pixels[GROUP];
#pragma unroll
    for (int n = 0; n < GROUP; ++n) pixels[n] = to_rgb(luma[n], blue[n], red[n]);
    if (picture.is_turned) {
      const int step = picture.step_across, first = picture.first_pixel + x * step + y * picture.step_down;
#pragma unroll
      for (int n = 0; n < GROUP; ++n) result[first + n * step] = pixels[n];
    } else {
      uint4* quads = reinterpret_cast<uint4*>(result) + 2 * group;
      quads[0] = make_uint4(pixels[0], pixels[1], pixels[2], pixels[3]);
      quads[1] = make_uint4(pixels[4], pixels[5], pixels[6], pixels[7]);
    }
  }
}
