// Package kvevents tells routers what a model's prefix cache holds, in vLLM's format: numbered
// batches of MessagePack, over ZeroMQ.
//
// Applied in order, the events give exactly the pages that a prompt could reach, and no page
// is announced before its parent. A subscriber that is new, or has lagged too far, gets a
// summary of those pages in place of the batches that it missed. The model's loop never waits
// for a peer, nor one peer for another. Memory is bounded by maxHistoryBytes, and by the
// cache's pages for each of maxPeers.
//
//	config.go   vLLM's --kv-events-config
//	tree.go     which pages are announced
//	wire.go     their changes as vLLM's events
//	history.go  the latest batches
//	sockets.go  subscribers, and requests for replay
//	peer.go     one connection
package kvevents

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
)

// Publisher is a [scheduler.Watcher] that publishes what it is told. Only one goroutine at
// a time may call its methods.
type Publisher struct {
	tree
	config  Config
	logger  *slog.Logger
	history history

	// Close ends life at once, and cutOff when peers have had their time.
	life, cutOff context.Context
	end, cut     context.CancelFunc
	running      sync.WaitGroup
}

// Open binds or connects the sockets of a config that [ParseConfig] has accepted.
func Open(config Config, logger *slog.Logger) (_ *Publisher, err error) {
	config.HighWaterMark = cmp.Or(config.HighWaterMark, math.MaxInt)
	p := &Publisher{config: config, logger: logger}
	p.history.maxBatches, p.history.grown = max(config.HighWaterMark, config.BufferSteps), make(chan struct{})
	p.life, p.end = context.WithCancel(context.Background())
	p.cutOff, p.cut = context.WithCancel(context.Background())
	p.Clear() // so that there is always a latest batch

	endpoint, replay := config.Endpoint, config.ReplayEndpoint
	if config.binds() {
		endpoint, err = p.bind(endpoint, zmq4.Pub, p.feed)
	} else {
		p.running.Go(p.connect)
	}
	if err == nil && replay != "" {
		replay, err = p.bind(replay, zmq4.Router, p.replay)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	logger.Info("publishing KV-cache events, which carry the tokens of prompts and replies", "endpoint", endpoint, "replay_endpoint", replay)
	return p, nil
}

// Flush publishes the changes since the latest batch, if there are any.
func (p *Publisher) Flush() {
	if len(p.changes) > 0 {
		p.history.add(encode(eventsOf(p.changes)), p.changes)
		p.changes = nil
	}
}

// Clear publishes that the cache is empty.
func (p *Publisher) Clear() {
	p.tree = newTree()
	p.history.add(encode(summary(nil)), nil)
}

// Close tells subscribers that the cache has gone, and closes the sockets.
func (p *Publisher) Close() {
	p.Clear()
	p.end()
	defer p.cut()
	defer time.AfterFunc(linger, p.cut).Stop()
	p.running.Wait()
}
