// Paged flash attention on tensor cores, in f16 with float sums.
//
// Order of summation: keys are cut into splits, and splits into tiles, at fixed
// positions. A query's softmax runs over a split's tiles from scratch, and the
// splits are folded in order: by the block that computed them all, or by
// fold_splits from partials in memory, with the same arithmetic. A tile or split
// that a query cannot see multiplies its sums by exactly 1 and adds zeros.
//
// Speed: a narrow band is one warp, which decodes, bound by reading the cache.
// A wide band's warps share each tile, bound by shared memory's bandwidth.
// The sums of a head of 256 do not fit in registers, so blocks along the grid's z
// share its values. Each works out the same scores.
#include "activations.cuh"
#include "reduce.cuh"

// The weight of a score beside the top one, even when both are minus infinity.
INLINE float relative(float score, float top) { return score == top ? 1.0f : exp2_fast(score - top); }

struct Softmax {
  float top = minus_infinity();
  float total = 0;  // of weights relative to top
};

// Fold merges a split's softmax into that of the splits before it, and then
// their weighted values likewise.
struct Fold {
  float keep, take;

  INLINE Fold(Softmax& into, const Softmax& next) {
    const float top = fmaxf(into.top, next.top);
    keep = relative(into.top, top), take = relative(next.top, top);
    into.top = top, into.total = (*this)(into.total, next.total);
  }
  INLINE float operator()(float before, float next) const { return fmaf(next, take, before * keep); }
};

// Query is one query of a band, under the block's KV head. Unless attention is
// causal, the band's offset is the number of its sequence's keys.
struct Query {
  int row, head;
  int from, to;  // the keys that it sees

  INLINE Query(const AttendParams& p, const Band& band, int index) {
    const int group = p.heads.heads / p.heads.kv_heads, number = band.first + min(index, band.queries - 1);
    row = band.row + number / group, head = blockIdx.y * group + number % group;
    to = band.offset + (p.causal ? number / group + 1 : 0);
    from = p.window > 0 ? max(0, to - p.window) : 0;
  }

  // Gates and stores a pair of its result's elements.
  INLINE void store(const AttendParams& p, int element, float x, float y) const {
    if (p.heads.query_stride > p.heads.size) {
      const float* gate = at(p.qkv, row, head * p.heads.query_stride + p.heads.size + element);
      x = sigmoid_times(gate[0], x), y = sigmoid_times(gate[1], y);
    }
    *reinterpret_cast<uint32_t*>(at(p.dst, row, head * p.heads.size + element)) = pack(p.dst.type, x, y);
  }
};

INLINE float* partial(const AttendParams& p, int index) {
  return p.partials + (int64_t(index) * p.heads.kv_heads + blockIdx.y) * (p.heads.padded + PARTIAL_EXTRA);
}

// A thread has two of its warp's 16 queries, `half` 0 and 1, and of each 8 keys
// or elements a pair, as mma lays its sums out.
template <int Size, int Warps>
struct Attention {
  static constexpr int VALUES = Size < BLOCK_VALUES ? Size : int(BLOCK_VALUES);
  static constexpr int TILE = KEY_TILE * Size, STAGE = TILE + KEY_TILE * VALUES;  // a tile of keys, then of values
  static constexpr int STRIP = STRIP_ROWS * Size, VALUE_STRIP = STRIP_ROWS * VALUES;

  static INLINE int first_value() { return VALUES < Size ? blockIdx.z * VALUES : 0; }

  struct Sums {
    Softmax softmax[2];
    float values[VALUES / 8][4] = {};
  };

  // Copies so many columns of a page's keys or values. Slots from `written` on may never have
  // been written, and load as zeros.
  template <int Columns>
  static INLINE void copy_page(uint16_t* to, const uint16_t* from, int written) {
    constexpr int STEP = Warps * WARP;  // a strip has as many pieces as columns
    const int own_strip = threadIdx.x / Columns;
    to += threadIdx.x * PIECE, from += own_strip * STRIP + threadIdx.x % Columns * PIECE;
    written -= own_strip * STRIP_ROWS + threadIdx.x % STRIP_ROWS;
#pragma unroll
    for (int piece = 0; piece < PAGE_SIZE_TOKENS * Columns / PIECE; piece += STEP) {
      const int strip = piece / Columns;
      copy_async(to + piece * PIECE, from + strip * STRIP + piece % Columns * PIECE, strip * STRIP_ROWS < written);
    }
  }

  static INLINE void fetch(const AttendParams& p, uint16_t* stage, const int32_t* pages, int first_key, int end) {
#pragma unroll
    for (int key = 0; key < KEY_TILE; key += PAGE_SIZE_TOKENS) {
      const uint16_t* keys = page_keys(p.cache, pages[min(first_key + key, end - 1) / PAGE_SIZE_TOKENS], blockIdx.y, Size);
      copy_page<Size>(stage + key * Size, keys, end - first_key - key);
      copy_page<VALUES>(stage + TILE + key * VALUES, keys + PAGE_SIZE_TOKENS * Size + first_value() * STRIP_ROWS, end - first_key - key);
    }
  }

  static INLINE void score(float (&scores)[KEY_TILE / 8][4], const uint32_t (&queries)[Size / 16][4], const uint16_t* keys) {
    const int lane = threadIdx.x % WARP;
    keys += lane / 16 * STRIP + lane % 16 * PIECE;
#pragma unroll
    for (int k = 0; k < Size / 16; k++) {
#pragma unroll
      for (int j = 0; j < KEY_TILE / 8; j += 2) {
        uint32_t m[4];
        load_matrices(m, keys + j * STRIP + 2 * k * CORE);
        mma_f16(scores[j], queries[k], m[0], m[1]);
        mma_f16(scores[j + 1], queries[k], m[2], m[3]);
      }
    }
  }

  // Turns one query's scores into weights. It sees the thread's first key plus
  // `from`, up to that plus `to`. Its total stays in four parts until the split ends.
  template <int Half>
  static INLINE void soften(Sums& sums, float (&scores)[KEY_TILE / 8][4], float factor, int from, int to) {
    Softmax& softmax = sums.softmax[Half];
    float top = softmax.top;
#pragma unroll
    for (int i = 0; i < KEY_TILE / 4; i++) {
      float& score = scores[i / 2][2 * Half + i % 2];
      const int key = i / 2 * 8 + i % 2;
      score = key >= from && key < to ? score * factor : minus_infinity();
      top = fmaxf(top, score);
    }
    top = reduce_lanes<4>(top, Max());
    const float keep = relative(softmax.top, top), base = top == minus_infinity() ? 0 : top;
    softmax.top = top, softmax.total *= keep;
#pragma unroll
    for (int i = 0; i < KEY_TILE / 4; i++) {
      float& score = scores[i / 2][2 * Half + i % 2];
      score = exp2_fast(score - base);
      softmax.total += score;
    }
#pragma unroll
    for (int j = 0; j < VALUES / 8; j++) sums.values[j][2 * Half] *= keep, sums.values[j][2 * Half + 1] *= keep;
  }

  static INLINE void weigh(Sums& sums, const float (&weights)[KEY_TILE / 8][4], const uint16_t* values) {
    const int lane = threadIdx.x % WARP;
    values += lane / 8 % 2 * VALUE_STRIP + lane / 16 * CORE + lane % 8 * PIECE;
#pragma unroll
    for (int k = 0; k < KEY_TILE / 8; k += 2) {
      const uint32_t a[4] = {pack_f16(weights[k][0], weights[k][1]), pack_f16(weights[k][2], weights[k][3]),
                             pack_f16(weights[k + 1][0], weights[k + 1][1]), pack_f16(weights[k + 1][2], weights[k + 1][3])};
#pragma unroll
      for (int j = 0; j < VALUES / 8; j += 2) {
        uint32_t m[4];
        load_matrices_transposed(m, values + k * VALUE_STRIP + j * CORE);
        mma_f16(sums.values[j], a, m[0], m[1]);
        mma_f16(sums.values[j + 1], a, m[2], m[3]);
      }
    }
  }

