//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// adapter is where an adapter is on the device. Only a step's batch names these addresses, so no graph does.
type adapter struct {
	table  driver.Pointer // an AdaptedMatrix for each stack
	jobs   []int          // of the kernel shrink, for each stack
	inRoom []extent
	// overflow is an allocation for the arrays that found no place in the room, if any.
	overflow extent
}

// pieceValues is how many 16-bit values a kernel loads at once.
const pieceValues = 8

func (r *runner) AddAdapter(updates []kernels.Update) (kernels.Adapter, error) {
	if r.limits.AdapterBytes == 0 {
		return 0, fmt.Errorf("%w: the model was loaded with no room for adapters", kernels.ErrNoMemory)
	}
	updates = slices.SortedFunc(slices.Values(updates), func(a, b kernels.Update) int { return cmp.Compare(a.First, b.First) })
	// The arrays are the table, and then each update's A and B.
	table := make([]C.AdaptedMatrix, r.stacks)
	arrays := append([][]byte{bytesOf(table)}, packUpdates(r.dtype, updates)...)
	a := &adapter{jobs: make([]int, r.stacks)}
	starts, err := r.placeAdapter(a, arrays)
	if err == nil {
		a.table = starts[0]
		for i := range updates {
			stack := r.matrices[updates[i].Matrix-1].stack
			a.jobs[stack] = addUpdate(&table[stack], &updates[i], starts[1+2*i], starts[2+2*i])
		}
		err = r.sendArrays(starts, arrays)
	}
	if err != nil {
		_ = r.freeAdapter(a)
		if errors.Is(err, driver.ErrOutOfMemory) {
			err = fmt.Errorf("%w (%w)", kernels.ErrNoMemory, err)
		}
		return 0, err
	}
	r.lastAdapter++
	r.adapters[r.lastAdapter] = a
	r.countJobs()
	return r.lastAdapter, nil
}

func (r *runner) RemoveAdapter(handle kernels.Adapter) error {
	a := r.adapters[handle]
	delete(r.adapters, handle)
	r.countJobs()
	return r.freeAdapter(a)
}

// countJobs sizes the launches for the adapters that are loaded. Graphs hold those sizes.
func (r *runner) countJobs() {
	most := make([]int, r.stacks)
	for _, a := range r.adapters {
		for stack, jobs := range a.jobs {
			most[stack] = max(most[stack], jobs)
		}
	}
	r.jobsChanged = r.jobsChanged || !slices.Equal(most, r.shrinkJobs)
	r.shrinkJobs = most
}

// packUpdates returns each update's A and B, rounded to a type.
func packUpdates(dtype kernels.DType, updates []kernels.Update) [][]byte {
	arrays := make([][]byte, 2*len(updates))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, u := range updates {
		group.Go(func() error {
			inputs := len(u.A) / u.Rank
			arrays[2*i], arrays[2*i+1] = packRows(dtype, u.A, inputs, roundUp(inputs, pieceValues)), packRows(dtype, u.B, u.Rank, u.Rank)
			return nil
		})
	}
	_ = group.Wait() // none fails
	return arrays
}

func packRows(dtype kernels.DType, values []float32, width, padded int) []byte {
	packed := make([]byte, 2*len(values)/width*padded)
	for row := range len(values) / width {
		for i, value := range values[row*width:][:width] {
			dtype.Put(packed, row*padded+i, value)
		}
	}
	return packed
}

// addUpdate returns how many jobs the matrix then has.
func addUpdate(m *C.AdaptedMatrix, u *kernels.Update, a, b driver.Pointer) int {
	inputs, tiles := roundUp(len(u.A)/u.Rank, pieceValues), ceilDiv(u.Rank, C.RANK_TILE)
	// The bits depend on the splits, so those depend on nothing that a shard changes.
	splits := min(ceilDiv(inputs, C.SHRINK_INPUTS), C.SHRINK_SPLITS, C.MAX_RANK/C.RANK_TILE/tiles)
	m.updates[m.count] = C.Update{
		a: C.uint64_t(a), b: C.uint64_t(b), first: C.int32_t(u.First), end: C.int32_t(u.First + u.Rows),
		rank: C.int32_t(u.Rank), inputs: C.int32_t(inputs), first_job: m.jobs, splits: C.int32_t(splits), scale: C.float(u.Scale),
	}
	m.count++
	m.jobs += C.int32_t(tiles * splits)
	return int(m.jobs)
}

// placeAdapter finds each array a place in the room, or else in the card's budget.
func (r *runner) placeAdapter(a *adapter, arrays [][]byte) ([]driver.Pointer, error) {
	starts := make([]driver.Pointer, len(arrays))
	var left []int
	var overflow int64
	for i, array := range arrays {
		bytes := roundUp(int64(len(array)), arrayAlignment)
		if taken, ok := r.room.take(bytes); ok {
			starts[i], a.inRoom = taken.start, append(a.inRoom, taken)
		} else {
			starts[i], left, overflow = driver.Pointer(overflow), append(left, i), overflow+bytes
		}
	}
	if left == nil {
		return starts, nil
	}
	err := r.device.do(func() error {
		free, err := r.device.available()
		if err != nil {
			return err
		}
		if charge(overflow) > free {
			return fmt.Errorf("%w: the adapter needs %d MiB more than is left of the room for adapters, but %d MiB are free",
				kernels.ErrNoMemory, ceilDiv(charge(overflow), 1<<20), max(free, 0)>>20)
		}
		start, err := r.device.gpu.Alloc(overflow)
		if err == nil {
			a.overflow = extent{start, overflow}
			r.device.free.Add(-charge(overflow))
		}
		return err
	})
	for _, i := range left {
		starts[i] += a.overflow.start
	}
	return starts, err
}

func (r *runner) sendArrays(starts []driver.Pointer, arrays [][]byte) error {
	const pinnedBytes = 1 << 20
	return r.device.withUploader(pinnedBytes, func(u *uploader) error {
		for i, array := range arrays {
			if err := u.streamTo(context.Background(), starts[i], len(array), 1, func(first int, dst []byte) error {
				copy(dst, array[first:])
				return nil
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *runner) freeAdapter(a *adapter) error {
	r.room.give(a.inRoom)
	if a.overflow.bytes == 0 {
		return nil
	}
	r.device.free.Add(charge(a.overflow.bytes))
	return r.device.do(func() error { return r.device.gpu.Free(a.overflow.start) })
}
