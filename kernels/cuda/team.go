//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// sharedCardVariable, if it is 1, puts all members of a team on the first card. It is for tests.
const sharedCardVariable = "STOIC_TEST_SHARED_CARD"

// stepping is locked during a team's step, and read-locked around all other work on any card.
//
// A gather's kernel waits for the other cards'. If a thread then allocates, frees or instantiates
// a graph, the driver may wait for that kernel while it holds up the launch of the others. Two
// teams' gathers can likewise wait for each other, so this is one lock for the process.
var stepping sync.RWMutex

// A gather between cards that cannot reach each other waits for ever, and reports nothing. So a team
// fails if its first gather, or a later step, takes this long.
const trialPatience, stepPatience = time.Minute, 5 * time.Minute

// team implements [kernels.Team].
type team struct {
	members []*Device
	// clique is nil if the members share a card.
	clique *driver.Clique
	// turn serves the callers of Together in order.
	turn chan struct{}
	// failed ends when a member fails, with the cause.
	failed context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	meeting *meeting
}

// NewTeam opens the first n GPUs, which must be of one kind, and connects them with NCCL.
func NewTeam(opts Options, n int) (_ kernels.Team, err error) {
	cards, err := driver.Count()
	shared := os.Getenv(sharedCardVariable) == "1"
	switch {
	case err != nil:
		return nil, err
	case n > cards && !shared:
		return nil, fmt.Errorf("%d shards need as many GPUs, but the driver sees %d; lower tensor-parallel-size, or check CUDA_VISIBLE_DEVICES", n, cards)
	case n < 1 || n > C.MAX_MEMBERS:
		return nil, fmt.Errorf("tensor-parallel-size is %d, but the CUDA device takes from 1 to %d", n, C.MAX_MEMBERS)
	case shared:
		opts.MemoryShare /= float64(n)
	}
	t := &team{turn: make(chan struct{}, 1)}
	t.failed, t.cancel = context.WithCancelCause(context.Background())
	if err := t.open(opts, n, shared); err != nil {
		_ = t.Close()
		return nil, err
	}
	return t, nil
}

func (t *team) open(opts Options, n int, shared bool) (err error) {
	var gpus []*driver.GPU
	for rank := range n {
		card := rank
		if shared {
			card = 0
		}
		d, err := openCard(opts, card)
		if err != nil {
			return err
		}
		d.team, d.rank = t, rank
		t.members, gpus = append(t.members, d), append(gpus, d.gpu)
		if first := t.members[0]; d.Kind() != first.Kind() {
			return fmt.Errorf("GPU 0 is %s and GPU %d is %s, whose bits may differ; choose cards of one kind with CUDA_VISIBLE_DEVICES",
				first.gpu.Name, card, d.gpu.Name)
		}
	}
	if shared {
		return nil
	}
	stepping.RLock()
	t.clique, err = driver.Connect(gpus)
	stepping.RUnlock()
	if err != nil {
		return err
	}
	if err := t.within(trialPatience, func(rank int) error { return t.members[rank].tryGather() }); err != nil {
		return fmt.Errorf("the GPUs cannot gather; NCCL_DEBUG=INFO may say why: %w", err)
	}
	return nil
}

// tryGather shows a broken connection before any weights are loaded.
func (d *Device) tryGather() error {
	const bytes = 16
	return d.gpu.Do(func() error {
		slots, err := d.gpu.Alloc(bytes * int64(len(d.team.members)))
		if err != nil {
			return err
		}
		// Nobody may allocate or free while a gather waits.
		meet := func() error {
			_, err := d.meet(0)
			return err
		}
		for _, next := range []func() error{meet, func() error { return d.allGather(slots, bytes) }, d.gpu.Synchronize, meet} {
			if err := next(); err != nil {
				return err // the team is closed, and its contexts with it
			}
		}
		return d.gpu.Free(slots)
	})
}

