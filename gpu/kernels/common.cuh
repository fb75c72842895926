// What all kernels use. After a change to any file here, run scripts/build-ptx and commit the PTX with it.
//
// Floats are used only through intrinsics such as __dmul_rn. Those round as IEEE 754 says and are never fused, so
// they give the CPU's bits.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define FN __device__ __forceinline__

constexpr u32 WARP = 32;

struct Rect {
  u32 left, top, width, height;

  FN bool contains(u32 x, u32 y) const { return x - left < width && y - top < height; }
};

// Returns what lies at an address in device memory. Knowing that, the compiler picks faster loads and stores.
template <typename T>
FN T* at(u64 address) {
  // This hides where the number came from. Without it, NVRTC 12.0 never finishes compiling resize.cu.
  asm("" : "+l"(address));
  return static_cast<T*>(__cvta_global_to_generic(address));
}

FN int clamp(int value, int low, int high) { return min(max(value, low), high); }

FN u32 to_byte(int value) { return clamp(value, 0, 255); }

// A pixel is red, green, blue and a zero, from the lowest bits up.
FN u32 to_pixel(int red, int green, int blue) { return to_byte(red) | to_byte(green) << 8 | to_byte(blue) << 16; }

FN int channel_of(u32 pixel, int channel) { return __byte_perm(pixel, 0, 0x4440 + channel); }

// Writes a pixel as the interleaved bytes of an image of one or three channels.
FN void store_bytes(u8* image, u32 channels, u32 number, u32 pixel) {
  u8* bytes = image + number * channels;
  bytes[0] = pixel;
  if (channels > 1) bytes[1] = pixel >> 8, bytes[2] = pixel >> 16;
}
