package shard

import (
	"cmp"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// dealHeads gives each of n members a run of heads. Heads come in so many groups, and a member
// has whole groups or a part of one. Members beyond the number of heads get an empty run.
func dealHeads(heads, groups, n int) (runs []span) {
	size := heads / groups
	if groups >= n {
		for i := range n {
			own := evenly(groups, n, i)
			runs = append(runs, span{own.first * size, own.end * size})
		}
		return runs
	}
	for group := range groups {
		members := evenly(n, groups, group).count()
		for i := range members {
			own := evenly(size, members, i)
			runs = append(runs, span{group*size + own.first, group*size + own.end})
		}
	}
	return runs
}

// occupy returns the runs' shares, at so many outputs to a head. Then it gives each empty run
// the head before it, so that no device has to run an operation without heads.
func occupy(runs []span, headSize int) (shares kernels.Shares) {
	for i, run := range runs {
		shares, runs[i].first = append(shares, run.count()*headSize), min(run.first, run.end-1)
	}
	return shares
}

// splitAttention leaves each shard its own heads, and returns the rows of the projection that they read.
func splitAttention(shards []*kernels.Layout, a kernels.Attention) (rows [][]span) {
	whole := shards[0].Whole.Attentions[a-1]
	runs, group := dealHeads(whole.Heads, whole.KVHeads, len(shards)), whole.Heads/whole.KVHeads
	shares := occupy(runs, whole.HeadSize)
	for i, heads := range runs {
		kv, own := span{heads.first / group, (heads.end + group - 1) / group}, &shards[i].Attentions[a-1]
		own.Heads, own.KVHeads, own.Shares = heads.count(), kv.count(), shares

		stride, size := whole.QueryStride(), whole.HeadSize
		keys, values := whole.Heads*stride, whole.Heads*stride+whole.KVHeads*size
		rows = append(rows, []span{
			{heads.first * stride, heads.end * stride},
			{keys + kv.first*size, keys + kv.end*size},
			{values + kv.first*size, values + kv.end*size},
		})
	}
	return rows
}

// splitRecurrence is splitAttention for a delta net. Each member has all of the rates.
func splitRecurrence(shards []*kernels.Layout, r kernels.Recurrence) (rows [][]span) {
	whole := shards[0].Whole.Recurrences[r-1]
	runs := dealHeads(len(whole.Heads), len(whole.Heads), len(shards))
	shares := occupy(runs, whole.ValueSize)
	for i, heads := range runs {
		own, filter := &shards[i].Recurrences[r-1], whole.Taps*whole.Filtered()
		own.Heads, own.Shares = slices.Clone(whole.Heads[heads.first:heads.end]), shares
		shards[i].Vectors[whole.Filter-1] = shards[i].Whole.Vectors[whole.Filter-1][heads.first*filter : heads.end*filter]

		var read []span
		eachInput(own, func(column *int32, size int) { read = append(read, span{int(*column), int(*column) + size}) })
		slices.SortFunc(read, func(a, b span) int { return cmp.Compare(a.first, b.first) })
		read = slices.Compact(read) // heads may share a query and a key
		eachInput(own, func(column *int32, _ int) {
			before := 0
			for _, s := range read {
				if s.first < int(*column) {
					before += s.count()
				}
			}
			*column = int32(before)
		})
		rows = append(rows, read)
	}
	return rows
}

func eachInput(r *kernels.RecurrenceShape, visit func(column *int32, size int)) {
	for i := range r.Heads {
		h := &r.Heads[i]
		visit(&h.Query, r.KeySize)
		visit(&h.Key, r.KeySize)
		visit(&h.Value, r.ValueSize)
		visit(&h.Gate, r.ValueSize)
	}
}
