// Package device chooses the device that an engine runs on, and knows the defaults
// and costs that suit each kind. No other package imports a device's implementation.
//
// Its defaults and costs affect only speed and limits, with one exception: MaxPixels
// changes the size of large pictures, and so their answers. The fingerprint covers that.
package device

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu"
	"github.com/stoic-llm/stoic/kernels/shard"
)

// Config has the fields of engine.Config, which documents them. Logger is not nil.
type Config struct {
	Device               string
	Threads              int
	GPUMemoryUtilization float64
	TensorParallelSize   int
	Logger               *slog.Logger
}

// Device is an open device, with the defaults that suit its kind.
type Device struct {
	kernels.Device
	// Threads is how many of the host's threads a step keeps busy.
	Threads int
	// Shards is the number of parts that a model is split into. Sizes of memory are totals over them.
	Shards int
	// TokenBudget is the default for the most rows in a step.
	TokenBudget int
	// MaxPixels caps a model's own default for the size of pictures.
	MaxPixels int
	// StuckAfter is how long a step may take before its model counts as unhealthy.
	StuckAfter time.Duration
	// By default a cache takes CacheBytes, or one context if that is more, but
	// no more than CacheShare of the memory that the weights leave.
	CacheBytes int64
	CacheShare float64
	// DraftQuantization is what a draft model is quantised to at load, if that makes it faster.
	DraftQuantization string
	// MemorySetting names the settings, if there are any, that give models more memory.
	MemorySetting string

	floatCosts, quantisedCosts rowCosts
}

// Open opens the device that config names. "auto" falls back to the CPU.
func Open(config Config) (*Device, error) {
	const maxThreads = 4096
	if config.Threads < 0 || config.Threads > maxThreads {
		return nil, fmt.Errorf("threads is %d; it must be from 1 to %d, or 0 for the default", config.Threads, maxThreads)
	}
	if share := config.GPUMemoryUtilization; !(share >= 0 && share <= 1) {
		return nil, fmt.Errorf("gpu-memory-utilization is %v; it must be above 0 and at most 1", share)
	}
	const maxShards = 64
	if config.TensorParallelSize < 0 || config.TensorParallelSize > maxShards {
		return nil, fmt.Errorf("tensor-parallel-size is %d; it must be from 1 to %d", config.TensorParallelSize, maxShards)
	}
	config.TensorParallelSize = max(config.TensorParallelSize, 1)
	switch config.Device {
	case "cpu":
		return openCPU(config)
	case "cuda":
		return openGPU(config)
	case "", "auto":
		if hasCUDA {
			gpu, err := openGPU(config)
			// Whoever asks for shards on a machine with a GPU means its cards.
			if err == nil || config.TensorParallelSize > 1 && !errors.Is(err, errNoGPU) {
				return gpu, err
			}
			config.Logger.Warn("using the CPU", "reason", err)
		}
		return openCPU(config)
	}
	return nil, fmt.Errorf("device %q is unknown; use auto, cpu or cuda", config.Device)
}

func openGPU(config Config) (*Device, error) {
	gpu, err := newCUDA(cmp.Or(config.GPUMemoryUtilization, 0.9), config.TensorParallelSize)
	if err != nil {
		return nil, err
	}
	return &Device{
		Device: gpu, Threads: 1, Shards: config.TensorParallelSize, TokenBudget: 4096, MaxPixels: math.MaxInt, StuckAfter: time.Minute,
		CacheBytes: math.MaxInt64, CacheShare: 1, MemorySetting: "tensor-parallel-size or gpu-memory-utilization",
		floatCosts: rowCosts{extra: 0.004, knee: 128}, quantisedCosts: rowCosts{extra: 0.01, knee: 48},
	}, nil
}

// newCPU returns a device, which is first unless that is the first of a team.
func newCPU(config Config) (_ kernels.Device, first *cpu.Device, threads int, err error) {
	opts := cpu.Options{Threads: config.Threads}
	if shards := config.TensorParallelSize; shards > 1 {
		team, err := cpu.NewTeam(opts, shards)
		if err != nil {
			return nil, nil, 0, err
		}
		if !team.Spread() {
			config.Logger.Warn("shards gain nothing on a CPU with one NUMA node, and each takes at least a thread; tensor-parallel-size 1 gives the same answers", "shards", shards)
		}
		return shard.Group(team), team.First(), team.Threads(), nil
	}
	if first, err = cpu.New(opts); err != nil {
		return nil, nil, 0, err
	}
	return first, first, first.Threads(), nil
}

func openCPU(config Config) (*Device, error) {
	host, first, threads, err := newCPU(config)
	if err != nil {
		return nil, err
	}
	for _, name := range first.PassedOver {
		config.Logger.Warn("an instruction set fails its check of known answers, so a slower one is used", "failed", name, "device", host.Name())
	}
	return &Device{
		Device: host, Threads: threads, Shards: config.TensorParallelSize,
		// A longer step would compute no faster, and a newcomer would wait longer for its end.
		TokenBudget: 512,
		// A large picture, or one step of a large model, takes minutes.
		MaxPixels: 672 * 672, StuckAfter: 5 * time.Minute,
		// Other programs need the host's memory too.
		CacheBytes: 4 << 30, CacheShare: 0.5, DraftQuantization: "q8_0",
		floatCosts: rowCosts{extra: 0.08, knee: 4.4}, quantisedCosts: rowCosts{extra: 0.1, knee: 4.2},
	}, nil
}