  static INLINE void fold(Sums& into, Sums& split) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      split.softmax[half].total = reduce_lanes<4>(split.softmax[half].total, Sum());
      const Fold fold(into.softmax[half], split.softmax[half]);
#pragma unroll
      for (int i = 0; i < VALUES / 4; i++) {
        float& value = into.values[i / 2][2 * half + i % 2];
        value = fold(value, split.values[i / 2][2 * half + i % 2]);
      }
    }
    split = Sums();
  }

  // Folding one split into nothing changes no bit, so `sums` serves as a partial.
  static INLINE void store(const AttendParams& p, const Band& band, const Sums& sums, int first_index) {
    const int pair = first_value() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int index = first_index + 8 * half;
      if (index >= band.queries) continue;
      const Softmax& softmax = sums.softmax[half];
      if (band.partial < 0) {
        const Query query(p, band, index);
        const float inverse = __fdividef(1, softmax.total);
#pragma unroll
        for (int j = 0; j < VALUES / 8; j++) {
          if (8 * j + pair < p.heads.size) query.store(p, 8 * j + pair, sums.values[j][2 * half] * inverse, sums.values[j][2 * half + 1] * inverse);
        }
      } else {
        float* to = partial(p, band.partial + index);
#pragma unroll
        for (int j = 0; j < VALUES / 8; j++) {
          *reinterpret_cast<float2*>(to + 8 * j + pair) = float2{sums.values[j][2 * half], sums.values[j][2 * half + 1]};
        }
        if (pair == 0) *reinterpret_cast<float2*>(to + Size) = float2{softmax.top, softmax.total};
      }
    }
  }

  static INLINE void attend(const AttendParams& p, const Band& band) {
    uint16_t* const stages = reinterpret_cast<uint16_t*>(shared_memory());
    const int32_t* pages = p.step->pages + band.pages;
    const int start = max(Query(p, band, 0).from / KEY_TILE * KEY_TILE, band.first_split * SPLIT_KEYS);
    const int end = min(Query(p, band, band.queries - 1).to, (band.first_split + band.splits) * SPLIT_KEYS);
    auto stage_of = [&](int key) { return stages + key / KEY_TILE % ATTENTION_STAGES * STAGE; };
    auto prefetch = [&](int key) {
      if (key < end) fetch(p, stage_of(key), pages, key, end);
      commit_copies();
    };
#pragma unroll
    for (int i = 0; i < ATTENTION_STAGES - 1; i++) prefetch(start + i * KEY_TILE);

    const int first_index = threadIdx.x / WARP * WARP_QUERIES + threadIdx.x % WARP / 4, pair = threadIdx.x % 4 * 2;
    const Query own[2] = {Query(p, band, first_index), Query(p, band, first_index + 8)};
    uint32_t queries[Size / 16][4];
    auto load_queries = [&](int from, int to) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const uint16_t* query = p.queries + (int64_t(own[half].row) * p.heads.heads + own[half].head) * Size + pair;
#pragma unroll
        for (int i = from / 8; i < to / 8; i++) queries[i / 2][i % 2 * 2 + half] = *reinterpret_cast<const uint32_t*>(query + 8 * i);
      }
    };
    constexpr int HELD = Size < 192 ? Size : 192;  // more would spill, so the rest are loaded for each tile
    load_queries(0, HELD);

    Sums folded, split;
#pragma unroll 1
    for (int key = start; key < end; key += KEY_TILE) {
      wait_copies<ATTENTION_STAGES - 2>();
      __syncthreads();
      prefetch(key + (ATTENTION_STAGES - 1) * KEY_TILE);

      load_queries(HELD, Size);
      float scores[KEY_TILE / 8][4] = {};
      score(scores, queries, stage_of(key));
      soften<0>(split, scores, p.factor, own[0].from - key - pair, own[0].to - key - pair);
      soften<1>(split, scores, p.factor, own[1].from - key - pair, own[1].to - key - pair);
      weigh(split, scores, stage_of(key) + TILE);
      if ((key + KEY_TILE) % SPLIT_KEYS == 0 || key + KEY_TILE >= end) fold(folded, split);
    }
    store(p, band, folded, first_index);
    __syncthreads();  // before the next band's copies
  }

  static INLINE void run(const AttendParams& p, const Bands& bands) {
    for (int i = blockIdx.x; i < bands.count; i += gridDim.x) attend(p, bands.bands[i]);
  }
};

KERNEL(attend_narrow_64, AttendParams, WARP) { Attention<64, 1>::run(p, p.plan->narrow); }
KERNEL(attend_narrow_128, AttendParams, WARP) { Attention<128, 1>::run(p, p.plan->narrow); }
KERNEL(attend_narrow_256, AttendParams, WARP) { Attention<256, 1>::run(p, p.plan->narrow); }
KERNEL(attend_wide_64, AttendParams, WIDE_WARPS * WARP) { Attention<64, WIDE_WARPS>::run(p, p.plan->wide); }
KERNEL(attend_wide_128, AttendParams, WIDE_WARPS * WARP) { Attention<128, WIDE_WARPS>::run(p, p.plan->wide); }
KERNEL(attend_wide_256, AttendParams, WIDE_WARPS * WARP) { Attention<256, WIDE_WARPS>::run(p, p.plan->wide); }

// A thread folds one pair of elements of one query. A band's partials are in
// order of split, and within a split of query.
KERNEL(fold_splits, AttendParams, 256) {
  if (blockIdx.x >= p.plan->folds.count) return;
  const Band band = p.plan->folds.bands[blockIdx.x];
  const int pairs = p.heads.size / 2;
  for (int item = threadIdx.x; item < band.queries * pairs; item += blockDim.x) {
    const int index = item / pairs, element = item % pairs * 2;
    Softmax softmax;
    float2 sum = {0, 0};
#pragma unroll 4
    for (int split = 0; split < band.splits; split++) {
      const float* from = partial(p, band.partial + split * band.queries + index);
      const float2 values = *reinterpret_cast<const float2*>(from + element);
      const Fold fold(softmax, Softmax{from[p.heads.padded], from[p.heads.padded + 1]});
      sum = float2{fold(sum.x, values.x), fold(sum.y, values.y)};
    }
    const float inverse = __fdividef(1, softmax.total);
    Query(p, band, index).store(p, element, sum.x * inverse, sum.y * inverse);
  }
}
