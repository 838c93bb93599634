// Products and embeddings of quantised weights, which become bf16 in registers.
//
// Arithmetic: activations are bf16, since some models' activations overflow f16. A
// weight is value * scale + offset, in one bf16 fma. The value is exact, and centred
// on zero first (on the block's own, if it has one), so that rounding the scale costs
// no more than rounding the weight does. In all, a product rounds to 8 significant bits
// three times (scale, weight and activation), which errs less than int8 activations would.
//
// Order of summation: the slices are cut into four splits of one length, the last
// ones shorter or empty. Each split starts at zero and takes one mma for each 16
// inputs, and the splits are added in order. Tiles for few rows give each split
// its own warps, and the others take them in turn, with the same bits.
//
// Speed: with few rows, reading the weights should bound it. The weights are the
// mma's 16-row operand and the activations its 8-row one, so a tile of 8 rows wastes
// nothing. Unpacking two 4-bit weights costs a shift, a lop3 and two fmas, or two more
// instructions with a table. The splits give a 4,096-column matrix 1,024 warps, in blocks
// with some 30 KB of weights in flight. With many rows, each unpacked weight serves 64 of them.
#include "activations.cuh"
#include "panels.cuh"
#include "terms.cuh"

// Cell is what a lane needs to make its fragments of a cell.
template <typename F>
struct Cell {
  typename F::Levels levels;
  // Pairs of bf16. With runs of 16, each run's scales of both columns, and then any offsets
  // likewise; otherwise a scale and an offset, by run and by column.
  uint32_t factors[F::RUN == 16 && F::MINS ? 8 : 4];

  // What is added to a scaled value; or with zeros, to a level plus 128 before it is scaled.
  static INLINE float offset(const Factors& run) {
    if constexpr (F::ZEROS) {
      return -128 - run.zero;
    } else if constexpr (F::MINS) {
      return fmaf(run.scale, F::Levels::CENTRE, -run.least);
    } else {
      return 0;
    }
  }

  // Four lanes need the same factors, so each works out a quarter and shares it.
  INLINE void load(const F& format, const uint8_t* cell, int lane) {
    levels.load(cell, lane);
    if constexpr (F::SCALED) {
      const int column = lane / 4 * 2, own = lane % 4;
      auto read = [&](int side, int run) { return format.factors(cell, cell + F::CELL_BYTES, column + side, run); };
      auto share = [&](int first, float low, float high) {
        const uint32_t pair = pack_bf16(low, high);
#pragma unroll
        for (int i = 0; i < 4; i++) factors[first + i] = __shfl_sync(ALL_LANES, pair, lane - own + i);
      };
      if constexpr (F::RUN == 16) {
        const Factors even = read(0, own), odd = read(1, own);
        share(0, even.scale, odd.scale);
        if constexpr (F::MINS) share(4, offset(even), offset(odd));
      } else {
        const Factors run = read(own % 2, own / 2);
        share(0, run.scale, offset(run));
      }
    }
  }

  // The a fragment of an mma.
  SEPARATE void fragment(uint32_t (&a)[4], const F& format, int step) const {
#pragma unroll
    for (int n = 0; n < 4; n++) a[n] = weights(format, 4 * step + n);
  }

  INLINE uint32_t weights(const F& format, int n) const {
    if constexpr (!F::SCALED) {
      return levels.values(n, format.table);
    } else if constexpr (F::RUN == 16) {
      const uint32_t scales = factors[n / 4], offsets = F::MINS ? factors[F::MINS * 4 + n / 4] : 0, values = levels.values(n, format.table);
      return fma_bf16(values, n % 2 ? both_high(scales) : both_low(scales), !F::MINS ? 0 : n % 2 ? both_high(offsets) : both_low(offsets));
    } else {
      const uint32_t pair = factors[n / 8 * 2 + n % 2];
      if constexpr (F::ZEROS) {
        return fma_bf16(add_bf16(levels.plus_128(n), both_high(pair)), both_low(pair), 0);
      } else {
        return fma_bf16(levels.values(n, format.table), both_low(pair), F::MINS ? both_high(pair) : 0);
      }
    }
  }
};

