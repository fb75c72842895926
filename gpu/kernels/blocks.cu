// Huffman decoding and the inverse DCT, with the arithmetic of jpeg/src/kernels/scalar.rs.
//
// A thread takes a segment, and a thread block takes segments of one picture. All segments begin at an MCU, so the
// lanes of a warp go block by block with the same tables, and coefficients never reach device memory.
//
// Whatever the CPU's decoder would refuse sets the picture's `is_doubted`. No bits can make it leave its memory.
#include "records.cuh"

constexpr u32 THREADS = 64;
// Words of up to this many bits are found by one look-up. About 1 in 300 is longer.
constexpr u32 QUICK_BITS = 10;
constexpr u32 LAST_COEFFICIENT = 63;
constexpr int IDCT_OVERFLOW_LIMIT = 1 << 14;

// An entry tells what a word means: the bits that it and its value take (5 bits), the value's size (4), and how far it
// advances in the block (7). No entry is zero.
constexpr u32 END_OF_BLOCK = 127;
// The entry for bits that are no word. It takes one bit, and overshoots the block.
constexpr u32 BAD_WORD = 64 << 9 | 1;

// Returns the entry of the word that the 16 bits of `next` begin with, if that has SHORTEST to LONGEST bits.
template <u32 SHORTEST, u32 LONGEST>
FN u32 search(const Code& code, bool is_dc, u32 next, u32 otherwise) {
  u32 len = SHORTEST;
#pragma unroll
  for (u32 n = SHORTEST; n <= LONGEST; ++n) len += code.limits[n - 1] <= next;
  if (len > LONGEST) return otherwise;
  const u32 symbol = code.symbols[u8((next >> (16 - len)) + code.offsets[len - 1])];
  const u32 size = symbol & 15, zeros = symbol >> 4;
  const u32 advance = is_dc ? 1 : size == 0 && zeros < 15 ? END_OF_BLOCK : zeros + 1;
  return (len + size) | size << 5 | advance << 9;
}

// A picture's tables, in shared memory.
struct Tables {
  u16 quick[MAX_CODES][1 << QUICK_BITS];
  Code codes[MAX_CODES];
  u16 quantisers[3][64];

  FN void build(const Picture& picture) {
    copy(codes, picture.codes, picture.code_count * sizeof(Code));
    copy(quantisers, picture.quantisers, sizeof(quantisers));
    __syncthreads();
    for (u32 code = 0; code < picture.code_count; ++code) {
      const bool is_dc = picture.dc_codes >> code & 1;
#pragma unroll 1
      for (u32 prefix = threadIdx.x; prefix < 1 << QUICK_BITS; prefix += THREADS) {
        quick[code][prefix] = search<1, QUICK_BITS>(codes[code], is_dc, prefix << (16 - QUICK_BITS), 0);
      }
    }
    __syncthreads();
  }

  static FN void copy(void* to, const void* from, u32 bytes) {
#pragma unroll 1
    for (u32 n = threadIdx.x; n < bytes / 4; n += THREADS) static_cast<u32*>(to)[n] = static_cast<const u32*>(from)[n];
  }
};

// A place in a picture's bits. It holds two words, and has a third on its way from memory.
struct Reader {
  const u32* words;
  u32 last_word, bit, current, next, fetched;

  FN Reader(const u32* words, u32 count, u32 bit) : words(words), last_word(count - 1), bit(bit) {
    current = big_endian(load(0)), next = big_endian(load(1)), fetched = load(2);
  }

  static FN u32 big_endian(u32 word) { return __byte_perm(word, 0, 0x0123); }

  FN u32 load(u32 ahead) const { return words[min(bit / 32 + ahead, last_word)]; }

  // Passes over fewer than 32 bits.
  FN void skip(u32 count) {
    const u32 before = bit;
    bit += count;
    if ((before ^ bit) & 32) current = next, next = big_endian(fetched), fetched = load(2);
  }

