// Package cpu is the device that computes on the host's own cores, in Go and Go
// assembly. It is one of the engine's parts, not an API.
//
// Activations and sums are float32, weights keep the checkpoint's values, and the
// cache is f16. Where a product rounds its inputs, to integers or to bf16, it rounds
// each row by itself. Vector lanes are always outputs, never parts of one dot
// product, so each output is one chain of multiply-adds whatever the batch; and
// threads divide outputs, never chains. Every instruction set gives the same bits, which
// portable.go specifies.
//
// The parts of a matrix product have these names:
//
//	                     group: 4 panels
//	                  ┌────┬────┬────┬────┐
//	     run: 32      │    │    │    │    │  Weights. A panel is 16 outputs, for one
//	     inputs with  ├╌╌╌╌┤    │    │    │  input after another. A piece is all the
//	     one scale    │    │    │    │    │  groups of a matrix that have one type.
//	                  └────┴────┴────┴────┘
//	┌───────────────┐ ┌────┬──────────────┐
//	│ up to 6 rows  │ │tile│              │  Outputs. A tile's sums stay in registers.
//	├───────────────┤ ├────┘              │  A task, which one thread claims, is a
//	│ more rows     │ │       task        │  block of rows by a group.
//	└───────────────┘ └───────────────────┘
//	 block of rows
//
// A batch is the rows that meet one matrix: all of a step's, or one expert's.
package cpu

//go:generate go run -C gen . -out ../avx2_amd64.s -stubs ../avx2_stubs_amd64.go -tables ../avx2_tiles_amd64.go -pkg cpu
//go:generate go run -C gen . -avx512 -out ../avx512_amd64.s -stubs ../avx512_stubs_amd64.go -tables ../avx512_tiles_amd64.go -pkg cpu
//go:generate go run -C gen ./neon -out ../neon_arm64.s -stubs ../neon_stubs_arm64.go -tables ../neon_tiles_arm64.go

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/host"
)

// Options configures a device. Zero values are defaults.
type Options struct {
	// Threads defaults to the physical cores that the process may use.
	Threads int
}

func (o Options) threads() int {
	if o.Threads > 0 {
		return o.Threads
	}
	return min(host.Cores(), runtime.GOMAXPROCS(0))
}

// Device implements [kernels.Device].
type Device struct {
	// PassedOver names the faster instruction sets that failed their check of known answers.
	PassedOver []string

	isa  *isa
	pool *pool
	// turn is held during a step. A channel, unlike a mutex, serves its
	// waiters in order.
	turn chan struct{}
	free atomic.Int64

	// These are for a member of a team.
	team   *Team
	member int
	place  host.Place
	post   post
}

// New starts a device's threads. The variable STOIC_CPU can name its instruction set.
func New(opts Options) (*Device, error) {
	isa, passedOver, err := chooseAsAsked()
	if err != nil {
		return nil, err
	}
	d := startDevice(isa, opts.threads(), nil, modelMemory())
	d.PassedOver = passedOver
	return d, nil
}

func chooseAsAsked() (*isa, []string, error) { return choose(choices(), os.Getenv("STOIC_CPU")) }

// modelMemory leaves a tenth for Go's heap and the system.
func modelMemory() int64 { return host.Memory() / 10 * 9 }

func startDevice(isa *isa, threads int, place host.Place, memory int64) *Device {
	d := &Device{isa: isa, pool: newPool(threads, place), turn: make(chan struct{}, 1), place: place}
	d.free.Store(memory)
	return d
}

// Threads is the number of threads that compute a step.
func (d *Device) Threads() int { return d.pool.threads }

// Name implements [kernels.Device].
func (d *Device) Name() string { return "cpu-" + d.isa.name }

// Kind implements [kernels.Device].
func (d *Device) Kind() string { return "cpu" }

// Footprint implements [kernels.Device].
func (d *Device) Footprint(layout *kernels.Layout, limits kernels.Limits) (kernels.Footprint, error) {
	var counter arena
	r := newRunner(d, layout, limits, &counter)
	return kernels.Footprint{Fixed: int64(counter.used), Page: int64(r.pageBytes), State: 4 * int64(r.slotSize), Free: d.free.Load()}, nil
}

// Load implements [kernels.Device].
func (d *Device) Load(ctx context.Context, layout *kernels.Layout, limits kernels.Limits) (kernels.Runner, error) {
	need, err := d.Footprint(layout, limits)
	if err != nil {
		return nil, err
	}
	pagesStart := need.Fixed + int64(limits.States)*need.State
	size := pagesStart + int64(limits.Pages)*need.Page
	memory, err := host.Map(int(size))
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", kernels.ErrNoMemory, err)
	}
	d.free.Add(-size)
	defer d.place.Enter()()
	r := newRunner(d, layout, limits, &arena{memory: memory.Bytes})
	r.memory, r.states, r.pages = memory, view[float32](memory.Bytes[need.Fixed:pagesStart]), memory.Bytes[pagesStart:]
	if err := r.pack(ctx, layout.Matrices); err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// Close implements [kernels.Device].
func (d *Device) Close() error {
	d.pool.close()
	return nil
}
