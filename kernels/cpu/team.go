package cpu

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/host"
)

// Team implements [kernels.Team]. Its members have equal shares of the threads and the memory,
// and each keeps to its own NUMA nodes where there are several.
type Team struct {
	members []*Device
	// turn is held during Together. A channel, unlike a mutex, serves its waiters in order.
	turn chan struct{}

	// Each member but the first has a leader: the thread that is number 0 of its pool.
	// The first member's is whoever calls Together.
	leaders sync.WaitGroup
	round   atomic.Pointer[round]
	failure atomic.Pointer[error]
	// changed follows a change of those, or of a member's [post].
	changed signal

	// results are the first member's, for all to fill in.
	results []kernels.Result
}

// round is one call of Together.
type round struct {
	step func(member int) error // nil tells the leaders to end
	left atomic.Int64
}

// NewTeam starts n devices, which share what opts gives. Each has at least one thread.
func NewTeam(opts Options, n int) (*Team, error) {
	isa, passedOver, err := chooseAsAsked()
	if err != nil {
		return nil, err
	}
	t, threads := &Team{turn: make(chan struct{}, 1)}, opts.threads()
	// With more members than cores, one that spun would keep out the one that it waits for.
	t.changed.woken.L, t.changed.sleepy = new(sync.Mutex), n > min(threads, Options{}.threads())
	for i, place := range host.Places(n) {
		d := startDevice(isa, max(1, (threads+n-1-i)/n), place, modelMemory()/int64(n))
		d.PassedOver, d.team, d.member = passedOver, t, i
		t.members = append(t.members, d)
	}
	for i := 1; i < n; i++ {
		t.leaders.Go(func() { t.lead(i) })
	}
	return t, nil
}

// First is the first member, which is of the same kind as the rest.
func (t *Team) First() *Device { return t.members[0] }

// Spread says that the members have more than one NUMA node between them.
func (t *Team) Spread() bool { return len(t.members[0].place) > 0 }

// Threads is the number of threads that compute a step.
func (t *Team) Threads() (threads int) {
	for _, d := range t.members {
		threads += d.Threads()
	}
	return threads
}

// Members implements [kernels.Team].
func (t *Team) Members() (members []kernels.Device) {
	for _, d := range t.members {
		members = append(members, d)
	}
	return members
}

// Together implements [kernels.Team].
func (t *Team) Together(step func(member int) error) error {
	t.turn <- struct{}{}
	defer func() { <-t.turn }()
	if t.failure.Load() == nil {
		defer t.members[0].place.Enter()()
		r := &round{step: step}
		r.left.Store(int64(len(t.members)))
		t.round.Store(r)
		t.changed.wake()
		t.take(0, r)
		t.changed.await(func() bool { return r.left.Load() == 0 })
	}
	if failure := t.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (t *Team) lead(member int) {
	defer t.members[member].place.Enter()()
	var r *round
	for {
		t.changed.await(func() bool { return t.round.Load() != r })
		if r = t.round.Load(); r.step == nil {
			return
		}
		t.take(member, r)
	}
}

func (t *Team) take(member int, r *round) {
	if err := r.step(member); err != nil {
		t.failure.CompareAndSwap(nil, new(fmt.Errorf("shard %d of %d failed: %w", member+1, len(t.members), err)))
	}
	r.left.Add(-1)
	t.changed.wake()
}

// Close implements [kernels.Team].
func (t *Team) Close() error {
	t.round.Store(&round{})
	t.changed.wake()
	t.leaders.Wait()
	for _, d := range t.members {
		d.pool.close()
	}
	return nil
}
