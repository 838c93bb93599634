//go:build cuda

package device

import (
	"errors"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda"
)

const hasCUDA = true

func newCUDA(memoryShare float64, shards int) (kernels.Device, error) {
	if shards > 1 {
		return nil, errors.New("the CUDA device takes one shard")
	}
	return cuda.New(cuda.Options{MemoryShare: memoryShare})
}
