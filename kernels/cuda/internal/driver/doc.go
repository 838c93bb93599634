// Package driver makes the calls to NVIDIA's driver that the CUDA device needs.
// It is one of the engine's parts, not an API, and is empty without the build
// tag cuda.
//
// Every call's result is checked, and an error names the call. The calls go
// through gorgonia.org/cu, but for those in calls.go, which it lacks or gets wrong.
//
// A binary starts on a machine with no driver, and only Open loads one:
// trampolines.c defines every function of the driver that the binary names, and
// the empty libcuda.a answers the -lcuda that gorgonia.org/cu asks for. Likewise
// only Connect loads NCCL.
package driver