  // Reads a word and its value, and returns how far they advance in the block.
  FN u32 read(const Tables& tables, u32 code, bool is_dc, int& value) {
    const u32 window = __funnelshift_l(next, current, bit);
    u32 entry = tables.quick[code][window >> (32 - QUICK_BITS)];
    if (!entry) entry = search<QUICK_BITS + 1, 16>(tables.codes[code], is_dc, window >> 16, BAD_WORD);
    const u32 taken = entry & 31, mask = (1u << (entry >> 5 & 15)) - 1, stored = window >> (32 - taken) & mask;
    value = stored > mask / 2 ? stored : stored - mask;
    skip(taken);
    return entry >> 9;
  }
};

// One dimension of the inverse DCT, in place. Sums are unsigned, so that those of a doubted block wrap.
template <int STEP, int SHIFT>
FN void inverse_dct(int* values, u32 bias) {
  u32 f[8];
#pragma unroll
  for (int n = 0; n < 8; ++n) f[n] = values[n * STEP];
  const u32 sum = (f[0] + f[4]) * 8192 + bias, difference = (f[0] - f[4]) * 8192 + bias;
  const u32 outer = f[2] * 10703 + f[6] * 4433, inner = f[2] * 4433 - f[6] * 10704;
  const u32 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
  const u32 odd[4] = {
      f[1] * 11363 + f[3] * 9633 + f[5] * 6437 + f[7] * 2260,
      f[1] * 9633 - f[3] * 2259 - f[5] * 11362 - f[7] * 6436,
      f[1] * 6437 - f[3] * 11362 + f[5] * 2261 + f[7] * 9633,
      f[1] * 2260 - f[3] * 6436 + f[5] * 9633 - f[7] * 11363,
  };
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    values[n * STEP] = int(even[n] + odd[n]) >> SHIFT;
    values[(7 - n) * STEP] = int(even[n] - odd[n]) >> SHIFT;
  }
}

// Returns a frequency's place in the order of a file, which goes along diagonals and whose halves mirror each other.
FN constexpr int zigzag(int y, int x) {
  const bool is_mirrored = x + y > 7;
  if (is_mirrored) y = 7 - y, x = 7 - x;
  const int place = (x + y) * (x + y + 1) / 2 + ((x + y) % 2 ? y : x);
  return is_mirrored ? 63 - place : place;
}

// One thread's coefficients in shared memory, in the order of a file.
struct Coefficients {
  short (*rows)[THREADS];
  // The two warps take the two halves of each word, so that every lane has a bank to itself.
  u32 column = threadIdx.x % WARP * 2 + threadIdx.x / WARP;

  FN short& operator[](u32 place) const { return rows[place][column]; }

  // Writes the block's 64 samples and clears its coefficients. Returns whether decoders agree on such values.
  FN bool transform(const u16* quantiser, uint4* samples) const {
    int values[64], lowest = 0, highest = 0;
#pragma unroll
    for (int n = 0; n < 64; ++n) {
      const int place = zigzag(n / 8, n % 8);
      values[n] = short((*this)[place] * quantiser[place]);
      (*this)[place] = 0;
    }
#pragma unroll
    for (int x = 0; x < 8; ++x) inverse_dct<8, 11>(values + x, 1 << 10);
#pragma unroll
    for (int n = 0; n < 64; ++n) lowest = min(lowest, values[n]), highest = max(highest, values[n]);
#pragma unroll
    for (int y = 0; y < 8; ++y) inverse_dct<1, 18>(values + 8 * y, (128 << 18) + (1 << 17));
    const auto word = [&](int n) { return to_pixel(values[n], values[n + 1], values[n + 2]) | to_byte(values[n + 3]) << 24; };
#pragma unroll
    for (int n = 0; n < 64; n += 16) samples[n / 16] = make_uint4(word(n), word(n + 4), word(n + 8), word(n + 12));
    return -IDCT_OVERFLOW_LIMIT < lowest && highest < IDCT_OVERFLOW_LIMIT;
  }
};

