package kvevents

import (
	"maps"
	"slices"
	"sync"

	"github.com/stoic-llm/stoic/kvcache"
)

// maxHistoryBytes bounds the history, however many batches it may hold. That is some
// ten million tokens.
const maxHistoryBytes = 64 << 20

// history holds the latest batches, numbered from 0. Each subscriber and each replay reads it at
// its own pace, so none has a queue of its own. It is safe for concurrent use.
type history struct {
	maxBatches int

	mu      sync.Mutex
	batches [][]byte
	first   uint64 // the number of batches[0]
	bytes   int
	grown   chan struct{}          // closed, and replaced, by add
	pages   map[kvcache.Name]*page // what all the batches, dropped ones too, add up to
}

// add takes a batch that tells of some changes, or that clears the cache if there are none.
func (h *history) add(batch []byte, changes []change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(changes) == 0 {
		h.pages = map[kvcache.Name]*page{}
	}
	for _, c := range changes {
		if c.stored {
			h.pages[c.Name] = c.page
		} else {
			delete(h.pages, c.Name)
		}
	}
	h.batches, h.bytes = append(h.batches, batch), h.bytes+cap(batch)
	for len(h.batches) > 1 && (len(h.batches) > h.maxBatches || h.bytes > maxHistoryBytes) {
		h.bytes -= cap(h.batches[0])
		h.batches[0] = nil
		h.batches, h.first = h.batches[1:], h.first+1
	}
	close(h.grown)
	h.grown = make(chan struct{})
}

// current returns the number of the latest batch, and the pages that a reader knows after it.
func (h *history) current() (uint64, []*page) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.first + uint64(len(h.batches)) - 1, slices.AppendSeq(make([]*page, 0, len(h.pages)), maps.Values(h.pages))
}

// end is the number that the next batch will have.
func (h *history) end() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.first + uint64(len(h.batches))
}

// read returns the first batch that is numbered from or higher, and is among the latest few.
// If there is none yet, the batch is nil, and grown is closed when another is added.
func (h *history) read(from uint64, latest int) (number uint64, batch []byte, grown <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	number = max(from, h.first+uint64(max(0, len(h.batches)-latest)))
	if i := number - h.first; i < uint64(len(h.batches)) {
		batch = h.batches[i]
	}
	return number, batch, h.grown
}
