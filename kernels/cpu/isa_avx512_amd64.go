package cpu

import "github.com/stoic-llm/stoic/kernels"

// avx512 keeps AVX2's loops where memory is their bound.
var avx512 = func() isa {
	wider := avx2
	wider.name, wider.tilePanels = "avx512", [...]int{1: 4, 2: 4, 3: 4, 4: 4, 5: 4, 6: 4}
	wider.streamAhead, wider.oneStream = 1024, true
	wider.maximum, wider.expSum, wider.gate = maximumAVX512, expSumAVX512, gateAVX512
	wider.product = [...][tileRows + 1]productFunc{
		kernels.BF16: {nil, product512BF16x1, product512BF16x2, product512BF16x3, product512BF16x4, product512BF16x5, product512BF16x6},
		kernels.F16:  {nil, product512F16x1, product512F16x2, product512F16x3, product512F16x4, product512F16x5, product512F16x6},
		kernels.F32:  {nil, product512F32x1, product512F32x2, product512F32x3, product512F32x4, product512F32x5, product512F32x6},
	}
	wider.weigh = [...]weighFunc{nil, weigh512x1x4, weigh512x2x4, weigh512x3x4, weigh512x4x4, weigh512x5x4, weigh512x6x4}
	wider.weighNarrow = [...]weighFunc{nil, weigh512x1x1, weigh512x2x1, weigh512x3x1, weigh512x4x1, weigh512x5x1, weigh512x6x1}

	run32 := [...]wideFunc{nil, wide512Run32x1, wide512Run32x2, wide512Run32x3, wide512Run32x4, wide512Run32x5, wide512Run32x6}
	mins32 := [...]wideFunc{nil, wide512Mins32x1, wide512Mins32x2, wide512Mins32x3, wide512Mins32x4, wide512Mins32x5, wide512Mins32x6}
	run16 := [...]wideFunc{nil, wide512Run16x1, wide512Run16x2, wide512Run16x3, wide512Run16x4, wide512Run16x5, wide512Run16x6}
	// The sizes are those of the generator's schemes.
	wider.integer = [...]integerKernels{
		kernels.Q8_0: {
			recordBytes: 44, wideBytes: 1152, widePanels: 2, quantise: quantise512Q8_0, widen: widen512Q8_0, wide: run32,
			direct: []directFunc{nil, direct512Q8_0x1, direct512Q8_0x2, direct512Q8_0x3, direct512Q8_0x4, direct512Q8_0x5, direct512Q8_0x6},
		},
		kernels.Q4_0: {
			recordBytes: 44, wideBytes: 1152, widePanels: 2, quantise: quantise512Q4_0, widen: widen512Q4_0, wide: run32,
			direct: []directFunc{nil, direct512Q4_0x1, direct512Q4_0x2, direct512Q4_0x3, direct512Q4_0x4, direct512Q4_0x5, direct512Q4_0x6},
		},
		kernels.Q5_0: {
			recordBytes: 44, wideBytes: 1152, widePanels: 2, quantise: quantise512Q5_0, widen: widen512Q5_0, wide: run32,
			direct: []directFunc{nil, direct512Q5_0x1, direct512Q5_0x2, direct512Q5_0x3, direct512Q5_0x4, direct512Q5_0x5, direct512Q5_0x6},
		},
		kernels.Q4_K: {
			recordBytes: 44, wideBytes: 1280, widePanels: 2, quantise: quantise512Q4_K, widen: widen512Q4_K, wide: mins32,
			direct: []directFunc{nil, direct512Q4_Kx1, direct512Q4_Kx2, direct512Q4_Kx3, direct512Q4_Kx4, direct512Q4_Kx5, direct512Q4_Kx6},
		},
		kernels.Q5_K: {
			recordBytes: 44, wideBytes: 1280, widePanels: 2, quantise: quantise512Q5_K, widen: widen512Q5_K, wide: mins32,
			direct: []directFunc{nil, direct512Q5_Kx1, direct512Q5_Kx2, direct512Q5_Kx3, direct512Q5_Kx4, direct512Q5_Kx5, direct512Q5_Kx6},
		},
		kernels.Q6_K: {
			recordBytes: 28, wideBytes: 640, widePanels: 2, quantise: quantise512Q6_K, widen: widen512Q6_K, wide: run16,
			direct: []directFunc{nil, direct512Q6_Kx1, direct512Q6_Kx2, direct512Q6_Kx3, direct512Q6_Kx4, direct512Q6_Kx5, direct512Q6_Kx6},
		},
	}
	return wider
}()

var avx512BF16 = func() isa {
	paired := avx512
	paired.name = "avx512-bf16"
	paired.pairs = &pairKernels{
		round: roundPairsAVX512, transpose: transposePairsAVX512, highest: highestAVX512, squeeze: squeezeAVX512, expand: expandAVX512,
		direct:  [...]directPairsFunc{nil, directPairsx1, directPairsx2, directPairsx3, directPairsx4, directPairsx5, directPairsx6},
		product: [...]productFunc{nil, product512Pairsx1, product512Pairsx2, product512Pairsx3, product512Pairsx4, product512Pairsx5, product512Pairsx6},
	}
	return paired
}()
