// dst = src times the transpose of weights, on tensor cores. For a mixture of experts,
// a table tells each block its rows and its expert; see experts.cu.
//
// Order of summation: each output is one accumulator that starts at zero and
// takes one mma for each 16 inputs, in order. K is never split, so all tiles give
// the same bits, and the host is free to pick one by the number of rows.
//
// Speed: with few rows, reading the weights bounds it. The narrowest tile gives
// a 4,096-column matrix 128 blocks, each with 40 KB of weights in flight, which
// is how it fills a large card without splitting K. With many rows the bound is
// shared memory's bandwidth, which is least strained if a warp has 64 by 64 outputs.
#include "activations.cuh"
#include "terms.cuh"

template <int Type, int Rows, int Columns, int Depth, int WarpsDown, int WarpsAcross, int Stages>
struct Gemm {
  static constexpr int THREADS = WarpsDown * WarpsAcross * WARP;
  static constexpr int WARP_ROWS = Rows / WarpsDown, WARP_COLUMNS = Columns / WarpsAcross;
  static constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 8;  // mmas
  static constexpr int STEPS = Depth / 16;
  // A stage is a tiled matrix of the rows of src, and then one of the weights.
  static constexpr int STAGE = (Rows + Columns) * Depth, STRIP = STRIP_ROWS * Depth;
  static_assert(STEPS % 2 == 0 && THREADS % Depth == 0 && INPUT_UNIT % Depth == 0 && OUTPUT_UNIT % Columns == 0);
  static_assert(Stages * STAGE * 2 <= 99 << 10);

  struct Fragments {
    uint32_t a[DOWN][4];
    uint32_t b[ACROSS][2];
  };

  // A strip of a stage has Depth pieces, so the block copies whole strips at a time.
  template <int Height>
  static INLINE void copy(uint16_t* to, const uint16_t* from, int width, int live_rows) {
    constexpr int STRIPS = THREADS / Depth;
    static_assert(Height / STRIP_ROWS % STRIPS == 0);
#pragma unroll
    for (int strip = 0; strip < Height / STRIP_ROWS; strip += STRIPS) {
      const bool valid = strip * STRIP_ROWS < live_rows;
      copy_async(to + strip * STRIP, valid ? from + strip * STRIP_ROWS * width : from, valid);
    }
  }

  static INLINE void load(Fragments& f, const uint16_t* a, const uint16_t* b) {
#pragma unroll
    for (int i = 0; i < DOWN; i++) load_matrices(f.a[i], a + 2 * i * STRIP);
    if constexpr (ACROSS == 1) {
      load_matrices(f.b[0], b);
    } else {
#pragma unroll
      for (int j = 0; j < ACROSS; j += 2) {
        uint32_t m[4];
        load_matrices(m, b + j * STRIP);
        f.b[j][0] = m[0], f.b[j][1] = m[1], f.b[j + 1][0] = m[2], f.b[j + 1][1] = m[3];
      }
    }
  }

  static INLINE void multiply(float (&sums)[DOWN][ACROSS][4], const Fragments& f) {
#pragma unroll
    for (int i = 0; i < DOWN; i++) {
#pragma unroll
      for (int j = 0; j < ACROSS; j++) {
        if constexpr (Type == TYPE_BF16) {
          mma_bf16(sums[i][j], f.a[i], f.b[j][0], f.b[j][1]);
        } else {
          mma_f16(sums[i][j], f.a[i], f.b[j][0], f.b[j][1]);
        }
      }
    }
  }

