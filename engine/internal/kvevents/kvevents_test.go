package kvevents

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"
	"github.com/stretchr/testify/require"
	"github.com/tinylib/msgp/msgp"
	"pgregory.net/rapid"

	"github.com/stoic-llm/stoic/kvcache"
	"github.com/stoic-llm/stoic/scheduler"
)

// chain returns the pages of a sequence, with one token in each.
func chain(salt string, tokens ...int32) (pages []scheduler.Page) {
	parent := kvcache.Root(salt)
	for i := range tokens {
		name := parent.Child(tokens[i : i+1])
		pages = append(pages, scheduler.Page{Name: name, Parent: parent, Offset: i, Tokens: tokens[i : i+1], Salt: salt})
		parent, salt = name, ""
	}
	return pages
}

func TestARouterKnowsExactlyThePagesThatAPromptCanReach(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var prompts [][]scheduler.Page
		for _, tokens := range rapid.SliceOfN(rapid.SliceOfN(rapid.Int32Range(0, 1), 1, 4), 1, 4).Draw(t, "prompts") {
			prompts = append(prompts, chain("", tokens...))
		}
		tree, cached, known := newTree(), map[kvcache.Name]bool{}, map[any]bool{}
		for range 20 {
			for _, page := range rapid.SliceOfN(rapid.SampledFrom(slices.Concat(prompts...)), 0, 5).Draw(t, "pages") {
				if cached[page.Name] = !cached[page.Name]; cached[page.Name] {
					tree.Stored(page)
				} else {
					tree.Evicted(page.Name)
				}
			}
			for _, e := range eventsOf(tree.changes) {
				e := e.(event)
				stored := e["type"] == "BlockStored"
				require.True(t, e["parent_block_hash"] == nil || known[e["parent_block_hash"]], "a router drops a page whose parent it lacks")
				for _, block := range e["block_hashes"].([]any) {
					require.Equal(t, !stored, known[block])
					known[block] = stored
				}
			}
			tree.changes = nil
			for _, prompt := range prompts {
				reached := true
				for _, page := range prompt {
					reached = reached && cached[page.Name]
					require.Equal(t, reached, known[hash(page.Name)])
				}
			}
		}
		for _, name := range slices.Collect(maps.Keys(tree.pages)) {
			tree.Evicted(name)
		}
		require.Empty(t, tree.children)
	})
}

func asJSON(t *testing.T, payload []byte) string {
	var text bytes.Buffer
	_, err := msgp.UnmarshalAsJSON(&text, payload)
	require.NoError(t, err)
	return text.String()
}

// The fields are those of the classes in vllm/distributed/kv_events.py, as of vLLM 0.36.
func TestEventsHaveVLLMsFieldsAndTheKeysOfSaltsAndPictures(t *testing.T) {
	picture := []kvcache.Overlap{{Digest: [32]byte{0xab}, Offset: 1}}
	p := open(t, Config{Endpoint: "ipc://" + socketFile(t)})
	p.Stored(scheduler.Page{Name: kvcache.Name{31: 1}, Tokens: []int32{5, 6}, Salt: "tenant", Pictures: picture})
	p.Stored(scheduler.Page{Name: kvcache.Name{31: 2}, Parent: kvcache.Name{31: 1}, Offset: 2, Tokens: []int32{6, 7}, Pictures: picture})
	p.Stored(scheduler.Page{Name: kvcache.Name{31: 3}, Parent: kvcache.Name{31: 1}, Offset: 2, Tokens: []int32{8, 9}})
	p.Evicted(kvcache.Name{31: 2})
	for _, page := range slices.Concat(chain(strings.Repeat("s", maxSalt+1), 1, 2), chain("\xff", 1, 2)) {
		p.Stored(page) // left out
	}
	p.Flush()

	_, payload, _ := p.history.read(1, math.MaxInt)
	_, events, _ := strings.Cut(asJSON(t, payload), ",") // after the time
	digest := `"ab` + strings.Repeat("0", 62) + `"`
	const common = `"type": "BlockStored", "block_size": 2, "medium": "GPU", "lora_id": null, "lora_name": null`
	require.JSONEq(t, `[[
		{`+common+`, "block_hashes": [1, 2], "parent_block_hash": null, "token_ids": [5, 6, 6, 7],
			"extra_keys": [[[`+digest+`, 1], "tenant"], [[`+digest+`, -1]]]},
		{`+common+`, "block_hashes": [3], "parent_block_hash": 1, "token_ids": [8, 9], "extra_keys": [null]},
		{"type": "BlockRemoved", "block_hashes": [2], "medium": "GPU"}], 0]`, "["+events)
}

