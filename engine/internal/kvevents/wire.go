package kvevents

import (
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/stoic-llm/stoic/kvcache"
)

// event is one of vLLM's: a map with its class's name under "type".
type event = map[string]any

// medium is GPU on a CPU too. Routers take "CPU" for a slower tier that pages were moved out to.
const medium = "GPU"

// encode returns vLLM's KVEventBatch: the time, the events, and the data-parallel rank.
func encode(events []any) []byte {
	batch, err := msgp.AppendIntf(nil, []any{float64(time.Now().UnixMicro()) / 1e6, events, 0})
	if err != nil {
		panic(err) // this file has used a type that MessagePack lacks
	}
	return batch
}

// summary returns events that leave a router knowing these pages and no others.
func summary(pages []*page) []any {
	var pending []*page
	children := map[kvcache.Name][]*page{}
	for _, p := range pages {
		if p.Offset == 0 {
			pending = append(pending, p)
		} else {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	var changes []change // depth first, which makes long chains
	for last := len(pending) - 1; last >= 0; last = len(pending) - 1 {
		changes = append(changes, change{pending[last], true})
		pending = append(pending[:last], children[pending[last].Name]...)
	}
	return append([]any{event{"type": "AllBlocksCleared"}}, eventsOf(changes)...)
}

// eventsOf makes one event of each run of withdrawn pages, and of each chain of announced ones.
func eventsOf(changes []change) (events []any) {
	for len(changes) > 0 {
		stored, n := changes[0].stored, 1
		for n < len(changes) && changes[n].stored == stored && (!stored || changes[n].Parent == changes[n-1].Name) {
			n++
		}
		if stored {
			events = append(events, blockStored(changes[:n]))
		} else {
			events = append(events, event{"type": "BlockRemoved", "block_hashes": hashes(changes[:n]), "medium": medium})
		}
		changes = changes[n:]
	}
	return events
}

func blockStored(chain []change) event {
	var tokens []int32
	var keys []any
	for _, p := range chain {
		tokens, keys = append(tokens, p.Tokens...), append(keys, extraKeys(p.page))
	}
	var parent, adapter any
	if chain[0].Adapter != "" {
		adapter = chain[0].Adapter
	}
	if chain[0].Offset > 0 {
		parent = hash(chain[0].Parent)
	}
	return event{
		"type": "BlockStored", "block_hashes": hashes(chain), "parent_block_hash": parent, "token_ids": tokens,
		"block_size": len(chain[0].Tokens), "extra_keys": keys, "medium": medium, "lora_id": nil, "lora_name": adapter,
	}
}

// extraKeys lists what a page depends on besides tokens, in vLLM's order, or is nil. Without
// them a router would take the page for that of any prompt with the same tokens.
func extraKeys(p *page) any {
	var keys []any
	if p.Adapter != "" {
		keys = append(keys, p.Adapter)
	}
	for _, picture := range p.Pictures {
		keys = append(keys, []any{hex.EncodeToString(picture.Digest[:]), picture.Offset - p.Offset})
	}
	if p.Salt != "" {
		keys = append(keys, p.Salt)
	}
	if keys == nil {
		return nil
	}
	return keys
}

func hashes(changes []change) (all []any) {
	for _, p := range changes {
		all = append(all, hash(p.Name))
	}
	return all
}

// hash shortens a name to its last 64 bits, as vLLM does.
func hash(name kvcache.Name) uint64 { return binary.BigEndian.Uint64(name[len(name)-8:]) }
