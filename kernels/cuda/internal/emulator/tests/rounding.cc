// The rounding of mma, against MMA-Sim's.
#include <cstdio>
#include <cstdlib>

#include "harness.h"
#include "probes.h"

namespace {

struct Vector {
  const char* type;
  uint32_t row[8], column[8];  // pairs of values
  uint32_t accumulator, on_ampere, on_hopper;
};

constexpr Vector VECTORS[] = {
#include "mma_vectors.inc"
};

// Every row and every column gets the vector's.
void check_rounding(const char* capability, uint32_t Vector::*wanted) {
  setenv("STOIC_EMULATOR_CAPABILITY", capability, 1);
  const Gpu gpu;
  Registers* const lanes = gpu.allocate<Registers>(32);  // which the emulator lets the host touch
  for (const Vector& v : VECTORS) {
    const float c = __builtin_bit_cast(float, v.accumulator);
    for (int lane = 0; lane < 32; lane++) {
      const int p = lane % 4;
      lanes[lane] = {{v.row[p], v.row[p], v.row[p + 4], v.row[p + 4]}, {v.column[p], v.column[p + 4]}, {c, c, c, c}};
    }
    OK(gpu.run(std::string("probe_mma_") + v.type, {}, lanes));
    for (int i = 0; i < 32 * 4; i++) {
      const uint32_t got = __builtin_bit_cast(uint32_t, lanes[i / 4].c[i % 4]);
      if (got != v.*wanted) fprintf(stderr, "vector %td gives %#x, not %#x\n", &v - VECTORS, got, v.*wanted);
      CHECK(got == v.*wanted);
    }
  }
}

TEST(mma_rounds_as_ampere_does) { check_rounding("80", &Vector::on_ampere); }
TEST(mma_rounds_as_hopper_does) { check_rounding("90", &Vector::on_hopper); }

}  // namespace
