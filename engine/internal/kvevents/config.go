package kvevents

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// Config is vLLM's KVEventsConfig.
type Config struct {
	Enabled        bool   `json:"enable_kv_cache_events"`
	Publisher      string `json:"publisher"`
	Endpoint       string `json:"endpoint"`
	ReplayEndpoint string `json:"replay_endpoint"`
	Topic          string `json:"topic"`
	BufferSteps    int    `json:"buffer_steps"`   // the batches that can be replayed
	HighWaterMark  int    `json:"hwm"`            // the batches that a subscriber may lag by; 0 is no limit
	MaxQueueSize   int    `json:"max_queue_size"` // without effect, since nothing queues for the publisher
}

// ParseConfig reads vLLM's JSON, and gives what it leaves out vLLM's defaults. No text means no events.
func ParseConfig(text string) (Config, error) {
	c := Config{Publisher: "zmq", Endpoint: "tcp://*:5557", BufferSteps: 10_000, HighWaterMark: 100_000}
	if text == "" {
		return c, nil
	}
	if err := c.read(text); err != nil {
		return Config{}, fmt.Errorf("kv-events-config: %w", err)
	}
	c.Enabled = c.Enabled && c.Publisher != "null"
	return c, nil
}

func (c *Config) read(text string) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(c)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return fmt.Errorf("%s must be of type %s, not %s", mismatch.Field, mismatch.Type, mismatch.Value)
	}
	switch {
	case !json.Valid([]byte(text)) || !strings.HasPrefix(strings.TrimSpace(text), "{"):
		return errors.New(`want a JSON object such as '{"enable_kv_cache_events": true, "endpoint": "tcp://*:5557"}'`)
	case err != nil:
		return fmt.Errorf("%s; the fields are enable_kv_cache_events, publisher, endpoint, replay_endpoint, topic, buffer_steps, hwm and max_queue_size",
			strings.TrimPrefix(err.Error(), "json: "))
	case c.Publisher != "zmq" && c.Publisher != "null":
		return fmt.Errorf("publisher is %q; it must be zmq or null", c.Publisher)
	case min(c.BufferSteps, c.HighWaterMark, c.MaxQueueSize) < 0:
		return errors.New("buffer_steps, hwm and max_queue_size must be 0 or more")
	}
	if _, _, err = splitEndpoint(c.Endpoint); err == nil && c.ReplayEndpoint != "" {
		_, _, err = splitEndpoint(c.ReplayEndpoint)
	}
	return err
}

// binds is vLLM's rule for whether the publisher listens at its endpoint, or connects to it.
func (c *Config) binds() bool {
	return strings.Contains(c.Endpoint, "*") || strings.Contains(c.Endpoint, "::") || strings.HasPrefix(c.Endpoint, "ipc://")
}

// splitEndpoint turns one of ZeroMQ's addresses into one of package net's.
func splitEndpoint(endpoint string) (network, address string, err error) {
	if path, ok := strings.CutPrefix(endpoint, "ipc://"); ok && path != "" && path != "*" {
		return "unix", path, nil
	}
	address, isTCP := strings.CutPrefix(endpoint, "tcp://")
	host, port, _ := net.SplitHostPort(address)
	if port == "*" {
		port = "0"
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || !isTCP || host == "" {
		return "", "", fmt.Errorf("cannot use the endpoint %q; write tcp://*:5557, tcp://HOST:5557 or ipc://PATH", endpoint)
	}
	if host == "*" {
		host = ""
	}
	return "tcp", net.JoinHostPort(host, port), nil
}
