package kvevents

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/go-zeromq/zmq4"
)

const (
	maxPeers   = 64 // at each endpoint
	retryAfter = 100 * time.Millisecond
	// linger is how long a peer has, after Close, to take the last batches.
	linger = 500 * time.Millisecond
)

// bind serves each peer that connects to an endpoint, and returns the endpoint with its port filled in.
func (p *Publisher) bind(endpoint string, as zmq4.SocketType, serve func(*peer)) (string, error) {
	network, address, _ := splitEndpoint(endpoint)
	if network == "unix" {
		removeIfAbandoned(address)
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return "", fmt.Errorf("kv-events-config: %w; choose another endpoint than %s", err, endpoint)
	}
	p.running.Go(func() {
		<-p.life.Done()
		_ = listener.Close()
	})
	places := make(chan struct{}, maxPeers)
	p.running.Go(func() {
		for p.life.Err() == nil {
			places <- struct{}{}
			conn, err := listener.Accept()
			if err != nil {
				<-places
				p.pause()
				continue
			}
			p.running.Go(func() {
				p.converse(conn, as, serve)
				<-places
			})
		}
	})
	if network == "tcp" {
		endpoint = "tcp://" + listener.Addr().String()
	}
	return endpoint, nil
}

// removeIfAbandoned removes the socket file of a process that was killed.
func removeIfAbandoned(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

// connect keeps a connection to one subscriber.
func (p *Publisher) connect() {
	network, address, _ := splitEndpoint(p.config.Endpoint)
	dialer := net.Dialer{Timeout: handshakeTimeout}
	for warned := false; p.life.Err() == nil; p.pause() {
		conn, err := dialer.DialContext(p.life, network, address)
		if err == nil {
			p.converse(conn, zmq4.Pub, p.feed)
		} else if !warned && p.life.Err() == nil {
			p.logger.Warn("cannot reach the subscriber to KV-cache events, and will keep trying; to listen instead, write tcp://*:PORT", "error", err)
		}
		warned = err != nil
	}
}

func (p *Publisher) pause() {
	select {
	case <-time.After(retryAfter):
	case <-p.life.Done():
	}
}

// converse serves a connection until either side has finished.
func (p *Publisher) converse(conn net.Conn, as zmq4.SocketType, serve func(*peer)) {
	defer conn.Close()
	defer context.AfterFunc(p.cutOff, func() { _ = conn.Close() })()
	if peer, err := shakeHands(conn, as); err != nil {
		p.logger.Debug("a peer for KV-cache events failed ZeroMQ's handshake", "error", err)
	} else {
		serve(peer)
	}
}

// feed waits for a subscription to the topic, and then sends batches.
func (p *Publisher) feed(subscriber *peer) {
	subscribed, gone := make(chan struct{}), make(chan struct{})
	p.running.Go(func() {
		defer close(gone)
		p.hear(subscriber, subscribed)
	})
	select {
	case <-subscribed:
	case <-gone:
		return
	}
	for next, behind := uint64(0), true; ; {
		closing := p.life.Err() != nil // read first, so that the last batch is not missed
		number, batch, grown := p.history.read(next, p.config.HighWaterMark)
		if behind || number > next {
			latest, pages := p.history.current()
			number, batch, behind = latest, encode(summary(pages)), false
		}
		switch {
		case batch != nil:
			if subscriber.send([]byte(p.config.Topic), sequenceFrame(number), batch) != nil {
				return
			}
			next = number + 1
		case closing:
			return
		default:
			select {
			case <-grown:
			case <-p.life.Done():
			case <-gone:
				return
			}
		}
	}
}

// hear reads all that a subscriber sends, and closes subscribed once it asks for a prefix of the
// topic. A later cancellation is ignored, which is harmless, since ZeroMQ filters at both ends.
func (p *Publisher) hear(subscriber *peer, subscribed chan<- struct{}) {
	for {
		frames, err := subscriber.receive()
		if err != nil {
			return
		}
		if subscribed == nil || len(frames) != 1 {
			continue
		}
		if prefix, ok := strings.CutPrefix(string(frames[0]), "\x01"); ok && strings.HasPrefix(p.config.Topic, prefix) {
			close(subscribed)
			subscribed = nil
		}
	}
}

// replay answers each request, which is an empty frame and a batch's number, with the kept
// batches from that one on, and then a batch numbered -1.
func (p *Publisher) replay(client *peer) {
	for {
		frames, err := client.receive()
		if err != nil {
			return
		}
		if len(frames) != 2 || len(frames[1]) != 8 {
			continue
		}
		for next, end := binary.BigEndian.Uint64(frames[1]), p.history.end(); next < end; {
			number, batch, _ := p.history.read(next, p.config.BufferSteps)
			if batch == nil || client.send(nil, []byte(p.config.Topic), sequenceFrame(number), batch) != nil {
				break
			}
			next = number + 1
		}
		if client.send(nil, nil, sequenceFrame(math.MaxUint64), nil) != nil {
			return
		}
	}
}

func sequenceFrame(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }
