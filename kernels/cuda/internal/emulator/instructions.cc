// What ldmatrix, shfl, cp.async, prmt and the fma of bf16 do.
#include <immintrin.h>

#include <cstring>

#include "block.h"

namespace emulator {
namespace {

constexpr size_t PIECE_BYTES = 16;

void check_aligned(const char* instruction, const void* piece) {
  if (uintptr_t(piece) % PIECE_BYTES != 0) fail(MISALIGNED_ADDRESS, "misaligned %s at %p", instruction, piece);
}

inline void check_shared(const char* instruction, const Block& block, const void* piece) {
  if (!within(piece, PIECE_BYTES, block.shared, block.launch->shared_bytes)) {
    fail(ILLEGAL_ADDRESS, "%s out of bounds at byte %td of %u of shared memory", instruction, intptr_t(piece) - intptr_t(block.shared),
         block.launch->shared_bytes);
  }
  check_aligned(instruction, piece);
}

void load_matrices(Warp& warp, unsigned count) {
  Thread* const self = current;
  for (unsigned lane = 0; lane < 8 * count; lane++) {
    current = &warp.lanes[lane];  // to take the blame for its row
    check_shared("ldmatrix", *warp.block, warp.rows[lane]);
    memcpy(&warp.matrices[lane / 8][lane % 8 * 4], warp.rows[lane], PIECE_BYTES);
  }
  current = self;
}

// Three perfect shuffles of the rows transpose an 8 by 8 matrix.
void transpose(uint32_t (&matrix)[LANES]) {
  __m128i rows[8], mixed[8];
  memcpy(rows, matrix, sizeof rows);
#pragma GCC unroll 3
  for (int round = 0; round < 3; round++) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
      mixed[2 * i] = _mm_unpacklo_epi16(rows[i], rows[i + 4]);
      mixed[2 * i + 1] = _mm_unpackhi_epi16(rows[i], rows[i + 4]);
    }
    memcpy(rows, mixed, sizeof rows);
  }
  memcpy(matrix, rows, sizeof rows);
}

}  // namespace

void perform(Warp& warp, Collective collective) {
  switch (collective) {
    case MMA_BF16:
    case MMA_F16:
      return multiply(warp, collective == MMA_F16);
    case LOAD_2:
      return load_matrices(warp, 2);
    case LOAD_4:
      return load_matrices(warp, 4);
    case LOAD_4_TRANSPOSED:
      load_matrices(warp, 4);
      for (auto& matrix : warp.matrices) transpose(matrix);
      return;
    case SHUFFLE:
      for (unsigned lane = 0; lane < LANES; lane++) warp.shuffled[lane] = warp.offered[warp.sources[lane]];
      return;
    case SYNC_WARP:
      return;
  }
}

// The product is exact in float32. Rounding the sum twice differs from rounding it once only
// if the first gives a tie. Then it is rounded to odd instead.
uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c) {
  auto widen = [](uint32_t pair) { return _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_cvtsi32_si128(pair))); };
  const __m128 product = widen(a) * widen(b), addend = widen(c), sum = product + addend;
  if (!_mm_movemask_ps(__m128(((__v4su(sum) & 0xffff) == 0x8000) | (sum != sum)))) {
    const __m128i nearest = __m128i((__v4su(sum) + 0x7fff) >> 16);
    return _mm_cvtsi128_si32(_mm_packus_epi32(nearest, nearest));
  }
  const __m128 part = sum - product, lost = (product - (sum - part)) + (addend - part);
  const __v4su inexact = __v4su((lost < 0) | (lost > 0)) & 1, too_far = inexact & (__v4su(lost) ^ __v4su(sum)) >> 31;
  const __v4su odd = (__v4su(sum) - too_far) | inexact;
  const __v4su rounded = sum == sum ? (odd + 0x7fff + (odd >> 16 & 1)) >> 16 : 0x7fff;
  return rounded[0] | rounded[1] << 16;
}

uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  const __m128i bytes = _mm_setr_epi32(low, high, 0, 0), signs = _mm_cmplt_epi8(bytes, _mm_setzero_si128());
  const uint32_t halves = (selector & 0xff) | (selector & 0xff00) << 8, nibbles = (halves | halves << 4) & 0x0f0f0f0f;
  return _mm_cvtsi128_si32(_mm_shuffle_epi8(_mm_unpacklo_epi64(bytes, signs), _mm_cvtsi32_si128(nibbles)));
}

// A copy may land at any time from its issue to its wait. So its destination holds
// neither the old bytes nor the new ones in between.
void copy_async(void* shared, const void* global, bool valid) {
  Thread& self = *current;
  check_shared("cp.async", *self.warp->block, shared);
  check_aligned("cp.async", global);
  AsyncCopy& copy = self.copies.emplace_back();
  copy.to = shared, copy.group = self.open_group;
  if (valid) memcpy(copy.data, global, PIECE_BYTES);
  memset(shared, POISON, PIECE_BYTES);
}

void wait_copies(unsigned pending) {
  Thread& self = *current;
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group + pending < self.open_group; ++copy) memcpy(copy->to, copy->data, PIECE_BYTES);
  self.copies.erase(self.copies.begin(), copy);
}

}  // namespace emulator
