package shard

import (
	"cmp"

	"github.com/stoic-llm/stoic/kernels"
)

// ownUpdates cuts an adapter down to the rows that a member has of each matrix. A is not cut.
func ownUpdates(updates []kernels.Update, rows [][]span) (own []kernels.Update) {
	for _, u := range updates {
		cut := u
		cut.First, cut.Rows, cut.B = 0, 0, nil
		for _, s := range rows[u.Matrix-1] {
			cut.First += max(0, min(s.end, u.First)-s.first)
			if both := (span{max(s.first, u.First), min(s.end, u.First+u.Rows)}); both.count() > 0 {
				cut.Rows, cut.B = cut.Rows+both.count(), append(cut.B, u.B[(both.first-u.First)*u.Rank:(both.end-u.First)*u.Rank]...)
			}
		}
		if cut.Rows > 0 {
			own = append(own, cut)
		}
	}
	return own
}

func (r *runner) AddAdapter(updates []kernels.Update) (kernels.Adapter, error) {
	var handles []kernels.Adapter
	for i, member := range r.members {
		handle, err := member.AddAdapter(ownUpdates(updates, r.rows[i]))
		if err != nil {
			_ = r.remove(handles)
			return 0, err
		}
		handles = append(handles, handle)
	}
	r.adapters[handles[0]] = handles
	return handles[0], nil
}

func (r *runner) RemoveAdapter(a kernels.Adapter) error {
	defer delete(r.adapters, a)
	return r.remove(r.adapters[a])
}

func (r *runner) remove(handles []kernels.Adapter) (err error) {
	for i, handle := range handles {
		err = cmp.Or(err, r.members[i].RemoveAdapter(handle))
	}
	return err
}
