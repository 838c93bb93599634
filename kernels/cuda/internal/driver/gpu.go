//go:build cuda && cgo && linux && amd64

package driver

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"gorgonia.org/cu"
)

const (
	oldestDriver = 12000 // any CUDA 12 driver runs the machine code of any CUDA 12 compiler
	oldestMajor  = 8     // of compute capability: cp.async and bfloat16 products start here
)

var (
	// ErrNoGPU is matched by Open's error when there is no driver or no device.
	ErrNoGPU = errors.New("no NVIDIA GPU found")
	// ErrOutOfMemory is matched by the error of any call that ran out of memory.
	ErrOutOfMemory error = outOfMemory
)

// Pointer is an address in the GPU's memory.
type Pointer uint64

// GPU is a card's primary context, with one stream and at most one module.
// Its methods other than Do and Close are called inside Do, one at a time.
type GPU struct {
	Name            string
	Multiprocessors int
	Major, Minor    int // of its compute capability
	DriverVersion   int // the CUDA that it supports: 1000 × major + 10 × minor

	device       cu.Device
	context      cu.CUContext
	stream       cu.Stream
	module       module
	sharedLimits map[string]int // by kernel
}

// Open loads the driver and opens one of the cards that CUDA_VISIBLE_DEVICES leaves, counted from 0.
func Open(card int) (*GPU, error) {
	if _, err := Count(); err != nil {
		return nil, err
	}
	g := &GPU{sharedLimits: map[string]int{}}
	err := g.describe(card)
	if err != nil {
		return nil, err
	}
	if g.Major < oldestMajor {
		return nil, fmt.Errorf("%s has compute capability %d.%d; Stoic needs %d.0 or newer (A100, RTX 30 series and later)",
			g.Name, g.Major, g.Minor, oldestMajor)
	}
	// By default a thread that waits for the card spins.
	if err := g.device.SetPrimaryCtxFlags(cu.SchedBlockingSync); err != nil {
		return nil, named("cuDevicePrimaryCtxSetFlags", err)
	}
	if g.context, err = g.device.RetainPrimaryCtx(); err != nil {
		return nil, named("cuDevicePrimaryCtxRetain", err)
	}
	err = g.Do(func() (err error) {
		g.stream, err = cu.MakeStream(cu.NonBlocking)
		return named("cuStreamCreate", err)
	})
	if err != nil {
		return nil, cmp.Or(err, g.Close())
	}
	return g, nil
}

// Count loads the driver, and tells how many cards it sees. None is an error.
func Count() (count int, err error) {
	if err := load(); err != nil {
		return 0, err
	}
	if err = initialize(); err == nil {
		if count, err = cu.NumDevices(); err == nil && count == 0 {
			err = noDevice
		}
		err = named("cuDeviceGetCount", err)
	}
	switch {
	case errors.Is(err, stubLibrary):
		return 0, fmt.Errorf("%w: libcuda.so.1 is the toolkit's stub, not a driver; check LD_LIBRARY_PATH", ErrNoGPU)
	case errors.Is(err, noDevice):
		return 0, fmt.Errorf("%w: the driver sees no device; check nvidia-smi and CUDA_VISIBLE_DEVICES", ErrNoGPU)
	case err != nil:
		return 0, fmt.Errorf("the NVIDIA driver did not start; check nvidia-smi: %w", err)
	}
	version, err := driverVersion()
	if err == nil && version < oldestDriver {
		err = fmt.Errorf("the NVIDIA driver supports CUDA %d.%d; Stoic needs 12.0 or newer: install driver 525 or later",
			version/1000, version%1000/10)
	}
	return count, err
}

func (g *GPU) describe(card int) (err error) {
	if g.device, err = cu.GetDevice(card); err != nil {
		return named("cuDeviceGet", err)
	}
	if g.Name, err = g.device.Name(); err != nil {
		return named("cuDeviceGetName", err)
	}
	if g.DriverVersion, err = driverVersion(); err != nil {
		return err
	}
	for attribute, field := range map[cu.DeviceAttribute]*int{
		cu.MultiprocessorCount:    &g.Multiprocessors,
		cu.ComputeCapabilityMajor: &g.Major,
		cu.ComputeCapabilityMinor: &g.Minor,
	} {
		if *field, err = g.device.Attribute(attribute); err != nil {
			return named("cuDeviceGetAttribute", err)
		}
	}
	return nil
}

