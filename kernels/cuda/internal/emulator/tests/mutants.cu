// The shipped matrix product, as it is and with each of four faults planted in its text.
// The Makefile writes these files, and prefixes their kernels' names.
#include "activations.cuh"
#include "terms.cuh"

#undef GEMM_TILES
#define GEMM_TILES(X) X(64, 64, 64, 2, 2, 5)

namespace unchanged {
#include "unchanged.cu"
}
namespace no_barrier {
#include "no_barrier.cu"
}
namespace weak_wait {
#include "weak_wait.cu"
}
namespace past_global {
#include "past_global.cu"
}
namespace past_shared {
#include "past_shared.cu"
}
