// LoRA adapters. Before a product, `shrink` multiplies each row of its inputs by the row's A, and
// `expand` multiplies that by B. The result is the terms, which the product adds to its sums: see terms.cuh.
//
// Layout: the host sorts a step's rows into groups that have one adapter, and a group is the 16 rows
// of an mma. A and B are row-major, in the type of the activations. An mma may take its 16 inputs in
// any order that both operands share, so each lane loads neighbouring values straight into its fragments.
//
// Order of summation: an update's inputs are cut into splits, by its shape alone. Within a split the
// warps take runs of inputs in turn, and their sums are added in order. So are the splits. The scaled
// total is rounded to 16 bits, as the term is, which takes one mma for each 16 of the rank.
//
// Speed: a group reads its adapter once. With few rows, the latency of two launches should bound it,
// so the splits spread A over many multiprocessors. With many rows the bound is writing the terms.
#include "terms.cuh"

constexpr int ADAPTER_WARPS = ADAPTER_THREADS / WARP;
static_assert(ADAPTER_THREADS == GROUP_ROWS * RANK_TILE, "a thread adds up one shrunk value");
static_assert(ADAPTER_WARPS * ADAPTER_THREADS * sizeof(float) <= SHRINK_SHARED_BYTES);

INLINE void mma(int type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (type == TYPE_BF16) {
    mma_bf16(c, a, b0, b1);
  } else {
    mma_f16(c, a, b0, b1);
  }
}

INLINE uint4 load_piece(const uint16_t* from, bool valid) { return valid ? *reinterpret_cast<const uint4*>(from) : uint4{}; }

// Leaves the warp's part of a shrunk tile in shared memory.
INLINE void shrink_split(const Tiled& src, const RowGroup& group, const Update u, int tile, int split) {
  constexpr int LOADS = SHRINK_INPUTS / ADAPTER_WARPS / (4 * PIECE);
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, rank = tile * RANK_TILE + lane / 4;
  const int rows[2] = {group.rows[lane / 4], group.rows[lane / 4 + 8]};
  float sums[2][4] = {};
#pragma unroll 1
  for (int first = split * SHRINK_INPUTS + warp * LOADS * 4 * PIECE; first < u.inputs; first += u.splits * SHRINK_INPUTS) {
    uint4 x[LOADS][2], a[LOADS][2];
#pragma unroll
    for (int n = 0; n < 2 * LOADS; n++) {
      const int i = n / 2, half = n % 2, input = first + (4 * i + lane % 4) * PIECE;
      x[i][half] = load_piece(at(src, rows[half], input), input < u.inputs);
      a[i][half] = load_piece(u.a + int64_t(rank + 8 * half) * u.inputs + input, input < u.inputs && rank + 8 * half < u.rank);
    }
#pragma unroll
    for (int n = 0; n < 2 * LOADS; n++) {
      const uint4 &upper = x[n / 2][0], &lower = x[n / 2][1], &weights = a[n / 2][n % 2];
      mma(src.type, sums[n % 2], {upper.x, lower.x, upper.y, lower.y}, weights.x, weights.y);
      mma(src.type, sums[n % 2], {upper.z, lower.z, upper.w, lower.w}, weights.z, weights.w);
    }
  }
  float* const own = reinterpret_cast<float*>(shared_memory()) + warp * ADAPTER_THREADS + lane / 4 * RANK_TILE + lane % 4 * 2;
#pragma unroll
  for (int n = 0; n < 8; n++) own[n / 2 % 2 * 8 * RANK_TILE + n / 4 * 8 + n % 2] = sums[n / 4][n % 4];
}

// The grid is jobs by groups. A job is one split of RANK_TILE rows of an update's A.
KERNEL(shrink, AdaptParams, ADAPTER_THREADS) {
  const int job = blockIdx.x, row = threadIdx.x / RANK_TILE;
  for (int index = blockIdx.y; index < p.step->group_count; index += gridDim.y) {
    const RowGroup& group = p.groups[index];
    if (!group.adapter) continue;
    const AdaptedMatrix& matrix = group.adapter[p.matrix];
    if (job >= matrix.jobs) continue;
    const Update* u = matrix.updates;
    while (u + 1 < matrix.updates + matrix.count && job >= u[1].first_job) u++;

    shrink_split(p.src, group, *u, (job - u->first_job) / u->splits, (job - u->first_job) % u->splits);
    __syncthreads();
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < ADAPTER_WARPS; warp++) total += reinterpret_cast<float*>(shared_memory())[warp * ADAPTER_THREADS + threadIdx.x];
    if (row < group.count) *at(p.shrunk, group.rows[row], job * RANK_TILE + threadIdx.x % RANK_TILE) = total;
    __syncthreads();
  }
}