// Writes a row's sums for an even column and the next.
INLINE void store_pair(const QuantisedParams& p, int row, int column, float x, float y) {
  if (p.activation == IDENTITY) {
    *reinterpret_cast<float2*>(at(p.dst, row, column)) = float2{x, y};
  } else if (p.activation == GATED) {
    *at(p.activated, row, column / 2) = uint16_t(pack_bf16(swish(x, 1) * y, 0));
  } else {
    uint32_t& to = *reinterpret_cast<uint32_t*>(at(p.activated, row, column));
    to = p.activation == UP_ALONE ? pack_bf16(widen(TYPE_BF16, uint16_t(to)) * x, widen(TYPE_BF16, uint16_t(to >> 16)) * y)
                                  : pack_bf16(activate(p.activation, x), activate(p.activation, y));
  }
}

// A block's warps form teams: a team for each split, or one team that takes them all.
template <int Rows, int Columns, int WarpsDown, int WarpsAcross, int Teams, int SharedKB>
struct QuantisedGemm {
  static constexpr int TEAM_WARPS = WarpsDown * WarpsAcross, TEAM_THREADS = TEAM_WARPS * WARP;
  static constexpr int STRIPS = Rows / WarpsDown / STRIP_ROWS, PANELS = Columns / WarpsAcross / PANEL_COLUMNS;  // of a warp
  static constexpr int STRIP_BYTES = STRIP_ROWS * SLICE * 2, SRC_BYTES = Rows * SLICE * 2, PIECE_BYTES = PIECE * 2;
  static_assert(Teams == 1 || Teams == K_SPLITS);
  static_assert(TEAM_WARPS * PANEL_COLUMNS == Columns, "each warp copies one panel");
  static_assert(TEAM_THREADS % SLICE == 0 && Rows * SLICE % (TEAM_THREADS * PIECE) == 0 && PANEL_UNIT % Columns == 0 && SharedKB <= 99);

  using Sums = float[PANELS][STRIPS][4];

  const QuantisedParams& p;
  const Piece& piece;
  const int first_row, end_row;
  const int first_column;    // of the block, in the piece
  const int columns_before;  // that the stack's earlier matrices have in the piece
  // The shuffle tells the compiler that a warp branches on its team as one.
  const int team = Teams == 1 ? 0 : __shfl_sync(ALL_LANES, threadIdx.x / TEAM_THREADS, 0);
  const int thread = threadIdx.x % TEAM_THREADS, warp = thread / WARP, lane = thread % WARP;
  const int first_strip = warp / WarpsAcross * STRIPS, first_panel = warp % WarpsAcross * PANELS;

  // Feed is where a thread's copies for the next slice come from.
  template <typename F>
  struct Feed {
    static constexpr int PASS_ROWS = TEAM_THREADS / SLICE * STRIP_ROWS, PASSES = Rows / PASS_ROWS;
    const uint16_t* src[PASSES];
    const uint8_t *cell, *block_factors;
    int live_rows, slice;

    INLINE Feed(const QuantisedGemm& g, const F& format, int first) : slice(first) {
      const int row = g.first_row + g.thread / SLICE * STRIP_ROWS + g.thread % STRIP_ROWS, slices = g.p.weights.slices;
      live_rows = g.end_row - row;
#pragma unroll
      for (int i = 0; i < PASSES; i++) {
        src[i] = at(g.p.src, i * PASS_ROWS < live_rows ? row + i * PASS_ROWS : 0, first * SLICE + g.thread % SLICE / STRIP_ROWS * PIECE);
      }
      const uint8_t* panel = format.panel(g.piece, g.columns_before + g.first_column + g.warp * PANEL_COLUMNS, slices) + g.lane * PIECE_BYTES;
      cell = panel + first * F::CELL_BYTES, block_factors = panel + format.block_factors(first, slices);
    }

    SEPARATE void fetch(const QuantisedGemm& g, const F& format, uint8_t* stage) {
#pragma unroll
      for (int i = 0; i < PASSES; i++) {
        copy_async(stage + (i * TEAM_THREADS + g.thread) * PIECE_BYTES, src[i], i * PASS_ROWS < live_rows);
        src[i] += STRIP_ROWS * SLICE;
      }
      const int own = g.lane * PIECE_BYTES;
      uint8_t* to = stage + SRC_BYTES + g.warp * (F::CELL_BYTES + F::MOST_BLOCK_BYTES) + own;
#pragma unroll
      for (int byte = 0; byte < F::CELL_BYTES; byte += WARP * PIECE_BYTES) {
        if (byte + own < F::CELL_BYTES) copy_async(to + byte, cell + byte, true);
      }
      if (own < format.block_bytes()) copy_async(to + F::CELL_BYTES, block_factors, true);
      cell += F::CELL_BYTES, block_factors += format.starts_block(++slice) ? format.block_bytes() : 0;
    }
  };

