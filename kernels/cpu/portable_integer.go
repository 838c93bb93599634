package cpu

import (
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/panel"
)

// integerGo dequantises each panel to float32, and leaves the inputs as they are:
// without vector instructions, integers would be no faster.
func integerGo(dtype kernels.DType) integerKernels {
	l := panel.Of(dtype)
	k := integerKernels{recordBytes: 4 * l.Run, wideBytes: 4 * l.Run * panelColumns, widePanels: 1}
	record := func(records *byte, run, row int) []float32 {
		return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(records), (run*tileRows+row)*k.recordBytes)), l.Run)
	}
	k.quantise = func(records *byte, x *float32, runs int) {
		for run, row := 0, unsafe.Slice(x, runs*l.Run); run < runs; run++ {
			copy(record(records, run, 0), row[run*l.Run:])
		}
	}
	k.widen = func(wide, packed *byte, blocks int) {
		dst, src := view[float32](unsafe.Slice(wide, blocks*l.Runs*k.wideBytes)), unsafe.Slice(packed, blocks*l.BlockBytes)
		var weights [256]float32
		for b := range blocks {
			for column := range panelColumns {
				l.Weights(weights[:l.Block], src[b*l.BlockBytes:], column)
				for i, w := range weights[:l.Block] {
					dst[(b*l.Block+i)*panelColumns+column] = w
				}
			}
		}
	}
	for rows := range k.wide {
		k.wide[rows] = func(c *float32, records, wide *byte, runs int, _ *byte, _ int) {
			blocks := unsafe.Slice((*block)(unsafe.Pointer(wide)), runs*l.Run/len(block{}))
			for row := range rows {
				var sums [panelColumns]float32
				for i := range blocks {
					at := i * len(block{})
					blocks[i].accumulate(&sums, record(records, at/l.Run, row)[at%l.Run:][:len(block{})])
				}
				*(*[panelColumns]float32)(unsafe.Add(unsafe.Pointer(c), 4*row*groupColumns)) = sums
			}
		}
	}
	return k
}
