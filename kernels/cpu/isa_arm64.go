package cpu

import (
	"golang.org/x/sys/cpu"

	"github.com/stoic-llm/stoic/kernels"
)

func assemblyChoices() []choice {
	return []choice{
		{name: neon.name, isa: &neon, present: cpu.ARM64.HasASIMDDP},
		{name: neonBasic.name, isa: &neonBasic, present: true}, // Go itself needs as much
	}
}

var neon = isa{
	name:        "neon",
	streamAhead: 512,
	tilePanels:  [...]int{1: 4, 2: 2, 3: 2, 4: 1, 5: 1, 6: 1},
	// The sizes are those of the generator's schemes.
	integer: [...]integerKernels{
		kernels.Q8_0: {
			recordBytes: 64, wideBytes: 576, quantise: quantiseQ8_0, widen: widenQ8_0,
			direct: []directFunc{nil, directQ8_0x1, directQ8_0x2, directQ8_0x3, directQ8_0x4},
			wide:   [...]wideFunc{nil, wideRun32x1, wideRun32x2, wideRun32x3, wideRun32x4, wideRun32x5, wideRun32x6},
		},
		kernels.Q4_0: {
			recordBytes: 64, wideBytes: 576, quantise: quantiseQ4_0, widen: widenQ4_0,
			direct: []directFunc{nil, directQ4_0x1, directQ4_0x2, directQ4_0x3, directQ4_0x4},
			wide:   [...]wideFunc{nil, wideRun32x1, wideRun32x2, wideRun32x3, wideRun32x4, wideRun32x5, wideRun32x6},
		},
		kernels.Q5_0: {
			recordBytes: 64, wideBytes: 576, quantise: quantiseQ5_0, widen: widenQ5_0,
			direct: []directFunc{nil, directQ5_0x1, directQ5_0x2, directQ5_0x3, directQ5_0x4},
			wide:   [...]wideFunc{nil, wideRun32x1, wideRun32x2, wideRun32x3, wideRun32x4, wideRun32x5, wideRun32x6},
		},
		kernels.Q4_K: {
			recordBytes: 64, wideBytes: 640, quantise: quantiseQ4_K, widen: widenQ4_K,
			direct: []directFunc{nil, directQ4_Kx1, directQ4_Kx2, directQ4_Kx3, directQ4_Kx4},
			wide:   [...]wideFunc{nil, wideMins32x1, wideMins32x2, wideMins32x3, wideMins32x4, wideMins32x5, wideMins32x6},
		},
		kernels.Q5_K: {
			recordBytes: 64, wideBytes: 640, quantise: quantiseQ5_K, widen: widenQ5_K,
			direct: []directFunc{nil, directQ5_Kx1, directQ5_Kx2, directQ5_Kx3, directQ5_Kx4},
			wide:   [...]wideFunc{nil, wideMins32x1, wideMins32x2, wideMins32x3, wideMins32x4, wideMins32x5, wideMins32x6},
		},
		kernels.Q6_K: {
			recordBytes: 48, wideBytes: 320, quantise: quantiseQ6_K, widen: widenQ6_K,
			direct: []directFunc{nil, directQ6_Kx1, directQ6_Kx2, directQ6_Kx3, directQ6_Kx4},
			wide:   [...]wideFunc{nil, wideRun16x1, wideRun16x2, wideRun16x3, wideRun16x4, wideRun16x5, wideRun16x6},
		},
	},
	product: [...][tileRows + 1]productFunc{
		kernels.BF16: {nil, productBF16x1, productBF16x2, productBF16x3, productBF16x4, productBF16x5, productBF16x6},
		kernels.F16:  {nil, productF16x1, productF16x2, productF16x3, productF16x4, productF16x5, productF16x6},
		kernels.F32:  {nil, productF32x1, productF32x2, productF32x3, productF32x4, productF32x5, productF32x6},
	},
	weigh:       [...]weighFunc{nil, weigh1x4, weigh2x2, weigh3x2, weigh4x1, weigh5x1, weigh6x1},
	weighNarrow: [...]weighFunc{nil, weigh1x1, weigh2x1, weigh3x1, weigh4x1, weigh5x1, weigh6x1},
	transpose:   transposeNEON,
	add:         addNEON,
	blend:       blendNEON,
	scale:       scaleNEON,
	rotate:      rotateNEON,
	narrow:      narrowNEON,
	gate:        gateNEON,
	sum:         sumNEON,
	sumSquares:  sumSquaresNEON,
	maximum:     maximumNEON,
	expSum:      expSumNEON,
}

// neonBasic is for processors without the dot-product extension.
var neonBasic = func() isa {
	basic := neon
	basic.name = "neon-basic"
	use := func(t kernels.DType, direct directFunc, wide [tileRows + 1]wideFunc) {
		basic.integer[t].direct, basic.integer[t].wide = []directFunc{nil, direct}, wide
	}
	run32 := [...]wideFunc{nil, wideBasicRun32x1, wideBasicRun32x2, wideBasicRun32x3, wideBasicRun32x4, wideBasicRun32x5, wideBasicRun32x6}
	mins32 := [...]wideFunc{nil, wideBasicMins32x1, wideBasicMins32x2, wideBasicMins32x3, wideBasicMins32x4, wideBasicMins32x5, wideBasicMins32x6}
	run16 := [...]wideFunc{nil, wideBasicRun16x1, wideBasicRun16x2, wideBasicRun16x3, wideBasicRun16x4, wideBasicRun16x5, wideBasicRun16x6}
	use(kernels.Q8_0, directBasicQ8_0x1, run32)
	use(kernels.Q4_0, directBasicQ4_0x1, run32)
	use(kernels.Q5_0, directBasicQ5_0x1, run32)
	use(kernels.Q4_K, directBasicQ4_Kx1, mins32)
	use(kernels.Q5_K, directBasicQ5_Kx1, mins32)
	use(kernels.Q6_K, directBasicQ6_Kx1, run16)
	return basic
}()
