package lora

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/weights"
)

// Updates fits the adapter to a model's modules. The results may share its values, so they must not be changed.
func (a *Adapter) Updates(modules []weights.Module) ([]kernels.Update, error) {
	const useOwn = "serve the base model that the adapter was trained on"
	byName := map[string]weights.Module{}
	for _, m := range modules {
		byName[m.Name] = m
	}
	var updates []kernels.Update
	for _, p := range a.pairs {
		m, ok := byName[p.module]
		switch {
		case !ok:
			return nil, p.a.refuse("is for a linear module that the model lacks; %s", useOwn)
		case p.a.Shape[1] != int64(m.Inputs):
			return nil, p.a.refuse("has %d inputs, but the model's module has %d; %s", p.a.Shape[1], m.Inputs, useOwn)
		case p.b.Shape[0] != int64(m.Rows):
			return nil, p.b.refuse("has %d outputs, but the model's module has %d; %s", p.b.Shape[0], m.Rows, useOwn)
		}
		updates = append(updates, kernels.Update{
			Matrix: m.Matrix, First: m.First, Rows: m.Rows, Rank: p.rank, Scale: p.scale,
			A: moved(p.a.values, m.InputPlaces, 1), B: moved(p.b.values, m.RowPlaces, p.rank),
		})
	}
	return slices.SortedFunc(slices.Values(updates), byPlace), nil
}

// moved cuts values into runs of a size, and sends each to its place within its stretch of len(places) runs.
func moved(values []float32, places []int, size int) []float32 {
	if slices.IsSorted(places) {
		return values
	}
	result := make([]float32, len(values))
	for run := range len(values) / size {
		within := run % len(places)
		copy(result[(run-within+places[within])*size:], values[run*size:][:size])
	}
	return result
}

func byPlace(a, b kernels.Update) int {
	return cmp.Or(cmp.Compare(a.Matrix, b.Matrix), cmp.Compare(a.First, b.First))
}

// Digest names the places, scales and values of updates, whatever their order.
func Digest(updates []kernels.Update) [32]byte {
	hash := sha256.New()
	var data []byte
	for _, u := range slices.SortedFunc(slices.Values(updates), byPlace) {
		data = data[:0]
		for _, n := range []int{int(u.Matrix), u.First, u.Rows, u.Rank, len(u.A), len(u.B)} {
			data = binary.LittleEndian.AppendUint64(data, uint64(n))
		}
		for _, values := range [][]float32{{u.Scale}, u.A, u.B} {
			for _, value := range values {
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
			}
		}
		hash.Write(data)
	}
	return [32]byte(hash.Sum(nil))
}
