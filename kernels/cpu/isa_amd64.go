package cpu

import (
	"golang.org/x/sys/cpu"

	"github.com/stoic-llm/stoic/kernels"
)

func assemblyChoices() []choice {
	// Every processor that has these has F16C too.
	hasAVX2 := cpu.X86.HasAVX2 && cpu.X86.HasFMA
	hasAVX512 := hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VNNI
	return []choice{
		// VDPBF16PS is known to beat two FMAs only on AMD's cores, and AMX marks Intel's.
		{name: avx512BF16.name, isa: &avx512BF16, present: hasAVX512 && cpu.X86.HasAVX512BF16, optIn: cpu.X86.HasAMXTile},
		{name: avx512.name, isa: &avx512, present: hasAVX512},
		{name: avx2.name, isa: &avx2, present: hasAVX2},
	}
}

var avx2 = isa{
	name:        "avx2",
	streamAhead: 512,
	tilePanels:  [...]int{1: 4, 2: 2, 3: 2, 4: 1, 5: 1, 6: 1},
	// The sizes are those of the generator's schemes.
	integer: [...]integerKernels{
		kernels.Q8_0: {
			recordBytes: 76, wideBytes: 1088, quantise: quantiseQ8_0, widen: widenQ8_0,
			direct: []directFunc{nil, directQ8_0x1, directQ8_0x2, directQ8_0x3, directQ8_0x4},
			wide:   [...]wideFunc{nil, wideQ8_0x1, wideQ8_0x2, wideQ8_0x3, wideQ8_0x4, wideQ8_0x5, wideQ8_0x6},
		},
		kernels.Q4_0: {
			recordBytes: 44, wideBytes: 576, quantise: quantiseQ4_0, widen: widenQ4_0,
			direct: []directFunc{nil, directQ4_0x1, directQ4_0x2, directQ4_0x3, directQ4_0x4},
			wide:   [...]wideFunc{nil, wideQ4_0x1, wideQ4_0x2, wideQ4_0x3, wideQ4_0x4, wideQ4_0x5, wideQ4_0x6},
		},
		kernels.Q5_0: {
			recordBytes: 44, wideBytes: 576, quantise: quantiseQ5_0, widen: widenQ5_0,
			direct: []directFunc{nil, directQ5_0x1, directQ5_0x2, directQ5_0x3, directQ5_0x4},
			wide:   [...]wideFunc{nil, wideQ5_0x1, wideQ5_0x2, wideQ5_0x3, wideQ5_0x4, wideQ5_0x5, wideQ5_0x6},
		},
		kernels.Q4_K: {
			recordBytes: 44, wideBytes: 640, quantise: quantiseQ4_K, widen: widenQ4_K,
			direct: []directFunc{nil, directQ4_Kx1, directQ4_Kx2, directQ4_Kx3, directQ4_Kx4},
			wide:   [...]wideFunc{nil, wideQ4_Kx1, wideQ4_Kx2, wideQ4_Kx3, wideQ4_Kx4, wideQ4_Kx5, wideQ4_Kx6},
		},
		kernels.Q5_K: {
			recordBytes: 44, wideBytes: 640, quantise: quantiseQ5_K, widen: widenQ5_K,
			direct: []directFunc{nil, directQ5_Kx1, directQ5_Kx2, directQ5_Kx3, directQ5_Kx4},
			wide:   [...]wideFunc{nil, wideQ5_Kx1, wideQ5_Kx2, wideQ5_Kx3, wideQ5_Kx4, wideQ5_Kx5, wideQ5_Kx6},
		},
		kernels.Q6_K: {
			recordBytes: 28, wideBytes: 320, quantise: quantiseQ6_K, widen: widenQ6_K,
			direct: []directFunc{nil, directQ6_Kx1, directQ6_Kx2, directQ6_Kx3, directQ6_Kx4},
			wide:   [...]wideFunc{nil, wideQ6_Kx1, wideQ6_Kx2, wideQ6_Kx3, wideQ6_Kx4, wideQ6_Kx5, wideQ6_Kx6},
		},
	},
	product: [...][tileRows + 1]productFunc{
		kernels.BF16: {nil, productBF16x1, productBF16x2, productBF16x3, productBF16x4, productBF16x5, productBF16x6},
		kernels.F16:  {nil, productF16x1, productF16x2, productF16x3, productF16x4, productF16x5, productF16x6},
		kernels.F32:  {nil, productF32x1, productF32x2, productF32x3, productF32x4, productF32x5, productF32x6},
	},
	weigh:       [...]weighFunc{nil, weigh1x4, weigh2x2, weigh3x2, weigh4x1, weigh5x1, weigh6x1},
	weighNarrow: [...]weighFunc{nil, weigh1x1, weigh2x1, weigh3x1, weigh4x1, weigh5x1, weigh6x1},
	transpose:   transposeAVX2,
	add:         addAVX2,
	blend:       blendAVX2,
	scale:       scaleAVX2,
	rotate:      rotateAVX2,
	narrow:      narrowAVX2,
	gate:        gateAVX2,
	sum:         sumAVX2,
	sumSquares:  sumSquaresAVX2,
	maximum:     maximumAVX2,
	expSum:      expSumAVX2,
}
