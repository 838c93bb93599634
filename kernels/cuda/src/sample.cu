// Turns a row of logits into a result, as kernels.Sampling lays down. A row has
// one block, whose size is a power of two that depends on the vocabulary alone.
//
// Order of summation: the softmax's total is a chain for each thread and then the
// block's tree. All other sums are of integers, so atomics cannot reorder them.
//
// Speed: nothing is sorted. Each sweep reads the row from the second-level cache:
// one for a greedy token, one more for each of a draw, a mask, a logprob and a rank, and
// about three for each of top-k and top-p.
#include "ranks.cuh"
#include "reduce.cuh"

constexpr int DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;
static_assert((32 + ID_BITS) % DIGIT_BITS == 0);

constexpr float LARGEST_FLOAT = 3.40282347e38f;

INLINE bool is_finite(float x) { return x - x == 0; }

struct SampleShared {
  unsigned char reductions[BLOCK_SCRATCH_BYTES];
  // For each digit. Shared memory adds 32 bits at a time.
  uint32_t counts[DIGITS], weights_low[DIGITS], weights_high[DIGITS];
  // What the one thread that finds something tells the others.
  uint64_t rest;
  int found;
  // Of the unedited logits. There are no registers to keep these in during a draw.
  uint64_t best_spelled;
  float top;
};
static_assert(sizeof(SampleShared) <= SAMPLE_SHARED_BYTES);

INLINE SampleShared& sample_shared() { return *reinterpret_cast<SampleShared*>(shared_memory()); }

// Logits is the start of a row, seen through a mask, which so needs no undoing.
struct Logits {
  const float* values;
  int count;
  const uint32_t* mask = nullptr;  // null allows all
  int mask_words = 0;

  // Its lowest bits tell whether id and those after it in the word are allowed.
  INLINE uint32_t allowed(int id) const { return !mask ? ~0u : id / 32 < mask_words ? mask[id / 32] >> id % 32 : 0; }

  INLINE float one(int id) const { return id < count && allowed(id) & 1 ? values[id] : minus_infinity(); }

  // From a multiple of 4.
  INLINE float4 four(int id) const {
    const float4 v = *reinterpret_cast<const float4*>(values + id);
    const uint32_t bits = allowed(id);
    const float banned = minus_infinity();
    return {bits & 1 ? v.x : banned, bits & 2 ? v.y : banned, bits & 4 ? v.z : banned, bits & 8 ? v.w : banned};
  }
};

// Visits each logit with its id, shared among the block's threads.
template <typename Visit>
INLINE void sweep(const Logits& logits, Visit visit) {
  // With no test of the bounds between them, several loads are in flight at once.
  constexpr int LOADS = 4;
  const int stride = 4 * blockDim.x;
  int id = 4 * threadIdx.x;
  for (; id + stride * (LOADS - 1) + 3 < logits.count; id += stride * LOADS) {
    float4 fours[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) fours[i] = logits.four(id + stride * i);
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      const int first = id + stride * i;
      visit(fours[i].x, first), visit(fours[i].y, first + 1), visit(fours[i].z, first + 2), visit(fours[i].w, first + 3);
    }
  }
  for (; id < logits.count; id += stride) {
    const float4 four = logits.four(id);
    visit(four.x, id);
    if (id + 1 < logits.count) visit(four.y, id + 1);
    if (id + 2 < logits.count) visit(four.z, id + 2);
    if (id + 3 < logits.count) visit(four.w, id + 3);
  }
}

INLINE uint64_t best_below(const Logits& logits, uint64_t ceiling) {
  uint64_t best = 0;
  sweep(logits, [&](float logit, int id) {
    const uint64_t rank = rank_of(logit, id);
    if (rank < ceiling && rank > best) best = rank;
  });
  return reduce_block(best, Max());
}

