package cpu

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/peak"
)

// BenchmarkMatMul multiplies by one matrix after another, too many to stay in the
// processor's caches. Rates are medians.
func BenchmarkMatMul(b *testing.B) {
	if !peak.Available() {
		b.Skip("the probes of the machine's peaks need AVX2")
	}
	device := newDevice(b, Options{})
	defer device.Close()
	for dtype := range kernels.DTypes {
		if dtype.Like() != dtype {
			continue
		}
		b.Run(dtype.String(), func(b *testing.B) { benchmarkMatMul(b, device, dtype) })
	}
	b.Run("peak", func(b *testing.B) {
		for b.Loop() {
			bandwidth, err := peak.Bandwidth(device.Threads())
			require.NoError(b, err)
			b.ReportMetric(bandwidth/1e9, "GB/s")
			b.ReportMetric(peak.FLOPS(device.Threads())/1e9, "GFLOP/s")
		}
	})
}

func benchmarkMatMul(b *testing.B, device *Device, dtype kernels.DType) {
	const inputs, outputs, maxRows = 1024, 4096, 512
	var layout kernels.Layout
	src, dst := layout.Buffer(inputs), layout.Buffer(outputs)
	bytes, row := dtype.Bytes(inputs*outputs), slices.Repeat([]byte{0x3c}, panelColumns*dtype.Bytes(inputs))
	for range 400 << 20 / bytes {
		layout.Matrix(kernels.Weights{Inputs: inputs, Parts: []kernels.Part{{
			Type: dtype, Rows: outputs, Read: func(_ int, dst []byte) error {
				copy(dst, row)
				return nil
			},
		}}})
	}
	began := time.Now()
	loaded, err := device.Load(b.Context(), &layout, kernels.Limits{Rows: maxRows})
	require.NoError(b, err)
	defer loaded.Close()
	b.Logf("packed %.1f GB/s", float64(len(layout.Matrices)*bytes)/time.Since(began).Seconds()/1e9)
	r := loaded.(*runner)
	fill(r.buffers[src-1].data, 0.5)

	for _, rows := range []int{1, 2, 4, 6, 16, maxRows} {
		b.Run(fmt.Sprintf("rows=%d", rows), func(b *testing.B) {
			rate := gigaRate(b, func(i int) {
				r.multiply(&r.buffers[dst-1], &r.buffers[src-1], kernels.Matrix(1+i%len(r.matrices)), rows)
			})
			b.ReportMetric(rate*float64(bytes), "GB/s")
			b.ReportMetric(rate*2*inputs*outputs*float64(rows), "GFLOP/s")
		})
	}
}

// BenchmarkAttend runs one layer after another of Qwen3-0.6B's attention.
func BenchmarkAttend(b *testing.B) {
	const layers, heads, kvHeads, headSize, context = 28, 16, 8, 128, 4096
	device := newDevice(b, Options{})
	defer device.Close()
	var layout kernels.Layout
	for range layers {
		layout.Attention(kernels.AttentionShape{Heads: heads, KVHeads: kvHeads, HeadSize: headSize, Scale: 0.1})
	}
	qkv, dst := layout.Buffer((heads+2*kvHeads)*headSize), layout.Buffer(heads*headSize)
	pages := make([]int32, context/kernels.PageSize)
	for i := range pages {
		pages[i] = int32(i)
	}
	loaded, err := device.Load(b.Context(), &layout, kernels.Limits{Rows: 512, Pages: len(pages)})
	require.NoError(b, err)
	defer loaded.Close()
	r := loaded.(*runner)
	for i := range r.pages {
		r.pages[i] = 0x2c
	}
	for _, c := range []struct{ rows, end int }{{1, context}, {512, 512}} {
		b.Run(fmt.Sprintf("rows=%d/context=%d", c.rows, c.end), func(b *testing.B) {
			r.step = &kernels.Step{Sequences: []kernels.Sequence{{Offset: c.end - c.rows, Count: c.rows, Pages: pages}}}
			rate := gigaRate(b, func(i int) { r.attention(dst, qkv, kernels.Attention(1+i%layers)).compute() })
			b.ReportMetric(rate*float64(c.end*kvHeads*headSize*4), "GB/s")
			b.ReportMetric(rate*float64(c.rows*(c.end-c.rows/2)*heads*headSize*4), "GFLOP/s")
		})
	}
}

// gigaRate is the median of how many billions of times a second work can be done.
func gigaRate(b *testing.B, work func(turn int)) float64 {
	var seconds []float64
	for i := 0; b.Loop(); i++ {
		start := time.Now()
		work(i)
		seconds = append(seconds, time.Since(start).Seconds())
	}
	slices.Sort(seconds)
	return 1 / seconds[len(seconds)/2] / 1e9
}
