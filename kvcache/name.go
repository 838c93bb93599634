package kvcache

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Name identifies a full page by everything that its keys and values depend on.
// It is a cryptographic hash, so that no client can make a prompt collide with
// another's.
type Name [sha256.Size]byte

// Each hash starts with one of these, so that no salt can pose as a page.
const (
	rootTag = iota
	pageTag
	adapterTag
)

// Root is the parent of the first page of each sequence with this salt.
func Root(salt string) Name {
	return sha256.Sum256(append([]byte{rootTag}, salt...))
}

// Adapted is the root for sequences with an adapter. Its name counts as well as its
// digest, since routers tell adapters' pages apart by name.
func (n Name) Adapted(digest [sha256.Size]byte, adapter string) Name {
	return sha256.Sum256(slices.Concat([]byte{adapterTag}, n[:], digest[:], []byte(adapter)))
}

// Overlap is a picture that a page holds a part of.
type Overlap struct {
	Digest [sha256.Size]byte
	Offset int // of the picture's first token in the sequence
}

// Child names the page that follows n and holds these tokens. All pages of a
// cache have the same number of them.
func (n Name) Child(tokens []int32, pictures ...Overlap) Name {
	var room [256]byte
	content := append(append(room[:0], pageTag), n[:]...)
	for _, token := range tokens {
		content = binary.LittleEndian.AppendUint32(content, uint32(token))
	}
	for _, picture := range pictures {
		content = binary.LittleEndian.AppendUint64(append(content, picture.Digest[:]...), uint64(picture.Offset))
	}
	return sha256.Sum256(content)
}
