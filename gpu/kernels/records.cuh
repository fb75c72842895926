// What the host sends to the decoding kernels. src/decode/records.rs has the same structs and explains each field,
// but for Code and Segment, which are in jpeg/src/baseline.
#pragma once
#include "common.cuh"

constexpr u32 MAX_CODES = 6;

struct Code {
  u16 limits[16];
  u8 offsets[16];
  u8 symbols[256];
};

struct Segment {
  u32 bit, end_bit, mcu;
  short dc[3];
  u16 mcus;
};

struct Picture {
  u32 width, height;
  u32 luma_across, luma_down, mcu_blocks, has_colour;
  u32 mcus_across, interval;
  Rect mcus, region;
  u32 segments, segment_count, words, word_count;
  u32 pixels, is_turned;
  int first_pixel, step_across, step_down;
  u32 code_count, dc_codes;
  u8 code_of[3][2], unused[6];
  u16 quantisers[3][64];
  Code codes[MAX_CODES];

  // Returns where a block's 64 samples are in the scratch space. `x` and `y` count blocks in the component's plane.
  FN u32 block_offset(u32 component, u32 x, u32 y) const {
    const u32 across = component ? 1 : luma_across, down = component ? 1 : luma_down;
    const u32 planes_before = component ? luma_across * luma_down + component - 1 : 0;
    const u32 row = y - mcus.top * down, column = x - mcus.left * across;
    return 64 * ((planes_before * mcus.height + row * across) * mcus.width + column);
  }
};

struct Axis {
  double start, scale, radius, slope;
  u32 source_start, source_len;
  u32 output_start, output_len;
  u32 taps, weights;
};

struct Image {
  Axis axes[2];
  u32 width, height, channels, is_flipped, is_bicubic, tile;
  u32 pixels, stride, canvas, op_count;
};

enum OpKind : u32 { PAD, TABLE, CONTRAST, AUTO_CONTRAST, EQUALIZE, SATURATION, HUE, SHARPNESS, BLUR, WARP_AFFINE };

struct Op {
  OpKind kind;
  u32 size, first, second;

  template <typename T>
  FN const T* body() const {
    return reinterpret_cast<const T*>(this + 1);
  }
};

struct Warp {
  i64 first[2], across[2], down[2];
};

struct PictureJob {
  u64 picture, scratch;
  u32 is_doubted, unused;
};

struct ImageJob {
  u64 image, scratch, result;
};
