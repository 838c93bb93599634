// Kernels, and running one over its grid.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace emulator {

constexpr unsigned MAX_THREADS = 1024;

struct Dim3 {
  unsigned x, y, z;

  uint64_t count() const { return uint64_t(x) * y * z; }
  Dim3 place(uint64_t number) const { return {unsigned(number % x), unsigned(number / x % y), unsigned(number / x / y)}; }
};

// The KERNEL macro defines a Kernel, which adds itself to the module.
struct Kernel {
  Kernel(const char* name, size_t params_bytes, unsigned max_threads, void (*body)(const void*));

  // Null if there is none.
  static const Kernel* find(const std::string& name);

  const char* name;
  size_t params_bytes;
  unsigned max_threads;
  void (*body)(const void* params);
};

struct Launch {
  const Kernel* kernel;
  Dim3 grid, threads;
  unsigned shared_bytes;
  std::vector<unsigned char> params;
  int capability;  // of the card: 10 × major + minor
};

enum FaultKind { NO_FAULT, ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, UNDEFINED_BEHAVIOUR };

struct Fault {
  FaultKind kind = NO_FAULT;
  char what[400];

  explicit operator bool() const { return kind != NO_FAULT; }
};

// Runs a launch to its end or first fault. Calls must not overlap.
Fault run(const Launch& launch);

// Gives rising and falling order their turns. Unlike n % 2 it has no period, so a
// loop with an even number of barriers or launches meets both.
inline bool falls(uint64_t n) { return __builtin_parityll(n); }

}  // namespace emulator
