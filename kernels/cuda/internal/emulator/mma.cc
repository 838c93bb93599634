// What mma does, with the rounding that MMA-Sim publishes for tensor cores (PyPI's mmasim).
//
// An output takes its products in groups. A group's products are exact. They and the accumulator
// are each cut toward zero, a few bits below the unit of the largest exponent among them, where a
// product's exponent is the sum of its factors'. The exact sum of those is cut toward zero to a float.
#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "block.h"

namespace emulator {
namespace {

template <int Group, int FractionBits>
struct Rounding {
  static constexpr int GROUP = Group, FRACTION_BITS = FractionBits, LEAST_EXPONENT = -108 - FractionBits;
};
using Ampere = Rounding<8, 24>;   // and Ada
using Hopper = Rounding<16, 25>;  // and later

// These stand for exponents. A sum of two still tells which was among them.
constexpr int OF_ZERO = -1000, OF_INFINITY = 3000, OF_NAN = 12000;
constexpr uint32_t CANONICAL_NAN = 0x7fffffff;

typedef int16_t Shorts __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));

// The exponents of floats without their signs. A subnormal has the least normal one.
template <int MantissaBits, int Bias, typename Vector>
inline Vector exponents_of(Vector magnitudes) {
  constexpr int INFINITE = (2 * Bias + 1) << MantissaBits;
  const Vector stored = magnitudes >> MantissaBits, finite = (stored > 1 ? stored : 1) - Bias;
  return magnitudes == 0 ? OF_ZERO : magnitudes < INFINITE ? finite : magnitudes == INFINITE ? Vector{} + OF_INFINITY : OF_NAN;
}

// Eight pairs of 16-bit values.
struct Pairs {
  __m256 low, high;
  Ints exponents;  // in pairs too
};

template <bool Half>
inline Pairs widen(const uint32_t* from) {
  const __m256i pairs = _mm256_load_si256(reinterpret_cast<const __m256i*>(from));
  const Shorts magnitudes = Shorts(pairs) & 0x7fff;
  if constexpr (!Half) return {__m256(Ints(pairs) << 16), __m256(Ints(pairs) & -0x10000), Ints(exponents_of<7, 127>(magnitudes))};
  const __m256i lows_first = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i sorted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(pairs, lows_first), _MM_SHUFFLE(3, 1, 2, 0));
  return {_mm256_cvtph_ps(_mm256_castsi256_si128(sorted)), _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1)),
          Ints(exponents_of<10, 15>(magnitudes))};
}

inline __m256 power_of_2(Ints exponent) { return __m256((exponent + 127) << 23); }
inline Ints cut(__m256 x) { return Ints(_mm256_cvttps_epi32(x)); }

// One output's group, for any values. `top` is its largest exponent.
template <typename R>
[[gnu::cold]] float add_slowly(const Pairs& a, const Pairs* b, int first_pair, int column, float accumulator, int top) {
  top = top > OF_INFINITY / 2 ? 0 : std::max(top, R::LEAST_EXPONENT);
  auto term = [&](double x) { return trunc(ldexp(x, R::FRACTION_BITS - top)); };
  double sum = term(accumulator);
  for (int pair = first_pair; pair < first_pair + R::GROUP / 2; pair++) {
    sum += term(double(a.low[pair]) * b[pair].low[column]) + term(double(a.high[pair]) * b[pair].high[column]);
  }
  sum = ldexp(sum, top - R::FRACTION_BITS);
  if (sum != sum) return __builtin_bit_cast(float, CANONICAL_NAN);
  if (fabs(sum) >= 0x1p128) return copysign(INFINITY, sum);
  const float nearest = float(sum);
  return (fabs(nearest) > fabs(sum) ? nextafterf(nearest, 0) : nearest) + 0.0f;
}

