//go:build cuda && cgo && linux && amd64

package driver

/*
// The linker may find a real libcuda.so before our empty archive. Nothing in it
// is needed, so --as-needed leaves it out of the binary.
#cgo LDFLAGS: -L${SRCDIR} -Wl,--as-needed -ldl
#cgo CFLAGS: -I/usr/local/cuda/include -I/opt/cuda/include
#cgo noescape launch
#cgo nocallback launch

#include <stdlib.h>

#include "trampolines.h"

static CUresult launch(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                       unsigned shared_bytes, CUstream stream, char* params) {
  void* arguments[] = {params};
  return cuLaunchKernel(function, x, y, z, threads, 1, 1, shared_bytes, stream, arguments, NULL);
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"gorgonia.org/cu"
)

const (
	outOfMemory    result = C.CUDA_ERROR_OUT_OF_MEMORY
	stubLibrary    result = C.CUDA_ERROR_STUB_LIBRARY
	absentCall     result = C.STOIC_ABSENT_CALL
	noDevice       result = C.CUDA_ERROR_NO_DEVICE
	unsupportedPTX result = C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
)

// result is a failure that the driver returned.
type result C.CUresult

func (r result) Error() string {
	if r == absentCall {
		return "the NVIDIA driver lacks this call; update it"
	}
	var name, text *C.char
	if C.cuGetErrorName(C.CUresult(r), &name) != C.CUDA_SUCCESS || C.cuGetErrorString(C.CUresult(r), &text) != C.CUDA_SUCCESS {
		return fmt.Sprintf("CUDA error %d", int(r))
	}
	return fmt.Sprintf("%s (%s)", C.GoString(text), C.GoString(name))
}

func check(call string, r C.CUresult) error {
	if r == C.CUDA_SUCCESS {
		return nil
	}
	return fmt.Errorf("%s: %w", call, result(r))
}

// named gives an error of gorgonia.org/cu its call and the driver's own words.
func named(call string, err error) error {
	if err == nil {
		return nil
	}
	if code := cu.Success; errors.As(err, &code) {
		return check(call, C.CUresult(code))
	}
	return fmt.Errorf("%s: %w", call, err)
}

var load = sync.OnceValue(func() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if reason := C.stoic_load_driver(); reason != nil {
		return fmt.Errorf("%w: no driver is installed (%s)", ErrNoGPU, C.GoString(reason))
	}
	return nil
})

func initialize() error { return check("cuInit", C.cuInit(0)) }

// driverVersion is 1000 × major + 10 × minor. cu.Version drops the error.
func driverVersion() (int, error) {
	var version C.int
	err := check("cuDriverGetVersion", C.cuDriverGetVersion(&version))
	return int(version), err
}

func (g *GPU) rawStream() C.CUstream { return C.CUstream(unsafe.Pointer(g.stream.C())) }

// AllocPinned returns host memory that the GPU can copy to and from while the
// host goes on. Its contents are undefined.
func (g *GPU) AllocPinned(bytes int) ([]byte, error) {
	var start unsafe.Pointer
	if err := check("cuMemHostAlloc", C.cuMemHostAlloc(&start, C.size_t(bytes), 0)); err != nil {
		return nil, fmt.Errorf("pinning %d bytes of host memory: %w", bytes, err)
	}
	return unsafe.Slice((*byte)(start), bytes), nil
}

// module keeps its image for as long as it is loaded: the driver loads kernels lazily, and reads them from there.
type module struct {
	handle C.CUmodule
	image  unsafe.Pointer
}

func (m *module) load(fatbin []byte) error {
	var handle C.CUmodule
	image := C.CBytes(fatbin)
	if err := check("cuModuleLoadData", C.cuModuleLoadData(&handle, image)); err != nil {
		C.free(image)
		return err
	}
	*m = module{handle, image}
	return nil
}

func (m *module) unload() error {
	if m.handle == nil {
		return nil
	}
	err := check("cuModuleUnload", C.cuModuleUnload(m.handle))
	C.free(m.image)
	*m = module{}
	return err
}

// Kernel is a function of the module, with the dynamic shared memory that it is launched with.
type Kernel struct {
	name        string
	function    C.CUfunction
	sharedBytes int
}

// Kernel finds a kernel of the module, which also loads it onto the card, so that no launch has to.
func (g *GPU) Kernel(name string, sharedBytes int) (Kernel, error) {
	var function C.CUfunction
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	if err := check("cuModuleGetFunction of "+name, C.cuModuleGetFunction(&function, g.module.handle, cName)); err != nil {
		return Kernel{}, err
	}
	k := Kernel{name, function, sharedBytes}
	if sharedBytes > g.sharedLimits[name] {
		r := C.cuFuncSetAttribute(k.function, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(sharedBytes))
		if err := check("cuFuncSetAttribute", r); err != nil {
			return Kernel{}, fmt.Errorf("giving %s %d bytes of shared memory: %w", name, sharedBytes, err)
		}
		g.sharedLimits[name] = sharedBytes
	}
	return k, nil
}

// Launch queues a kernel. The driver copies params, the kernel's one struct,
// before Launch returns.
func (g *GPU) Launch(k Kernel, grid [3]int, threads int, params unsafe.Pointer) error {
	// As a *C.char, cgo does not search the object around params for Go pointers.
	r := C.launch(k.function, C.uint(grid[0]), C.uint(grid[1]), C.uint(grid[2]), C.uint(threads),
		C.uint(k.sharedBytes), g.rawStream(), (*C.char)(params))
	if r == C.CUDA_SUCCESS {
		return nil
	}
	return check(fmt.Sprintf("cuLaunchKernel of %s in %v blocks of %d threads", k.name, grid, threads), r)
}

// Graph is work that was captured once and can be queued again with one call.
type Graph struct{ executable C.CUgraphExec }

// Capture returns the work that record queues, without running it. record must
// not allocate, free or synchronize. If it fails, the stream stays usable.
func (g *GPU) Capture(record func() error) (Graph, error) {
	template, err := g.record(record)
	if template == nil {
		return Graph{}, err
	}
	var graph Graph
	if err == nil {
		err = check("cuGraphInstantiateWithFlags", C.cuGraphInstantiateWithFlags(&graph.executable, template, 0))
	}
	if err == nil { // or else the first replay would allocate
		err = check("cuGraphUpload", C.cuGraphUpload(graph.executable, g.rawStream()))
	}
	if err = cmp.Or(err, check("cuGraphDestroy", C.cuGraphDestroy(template))); err != nil {
		return Graph{}, cmp.Or(err, g.DestroyGraph(graph))
	}
	return graph, nil
}

// record ends the capture even if f panics. It may return both a graph and an error.
func (g *GPU) record(f func() error) (template C.CUgraph, err error) {
	// In the global mode, a capture would forbid allocating on every other thread.
	if err := check("cuStreamBeginCapture", C.cuStreamBeginCapture(g.rawStream(), C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, check("cuStreamEndCapture", C.cuStreamEndCapture(g.rawStream(), &template))) }()
	return nil, f()
}

// Replay queues a graph's work.
func (g *GPU) Replay(graph Graph) error {
	return check("cuGraphLaunch", C.cuGraphLaunch(graph.executable, g.rawStream()))
}

// DestroyGraph frees a graph, once any replay of it has ended. The zero Graph is ignored.
func (g *GPU) DestroyGraph(graph Graph) error {
	if graph.executable == nil {
		return nil
	}
	return check("cuGraphExecDestroy", C.cuGraphExecDestroy(graph.executable))
}
