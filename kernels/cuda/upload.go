//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// loadStagingBytes is the size of the pieces in which weights reach the device.
func loadStagingBytes(layout *kernels.Layout) int64 {
	const most = 32 << 20
	size := 4 * slices.Max(headSizes[:]) // more than a rope's frequencies take
	for _, s := range stacksOf(layout) {
		w := s.matrices[0]
		for _, piece := range w.Pieces() {
			unit := piece.Type.Bytes(w.Inputs)
			if s.quantised {
				unit = max(newPanelShape(piece.Type, w.Inputs).bytes, orderBytes(w.Inputs))
			}
			size = max(size, min(most, len(s.matrices)*piece.Rows()*piece.Type.Bytes(w.Inputs)), unit, 4*roundUp(w.Rows(), C.OUTPUT_UNIT))
		}
	}
	for _, values := range layout.Vectors {
		size = max(size, 4*len(values))
	}
	return int64(size)
}

// uploader fills one pinned buffer while the device takes in the other.
type uploader struct {
	device  *Device
	pinned  [2][]byte
	staging driver.Pointer
}

// withUploader lends use an uploader whose pinned buffers have a size, and waits for its copies.
func (d *Device) withUploader(size int64, use func(*uploader) error) error {
	u := &uploader{device: d}
	err := d.do(func() (err error) {
		for i := 0; i < len(u.pinned) && err == nil; i++ {
			u.pinned[i], err = d.gpu.AllocPinned(int(size))
		}
		return err
	})
	if err == nil {
		err = use(u)
	}
	return cmp.Or(err, d.do(u.close))
}

// upload streams the layout's weights into place.
func (r *runner) upload(ctx context.Context, layout *kernels.Layout) error {
	return r.device.withUploader(loadStagingBytes(layout), func(u *uploader) error { return r.uploadWith(ctx, u, layout) })
}

func (r *runner) uploadWith(ctx context.Context, u *uploader, layout *kernels.Layout) error {
	if err := r.device.do(func() (err error) {
		u.staging, err = r.device.gpu.Alloc(int64(len(u.pinned[0])))
		return err
	}); err != nil {
		return err
	}

	for _, s := range stacksOf(layout) {
		if err := u.stack(ctx, &r.matrices[s.first-1], s); err != nil {
			return err
		}
	}
	for i, values := range layout.Vectors {
		if err := u.floats(r.vectors[i], values); err != nil {
			return err
		}
	}
	for _, rope := range r.ropes {
		axes := make([]int32, len(rope.Frequencies))
		for i := range axes {
			axes[i] = int32(rope.Axis(i))
		}
		if err := cmp.Or(u.floats(rope.frequencies, rope.Frequencies), u.bytes(rope.axes, bytesOf(axes))); err != nil {
			return err
		}
	}
	for _, recurrence := range r.recurrences {
		if err := u.bytes(recurrence.headTable, bytesOf(recurrence.Heads)); err != nil {
			return err
		}
	}
	return nil
}

func (u *uploader) close() error {
	gpu := u.device.gpu
	errs := []error{gpu.Synchronize()}
	for _, pinned := range u.pinned {
		if pinned != nil {
			errs = append(errs, gpu.FreePinned(pinned))
		}
	}
	if u.staging != 0 {
		errs = append(errs, gpu.Free(u.staging))
	}
	return cmp.Or(errs...)
}

// send starts the copy of the buffer that was just filled. It first waits for
// the other buffer's, which can then be filled.
func (u *uploader) send(dst driver.Pointer, bytes int, then func(*driver.GPU) error) error {
	filled := u.pinned[0][:bytes]
	u.pinned[0], u.pinned[1] = u.pinned[1], u.pinned[0]
	return u.device.do(func() error {
		gpu := u.device.gpu
		if err := gpu.Synchronize(); err != nil {
			return err
		}
		if err := gpu.Upload(dst, filled); err != nil || then == nil {
			return err
		}
		return then(gpu)
	})
}

func (u *uploader) floats(dst driver.Pointer, values []float32) error {
	return u.bytes(dst, bytesOf(values))
}

func (u *uploader) bytes(dst driver.Pointer, data []byte) error {
	return u.send(dst, copy(u.pinned[0], data), nil)
}

func (u *uploader) stack(ctx context.Context, m *matrix, s stack) error {
	if m.products != nil {
		return u.products(ctx, m.products, s)
	}
	w, above := s.matrices[0], 0 // above counts the rows of the earlier parts
	for index, part := range w.Parts {
		params := C.PackParams{
			dst: m.weights, src: C.uint64_t(u.staging), src_type: C.int32_t(part.Type), inputs: C.int32_t(w.Inputs),
			part_rows: C.int32_t(part.Rows), matrix_rows: C.int32_t(m.rows), first: C.int32_t(above), step: 1,
		}
		if interleaved(w) {
			params.first, params.step = C.int32_t(index), 2
		}
		above += part.Rows

		rowBytes := part.Type.Bytes(w.Inputs)
		read := endToEnd(part.Rows, rowBytes, func(matrix, first int, dst []byte) error {
			return s.matrices[matrix].Parts[index].Read(first, dst)
		})
		if err := u.stream(ctx, len(s.matrices)*part.Rows, rowBytes, read, func(first, rows int) error {
			params.start = C.int32_t(first)
			return u.send(u.staging, rows*rowBytes, func(gpu *driver.GPU) error {
				return gpu.Launch(u.device.kernels.pack, grid{rows, 1, 1}, rowThreads(m.weights), unsafe.Pointer(&params))
			})
		}); err != nil {
			return err
		}
	}
	if w.Bias == nil {
		return nil
	}
	return u.floats(m.bias, biasByColumn(w))
}

// interleaved tells whether w's columns alternate between a gate and its up.
func interleaved(w *kernels.Weights) bool { return w.Activation == kernels.Gated && len(w.Parts) == 2 }

func biasByColumn(w *kernels.Weights) []float32 {
	if !interleaved(w) {
		return w.Bias
	}
	bias := make([]float32, len(w.Bias))
	for i := range bias {
		bias[i] = w.Bias[i%2*len(bias)/2+i/2]
	}
	return bias
}

// stream passes so many units, rows or panels, through the pinned buffers. It fills each
// buffer on several threads, since one is slower than the bus, and then calls send.
func (u *uploader) stream(ctx context.Context, units, unitBytes int, fill func(first int, dst []byte) error, send func(first, count int) error) error {
	const taskBytes = 1 << 20
	for first, count := 0, 0; first < units; first += count {
		count = min(units-first, len(u.pinned[0])/unitBytes)
		dst := u.pinned[0][:count*unitBytes]
		var group errgroup.Group
		group.SetLimit(runtime.GOMAXPROCS(0))
		for at, task := 0, roundUp(taskBytes, unitBytes); at < len(dst); at += task {
			group.Go(func() error { return fill(first+at/unitBytes, dst[at:min(at+task, len(dst))]) })
		}
		if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
			return err
		}
		if err := send(first, count); err != nil {
			return err
		}
	}
	return nil
}

// streamTo streams units that need no more work on the device, straight to dst.
func (u *uploader) streamTo(ctx context.Context, dst driver.Pointer, units, unitBytes int, fill func(first int, dst []byte) error) error {
	return u.stream(ctx, units, unitBytes, fill, func(first, count int) error {
		return u.send(dst+driver.Pointer(first*unitBytes), count*unitBytes, nil)
	})
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(values[0])))
}