// Reads one block, and keeps its coefficients if it is wanted. Returns whether the bits made sense.
FN bool read_block(Reader& reader, const Tables& tables, const u8 (&codes)[2], int& dc, Coefficients block, bool is_wanted) {
  int value;
  const bool has_dc = reader.read(tables, codes[0], true, value) == 1;
  block[0] = dc += value;
  const u32 ac_code = codes[1];
  u32 place = 0;
  do {
    place += reader.read(tables, ac_code, false, value);
    if (place <= LAST_COEFFICIENT && is_wanted) block[place] = value;
  } while (place < LAST_COEFFICIENT);
  return has_dc && (place == LAST_COEFFICIENT || place >= END_OF_BLOCK);
}

// x counts groups of segments, and y pictures.
extern "C" __global__ void __launch_bounds__(THREADS) decode_blocks(PictureJob* jobs) {
  __shared__ __align__(16) Tables tables;
  __shared__ short coefficients[64][THREADS];
  PictureJob& job = jobs[blockIdx.y];
  const u64 record = job.picture, scratch = job.scratch;
  const Picture& picture = *at<const Picture>(record);
  if (blockIdx.x * THREADS >= picture.segment_count) return;
  tables.build(picture);
  const Coefficients block{coefficients};
  for (u32 place = 0; place < 64; ++place) block[place] = 0;

  // A thread without a segment stays, since its warp moves in step.
  Segment segment = {};
  const u32 number = blockIdx.x * THREADS + threadIdx.x;
  if (number < picture.segment_count) segment = at<const Segment>(record + picture.segments)[number];
  Reader reader(at<const u32>(record + picture.words), picture.word_count, segment.bit);
  const u32 across = picture.luma_across, down = picture.luma_down, luma_blocks = across * down;
  u32 x = segment.mcu % picture.mcus_across, y = segment.mcu / picture.mcus_across;
  u32 until_restart = picture.interval - segment.mcu % picture.interval;
  int luma_dc = segment.dc[0], blue_dc = segment.dc[1], red_dc = segment.dc[2];
  bool is_sound = true;

  for (u32 mcu = 0; __any_sync(~0u, mcu < segment.mcus); ++mcu) {
    const bool is_live = mcu < segment.mcus, is_inside = is_live && picture.mcus.contains(x, y);
    for (u32 n = 0; n < picture.mcu_blocks; ++n) {
      const u32 component = n < luma_blocks ? 0 : n - luma_blocks + 1;
      const bool is_wanted = is_inside && (component == 0 || picture.has_colour);
      if (is_live) {
        int dc = component == 0 ? luma_dc : component == 1 ? blue_dc : red_dc;
        is_sound &= read_block(reader, tables, picture.code_of[component], dc, block, is_wanted);
        if (component == 0) luma_dc = dc;
        if (component == 1) blue_dc = dc;
        if (component == 2) red_dc = dc;
      }
      // The lanes meet here, so that the long transform is issued once for all of them.
      if (__any_sync(~0u, is_wanted) && is_wanted) {
        const u32 column = component ? x : x * across + (n & (across - 1));
        const u32 row = component ? y : y * down + (n >> (across - 1));
        uint4* samples = at<uint4>(scratch + picture.block_offset(component, column, row));
        is_sound &= block.transform(tables.quantisers[component], samples);
      }
    }
    if (++x == picture.mcus_across) x = 0, ++y;
    is_sound &= reader.bit <= segment.end_bit;
    if (is_live && --until_restart == 0) {
      until_restart = picture.interval;
      luma_dc = blue_dc = red_dc = 0;
      reader.skip(-reader.bit % 8);
    }
  }
  if (!is_sound) atomicOr(&job.is_doubted, 1);
}
