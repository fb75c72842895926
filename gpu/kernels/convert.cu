// Turns interleaved image bytes into a batch's element type and layout.
// After a change, run scripts/build-ptx and commit convert.ptx with it.
//
// Normalising is a look-up in the table that the CPU path uses, so both give the same bits.
// A thread takes one pixel: x counts pixels and y counts images.

template <typename Element>
__device__ void convert(const unsigned char* __restrict__ source, Element* __restrict__ result,
                        const Element* __restrict__ table, unsigned images, unsigned pixels,
                        unsigned channels, unsigned planar) {
  const unsigned pixel = blockIdx.x * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  for (unsigned image = blockIdx.y; image < images; image += gridDim.y) {
    const unsigned long long start = (unsigned long long)image * pixels * channels;
    for (unsigned channel = 0; channel < channels; ++channel) {
      const unsigned interleaved = pixel * channels + channel;
      const unsigned place = planar ? channel * pixels + pixel : interleaved;
      result[start + place] = table[channel * 256 + source[start + interleaved]];
    }
  }
}

#define KERNEL(name, Element)                                                                    \
  extern "C" __global__ void name(const unsigned char* source, Element* result,                  \
                                  const Element* table, unsigned images, unsigned pixels,        \
                                  unsigned channels, unsigned planar) {                          \
    convert(source, result, table, images, pixels, channels, planar);                            \
  }

KERNEL(convert_1, unsigned char)
KERNEL(convert_2, unsigned short)
KERNEL(convert_4, unsigned int)
