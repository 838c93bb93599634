package cpu

import "golang.org/x/sys/cpu"

func assemblyChoices() []choice {
	// Every processor that has these has F16C too.
	hasAVX2 := cpu.X86.HasAVX2 && cpu.X86.HasFMA
	hasAVX512 := hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL
	hasVNNI := hasAVX512 && cpu.X86.HasAVX512VNNI
	return []choice{
		// VDPBF16PS is known to beat two FMAs only on AMD's cores, and AMX marks Intel's.
		{name: avx512BF16.name, isa: &avx512BF16, present: hasVNNI && cpu.X86.HasAVX512BF16, optIn: cpu.X86.HasAMXTile},
		{name: avx512.name, isa: &avx512, present: hasVNNI},
		{name: avx512Basic.name, isa: &avx512Basic, present: hasAVX512},
		{name: avx2.name, isa: &avx2, present: hasAVX2},
	}
}

// prefetchesEveryLine is read by the AVX-512 tiles that stream weights. Asking for
// each line gains Zen 5 a quarter or more, but gets in the way of Zen 4's own
// prefetching. Zen 4 is told apart by having BF16 without AVX-VNNI.
var prefetchesEveryLine = cpu.X86.HasAVXVNNI || !cpu.X86.HasAVX512BF16

var avx2 = isa{
	name:        "avx2",
	streamAhead: 512,
	tiles:       avx2Tiles,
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

// avx512 keeps AVX2's loops where memory is their bound.
var avx512 = func() isa {
	wider := avx2
	wider.name, wider.tiles = "avx512", avx512Tiles
	wider.streamAhead, wider.oneStream = 1024, true
	wider.maximum, wider.expSum, wider.gate = maximumAVX512, expSumAVX512, gateAVX512
	return wider
}()

var avx512Basic = func() isa {
	basic := avx512
	basic.name, basic.tiles = "avx512-basic", avx512BasicTiles
	return basic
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
