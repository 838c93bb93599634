package scheduler

import (
	"slices"

	"github.com/stoic-llm/stoic/kvcache"
)

// Watcher is told of each page that enters or leaves the prefix cache.
type Watcher interface {
	Stored(Page)
	Evicted(kvcache.Name)
}

// Watch replaces the watcher, if there is one. The new one may be nil.
func (s *Scheduler) Watch(watcher Watcher) {
	s.watcher, s.cache.Evicted = watcher, nil
	if watcher != nil {
		s.cache.Evicted = watcher.Evicted
	}
}

// EvictAll empties the prefix cache, but for what sequences hold.
func (s *Scheduler) EvictAll() {
	s.cache.EvictAll()
	s.states.EvictAll()
}

// Page is a full page, with all that its name depends on.
type Page struct {
	Name, Parent kvcache.Name
	Offset       int     // of its first token in the sequence
	Tokens       []int32 // the sequence's own memory
	Pictures     []kvcache.Overlap
	Salt         string // only in a first page; the others depend on it through their parents
	Adapter      string // its name, if there is one
}

// cachedPrefix returns the published pages that a waiting sequence can start from.
func (s *Scheduler) cachedPrefix(seq *Sequence) []int32 {
	hits := s.cachedPages(seq)
	if s.recurrent() {
		pages, _ := s.lastSnapshot(seq.names[:len(hits)])
		return hits[:pages]
	}
	return hits
}

func (s *Scheduler) cachedPages(seq *Sequence) (hits []int32) {
	for _, name := range s.usableNames(seq) {
		page, ok := s.cache.Lookup(name)
		if !ok {
			break
		}
		hits = append(hits, page)
	}
	return hits
}

// awaitsPrefix says whether a running sequence is about to publish the page that follows
// a waiting one's hits. The latter then waits, and does not compute the page again.
func (s *Scheduler) awaitsPrefix(seq *Sequence, hits []int32) bool {
	if s.recurrent() {
		return s.awaitsSnapshot(seq, hits)
	}
	names, next := s.usableNames(seq), len(hits)
	return next < len(names) && slices.ContainsFunc(s.running, func(other *Sequence) bool {
		return other.computed < (next+1)*s.config.PageSize && next < len(other.names) && other.names[next] == names[next]
	})
}

// usableNames leaves out the pages that hold a row whose output is wanted.
func (s *Scheduler) usableNames(seq *Sequence) []kvcache.Name {
	names := s.names(seq)
	return names[:min(len(names), seq.Wanted/s.config.PageSize)]
}

// names returns the names of a sequence's full pages, if prefixes are cached.
func (s *Scheduler) names(seq *Sequence) []kvcache.Name {
	size := s.config.PageSize
	for i := len(seq.names); s.config.PrefixCaching && i < len(seq.Tokens)/size; i++ {
		page := seq.page(i, size)
		seq.names = append(seq.names, page.Parent.Child(page.Tokens, page.Pictures...))
	}
	return seq.names
}

// page describes a full page, but for its name. The pages before it must have been named.
func (seq *Sequence) page(i, size int) Page {
	page := Page{Offset: i * size, Tokens: seq.Tokens[i*size : (i+1)*size], Adapter: seq.Adapter.Name}
	if i == 0 {
		page.Parent, page.Salt = kvcache.Root(seq.Salt), seq.Salt
		if seq.Adapter != (Adapter{}) {
			page.Parent = page.Parent.Adapted(seq.Adapter.Digest, seq.Adapter.Name)
		}
	} else {
		page.Parent = seq.names[i-1]
	}
	for _, picture := range seq.Pictures {
		if picture.Offset < (i+1)*size && picture.Offset+picture.Tokens > i*size {
			page.Pictures = append(page.Pictures, kvcache.Overlap{Digest: picture.Digest, Offset: picture.Offset})
		}
	}
	return page
}

// publish offers the prefix cache one of a sequence's named pages.
func (s *Scheduler) publish(seq *Sequence, i int) {
	if s.cache.Publish(seq.pages[i], seq.names[i]) && s.watcher != nil {
		page := seq.page(i, s.config.PageSize)
		page.Name = seq.names[i]
		s.watcher.Stored(page)
	}
}
