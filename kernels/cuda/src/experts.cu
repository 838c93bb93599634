// A mixture of experts, all but its products. A layer is five launches: route,
// dispatch, the up and the down product of gemm.cu or quantised.cu, and combine.
//
// Layout: each of a row's choices gets a slot, which is a row of the products'
// operands. An expert's slots are consecutive, and start a strip. A table cuts them
// into row tiles, so a product reads an expert's weights once for each tile, and
// never if no row chose it. Grids and tables have the size that the worst routing needs.
//
// Order of summation: a softmax's total is a chain for each lane and then the warp's
// tree. A row's experts are added from its highest score down, and the shared one
// last. An expert's slots are in the order of their rows, so all members of a team
// give a choice the same slot.
//
// Speed: with few rows, the latency of a launch bounds each kernel here. With many,
// memory does: dispatch writes each row once for each choice, and combine reads as many.
#include "ranks.cuh"
#include "reduce.cuh"

static_assert(MAX_CHOSEN <= WARP, "a lane holds one choice");
static_assert(BUNDLE_ROWS <= 32, "a word has a bit for each row");

INLINE float exp_fast(float x) { return exp2_fast(x * LOG2E); }

// The choices of rows that only pad the step are never written or read.
INLINE bool is_routed(const Routing& r, int row) { return row < r.rows && r.step->rows[row].page >= 0; }

// A warp finds a row's choices, and lane i returns the i-th. A NaN among the scores
// is chosen first, and so makes every weight NaN.
INLINE Choice choose(const RouteParams& p, const float* scores) {
  const Routing& r = p.routing;
  const int lane = threadIdx.x % WARP;
  uint64_t own = 0, previous = ~uint64_t(0);
  for (int i = 0; i < r.chosen; i++) {
    uint64_t best = 0;
    for (int expert = lane; expert < r.experts; expert += WARP) {
      const uint64_t rank = rank_of(scores[expert], expert);
      if (rank < previous) best = max(best, rank);
    }
    previous = reduce_lanes<WARP>(best, Max());
    if (lane == i) own = previous;
  }

  const float top = __shfl_sync(ALL_LANES, value_of(own), 0);
  const float weight = lane < r.chosen ? exp_fast(value_of(own) - top) : 0;
  float total = p.normalised ? weight : 0;
  if (!p.normalised) {
    for (int expert = lane; expert < r.experts; expert += WARP) total += exp_fast(scores[expert] - top);
  }
  return {id_of(own), 0, 0, weight / reduce_lanes<WARP>(total, Sum())};
}

// A block takes a bundle of rows, one for each warp, and counts its choices by expert.
KERNEL(route, RouteParams, BUNDLE_ROWS * WARP) {
  const Routing& r = p.routing;
  uint32_t* const choosers = reinterpret_cast<uint32_t*>(shared_memory());  // for each expert, a bit for each row
  for (int expert = threadIdx.x; expert < r.experts; expert += blockDim.x) choosers[expert] = 0;
  __syncthreads();

  const int row = blockIdx.x * BUNDLE_ROWS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const uint32_t own_bit = 1u << threadIdx.x / WARP;
  const bool routed = is_routed(r, row), has_choice = routed && lane < r.chosen;
  Choice choice = routed ? choose(p, at(p.scores, row, 0)) : Choice{};
  if (has_choice) atomicAdd(choosers + choice.expert, own_bit);  // a row chooses an expert once
  __syncthreads();
  if (has_choice) {
    choice.place = __popc(choosers[choice.expert] & (own_bit - 1));
    r.choices[row * r.chosen + lane] = choice;
  }
  for (int expert = threadIdx.x; expert < r.experts; expert += blockDim.x) r.counts[blockIdx.x * r.experts + expert] = __popc(choosers[expert]);
}

struct DispatchShared {
  unsigned char reductions[BLOCK_SCRATCH_BYTES];
  int first_slots[MAX_EXPERTS];        // of the bundle's choices of each expert
  int slots[MAX_CHOSEN][BUNDLE_ROWS];  // or -1, in a row that is not routed
};
static_assert(sizeof(DispatchShared) <= DISPATCH_SHARED_BYTES);

