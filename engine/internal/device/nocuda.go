//go:build !cuda

package device

import (
	"errors"

	"github.com/stoic-llm/stoic/kernels"
)

const hasCUDA = false

var errNoGPU = errors.New(`this build has no CUDA device; build with -tags cuda, or use the device "cpu"`)

func newCUDA(float64, int) (kernels.Device, error) {
	return nil, errNoGPU
}
