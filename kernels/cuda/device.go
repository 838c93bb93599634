//go:build cuda

package cuda

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/image"
)

// Options configures a device.
type Options struct {
	// MemoryShare is how much of the card's memory models may take, from 0 to 1.
	MemoryShare float64
}

// ErrNoGPU is matched by the error of New or NewTeam when there is no driver or no card.
var ErrNoGPU = driver.ErrNoGPU

// headroom is left for what the driver allocates later: graphs, a larger step.
const headroom = 256 << 20

// Device implements [kernels.Device].
type Device struct {
	gpu     *driver.GPU
	kernels *module
	// partialLimit lets tests run attention out of partials.
	partialLimit int
	// turn is held from a step's Submit to its Collect, and for any other call
	// of the driver. A channel, unlike a mutex, serves its waiters in order.
	turn chan struct{}
	free atomic.Int64

	team *team // nil for a lone device
	rank int
}

// New opens the first GPU, and loads the kernels.
func New(opts Options) (*Device, error) { return openCard(opts, 0) }

func openCard(opts Options, card int) (*Device, error) {
	stepping.RLock()
	gpu, err := driver.Open(card)
	stepping.RUnlock()
	if err != nil {
		return nil, err
	}
	d := &Device{gpu: gpu, partialLimit: math.MaxInt, turn: make(chan struct{}, 1)}
	if err := d.do(func() error { return d.prepare(opts) }); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) prepare(opts Options) error {
	fatbin, err := image.Fatbin()
	if err != nil {
		return err
	}
	if d.kernels, err = loadModule(d.gpu, fatbin); err != nil {
		return err
	}
	_, total, err := d.gpu.Memory()
	d.free.Store(int64(opts.MemoryShare * float64(total)))
	return err
}

// do takes a turn, and runs f on a thread that has the device's context.
func (d *Device) do(f func() error) error {
	stepping.RLock()
	defer stepping.RUnlock()
	d.turn <- struct{}{}
	defer func() { <-d.turn }()
	return d.gpu.Do(f)
}

// Name implements [kernels.Device].
func (d *Device) Name() string {
	return "cuda-" + strings.Join(strings.Fields(strings.ToLower(d.gpu.Name)), "-")
}

// Kind implements [kernels.Device].
func (d *Device) Kind() string {
	return d.Name() + "-" + image.Identity(d.gpu.Major, d.gpu.DriverVersion)
}

// Footprint implements [kernels.Device].
func (d *Device) Footprint(layout *kernels.Layout, limits kernels.Limits) (kernels.Footprint, error) {
	if err := checkSupport(layout, limits); err != nil {
		return kernels.Footprint{}, err
	}
	limits.Pages, limits.States = 0, 0
	// The allocations of the cache and of the states will each be rounded up.
	need := kernels.Footprint{Fixed: loadStagingBytes(layout) + inputBytes(layout, limits) + 2*driverPageBytes}
	m := place(layout, limits, func(bytes int64) driver.Pointer {
		need.Fixed += charge(bytes)
		return 0
	})
	need.Page, need.State = m.pageBytes, m.slotBytes
	err := d.do(func() (err error) {
		need.Free, err = d.available()
		return err
	})
	return need, err
}

// available is what the budget has left, unless other programs have taken some of that.
func (d *Device) available() (int64, error) {
	unused, _, err := d.gpu.Memory()
	return min(d.free.Load(), unused-headroom), err
}

// Load implements [kernels.Device].
func (d *Device) Load(ctx context.Context, layout *kernels.Layout, limits kernels.Limits) (kernels.Runner, error) {
	if err := checkSupport(layout, limits); err != nil {
		return nil, err
	}
	r := newRunner(d, limits)
	err := d.do(func() error { return r.allocate(layout) })
	if err == nil {
		err = r.upload(ctx, layout)
	}
	if errors.Is(err, driver.ErrOutOfMemory) {
		err = fmt.Errorf("%w (%w)", kernels.ErrNoMemory, err)
	}
	if err != nil {
		_ = r.Close()
		return nil, fmt.Errorf("loading onto the GPU: %w", err)
	}
	return r, nil
}

// Close implements [kernels.Device].
func (d *Device) Close() error {
	stepping.RLock()
	defer stepping.RUnlock()
	return d.gpu.Close()
}

func ceilDiv[T int | int64](n, unit T) T { return (n + unit - 1) / unit }
func roundUp[T int | int64](n, unit T) T { return ceilDiv(n, unit) * unit }
