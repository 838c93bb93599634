package shard

import (
	"encoding/binary"
	"errors"
	"flag"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/stoic-llm/stoic/kernels"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// numbered declares a matrix whose one input's weight, and whose bias, is each row's number.
// It counts the reads of each row.
func numbered(l *kernels.Layout, w kernels.Weights, heights ...int) (reads []atomic.Int32) {
	w.Inputs = 1
	for _, rows := range heights {
		above := w.Rows()
		w.Parts = append(w.Parts, kernels.Part{Type: kernels.F32, Rows: rows, Read: func(first int, dst []byte) error {
			for i := range len(dst) / 4 {
				binary.LittleEndian.PutUint32(dst[4*i:], uint32(above+first+i))
				reads[above+first+i].Add(1)
			}
			return nil
		}})
	}
	for row := range w.Rows() {
		w.Bias = append(w.Bias, float32(row))
	}
	l.Matrix(w)
	return make([]atomic.Int32, w.Rows())
}

// load reads every shard's first matrix at once, a few rows at a time, and returns the rows' numbers.
func load(t require.TestingT, shards []*kernels.Layout, reads []atomic.Int32) [][]int {
	rows := make([][]int, len(shards))
	var loading sync.WaitGroup
	for i, shard := range shards {
		loading.Go(func() {
			w := &shard.Matrices[0]
			for first := 0; first < w.Rows(); first += 3 {
				data := make([]byte, 4*min(3, w.Rows()-first))
				assert.NoError(t, w.ReadRows(first, data))
				for word := range slices.Chunk(data, 4) {
					rows[i] = append(rows[i], int(binary.LittleEndian.Uint32(word)))
					assert.EqualValues(t, rows[i][len(rows[i])-1], w.Bias[len(rows[i])-1])
				}
			}
		})
	}
	loading.Wait()
	for row := range reads {
		require.EqualValues(t, 1, reads[row].Load(), "reads of row %d", row)
	}
	return rows
}

func TestSharesOfAGatedMatrixAreEvenAndInPairs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(2, 9).Draw(t, "members")
		width, layout := rapid.IntRange(8*n, 3000).Draw(t, "width"), new(kernels.Layout)
		reads := numbered(layout, kernels.Weights{Activation: kernels.Gated}, width, width)
		shards, next := Split(layout, n), 0
		for i, rows := range load(t, shards, reads) {
			share := shards[0].Matrices[0].Shares[i]
			require.Len(t, rows, 2*share)
			require.Positive(t, share)
			require.LessOrEqual(t, share, width/n+max(8, width/n/8))
			for j := range share {
				require.Equal(t, []int{next, width + next}, []int{rows[j], rows[share+j]})
				next++
			}
		}
		require.Equal(t, width, next)
	})
}

func TestEachQueryHeadIsTakenOnceAndMeetsItsOwnKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, kv, group := rapid.IntRange(2, 16).Draw(t, "members"), rapid.IntRange(1, 9).Draw(t, "KV heads"), rapid.IntRange(1, 8).Draw(t, "group")
		layout, heads := new(kernels.Layout), kv*group
		feed := kernels.Feed{Attention: layout.Attention(kernels.AttentionShape{Heads: heads, KVHeads: kv, HeadSize: 1})}
		reads := numbered(layout, kernels.Weights{Feed: feed}, heads, kv, kv)
		shards, next := Split(layout, n), 0
		for i, rows := range load(t, shards, reads) {
			own := shards[i].Attentions[0]
			require.Len(t, rows, own.Heads+2*own.KVHeads)
			require.LessOrEqual(t, own.KVHeads, (kv+n-1)/n)
			require.Contains(t, []int{0, own.Heads}, own.Shares[i])
			for h := range own.Shares[i] {
				key := own.Heads + h/(own.Heads/own.KVHeads)
				require.Equal(t, []int{next, heads + next/group, heads + kv + next/group}, []int{rows[h], rows[key], rows[key+own.KVHeads]})
				next++
			}
		}
		require.Equal(t, heads, next)
	})
}

func TestQwen25sHeadsOnEightCards(t *testing.T) {
	require.Equal(t, []span{{0, 4}, {4, 7}, {7, 11}, {11, 14}, {14, 18}, {18, 21}, {21, 25}, {25, 28}}, dealHeads(28, 4, 8))
}

func TestAFailedReadOfSharedRowsFailsEveryMember(t *testing.T) {
	layout, broken := new(kernels.Layout), errors.New("broken")
	layout.Matrix(kernels.Weights{Inputs: 1, Feed: kernels.Feed{Everyone: true}, Parts: []kernels.Part{
		{Type: kernels.F32, Rows: 40, Read: func(int, []byte) error { return broken }},
	}})
	for _, shard := range Split(layout, 2) {
		require.ErrorIs(t, shard.Matrices[0].ReadRows(0, make([]byte, 4)), broken)
	}
}
