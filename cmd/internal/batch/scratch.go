package batch

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
)

// scratch is a file that no kill leaves behind, where the system lets an open file be removed.
type scratch struct {
	*os.File
	named bool
}

// newScratch returns one of so many zeros. With dir empty, it lies among the temporary files.
func newScratch(dir string, size int64) (*scratch, error) {
	file, err := os.CreateTemp(dir, ".stoic-*")
	if err != nil {
		return nil, wrap(err, "cannot make a scratch file")
	}
	s := &scratch{file, os.Remove(file.Name()) != nil}
	if err := file.Truncate(size); err != nil {
		_ = s.Close()
		return nil, wrap(err, "cannot make a scratch file")
	}
	return s, nil
}

func (s *scratch) Close() error {
	if s.named {
		defer os.Remove(s.Name())
	}
	return s.File.Close()
}

// table is an array in a scratch file. T has a fixed size, and exported fields.
type table[T any] struct {
	*scratch
	length, itemBytes int64
}

func newTable[T any](dir string, length int64) (*table[T], error) {
	itemBytes := int64(binary.Size(new(T)))
	file, err := newScratch(dir, length*itemBytes)
	if err != nil {
		return nil, err
	}
	return &table[T]{file, length, itemBytes}, nil
}

func (t *table[T]) get(i int64) (item T, err error) {
	data, err := span{i * t.itemBytes, t.itemBytes}.read(t)
	if err == nil {
		_, err = binary.Decode(data, binary.LittleEndian, &item)
	}
	return item, wrap(err, "cannot read a scratch file")
}

func (t *table[T]) set(i int64, item T) error {
	data, err := binary.Append(nil, binary.LittleEndian, &item)
	if err == nil {
		_, err = t.WriteAt(data, i*t.itemBytes)
	}
	return wrap(err, "cannot write a scratch file")
}

// index is a hash table from a custom_id to the first line that has it.
type index struct {
	*table[slot]
	salt string // keeps a file from choosing ids that collide
}

type slot struct {
	Key  [2]uint64
	Line int64 // 0 if the slot is free
	Text span
}

func newIndex(dir string, ids int64) (*index, error) {
	slots, err := newTable[slot](dir, 2*ids+1)
	return &index{slots, rand.Text()}, err
}

// find returns an id's slot and where that lies. If the id has none, it is a free one, with the id's key.
func (x *index) find(customID string) (found slot, at int64, err error) {
	sum := sha256.Sum256([]byte(x.salt + customID))
	key := [2]uint64{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
	for probe := range x.length {
		at = (int64(key[0]>>2) + probe) % x.length
		if found, err = x.get(at); err != nil || found.Line == 0 || found.Key == key {
			found.Key = key
			return found, at, err
		}
	}
	return slot{}, 0, errChanged
}

// add does nothing if an earlier line has the id.
func (x *index) add(customID string, l line) error {
	found, at, err := x.find(customID)
	if err != nil || found.Line != 0 {
		return err
	}
	return x.set(at, slot{found.Key, l.number, l.span})
}

var errChanged = errors.New("the input was changed while it was in use; run the command again")