  // The four cores that one ldmatrix loads are the b fragments of two mmas.
  template <typename F>
  INLINE void multiply(Sums& sums, const F& format, const Cell<F> (&cells)[PANELS], const uint8_t* stage) const {
    uint32_t b[STRIPS][4];
#pragma unroll
    for (int step = 0; step < SLICE / 16; step++) {
      if (step % 2 == 0) {
#pragma unroll
        for (int j = 0; j < STRIPS; j++) load_matrices(b[j], stage + (first_strip + j) * STRIP_BYTES + (step / 2 * WARP + lane) * PIECE_BYTES);
      }
#pragma unroll
      for (int i = 0; i < PANELS; i++) {
        uint32_t a[4];
        cells[i].fragment(a, format, step);
#pragma unroll
        for (int j = 0; j < STRIPS; j++) mma_bf16(sums[i][j], a, b[j][step % 2 * 2], b[j][step % 2 * 2 + 1]);
      }
    }
  }

  template <typename Visit>
  static INLINE void each_sum(Visit visit) {
#pragma unroll
    for (int n = 0; n < PANELS * STRIPS * 4; n++) visit(n / 4 / STRIPS, n / 4 % STRIPS, n % 4, n);
  }

  // Adds the team's splits to totals. A stage holds a slice of src, and a cell of
  // each panel with its blocks' factors. There are as many as fit.
  template <typename F>
  SEPARATE void accumulate(Sums& totals, const F& format) const {
    constexpr int CELL = F::CELL_BYTES + F::MOST_BLOCK_BYTES, STAGE = SRC_BYTES + TEAM_WARPS * CELL;
    constexpr int STAGES = (SharedKB << 10) / Teams / STAGE;
    static_assert(STAGES >= 3);
    uint8_t* const stages = shared_memory() + team * STAGES * STAGE;
    const int slices = p.weights.slices, split = (slices + K_SPLITS - 1) / K_SPLITS;
    const int turns = Teams == 1 ? slices : split, first = team * split, own_turns = min(turns, slices - first);

    Feed<F> feed(*this, format, first);
    auto start = [&](int turn, int stage) {
      if (turn < own_turns) feed.fetch(*this, format, stages + stage);
      commit_copies();
    };
    Cell<F> cells[PANELS], next[PANELS];
    auto load_next = [&](int stage) {
#pragma unroll
      for (int i = 0; i < PANELS; i++) next[i].load(format, stages + stage + SRC_BYTES + (first_panel + i) * CELL, lane);
    };

#pragma unroll 1
    for (int turn = 0; turn < STAGES - 1; turn++) start(turn, turn * STAGE);
    wait_copies<STAGES - 2>();
    __syncthreads();
    load_next(0);

    // Cells are loaded one turn before their use; after the last, that load is idle.
    int reading = 0, writing = (STAGES - 1) * STAGE;
#pragma unroll 1
    for (int turn = 0; turn < turns;) {
      Sums sums = {};
#pragma unroll 1
      for (const int end = min(turn + split, turns); turn < end; turn++) {
#pragma unroll
        for (int i = 0; i < PANELS; i++) cells[i] = next[i];
        wait_copies<STAGES - 3>();
        __syncthreads();
        start(turn + STAGES - 1, writing);
        writing = reading, reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
        if (Teams > 1 && turn >= own_turns) continue;
        load_next(reading);
        multiply(sums, format, cells, stages + writing);
      }
      each_sum([&](int i, int j, int k, int) { totals[i][j][k] += sums[i][j][k]; });
    }
  }

  // Leaves the sum of all the teams' totals with the first.
  INLINE void fold(Sums& totals) const {
    float* const shared = reinterpret_cast<float*>(shared_memory()) + thread;
    __syncthreads();
    each_sum([&](int i, int j, int k, int n) { shared[(n * Teams + team) * TEAM_THREADS] = totals[i][j][k]; });
    __syncthreads();
#pragma unroll
    for (int other = 1; other < Teams; other++) {
      each_sum([&](int i, int j, int k, int n) { totals[i][j][k] += shared[(n * Teams + other) * TEAM_THREADS]; });
    }
  }