func (t *team) Members() (members []kernels.Device) {
	for _, d := range t.members {
		members = append(members, d)
	}
	return members
}

func (t *team) Together(step func(member int) error) error { return t.within(stepPatience, step) }

func (t *team) within(patience time.Duration, step func(member int) error) error {
	t.turn <- struct{}{}
	defer func() { <-t.turn }()
	if t.failed.Err() != nil {
		return context.Cause(t.failed)
	}
	stepping.Lock()
	defer stepping.Unlock()

	done := make(chan struct{}, len(t.members))
	for rank := range t.members {
		go func() {
			if err := step(rank); err != nil {
				t.fail(rank, err)
			}
			done <- struct{}{}
		}()
	}
	// Some of NCCL's failures end no call, and must be asked for.
	ask := time.NewTicker(100 * time.Millisecond)
	defer ask.Stop()
	late := time.NewTimer(patience)
	defer late.Stop()
	for left := len(t.members); left > 0; {
		select {
		case <-done:
			left--
		case <-ask.C:
			t.checkClique()
		case <-late.C:
			t.abort(fmt.Errorf("%d of %d shards have not finished after %v", left, len(t.members), patience))
		}
	}
	t.checkClique()
	return context.Cause(t.failed)
}

func (t *team) checkClique() {
	if t.clique == nil {
		return
	}
	if rank, err := t.clique.Err(); err != nil {
		t.fail(rank, err)
	}
}

func (t *team) fail(rank int, err error) {
	t.abort(fmt.Errorf("shard %d of %d failed: %w", rank+1, len(t.members), err))
}

// abort keeps the first cause, and ends all waiting for other members, on the host and on the cards.
func (t *team) abort(cause error) {
	t.cancel(cause)
	if t.clique != nil {
		t.clique.Abort()
	}
}

func (t *team) Close() (err error) {
	if t.clique != nil {
		stepping.RLock()
		err = t.clique.Close()
		stepping.RUnlock()
	}
	for _, d := range t.members {
		err = cmp.Or(err, d.Close())
	}
	return err
}

// meeting is one time at which the members' threads wait for each other.
type meeting struct {
	told    []uint64 // by each member
	arrived int
	full    chan struct{}
}

// meet waits until all members have called it, and returns what each told. A lone device meets itself.
func (d *Device) meet(tell uint64) ([]uint64, error) {
	t := d.team
	if t == nil {
		return []uint64{tell}, nil
	}
	t.mu.Lock()
	if t.meeting == nil {
		t.meeting = &meeting{told: make([]uint64, len(t.members)), full: make(chan struct{})}
	}
	m := t.meeting
	m.told[d.rank] = tell
	m.arrived++
	if m.arrived == len(t.members) {
		t.meeting = nil
		close(m.full)
	}
	t.mu.Unlock()
	select {
	case <-m.full:
		return m.told, nil
	case <-t.failed.Done():
		return nil, context.Cause(t.failed)
	}
}

// canCapture is false where gathers wait on the host.
func (d *Device) canCapture() bool { return d.team == nil || d.team.clique != nil }

// allGather fills the other members' slots, of so many bytes each, with what they hold in their own.
func (d *Device) allGather(slots driver.Pointer, bytes int64) error {
	if d.team.clique != nil {
		return d.team.clique.AllGather(d.rank, slots, bytes)
	}
	finishAndMeet := func() ([]uint64, error) {
		if err := d.gpu.Synchronize(); err != nil {
			return nil, err
		}
		return d.meet(uint64(slots))
	}
	theirs, err := finishAndMeet()
	for rank, start := range theirs {
		if offset := driver.Pointer(int64(rank) * bytes); rank != d.rank && err == nil {
			err = d.gpu.Copy(slots+offset, driver.Pointer(start)+offset, bytes)
		}
	}
	if err == nil {
		_, err = finishAndMeet() // nobody may write a slot that another still reads
	}
	return err
}