// Close waits for the stream and gives up the module, the stream and the
// context. It does all of that even after a fault, and returns the first error.
func (g *GPU) Close() error {
	if g.context == (cu.CUContext{}) {
		return nil
	}
	err := g.Do(func() (err error) {
		if g.stream != cu.NoStream {
			err = cmp.Or(g.Synchronize(), named("cuStreamDestroy", g.stream.Destroy()))
		}
		return cmp.Or(err, g.module.unload())
	})
	g.context = cu.CUContext{}
	return cmp.Or(err, named("cuDevicePrimaryCtxRelease", g.device.ReleasePrimaryCtx()))
}

// Do runs f on a thread where the context is current.
func (g *GPU) Do(f func() error) error {
	if g.context == (cu.CUContext{}) {
		return errors.New("the GPU is closed")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.SetCurrentContext(g.context); err != nil {
		return named("cuCtxSetCurrent", err)
	}
	return f()
}

// Memory returns the card's free and total bytes.
func (g *GPU) Memory() (free, total int64, err error) {
	free, total, err = cu.MemInfo()
	return free, total, named("cuMemGetInfo", err)
}

// Alloc returns memory on the card. Its contents are undefined.
func (g *GPU) Alloc(bytes int64) (Pointer, error) {
	p, err := cu.MemAlloc(bytes)
	if err != nil {
		return 0, named(fmt.Sprintf("cuMemAlloc of %d bytes", bytes), err)
	}
	return Pointer(p), nil
}

// Free gives back what Alloc returned.
func (g *GPU) Free(p Pointer) error { return named("cuMemFree", cu.MemFree(cu.DevicePtr(p))) }

// FreePinned gives back what AllocPinned returned.
func (g *GPU) FreePinned(pinned []byte) error {
	return named("cuMemFreeHost", cu.MemFreeHost(address(pinned)))
}

// LoadModule loads a fatbin.
func (g *GPU) LoadModule(image []byte) error {
	if g.module != (module{}) {
		return errors.New("a module is already loaded")
	}
	err := g.module.load(image)
	if errors.Is(err, unsupportedPTX) {
		// A card newer than the image's machine code needs a driver as new as its compiler.
		return fmt.Errorf("the NVIDIA driver is too old to compile Stoic's kernels for %s: install driver 575 or later (%w)", g.Name, err)
	}
	return err
}

// Zero queues the clearing of bytes at dst.
func (g *GPU) Zero(dst Pointer, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	return named("cuMemsetD8Async", cu.MemsetD8Async(cu.DevicePtr(dst), 0, bytes, g.stream))
}

// Copy queues a copy within the card.
func (g *GPU) Copy(dst, src Pointer, bytes int64) error {
	return named("cuMemcpyDtoDAsync", cu.MemcpyDtoDAsync(cu.DevicePtr(dst), cu.DevicePtr(src), bytes, g.stream))
}

// Upload queues a copy to the card. pinned must not change until the copy has run.
func (g *GPU) Upload(dst Pointer, pinned []byte) error {
	if len(pinned) == 0 {
		return nil
	}
	return named("cuMemcpyHtoDAsync", cu.MemcpyHtoDAsync(cu.DevicePtr(dst), address(pinned), int64(len(pinned)), g.stream))
}

// Download queues a copy from the card. pinned holds it after Synchronize.
func (g *GPU) Download(pinned []byte, src Pointer) error {
	if len(pinned) == 0 {
		return nil
	}
	return named("cuMemcpyDtoHAsync", cu.MemcpyDtoHAsync(address(pinned), cu.DevicePtr(src), int64(len(pinned)), g.stream))
}

// Synchronize sleeps until all queued work is done. It is where a kernel's fault shows.
func (g *GPU) Synchronize() error { return named("cuStreamSynchronize", g.stream.Synchronize()) }

func address(pinned []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(pinned)) }