// Adds up an update's splits into shared memory: for each tile of its rank, a row-major matrix.
INLINE void fold_shrunk(const AdaptParams& p, const RowGroup& group, const Update& u) {
  const float* from = at(p.shrunk, group.rows[threadIdx.x / RANK_TILE], u.first_job * RANK_TILE + threadIdx.x % RANK_TILE);
  __syncthreads();
#pragma unroll 1
  for (int tile = 0; tile * RANK_TILE < u.rank; tile++, from += u.splits * RANK_TILE) {
    float total = 0;
#pragma unroll
    for (int split = 0; split < SHRINK_SPLITS; split++) total += split < u.splits ? from[split * RANK_TILE] : 0;
    reinterpret_cast<uint16_t*>(shared_memory())[tile * ADAPTER_THREADS + threadIdx.x] = uint16_t(pack(p.src.type, total * u.scale, 0));
  }
  __syncthreads();
}

// Four of a column's weights in B. Any finite value may stand in for those that B lacks: past
// the rank the shrunk values are zero, and the terms of other columns are not kept.
INLINE uint2 load_b(const Update& u, int column, int rank, bool aligned) {
  const uint16_t* const from = u.b + (min(max(column, u.first), u.end - 1) - u.first) * u.rank;
  if (aligned) return *reinterpret_cast<const uint2*>(from + min(rank, u.rank - 4));
  auto weight = [&](int i) -> uint32_t { return from[min(rank + i, u.rank - 1)]; };
  return {weight(0) | weight(1) << 16, weight(2) | weight(3) << 16};
}

// A warp takes a run of columns at a time. Four mmas share them out so that a lane ends with a whole piece.
constexpr int RUN_COLUMNS = 4 * PIECE;

// Writes a run's terms from column `from` up to `to`: the update's, and NO_TERM around them.
INLINE void expand_run(const Tiled& terms, const RowGroup& group, const Update& u, int first, int from, int to) {
  const int lane = threadIdx.x % WARP, column = first + lane % 4 * PIECE;
  float sums[4][4] = {};
#pragma unroll 1
  for (int tile = 0; tile * RANK_TILE < u.rank; tile++) {
    uint2 b[4];
    auto load = [&](bool aligned) {
#pragma unroll
      for (int n = 0; n < 4; n++) b[n] = load_b(u, first + lane / 8 * PIECE + 2 * n + lane / 4 % 2, tile * RANK_TILE + lane % 4 * 4, aligned);
    };
    u.rank % 4 == 0 ? load(true) : load(false);
    const uint2* const shrunk = reinterpret_cast<const uint2*>(shared_memory()) + tile * 2 * WARP;
    const uint2 upper = shrunk[lane], lower = shrunk[WARP + lane];
#pragma unroll
    for (int n = 0; n < 4; n++) mma(terms.type, sums[n], {upper.x, lower.x, upper.y, lower.y}, b[n].x, b[n].y);
  }
#pragma unroll
  for (int half = 0; half < 2; half++) {
    if (lane / 4 + 8 * half >= group.count) continue;
    const int row = group.rows[lane / 4 + 8 * half];
    float values[PIECE];
#pragma unroll
    for (int i = 0; i < PIECE; i++) values[i] = column + i >= u.first && column + i < u.end ? sums[i / 2][2 * half + i % 2] : NO_TERM;
    if (column >= from && column + PIECE <= to) {
      store_piece(terms, row, column, values);
      continue;
    }
    uint16_t* const piece = at(terms, row, column);
#pragma unroll
    for (int i = 0; i < PIECE; i++) {
      if (column + i >= from && column + i < to) piece[i] = uint16_t(pack(terms.type, values[i], 0));
    }
  }
}

// The grid is runs of columns by groups. Each update also covers the gap after it, and the first the gap before.
// Its bound on threads limits its registers, so that a multiprocessor holds three blocks.
KERNEL(expand, AdaptParams, 3 * ADAPTER_THREADS) {
  const int first_column = blockIdx.x * EXPAND_COLUMNS;
  for (int index = blockIdx.y; index < p.step->group_count; index += gridDim.y) {
    const RowGroup& group = p.groups[index];
    const int count = group.adapter ? group.adapter[p.matrix].count : 0;
#pragma unroll 1
    for (int i = 0, from = 0, to; i < max(count, 1); i++, from = to) {
      to = i + 1 < count ? group.adapter[p.matrix].updates[i + 1].first : p.terms.width;
      if (to <= first_column || from >= first_column + EXPAND_COLUMNS) continue;
      Update u = {};
      if (count > 0) u = group.adapter[p.matrix].updates[i];
      fold_shrunk(p, group, u);
#pragma unroll 1
      for (int first = first_column + threadIdx.x / WARP * RUN_COLUMNS; first < min(to, first_column + EXPAND_COLUMNS); first += ADAPTER_WARPS * RUN_COLUMNS) {
        if (first + RUN_COLUMNS > from) expand_run(p.terms, group, u, first, from, to);
      }
    }
  }
}
