// Every kernel, as one module.
//
// It is compiled with --fmad=false: a multiply and an add fuse only where the
// source says fmaf, so two kernels that spell one formula round it alike.
#include "adapters.cu"
#include "attention.cu"
#include "experts.cu"
#include "gemm.cu"
#include "quantised.cu"
#include "recurrence.cu"
#include "reorder.cu"
#include "rope.cu"
#include "rows.cu"
#include "sample.cu"
#include "spread.cu"