// As kernels.Uniform, but rounded to a float below 1.
INLINE float uniform(uint64_t seed, int index) {
  uint64_t z = seed + uint64_t(index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return fminf(float((z ^ z >> 31) >> 11 | 1) * 0x1p-53f, 1 - 0x1p-24f);
}

// Contenders are the tokens that the filters so far have kept.
struct Contenders {
  Logits logits;
  float top, inverse_temperature, least_weight;
  // Whether the filters must also be exact about tokens that weigh 0. A draw need not count those.
  bool weightless;
  uint64_t least_rank = 0;

  // A token's weight, as a share of the top one's.
  INLINE float relative(float logit) const { return exp2_fast((logit - top) * inverse_temperature * LOG2E); }

  INLINE bool keeps(float logit, int id) const { return rank_of(logit, id) >= least_rank && relative(logit) >= least_weight; }

  // Zero for a token that is not kept.
  INLINE uint64_t weight(float logit, int id) const { return keeps(logit, id) ? uint64_t(relative(logit) * 4294967296.0f) : 0; }

  // Counts, by the digit at `shift`, those whose ranks start with `prefix`.
  INLINE void tally(uint64_t prefix, int shift, bool by_weight) const {
    SampleShared& shared = sample_shared();
    __syncthreads();
    for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) {
      shared.counts[digit] = shared.weights_low[digit] = shared.weights_high[digit] = 0;
    }
    __syncthreads();
    sweep(logits, [&](float logit, int id) {
      const uint64_t start = rank_of(logit, id) >> shift;
      if (start >> DIGIT_BITS != prefix || !keeps(logit, id)) return;
      const uint64_t amount = weight(logit, id);
      if (amount == 0 && !weightless) return;
      const int digit = start % DIGITS;
      atomicAdd(&shared.counts[digit], 1u);
      if (!by_weight) return;
      const uint32_t carry = uint32_t((atomicAdd(&shared.weights_low[digit], uint32_t(amount)) + amount) >> 32);
      if (carry) atomicAdd(&shared.weights_high[digit], carry);
    });
    __syncthreads();
  }

  // Keeps the first `need`, or if that is 0, the fewest first that hold `share` of
  // the weight. It finds the last one's rank a digit at a time.
  INLINE void keep_first(uint64_t need, float share) {
    SampleShared& shared = sample_shared();
    const bool by_weight = need == 0;
    auto amount = [&](int digit) -> uint64_t {
      return by_weight ? uint64_t(shared.weights_high[digit]) << 32 | shared.weights_low[digit] : shared.counts[digit];
    };
    const int each = DIGITS / blockDim.x, highest = DIGITS - 1 - threadIdx.x * each;
    uint64_t prefix = 0;
    for (int shift = 32 + ID_BITS - DIGIT_BITS;; shift -= DIGIT_BITS) {
      tally(prefix, shift, by_weight);
      uint64_t own = 0;
      for (int i = 0; i < each; i++) own += amount(highest - i);
      const Scan scan = scan_block(own);
      if (need == 0) need = Max()(uint64_t(1), uint64_t(ceil(double(share) * double(scan.total))));
      if (need > scan.total) return;
      if (scan.before < need && need <= scan.before + own) {
        uint64_t rest = need - scan.before;
        int digit = highest;
        for (; amount(digit) < rest; digit--) rest -= amount(digit);
        shared.found = digit, shared.rest = rest;
      }
      __syncthreads();
      prefix = prefix << DIGIT_BITS | shared.found, need = shared.rest;
      if (shared.counts[shared.found] == 1 || (!by_weight && need == amount(shared.found))) {
        least_rank = Max()(least_rank, prefix << shift);
        return;
      }
    }
  }

  // Runs the race. Each thread starts from the likeliest token's time, which spares
  // nearly all others their logarithm: -ln(1 - u) is more than u.
  INLINE int draw(uint64_t random, int likeliest) const {
    float least_time = -log1pf(-uniform(random, likeliest));
    int leader = likeliest;
    sweep(logits, [&](float logit, int id) {
      const float share = float(weight(logit, id)) * 0x1p-32f, u = uniform(random, id);
      if (!(u < least_time * share)) return;
      const float time = -log1pf(-u) / share;
      if (time < least_time) least_time = time, leader = id;
    });
    return id_of(reduce_block(rank_of(-least_time, leader), Max()));
  }
};

// Each edit's bias makes way for the logit that it replaced.
INLINE void apply_edits(float* logits, Edit* edits, int count) {
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    Edit& edit = edits[i];
    const float unedited = logits[edit.token], biased = unedited + edit.bias;
    logits[edit.token] = fminf((biased > 0 ? biased / edit.repetition : biased * edit.repetition) - edit.penalty, LARGEST_FLOAT);
    edit.bias = unedited;
  }
  __syncthreads();
}

INLINE void undo_edits(float* logits, const Edit* edits, int count) {
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) logits[edits[i].token] = edits[i].bias;
  __syncthreads();
}

