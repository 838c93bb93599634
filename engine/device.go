package engine

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu"
)

// device is an open device, with the defaults that suit its kind.
type device struct {
	kernels.Device
	threads     int
	tokenBudget int
	maxPixels   int
	// stuckAfter is how long a step may take before its model counts as unhealthy.
	stuckAfter time.Duration
	// By default a cache takes cacheBytes, or one context if that is more, but
	// no more than cacheShare of the memory that is left.
	cacheBytes int64
	cacheShare float64

	rowCosts, quantisedRowCosts rowCosts
}

func openDevice(config Config) (device, error) {
	auto := config.Device == "" || config.Device == "auto"
	switch {
	case config.Device == "cuda" || auto && hasCUDA:
		gpu, err := openCUDA(cmp.Or(config.GPUMemoryUtilization, 0.9))
		if err == nil || !auto {
			return device{
				Device: gpu, threads: 1, tokenBudget: 4096, maxPixels: math.MaxInt, stuckAfter: time.Minute,
				cacheBytes: math.MaxInt64, cacheShare: 1,
				rowCosts: rowCosts{extra: 0.004, knee: 128}, quantisedRowCosts: rowCosts{extra: 0.01, knee: 48},
			}, err
		}
		config.Logger.Warn("using the CPU", "reason", err)
	case config.Device != "cpu" && !auto:
		return device{}, fmt.Errorf("device %q is unknown; use auto, cpu or cuda", config.Device)
	}
	// On a CPU a longer step computes no faster and stalls running streams, a
	// large picture or a large model's step takes minutes, and the memory is not
	// ours alone.
	host, err := cpu.New(cpu.Options{Threads: config.Threads})
	if err != nil {
		return device{}, err
	}
	return device{
		Device: host, threads: host.Threads(), tokenBudget: 512, maxPixels: 672 * 672, stuckAfter: 5 * time.Minute,
		cacheBytes: 4 << 30, cacheShare: 0.5,
		rowCosts: rowCosts{extra: 0.08, knee: 4.4}, quantisedRowCosts: rowCosts{extra: 0.1, knee: 4.2},
	}, nil
}
