// Package kvcache tracks the pages of a cache: how many sequences hold each,
// and what content it is known to have. It holds ids, not memory, so it tracks slots
// of recurrent state alike. It is one of the engine's parts, not an API.
//
// Every page is in exactly one state:
//
//	blank      no holder, no name
//	private    one sequence, which may write it; no name
//	published  a name, and any number of readers; with none it is evictable
package kvcache

// Cache is not safe for concurrent use.
type Cache struct {
	// Evicted, unless it is nil, is given each name that leaves the cache.
	Evicted func(Name)

	// The evictable pages form a doubly linked ring. The last entry of pages is no
	// page but the ring's head, and its next is the least recently used.
	pages     []page
	blank     []int32
	named     map[Name]int32
	evictable int
}

type page struct {
	holders    int32
	published  bool
	prev, next int32
	name       Name
}

// New returns a cache of blank pages, numbered from 0.
func New(pages int) *Cache {
	c := &Cache{pages: make([]page, pages+1), blank: make([]int32, pages), named: map[Name]int32{}}
	// Low ids are allocated first, and freed ids before fresh ones, so a device
	// touches no more of its memory than is needed.
	for i := range c.blank {
		c.blank[i] = int32(pages - 1 - i)
	}
	c.pages[pages].prev, c.pages[pages].next = c.ring(), c.ring()
	return c
}

func (c *Cache) ring() int32 { return int32(len(c.pages) - 1) }

// Free is the number of pages that nobody holds.
func (c *Cache) Free() int { return len(c.blank) + c.evictable }

// Published is the number of pages that have a name.
func (c *Cache) Published() int { return len(c.named) }

// Lookup finds the page published under a name.
func (c *Cache) Lookup(name Name) (id int32, ok bool) {
	id, ok = c.named[name]
	return id, ok
}

// Held says whether anybody holds a page.
func (c *Cache) Held(id int32) bool { return c.pages[id].holders > 0 }

// Share adds a hold on a page that is published, or that the caller holds.
func (c *Cache) Share(id int32) {
	if !c.Held(id) {
		c.unlink(id)
	}
	c.pages[id].holders++
}

// Allocate returns a private page. Free must be above zero.
func (c *Cache) Allocate() int32 {
	if len(c.blank) == 0 {
		c.evict()
	}
	id := c.blank[len(c.blank)-1]
	c.blank, c.pages[id] = c.blank[:len(c.blank)-1], page{holders: 1}
	return id
}

// evict makes the least recently used page blank.
func (c *Cache) evict() {
	id := c.pages[c.ring()].next
	c.unlink(id)
	delete(c.named, c.pages[id].name)
	if c.Evicted != nil {
		c.Evicted(c.pages[id].name)
	}
	c.blank, c.pages[id] = append(c.blank, id), page{}
}

// EvictAll makes every page that nobody holds blank.
func (c *Cache) EvictAll() {
	for c.evictable > 0 {
		c.evict()
	}
}

// Publish names a private page that has been filled. If another page has that
// name already, this one stays private, and the result is false.
func (c *Cache) Publish(id int32, name Name) bool {
	_, taken := c.named[name]
	if !taken {
		c.named[name] = id
		c.pages[id].published, c.pages[id].name = true, name
	}
	return !taken
}

// Release gives up a sequence's pages. Its tail will be evicted before its
// head, which more prompts can use.
func (c *Cache) Release(ids []int32) {
	for i := len(ids) - 1; i >= 0; i-- {
		id := ids[i]
		p := &c.pages[id]
		p.holders--
		switch {
		case p.holders > 0:
		case p.published:
			c.link(id, c.ring())
		default:
			c.blank = append(c.blank, id)
		}
	}
}

// Demote makes a published page the next to be evicted, unless it is held.
func (c *Cache) Demote(id int32) {
	if !c.Held(id) {
		c.unlink(id)
		c.link(id, c.pages[c.ring()].next)
	}
}

func (c *Cache) link(id, before int32) {
	p := &c.pages[id]
	p.prev, p.next = c.pages[before].prev, before
	c.pages[p.prev].next, c.pages[p.next].prev = id, id
	c.evictable++
}

func (c *Cache) unlink(id int32) {
	p := &c.pages[id]
	c.pages[p.prev].next, c.pages[p.next].prev = p.next, p.prev
	c.evictable--
}
