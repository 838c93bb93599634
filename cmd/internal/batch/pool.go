package batch

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/stoic-llm/stoic/server/offline"
)

const (
	// windowBytes bounds the lines in flight, where they are so long that their number does not.
	windowBytes = 128 << 20
	// attempts is how often a line is run before a fault of the device counts as its result.
	attempts = 3
)

// pool keeps a window of lines in flight. A slow line takes one place in it, and holds up no other.
type pool struct {
	server *offline.Server
	ctx    context.Context // ends when any work fails
	group  *errgroup.Group
	room   *semaphore.Weighted
	least  int64         // what any line counts as
	ended  chan struct{} // has a value if a line has ended since a refused one last tried
}

func newPool(ctx context.Context, cfg Config) *pool {
	p := &pool{server: cfg.Server, room: semaphore.NewWeighted(windowBytes), least: max(windowBytes/int64(cfg.Window), 1), ended: make(chan struct{}, 2)}
	p.group, p.ctx = errgroup.WithContext(ctx)
	return p
}

// run calls feed, which starts the work, and waits for all of it. It returns the first error.
func (p *pool) run(feed func() error) error {
	p.group.Go(feed)
	return p.group.Wait()
}

// start waits for room for a line of so many bytes.
func (p *pool) start(bytes int64, work func() error) error {
	weight := min(max(bytes, p.least), windowBytes)
	if err := p.room.Acquire(p.ctx, weight); err != nil {
		return err
	}
	p.group.Go(func() error {
		defer p.room.Release(weight)
		return work()
	})
	return nil
}

// answer returns a reply that does not depend on the other lines. It fails only if the pool has.
func (p *pool) answer(request offline.Request) (offline.Reply, error) {
	for faults, pause := 0, 10*time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		reply := p.server.Answer(p.ctx, request)
		if reply.Status >= http.StatusInternalServerError {
			faults++
		}
		switch {
		case reply.Status != http.StatusOK && p.ctx.Err() != nil:
			return reply, p.ctx.Err()
		case reply.Status != http.StatusTooManyRequests && (reply.Status < http.StatusInternalServerError || faults == attempts):
			select {
			case p.ended <- struct{}{}:
			default:
			}
			return reply, nil
		}
		select {
		case <-p.ended:
		case <-time.After(pause):
		case <-p.ctx.Done():
			return reply, p.ctx.Err()
		}
	}
}

const nameAdvice = "; name the model with --model NAME=MODEL"

// failureOf returns the error in a reply, or nil.
func failureOf(reply offline.Reply) *wireError {
	switch {
	case reply.Status == http.StatusOK:
		return nil
	case reply.Code == "model_not_found":
		return &wireError{reply.Code, reply.Message + nameAdvice}
	case reply.Status >= http.StatusInternalServerError:
		return &wireError{cmp.Or(reply.Code, "server_error"), reply.Message}
	}
	return &wireError{cmp.Or(reply.Code, "invalid_request"), reply.Message}
}