  // A pass of its own, so that no load waits behind a store.
  static SEPARATE void add_terms(const Terms& terms, float (&sums)[DOWN][ACROSS][4], int first_row, int end_row, int first_column) {
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++) {
      const int row = min(first_row + 8 * i, end_row - 1);
#pragma unroll
      for (int j = 0; j < 2 * ACROSS; j++) sums[i / 2][j / 2][i % 2 * 2 + j % 2] += term(terms, Type, row, first_column + j / 2 * 8 + j % 2);
    }
  }

  // A thread has pairs of neighbouring columns. In a gated matrix, those are a
  // row of the gate and its row of the up projection.
  static INLINE void store(const GemmParams& p, const float (&sums)[DOWN][ACROSS][4], int first_row, int end_row, int first_column) {
    float2 bias[ACROSS] = {};
    if (p.bias) {
#pragma unroll
      for (int j = 0; j < ACROSS; j++) bias[j] = *reinterpret_cast<const float2*>(p.bias + first_column + 8 * j);
    }
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++) {
      const int row = first_row + 8 * i;
      if (row >= end_row) return;
      auto pair = [&](int j) { return float2{sums[i / 2][j][i % 2 * 2] + bias[j].x, sums[i / 2][j][i % 2 * 2 + 1] + bias[j].y}; };
      if (p.activation == IDENTITY) {
        float2* to = reinterpret_cast<float2*>(at(p.dst, row, first_column));
#pragma unroll
        for (int j = 0; j < ACROSS; j++) to[4 * j] = pair(j);
      } else if (p.activation == GATED) {
        uint16_t* to = at(p.activated, row, first_column / 2);
#pragma unroll
        for (int j = 0; j < ACROSS; j++) to[tiled_index(0, 4 * j, 0)] = uint16_t(pack(Type, swish(pair(j).x, 1) * pair(j).y, 0));
      } else if (first_column < p.activated.width) {  // the widest tile may overhang it
        uint32_t* to = reinterpret_cast<uint32_t*>(at(p.activated, row, first_column));
#pragma unroll
        for (int j = 0; j < ACROSS; j++) to[j * CORE / 2] = pack(Type, activate(p.activation, pair(j).x), activate(p.activation, pair(j).y));
      }
    }
  }

  // The grid is row tiles within a group, column tiles, and groups, so that the
  // blocks that run together share their operands in the second-level cache.
  static INLINE void run(const GemmParams& p) {
    const RowTile tile = row_tile(p.tiles, p.rows, Rows);
    if (tile.first == tile.end) return;
    const int first_row = tile.first, first_column = blockIdx.y * Columns;
    uint16_t* const stages = reinterpret_cast<uint16_t*>(shared_memory());
    const int width = p.weights.width, slices = width / Depth;

    const int own_row = threadIdx.x / Depth * STRIP_ROWS, own_piece = threadIdx.x % Depth * PIECE;
    const int live_rows = tile.end - first_row - own_row;
    const uint16_t* src = at(p.src, live_rows > 0 ? first_row + own_row : 0, 0) + own_piece;
    const uint16_t* weights = at(p.weights, tile.matrix * p.matrix_rows + first_column + own_row, 0) + own_piece;
    auto fetch = [&](int slice, int stage) {
      if (slice < slices) {
        uint16_t* to = stages + stage * STAGE + threadIdx.x * PIECE;
        copy<Rows>(to, src + slice * STRIP, width, live_rows);
        copy<Columns>(to + Rows * Depth, weights + slice * STRIP, width, Columns);
      }
      commit_copies();
    };

    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, matrix = lane / 8;
    const int warp_row = warp / WarpsAcross * WARP_ROWS, warp_column = warp % WarpsAcross * WARP_COLUMNS;
    // The four cores of an a fragment go down and then along; those of two b
    // fragments along and then down.
    const uint16_t* a = stages + warp_row * Depth + matrix % 2 * STRIP + matrix / 2 * CORE + lane % 8 * PIECE;
    const uint16_t* b = stages + (Rows + warp_column) * Depth + (ACROSS > 1 ? matrix / 2 * STRIP : 0) + matrix % 2 * CORE + lane % 8 * PIECE;

#pragma unroll
    for (int stage = 0; stage < Stages - 1; stage++) fetch(stage, stage);
    wait_copies<Stages - 2>();
    __syncthreads();

    // Fragments are loaded one step before their use. So the barrier comes before
    // a slice's last step, and nobody reads that slice's stage after it.
    float sums[DOWN][ACROSS][4] = {};
    Fragments fragments[2];
    load(fragments[0], a, b);
    int reading = 0, writing = Stages - 1;
#pragma unroll 1
    for (int slice = 0; slice < slices; slice++) {
#pragma unroll
      for (int step = 0; step < STEPS; step++) {
        if (step == STEPS - 1) {
          wait_copies<Stages - 2>();
          __syncthreads();
          writing = reading;
          // After the last slice the load below is idle, and rereads stage 0.
          reading = reading + 1 == Stages || slice + 1 == slices ? 0 : reading + 1;
        }
        const int next = reading * STAGE + (step + 1) % STEPS * 2 * CORE;
        load(fragments[(step + 1) % 2], a + next, b + next);
        if (step == 0) fetch(slice + Stages - 1, writing);
        multiply(sums, fragments[step % 2]);
      }
    }
    const int row = first_row + warp_row + lane / 4, column = first_column + warp_column + lane % 4 * 2;
    if (p.terms.values.data) add_terms(p.terms, sums, row, tile.end, column);
    store(p, sums, row, tile.end, column);
  }
};

#define GEMM_KERNELS(rows, columns, depth, down, across, stages)                \
  KERNEL(gemm_bfloat16_##rows##x##columns, GemmParams, down * across * WARP) {  \
    Gemm<TYPE_BF16, rows, columns, depth, down, across, stages>::run(p);        \
  }                                                                             \
  KERNEL(gemm_float16_##rows##x##columns, GemmParams, down * across * WARP) {   \
    Gemm<TYPE_F16, rows, columns, depth, down, across, stages>::run(p);         \
  }
GEMM_TILES(GEMM_KERNELS)
