// The one layout of 16-bit matrices: weights, the activations that multiply them,
// and the keys and values of a page.
//
// A matrix is cut into strips of 8 rows, and a strip into cores of 8 by 8, which
// follow each other. A core is 128 contiguous bytes and is what ldmatrix loads,
// so any range of a strip goes to shared memory as it is, in whole lines, and is
// read from there without bank conflicts.
#pragma once

#include <ptx.cuh>

#include "../params.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int PIECE = 8;  // values in 16 bytes: one row of a core
constexpr int CORE = STRIP_ROWS * PIECE;
constexpr float LOG2E = 1.44269504f;

INLINE float minus_infinity() { return __uint_as_float(0xff800000); }

INLINE int64_t tiled_index(int row, int column, int width) {
  return int64_t(row / STRIP_ROWS) * width * STRIP_ROWS + (column / PIECE * CORE + row % STRIP_ROWS * PIECE + column % PIECE);
}

INLINE uint16_t* at(const Tiled& m, int row, int column) { return m.data + tiled_index(row, column, m.width); }
INLINE float* at(const Plain& m, int row, int column) { return m.data + row * m.stride + column; }

// The values that replace a row's token, which is then negative.
INLINE const float* input_of(const Step& step, int token) { return step.inputs + int64_t(~token) * step.input_width; }

// The block's token, counted from the first of the table. It is negative if an input replaces it,
// and lookup.tokens or more if the table lacks it.
INLINE int token_of(const Lookup& lookup) {
  const int token = lookup.step->rows[lookup.first_row + blockIdx.x].token;
  return token < 0 ? token : token < lookup.first_token ? lookup.tokens : token - lookup.first_token;
}

// The rows that a block of a product takes. The grid's x counts row tiles within a
// group, and its z groups. Without a table, the tiles cut the rows evenly.
INLINE RowTile row_tile(const RowTile* table, int rows, int height) {
  const int index = blockIdx.z * gridDim.x + blockIdx.x;
  if (index * height >= rows) return {};
  return table ? table[index] : RowTile{index * height, rows, 0};
}

// A page holds, for each KV head, a tiled matrix of keys and then one of values.
INLINE uint16_t* page_keys(const Cache& cache, int page, int kv_head, int padded) {
  return cache.data + page * cache.page_stride + kv_head * 2 * PAGE_SIZE_TOKENS * padded;
}

INLINE uint32_t pack(int type, float low, float high) {
  return type == TYPE_BF16 ? pack_bf16(low, high) : pack_f16(low, high);
}

INLINE float widen(int type, uint16_t bits) {
  return type == TYPE_BF16 ? __uint_as_float(uint32_t(bits) << 16) : widen_f16(bits);
}

INLINE void store_piece(const Tiled& m, int row, int column, const float (&v)[PIECE]) {
  *reinterpret_cast<uint4*>(at(m, row, column)) =
      uint4{pack(m.type, v[0], v[1]), pack(m.type, v[2], v[3]), pack(m.type, v[4], v[5]), pack(m.type, v[6], v[7])};
}

INLINE void load_floats(float (&v)[PIECE], const float* from) {
  const float4 low = reinterpret_cast<const float4*>(from)[0], high = reinterpret_cast<const float4*>(from)[1];
  v[0] = low.x, v[1] = low.y, v[2] = low.z, v[3] = low.w;
  v[4] = high.x, v[5] = high.y, v[6] = high.z, v[7] = high.w;
}

INLINE void store_floats(float* to, const float (&v)[PIECE]) {
  reinterpret_cast<float4*>(to)[0] = float4{v[0], v[1], v[2], v[3]};
  reinterpret_cast<float4*>(to)[1] = float4{v[4], v[5], v[6], v[7]};
}