// Each thread lists the tiles of its expert's slots. The rest of the table is left empty.
INLINE void list_tiles(const TileTable& table, int first, int count) {
  const int own = (count + table.height - 1) / table.height, end = first + count;
  const Scan scan = scan_block(own);
  for (int i = 0; i < own; i++) table.tiles[scan.before + i] = {first + i * table.height, end, int(threadIdx.x)};
  for (int i = int(scan.total) + threadIdx.x; i < table.length; i += blockDim.x) table.tiles[i] = {};
}

// Copies each row to its choices' slots. The grid is bundles by shares of the columns,
// and a block has a thread for each expert. Every block adds up the counts for itself,
// which spares a launch.
KERNEL(dispatch, DispatchParams, MAX_EXPERTS) {
  const Routing& r = p.routing;
  DispatchShared& shared = *reinterpret_cast<DispatchShared*>(shared_memory());
  const int expert = threadIdx.x;
  int count = 0, earlier = 0;
  if (expert < r.experts) {
#pragma unroll 8
    for (unsigned bundle = 0; bundle < gridDim.x; bundle++) {
      const int of_bundle = r.counts[bundle * r.experts + expert];
      count += of_bundle, earlier += bundle < blockIdx.x ? of_bundle : 0;
    }
  }
  const int first = int(scan_block((count + STRIP_ROWS - 1) / STRIP_ROWS).before) * STRIP_ROWS;
  shared.first_slots[expert] = first + earlier;
  __syncthreads();

  const int first_row = blockIdx.x * BUNDLE_ROWS, rows = min(int(BUNDLE_ROWS), r.rows - first_row);
  for (int i = threadIdx.x; i < rows * r.chosen; i += blockDim.x) {
    int slot = -1;
    if (is_routed(r, first_row + i / r.chosen)) {
      Choice& choice = r.choices[first_row * r.chosen + i];
      slot = shared.first_slots[choice.expert] + choice.place;
      if (blockIdx.y == 0) choice.slot = slot;
    }
    shared.slots[i % r.chosen][i / r.chosen] = slot;
  }
  __syncthreads();

  // Neighbouring threads take the same piece of neighbouring rows, as a strip stores them.
  for (int i = blockIdx.y * blockDim.x + threadIdx.x; i < rows * (p.src.width / PIECE); i += gridDim.y * blockDim.x) {
    const int row = i % rows, column = i / rows * PIECE;
    if (shared.slots[0][row] < 0) continue;
    const uint4 piece = *reinterpret_cast<const uint4*>(at(p.src, first_row + row, column));
    for (int j = 0; j < r.chosen; j++) *reinterpret_cast<uint4*>(at(p.dst, shared.slots[j][row], column)) = piece;
  }

  if (blockIdx.x == 0 && blockIdx.y == 0) list_tiles(p.up, first, count), list_tiles(p.down, first, count);
}

// Adds up a row's experts. The grid is rows by shares of the columns, and a thread has four columns.
KERNEL(combine, CombineParams, COMBINE_THREADS) {
  const Routing& r = p.routing;
  const int row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
  if (column >= p.width || !is_routed(r, row)) return;
  float4 sum = {};
  auto add = [&](const float* from, float weight) {
    const float4 v = *reinterpret_cast<const float4*>(from);
    sum = {fmaf(v.x, weight, sum.x), fmaf(v.y, weight, sum.y), fmaf(v.z, weight, sum.z), fmaf(v.w, weight, sum.w)};
  };
#pragma unroll 4
  for (int i = 0; i < r.chosen; i++) {
    const Choice choice = r.choices[row * r.chosen + i];
    add(at(p.outputs, choice.slot, column), choice.weight);
  }
  if (p.shared.data) add(at(p.shared, row, column), __fdividef(1, 1 + exp_fast(-*at(p.scores, row, r.experts))));
  *reinterpret_cast<float4*>(at(p.dst, row, column)) = sum;
}