  // As in gemm.cu.
  SEPARATE void add_terms(Sums& totals) const {
    each_sum([&](int i, int j, int k, int) {
      const int row = min(first_row + (first_strip + j) * STRIP_ROWS + lane % 4 * 2 + k % 2, end_row - 1);
      totals[i][j][k] += term(p.terms, TYPE_BF16, row, piece.first + first_column + (first_panel + i) * PANEL_COLUMNS + lane / 4 * 2 + k / 2);
    });
  }

  // Of each mma, a lane has two neighbouring columns in two neighbouring rows.
  INLINE void store(const Sums& totals) const {
#pragma unroll
    for (int i = 0; i < PANELS; i++) {
      const int column = first_column + (first_panel + i) * PANEL_COLUMNS + lane / 4 * 2;
      if (column >= piece.columns) return;
      const float2 bias = p.bias ? *reinterpret_cast<const float2*>(p.bias + piece.first + column) : float2{};
#pragma unroll
      for (int j = 0; j < 2 * STRIPS; j++) {
        const int row = first_row + (first_strip + j / 2) * STRIP_ROWS + lane % 4 * 2 + j % 2;
        if (row < end_row) store_pair(p, row, piece.first + column, totals[i][j / 2][j % 2] + bias.x, totals[i][j / 2][2 + j % 2] + bias.y);
      }
    }
  }

  // The grid is that of gemm.cu, with the pieces' column tiles end to end.
  static INLINE void run(const QuantisedParams& p) {
    const RowTile tile = row_tile(p.tiles, p.rows, Rows);
    if (tile.first == tile.end) return;
    auto stored = [&](int i) { return (p.weights.pieces[i].columns + PANEL_UNIT - 1) / PANEL_UNIT * PANEL_UNIT; };
    int index = 0, column = blockIdx.y * Columns;
    while (column >= stored(index)) column -= stored(index++);

    const QuantisedGemm block = {p, p.weights.pieces[index], tile.first, tile.end, column, tile.matrix * stored(index)};
    Sums totals = {};
    with_format(block.piece, [&](const auto& format) { block.accumulate(totals, format); });
    if constexpr (Teams > 1) block.fold(totals);
    if (block.team != 0) return;
    if (p.terms.values.data) block.add_terms(totals);
    block.store(totals);
  }
};

#define QUANTISED_KERNEL(rows, columns, down, across, teams, shared_kb)                     \
  KERNEL(gemm_quantised_##rows##x##columns, QuantisedParams, down * across * teams * WARP) { \
    QuantisedGemm<rows, columns, down, across, teams, shared_kb>::run(p);                    \
  }
QUANTISED_TILES(QUANTISED_KERNEL)

// Gives the weights as float32 has them. A thread takes one lane's share of a cell.
KERNEL(embed_quantised, EmbedQuantisedParams, 512) {
  const int token = token_of(p.lookup), slices = p.table.slices;
  if (token >= p.lookup.tokens) return;
  float* const row = at(p.residual, blockIdx.x, 0);
  for (int i = threadIdx.x + (token < 0 ? 0 : slices * SLICE); i < p.padded; i += blockDim.x) {
    row[i] = token < 0 && i < p.width ? input_of(*p.lookup.step, token)[i] : 0;
  }
  if (token < 0) return;
  const Piece* piece = p.table.pieces;
  while (token >= piece->first + piece->columns) piece++;
  with_format(*piece, [&](auto format) {
    using F = decltype(format);
    const uint8_t* const panel = format.panel(*piece, token - piece->first, slices);
    const int column = (token - piece->first) % PANEL_COLUMNS, own = threadIdx.x % 4;
    for (int slice = threadIdx.x / 4; slice < slices; slice += blockDim.x / 4) {
      const uint8_t* const cell = panel + slice * F::CELL_BYTES;
      typename F::Levels levels;
      levels.load(cell, column / 2 * 4 + own);
#pragma unroll
      for (int input = 0; input < SLICE; input += 8) {
        const uint32_t pair = column % 2 ? levels.values(input / 4 + 1, format.table) : levels.values(input / 4, format.table);
        const Factors run = format.factors(cell, panel + format.block_factors(slice, slices), column, input / F::RUN);
        auto weight = [&](uint16_t bits) {
          float value = widen(TYPE_BF16, bits);
          if constexpr (F::MINS) value += F::Levels::CENTRE;
          return run.scale * value - run.least;
        };
        *reinterpret_cast<float2*>(row + slice * SLICE + input + 2 * own) = float2{weight(uint16_t(pair)) * p.scale, weight(uint16_t(pair >> 16)) * p.scale};
      }
    }
  });
}
