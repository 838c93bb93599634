// The parts of CUDA C++ that nvcc provides, as far as the kernels use them.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

#include "block.h"

#define TWIN inline __attribute__((always_inline))

#define threadIdx (emulator::current->index)
#define blockIdx (emulator::current->warp->block->index)
#define blockDim (emulator::current->warp->block->launch->threads)
#define gridDim (emulator::current->warp->block->launch->grid)

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

struct alignas(8) uint2 {
  uint32_t x, y;
};

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

namespace emulator {

TWIN Thread* whole_warp(unsigned mask, Site site) {
  if (mask != 0xffffffff) fail(UNDEFINED_BEHAVIOUR, "mask %#x at %s:%d: only whole warps are emulated", mask, site.file, site.line);
  return current;
}

// A lane whose source is outside the warp keeps its value.
template <typename T>
TWIN T shuffle(unsigned mask, T value, unsigned source, Site site) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  Thread* self = whole_warp(mask, site);
  memcpy(&self->warp->offered[self->lane], &value, sizeof value);
  self->warp->sources[self->lane] = source < LANES ? source : self->lane;
  self = meet(self, SHUFFLE, site);
  memcpy(&value, &self->warp->shuffled[self->lane], sizeof value);
  return value;
}

TWIN float inverse_root(float x) { return float(1 / sqrt(double(x))); }

TWIN void sine_and_cosine_of_half_turns(float x, float* sine, float* cosine) {
  const double whole = rint(x), rest = x - whole, sign = fmod(whole, 2) == 0 ? 1 : -1;
  *sine = float(sign * sin(M_PI * rest));
  *cosine = float(sign * sin(M_PI * (0.5 - fabs(rest))));
}

}  // namespace emulator

TWIN void __syncthreads(emulator::Site site = {}) { emulator::sync_threads(site); }

TWIN void __syncwarp(unsigned mask = 0xffffffff, emulator::Site site = {}) {
  emulator::meet(emulator::whole_warp(mask, site), emulator::SYNC_WARP, site);
}

template <typename T>
TWIN T __shfl_sync(unsigned mask, T value, unsigned lane, emulator::Site site = {}) {
  return emulator::shuffle(mask, value, lane % emulator::LANES, site);
}

template <typename T>
TWIN T __shfl_xor_sync(unsigned mask, T value, unsigned bits, emulator::Site site = {}) {
  return emulator::shuffle(mask, value, emulator::current->lane ^ bits, site);
}

template <typename T>
TWIN T __shfl_up_sync(unsigned mask, T value, unsigned distance, emulator::Site site = {}) {
  return emulator::shuffle(mask, value, emulator::current->lane - distance, site);
}

TWIN uint32_t atomicAdd(uint32_t* to, uint32_t amount) { return __atomic_fetch_add(to, amount, __ATOMIC_RELAXED); }
TWIN int __popc(uint32_t bits) { return __builtin_popcount(bits); }

TWIN float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
TWIN uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }

// The hardware multiplies by a reciprocal, which is zero for so large a divisor.
TWIN float __fdividef(float a, float b) { return a * (fabsf(b) > 0x1p126f ? copysignf(0, b) : 1 / b); }

// Macros, because newer C libraries have functions of such names.
#define rsqrtf emulator::inverse_root
#define sincospif emulator::sine_and_cosine_of_half_turns

// As in CUDA, a signed and an unsigned operand compare as unsigned.
template <typename A, typename B, typename T = std::common_type_t<A, B>>
TWIN std::enable_if_t<std::is_integral_v<T>, T> min(A a, B b) {
  return T(a) < T(b) ? T(a) : T(b);
}

template <typename A, typename B, typename T = std::common_type_t<A, B>>
TWIN std::enable_if_t<std::is_integral_v<T>, T> max(A a, B b) {
  return T(a) > T(b) ? T(a) : T(b);
}
