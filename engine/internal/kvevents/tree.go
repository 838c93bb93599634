package kvevents

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stoic-llm/stoic/kvcache"
	"github.com/stoic-llm/stoic/scheduler"
)

// maxSalt bounds the memory that a client's cache_salt can take in the tree.
const maxSalt = 256

// tree mirrors the prefix cache, to tell of only those pages that a prompt can reach.
//
// A page can outlive its parent: a sequence that computed its own copy of the parent holds
// the copy, and the original may be evicted. Routers drop a page whose parent they do not
// know, so such a page is withdrawn with its parent, and announced again if that returns.
type tree struct {
	pages    map[kvcache.Name]*page
	children map[kvcache.Name]map[*page]struct{} // by parent, whether that is cached or not
	changes  []change                            // since the latest batch
}

type page struct {
	scheduler.Page
	announced bool
}

// change says that a page was announced, or withdrawn.
type change struct {
	*page
	stored bool
}

func newTree() tree {
	return tree{pages: map[kvcache.Name]*page{}, children: map[kvcache.Name]map[*page]struct{}{}}
}

// Stored is part of [scheduler.Watcher].
func (t *tree) Stored(stored scheduler.Page) {
	if len(stored.Salt) > maxSalt || !utf8.ValidString(stored.Salt) {
		return
	}
	stored.Tokens, stored.Salt = slices.Clone(stored.Tokens), strings.Clone(stored.Salt)
	p := &page{Page: stored}
	t.pages[p.Name] = p
	if t.children[p.Parent] == nil {
		t.children[p.Parent] = map[*page]struct{}{}
	}
	t.children[p.Parent][p] = struct{}{}
	if parent := t.pages[p.Parent]; p.Offset == 0 || parent != nil && parent.announced {
		for _, reached := range t.from(p) {
			t.change(reached, true)
		}
	}
}

// Evicted is part of [scheduler.Watcher].
func (t *tree) Evicted(name kvcache.Name) {
	p := t.pages[name]
	if p == nil {
		return
	}
	if p.announced {
		for _, lost := range slices.Backward(t.from(p)) {
			t.change(lost, false)
		}
	}
	delete(t.pages, name)
	delete(t.children[p.Parent], p)
	if len(t.children[p.Parent]) == 0 {
		delete(t.children, p.Parent)
	}
}

func (t *tree) change(p *page, stored bool) {
	p.announced = stored
	t.changes = append(t.changes, change{p, stored})
}

// from returns a page and its cached descendants, parents first.
func (t *tree) from(p *page) []*page {
	found := []*page{p}
	for i := 0; i < len(found); i++ {
		for child := range t.children[found[i].Name] {
			found = append(found, child)
		}
	}
	return found
}
