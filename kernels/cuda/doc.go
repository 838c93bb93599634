// Package cuda is the device for NVIDIA GPUs of compute capability 8.0 and up,
// behind the build tag cuda. It is one of the engine's parts, not an API.
//
// Every operation is one of our own kernels, in src; params.h holds the structs
// that both sides read. A step's values go to the device in one copy, kernels
// find them there, and only the sampled tokens come back. So the launches of a
// decode step depend on nothing but its size, and are replayed as a graph.
//
// A team is one Device for each card, each driven by a goroutine of its own. Its members
// only gather, through NCCL: see team.go and gather.go.
//
// Weights are 16-bit or stay quantised, and the activations that multiply them
// are 16-bit. Sums and the residual stream are float32. Attention and the cache
// are f16.
package cuda
