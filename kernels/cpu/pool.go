package cpu

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/stoic-llm/stoic/kernels/cpu/host"
)

// tasksPerThread is enough for threads to end together.
const tasksPerThread = 8

// pool runs jobs on a fixed number of threads, of which the caller is number 0.
// Each thread claims tasks one by one from the front of its own share, which so
// streams through memory, and then from the backs of the others'. The job ends
// when its tasks are done, so a thread that is slow to wake delays nobody.
type pool struct {
	threads  int
	job      atomic.Pointer[job]
	posted   signal
	finished signal
	workers  sync.WaitGroup
}

type job struct {
	work   func(thread, task int) // nil tells the workers to end
	shares []share
	left   atomic.Int64
}

// share is a range of unclaimed tasks: its start in the low half, its end in the high.
type share struct {
	bounds atomic.Uint64
	_      [lineBytes - 8]byte
}

func (s *share) claim(front bool) (task int, ok bool) {
	for {
		bounds := s.bounds.Load()
		start, end := int(uint32(bounds)), int(bounds>>32)
		switch {
		case start == end:
			return 0, false
		case front && s.bounds.CompareAndSwap(bounds, bounds+1):
			return start, true
		case !front && s.bounds.CompareAndSwap(bounds, bounds-1<<32):
			return end - 1, true
		}
	}
}

func newPool(threads int, place host.Place) *pool {
	p := &pool{threads: threads}
	p.posted.woken.L, p.finished.woken.L = new(sync.Mutex), new(sync.Mutex)
	for thread := 1; thread < threads; thread++ {
		p.workers.Go(func() {
			defer place.Enter()()
			p.serve(thread)
		})
	}
	return p
}

// run calls work for each task, and waits for them all.
func (p *pool) run(tasks int, work func(thread, task int)) {
	if tasks <= 1 || p.threads == 1 {
		for task := range tasks {
			work(0, task)
		}
		return
	}
	j := &job{work: work, shares: make([]share, p.threads)}
	j.left.Store(int64(tasks))
	for thread := range j.shares {
		start, end := ceilDiv(thread*tasks, p.threads), ceilDiv((thread+1)*tasks, p.threads)
		j.shares[thread].bounds.Store(uint64(start) | uint64(end)<<32)
	}
	p.job.Store(j)
	p.posted.wake()
	p.help(0, j)
	p.finished.await(func() bool { return j.left.Load() == 0 })
}

func (p *pool) serve(thread int) {
	var j *job
	for {
		p.posted.await(func() bool { return p.job.Load() != j })
		j = p.job.Load()
		if j.work == nil {
			return
		}
		p.help(thread, j)
	}
}

func (p *pool) help(thread int, j *job) {
	done := int64(0)
	for i := range p.threads {
		share := &j.shares[(thread+i)%p.threads]
		for task, ok := share.claim(i == 0); ok; task, ok = share.claim(i == 0) {
			j.work(thread, task)
			done++
		}
	}
	if done > 0 && j.left.Add(-done) == 0 {
		p.finished.wake()
	}
}

func (p *pool) close() {
	p.job.Store(&job{})
	p.posted.wake()
	p.workers.Wait()
}

// A waiting thread spins, then offers its core to other threads, and only then
// sleeps. A virtual machine's idle core is given away, and can take milliseconds
// to come back; with sleep straight after the spin, one late thread sets off a
// train of such delays.
const (
	spinLimit  = 50 * time.Microsecond
	yieldLimit = 5 * time.Millisecond
)

// signal lets goroutines wait for a condition on atomic variables.
type signal struct {
	sleepers atomic.Int32
	woken    sync.Cond
	sleepy   bool // waiters sleep at once
}

func (s *signal) await(ready func() bool) {
	for start, waited := time.Now(), time.Duration(0); !s.sleepy && waited < yieldLimit; waited = time.Since(start) {
		for range 32 {
			if ready() {
				return
			}
		}
		if waited > spinLimit {
			host.Yield()
		}
	}
	s.woken.L.Lock()
	defer s.woken.L.Unlock()
	s.sleepers.Add(1)
	defer s.sleepers.Add(-1)
	for !ready() {
		s.woken.Wait()
	}
}

// wake must follow each change that can make a condition true.
func (s *signal) wake() {
	if s.sleepers.Load() > 0 {
		s.woken.L.Lock()
		s.woken.Broadcast()
		s.woken.L.Unlock()
	}
}