// Completes the result of a token, as kernels.Scores lays down. With raw scores, `kept` holds the unedited
// logits and has no filter. `best` is the first rank among them.
INLINE void report(Result& result, const Output& out, const Contenders& kept, int vocabulary, int token, uint64_t best) {
  const Logits all = {kept.logits.values, vocabulary};
  float log_total = 0;
  if (!out.as_logits && out.processed) {
    uint64_t total = 0;
    sweep(kept.logits, [&](float logit, int id) { total += kept.weight(logit, id); });
    log_total = logf(float(reduce_block(total, Sum())) * 0x1p-32f);
  } else if (!out.as_logits) {
    float total = 0;
    sweep(all, [&](float logit, int) { total += kept.relative(logit); });
    log_total = logf(reduce_block(total, Sum()));
  }
  auto scored = [&](uint64_t rank) -> Candidate {
    const float logit = value_of(rank), temperature = out.processed && out.temperature != 0 ? out.temperature : 1;
    if (!kept.keeps(logit, id_of(rank))) return {id_of(rank), minus_infinity()};
    return {id_of(rank), out.as_logits ? fminf(logit / temperature, LARGEST_FLOAT) : (logit - kept.top) / temperature - log_total};
  };

  const uint64_t own = rank_of(out.processed ? kept.logits.one(token) : all.one(token), token);
  int ahead = 0;
  if (out.ranked) {
    sweep(kept.logits, [&](float logit, int id) { ahead += rank_of(logit, id) > own; });
    ahead = reduce_block(ahead, Sum());
  }
  if (threadIdx.x == 0) result.chosen = scored(own), result.rank = out.ranked ? ahead + 1 : 0;
  for (int place = 0; place < min(out.top, kept.logits.count); place++) {
    if (place > 0) best = best_below(kept.logits, best);
    if (threadIdx.x == 0) result.top[place] = scored(best);
  }
}

KERNEL(sample, SampleParams, 1024) {
  const int index = p.first + blockIdx.x;
  if (index >= p.step->output_count) return;
  const Output& out = p.step->outputs[index];
  Result& result = p.results[index];
  float* const row = at(p.logits, blockIdx.x, 0);
  const Logits spelled = {row, p.vocabulary - p.step->padding};
  auto answer = [&](int token) {
    if (threadIdx.x == 0) result.chosen = {token, 0}, result.rank = 0;
  };

  uint64_t best = best_below(spelled, ~uint64_t(0)), best_of_all = best;
  if (spelled.count < p.vocabulary) {
    for (int id = spelled.count + threadIdx.x; id < p.vocabulary; id += blockDim.x) best_of_all = Max()(best_of_all, rank_of(row[id], id));
    best_of_all = reduce_block(best_of_all, Max());
  }
  const float top = value_of(best_of_all);
  if (!is_finite(top)) return answer(INVALID);
  SampleShared& shared = sample_shared();
  if (threadIdx.x == 0) shared.best_spelled = best, shared.top = top;
  __syncthreads();

  int token = out.token;
  Contenders kept = {spelled, top, 1, 0, out.processed != 0};
  if (token == DRAW || out.processed) {
    if (out.edits > 0) apply_edits(row, p.step->edits + out.first_edit, out.edits);
    if (out.first_mask_word != NO_MASK) kept.logits.mask = p.step->masks + out.first_mask_word, kept.logits.mask_words = out.mask_words;
    if (out.edits > 0 || kept.logits.mask) best = best_below(kept.logits, ~uint64_t(0));
    kept.top = value_of(best);
    if (!is_finite(kept.top)) return answer(INVALID);
    if (out.temperature != 0) {
      kept.inverse_temperature = 1 / out.temperature, kept.least_weight = out.min_p;
#pragma unroll 1
      for (int filter = 0; filter < 2; filter++) {
        if (filter == 0 ? out.top_k > 0 : out.top_p < 1) kept.keep_first(filter == 0 ? out.top_k : 0, out.top_p);
      }
    }
    if (token == DRAW) token = out.temperature == 0 ? id_of(best) : kept.draw(out.random, id_of(best));
  }
  if (!out.logprobs) return answer(token);
  if (!out.processed) {
    if (out.token == DRAW && out.edits > 0) undo_edits(row, p.step->edits + out.first_edit, out.edits);
    kept = {spelled, shared.top, 1, 0, false}, best = shared.best_spelled;
  }
  report(result, out, kept, p.vocabulary, token, best);
}