// socketFile is shorter than a path under t.TempDir, which may be too long for a socket.
func socketFile(t *testing.T) string {
	dir, err := os.MkdirTemp("", "kv")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func open(t *testing.T, config Config) *Publisher {
	p, err := Open(config, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func dial(t *testing.T, path string) net.Conn {
	conn, err := net.Dial("unix", path)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// router follows a publisher's events.
type router struct {
	*peer
	known map[uint64]bool
}

// subscribe returns once the first batch has arrived.
func subscribe(t *testing.T, conn net.Conn) router {
	subscriber, err := shakeHands(conn, zmq4.Sub)
	require.NoError(t, err)
	require.NoError(t, subscriber.send([]byte{1}))
	subscriber.link.left = math.MaxInt // lifts the bound on what it reads
	r := router{subscriber, map[uint64]bool{}}
	r.readUpTo(t, 0)
	return r
}

// readUpTo returns how many batches it took to reach a number.
func (r router) readUpTo(t *testing.T, last uint64) (batches int) {
	for {
		frames, err := r.receive()
		require.NoError(t, err)
		var events []struct {
			Type   string
			Hashes []uint64 `json:"block_hashes"`
			Parent *uint64  `json:"parent_block_hash"`
		}
		require.NoError(t, json.Unmarshal([]byte(asJSON(t, frames[2])), &[]any{nil, &events}))
		for _, e := range events {
			require.True(t, e.Parent == nil || r.known[*e.Parent])
			maps.DeleteFunc(r.known, func(block uint64, _ bool) bool {
				return e.Type == "AllBlocksCleared" || slices.Contains(e.Hashes, block)
			})
			for _, block := range e.Hashes {
				if e.Type == "BlockStored" {
					r.known[block] = true
				}
			}
		}
		if batches++; binary.BigEndian.Uint64(frames[1]) >= last {
			return batches
		}
	}
}

func TestStalledAndLateSubscribersHoldUpNobodyAndLearnWhatIsCached(t *testing.T) {
	const steps = 2000 // more than a socket's buffer holds
	path := socketFile(t)
	p := open(t, Config{Endpoint: "ipc://" + path, HighWaterMark: 4})
	dial(t, path) // never shakes hands
	stalled, prompt := subscribe(t, dial(t, path)), subscribe(t, dial(t, path))
	want := map[uint64]bool{}
	for step := range int32(steps) {
		pages := chain("", 1, step/100, step)
		for _, page := range pages {
			if !want[hash(page.Name)] {
				p.Stored(page)
				want[hash(page.Name)] = true
			}
		}
		if step%7 > 0 {
			p.Evicted(pages[2].Name)
			delete(want, hash(pages[2].Name))
		}
		p.Flush()
		require.Equal(t, 1, prompt.readUpTo(t, uint64(step+1)))
	}
	require.Less(t, stalled.readUpTo(t, steps), steps)
	for _, r := range []router{prompt, stalled, subscribe(t, dial(t, path))} {
		require.Equal(t, want, r.known)
	}
}

func TestTheHistoryIsBoundedInBytes(t *testing.T) {
	h, large := history{maxBatches: math.MaxInt, grown: make(chan struct{})}, make([]byte, maxHistoryBytes/16)
	for range 20 {
		h.add(large, nil)
	}
	oldest, _, _ := h.read(0, math.MaxInt)
	require.EqualValues(t, 4, oldest)
}

func TestReplayGivesTheKeptBatchesAndThenAnEnd(t *testing.T) {
	endpoint := "ipc://" + socketFile(t)
	p := open(t, Config{Endpoint: "ipc://" + socketFile(t), ReplayEndpoint: endpoint, Topic: "kv@pod@m", BufferSteps: 3})
	for range 4 {
		p.Clear()
	}
	client := zmq4.NewDealer(t.Context()) // as llm-d asks
	defer client.Close()
	require.NoError(t, client.Dial(endpoint))
	for from, want := range map[uint64][]uint64{0: {2, 3, 4}, 4: {4}, 5: nil, math.MaxUint64: nil} {
		require.NoError(t, client.SendMulti(zmq4.NewMsgFrom(nil, []byte("not a number"))))
		require.NoError(t, client.SendMulti(zmq4.NewMsgFrom(nil, sequenceFrame(from))))
		for _, number := range want {
			reply, err := client.Recv()
			require.NoError(t, err)
			require.Equal(t, [][]byte{{}, []byte("kv@pod@m"), {0, 0, 0, 0, 0, 0, 0, byte(number)}}, reply.Frames[:3])
			require.Contains(t, asJSON(t, reply.Frames[3]), `[{"type":"AllBlocksCleared"}]`)
		}
		end, err := client.Recv()
		require.NoError(t, err)
		require.Equal(t, [][]byte{{}, {}, bytes.Repeat([]byte{0xff}, 8), {}}, end.Frames)
	}
}

func TestAConnectingPublisherComesBackToASubscriberThatRestarts(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	p := open(t, Config{Endpoint: "tcp://" + listener.Addr().String(), Topic: "kv@pod@m"})
	page := chain("", 1)[0]
	p.Stored(page)
	p.Flush()
	for range 2 {
		conn, err := listener.Accept()
		require.NoError(t, err)
		require.Equal(t, map[uint64]bool{hash(page.Name): true}, subscribe(t, conn).known)
		require.NoError(t, conn.Close())
	}
}

func TestASocketFileIsTakenOverOnlyIfNobodyListensThere(t *testing.T) {
	path := socketFile(t)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	_, err = Open(Config{Endpoint: "ipc://" + path}, slog.New(slog.DiscardHandler))
	require.ErrorContains(t, err, "choose another endpoint")
	listener.SetUnlinkOnClose(false)
	require.NoError(t, listener.Close())
	open(t, Config{Endpoint: "ipc://" + path})
	subscribe(t, dial(t, path))
}

func TestVLLMsRuleSaysWhichEndpointsAreBound(t *testing.T) {
	for endpoint, want := range map[string]string{
		"tcp://*:5557": "bind tcp :5557", "tcp://[::1]:5557": "bind tcp [::1]:5557", "tcp://127.0.0.1:*": "bind tcp 127.0.0.1:0",
		"ipc:///run/kv": "bind unix /run/kv", "tcp://router:5557": "connect tcp router:5557",
	} {
		config, err := ParseConfig(`{"endpoint": "` + endpoint + `", "replay_endpoint": null}`)
		require.NoError(t, err)
		network, address, _ := splitEndpoint(config.Endpoint)
		require.Equal(t, want, map[bool]string{true: "bind ", false: "connect "}[config.binds()]+network+" "+address)
	}
}

// scripted is a peer that sends fixed bytes, and ignores what it is sent.
type scripted struct {
	net.Conn
	io.Reader
}

func (s scripted) Read(into []byte) (int, error) { return s.Reader.Read(into) }
func (scripted) Write(p []byte) (int, error)     { return len(p), nil }

func FuzzAPeersBytesNeitherPanicNorTakeMuchMemory(f *testing.F) {
	const ready = "\x04\x19\x05READY\x0bSocket-Type\x00\x00\x00\x03SUB"
	f.Add(ready + "\x00\x01\x01")
	f.Add(ready + "\x02\x00\x00\x10\x00\x00\x00\x00\x00")                     // a frame of 16 TiB
	f.Add(ready + strings.Repeat("\x01\x01x", 2*maxIncoming) + "\x00\x00")    // too many frames
	f.Add("\x04\x16\x05READY\x0bSocket-Type\xff\xff\xff\xff")                 // a value past the end
	f.Add("\x04\x19\x05READY\x0bSocket-Type\x00\x00\x00\x03WHO" + "\x04\x00") // an unknown type
	greeting := "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL" + strings.Repeat("\x00", 48)
	f.Fuzz(func(t *testing.T, sent string) {
		conn, other := net.Pipe()
		defer conn.Close()
		defer other.Close()
		peer, err := shakeHands(scripted{conn, strings.NewReader(greeting + sent)}, zmq4.Pub)
		require.True(t, err == nil || !strings.HasPrefix(sent, ready))
		for err == nil {
			var frames [][]byte
			frames, err = peer.receive()
			require.LessOrEqual(t, len(slices.Concat(frames...)), maxIncoming)
		}
	})
}