// A group of one row's eight outputs. At moderate exponents, floats hold the products and integers the sum.
template <typename R>
inline __m256 add_group(const Pairs& a, const Pairs* b, int first_pair, __m256 accumulators) {
  Shorts tops = Shorts{} + int16_t(2 * OF_ZERO);
#pragma GCC unroll 8
  for (int i = 0; i < R::GROUP / 2; i++) {
    const Shorts sums = Shorts(Ints{} + a.exponents[first_pair + i]) + Shorts(b[first_pair + i].exponents);
    tops = sums > tops ? sums : tops;
  }
  auto larger = [](Ints x, Ints y) { return x > y ? x : y; };
  const Ints top = larger(larger(Ints(tops) >> 16, Ints(tops) << 16 >> 16), exponents_of<23, 127>(Ints(accumulators) & 0x7fffffff));
  const Ints moderate = (top >= -90) & (top <= 100), unit = (top & moderate) - R::FRACTION_BITS;

  const __m256 scale = power_of_2(-unit);
  __v8su sum = __v8su(cut(accumulators * scale));
#pragma GCC unroll 8
  for (int i = 0; i < R::GROUP / 2; i++) {
    const int pair = first_pair + i;
    sum += __v8su(cut(b[pair].low * a.low[pair] * scale)) + __v8su(cut(b[pair].high * a.high[pair] * scale));
  }
  const __m256 nearest = _mm256_cvtepi32_ps(__m256i(sum));
  const __v8su size = __v8su(_mm256_abs_epi32(__m256i(sum)));
  const Ints too_far = Ints(_mm256_abs_epi32(__m256i(cut(nearest)))) > Ints(size), is_nan = top > OF_NAN + OF_ZERO - 200;
  __m256 result = is_nan ? __m256(Ints{} + int(CANONICAL_NAN)) : __m256(Ints(nearest) + too_far) * power_of_2(unit);

  // A sum that has wrapped around is still large.
  const Ints done = (moderate & Ints(size < 1u << 30)) | is_nan | (top < OF_ZERO / 2);
  if (_mm256_movemask_ps(__m256(done)) == 0xff) return result;
  for (int column = 0; column < 8; column++) {
    if (!done[column]) result[column] = add_slowly<R>(a, b, first_pair, column, accumulators[column], top[column]);
  }
  return result;
}

inline bool all_zero(const uint32_t (*rows)[8], int count) {
  __m256i any = {};
  for (int i = 0; i < count; i++) any |= _mm256_load_si256(reinterpret_cast<const __m256i*>(rows[i]));
  return _mm256_testz_si256(any, any);
}

inline bool is_finite(Ints exponents) { return !_mm256_movemask_epi8(__m256i(Shorts(exponents) >= OF_INFINITY)); }

template <typename R, bool Half>
void multiply(Warp& warp) {
  Pairs b[8];
  bool b_is_finite = true;
  for (int pair = 0; pair < 8; pair++) b[pair] = widen<Half>(warp.b[pair]), b_is_finite &= is_finite(b[pair].exponents);
  const bool b_is_zero = all_zero(warp.b, 8);
  for (int row = 0; row < 16; row++) {
    __m256 sums = _mm256_load_ps(warp.c[row]);
    // Most of a small model's work is padding.
    if ((b_is_finite && all_zero(warp.a + row, 1)) || (b_is_zero && is_finite(widen<Half>(warp.a[row]).exponents))) {
      sums = sums == sums ? sums + 0.0f : __m256(Ints{} + int(CANONICAL_NAN));
    } else {
      const Pairs a = widen<Half>(warp.a[row]);
#pragma GCC unroll 2
      for (int pair = 0; pair < 8; pair += R::GROUP / 2) sums = add_group<R>(a, b, pair, sums);
    }
    _mm256_store_ps(warp.c[row], sums);
  }
}

}  // namespace

void multiply(Warp& warp, bool half) {
  if (warp.block->launch->capability >= 90) return half ? multiply<Hopper, true>(warp) : multiply<Hopper, false>(warp);
  return half ? multiply<Ampere, true>(warp) : multiply<Ampere, false>(warp);
}

}  // namespace emulator
