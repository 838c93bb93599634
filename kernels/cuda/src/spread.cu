// Puts what a team has gathered in its place. These kernels only copy. Memory bounds their
// speed, or with few rows the latency of a launch.
//
// Layout: each member has a slot, which is a matrix of its own, plain or tiled as the
// destination is. All slots have the width of the largest share, padded.
#include "tiles.cuh"

// The member whose share has this column or token. Past the last share, it is the number of members.
INLINE int owner_of(const Gathered& g, int index) {
  int member = 0;
  while (member < g.members && index >= g.starts[member + 1]) member++;
  return member;
}

template <typename Matrix>
INLINE auto* in_slot(const Gathered& g, Matrix slot, int member, int row, int column) {
  return at(slot, row, column) + member * (g.slot_bytes / int64_t(sizeof *slot.data));
}

// Fills 16 bytes of dst. Columns past the last share are padding, and become zero.
template <typename Matrix>
INLINE void spread(const Gathered& g, const Matrix& dst, const Matrix& first_slot, int row, int column) {
  constexpr int VALUES = 16 / sizeof *dst.data;
  int member = owner_of(g, column);
  auto* const to = at(dst, row, column);
  if (member < g.members && g.starts[member] % VALUES == 0 && column + VALUES <= g.starts[member + 1]) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(in_slot(g, first_slot, member, row, column - g.starts[member]));
    return;
  }
#pragma unroll 1
  for (int i = 0; i < VALUES; i++) {
    member = owner_of(g, column + i);
    to[i] = member < g.members ? *in_slot(g, first_slot, member, row, column + i - g.starts[member]) : 0;
  }
}

// The grid is rows by runs of columns.
KERNEL(spread_sums, SpreadSumsParams, SPREAD_THREADS) {
  const int column = (blockIdx.y * SPREAD_THREADS + threadIdx.x) * 4;
  if (column < p.width) spread(p.gathered, p.dst, p.first_slot, blockIdx.x, column);
}

// The grid is strips by INPUT_UNIT columns. Neighbouring threads take the same piece of
// neighbouring rows, as a strip stores them.
KERNEL(spread_operand, SpreadOperandParams, SPREAD_THREADS) {
  static_assert(SPREAD_THREADS / STRIP_ROWS * PIECE == INPUT_UNIT);
  const int row = blockIdx.x * STRIP_ROWS + threadIdx.x % STRIP_ROWS;
  if (row < p.rows) spread(p.gathered, p.dst, p.first_slot, row, blockIdx.y * INPUT_UNIT + threadIdx.x / STRIP_ROWS * PIECE);
}

// Takes each row from the member that holds its token. Every member has a row that is an input.
// The grid is that of spread_sums.
KERNEL(pick_embeddings, PickParams, SPREAD_THREADS) {
  const int row = p.first_row + blockIdx.x, column = (blockIdx.y * SPREAD_THREADS + threadIdx.x) * 4;
  if (column >= p.width) return;
  const int member = owner_of(p.gathered, p.step->rows[row].token);
  *reinterpret_cast<uint4*>(at(p.dst, row, column)) = *reinterpret_cast<const uint4*>(in_slot(p.gathered, p.first_slot, member, blockIdx.x, column));
}
